//! Gives each request for approval a message with buttons, and shows the outcome there.

use std::time::Duration;

use rouse_connect::redact;
use rouse_notices::{Audience, Notice};
use rouse_store::{Result, Tx, params};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Chat, OpenRequest};
use crate::{
    cases,
    clock::timestamp,
    destinations::{
        SendErrorKind,
        bot::{CHAT_NOTICE, Posted},
        summary::one_line,
    },
    messages::{Content, OutboxMessage},
    outbox::{DeliveryChoice, enqueue_as},
    retry::retry_forever,
    triggers::registry,
};

/// A request lapses with no write to the store, so open ones are looked at this often.
const RECHECK: Duration = Duration::from_secs(30);
/// The store may change all the time, and one round covers many changes.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(100);
const LONGEST_OUTCOME: usize = 180;

/// A request's message that does not show an outcome yet.
struct Shown {
    delivery_id: String,
    destination: String,
    request_id: String,
    text: String,
    posted: Option<Posted>,
}

impl Chat<'_> {
    pub(super) async fn follow_requests(&self) {
        let mut changes = self.db.store.changes();
        loop {
            changes.mark_unchanged();
            let is_any_open =
                retry_forever("show requests in a chat", || self.sync_requests()).await;
            sleep(BETWEEN_ROUNDS).await;
            let _ = timeout(
                if is_any_open { RECHECK } else { Duration::MAX },
                changes.changed(),
            )
            .await;
        }
    }

    /// Returns whether there is any request or message to look at again.
    async fn sync_requests(&self) -> Result<bool> {
        let bot = self.identity.clone();
        let shown = self.db.store.read(move |tx| unclosed(tx, &bot)).await?;
        let open = self.operations.open_requests().await?;
        for request in &open {
            let is_shown = |name: &str| {
                shown
                    .iter()
                    .any(|it| it.request_id == request.id && it.destination == name)
            };
            let mut missing = Vec::from_iter(self.destinations.iter().map(|(name, _)| *name));
            missing.retain(|name| !is_shown(name));
            if !missing.is_empty() {
                self.ask(request, &missing).await?;
            }
        }
        for message in shown
            .iter()
            .filter(|it| open.iter().all(|open| open.id != it.request_id))
        {
            if let Some(outcome) = self.operations.outcome(&message.request_id).await? {
                self.close(message, &outcome).await?;
            }
        }
        Ok(!shown.is_empty() || !open.is_empty())
    }

    /// Queues the request for those of `names` that should have it. They are the two-way chats
    /// among `notify` and the destinations of a call's trigger, or else all two-way chats.
    async fn ask(&self, request: &OpenRequest, names: &[&str]) -> Result<()> {
        let case_id = request.case_id.clone();
        let (of_case, asked_by) = self
            .db
            .store
            .read(move |tx| audience(tx, case_id.as_deref()))
            .await?;
        let is_two_way = |name: &&String| {
            self.config
                .destinations
                .get(*name)
                .is_some_and(|it| it.two_way().is_some())
        };
        let chosen = Vec::from_iter(
            of_case
                .destinations
                .iter()
                .chain(&self.config.notify)
                .filter(is_two_way),
        );

        let OpenRequest { id, terms, .. } = request;
        let obstacle = match redact(terms) == *terms {
            false => Some("hold a secret, which does not belong in a chat"),
            true => (!self.bot.fits(terms)).then_some("are longer than one message"),
        };
        let text = obstacle.map_or(terms.clone(), |obstacle| {
            format!(
                "The request {id} waits for your approval. It has no buttons, since its terms \
                 {obstacle}. Read and decide it in the console, or with `rouse approve {id}`."
            )
        });
        for name in names
            .iter()
            .filter(|name| chosen.is_empty() || chosen.iter().any(|it| it == *name))
        {
            let chat_id = of_case
                .chat_id
                .clone()
                .filter(|_| of_case.destinations.contains(*name));
            let notice = Notice {
                case: request.case_id.clone(),
                ..Notice::new(CHAT_NOTICE, &*text)
            };
            let message = OutboxMessage {
                audience: Audience {
                    chat_id,
                    ..Audience::default()
                },
                content: Content::Notice(notice),
            };
            let code = obstacle.is_none().then(rouse_ids::random_hex::<16>);
            let (bot, name, id, shown) = (
                self.identity.clone(),
                name.to_string(),
                id.clone(),
                json!(text).to_string(),
            );
            let (case_id, asked_by) = (request.case_id.clone(), asked_by.clone());
            let write = self.db.write(move |tx, now| {
                // A first call comes before any answer that would tie the case to its thread.
                let sql = "UPDATE chat_posts SET case_id = ?1 WHERE (bot, chat, message) IN (
                    SELECT bot, chat, message FROM chat_inbox WHERE id = ?2)";
                tx.execute(sql, params![case_id, asked_by])?;
                let delivery_id = format!("msg_{}", rouse_ids::random_hex::<12>());
                let added = tx.execute(
                    "INSERT INTO chat_requests (delivery_id, bot, destination, request_id, code, shown)
                     VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO NOTHING",
                    params![delivery_id, bot, name, id, code, shown],
                )?;
                match added {
                    0 => Ok(()),
                    _ => enqueue_as(tx, &delivery_id, &name, &message, timestamp(now)),
                }
            });
            write.await?;
        }
        Ok(())
    }

    /// Shows the outcome in the message, or takes back a message that has not been sent.
    async fn close(&self, shown: &Shown, outcome: &str) -> Result<()> {
        let heading = format!("Rouse asked, and {}", one_line(outcome, LONGEST_OUTCOME));
        if let Some(posted) = &shown.posted
            && let Err(error) = self.bot.close(posted, &heading, &shown.text).await
        {
            let (destination, cause) = (&shown.destination, error.cause);
            tracing::warn!(%destination, "cannot show a request's outcome in its message: {cause}");
            // A message that was deleted cannot be changed. A button that stays decides nothing.
            if error.kind != SendErrorKind::Refused {
                sleep(error.pause.max(RECHECK / 6)).await;
                return Ok(());
            }
        }
        let (id, was_sent) = (shown.delivery_id.clone(), shown.posted.is_some());
        let write = self.db.write(move |tx, now| {
            let sql = "UPDATE chat_requests SET closed_at = ?2
                WHERE delivery_id = ?1 AND (message IS NULL OR ?3 = 1)";
            if tx.execute(sql, params![id, now, was_sent])? > 0 && !was_sent {
                DeliveryChoice {
                    id: Some(id),
                    destination: None,
                }
                .discard(tx)?;
            }
            Ok(())
        });
        write.await
    }
}

