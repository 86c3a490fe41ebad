//! The gate decides whether and when an event gets a run. It is given the time, and does no I/O.
//!
//! An [`EventFilter`] decides whether an event gets a run at all. The [`Gate`] gathers those that
//! pass into batches, and says when the limits let one start. [`fingerprints`] recognize a result
//! that comes back as an event, and the [`LoopDetector`] watches for other loops.
//!
//! # Calling order
//!
//! The runner has one gate for each trigger, and calls it in this order:
//!
//! 1. [`Gate::add`] with each event that passed the filter, oldest first. After a restart, the runner
//!    adds every waiting event again, since the gate stores nothing.
//! 2. [`Gate::next`] with the time and a fresh [`Load`]. This changes nothing, so the runner may ask
//!    as often as it likes. It asks again when an event arrives, when an attempt ends, when the store
//!    changes, and at the time that the [`GateDecision`] names.
//! 3. After [`GateDecision::Start`], [`Gate::started`] with the same work, once the attempt is on
//!    record. The runner adds no event in between, as that could change the batch.
//! 4. [`Gate::ended`] when an attempt ends, before the store learns of it. That way, the next call of
//!    `next` already knows whether the agent is unavailable.
//!
//! For runs that need no attempt, [`Gate::take_due`] and then [`Gate::recorded`] replace steps 3 and 4.

mod authors;
mod batch_settings;
mod batches;
mod dollars;
mod expression;
mod filter;
pub(crate) mod fingerprints;
mod loop_detector;
mod rate;
mod rate_limits;

use std::{collections::BTreeSet, num::NonZeroUsize, time::Duration};

use rouse_agents::Cost;
use rouse_net::backoff;

pub use self::{
    authors::Authors,
    batch_settings::{Batch, Keep},
    dollars::Dollars,
    expression::Expression,
    filter::FilterOutcome,
    rate::Rate,
};
use self::{batches::Batches, filter::Key, rate_limits::budget_opens};
pub(crate) use self::{
    batches::{Group, Passed},
    expression::Payload,
    filter::EventFilter,
    loop_detector::{LoopDetector, RunInput},
    rate_limits::{COST_PERIOD, Starts},
};
use crate::clock::{Millis, millis};

/// The pauses between attempts while an agent is unavailable.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);

/// The most runs that [`Gate::take_due`] gives at once, and the bytes of events at which it stops.
const TAKEN_RUNS: usize = 256;
const TAKEN_BYTES: u64 = 1 << 20;

/// One trigger's batches and limits. The module's documentation gives the calling order.
pub(crate) struct Gate {
    batches: Batches,
    starts: Starts,
    max_concurrent: usize,
    max_daily_cost: Dollars,
    outage: Option<Outage>,
}

struct Outage {
    earlier_failures: u32,
    next_try: Millis,
}

/// The stored state of a trigger's runs. Other processes and earlier agreements affect it too, so
/// the gate gets a fresh copy each time.
#[derive(Default)]
pub(crate) struct Load {
    /// The id and key of each run that is under way.
    pub(crate) running: Vec<(String, Option<Key>)>,
    pub(crate) repeats: Vec<Repeat>,
    /// The key of each case that has a run under way, or one that waits for another attempt.
    pub(crate) busy_cases: BTreeSet<Key>,
    /// What attempts cost in the last day, oldest first.
    pub(crate) spent: Vec<(Millis, Cost)>,
    /// The owner has closed each batch that begins at or before this position.
    pub(crate) closed_to: u64,
    /// How many of its events have no result yet.
    pub(crate) unfinished: u64,
}

/// A run that waits for another attempt.
pub(crate) struct Repeat {
    pub(crate) run_id: String,
    pub(crate) key: Option<Key>,
    /// `None` if the owner asked for the retry. That ignores an outage, which may be over.
    pub(crate) not_before: Option<Millis>,
}

/// What an attempt is for: a new run, or another attempt at the run with this id.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Work {
    New(Group),
    Repeat(String),
}

/// What the runner should do next.
#[derive(Debug, PartialEq)]
pub(crate) enum GateDecision {
    Start(Work),
    /// Something is due, but must wait for this time.
    Held(WaitReason, Millis),
    /// Nothing can start until a run ends.
    Busy,
    /// Nothing is due, at least before this time.
    Idle(Option<Millis>),
}

/// Why work that is due must wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WaitReason {
    MaxRuns,
    MaxDailyCost,
    Outage,
}

/// How an attempt ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AttemptEnd {
    Answered,
    Failed,
    /// The agent could not work, for a reason unrelated to the event.
    Unavailable,
    /// Rouse was stopped, or killed.
    CutShort,
    /// The run is not to start again: it has met too many crashes, or cost too much.
    Exhausted,
}

