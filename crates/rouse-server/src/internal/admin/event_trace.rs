//! What happened to one event. Matches and successes are not stored, so they are recomputed here.

use std::ops::ControlFlow;
use std::sync::Arc;

use jiff::Timestamp;
use rouse_protocol::{Cursor, JsonObject, Occurrence};
use rouse_store::{Result, Row, Tx, params};

use super::filter::{SubscriptionFilter, client_name};
use super::health::{FailedAttempt, failed_attempt, origin, progress_of};
use crate::clock::WallTime;
use crate::event_types::Catalog;
use crate::log::database::events;
use crate::log::database::subscriptions::{COLUMNS, Checkpoints, checkpoints, saved};
use crate::matching::{Miss, Selector};
use crate::record::{Entry, Position, Record};
use crate::{EventType, Principal};

/// An event in the log, and its type as that is declared today.
pub struct StoredEvent {
    pub(super) record: Arc<Record>,
    pub(super) catalog: Catalog,
}

/// A webhook subscription to an event's type.
pub struct Subscriber {
    pub id: String,
    pub principal: String,
    pub client: String,
    pub pins: JsonObject,
    /// The callback's origin.
    pub callback: String,
    /// The names of the filters that its arguments and its token's pins use.
    pub filters: Vec<String>,
    pub fate: SubscriberOutcome,
    pub attempts: Vec<FailedAttempt>,
    /// It has not ended, matches the event, and does not have it on its way.
    pub is_replayable: bool,
}

/// What became of an event for one subscription.
#[derive(Debug, PartialEq)]
pub enum SubscriberOutcome {
    GivenUp {
        reason: String,
    },
    /// Delivery is being retried, or has not started.
    Pending,
    /// The subscription ended for this cause, with the event undelivered.
    Undelivered {
        cause: String,
    },
    /// The subscription had already ended, for this cause, when the event arrived.
    Later {
        cause: String,
    },
    Delivered,
    Unmatched(Vec<Miss>),
    /// The event type has changed, so the subscription can no longer be matched against the event.
    Unfit {
        why: String,
    },
    /// The subscription began after the event.
    Earlier,
}

impl SubscriberOutcome {
    /// The sort order, with problems first.
    fn rank(&self) -> u8 {
        match self {
            Self::GivenUp { .. } | Self::Undelivered { .. } => 0,
            Self::Pending => 1,
            Self::Unfit { .. } => 2,
            Self::Delivered => 3,
            Self::Unmatched(_) => 4,
            Self::Earlier | Self::Later { .. } => 5,
        }
    }
}

/// The newest events with this id.
pub fn stored_events(tx: &Tx<'_>, event_id: &str, types: &[EventType]) -> Result<Vec<StoredEvent>> {
    let with_type = |record: Arc<Record>| StoredEvent {
        catalog: super::catalog_of(types, &record.event.name),
        record,
    };
    let records = events::find(tx, event_id)?;
    Ok(records.into_iter().map(with_type).collect())
}

/// The filters in `arguments` that `event` does not match, whether or not it is in the log.
pub fn misses(
    event: &Occurrence,
    types: &[EventType],
    arguments: &JsonObject,
) -> Result<Vec<Miss>, String> {
    let record = Record {
        position: Position::after(0, 0, WallTime(0)),
        event: Entry {
            name: event.name.as_str().into(),
            data: serde_json::json!(event.data).to_string(),
            ..Entry::default()
        },
    };
    let (catalog, record) = (super::catalog_of(types, &event.name), record.into());
    StoredEvent { catalog, record }.misses(arguments)
}

impl StoredEvent {
    pub fn seq(&self) -> u64 {
        self.record.position.seq
    }

    pub fn event_id(&self) -> &str {
        &self.record.event.event_id
    }

    pub fn name(&self) -> &str {
        &self.record.event.name
    }

    pub fn stored_at(&self) -> Timestamp {
        self.record.position.at.timestamp()
    }

    pub fn timestamp(&self) -> &str {
        &self.record.event.timestamp
    }

    /// JSON.
    pub fn data(&self) -> &str {
        &self.record.event.data
    }

    /// Whether this event comes after `cursor`.
    pub fn lies_ahead_of(&self, cursor: &Cursor) -> bool {
        Position::from_cursor(cursor).is_some_and(|place| place.passed() < self.seq())
    }

