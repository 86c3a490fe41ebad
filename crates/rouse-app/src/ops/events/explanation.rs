//! One sentence on what a trigger or a subscription did with an event.

use rouse_host::{
    DeliveryState, EventRecord, EventState, RunDelivery, RunDetail, RunState,
    triggers::{
        cursors::LocalPlace,
        registry::{Entry, State},
    },
};
use rouse_server::internal::admin::{self, Miss, StoredEvent, Subscriber};
use serde::Serialize;

use crate::ops::counted;

/// How far an event has got with one trigger or subscription. The worst comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Progress {
    Failed,
    Waiting,
    /// The stored records do not say.
    Unknown,
    Done,
    /// It matched, or might have, but was left out on purpose or came too early.
    Skipped,
    Unmatched,
}

/// What became of an event with one trigger or subscription, and why.
#[derive(Debug, Serialize)]
pub struct Explanation {
    pub verdict: Progress,
    pub summary: String,
    /// Whether this was worked out now, and not recorded at the time.
    pub inferred: bool,
    pub misses: Vec<Miss>,
}

impl Progress {
    fn recorded(self, summary: impl Into<String>) -> Explanation {
        let summary = summary.into();
        Explanation {
            verdict: self,
            summary: format!("{}.", summary.trim_end_matches('.')),
            inferred: false,
            misses: Vec::new(),
        }
    }

    fn inferred(self, summary: impl Into<String>) -> Explanation {
        Explanation {
            inferred: true,
            ..self.recorded(summary)
        }
    }
}

/// Explains an event that the trigger has a record of.
pub(super) fn of_fate(fate: &EventRecord, run: Option<&RunDetail>) -> Explanation {
    let reason = &fate.reason;
    match (fate.fate, run) {
        (EventState::Run, Some(run)) => of_run(run),
        (EventState::Run, None) => {
            Progress::Unknown.recorded("It got a run, which is no longer kept")
        }
        (EventState::Waiting, _) => {
            Progress::Waiting.recorded(format!("It is in the inbox: {reason}"))
        }
        (EventState::Undecided, _) => Progress::Failed.recorded(format!("It got no run: {reason}")),
        (EventState::Filtered | EventState::Superseded | EventState::Cancelled, _) => {
            Progress::Skipped.recorded(format!("It got no run of its own: {reason}"))
        }
    }
}

fn of_run(run: &RunDetail) -> Explanation {
    let because = |text: &str| match &run.summary.reason {
        Some(reason) => format!("{text}: {reason}"),
        None => text.to_owned(),
    };
    match run.summary.state {
        RunState::Running => Progress::Waiting.recorded("Its run is under way"),
        RunState::Waiting => Progress::Waiting.recorded(because("Its run waits for an attempt")),
        RunState::Held => Progress::Waiting.recorded(because("Its run waits for you")),
        RunState::Failed => Progress::Failed.recorded(because("Its run failed")),
        RunState::Cancelled => Progress::Skipped.recorded(because("Its run was cancelled")),
        RunState::Succeeded => of_result(&run.deliveries),
    }
}

/// The worst outcome decides.
fn of_result(deliveries: &[RunDelivery]) -> Explanation {
    let present = deliveries.iter().filter(|it| !it.earlier);
    let (verdicts, clauses): (Vec<_>, Vec<_>) = present.map(of_delivery).unzip();
    match verdicts.into_iter().min() {
        None => Progress::Done.recorded("It ran, and the agent had nothing to report"),
        Some(Progress::Done) => {
            Progress::Done.recorded(format!("It ran, and {}", clauses.join("; ")))
        }
        Some(worse) => worse.recorded(format!("It ran: {}", clauses.join("; "))),
    }
}

fn of_delivery(delivery: &RunDelivery) -> (Progress, String) {
    let name = &delivery.destination;
    let (verdict, clause) = match delivery.state {
        DeliveryState::Delivered => (Progress::Done, format!("the result went to {name}")),
        DeliveryState::Skipped => {
            let clause = format!("nothing was sent to {name}, which takes only answers");
            return (Progress::Done, clause);
        }
        DeliveryState::Waiting => (Progress::Waiting, format!("the result waits for {name}")),
        DeliveryState::Refused => (Progress::Failed, format!("{name} refused the result")),
        DeliveryState::Dropped => (
            Progress::Failed,
            format!("the result for {name} was dropped"),
        ),
        DeliveryState::Expired => (Progress::Failed, format!("the result for {name} expired")),
        DeliveryState::Unknown => (
            Progress::Unknown,
            format!("it is not known whether {name} got the result"),
        ),
    };
    match &delivery.reason {
        Some(reason) => (verdict, format!("{clause} ({reason})")),
        None => (verdict, clause),
    }
}

