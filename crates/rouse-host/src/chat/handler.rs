//! Acts on what owners write and press.

use rouse_notices::{Audience, Notice};
use rouse_store::{Result, Tx, params};
use serde_json::json;

use super::{
    Chat, command,
    inbox::{self, Received},
};
use crate::{
    cases,
    clock::timestamp,
    destinations::bot::{Action, CHAT_NOTICE, read_button},
    messages::{Content, OutboxMessage},
    outbox::enqueue_as,
    retry::retry_forever,
};

/// What became of a message or a press.
struct Handled {
    /// The entry for `rouse chat log`.
    outcome: String,
    /// What Rouse writes back.
    answer: Option<String>,
}

impl Handled {
    fn silently(outcome: impl Into<String>) -> Self {
        Self {
            outcome: outcome.into(),
            answer: None,
        }
    }

    fn refused(reason: impl std::fmt::Display) -> Self {
        Self {
            outcome: format!("the message started nothing: {reason}"),
            answer: Some(format!("That started nothing: {reason}.")),
        }
    }
}

impl Chat<'_> {
    pub(super) async fn handle(&self) {
        loop {
            if !retry_forever("deal with a chat's message", || self.handle_next()).await {
                self.stored.notified().await;
            }
        }
    }

    /// False if nothing waits.
    async fn handle_next(&self) -> Result<bool> {
        let bot = self.identity.clone();
        let Some(received) = self.db.store.read(move |tx| inbox::next(tx, &bot)).await? else {
            return Ok(false);
        };
        // The configuration may have changed since this was stored.
        let destination = self
            .destinations
            .iter()
            .find(|(name, _)| *name == received.destination);
        let owners = destination
            .and_then(|(_, it)| it.two_way())
            .map(|bot| bot.owners());
        let handled = match &received.incoming.action {
            _ if !owners.is_some_and(|all| all.contains(&received.incoming.sender)) => {
                Handled::silently("it was refused, since its sender is no longer an owner")
            }
            Action::Press(data) => self.press(&received, data).await?,
            Action::Message { text, .. } => self.message(&received, text).await?,
        };
        let Received {
            id,
            destination,
            sender,
            ..
        } = received;
        tracing::info!(%destination, ?sender, "{}", handled.outcome);
        let finish = self.db.write(move |tx, now| {
            match (inbox::finish(tx, &id, &handled.outcome)?, handled.answer) {
                (true, Some(answer)) => {
                    let content = Content::Notice(Notice::new(CHAT_NOTICE, answer));
                    let message = OutboxMessage {
                        audience: Audience::default(),
                        content,
                    };
                    // By this id the outbox finds the message to answer.
                    enqueue_as(tx, &id, &destination, &message, timestamp(now))
                }
                _ => Ok(()),
            }
        });
        finish.await.map(|()| true)
    }

    async fn press(&self, received: &Received, data: &str) -> Result<Handled> {
        let (approve, code) = read_button(data).unwrap_or_default();
        let (bot, code, press) = (
            self.identity.clone(),
            code.to_owned(),
            received.incoming.clone(),
        );
        // A press can arrive before its message is on record, and ntfy names no message.
        let sql = "SELECT request_id FROM chat_requests WHERE code = ?1 AND bot = ?2
            AND (message IS NULL OR ?4 = '' OR (chat = ?3 AND message = ?4))";
        let find = (self.db.store).read(move |tx| {
            tx.query_opt(sql, params![code, bot, press.chat, press.message], |row| {
                row.get::<String>(0)
            })
        });
        let Some(id) = find.await? else {
            let outcome = "the press was refused, since Rouse put no such button on that message";
            return Ok(Handled::silently(outcome));
        };
        let by = by(received);
        Ok(Handled::silently(
            match self.operations.decide(&id, approve, &by).await? {
                Ok(()) if approve => format!("the press approved {id}"),
                Ok(()) => format!("the press denied {id}"),
                Err(reason) => format!("the press changed nothing: {reason}"),
            },
        ))
    }

    async fn message(&self, received: &Received, text: &str) -> Result<Handled> {
        if text.is_empty() {
            return Ok(Handled::refused(
                "it has no text, and Rouse reads nothing else",
            ));
        }
        if let Some(command) = command::parse(text) {
            let answer = match command {
                Ok(command) => self.operations.command(command, &by(received)).await?,
                Err(help) => help,
            };
            let outcome = format!(
                "the command was answered: {}",
                answer.lines().next().unwrap_or_default()
            );
            return Ok(Handled {
                outcome,
                answer: Some(answer),
            });
        }
        let (bot, copy, words) = (self.identity.clone(), received.clone(), text.to_owned());
        if let Some(handled) = self
            .db
            .write(move |tx, _| reply(tx, &bot, &copy, &words))
            .await?
        {
            return Ok(handled);
        }

        let Received {
            id,
            destination,
            thread,
            incoming,
            ..
        } = received;
        let data = json!({
            "text": text,
            "user": incoming.sender,
            "user_name": incoming.sender_name,
            "chat": incoming.chat,
            "thread": thread,
        });
        let is_taken = self.operations.publish(destination, id, data).await?;
        let mut handled = Handled::silently(format!("the message is the event {id}"));
        if !is_taken
            && matches!(
                incoming.action,
                Action::Message {
                    is_addressed: true,
                    ..
                }
            )
        {
            handled.answer = Some(format!(
                "No trigger takes this message. Add one with event = \"{destination}.message\", or \
                 reply to a result to go on with its case. !help lists the commands."
            ));
        }
        Ok(handled)
    }
}

/// Who decides, and where.
fn by(received: &Received) -> String {
    format!(
        "by {} in the chat {}",
        received.sender, received.destination
    )
}

/// Gives `text` to the case of the thread. `None` if the thread has no result and no case.
fn reply(tx: &Tx<'_>, bot: &str, received: &Received, text: &str) -> Result<Option<Handled>> {
    let (incoming, thread) = (&received.incoming, &received.thread);
    let Action::Message { parent, .. } = &incoming.action else {
        return Ok(None);
    };
    // Several triggers may answer in one thread. The message that is replied to comes first.
    let found: Option<(Option<String>, Option<String>)> = tx.query_opt(
        "SELECT case_id, run_id FROM chat_posts
         WHERE bot = ?1 AND chat = ?2 AND thread = ?3 AND (case_id IS NOT NULL OR run_id IS NOT NULL)
         ORDER BY message <> ?4, created_at DESC LIMIT 1",
        params![bot, incoming.chat, thread, parent.as_deref().unwrap_or_default()],
        |row| Ok((row.get(0)?, row.get(1)?)),
    )?;
    let Some((earlier, run)) = found else {
        return Ok(None);
    };
    // A run may have had no case, or one only for its calls. A case may outlast its first runs.
    let case = match (
        run.as_ref().map(|run| cases::of_run(tx, run)).transpose()?,
        &earlier,
    ) {
        (Some(Ok(case)), _) => case,
        (_, Some(case)) => case.clone(),
        (Some(Err(error)), None) => return Ok(Some(Handled::refused(error))),
        (None, None) => return Ok(None),
    };
    let sql = "UPDATE chat_posts SET case_id = ?3 WHERE run_id = ?1 OR case_id = ?2";
    tx.execute(sql, params![run, earlier, case])?;
    Ok(Some(
        match cases::reply(tx, &case, text, Some(&received.id))? {
            Ok(_) => Handled::silently(format!("the message is a reply to {case}")),
            Err(error) => Handled::refused(error),
        },
    ))
}