    /// The filters in `arguments` that this event does not match, or why the arguments are invalid.
    pub fn misses(&self, arguments: &JsonObject) -> Result<Vec<Miss>, String> {
        self.misses_for(&Principal::local(), arguments)
    }

    fn misses_for(&self, who: &Principal, arguments: &JsonObject) -> Result<Vec<Miss>, String> {
        match Selector::authorize(&self.catalog, who, self.name(), arguments, usize::MAX) {
            Ok(selector) => Ok(selector.misses(&self.record, arguments)),
            Err(error) => Err(error.message),
        }
    }

    /// Up to `limit` subscriptions to the event's type, problems first, and the total number.
    pub fn subscribers(
        &self,
        tx: &Tx<'_>,
        filter: &SubscriptionFilter,
        limit: usize,
    ) -> Result<(Vec<Subscriber>, usize)> {
        let shared = checkpoints(tx)?;
        let sql = format!(
            "SELECT {COLUMNS}, started_after, reason, ended_at, end_cause
             FROM subscriptions LEFT JOIN given_up ON subscription_id = id AND seq = ?2
             WHERE name = ?1 AND {} ORDER BY id",
            filter.condition()
        );
        let (mut kept, mut total) = (Vec::<Subscriber>::new(), 0);
        tx.for_each(&sql, params![self.name(), self.seq()], |row| {
            if !filter.allows(&Principal(row.json(2)?), self.name()) {
                return Ok(ControlFlow::Continue(()));
            }
            let subscriber = self.subscriber(row, &shared)?;
            let place = kept.partition_point(|it| it.fate.rank() <= subscriber.fate.rank());
            kept.insert(place, subscriber);
            kept.truncate(limit);
            total += 1;
            Ok(ControlFlow::Continue(()))
        })?;
        for subscriber in &mut kept {
            subscriber.attempts = tx.query(
                "SELECT event_id, failed_at, reason FROM failed_attempts JOIN events USING (seq)
                 WHERE subscription_id = ?1 AND seq = ?2 ORDER BY number",
                params![subscriber.id, self.seq()],
                failed_attempt,
            )?;
        }
        Ok((kept, total))
    }

    fn subscriber(&self, row: &Row<'_>, shared: &Checkpoints) -> Result<Subscriber> {
        let (saved, seq) = (saved(row, Default::default())?, self.seq());
        let progress = progress_of(&saved, shared);
        let unsettled = progress.unsettled.iter().any(|it| it.position.seq == seq);
        let is_undelivered = progress.is_unsettled(seq);
        let (started_after, given_up): (u64, Option<String>) = (row.get(9)?, row.get(10)?);
        let asked = saved.arguments.parse();
        let misses = self.misses_for(&saved.principal, &asked);
        let is_match = misses.as_ref().is_ok_and(Vec::is_empty);
        let fate = match (given_up, misses) {
            (Some(reason), _) => SubscriberOutcome::GivenUp { reason },
            _ if unsettled => SubscriberOutcome::Pending,
            _ if seq <= started_after => SubscriberOutcome::Earlier,
            (_, Err(why)) => SubscriberOutcome::Unfit { why },
            (_, Ok(misses)) if !misses.is_empty() => SubscriberOutcome::Unmatched(misses),
            _ if is_undelivered => SubscriberOutcome::Pending,
            _ => SubscriberOutcome::Delivered,
        };
        let filters = asked.keys().chain(saved.principal.pins().keys());
        let ended = row.get::<Option<i64>>(11)?.zip(row.get(12)?);
        let is_replayable = is_match && !is_undelivered && ended.is_none();
        let fate = match (ended, fate) {
            (Some((at, cause)), _) if at < self.record.position.at.0 => {
                SubscriberOutcome::Later { cause }
            }
            (Some((_, cause)), SubscriberOutcome::GivenUp { .. } | SubscriberOutcome::Pending) => {
                SubscriberOutcome::Undelivered { cause }
            }
            (Some((_, cause)), SubscriberOutcome::Unfit { .. }) if is_undelivered => {
                SubscriberOutcome::Undelivered { cause }
            }
            (_, fate) => fate,
        };
        Ok(Subscriber {
            filters: filters.cloned().collect(),
            id: saved.key.id.to_string(),
            principal: saved.principal.id().to_owned(),
            client: client_name(&saved.principal).to_owned(),
            pins: saved.principal.pins().clone(),
            callback: origin(&saved.url),
            fate,
            attempts: Vec::new(),
            is_replayable,
        })
    }
}
