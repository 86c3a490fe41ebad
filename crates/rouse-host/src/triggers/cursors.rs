//! Where a trigger's events begin.

use jiff::Timestamp;
use rouse_protocol::{Cursor, SigningSecret};
use rouse_store::{Result, Tx, params};
use serde_json::json;

use super::{Agreement, Entry, Origin, State, Trigger, own_source::OwnSource, registry};
use crate::clock::timestamp;

/// Whether a trigger is sure to get the events that happen from now on.
pub(crate) enum StartStatus {
    /// It holds a cursor, or its server has accepted it without giving one.
    Started,
    Connecting,
    Failed(String),
}

impl StartStatus {
    /// `None` if there is no such trigger.
    pub(crate) fn of(tx: &Tx<'_>, name: &str) -> Result<Option<Self>> {
        let Some(entry) = registry::get(tx, name)? else {
            return Ok(None);
        };
        // A schedule counts from when `rouse up` first sees it.
        if let Some(Ok(OwnSource::Schedule(_))) = entry.terms.own_source() {
            return Ok(Some(Self::Started));
        }
        let mut has_cursor = true;
        for one in Agreement::new(name, &entry.terms).subscriptions() {
            has_cursor &= stored(tx, &one)?.is_some();
        }
        Ok(Some(match (entry.state, entry.fault) {
            _ if has_cursor => Self::Started,
            (State::On, Some(fault)) => Self::Failed(fault),
            (State::On, None) if entry.connected_by.is_some() => Self::Started,
            (State::On, None) => Self::Connecting,
            (_, _) => Self::Failed(entry.reason.unwrap_or_default()),
        }))
    }

    pub(crate) fn why_not(self) -> Option<String> {
        match self {
            Self::Started => None,
            Self::Connecting => Some("`rouse up` has not subscribed at its server".into()),
            Self::Failed(cause) => Some(cause),
        }
    }
}

/// Why a trigger is not yet sure to get the next event, if it is not.
pub fn why_not_started(tx: &Tx<'_>, name: &str) -> Result<Option<String>> {
    Ok(StartStatus::of(tx, name)?.and_then(StartStatus::why_not))
}

/// Has a trigger with these terms begin at `start`, unless it has a cursor for them already.
///
/// This starts no trigger. A new name is stored like a trigger that has left the configuration.
pub fn reserve(tx: &Tx<'_>, name: &str, terms: &Trigger, start: Cursor) -> Result<()> {
    let (now, agreement) = (registry::now(tx)?, Agreement::new(name, terms));
    if registry::status(tx, name)?.is_none() {
        registry::adopt(tx, now, &agreement, Origin::Configuration, None)?;
        registry::unconfigure(tx, name)?;
    }
    let all = agreement.subscriptions();
    (all.iter()).try_for_each(|one| begin(tx, one, Some(start.clone())))
}

/// Creates the trigger's subscription row for the agreement's history. An existing cursor stays.
fn begin(tx: &Tx<'_>, agreement: &Agreement, start: Option<Cursor>) -> Result<()> {
    let start = start.map(|cursor| json!(cursor).to_string());
    let secret = SigningSecret::generate();
    tx.execute(
        "INSERT INTO host_subscriptions (trigger_name, history, cursor, secret)
         VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT (trigger_name, history)
         DO UPDATE SET cursor = COALESCE(host_subscriptions.cursor, excluded.cursor)",
        params![agreement.name, agreement.history, start, secret.expose()],
    )
    .map(drop)
}

