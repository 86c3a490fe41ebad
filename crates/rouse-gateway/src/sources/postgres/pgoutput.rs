//! Reads version 1 of the messages that PostgreSQL's `pgoutput` writes.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::values;
use crate::ingest::RawEvent;
use crate::ingest::locator::name_part;

/// PostgreSQL counts microseconds from the year 2000.
const EPOCH: i64 = 946_684_800_000_000;

/// The unread rest of a message. Each method gives `None` if that is too short.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.bytes().map(u8::from_be_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_be_bytes)
    }

    fn name(&mut self) -> Option<String> {
        let name = self.0.split_off(..memchr::memchr(0, self.0)?)?;
        self.byte()
            .map(|_| String::from_utf8_lossy(name).into_owned())
    }

    fn value(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()? as usize;
        self.0.split_off(..length)
    }
}

struct Table {
    schema: String,
    name: String,
    columns: Vec<Column>,
}

struct Column {
    is_key: bool,
    name: String,
    type_id: u32,
}

/// Follows the messages of one peek.
#[derive(Default)]
pub(super) struct Decoder {
    tables: HashMap<u32, Arc<Table>>,
    position: Position,
    /// Where the last whole transaction ends.
    pub committed: u64,
}

/// Where a change is. Another server can have the same `commit`, so the time is part of it.
#[derive(Clone, Copy, Default)]
struct Position {
    commit: u64,
    time: i64,
    row: u64,
}

/// One row's change, whose values are not read yet.
pub(super) struct Change {
    table: Arc<Table>,
    position: Position,
    message: Vec<u8>,
}

impl Decoder {
    /// Adds the message's changes to `changes`. `None` if the message is malformed.
    pub(super) fn read(&mut self, message: Vec<u8>, changes: &mut Vec<Change>) -> Option<()> {
        let mut rest = Reader(&message);
        match rest.byte()? {
            b'B' => {
                let commit = u64::from_be_bytes(rest.bytes()?);
                let time = i64::from_be_bytes(rest.bytes()?).saturating_add(EPOCH);
                self.position = Position {
                    commit,
                    time,
                    row: 0,
                };
            }
            b'C' => {
                let _flags_and_start: [u8; 9] = rest.bytes()?;
                self.committed = u64::from_be_bytes(rest.bytes()?);
            }
            b'R' => {
                let (id, schema, name, _identity) =
                    (rest.u32()?, rest.name()?, rest.name()?, rest.byte()?);
                let mut columns = Vec::new();
                for _ in 0..u16::from_be_bytes(rest.bytes()?) {
                    let (flags, name, type_id, _modifier) =
                        (rest.byte()?, rest.name()?, rest.u32()?, rest.u32()?);
                    columns.push(Column {
                        is_key: flags & 1 == 1,
                        name,
                        type_id,
                    });
                }
                self.tables.insert(
                    id,
                    Arc::new(Table {
                        schema,
                        name,
                        columns,
                    }),
                );
            }
            b'I' | b'U' | b'D' => {
                let table = rest.u32()?;
                changes.push(self.change(table, message)?);
            }
            b'T' => {
                let (count, _options) = (rest.u32()?, rest.byte()?);
                for _ in 0..count {
                    changes.push(self.change(rest.u32()?, vec![b'T'])?);
                }
            }
            _ => {}
        }
        Some(())
    }

    fn change(&mut self, table: u32, message: Vec<u8>) -> Option<Change> {
        self.position.row += 1;
        Some(Change {
            table: Arc::clone(self.tables.get(&table)?),
            position: self.position,
            message,
        })
    }
}

impl Change {
    /// `limit` is `limits.ingest_body`.
    pub(super) fn event(self, source: &str, limit: u64) -> Result<RawEvent, String> {
        let operation = match self.message[0] {
            b'I' => "inserted",
            b'U' => "updated",
            b'D' => "deleted",
            _ => "truncated",
        };
        let (Position { commit, time, row }, table) = (self.position, &self.table);
        let id = format!("{:X}/{:X}:{row}:{time}", commit >> 32, commit as u32);
        let unreadable = || format!("the change {id} of {} cannot be read", table.name);
        let body = self.body(operation, limit).ok_or_else(unreadable)?;
        let mut event = RawEvent::new(
            format!("{source}.{}.{operation}", name_part(&table.name)),
            body,
        )
        .id(id);
        event.timestamp = Timestamp::from_microsecond(time).ok();
        Ok(event)
    }

    /// The row as it is, or as it was if it is gone, with the rest under `_meta`.
    fn body(&self, operation: &str, limit: u64) -> Option<Value> {
        let mut rest = Reader(self.message.get(5..).unwrap_or_default());
        let (mut old, mut new, mut unchanged) = (None::<Map<_, _>>, None, Vec::new());
        while let Some(kind) = rest.byte() {
            let (mut row, _count) = (Map::new(), rest.bytes::<2>()?);
            for Column {
                is_key,
                name,
                type_id,
            } in &self.table.columns
            {
                let value = match rest.byte()? {
                    b't' => values::column(*type_id, rest.value()?, limit),
                    // The log leaves out a large value that an update did not touch.
                    b'u' => match old.as_ref().and_then(|old| old.get(name)) {
                        Some(value) => Value::clone(value),
                        None => {
                            unchanged.push(name);
                            continue;
                        }
                    },
                    // An old key has nulls in place of the other columns.
                    _ if kind == b'K' && !is_key => continue,
                    _ => Value::Null,
                };
                row.insert(name.clone(), value);
            }
            *(if kind == b'N' { &mut new } else { &mut old }) = Some(row);
        }
        let mut body = new.or_else(|| old.clone()).unwrap_or_default();
        let mut meta = json!({
            "schema": self.table.schema,
            "table": self.table.name,
            "operation": operation,
            "unchanged": unchanged,
        });
        meta["old"] = old.into();
        body.insert("_meta".into(), meta);
        Some(body.into())
    }
}
