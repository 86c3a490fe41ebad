//! Adding events. Numbers come from the head's row and not from a sequence, so they follow commit
//! order and have no holes.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use rouse_store::{Error, NUDGE, Result, Row, Store, ToValue, Tx, Value, params};

use super::{events, to_json};
use crate::clock::WallTime;
use crate::log::Appended;
use crate::record::{Entry, Position, Record, random};

/// Appends within a transaction, which must be the only writer.
pub(super) fn row_by_row(tx: &Tx<'_>, entries: Vec<Entry>, now: WallTime) -> Result<Vec<Appended>> {
    let mut head: Position = tx.query_one("SELECT head FROM event_log", &[], |r| r.json(0))?;
    let (mut appended, mut size) = (Vec::with_capacity(entries.len()), 0);
    for (nonce, mut event) in random::nonces(entries.len()).into_iter().zip(entries) {
        let position = head.next(nonce, now);
        appended.push(loop {
            if insert(tx, position, &event)? {
                (head, size) = (position, size + event.size());
                break Appended::New(Arc::new(Record { position, event }));
            }
            let stored = (event.dedupe_key).map(|key| events::data_of(tx, &event.event_id, key));
            if (stored.transpose()?.flatten()).is_none_or(|it| event.repeats_or_rename(&it)) {
                break Appended::Repeat(event.event_id);
            }
        });
    }
    let sql = "UPDATE event_log SET head = ?1, size = size + ?2";
    tx.execute(sql, params![to_json(&head)?, size])?;
    Ok(appended)
}

/// Returns false if the event's de-duplication key is already stored.
fn insert(tx: &Tx<'_>, position: Position, event: &Entry) -> Result<bool> {
    let inserted = tx.execute(
        "INSERT INTO events
             (seq, nonce, stored_at, size, dedupe_key, name, event_id, timestamp, data, sender)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)
         ON CONFLICT (event_id, dedupe_key) DO NOTHING",
        params![
            position.seq,
            position.nonce,
            position.at.0,
            event.size(),
            event.dedupe_key,
            event.name,
            event.event_id,
            event.timestamp,
            event.data,
            event.sender,
        ],
    )?;
    Ok(inserted > 0)
}

/// Appends a batch. The lock on the head's row orders all replicas' appends, and is never held
/// across a round trip. Returns each event's index in the batch, number and time. If any key is
/// already in the log, or [`events::ensure_kept`] would fail, it stores nothing.
static APPEND: LazyLock<String> = LazyLock::new(|| {
    format!(
        "WITH new AS MATERIALIZED (
             SELECT *, row_number() OVER (ORDER BY place) AS number
             FROM unnest(?1::bigint[], ?2::bigint[], ?3::bigint[], ?4::bytea[], ?5::text[],
                         ?6::text[], ?7::text[], ?8::text[], ?9::bigint[])
                  AS batch (place, nonce, size, dedupe_key, name, event_id, timestamp, data, sender)
             WHERE batch.dedupe_key IS NULL
                OR (SELECT 1 FROM events
                    WHERE event_id = batch.event_id AND dedupe_key = batch.dedupe_key) IS NULL
         ), total AS (
             SELECT COUNT(*) AS events, SUM(size) AS bytes,
                    (array_agg(nonce ORDER BY number DESC))[1] AS nonce
             FROM new
         ), moved AS (
             UPDATE event_log SET size = size + bytes, head = format(
                 '{{\"seq\":%s,\"nonce\":%s,\"at\":%s}}', (head::json ->> 'seq')::bigint + events,
                 nonce, GREATEST((head::json ->> 'at')::bigint, ?10))
             FROM total WHERE events = cardinality(?1::bigint[])
                 AND COALESCE((SELECT nonce = ?12 FROM events WHERE seq = ?11),
                              (SELECT ?11 <= (floor::json ->> 'seq')::bigint FROM log_floor))
             RETURNING (head::json ->> 'seq')::bigint - events AS before,
                       (head::json ->> 'at')::bigint AS at, {NUDGE}
         ), stored AS (
             INSERT INTO events
                 (seq, nonce, stored_at, size, dedupe_key, name, event_id, timestamp, data, sender)
             SELECT before + number, nonce, at, size, dedupe_key, name, event_id, timestamp, data,
                    sender
             FROM new, moved
         )
         SELECT place, before + number, at FROM new, moved"
    )
});