/// Explains an event of the trigger's type that the trigger has no record of.
pub(super) fn of_absence(
    event: &StoredEvent,
    trigger: &Entry,
    place: Option<LocalPlace>,
    running: bool,
) -> Explanation {
    match event.misses(&trigger.terms.arguments) {
        Err(why) => return Progress::Failed.inferred(format!("The trigger does not fit: {why}")),
        Ok(misses) if !misses.is_empty() => return unmatched(misses),
        Ok(_) => {}
    }
    let Some(place) = place else {
        return Progress::Skipped.inferred("It matches, but the trigger has not started yet, and gets only events that come after it has");
    };
    if (place.cursor.as_ref()).is_some_and(|cursor| event.lies_ahead_of(cursor)) {
        let reason = trigger.reason.as_deref().unwrap_or_default();
        let wait = match (trigger.state, &trigger.fault) {
            (State::Paused, _) => format!("the paused trigger to be resumed ({reason})"),
            (State::Ended, _) => format!("the ended trigger to be resumed ({reason})"),
            (State::On, _) if !running => "`rouse up` to start".to_owned(),
            (State::On, Some(fault)) => format!("the trigger to work again: {fault}"),
            (State::On, None) => "the trigger to read it".to_owned(),
        };
        return Progress::Waiting.inferred(format!("It matches, and waits in the log for {wait}"));
    }
    match event.stored_at() <= place.agreed_at {
        true => Progress::Skipped.inferred(format!(
            "It matches, but came before the trigger got these terms, at {:.0}",
            place.agreed_at
        )),
        false => Progress::Unknown.inferred(
            "It matches today, but the trigger has passed it and keeps no record. Either that \
             has grown too old, or at the time the trigger was absent, or its terms or the type's \
             filters were different",
        ),
    }
}

/// `unchanged` names the filters of the event's type that have not changed since it was stored.
pub(super) fn of_subscriber(subscriber: &mut Subscriber, unchanged: &[String]) -> Explanation {
    let changed = subscriber.filters.iter().find(|it| !unchanged.contains(it));
    if let Some(filter) = changed.filter(|_| subscriber.attempts.is_empty()) {
        let doubt = |today: &str| {
            Progress::Unknown.inferred(format!(
                "It is not known whether it was sent. It {today} today, but the filter `{filter}` \
                 may have worked differently when the event came"
            ))
        };
        match &mut subscriber.fate {
            admin::SubscriberOutcome::Delivered => return doubt("matches"),
            admin::SubscriberOutcome::Unmatched(misses) => {
                return Explanation {
                    misses: std::mem::take(misses),
                    ..doubt("does not match")
                };
            }
            _ => {}
        }
    }
    let failures = subscriber.attempts.len() as u64;
    let after = match failures {
        0 => String::new(),
        _ => format!(", after {}", counted(failures, "failed attempt")),
    };
    match &mut subscriber.fate {
        admin::SubscriberOutcome::GivenUp { reason } => {
            Progress::Failed.recorded(format!("It was given up ({reason}), and can be replayed"))
        }
        admin::SubscriberOutcome::Pending if failures > 0 => {
            Progress::Waiting.recorded(format!("It will be tried again{after}"))
        }
        admin::SubscriberOutcome::Pending => {
            Progress::Waiting.inferred("It matches, and waits for its turn")
        }
        admin::SubscriberOutcome::Delivered if failures > 0 => {
            Progress::Done.inferred(format!("It was delivered{after}"))
        }
        admin::SubscriberOutcome::Delivered => Progress::Done
            .inferred("It matches, and the subscription has passed it with no failure on record"),
        admin::SubscriberOutcome::Unmatched(misses) => unmatched(std::mem::take(misses)),
        admin::SubscriberOutcome::Unfit { why } => {
            Progress::Failed.inferred(format!("The subscription no longer fits: {why}"))
        }
        admin::SubscriberOutcome::Undelivered { cause } => Progress::Failed.recorded(format!(
            "The subscription ended with this event undelivered, since {cause}"
        )),
        admin::SubscriberOutcome::Later { cause } => {
            Progress::Skipped.recorded(format!("The subscription had ended, since {cause}"))
        }
        admin::SubscriberOutcome::Earlier => {
            Progress::Skipped.recorded("It came before the subscription began")
        }
    }
}

fn unmatched(misses: Vec<Miss>) -> Explanation {
    let clauses = Vec::from_iter(misses.iter().map(clause));
    let summary = format!("It does not match: {}", clauses.join("; "));
    Explanation {
        misses,
        ..Progress::Unmatched.inferred(summary)
    }
}

fn clause(miss: &Miss) -> String {
    let (filter, wanted) = (&miss.filter, listed(&miss.wanted, " or "));
    let pinned = miss.pinned.then_some(", which its token is pinned to");
    let pinned = pinned.unwrap_or_default();
    match listed(&miss.found, " and ") {
        found if found.is_empty() => {
            format!("it has no `{filter}` to compare with {wanted}{pinned}")
        }
        found => format!("`{filter}` is {found}, not {wanted}{pinned}"),
    }
}

fn listed(values: &[String], joint: &str) -> String {
    const SHOWN: usize = 3;
    let mut shown = Vec::from_iter(values.iter().take(SHOWN).map(|value| format!("{value:?}")));
    if values.len() > SHOWN {
        shown.push(format!("{} more", values.len() - SHOWN));
    }
    shown.join(joint)
}
