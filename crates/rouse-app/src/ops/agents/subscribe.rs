//! An agent's request for a trigger: the terms are checked, and then the owner is asked.

use std::collections::BTreeSet;

use jiff::Timestamp;
use metrics::counter;
use rouse_config::Problem;
use rouse_connect::ToolPattern;
use rouse_host::{
    Trigger,
    approvals::{self, ApprovalRequest, Asked, Proposal},
    triggers::{
        cursors,
        registry::{self, Origin, State},
    },
};
use rouse_notices::{Notice, notify};
use rouse_protocol::JsonObject;
use rouse_store::{Tx, now_millis};
use serde_json::json;

use super::{AgentAccess, Selection};
use crate::error::{Error, ErrorKind, Result};

/// The limit in characters, since the owner has to read them all.
const LONGEST_INSTRUCTIONS: usize = 2000;

/// Ends each message after which a model might keep asking.
pub const DO_NOT_ASK_AGAIN: &str =
    "Do not ask again by yourself: tell the user, and try again only if they say so.";

/// The result of asking for a trigger.
pub enum Proposed {
    /// The trigger already has these terms. Any text says why it gets no events yet.
    InForce(Box<Proposal>, Option<String>),
    Waiting(Box<ApprovalRequest>),
}

impl AgentAccess {
    /// Asks the owner for a trigger with these keys. It makes the checks that the owner's own
    /// trigger gets, and more, so that the owner is not asked about terms that may never work.
    pub async fn subscribe(&self, keys: JsonObject) -> Result<Proposed> {
        let (app, terms) = (self.app(), self.app().read_terms(keys)?);
        let name = self.trigger_name(&Selection::of(&terms));
        let length = terms.instructions.chars().count();
        if length > LONGEST_INSTRUCTIONS {
            let rule =
                format!("{length} characters are too many; the most is {LONGEST_INSTRUCTIONS}");
            return Err(wrong("instructions", rule));
        }
        // These come first, since a later check would name servers that are hidden from the caller.
        self.require("server", &terms.server)?;
        for (key, patterns) in [("tools", &terms.tools), ("ask", &terms.ask)] {
            (patterns.iter()).try_for_each(|tool| self.require(key, tool.server()))?;
        }
        if terms.is_chained() {
            self.check_followed(&terms).await?;
        }
        let (own, least) = (terms.own_source(), app.config.host_limits.asked_interval);
        let interval = own.and_then(|it| it.ok()?.shortest_interval(Timestamp::now()));
        if interval.is_some_and(|interval| interval < least) {
            let least = rouse_config::Duration::from(least);
            let rule =
                format!("that is more often than every {least}, which is `limits.asked_interval`");
            return Err(wrong("arguments", rule));
        }
        match app.check_terms(&name, &terms).await {
            Ok(None) => {
                self.check_tools("tools", &terms.tools).await?;
                self.check_tools("ask", &terms.ask).await?;
            }
            Ok(Some(cause)) => return Err(wrong("server", cause)),
            Err(error @ Error::Terms(_)) => return Err(error),
            Err(error) => return Err(wrong("server", error.to_string())),
        }
        let file = app.config.storage.configuration.as_deref();
        let mut proposal = Proposal::new(name, &self.name, terms, &app.host_config(), file);
        proposal.past_week = app.past_week(&proposal.trigger, &proposal.terms).await?;
        let access = self.clone();
        let recorded = app.store.write(move |tx| access.record(tx, proposal));
        recorded.await?
    }

    /// A chain would show the caller the answers of the triggers that it follows.
    async fn check_followed(&self, terms: &Trigger) -> Result<()> {
        let own = self.triggers().await?;
        let is_own = |name: &str| own.iter().any(|(entry, _)| entry.name == name);
        match terms.follows().into_iter().find(|name| !is_own(name)) {
            Some(name) => Err(wrong(
                "arguments",
                format!("list_triggers shows no trigger {name:?}"),
            )),
            None => Ok(()),
        }
    }

    /// A server that is down is no reason to refuse: runs wait for it.
    async fn check_tools(&self, key: &str, patterns: &BTreeSet<ToolPattern>) -> Result<()> {
        for server in BTreeSet::from_iter(patterns.iter().map(ToolPattern::server)) {
            let Some(names) = self.tool_names(server).await else {
                continue;
            };
            let fits = |it: &ToolPattern| names.iter().any(|name| it.matches(server, name));
            if let Some(idle) = patterns
                .iter()
                .find(|it| it.server() == server && !fits(it))
            {
                let text = format!("{idle} fits none of the server's {}", json!(names));
                return Err(wrong(key, text));
            }
        }
        Ok(())
    }

    fn record(&self, tx: &Tx<'_>, mut proposal: Proposal) -> rouse_store::Result<Result<Proposed>> {
        let (now, name, commands) = (now_millis(), &proposal.trigger, &self.commands);
        match registry::get(tx, name)? {
            None => {}
            Some(owners) if owners.origin != Origin::Request || !self.owns(name, &owners.terms) => {
                return Ok(Err(self.not_yours(&owners)));
            }
            Some(stopped) if stopped.state != State::On => {
                return Ok(Err(ErrorKind::Conflict.because(format!(
                    "This subscription exists as the trigger {name}, which is {} ({}). Only the \
                     user can turn it back on, with `{}`.",
                    stopped.state.as_str(),
                    stopped.reason.unwrap_or_default(),
                    commands.spell(&format!("trigger resume {name}")),
                ))));
            }
            Some(current) if current.terms == proposal.terms => {
                approvals::withdraw(tx, now, name, "an agent went back to the terms in effect")?;
                let not_started = cursors::why_not_started(tx, name)?;
                return Ok(Ok(Proposed::InForce(proposal.into(), not_started)));
            }
            Some(current) => proposal.replaces = Some(current.terms),
        }
        let (limits, approve) = (&self.app().config.host_limits, commands.spell("approve"));
        let request = match approvals::ask(tx, now, proposal, limits)? {
            Asked::Again(request) => request,
            Asked::New(request) => {
                counter!("rouse_approvals_asked_total").increment(1);
                // On stdio the owner is at the agent's side. Anyone else's request would go unnoticed.
                if !self.is_relay() {
                    let text = format!(
                        "The agent {} asks for the trigger {}. To see the request, run `{approve}`.",
                        self.name, request.proposal.trigger
                    );
                    let mut notice = Notice::new("approval", text);
                    notice.request = Some(request.id.clone());
                    notify(tx, &notice)?;
                }
                request
            }
            Asked::TooMany => {
                return Ok(Err(ErrorKind::Conflict.because(format!(
                    "{} requests already wait for the user, which is `limits.pending_approvals`. \
                     They can answer them with `{approve}`. {DO_NOT_ASK_AGAIN}",
                    limits.pending_approvals,
                ))));
            }
        };
        Ok(Ok(Proposed::Waiting(request.into())))
    }
}

fn wrong(key: &str, message: String) -> Error {
    Error::Terms(Problem::new([key], message))
}
