//! The messages and presses that Rouse has read, and what became of each.

use jiff::Timestamp;
use rouse_ids::short_hash;
use rouse_store::{Result, Tx, params};
use serde::Serialize;
use serde_json::json;

use crate::{
    clock::{Millis, timestamp},
    destinations::{
        bot::{Action, Incoming, read_button},
        summary::one_line,
    },
};

/// Anyone can write to a bot, so only this many rows about strangers are kept.
const MOST_REFUSALS: u32 = 1000;
const LONGEST_NAME: usize = 64;

/// What the inbox needs to know of one two-way destination.
#[derive(Clone)]
pub(super) struct Recipient {
    pub(super) name: String,
    pub(super) chat: String,
    pub(super) owners: Vec<String>,
}

/// An owner's message or press that waits to be dealt with.
#[derive(Clone)]
pub(super) struct Received {
    pub(super) id: String,
    pub(super) destination: String,
    /// The sender's name and id, for people.
    pub(super) sender: String,
    pub(super) thread: String,
    pub(super) incoming: Incoming,
}

/// One message or press, and what became of it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LogEntry {
    pub received_at: Timestamp,
    pub destination: String,
    /// It holds outside text.
    pub sender: String,
    pub is_owner: bool,
    /// `None` until it has been dealt with.
    pub outcome: Option<String>,
}

/// The latest messages and presses, newest first.
pub fn log(tx: &Tx<'_>, most: usize) -> Result<Vec<LogEntry>> {
    let sql = "SELECT received_at, destination, sender, is_owner, outcome FROM chat_inbox
        ORDER BY position DESC LIMIT ?1";
    tx.query(sql, params![most], |row| {
        Ok(LogEntry {
            received_at: timestamp(row.get(0)?),
            destination: row.get(1)?,
            sender: row.json(2)?,
            is_owner: row.get(3)?,
            outcome: row.json(4)?,
        })
    })
}

/// For a restored backup: what it has not dealt with or not read may have been dealt with since.
pub fn forget_unhandled(tx: &Tx<'_>, reason: &str) -> Result<()> {
    let sql = "UPDATE chat_inbox SET incoming = NULL, outcome = ?1 WHERE incoming IS NOT NULL";
    tx.execute(sql, params![json!(reason).to_string()])?;
    tx.execute("DELETE FROM chat_bots", &[]).map(drop)
}

