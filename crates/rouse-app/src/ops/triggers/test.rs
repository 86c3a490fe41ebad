//! Trying a trigger on one event, with no effect on anything.

use std::slice;

use anyhow::Context;
use jiff::Timestamp;
use rouse_client::Connection;
use rouse_gateway::Gateway;
use rouse_host::{Preview, RunDetail, Trigger, TriggerTrial};
use rouse_protocol::{JsonObject, Occurrence};
use rouse_server::internal::admin::{self, Miss};

use crate::{
    error::{ErrorKind, Result},
    ops::App,
};

const SAMPLE: &str =
    "No event is stored yet, so this is a sample. To try other data, give it as JSON.";
const NO_EVENT: &str = "No event is stored yet, so this is one with no data. Give some as JSON.";

/// The event to try a trigger on.
pub enum TestEvent {
    /// A sample with this data.
    Data(JsonObject),
    /// The stored event with this id, or else the latest.
    Stored(Option<String>),
}

/// What a trigger would make of an event.
pub struct TriggerTest {
    pub name: String,
    pub terms: Trigger,
    pub event: Occurrence,
    pub is_sample: bool,
    /// Set if a sample is used because no event is stored.
    pub note: Option<&'static str>,
    /// The trigger's filters that a stored event does not pass.
    pub misses: Vec<Miss>,
    pub preview: Preview,
}

impl TriggerTest {
    pub fn trial(&self) -> TriggerTrial<'_> {
        trial(&self.name, &self.terms, &self.event)
    }
}

impl App {
    /// A command uses the terms in the file, so that an edit can be tested before it is applied.
    pub async fn test_trigger(&self, name: &str, wanted: TestEvent) -> Result<TriggerTest> {
        let terms = super::find(name, self.entries(self.is_server).await?)?.terms;
        let (stored, data) = match wanted {
            TestEvent::Data(data) => (None, Some(data)),
            TestEvent::Stored(id) => (self.stored_event(name, &terms, id.as_deref()).await?, None),
        };
        let (is_sample, now) = (stored.is_none(), Timestamp::now().to_string());
        let (data, note) = match (data, self.live().catalog.sample(terms.event.first())) {
            (None, Some(sample)) if is_sample && terms.is_local() => (Some(sample), Some(SAMPLE)),
            (None, _) if is_sample => (None, Some(NO_EVENT)),
            (data, _) => (data, None),
        };
        let sample =
            || Occurrence::new("sample", terms.event.first(), now, data.unwrap_or_default());
        let event = stored.unwrap_or_else(sample);
        Ok(TriggerTest {
            preview: trial(name, &terms, &event).preview(&self.live().host),
            misses: match terms.reads_log() && !is_sample {
                true => self.misses(terms.clone(), event.event_id.clone()).await?,
                false => Vec::new(),
            },
            name: name.into(),
            terms,
            event,
            is_sample,
            note,
        })
    }

    /// Prefers an event that the trigger took in to one from the log, as it passes the filters.
    async fn stored_event(
        &self,
        name: &str,
        terms: &Trigger,
        id: Option<&str>,
    ) -> Result<Option<Occurrence>> {
        let kind = &terms.event;
        let mut stored = self.runs.event(name, id).await?;
        stored.take_if(|event| !kind.has(&event.name));
        if stored.is_none() && terms.reads_log() {
            let mut found = Vec::new();
            for name in kind.iter() {
                found.extend(admin::find_event(&self.store, name, id).await?);
            }
            stored = (found.into_iter()).max_by_key(|it| it.timestamp.parse::<Timestamp>().ok());
        }
        if let (None, Some(id)) = (&stored, id) {
            let text = format!("no {kind} event has the id {id:?}; see `rouse run events`");
            return Err(ErrorKind::NotFound.because(text));
        }
        Ok(stored)
    }

    async fn misses(&self, terms: Trigger, id: String) -> Result<Vec<Miss>> {
        let live = self.live();
        let read = self.store.read(move |tx| {
            let stored = admin::stored_events(tx, &id, &live.event_types)?;
            let event = stored.iter().find(|it| terms.event.has(it.name()));
            Ok(event.and_then(|it| it.misses(&terms.arguments).ok()))
        });
        Ok(read.await?.unwrap_or_default())
    }

    /// Runs the agent of a test or a rehearsal, for a command. It makes no call that writes, and delivers nothing.
    /// `warn` is first called with anything that the agent may still change.
    pub async fn run_test(
        &self,
        mut trial: TriggerTrial<'_>,
        warn: impl FnOnce(&str),
        interrupt: impl Future<Output = ()>,
    ) -> anyhow::Result<RunDetail> {
        let (config, host, pool) = (&self.config, self.host_config(), self.connections.pool());
        trial.terms.check(trial.name, &host)?;
        let agent = host.agents.get(&trial.terms.agent);
        if let Some(caution) = agent.and_then(|agent| agent.for_test().1) {
            warn(caution);
        }
        let scratch = tempfile::tempdir().context("cannot make a folder for the run")?;
        let local = Gateway::reader(&config.gateway, config.settings.clone(), self.store.clone());
        pool.set_local(Connection::in_process(local.await?));
        trial.event_files = Some(crate::ops::sources::event_files(&self.store));
        let (limits, base_dir, pool) =
            (&config.host_limits, &config.storage.base_dir, pool.clone());
        let run = trial.run(&host, limits, base_dir, scratch.path(), pool, interrupt);
        Ok(run.await?)
    }
}

fn trial<'a>(name: &'a str, terms: &'a Trigger, event: &'a Occurrence) -> TriggerTrial<'a> {
    let events = slice::from_ref(event);
    TriggerTrial {
        name,
        terms,
        events,
        event_files: None,
    }
}
