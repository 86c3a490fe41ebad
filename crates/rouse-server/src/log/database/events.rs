//! The queries on events.

use std::ops::ControlFlow;
use std::sync::Arc;

use rouse_store::{Error, Result, Row, Store, Tx, params};

use super::subscriptions::checkpoints;
use super::{endings, position, senders, to_json};
use crate::clock::WallTime;
use crate::log::Prune;
use crate::log::backend::{MAX_FOUND, Page, PageBuilder, Scan};
use crate::record::{Entry, Position, Record};

/// The two ends of the log, and its size in bytes.
pub(crate) struct Bounds {
    pub(crate) floor: Position,
    pub(crate) head: Position,
    pub(crate) size: u64,
}

pub(crate) fn bounds(tx: &Tx<'_>) -> Result<Bounds> {
    let sql = "SELECT floor, head, size - pruned FROM event_log, log_floor";
    tx.query_one(sql, &[], |row| {
        Ok(Bounds {
            floor: row.json(0)?,
            head: row.json(1)?,
            size: row.get(2)?,
        })
    })
}

pub(crate) const EVENTS: &str =
    "SELECT seq, nonce, stored_at, name, event_id, timestamp, data, size FROM events";

/// PostgreSQL knows little about new events. Given the limit itself, it would take them for too few
/// to reach it, and sort all the rest of the log for each page.
const PAGE: &str = "LIMIT (SELECT ?3)";

pub(crate) fn scan(tx: &Tx<'_>, scan: &Scan) -> Result<Page> {
    let log = bounds(tx)?;
    let (end, name) = (scan.until.unwrap_or(log.head), scan.name());
    let of_type = name.map_or("?4 IS NULL", |_| "name = ?4");
    let sql = format!("{EVENTS} WHERE {of_type} AND seq > ?1 AND seq <= ?2 ORDER BY seq {PAGE}");
    let page = fill(scan, |last, rows, visit| {
        let after = last.unwrap_or(scan.after);
        tx.for_each(&sql, params![after, end.seq, rows, name], visit)
    })?;
    Ok(page.finish(log.floor, end))
}

pub(crate) fn scan_back(tx: &Tx<'_>, scan: &Scan, newest: u64) -> Result<Page> {
    let sql = format!(
        "{EVENTS} WHERE name = ?4 AND seq > ?1 AND seq <= ?2 AND event_id <> ''
         ORDER BY seq DESC {PAGE}"
    );
    let page = fill(scan, |last, rows, visit| {
        let from = last.map_or(newest, |last| last - 1);
        tx.for_each(&sql, params![scan.after, from, rows, scan.name()], visit)
    })?;
    let floor = bounds(tx)?.floor;
    Ok(page.finish(floor, floor))
}

