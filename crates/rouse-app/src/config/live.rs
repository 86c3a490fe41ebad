//! The part of the configuration that a reload replaces, as the operations need it.

use std::sync::Arc;

use rouse_config::Problem;
use rouse_connect::StoredServers;
use rouse_gateway::{event_types::Catalog, polling::public_url};
use rouse_host::{Trigger, triggers::own_source::OwnSource};
use rouse_protocol::{DeliveryMode, EventDescriptor};
use rouse_server::EventType;

use super::{Config, InstructionFiles};

const MODES: [DeliveryMode; 3] = [
    DeliveryMode::Poll,
    DeliveryMode::Push,
    DeliveryMode::Webhook,
];

/// The tables that a reload replaces, and the event types that they declare.
pub(crate) struct LiveConfig {
    pub(crate) gateway: rouse_gateway::Config,
    pub(crate) host: rouse_host::Config,
    pub(crate) instruction_files: InstructionFiles,
    pub(crate) catalog: Catalog,
    /// Sorted by name.
    pub(crate) event_types: Vec<EventType>,
}

impl Config {
    pub(crate) fn live(&self) -> Result<LiveConfig, rouse_config::Error> {
        let (catalog, mut event_types) = self.gateway.catalog().map_err(|it| self.locate(&it))?;
        event_types.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(LiveConfig {
            gateway: self.gateway.clone(),
            host: self.host.clone(),
            instruction_files: self.instruction_files.clone(),
            catalog,
            event_types,
        })
    }
}

impl LiveConfig {
    /// The event types that `local` offers.
    pub(crate) fn descriptors(&self) -> Vec<EventDescriptor> {
        let describe = |it: &EventType| it.descriptor(MODES.into());
        self.event_types.iter().map(describe).collect()
    }

    /// Checks the triggers without contacting any server. `first` is the configuration that the
    /// process started with, which has the keys that no reload changes.
    pub(crate) fn check(&self, stored: Arc<StoredServers>, first: &Config) -> Result<(), Problem> {
        if let Some(server) = self.gateway.front.as_ref().map(|it| &it.server)
            && !self.host.servers.contains_key(server)
            && stored.get(server).is_none()
        {
            let fix = "add it to [servers], or with `rouse connect install`";
            return Err(Problem::new(
                ["front", "server"],
                format!("there is no server {server:?}; {fix}"),
            ));
        }
        self.host.with(stored).check()?;
        let mut triggers = self.host.triggers.iter();
        triggers.try_for_each(|(name, terms)| self.check_events(name, terms, first))
    }

    /// Checks a trigger's mode and, if it is on `local`, that its terms fit the event type.
    pub(crate) fn check_events(
        &self,
        name: &str,
        terms: &Trigger,
        first: &Config,
    ) -> Result<(), Problem> {
        let has_public_url = first.public_url.is_some();
        if !terms.is_local() {
            return terms.check_reach(name, has_public_url);
        }
        if let Some(Ok(OwnSource::Watch(watch))) = terms.own_source() {
            let checked = public_url::check(&watch.url, first.settings.allow_loopback);
            checked.map_err(|fault| Problem::new(["triggers", name, "arguments"], fault))?;
        }
        let mut offered = Vec::new();
        for wanted in terms.event.iter() {
            let Some(event) = self.event_types.iter().find(|it| it.name() == wanted) else {
                return terms.check_offer(name, &self.descriptors(), has_public_url);
            };
            let checked = event.check_arguments(&terms.arguments, first.settings.max_filter_values);
            checked
                .map_err(|error| Problem::new(["triggers", name, "arguments"], error.message))?;
            offered.push(event.descriptor(MODES.into()));
        }
        terms.check_offer(name, &offered, has_public_url)
    }
}