/// Stores one message or press, unless it is a repeat or is not meant for Rouse. A stranger's is
/// refused here, and its text is never stored.
pub(super) fn store(
    tx: &Tx<'_>,
    now: Millis,
    bot: &str,
    recipients: &[Recipient],
    incoming: &Incoming,
) -> Result<()> {
    let Incoming {
        chat,
        message,
        sender,
        ..
    } = incoming;
    let (thread, asked_in) = match &incoming.action {
        Action::Message {
            parent,
            is_addressed,
            ..
        } => {
            let sql = "SELECT thread FROM chat_posts WHERE bot = ?1 AND chat = ?2 AND message = ?3
                UNION ALL SELECT thread FROM chat_posts WHERE bot = ?1 AND chat = ?2 AND thread = ?3
                LIMIT 1";
            match tx.query_opt(sql, params![bot, chat, parent], |row| row.get::<String>(0))? {
                Some(thread) => (thread, None),
                None if *is_addressed => (parent.as_ref().unwrap_or(message).clone(), None),
                None => return Ok(()),
            }
        }
        Action::Press(data) => {
            let sql = "SELECT destination FROM chat_requests WHERE code = ?1";
            let code = read_button(data).map(|(_, code)| code);
            (
                message.clone(),
                tx.query_opt(sql, params![code], |row| row.get::<String>(0))?,
            )
        }
    };
    // A press is judged by the owners of the destination that asked, and a message by those of
    // its chat's destination.
    let rank = |it: &&Recipient| {
        (
            asked_in.as_ref() != Some(&it.name),
            it.chat != *chat,
            !it.owners.contains(sender),
        )
    };
    let Some(Recipient { name, owners, .. }) = recipients.iter().min_by_key(rank) else {
        return Ok(());
    };
    let is_owner = owners.contains(sender);
    let refusal = (!is_owner).then(|| {
        let what = match incoming.action {
            Action::Message { .. } => "message",
            Action::Press(_) => "press",
        };
        format!("the {what} was refused, since its sender is not in `destinations.{name}.owners`")
    });
    let id = format!("chat_{}", short_hash(format!("{bot} {}", incoming.key)));
    let who = match one_line(&incoming.sender_name, LONGEST_NAME) {
        name if name == *sender || chat.is_empty() => name,
        name => format!("{name} ({sender})"),
    };
    let waiting = is_owner.then(|| json!(incoming).to_string());
    let outcome = refusal.as_ref().map(|text| json!(text).to_string());
    let added = tx.execute(
        "INSERT INTO chat_inbox (id, position, bot, destination, sender, is_owner, chat, thread,
            message, incoming, outcome, received_at)
         VALUES (?1, 1 + COALESCE((SELECT MAX(position) FROM chat_inbox), 0), ?2, ?3, ?4, ?5, ?6, ?7,
            ?8, ?9, ?10, ?11)
         ON CONFLICT DO NOTHING",
        params![id, bot, name, json!(who).to_string(), is_owner, chat, thread, message, waiting, outcome, now],
    )?;
    match (refusal, &incoming.action) {
        _ if added == 0 => {}
        (Some(reason), _) => {
            tracing::info!(destination = %name, sender = ?who, "{reason}");
            tx.execute(
                "DELETE FROM chat_inbox WHERE is_owner = 0 AND position <= (
                    SELECT position FROM chat_inbox WHERE is_owner = 0
                    ORDER BY position DESC LIMIT 1 OFFSET ?1)",
                params![MOST_REFUSALS],
            )?;
        }
        (None, Action::Message { .. }) => {
            tx.execute(
                "INSERT INTO chat_posts (bot, chat, message, thread, home, created_at)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO NOTHING",
                params![bot, chat, message, thread, name, now],
            )?;
        }
        (None, Action::Press(_)) => {}
    }
    Ok(())
}

/// The oldest that has not been dealt with.
pub(super) fn next(tx: &Tx<'_>, bot: &str) -> Result<Option<Received>> {
    let sql = "SELECT id, destination, sender, thread, incoming FROM chat_inbox
        WHERE bot = ?1 AND incoming IS NOT NULL ORDER BY position LIMIT 1";
    tx.query_opt(sql, params![bot], |row| {
        Ok(Received {
            id: row.get(0)?,
            destination: row.get(1)?,
            sender: row.json(2)?,
            thread: row.get(3)?,
            incoming: row.json(4)?,
        })
    })
}

/// Records the outcome, and forgets the text. False if that has been done before.
pub(super) fn finish(tx: &Tx<'_>, id: &str, outcome: &str) -> Result<bool> {
    let sql = "UPDATE chat_inbox SET incoming = NULL, outcome = ?2 WHERE id = ?1 AND incoming IS NOT NULL";
    Ok(tx.execute(sql, params![id, json!(outcome).to_string()])? > 0)
}

/// Removes what is older than `before`. A post stays for as long as its case does.
pub(super) fn prune(tx: &Tx<'_>, before: Millis) -> Result<()> {
    for sql in [
        "DELETE FROM chat_inbox WHERE received_at < ?1 AND incoming IS NULL",
        "DELETE FROM chat_requests WHERE closed_at < ?1",
        "DELETE FROM chat_posts WHERE created_at < ?1
            AND NOT EXISTS (SELECT 1 FROM host_cases WHERE id = case_id)",
    ] {
        tx.execute(sql, params![before])?;
    }
    Ok(())
}