impl Gate {
    pub(crate) fn new(
        batch: Option<Batch>,
        starts: Starts,
        max_concurrent: Option<NonZeroUsize>,
        max_daily_cost: Dollars,
    ) -> Self {
        Self {
            batches: Batches::new(batch),
            starts,
            max_concurrent: max_concurrent.map_or(usize::MAX, usize::from),
            max_daily_cost,
            outage: None,
        }
    }

    pub(crate) fn add(&mut self, event: Passed) {
        self.batches.add(event);
    }

    pub(crate) fn next(&self, now: Millis, load: &Load) -> GateDecision {
        // During an outage, one attempt at a time tests whether the agent is back.
        let most = (self.outage.as_ref()).map_or(self.max_concurrent, |_| 1);
        if load.running.len() >= most {
            return GateDecision::Busy;
        }
        let is_free =
            |key: &Option<Key>| key.is_none() || load.running.iter().all(|(_, busy)| busy != key);
        let repeat = (load.repeats.iter().filter(|repeat| is_free(&repeat.key)))
            .min_by_key(|repeat| repeat.not_before);
        let is_busy =
            |key: &Option<Key>| key.as_ref().is_some_and(|it| load.busy_cases.contains(it));
        let group = self
            .batches
            .first(load.closed_to, |key| is_free(key) && !is_busy(key));

        let budget = budget_opens(self.max_daily_cost, &load.spent);
        let outage = self.outage.as_ref().map(|outage| outage.next_try);
        let closed = |hold, opens: Option<Millis>| Some((hold, opens.filter(|&at| at > now)?));
        let for_all = closed(WaitReason::MaxDailyCost, budget);
        let repeat_due = repeat.map(|repeat| repeat.not_before.unwrap_or(now));
        let (work, hold) = match (repeat, group) {
            // A repeated run has already counted against `max_runs`.
            (Some(repeat), _) if repeat_due <= Some(now) => (
                Work::Repeat(repeat.run_id.clone()),
                for_all.or(closed(WaitReason::Outage, repeat.not_before.and(outage))),
            ),
            (_, Some(group)) if group.due(load.closed_to) <= now => (
                Work::New(group.clone()),
                for_all
                    .or(closed(WaitReason::Outage, outage))
                    .or(closed(WaitReason::MaxRuns, self.starts.opens())),
            ),
            _ => {
                let group_due = group.map(|group| group.due(load.closed_to));
                return GateDecision::Idle(repeat_due.into_iter().chain(group_due).min());
            }
        };
        match (hold, repeat_due.filter(|&at| at > now)) {
            (None, _) => GateDecision::Start(work),
            (Some((hold, opens)), due) => GateDecision::Held(hold, opens.min(due.unwrap_or(opens))),
        }
    }

    pub(crate) fn started(&mut self, work: &Work, now: Millis) {
        if let Work::New(group) = work {
            self.batches.remove(group);
            self.starts.record(now);
        }
    }

    /// Starts the new runs that are due, in order, up to the first that is not wanted. They are to
    /// end as they start, so none of them counts as under way.
    pub(crate) fn take_due(
        &mut self,
        now: Millis,
        load: &Load,
        is_wanted: impl Fn(&Work) -> bool,
    ) -> Vec<Work> {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while taken.len() < TAKEN_RUNS
            && bytes < TAKEN_BYTES
            && let GateDecision::Start(work) = self.next(now, load)
            && let Work::New(group) = &work
            && is_wanted(&work)
        {
            bytes += group.bytes;
            self.started(&work, now);
            taken.push(work);
        }
        taken
    }

    /// The `count` runs that were taken last are on record, so they count as having started by now.
    pub(crate) fn recorded(&mut self, count: usize, now: Millis) {
        self.starts.postpone(count, now);
    }

    pub(crate) fn ended(&mut self, end: AttemptEnd, now: Millis) {
        let earlier_failures = match (end, &self.outage) {
            (AttemptEnd::CutShort | AttemptEnd::Exhausted, _) => return,
            (AttemptEnd::Answered | AttemptEnd::Failed, _) => return self.outage = None,
            (AttemptEnd::Unavailable, None) => 0,
            // Concurrent runs fail in the same outage, so only the first lengthens the pause.
            (AttemptEnd::Unavailable, Some(outage)) if now < outage.next_try => return,
            (AttemptEnd::Unavailable, Some(outage)) => outage.earlier_failures.saturating_add(1),
        };
        let next_try = now + millis(backoff::delay(FIRST_PAUSE, LONGEST_PAUSE, earlier_failures));
        self.outage = Some(Outage {
            earlier_failures,
            next_try,
        });
    }
}

#[cfg(test)]
mod tests;