type Visit<'a> = &'a mut dyn FnMut(&Row<'_>) -> Result<ControlFlow<()>>;

/// Fills a page. `query` gets the last event number seen, and how many more rows to visit.
fn fill(
    scan: &Scan,
    query: impl Fn(Option<u64>, usize, Visit<'_>) -> Result<()>,
) -> Result<PageBuilder<'_>> {
    let mut page = PageBuilder::new(scan);
    loop {
        let (asked, mut seen) = (page.read_limit(), 0);
        query(page.last_seq(), asked, &mut |row| {
            seen += 1;
            match page.offer(&Arc::new(record(row)?)) {
                true => Ok(ControlFlow::Continue(())),
                false => Ok(ControlFlow::Break(())),
            }
        })?;
        if page.has_stopped() || seen < asked {
            return Ok(page);
        }
    }
}

pub(crate) fn find(tx: &Tx<'_>, event_id: &str) -> Result<Vec<Arc<Record>>> {
    tx.query(
        &format!("{EVENTS} WHERE event_id = ?1 AND event_id <> '' ORDER BY seq DESC LIMIT ?2"),
        params![event_id, MAX_FOUND],
        |row| record(row).map(Arc::new),
    )
}

pub(super) fn data_of(tx: &Tx<'_>, event_id: &str, key: [u8; 16]) -> Result<Option<String>> {
    let sql = "SELECT data FROM events WHERE event_id = ?1 AND dedupe_key = ?2";
    tx.query_opt(sql, params![event_id, key], |row| row.get(0))
}

pub(crate) fn record(row: &Row<'_>) -> Result<Record> {
    let mut event = Entry {
        name: row.get(3)?,
        event_id: row.get(4)?,
        timestamp: row.get(5)?,
        data: row.get(6)?,
        ..Entry::default()
    };
    // The data was validated when published. This detects a row that was damaged or edited since.
    let data = event.data.as_bytes();
    event.is_intact = event.size() == row.get::<usize>(7)?
        && matches!(data, [b'{', .., b'}'])
        && memchr::memchr2(b'\n', b'\r', data).is_none();
    let position = position(row)?;
    Ok(Record { position, event })
}

fn stored_position(tx: &Tx<'_>, seq: u64) -> Result<Option<Position>> {
    let sql = "SELECT seq, nonce, stored_at FROM events WHERE seq = ?1";
    tx.query_opt(sql, params![seq], position)
}

/// Fails if a shared store has lost the event at `seen`, which this process has read. New events
/// take the lost numbers, so whatever went on from `seen` would skip them.
pub(super) fn ensure_kept(store: &Store, tx: &Tx<'_>, seen: Option<Position>) -> Result<()> {
    let Some(seen) = seen.filter(|_| store.is_shared()) else {
        return Ok(());
    };
    let is_kept = match stored_position(tx, seen.seq)? {
        Some(stored) => stored.nonce == seen.nonce,
        None => seen.seq <= bounds(tx)?.floor.seq,
    };
    match is_kept {
        true => Ok(()),
        false => Err(store.report_rollback()),
    }
}

pub(crate) fn locate(tx: &Tx<'_>, seq: u64) -> Result<Option<Position>> {
    match bounds(tx)?.floor {
        floor if floor.seq == seq => Ok(Some(floor)),
        _ => stored_position(tx, seq),
    }
}

/// A binary search. Times never decrease with event numbers, so they need no index.
pub(crate) fn last_before(tx: &Tx<'_>, time: WallTime) -> Result<Position> {
    let log = bounds(tx)?;
    let (mut found, mut last_candidate) = (log.floor, log.head.seq);
    while found.seq < last_candidate {
        let seq = found.seq + (last_candidate - found.seq).div_ceil(2);
        let missing = || Error::corrupt(format_args!("event {seq} is missing"));
        match stored_position(tx, seq)?.ok_or_else(missing)? {
            middle if middle.at < time => found = middle,
            _ => last_candidate = seq - 1,
        }
    }
    Ok(found)
}

/// What pruning would drop.
pub(super) struct Prunable {
    /// The floor afterwards.
    pub(crate) floor: Position,
    pub(super) events: u64,
    bytes: u64,
}

pub(super) fn prunable(tx: &Tx<'_>, mut prune: Prune, most: u64) -> Result<Prunable> {
    let log = bounds(tx)?;
    let checkpoints = checkpoints(tx)?.into_values();
    prune.up_to = checkpoints.fold(prune.up_to, |least, it| least.min(it.seq));
    let mut found = Prunable {
        floor: log.floor,
        events: 0,
        bytes: 0,
    };
    let sql = "SELECT seq, nonce, stored_at, size FROM events WHERE seq > ?1 ORDER BY seq LIMIT ?2";
    tx.for_each(sql, params![log.floor.seq, most], |row| {
        let oldest = position(row)?;
        if !prune.drops(oldest, log.size.saturating_sub(found.bytes)) {
            return Ok(ControlFlow::Break(()));
        }
        found.floor = oldest;
        found.bytes += row.get::<u64>(3)?;
        found.events += 1;
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(found)
}

pub(super) fn prune(tx: &Tx<'_>, prune: Prune) -> Result<(Position, u64)> {
    let Prunable {
        floor,
        events,
        bytes,
    } = prunable(tx, prune, Prune::STEP)?;
    senders::forget(tx, floor.seq - events, floor.seq)?;
    endings::forget_before(tx, prune.older_than)?;
    // From the old floor, since PostgreSQL keeps deleted rows in its index for a while.
    let sql = "DELETE FROM events WHERE seq > ?1 AND seq <= ?2";
    tx.execute(sql, params![floor.seq - events, floor.seq])?;
    tx.execute("DELETE FROM given_up WHERE seq <= ?1", params![floor.seq])?;
    let sql = "UPDATE log_floor SET floor = ?1, pruned = pruned + ?2";
    tx.execute(sql, params![to_json(&floor)?, bytes])?;
    Ok((floor, events))
}
