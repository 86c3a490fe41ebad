//! Lists and finds the events in the log.
//!
//! One call reads a bounded part of the log, in short transactions that hold up no write. It says
//! where it stopped, and the caller decides whether to go on. A search for an outcome that few events
//! have reads only those events.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use rouse_host::{
    EventQuery as RecordQuery,
    runs::outcomes::{self, Outcome, Recorded},
    triggers::{cursors, registry::TriggerError},
};
use rouse_protocol::{Cursor, JsonObject};
use rouse_server::internal::admin::{self, Backlogs, Criteria, Shortlist, StoredEvent, Unsearched};
use rouse_store::Tx;
use serde::Serialize;

use crate::{
    error::{ErrorKind, Result},
    ops::App,
};

const LONGEST_PAGE: usize = 500;
const ROWS_IN_A_STEP: usize = 100;

// One call ends after this many events, or this long.
const MOST_EVENTS: u64 = 100_000;
const MOST_TIME: Duration = Duration::from_secs(2);

/// Which events of the log to list. An event must meet all of these.
#[derive(Debug, Clone, Default)]
pub struct EventQuery {
    pub name: Option<String>,
    /// Each word is in the event's id, type or data, in any letter case.
    pub text: String,
    /// The names of filters, each with a value that the event has for it.
    pub filters: Vec<(String, String)>,
    /// This and `until` refer to when the event was stored.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub outcome: Option<Outcome>,
    /// Only this trigger's outcomes count. Without `outcome`, the event must have one.
    pub trigger: Option<String>,
    /// The `next` of the call before.
    pub before: Option<u64>,
    pub limit: usize,
}

/// What one call found, and how far it got.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FoundEvents {
    /// Newest first.
    pub events: Vec<EventRow>,
    /// How many events of the log this call has passed.
    pub searched: u64,
    /// How many older ones are left.
    pub left: u64,
    /// Set if any are left: the `before` with which to go on.
    pub next: Option<u64>,
    /// When the newest of those was stored.
    pub reached: Option<Timestamp>,
    /// Whether the text is exactly an event's id. Only the first call tells.
    pub is_id: bool,
}

/// One event in a list.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EventRow {
    pub seq: u64,
    pub event_id: String,
    pub name: String,
    pub stored_at: Timestamp,
    /// A part of its data's JSON.
    pub preview: String,
    /// The worst comes first.
    pub outcomes: BTreeSet<Outcome>,
}

/// What stays the same in all steps of a call.
struct Search {
    query: EventQuery,
    criteria: Criteria,
    readers: Vec<Reader>,
    webhooks: Backlogs,
}

/// How far a trigger has read the events of one type.
struct Reader {
    trigger: String,
    event: String,
    arguments: JsonObject,
    cursor: Cursor,
}

impl App {
    pub async fn events(&self, query: EventQuery) -> Result<FoundEvents> {
        let limit = query.limit.min(LONGEST_PAGE);
        let is_id = query.before.is_none() && self.is_event_id(query.text.trim()).await?;
        let (search, all) = self.begin(query).await?;
        let (events, rest) = self.find(Arc::new(search), all, limit).await?;
        Ok(FoundEvents {
            events,
            searched: all.count() - rest.count(),
            left: rest.count(),
            next: (rest.count() > 0).then_some(rest.newest + 1),
            reached: self.store.read(move |tx| rest.newest_at(tx)).await?,
            is_id,
        })
    }

    async fn find(
        &self,
        search: Arc<Search>,
        all: Unsearched,
        limit: usize,
    ) -> Result<(Vec<EventRow>, Unsearched)> {
        let steps = |shortlist: Option<Shortlist>| {
            let it = Arc::new((Arc::clone(&search), shortlist));
            move |tx: &Tx<'_>, rest: &mut _, wanted| it.0.step(tx, it.1.as_ref(), rest, wanted)
        };
        if !search.is_by_outcome() {
            return self.scan(all, MOST_EVENTS, limit, steps(None)).await;
        }
        // A common outcome fills its page in one step, and needs no shortlist.
        let (mut events, rest) = self.scan(all, 1, limit, steps(None)).await?;
        if events.len() == limit || rest.count() == 0 {
            return Ok((events, rest));
        }
        let own = Arc::clone(&search);
        let shortlist = self.store.read(move |tx| own.shortlist(tx)).await?;
        let most = shortlist.as_ref().map_or(MOST_EVENTS, |_| u64::MAX);
        let (more, rest) = (self.scan(rest, most, limit - events.len(), steps(shortlist))).await?;
        events.extend(more);
        Ok((events, rest))
    }

