//! What needs the owner now, each with the command that deals with it.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use rouse_connect::{ConnectionStatus, ConnectionSummary};
use rouse_gateway::diagnostics::{Diagnostic, ISSUER_CAUSE, Outcome};
use rouse_host::{
    Backlog, RunFilter, RunState,
    triggers::registry::{BY_OWNER, Entry, State},
};
use rouse_server::internal::admin::{self, Ended, Health, SubscriptionSummary};
use serde::Serialize;

use super::Status;
use crate::{
    config::Tls,
    error::Result,
    ops::{
        App, approvals, certificate::Failure, connections::triggers_needing, counted,
        subscriptions, triggers,
    },
};

/// How many held runs, subscriptions and recent refusals are listed individually.
const NAMED: usize = 10;
const SIGN_INS: usize = 3;

const ONLY_OLDER: &str = "No replica runs the latest configuration, so the events of what only that \
    one has are waiting. Start a replica with it, or change a value in this one to make it the latest.";

/// Something that needs the owner.
#[derive(Debug, Serialize)]
pub struct Attention {
    pub topic: Topic,
    /// The id or name of what it is about.
    pub subject: String,
    pub text: String,
    pub command: String,
}

/// The part of Rouse that an [`Attention`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    Disk,
    Replicas,
    Configuration,
    Approval,
    Trigger,
    Run,
    Delivery,
    Subscription,
    Source,
    Issuer,
    Refusals,
    Connection,
}

impl Topic {
    fn about(self, subject: &str, text: String, command: &str) -> Attention {
        Attention {
            topic: self,
            subject: subject.into(),
            text,
            command: format!("rouse {command}"),
        }
    }
}