type Key = [u8; 16];

/// Appends on PostgreSQL, outside any transaction. A batch without duplicates takes one statement.
pub(super) fn in_one_statement(
    shared: &Store,
    tx: &Tx<'_>,
    mut entries: Vec<Entry>,
    now: WallTime,
    seen: Option<Position>,
) -> Result<Vec<Appended>> {
    /// Past the first few, each try means that another replica stored one of the keys meanwhile.
    const TRIES: usize = 50;

    let (nonces, mut known) = (random::nonces(entries.len()), HashMap::new());
    for _ in 0..TRIES {
        let places = without_repeats(&mut entries, &known);
        let stored = match store(tx, &entries, &nonces, &places, now, seen) {
            // The statement looks for repeats before it waits for the head, and may miss the newest.
            Err(Error::Duplicate(_)) => Vec::new(),
            stored => stored?,
        };
        if stored.len() < places.len() {
            events::ensure_kept(shared, tx, seen)?;
            let keyed =
                (places.iter().map(|&it| &entries[it])).filter(|it| it.dedupe_key.is_some());
            let ids = keyed.map(|it| it.event_id.to_value());
            let sql = "SELECT dedupe_key, data FROM events
                       WHERE event_id = ANY(?1::text[]) AND dedupe_key IS NOT NULL";
            let read = |row: &Row<'_>| Ok((row.get(0)?, row.get(1)?));
            known.extend(tx.query(sql, params![Vec::from_iter(ids)], read)?);
            continue;
        }
        let mut positions = vec![None; entries.len()];
        for (place, seq, at) in stored {
            positions[place] = Some(Position::after(seq, nonces[place], WallTime(at)));
        }
        let appended = |(event, position): (Entry, Option<Position>)| match position {
            Some(position) => Appended::New(Arc::new(Record { position, event })),
            None => Appended::Repeat(event.event_id),
        };
        return Ok(entries.into_iter().zip(positions).map(appended).collect());
    }
    Err(Error::Duplicate("an event's id".to_owned()))
}

/// The indexes of the entries that duplicate neither an earlier entry nor a `known` event.
fn without_repeats(entries: &mut [Entry], known: &HashMap<Vec<u8>, String>) -> Vec<usize> {
    let (mut places, mut taken) = (Vec::new(), HashMap::<Key, usize>::new());
    'entries: for place in 0..entries.len() {
        let (earlier, rest) = entries.split_at_mut(place);
        let event = &mut rest[0];
        while let Some(key) = event.dedupe_key {
            let in_batch = || taken.get(&key).map(|&it| &earlier[it].data);
            match known.get(&key[..]).or_else(in_batch) {
                Some(data) if event.repeats_or_rename(data) => continue 'entries,
                Some(_) => {}
                None => {
                    taken.insert(key, place);
                    break;
                }
            }
        }
        places.push(place);
    }
    places
}

fn store(
    tx: &Tx<'_>,
    entries: &[Entry],
    nonces: &[i64],
    places: &[usize],
    now: WallTime,
    seen: Option<Position>,
) -> Result<Vec<(usize, u64, i64)>> {
    if places.is_empty() {
        return Ok(Vec::new());
    }
    let mut columns: [Vec<Value<'_>>; 9] = Default::default();
    for &place in places {
        let event = &entries[place];
        let row = [
            Value::Integer(place as i64),
            Value::Integer(nonces[place]),
            Value::Integer(event.size() as i64),
            event.dedupe_key.to_value(),
            event.name.to_value(),
            event.event_id.to_value(),
            event.timestamp.to_value(),
            event.data.to_value(),
            Value::Integer(event.sender),
        ];
        for (column, value) in columns.iter_mut().zip(row) {
            column.push(value);
        }
    }
    let mut values = Vec::from_iter(columns.iter().map(ToValue::to_value));
    let (seq, nonce) = seen.map_or((0, 0), |it| (it.seq, it.nonce));
    values.extend([now.0, seq as i64, nonce].map(Value::Integer));
    tx.query(&APPEND, &values, |r| Ok((r.get(0)?, r.get(1)?, r.get(2)?)))
}