    /// The ids of the newest events that their sender knows as `id`, among those that one call reads.
    pub(super) async fn ids_known_as(&self, id: &str, limit: usize) -> Result<Vec<String>> {
        let Ok(criteria) = Criteria::new(&[], None, id, Vec::new()) else {
            return Ok(Vec::new());
        };
        let wanted = Arc::new((criteria, id.to_owned()));
        let step = move |tx: &Tx<'_>, rest: &mut _, _| {
            let mut found = wanted.0.step(tx, rest, ROWS_IN_A_STEP)?;
            found.retain(|event| event.is_known_as(&wanted.1));
            Ok(Vec::from_iter(
                found.iter().map(|it| it.event_id().to_owned()),
            ))
        };
        let all = self.store.read(|tx| Unsearched::new(tx, None, None, None));
        let (mut ids, _) = self.scan(all.await?, MOST_EVENTS, limit, step).await?;
        let mut seen = BTreeSet::new();
        ids.retain(|id| seen.insert(id.clone()));
        ids.truncate(limit);
        Ok(ids)
    }

    async fn is_event_id(&self, text: &str) -> Result<bool> {
        if text.is_empty() {
            return Ok(false);
        }
        let id = text.to_owned();
        let in_log = self
            .store
            .read(move |tx| admin::stored_events(tx, &id, &[]));
        let taken_in = RecordQuery {
            trigger: None,
            event_id: Some(text.into()),
            fate: None,
            limit: 1,
        };
        Ok(!in_log.await?.is_empty() || !self.runs.events(taken_in).await?.is_empty())
    }

    async fn begin(&self, query: EventQuery) -> Result<(Search, Unsearched)> {
        if query
            .since
            .zip(query.until)
            .is_some_and(|(since, until)| since >= until)
        {
            return Err(ErrorKind::Invalid.because("`since` must be earlier than `until`"));
        }
        let (name, filters) = (query.name.clone(), query.filters.clone());
        let criteria = Criteria::new(&self.live().event_types, name, &query.text, filters);
        let criteria = criteria.map_err(|reason| ErrorKind::Invalid.because(reason))?;
        let triggers = self.triggers_in_effect().await?;
        if let Some(name) = &query.trigger
            && triggers.iter().all(|it| it.name != *name)
        {
            return Err(TriggerError::Unknown(name.clone()).into());
        }
        let read = self.store.read(move |tx| {
            let mut readers = Vec::new();
            for trigger in triggers.iter().filter(|it| it.terms.reads_log()) {
                for event in trigger.terms.event.iter() {
                    let place = cursors::local_place(tx, trigger, event)?;
                    readers.extend(place.and_then(|it| it.cursor).map(|cursor| Reader {
                        trigger: trigger.name.clone(),
                        event: event.to_owned(),
                        arguments: trigger.terms.arguments.clone(),
                        cursor,
                    }));
                }
            }
            let all = Unsearched::new(tx, query.since, query.until, query.before)?;
            let search = Search {
                webhooks: Backlogs::read(tx, &criteria)?,
                query,
                criteria,
                readers,
            };
            Ok((search, all))
        });
        Ok(read.await?)
    }

    /// Takes steps until they have found `limit` things or passed `most` events, or the time is up.
    /// A step gets the number that is still wanted.
    async fn scan<T, F>(
        &self,
        all: Unsearched,
        most: u64,
        limit: usize,
        step: F,
    ) -> Result<(Vec<T>, Unsearched)>
    where
        T: Send + 'static,
        F: Fn(&Tx<'_>, &mut Unsearched, usize) -> rouse_store::Result<Vec<T>>
            + Clone
            + Send
            + 'static,
    {
        let (began, mut found, mut rest) = (Instant::now(), Vec::new(), all);
        while found.len() < limit
            && rest.count() > all.count().saturating_sub(most)
            && began.elapsed() < MOST_TIME
        {
            let (step, wanted, mut moved) = (step.clone(), limit - found.len(), rest);
            let read = move |tx: &Tx<'_>| Ok((step(tx, &mut moved, wanted)?, moved));
            let (more, moved) = self.store.read(read).await?;
            found.extend(more);
            rest = moved;
        }
        Ok((found, rest))
    }
}