impl App {
    pub(super) async fn add_attention(&self, status: &mut Status) -> Result<()> {
        let (all, (triggers, backlogs)) = (&mut status.attention, &status.counted);
        let unpaused = || triggers.iter().filter(|it| it.state != State::Paused);
        if let Err(full) = self.store.ensure_room() {
            all.push(Topic::Disk.about("", format!("No events are taken in: {full}."), "doctor"));
        }
        if let Some(text) = admin::log_warning(status.log.bytes, &self.config.settings) {
            all.push(Topic::Disk.about("", text, "doctor"));
        }
        if let Some(replicas) = &status.replicas
            && replicas.running > 0
            && replicas.older_configuration == replicas.running
        {
            all.push(Topic::Replicas.about("", ONLY_OLDER.into(), "up"));
        }
        if let Some(Tls::Acme(_)) = self.config.tls
            && let Some(failure) = self.store.read(Failure::get).await?
        {
            all.push(Topic::Configuration.about("tls", failure.text, "doctor"));
        }
        if let Ok(Some(rotation)) = self.key_rotation().unfinished().await {
            let behind = match rotation.behind {
                0 => "`rouse up`".into(),
                count => counted(count, "replica"),
            };
            let text = format!(
                "The secret key's rotation waits for {behind} to get the new key. If that key is \
                 lost, start again."
            );
            all.push(Topic::Configuration.about("key", text, "key rotate"));
        }
        if let Some(text) = self.unapplied_edit().await? {
            all.push(Topic::Configuration.about("", text, "doctor"));
        }
        // Strangers can ask to sign in, and must not bury what follows.
        let (sign_ins, others): (Vec<_>, _) = (approvals::pending(&self.store).await?.into_iter())
            .partition(|it| matches!(it, approvals::Request::SignIn(_)));
        for request in others.iter().chain(sign_ins.iter().take(SIGN_INS)) {
            let (id, text) = (request.id(), request.summary());
            all.push(Topic::Approval.about(id, text, &format!("approve {id}")));
        }
        if let more @ 1.. = sign_ins.len().saturating_sub(SIGN_INS) {
            let text = format!("Not listed here: {}.", counted(more as u64, "more sign-in"));
            all.push(Topic::Approval.about("", text, "approve"));
        }
        all.extend(triggers.iter().filter_map(of_trigger));
        for alert in self.runs.alerts(None).await? {
            if unpaused().any(|trigger| trigger.name == alert.trigger) {
                let command = format!("trigger show {}", alert.trigger);
                all.push(Topic::Trigger.about(&alert.trigger, alert.text, &command));
            }
        }
        if status.runs.open.held > 0 {
            let held = RunFilter {
                trigger: None,
                state: Some(RunState::Held),
                limit: NAMED,
            };
            for run in self.runs.list(held).await? {
                let why = run.reason.unwrap_or_default();
                let text = format!("A run of {} waits for you: {why}", run.trigger);
                all.push(Topic::Run.about(&run.id, text, &format!("run show {}", run.id)));
            }
            if let more @ 1.. = status.runs.open.held.saturating_sub(NAMED as u64) {
                let text = format!("Held, and not listed here: {}.", counted(more, "more run"));
                all.push(Topic::Run.about("", text, "run list --state held"));
            }
        }
        all.extend(backlogs.iter().filter_map(of_backlog));
        if status.subscriptions.failing + status.subscriptions.given_up > 0 {
            // The list mixes in subscriptions that are only behind, so fetch enough to skip them.
            let most = NAMED + 1 + status.subscriptions.behind as usize;
            let subscriptions = subscriptions::list(&self.store, most).await?;
            let mut troubled = subscriptions.iter().filter_map(of_subscription);
            all.extend(troubled.by_ref().take(NAMED));
            if troubled.next().is_some() {
                let text = "More subscriptions fail, or have given events up.".into();
                all.push(Topic::Subscription.about("", text, "subscription list"));
            }
        }
        let ended = (self.store).read(|tx| admin::ended_subscriptions(tx, Timestamp::now(), NAMED));
        all.extend(ended.await?.iter().map(of_ended));
        let (failing, others): (Vec<_>, _) =
            (self.refusals().await?.into_iter()).partition(|it| it.outcome == Outcome::Failing);
        if let Some(fault) = failing.iter().find(|it| it.cause == ISSUER_CAUSE) {
            let text = format!("The OAuth issuer cannot be used: {}", fault.message);
            all.push(Topic::Issuer.about("", text, "doctor"));
        }
        let polled = rouse_gateway::polling::health(&self.store).await?;
        for source in &mut status.sources {
            let feeds = polled
                .iter()
                .filter(|it| it.source == source.name)
                .flat_map(|it| &it.feeds);
            let next = feeds
                .filter(|it| it.failing_since.is_some())
                .filter_map(|it| it.next_pass)
                .min();
            let next = next
                .map(|time| format!(" (next attempt at {time:.0})"))
                .unwrap_or_default();
            let is_own = |it: &&Diagnostic| it.source.as_ref() == Some(&source.name);
            for fault in failing.iter().filter(is_own) {
                source.fault.get_or_insert_with(|| fault.message.clone());
                let text = format!("The source {} fails: {}{next}", source.name, fault.message);
                all.push(Topic::Source.about(&source.name, text, "doctor"));
            }
        }
        all.extend(of_refusals(&others));
        status.refusals = others.into_iter().take(NAMED).collect();
        let (host, is_replica) = (&self.live().host, status.replicas.is_some());
        for server in self.connections.list().await? {
            let users = triggers_needing(&server.name, unpaused(), host).join(", ");
            all.extend(of_server(&server, &users, is_replica));
        }
        for it in backlogs {
            let (name, messages) = (&it.destination, counted(it.waiting + it.refused, "message"));
            if name != "log" && !host.destinations.contains_key(name) {
                let text = format!(
                    "The destination {name} has left the configuration, with {messages} not delivered."
                );
                all.push(Topic::Delivery.about(name, text, "delivery list"));
            }
        }
        Ok(())
    }
}