/// Gives each subscription of `new` its cursor. `old_id` is the agreement that it replaces, and
/// `start` is where a new event type on `local` begins.
pub(super) fn take_over(
    tx: &Tx<'_>,
    old_id: Option<&str>,
    new: &Agreement,
    start: Option<Cursor>,
) -> Result<()> {
    let sql = "SELECT terms FROM host_agreements WHERE id = ?1";
    // Terms that cannot be read must not keep the owner from replacing them.
    let old = tx.query_opt(sql, params![old_id], |row| Ok(row.json::<Trigger>(0).ok()))?;
    let old = old.flatten().map(|terms| Agreement::new(&new.name, &terms));
    let mut left = old.map(|old| old.subscriptions()).unwrap_or_default();
    let current = new.subscriptions();
    let is_same = Vec::from_iter(left.iter().map(|it| &it.history))
        == Vec::from_iter(current.iter().map(|it| &it.history));
    if !is_same {
        let sql = "UPDATE host_triggers SET mode = NULL WHERE name = ?1";
        tx.execute(sql, params![new.name])?;
    }
    left.retain(|old| current.iter().all(|it| it.history != old.history));
    for one in &current {
        // A type takes its cursor along. A server that cannot use it reports a gap (O7).
        let (server, event) = (&one.terms.server, &one.terms.event);
        let earlier =
            (left.iter()).find(|it| (&it.terms.server, &it.terms.event) == (server, event));
        let carried = earlier.map(|it| stored(tx, it)).transpose()?.flatten();
        if !one.terms.is_local() {
            begin(tx, one, carried)?;
            continue;
        }
        if one.terms.has_own_source() {
            // What it remembers holds only for the same content, however often that is fetched.
            let is_alike = earlier.is_some_and(|it| it.terms.watches_the_same(&one.terms));
            begin(tx, one, carried.filter(|_| is_alike))?;
            continue;
        }
        begin(tx, one, start.clone())?;
        if let Some(cursor) = carried {
            save(tx, one, &cursor)?;
        }
    }
    // A type that comes back to the list later begins anew.
    for old in left
        .iter()
        .filter(|it| it.terms.is_local() && new.terms.is_local())
    {
        let sql = "DELETE FROM host_subscriptions WHERE trigger_name = ?1 AND history = ?2";
        tx.execute(sql, params![old.name, old.history])?;
    }
    Ok(())
}

fn stored(tx: &Tx<'_>, agreement: &Agreement) -> Result<Option<Cursor>> {
    let sql = "SELECT cursor FROM host_subscriptions WHERE trigger_name = ?1 AND history = ?2";
    let Agreement { name, history, .. } = agreement;
    let found = tx.query_opt(sql, params![name, history], |row| row.json(0));
    Ok(found?.flatten())
}

/// Moves the trigger's cursor. Cursors cannot be compared, and any that a server sent is safe, so
/// the last one wins.
pub(crate) fn save(tx: &Tx<'_>, agreement: &Agreement, cursor: &Cursor) -> Result<()> {
    let sql = "UPDATE host_subscriptions SET cursor = ?3 WHERE trigger_name = ?1 AND history = ?2";
    let cursor = json!(cursor).to_string();
    tx.execute(sql, params![agreement.name, agreement.history, cursor])
        .map(drop)
}

/// A trigger's position in Rouse's own event log.
#[derive(Debug)]
pub struct LocalPlace {
    /// When its present terms were first agreed to.
    pub agreed_at: Timestamp,
    pub cursor: Option<Cursor>,
}

/// Its position among the events of the type `event`. `None` if no host has seen the trigger yet.
pub fn local_place(tx: &Tx<'_>, trigger: &Entry, event: &str) -> Result<Option<LocalPlace>> {
    let all = Agreement::new(&trigger.name, &trigger.terms).subscriptions();
    let history = all.iter().find(|it| it.terms.event.has(event));
    let history = history.map(|it| it.history.as_str());
    let sql = "SELECT created_at, cursor
               FROM host_triggers JOIN host_agreements ON id = agreement_id
               LEFT JOIN host_subscriptions place ON place.trigger_name = name AND history = ?2
               WHERE name = ?1";
    tx.query_opt(sql, params![trigger.name, history], |row| {
        Ok(LocalPlace {
            agreed_at: timestamp(row.get(0)?),
            cursor: row.json(1)?,
        })
    })
}
