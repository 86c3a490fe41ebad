//! Choosing the event on which a trigger is tested or run.

use jiff::Timestamp;
use rouse_gateway::sources::{github::latest::Latest, schedule};
use rouse_host::{
    Trigger,
    triggers::own_source::{OwnSource, tick_event},
};
use rouse_protocol::Occurrence;
use rouse_schedule::Tick;
use rouse_server::internal::admin::{self, Miss};

use crate::{
    error::{ErrorKind, Result},
    ops::App,
};

/// An event of a trigger's type that has happened.
#[derive(Default)]
pub struct PastEvent {
    /// Without one, it is the latest.
    pub id: Option<String>,
    /// Whether to ask the event's source for it, rather than the store.
    pub fetch: bool,
}

impl App {
    /// `None` only if no id is given and no event is stored.
    pub(super) async fn past_event(
        &self,
        name: &str,
        terms: &Trigger,
        wanted: &PastEvent,
    ) -> Result<Option<Occurrence>> {
        let (kind, id) = (&terms.event, wanted.id.as_deref());
        if wanted.fetch {
            return self.fetch_event(terms, id).await.map(Some);
        }
        // One that the trigger took in is preferred, as it passes the filters.
        let mut stored = self.runs.event(name, id).await?;
        stored.take_if(|event| !kind.has(&event.name));
        if stored.is_none() && terms.reads_log() {
            stored = self.event_in_log(terms, id).await?;
        }
        if let (None, Some(id)) = (&stored, id) {
            let text = format!("no {kind} event has the id {id:?}; see `rouse run events`");
            return Err(ErrorKind::NotFound.because(text));
        }
        Ok(stored)
    }

    /// Without an id, it prefers an event that matches the trigger's `arguments`.
    async fn event_in_log(&self, terms: &Trigger, id: Option<&str>) -> Result<Option<Occurrence>> {
        let mut found = Vec::new();
        if id.is_none() {
            let (live, terms) = (self.live(), terms.clone());
            let read = self.store.read(move |tx| {
                let mut found = Vec::new();
                for name in terms.event.iter() {
                    let keep = |_, event| {
                        found.push(event);
                        Ok(false)
                    };
                    let (wanted, since) = ((name, &terms.arguments), Timestamp::UNIX_EPOCH);
                    admin::visit_latest(tx, &live.event_types, wanted, since, keep)?;
                }
                Ok(found)
            });
            found = read.await?;
        }
        if found.is_empty() {
            for name in terms.event.iter() {
                found.extend(admin::find_event(&self.store, name, id).await?);
            }
        }
        Ok(newest(found))
    }

    async fn fetch_event(&self, terms: &Trigger, id: Option<&str>) -> Result<Occurrence> {
        let (live, mut found) = (self.live(), Vec::new());
        let names = terms.event.iter().filter(|_| terms.reads_log());
        let sources = Vec::from_iter(
            names.filter_map(|name| Latest::of(&live.gateway.sources, &live.catalog, name)),
        );
        if sources.is_empty() {
            return Err(ErrorKind::Invalid.because(format!(
                "{} cannot be fetched: that takes a GitHub source with a `token`, and a type that \
                 polling finds",
                terms.event
            )));
        }
        for source in sources {
            let latest = source.fetch(&terms.arguments).await;
            let latest = latest.map_err(|cause| ErrorKind::Unavailable.because(cause))?;
            found.extend(latest.into_iter().find(|event| match id {
                Some(id) => event.event_id == id,
                None => self.misses(terms, event).is_empty(),
            }));
        }
        newest(found).ok_or_else(|| {
            let lack = id.map_or("matches the trigger's `arguments`".into(), |id| {
                format!("has the id {id:?}")
            });
            ErrorKind::NotFound.because(format!(
                "none of the latest {} events at GitHub {lack}",
                terms.event
            ))
        })
    }

    /// The event types that can be fetched from their source.
    pub(super) fn fetchable(&self) -> Vec<String> {
        let live = self.live();
        let names = live.event_types.iter().map(|it| it.name());
        let names =
            names.filter(|name| Latest::of(&live.gateway.sources, &live.catalog, name).is_some());
        names.map(Into::into).collect()
    }

    /// The trigger's filters that an event does not pass. Only those of Rouse's own log are known.
    pub(super) fn misses(&self, terms: &Trigger, event: &Occurrence) -> Vec<Miss> {
        let misses = || admin::misses(event, &self.live().event_types, &terms.arguments).ok();
        terms.reads_log().then(misses).flatten().unwrap_or_default()
    }

    /// A tick at this moment, if the trigger's events are those of a schedule. `last` is its latest.
    pub(super) fn tick_now(
        &self,
        terms: &Trigger,
        last: Option<&Occurrence>,
    ) -> Option<Occurrence> {
        let name =
            Some(terms.event.first()).filter(|_| terms.is_local() && !terms.event.is_several())?;
        let timetable = match terms.own_source() {
            Some(Ok(OwnSource::Schedule(schedule))) => schedule.timetable(),
            _ => {
                let live = self.live();
                let source = live.gateway.sources.get(name.strip_suffix(".tick")?)?;
                source.settings::<schedule::Config>()?.timetable()
            }
        };
        let previous = last.and_then(|it| it.timestamp.parse().ok());
        let now = Timestamp::from_millisecond(Timestamp::now().as_millisecond()).ok()?;
        Some(tick_event(
            name,
            &timetable.ok()?,
            &Tick::on_time(now, previous),
        ))
    }
}

fn newest(events: Vec<Occurrence>) -> Option<Occurrence> {
    (events.into_iter()).max_by_key(|it| it.timestamp.parse::<Timestamp>().ok())
}
