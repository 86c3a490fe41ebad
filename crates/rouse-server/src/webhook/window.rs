//! The unsettled events of one webhook subscription: what to attempt, when, and when to give up.
//!
//! A plain state machine that is handed the time. An event that has spent its attempts is *held*.
//! It is given up only if it fails once more directly after another event got through, since only
//! that shows the fault to lie with the event and not with the callback.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use crate::Settings;
use crate::log::{Position, Unsettled};
use crate::sender::{Outcome, Schedule};

/// Attempts under way at first. Each success allows one more; a failure, only one.
const FIRST_CONCURRENCY: usize = 4;
const NOT_SENT_WAIT: Duration = Duration::from_millis(500);
/// How far probes may stretch a full window, as a multiple of its size.
const MAX_STRETCH: usize = 3;

/// `T` is an event's content. It is kept for the first attempt only, so that a dead callback costs
/// little memory; later attempts read the log.
pub(super) struct Window<T> {
    /// Every matching event up to here is in the window, or is settled.
    scanned: Position,
    entries: BTreeMap<u64, Entry<T>>,
    // Each entry is in one of these three, or is in flight.
    ready: VecDeque<u64>,
    waiting: BTreeSet<(Instant, u64)>,
    held: VecDeque<u64>,
    in_flight: usize,
    concurrency: usize,
    /// The last attempt to finish failed.
    failing: bool,
    trial: Trial,
    paused_until: Option<Instant>,
    probe_at: Option<Instant>,
    stretch: usize,
    revision: u64,
}

struct Entry<T> {
    position: Position,
    content: Option<T>,
    failures: usize,
    throttles: usize,
}

/// The last chance of a held event, one at a time.
#[derive(Clone, Copy, PartialEq)]
enum Trial {
    None,
    Due,
    Running(u64),
}

/// What became of an event after an attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Delivered,
    /// The callback does not want it.
    Refused,
    GivenUp,
    Unsettled,
}

impl<T> Window<T> {
    pub(super) fn new(scanned: Position) -> Self {
        Self {
            scanned,
            entries: BTreeMap::new(),
            ready: VecDeque::new(),
            waiting: BTreeSet::new(),
            held: VecDeque::new(),
            in_flight: 0,
            concurrency: FIRST_CONCURRENCY,
            failing: false,
            trial: Trial::None,
            paused_until: None,
            probe_at: None,
            stretch: 0,
            revision: 0,
        }
    }

    pub(super) fn scanned(&self) -> Position {
        self.scanned
    }

    /// Everything up to here is settled.
    pub(super) fn watermark(&self) -> Position {
        let first = self.entries.first_key_value();
        first.map_or(self.scanned, |(_, entry)| entry.position.just_before())
    }

