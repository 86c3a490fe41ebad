//! Adding events. Numbers come from the head's row and not from a sequence, so they follow commit
//! order and have no holes.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use rouse_store::{Error, NUDGE, Result, ToValue, Tx, Value, params};

use super::{json_at, to_json};
use crate::clock::WallTime;
use crate::log::backend::Appended;
use crate::log::{Entry, Position, Record};
use crate::random;

/// Inside a transaction that is the only writer.
pub(super) fn row_by_row(tx: &Tx<'_>, entries: Vec<Entry>, now: WallTime) -> Result<Appended> {
    let mut head: Position = tx.query_one("SELECT head FROM event_log", &[], |r| json_at(r, 0))?;
    let (mut records, mut size) = (Vec::with_capacity(entries.len()), 0);
    for (nonce, event) in random::nonces(entries.len()).into_iter().zip(entries) {
        let position = head.next(nonce, now);
        let inserted = tx.execute(
            "INSERT INTO events
                 (seq, nonce, stored_at, size, dedupe_key, name, event_id, timestamp, data)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
             ON CONFLICT (dedupe_key) WHERE dedupe_key IS NOT NULL DO NOTHING",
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
            ],
        )?;
        records.push((inserted > 0).then(|| {
            (head, size) = (position, size + event.size());
            Arc::new(Record { position, event })
        }));
    }
    let sql = "UPDATE event_log SET head = ?1, size = size + ?2";
    tx.execute(sql, params![to_json(&head)?, size])?;
    Ok(records)
}

/// The lock on the head's row puts the statements of all replicas in order, and is held only while
/// the server itself works. Gives the place in the batch, number and time of each event stored.
static APPEND: LazyLock<String> = LazyLock::new(|| {
    format!(
        "WITH new AS MATERIALIZED (
             SELECT *, row_number() OVER (ORDER BY place) AS number
             FROM unnest(?1::bigint[], ?2::bigint[], ?3::bigint[], ?4::bytea[], ?5::text[],
                         ?6::text[], ?7::text[], ?8::text[])
                  AS batch (place, nonce, size, dedupe_key, name, event_id, timestamp, data)
             WHERE batch.dedupe_key IS NULL
                OR (SELECT 1 FROM events WHERE dedupe_key = batch.dedupe_key) IS NULL
         ), total AS (
             SELECT COUNT(*) AS events, SUM(size) AS bytes,
                    (array_agg(nonce ORDER BY number DESC))[1] AS nonce
             FROM new
         ), moved AS (
             UPDATE event_log SET size = size + bytes, head = format(
                 '{{\"seq\":%s,\"nonce\":%s,\"at\":%s}}', (head::json ->> 'seq')::bigint + events,
                 nonce, GREATEST((head::json ->> 'at')::bigint, ?9))
             FROM total WHERE events > 0
             RETURNING (head::json ->> 'seq')::bigint - events AS before,
                       (head::json ->> 'at')::bigint AS at, {NUDGE}
         ), stored AS (
             INSERT INTO events
                 (seq, nonce, stored_at, size, dedupe_key, name, event_id, timestamp, data)
             SELECT before + number, nonce, at, size, dedupe_key, name, event_id, timestamp, data
             FROM new, moved
         )
         SELECT place, before + number, at FROM new, moved"
    )
});

/// On PostgreSQL, outside any transaction.
pub(super) fn in_one_statement(
    tx: &Tx<'_>,
    entries: Vec<Entry>,
    now: WallTime,
) -> Result<Appended> {
    /// Each failure means that another replica stored one of the batch's keys meanwhile.
    const TRIES: usize = 50;

    let nonces = random::nonces(entries.len());
    let mut keys = HashSet::new();
    let mut columns: [Vec<Value<'_>>; 8] = Default::default();
    for (place, event) in entries.iter().enumerate() {
        if event.dedupe_key.is_none_or(|key| keys.insert(key)) {
            let row = [
                Value::Integer(place as i64),
                Value::Integer(nonces[place]),
                Value::Integer(event.size() as i64),
                event.dedupe_key.to_value(),
                event.name.to_value(),
                event.event_id.to_value(),
                event.timestamp.to_value(),
                event.data.to_value(),
            ];
            for (column, value) in columns.iter_mut().zip(row) {
                column.push(value);
            }
        }
    }
    let mut values = Vec::from_iter(columns.iter().map(ToValue::to_value));
    values.push(Value::Integer(now.0));

    // The statement looks for repeats before it waits for the head, and so may miss the newest.
    let append = || {
        tx.query(&APPEND, &values, |r| {
            Ok((r.get::<usize>(0)?, r.get(1)?, r.get(2)?))
        })
    };
    let mut stored = append();
    for _ in 1..TRIES {
        match stored {
            Err(Error::Duplicate(_)) => stored = append(),
            _ => break,
        }
    }
    let mut positions = vec![None; entries.len()];
    for (place, seq, at) in stored? {
        positions[place] = Some(Position::after(seq, nonces[place], WallTime(at)));
    }
    let record = |(event, position): (Entry, Option<Position>)| {
        position.map(|position| Arc::new(Record { position, event }))
    };
    Ok(entries.into_iter().zip(positions).map(record).collect())
}