/// A server that cannot be used until the owner acts. `users` are the triggers that need it.
fn of_server(it: &ConnectionSummary, users: &str, is_replica: bool) -> Option<Attention> {
    let (need, verb) = match it.state {
        ConnectionStatus::NeedsValues => ("needs values", "install"),
        ConnectionStatus::NeedsSignIn => ("needs you to sign in", "authorize"),
        ConnectionStatus::SignInAgain => ("needs you to sign in again", "authorize"),
        // Installing it again here would lock out the replicas that can read it.
        ConnectionStatus::Broken if is_replica => (
            "cannot be used here. If another replica can use it, give this one the same \
                 ROUSE_SECRET_KEY; if not, it must be installed again",
            "install",
        ),
        ConnectionStatus::Broken => ("must be installed again", "install"),
        ConnectionStatus::Disabled if !users.is_empty() => ("is disabled", "enable"),
        ConnectionStatus::Enabled if it.detail.is_some() => ("failed its last check", "enable"),
        ConnectionStatus::Enabled | ConnectionStatus::Disabled | ConnectionStatus::Shadowed => {
            return None;
        }
    };
    let mut text = format!("The server {} {need}.", it.name);
    if !users.is_empty() {
        text += &format!(" These triggers need it: {users}.");
    }
    Some(Topic::Connection.about(&it.name, text, &format!("connect {verb} {}", it.name)))
}

/// One item for each cause and place, for an hour only, since nothing shows when it is fixed.
fn of_refusals(refusals: &[Diagnostic]) -> Vec<Attention> {
    let since = Timestamp::now() - SignedDuration::from_hours(1);
    let mut kinds = HashSet::new();
    let fresh = refusals.iter().filter(|it| {
        it.outcome != Outcome::Undeclared
            && it.last_at > since
            && kinds.insert((it.outcome, &it.route, &it.source, &it.cause))
    });
    let describe = |it: &Diagnostic| {
        let what = match it.outcome {
            Outcome::Refused => "A request was refused",
            Outcome::Trimmed => "An event was stored only in part",
            Outcome::Unassigned => "An event reached no customer",
            _ => "A request made no event",
        };
        let place = it.source.as_ref().or(it.route.as_ref());
        let place = place.map_or(String::new(), |place| format!(" at {place}"));
        let text = format!("{what}{place} in the last hour: {}", it.message);
        Topic::Refusals.about(it.source.as_deref().unwrap_or_default(), text, "doctor")
    };
    fresh.map(describe).collect()
}

fn of_trigger(trigger: &Entry) -> Option<Attention> {
    let (name, reason) = (&trigger.name, trigger.reason.as_deref().unwrap_or_default());
    let (text, verb) = match (trigger.state, &trigger.fault) {
        (State::On, None) => return None,
        (State::Paused, _) if reason == BY_OWNER => return None,
        (State::On, Some(fault)) => (format!("gets no events: {fault}"), "show"),
        (State::Paused, _) => (format!("is paused: {reason}"), "resume"),
        (State::Ended, _) => (format!("has ended: {reason}"), "resume"),
    };
    let text = format!("The trigger {name} {text}");
    Some(Topic::Trigger.about(name, text, &format!("trigger {verb} {name}")))
}

fn of_backlog(backlog: &Backlog) -> Option<Attention> {
    let text = triggers::of_backlog(backlog)?;
    Some(Topic::Delivery.about(&backlog.destination, text, "delivery list"))
}

fn of_ended(ended: &Ended) -> Attention {
    let (id, which) = (&ended.example, counted(ended.count, "webhook subscription"));
    let loss = match ended.undelivered {
        0 => String::new(),
        events => format!(" with {} undelivered", counted(events, "event")),
    };
    let text = format!("{which} to {} ended{loss}: {}.", ended.name, ended.cause);
    Topic::Subscription.about(id, text, &format!("subscription show {id}"))
}

fn of_subscription(subscription: &SubscriptionSummary) -> Option<Attention> {
    let (id, name) = (&subscription.id, &subscription.name);
    let callback = &subscription.callback;
    let (text, verb) = match (subscription.health, subscription.last_error) {
        _ if subscription.refusing => {
            let text = "fails: the callback answers 410, so its events are given up.";
            (text.to_owned(), "show")
        }
        (Health::Failing, Some(error)) => {
            let error = error.as_str();
            (format!("fails ({error}). Its events are held."), "show")
        }
        _ if subscription.given_up > 0 => {
            let events = counted(subscription.given_up, "event");
            (format!("gave up {events}."), "replay")
        }
        _ => return None,
    };
    let text = format!("Delivery of {name} to {callback} {text}");
    Some(Topic::Subscription.about(id, text, &format!("subscription {verb} {id}")))
}