    /// Some attempt has got through, and none has failed lately.
    pub(super) fn is_answering(&self) -> bool {
        self.concurrency > FIRST_CONCURRENCY
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Changes whenever [`unsettled`](Self::unsettled) does.
    pub(super) fn revision(&self) -> u64 {
        self.revision
    }

    pub(super) fn unsettled(&self) -> Vec<Unsettled> {
        let unsettled = self.entries.values().map(|entry| Unsettled {
            position: entry.position,
            failures: entry.failures,
        });
        unsettled.collect()
    }

    /// An event has spent its attempts, and nothing has got through since.
    pub(super) fn is_suspended(&self, settings: &Settings) -> bool {
        let spent = |entry: &Entry<T>| Schedule(&settings.retry).is_spent(entry.failures);
        self.failing && self.entries.values().any(spent)
    }

    pub(super) fn paused_for(&self, now: Instant) -> Option<Duration> {
        self.paused_until
            .filter(|until| *until > now)
            .map(|until| until - now)
    }

    /// How many events to read from the log now.
    pub(super) fn appetite(&self, settings: &Settings) -> usize {
        // Waiting until the ready ones run low makes the reads few and large.
        if self.ready.len() > self.concurrency {
            return 0;
        }
        (settings.window + self.stretch).saturating_sub(self.entries.len())
    }

    /// Takes in an event. One that is in the window already is left as it is.
    pub(super) fn admit(&mut self, event: Unsettled, content: Option<T>) {
        let seq = event.position.seq;
        self.entries.entry(seq).or_insert_with(|| {
            self.ready.push_back(seq);
            self.revision += 1;
            Entry {
                position: event.position,
                content,
                failures: event.failures,
                throttles: 0,
            }
        });
    }

    /// Notes that every matching event up to `position` has been admitted.
    pub(super) fn scanned_to(&mut self, position: Position) {
        self.scanned = position;
    }

    pub(super) fn pause(&mut self, until: Instant) {
        self.paused_until = self.paused_until.max(Some(until));
    }

    /// Gives each held event one more attempt.
    pub(super) fn resume(&mut self) {
        self.ready.extend(self.held.drain(..));
        self.probe_at = None;
    }

    /// Brings the next probe forward, for a new event that finds the window full.
    pub(super) fn hasten_probe(&mut self, now: Instant, settings: &Settings) {
        let soon = now + Schedule(&settings.retry).wait(1, None, 0.0);
        self.probe_at = self.probe_at.map(|planned| planned.min(soon));
    }

    /// Whether [`start`](Self::start) has an event now.
    pub(super) fn is_due(&mut self, now: Instant, settings: &Settings) -> bool {
        if self.paused_for(now).is_some() {
            return false;
        }
        self.paused_until = None;
        self.release_due(now, settings);
        let has_room = self.in_flight < self.concurrency.min(settings.concurrency);
        (self.trial == Trial::Due && !self.held.is_empty()) || (has_room && !self.ready.is_empty())
    }

    /// The next event to attempt, if one is due. Each needs a [`finish`](Self::finish) or a
    /// [`lose`](Self::lose).
    pub(super) fn start(
        &mut self,
        now: Instant,
        settings: &Settings,
    ) -> Option<(Position, Option<T>)> {
        if !self.is_due(now, settings) {
            return None;
        }
        let seq = if self.trial == Trial::Due
            && let Some(seq) = self.held.pop_front()
        {
            self.trial = Trial::Running(seq);
            seq
        } else {
            self.ready.pop_front()?
        };
        self.in_flight += 1;
        let entry = self.entries.get_mut(&seq)?;
        Some((entry.position, entry.content.take()))
    }

    fn release_due(&mut self, now: Instant, settings: &Settings) {
        while let Some(&(due, seq)) = self.waiting.first()
            && due <= now
        {
            self.waiting.pop_first();
            self.ready.push_back(seq);
        }
        if self.probe_at.is_some_and(|due| due <= now) {
            self.ready.extend(self.held.pop_front());
            self.probe_at = (!self.held.is_empty()).then(|| now + settings.probe_interval);
            // If the callback is well and refuses just these events, only a later one can show it.
            if self.entries.len() >= settings.window + self.stretch {
                self.stretch = (self.stretch + 1).min(MAX_STRETCH * settings.window);
            }
        }
    }

    /// When [`start`](Self::start) may next have something, short of an attempt finishing.
    pub(super) fn next_timer(&self) -> Option<Instant> {
        let retry = self.waiting.first().map(|(due, _)| *due);
        self.paused_until
            .or_else(|| retry.into_iter().chain(self.probe_at).min())
    }

    /// Records an attempt's outcome. `jitter` is from 0 to 1.
    pub(super) fn finish(
        &mut self,
        seq: u64,
        outcome: &Outcome,
        (now, jitter): (Instant, f64),
        settings: &Settings,
    ) -> Fate {
        let on_trial = self.land(seq);
        let schedule = Schedule(&settings.retry);
        let Some(entry) = self.entries.get_mut(&seq) else {
            return Fate::Unsettled;
        };
        let wait = match *outcome {
            Outcome::Accepted(_) => {
                self.failing = false;
                self.concurrency = (self.concurrency + 1).min(settings.concurrency);
                if self.trial == Trial::None && !self.held.is_empty() {
                    self.trial = Trial::Due;
                }
                return self.settle(seq, Fate::Delivered);
            }
            Outcome::Refused(_) => return self.settle(seq, Fate::Refused),
            Outcome::NotSent => NOT_SENT_WAIT.mul_f64(1.0 + jitter),
            Outcome::Throttled(asked) => {
                entry.throttles += 1;
                let wait = match asked {
                    Some(asked) => asked.mul_f64(1.0 + jitter / 4.0),
                    None => schedule.wait(entry.throttles, None, jitter),
                };
                self.back_off();
                if let Some(asked) = asked {
                    self.pause(now + asked);
                }
                wait
            }
            Outcome::Failed(_, asked) => {
                entry.failures += 1;
                let failures = entry.failures;
                self.revision += 1;
                self.failing = true;
                self.back_off();
                // A callback that asks us to come back later is not saying that the event is bad.
                if on_trial && asked.is_none() {
                    return self.settle(seq, Fate::GivenUp);
                }
                if schedule.is_spent(failures) {
                    self.held.push_back(seq);
                    let wait = settings.probe_interval.max(asked.unwrap_or_default());
                    self.probe_at
                        .get_or_insert(now + wait.mul_f64(1.0 + jitter / 4.0));
                    return Fate::Unsettled;
                }
                schedule.wait(failures, asked, jitter)
            }
        };
        self.waiting.insert((now + wait, seq));
        Fate::Unsettled
    }

    /// Drops an event that was started, but is no longer in the log.
    pub(super) fn lose(&mut self, seq: u64) {
        self.land(seq);
        self.settle(seq, Fate::GivenUp);
        // The callback has not been tried, and the next held event may be as old.
        self.ready.extend(self.held.pop_front());
    }

    /// Ends a flight, and says whether it was a trial that still counts.
    fn land(&mut self, seq: u64) -> bool {
        self.in_flight -= 1;
        let on_trial = self.trial == Trial::Running(seq);
        if on_trial {
            self.trial = Trial::None;
        }
        on_trial
    }

    /// After any failure, a trial's failure would no longer follow directly on a success.
    fn back_off(&mut self) {
        self.concurrency = 1;
        self.trial = Trial::None;
    }

    fn settle(&mut self, seq: u64, fate: Fate) -> Fate {
        self.entries.remove(&seq);
        self.revision += 1;
        if self.entries.is_empty() {
            *self = Self {
                concurrency: self.concurrency,
                paused_until: self.paused_until,
                revision: self.revision,
                ..Self::new(self.scanned)
            };
        }
        fate
    }
}

#[cfg(test)]
mod tests;
