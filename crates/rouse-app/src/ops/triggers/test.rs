//! Trying a trigger on one event, with no effect on anything.

use std::slice;

use anyhow::Context;
use jiff::Timestamp;
use rouse_client::Connection;
use rouse_gateway::Gateway;
use rouse_host::{Preview, RunDetail, Trigger, TriggerTrial};
use rouse_protocol::{JsonObject, Occurrence};
use rouse_server::internal::admin::Miss;

use super::PastEvent;
use crate::{
    error::{ErrorKind, Result},
    ops::App,
};

const SAMPLE: &str =
    "No event is stored yet, so this is a sample. To try other data, give it as JSON.";
const FETCHABLE: &str =
    "No event is stored yet, so this is a sample. `--fetch` gets a real one from GitHub.";
const NO_EVENT: &str = "No event is stored yet, so this is one with no data. Give some as JSON.";

/// The event to try a trigger on.
pub enum TestEvent {
    /// A sample with this data.
    Data(JsonObject),
    Past(PastEvent),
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
    /// What a test run gets. This fails if the agent would be paid to read an event with no data.
    pub fn trial(&self) -> Result<TriggerTrial<'_>> {
        if self.note.is_some() && self.event.data.is_empty() && self.terms.has_agent() {
            let text = "nothing ran, since there is no event to run on; give its data as JSON";
            return Err(ErrorKind::Invalid.because(text));
        }
        Ok(trial(&self.name, &self.terms, &self.event))
    }
}

impl App {
    /// A command uses the terms in the file, so that an edit can be tested before it is applied.
    pub async fn test_trigger(&self, name: &str, wanted: TestEvent) -> Result<TriggerTest> {
        let terms = super::find(name, self.entries(self.is_server).await?)?.terms;
        let (stored, data) = match wanted {
            TestEvent::Data(data) => (None, Some(data)),
            TestEvent::Past(past) => (self.past_event(name, &terms, &past).await?, None),
        };
        let (is_sample, now) = (stored.is_none(), Timestamp::now().to_string());
        let tick = self.tick_now(&terms, None).map(|tick| tick.data);
        let sample = tick.or_else(|| self.live().catalog.sample(terms.event.first()));
        let can_fetch = !self.is_server && self.fetchable().iter().any(|it| terms.event.has(it));
        let (data, note) = match (data, sample) {
            (None, Some(sample)) if is_sample && terms.is_local() => (
                Some(sample),
                Some(if can_fetch { FETCHABLE } else { SAMPLE }),
            ),
            (None, _) if is_sample => (None, Some(NO_EVENT)),
            (data, _) => (data, None),
        };
        let misses = stored.as_ref().map(|event| self.misses(&terms, event));
        let sample =
            || Occurrence::new("sample", terms.event.first(), now, data.unwrap_or_default());
        let event = stored.unwrap_or_else(sample);
        Ok(TriggerTest {
            preview: trial(name, &terms, &event).preview(&self.live().host),
            misses: misses.unwrap_or_default(),
            name: name.into(),
            terms,
            event,
            is_sample,
            note,
        })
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

pub(super) fn trial<'a>(
    name: &'a str,
    terms: &'a Trigger,
    event: &'a Occurrence,
) -> TriggerTrial<'a> {
    let events = slice::from_ref(event);
    TriggerTrial {
        name,
        terms,
        events,
        event_files: None,
    }
}
