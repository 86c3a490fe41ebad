//! The forge and the `pull-request` destination that a trigger's `checkout` refers to.

use rouse_config::Problem;

use super::{Config, Trigger};
use crate::{
    destinations::{Destination, pull_request::PullRequest},
    forge::Forge,
};

impl Config {
    /// Gives each `pull-request` destination the account of its source, from `forges`.
    pub fn link_forges(&self) {
        for settings in self.pull_requests() {
            if let Some(forge) = self.forges.get(&settings.source) {
                settings.link(forge);
            }
        }
    }

    pub(crate) fn pull_requests(&self) -> impl Iterator<Item = &PullRequest> {
        self.destinations.values().filter_map(settings)
    }

    /// The source of a trigger's events and its account, if it is a forge.
    pub(crate) fn forge_of(&self, terms: &Trigger) -> Option<(&str, &Forge)> {
        let is_of = |source: &str| {
            let mut rests = terms.event.iter().map(|name| name.strip_prefix(source));
            rests.all(|rest| rest.is_some_and(|it| it.starts_with('.')))
        };
        let (source, forge) = self.forges.iter().rfind(|(source, _)| is_of(source))?;
        terms.is_local().then_some((source, forge))
    }

    pub(crate) fn pull_request_of(&self, terms: &Trigger) -> Option<&PullRequest> {
        (terms.deliver.iter()).find_map(|name| settings(self.destinations.get(name)?))
    }
}

fn settings(destination: &Destination) -> Option<&PullRequest> {
    match destination {
        Destination::PullRequest(settings) => Some(settings),
        _ => None,
    }
}

impl Trigger {
    pub(super) fn check_checkout(&self, name: &str, config: &Config) -> Result<(), Problem> {
        let fail = |key, message: &str| Err(Problem::new(["triggers", name, key], message));
        let chosen = self
            .deliver
            .iter()
            .filter_map(|it| config.destinations.get(it));
        let pull_requests = Vec::from_iter(chosen.filter_map(settings));
        if !self.checkout {
            return match pull_requests[..] {
                [] => Ok(()),
                _ => fail("deliver", "a pull request needs `checkout = true`"),
            };
        }
        let Some((source, _)) = config.forge_of(self) else {
            let message = r#"the event must come from a source of kind "github" or "gitea""#;
            return fail("checkout", message);
        };
        if !(config.agents.get(&self.agent)).is_some_and(|it| it.is_program() && !it.has_workdir())
        {
            let message = "the agent must be a program, and have no `workdir`";
            return fail("checkout", message);
        }
        match pull_requests[..] {
            [_, _, ..] => fail("deliver", "name only one `pull-request` destination"),
            [one] if one.source != source => {
                let message =
                    format!("the pull request's `source` must be the event's, {source:?}");
                fail("deliver", &message)
            }
            _ => Ok(()),
        }
    }
}