/// Where the results of a case go, and the id of the owner's message that it began with, if any.
fn audience(tx: &Tx<'_>, case_id: Option<&str>) -> Result<(Audience, Option<String>)> {
    let Some(case) = case_id.map(|id| cases::get(tx, id)).transpose()?.flatten() else {
        return Ok(Default::default());
    };
    let trigger = registry::get(tx, &case.trigger)?;
    let mut audience = trigger.map(|it| it.terms.audience()).unwrap_or_default();
    let subject = cases::subject(tx, &case.id)?.unwrap_or_default();
    let event_id = subject["eventId"].as_str().filter(|id| !id.contains('\0'));
    let sql = "SELECT destination FROM chat_inbox WHERE id = ?1";
    let asked_in = tx.query_opt(sql, params![event_id], |row| row.get::<String>(0))?;
    let message = asked_in.as_ref().and(event_id).map(Into::into);
    audience.destinations.extend(asked_in);
    Ok((audience, message))
}

fn unclosed(tx: &Tx<'_>, bot: &str) -> Result<Vec<Shown>> {
    let sql = "SELECT delivery_id, destination, request_id, shown, chat, message FROM chat_requests
        WHERE bot = ?1 AND closed_at IS NULL";
    tx.query(sql, params![bot], |row| {
        let ids = row
            .get::<Option<String>>(4)?
            .zip(row.get::<Option<String>>(5)?);
        Ok(Shown {
            delivery_id: row.get(0)?,
            destination: row.get(1)?,
            request_id: row.get(2)?,
            text: row.json(3)?,
            posted: ids.map(|(chat, message)| Posted { chat, message }),
        })
    })
}
