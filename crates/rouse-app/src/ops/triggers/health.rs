//! How each trigger is doing: what waits for it, and what keeps it from working.

use rouse_connect::{ConnectionStatus, ConnectionSummary};
use rouse_host::{
    Backlog,
    triggers::{
        cursors,
        registry::{Entry, State},
    },
};
use rouse_server::internal::admin;
use rouse_store::Tx;
use serde::Serialize;

use crate::{
    config::LiveConfig,
    error::Result,
    ops::{App, connections::servers_of, counted},
};

/// A trigger, with its warnings and the number of events that wait for it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TriggerHealth {
    /// Its `waiting` includes the events that it has yet to read from the log.
    #[serde(flatten)]
    pub entry: Entry,
    /// Its server may hold events for it, or the log has too many to count.
    pub more_may_wait: bool,
    pub warnings: Vec<String>,
    /// What its agent is and can reach, in the words of an approval. A list leaves it out.
    pub reach: Option<String>,
    /// Whether its agent has `sandbox = false`.
    pub is_unconfined: bool,
}

impl App {
    /// All current triggers, sorted by name.
    pub async fn triggers(&self) -> Result<Vec<TriggerHealth>> {
        self.health(self.triggers_in_effect().await?).await
    }

    pub async fn trigger(&self, name: &str) -> Result<TriggerHealth> {
        let entry = super::find(name, self.triggers_in_effect().await?)?;
        let live = self.live();
        let agent = live.host.agents.get(&entry.terms.agent);
        Ok(TriggerHealth {
            reach: agent
                .map(|it| format!("{}. For its cost, {}.", it.describe(), it.describe_costs())),
            ..self.health(vec![entry]).await?.remove(0)
        })
    }

    async fn health(&self, entries: Vec<Entry>) -> Result<Vec<TriggerHealth>> {
        let (live, servers) = (self.live(), &self.connections.list().await?);
        let alerts = self.runs.alerts(None).await?;
        let backlogs = self.store.read(rouse_host::backlogs).await?;
        let mut triggers = self.with_unread(entries).await?;
        for trigger in &mut triggers {
            let (entry, warnings) = (&trigger.entry, &mut trigger.warnings);
            let agent = live.host.agents.get(&entry.terms.agent);
            trigger.is_unconfined = agent.is_some_and(|it| it.runs_as_owner());
            let needed = servers_of(&entry.terms, &live.host).into_iter();
            warnings.extend(needed.filter_map(|name| of_server(name, servers)));
            warnings.extend(entry.fault.clone());
            let own = alerts.iter().filter(|it| it.trigger == entry.name);
            warnings.extend(own.map(|it| it.text.clone()));
            let used = |it: &&Backlog| entry.terms.deliver.contains(&it.destination);
            warnings.extend(backlogs.iter().filter(used).filter_map(of_backlog));
        }
        Ok(triggers)
    }

    /// Counts the events that wait for each trigger, and leaves `warnings` empty.
    pub(crate) async fn with_unread(&self, entries: Vec<Entry>) -> Result<Vec<TriggerHealth>> {
        let (live, running) = (self.live(), self.store.is_served().await?);
        let read = self.store.read(move |tx| {
            let count = |entry| with_unread(tx, entry, &live, running);
            entries.into_iter().map(count).collect()
        });
        Ok(read.await?)
    }
}

fn with_unread(
    tx: &Tx<'_>,
    mut entry: Entry,
    live: &LiveConfig,
    running: bool,
) -> rouse_store::Result<TriggerHealth> {
    let is_reading = running && entry.state == State::On && entry.fault.is_none();
    let mut more_may_wait = !is_reading && !entry.terms.is_local();
    if !is_reading && entry.terms.reads_log() {
        for event in entry.terms.event.iter() {
            if let Some(cursor) = cursors::local_place(tx, &entry, event)?.and_then(|it| it.cursor)
            {
                let arguments = &entry.terms.arguments;
                let unread = admin::unread(tx, &live.event_types, event, arguments, &cursor)?;
                entry.waiting += unread.events;
                more_may_wait |= unread.is_partial;
            }
        }
    }
    Ok(TriggerHealth {
        entry,
        more_may_wait,
        warnings: Vec::new(),
        reach: None,
        is_unconfined: false,
    })
}

fn of_server(name: &str, servers: &[ConnectionSummary]) -> Option<String> {
    let in_use =
        |it: &&ConnectionSummary| it.name == name && it.state != ConnectionStatus::Shadowed;
    let Some(server) = servers.iter().find(in_use) else {
        return Some(format!("The server {name} is not set up."));
    };
    match (server.state, &server.detail) {
        (ConnectionStatus::Enabled, None) => None,
        (ConnectionStatus::Enabled, Some(detail)) => {
            Some(format!("The server {name} failed its last check: {detail}"))
        }
        (_, Some(detail)) => Some(format!("The server {name} cannot be used: {detail}")),
        (state, None) => Some(format!("The server {name} is {state}.")),
    }
}

/// `None` unless the destination fails.
pub(crate) fn of_backlog(backlog: &Backlog) -> Option<String> {
    let (name, error) = (&backlog.destination, backlog.error.as_ref()?);
    let results = counted(backlog.waiting + backlog.refused, "message");
    Some(format!(
        "The destination {name} has not taken {results}: {error}"
    ))
}