impl Search {
    fn is_by_outcome(&self) -> bool {
        self.query.outcome.is_some() || self.query.trigger.is_some()
    }

    /// Every event to which [`Self::outcomes`] may give the wanted outcome, unless they are many.
    fn shortlist(&self, tx: &Tx<'_>) -> rouse_store::Result<Option<Shortlist>> {
        let (outcome, trigger) = (self.query.outcome, self.query.trigger.as_deref());
        let Some(ids) = outcomes::candidates(tx, outcome, trigger, Shortlist::MOST)? else {
            return Ok(None);
        };
        let mut shortlist = Shortlist::default();
        if matches!(outcome, None | Some(Outcome::Waiting)) {
            let readers = (self.readers.iter())
                .filter(|it| trigger.is_none_or(|name| name == it.trigger))
                .map(|it| (it.event.as_str(), &it.cursor));
            shortlist.add_unread(tx, readers, trigger.is_none().then_some(&self.webhooks))?;
        }
        if outcome == Some(Outcome::Failed) && trigger.is_none() {
            shortlist.add_given_up(tx)?;
        }
        shortlist.add_ids(tx, &ids)?;
        Ok(shortlist.is_complete().then_some(shortlist))
    }

    fn step(
        &self,
        tx: &Tx<'_>,
        shortlist: Option<&Shortlist>,
        rest: &mut Unsearched,
        wanted: usize,
    ) -> rouse_store::Result<Vec<EventRow>> {
        let (query, by_outcome) = (&self.query, self.is_by_outcome());
        let rows = match by_outcome || !query.text.is_empty() || !query.filters.is_empty() {
            true => ROWS_IN_A_STEP,
            false => wanted,
        };
        let events = match shortlist {
            Some(shortlist) => shortlist.step(tx, &self.criteria, rest, rows)?,
            None => self.criteria.step(tx, rest, rows)?,
        };
        if events.is_empty() {
            return Ok(Vec::new());
        }
        let ids = Vec::from_iter(events.iter().map(StoredEvent::event_id));
        let records = outcomes::of_events(tx, &ids)?;
        let given_up = admin::given_up_among(tx, &events)?;

        let mut found = Vec::new();
        for event in &events {
            let outcomes = self.outcomes(event, &records, &given_up);
            let is_wanted = match query.outcome {
                Some(outcome) => outcomes.contains(&outcome),
                None => !by_outcome || !outcomes.contains(&Outcome::None),
            };
            if is_wanted {
                found.push(EventRow {
                    seq: event.seq(),
                    event_id: event.event_id().into(),
                    name: event.name().into(),
                    stored_at: event.stored_at(),
                    preview: self.criteria.excerpt(event),
                    outcomes,
                });
            }
            if found.len() == wanted {
                rest.newest = event.seq() - 1;
                break;
            }
        }
        Ok(found)
    }

    fn outcomes(
        &self,
        event: &StoredEvent,
        records: &[Recorded],
        given_up: &[u64],
    ) -> BTreeSet<Outcome> {
        let counts = |name: &String| self.query.trigger.as_ref().is_none_or(|it| it == name);
        let own = Vec::from_iter(records.iter().filter(|it| {
            (&*it.event.event_id, &*it.event.name, &*it.event.timestamp)
                == (event.event_id(), event.name(), event.timestamp())
                && counts(&it.trigger)
        }));
        let waits_in_the_log = self.readers.iter().any(|reader| {
            counts(&reader.trigger)
                && reader.event == event.name()
                && event.lies_ahead_of(&reader.cursor)
                && own.iter().all(|it| it.trigger != reader.trigger)
                && (event.misses(&reader.arguments)).is_ok_and(|it| it.is_empty())
        });
        let with_webhooks = self.query.trigger.is_none();
        let is_given_up = with_webhooks && given_up.binary_search(&event.seq()).is_ok();
        let waits = waits_in_the_log || (with_webhooks && self.webhooks.contains(event));

        let mut all = BTreeSet::from_iter(own.iter().map(|it| it.outcome));
        all.extend(is_given_up.then_some(Outcome::Failed));
        all.extend(waits.then_some(Outcome::Waiting));
        if all.is_empty() {
            all.insert(Outcome::None);
        }
        all
    }
}
