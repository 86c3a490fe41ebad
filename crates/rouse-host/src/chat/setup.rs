//! Setting a chat up, and finding what is wrong with one.

use std::time::Duration;

use async_trait::async_trait;
use rouse_store::{Store, now_millis, params};
use tokio::sync::mpsc;

use crate::{
    clock::{millis, timestamp},
    destinations::{
        Destination, SendErrorKind,
        bot::{Action, Bot, Incoming, Intake},
    },
};

/// A fault of the reader counts as present for this long, which covers its longest pause.
const RECENT: Duration = Duration::from_secs(3 * 60);
const RETRY: Duration = Duration::from_secs(2);

/// Who sent the code, and where.
pub struct Pairing {
    pub chat: String,
    pub topic: Option<i64>,
    pub owner: String,
    /// It is outside text.
    pub owner_name: String,
}

fn bot(destination: &Destination) -> Result<&dyn Bot, String> {
    let bot = destination.settings().bot();
    bot.ok_or_else(|| format!("a {} destination has no bot", destination.kind()))
}

/// Whether `other` is two-way, and reads with the bot of `destination`.
pub fn is_same_bot(destination: &Destination, other: &Destination) -> bool {
    let bots = destination.settings().bot().zip(other.two_way());
    bots.is_some_and(|(one, other)| one.identity() == other.identity())
}

/// Tries the destination's credentials, and returns the name of its bot.
pub async fn account(destination: &Destination) -> Result<String, String> {
    bot(destination)?.account().await
}

/// Waits until somebody sends `code` to the destination's bot.
pub async fn pair(destination: &Destination, code: &str) -> Result<Pairing, String> {
    struct Listener<'a>(&'a str, mpsc::UnboundedSender<Pairing>);

    #[async_trait]
    impl Intake for Listener<'_> {
        async fn store(&self, incoming: Vec<Incoming>) {
            for it in incoming.into_iter().filter(|it| !it.sender.is_empty()) {
                if let Action::Message {
                    text,
                    is_addressed: true,
                    topic,
                    ..
                } = &it.action
                    && text.split_whitespace().any(|word| word == self.0)
                {
                    let _ = self.1.send(Pairing {
                        chat: it.chat,
                        topic: *topic,
                        owner: it.sender,
                        owner_name: it.sender_name,
                    });
                    // The message stays unacknowledged, so that `rouse up` gets it and says hello.
                    std::future::pending::<()>().await;
                }
            }
        }
    }

    let (bot, (sender, mut found)) = (bot(destination)?, mpsc::unbounded_channel());
    let listener = Listener(code, sender);
    loop {
        tokio::select! {
            Some(pairing) = found.recv() => return Ok(pairing),
            read = bot.read(&listener) => match read {
                Err(error) if error.kind == SendErrorKind::Broken => return Err(error.cause),
                _ => tokio::time::sleep(RETRY).await,
            },
        }
    }
}

/// Checks that replies and presses can reach Rouse. `None` if the destination is one-way.
pub async fn diagnose(destination: &Destination, store: &Store) -> Option<Result<String, String>> {
    let bot = destination.two_way()?;
    let check = async {
        let account = bot.account().await?;
        let is_running = store.is_served().await.map_err(|it| it.to_string())?;
        bot.diagnose(is_running).await?;
        let (identity, since) = (bot.identity(), now_millis() - millis(RECENT));
        let sql = "SELECT fault, fault_at FROM chat_bots WHERE bot = ?1 AND fault_at > ?2";
        let fault = store.read(move |tx| {
            tx.query_opt(sql, params![identity, since], |row| {
                Ok((row.json::<String>(0)?, timestamp(row.get(1)?)))
            })
        });
        match fault
            .await
            .map_err(|it| it.to_string())?
            .filter(|_| is_running)
        {
            Some((fault, at)) => Err(format!("`rouse up` could not read it at {at:.0}: {fault}")),
            None => Ok(format!("{account} can be read, and nothing is in the way")),
        }
    };
    Some(check.await)
}
