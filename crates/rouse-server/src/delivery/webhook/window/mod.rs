//! The unsettled events of one webhook subscription: what to attempt, when, and when to give up.
//!
//! [`Window`] is a state machine with no I/O, and its caller passes the time in. An event is
//! *settled* once it is delivered, refused or given up. The subscription's task calls it in this order:
//!
//! 1. If the log has more events, call `make_room`, which may move failed events out of the window.
//! 2. Ask `deferred_to_read` and then `read_limit` what to read. Pass the events to `admit_deferred`
//!    or `admit_next`, and tell `scanned_to` how far the feed was read.
//! 3. While `is_due`, call `start`, and post the event that it gives.
//! 4. For each `start`, call `finish` with the outcome, or `lose` if the log no longer has the event.
//! 5. Wait for an attempt to finish, a new event, `next_timer`, or the time that `make_room` gave.
//!    Then go back to step 1.
//!
//! `watermark` and `progress` can be read between any two calls, and `restore` resumes from the latter.
//!
//! An event that has used up its attempts is *held*. It is given up only if it fails again right
//! after another event succeeded, which shows that the event is the problem, not the callback.
//!
//! Events that fail do not keep later ones from being tried. The window grows to twice its size,
//! and then some of the newer failures are *deferred*: they stay in the log, and are read again
//! once the oldest have settled. First attempts and retries take turns, so neither waits for all of
//! the other.

mod deferred;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use self::deferred::DeferredRanges;
use crate::Settings;
use crate::log::{Progress, SeqRange, Unsettled};
use crate::record::Position;
use crate::sender::{Outcome, Schedule};

/// The initial limit on concurrent attempts. A success raises it by one; a failure sets it to one.
const FIRST_CONCURRENCY: usize = 4;
const NOT_SENT_WAIT: Duration = Duration::from_millis(500);
/// While nothing gets through, each deferral waits this much longer than the last, up to the
/// limit. So a dead callback is not sent a whole backlog at full speed.
const DEFERRAL_WAIT_STEP: Duration = Duration::from_millis(50);
const DEFERRAL_WAIT_LIMIT: Duration = Duration::from_secs(5);

/// One subscription's unsettled events. `T` is an event's content, which is kept only for the first
/// attempt, so that a dead callback costs little memory. Retries read the log.
pub(super) struct Window<T> {
    /// Every matching event up to here is in the window, deferred or settled.
    scanned: Position,
    /// The last event that was read from the feed.
    last_read: Option<u64>,
    deferred: DeferredRanges,
    /// When events were last deferred, and how long until more may be. A success clears it.
    last_deferral: Option<(Instant, Duration)>,
    entries: BTreeMap<u64, Entry<T>>,
    // Each entry is in one of these four, or is in flight.
    /// The events that wait for their first attempt.
    ready: VecDeque<u64>,
    due_retries: VecDeque<u64>,
    waiting: BTreeSet<(Instant, u64)>,
    held: VecDeque<u64>,
    last_was_retry: bool,
    in_flight: usize,
    concurrency: usize,
    /// The last attempt to finish failed.
    failing: bool,
    last_chance: LastChance,
    paused_until: Option<Instant>,
    probe_at: Option<Instant>,
    revision: u64,
}

struct Entry<T> {
    position: Position,
    /// The subscription's event before this one, if that is known.
    previous: Option<u64>,
    content: Option<T>,
    failures: usize,
    throttles: usize,
}

/// The final attempt at a held event. Only one runs at a time.
#[derive(Clone, Copy, PartialEq)]
enum LastChance {
    None,
    Due,
    Running(u64),
}

/// What became of an event after an attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum EventOutcome {
    Delivered,
    /// The callback answered 410 or 413.
    Refused,
    GivenUp,
    Unsettled,
}

impl<T> Window<T> {
    pub(super) fn new(scanned: Position) -> Self {
        Self {
            scanned,
            last_read: None,
            deferred: DeferredRanges::default(),
            last_deferral: None,
            entries: BTreeMap::new(),
            ready: VecDeque::new(),
            due_retries: VecDeque::new(),
            waiting: BTreeSet::new(),
            held: VecDeque::new(),
            last_was_retry: false,
            in_flight: 0,
            concurrency: FIRST_CONCURRENCY,
            failing: false,
            last_chance: LastChance::None,
            paused_until: None,
            probe_at: None,
            revision: 0,
        }
    }

    pub(super) fn restore(progress: &Progress) -> Self {
        let mut window = Self::new(progress.scanned);
        window.deferred = DeferredRanges::new(&progress.deferred);
        for unsettled in &progress.unsettled {
            window.admit(*unsettled, None);
        }
        window
    }

    pub(super) fn scanned(&self) -> Position {
        self.scanned
    }

    /// Everything up to here is settled.
    pub(super) fn watermark(&self) -> Position {
        let first = self.entries.first_key_value();
        let first = first.map_or(self.scanned, |(_, entry)| entry.position.just_before());
        let deferred = self.deferred.first().map(|range| range.from);
        (deferred.filter(|from| from.passed() < first.passed())).unwrap_or(first)
    }

    /// Some attempt has got through, and none has failed lately.
    pub(super) fn is_answering(&self) -> bool {
        self.concurrency > FIRST_CONCURRENCY
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.deferred.first().is_none()
    }

    /// A counter that changes whenever the unsettled events in [`progress`](Self::progress) do.
    pub(super) fn revision(&self) -> u64 {
        self.revision
    }

    pub(super) fn progress(&self) -> Progress {
        let unsettled = self.entries.values().map(|entry| Unsettled {
            position: entry.position,
            failures: entry.failures,
        });
        Progress {
            unsettled: unsettled.collect(),
            deferred: self.deferred.ranges().collect(),
            ..Progress::at(self.scanned)
        }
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

    /// Reading only when few events are ready makes the reads few and large. Retries do not count,
    /// or they would keep new events from being read.
    fn has_enough_ready(&self) -> bool {
        self.ready.len() > self.concurrency
    }

    /// How many events to read from the feed now.
    pub(super) fn read_limit(&self, settings: &Settings) -> usize {
        if self.has_enough_ready() {
            return 0;
        }
        let failed = self.due_retries.len() + self.waiting.len() + self.held.len();
        (settings.window + failed.min(settings.window)).saturating_sub(self.entries.len())
    }

    /// Where to read deferred events from now, and how many.
    pub(super) fn deferred_to_read(&self, settings: &Settings) -> Option<(SeqRange, usize)> {
        let (range, room) = (self.deferred.first()?, settings.window);
        let room = room.saturating_sub(self.entries.len());
        let queued = self.ready.len() + self.due_retries.len();
        (room > 0 && queued <= self.concurrency).then_some((range, room))
    }

    /// Adds an event, unless it is already in the window.
    pub(super) fn admit(&mut self, event: Unsettled, content: Option<T>) {
        self.insert(event, None, content);
    }

    /// Adds the feed's next event.
    pub(super) fn admit_next(&mut self, position: Position, content: T) {
        let previous = self.last_read.replace(position.seq);
        self.insert(Unsettled::new(position), previous, Some(content));
    }

    /// Adds the events from reading `range` again, as far as `reached`.
    pub(super) fn admit_deferred(
        &mut self,
        range: SeqRange,
        events: impl Iterator<Item = (Position, T)>,
        reached: Position,
    ) {
        // The range may have changed during the read.
        if self.deferred.first() == Some(range) {
            for (position, content) in events.filter(|(it, _)| it.seq <= range.last) {
                self.admit(Unsettled::new(position), Some(content));
            }
            self.deferred.advance(reached);
            self.revision += 1;
        }
    }

    /// Makes the events of `range` unsettled again. Those that are still to be read need nothing.
    pub(super) fn replay(&mut self, SeqRange { from, last }: SeqRange) {
        let last = last.min(self.scanned.passed());
        if from.passed() < last {
            self.deferred.add_range(SeqRange { from, last });
            self.revision += 1;
        }
        self.resume();
    }

    fn insert(&mut self, event: Unsettled, previous: Option<u64>, content: Option<T>) {
        let seq = event.position.seq;
        self.entries.entry(seq).or_insert_with(|| {
            match event.failures {
                0 => self.ready.push_back(seq),
                _ => self.due_retries.push_back(seq),
            }
            self.revision += 1;
            Entry {
                position: event.position,
                previous,
                content,
                failures: event.failures,
                throttles: 0,
            }
        });
    }

    /// Defers failed events if they fill the window. If it is too soon, returns when to call again.
    pub(super) fn make_room(&mut self, now: Instant, settings: &Settings) -> Option<Instant> {
        if self.entries.len() < 2 * settings.window || self.has_enough_ready() {
            return None;
        }
        let (last, wait) = self.last_deferral.unwrap_or((now, Duration::ZERO));
        if now < last + wait {
            return Some(last + wait);
        }
        // Keep the oldest, so that they use up their attempts, and the newest, for their retries.
        let idle = (self.waiting.iter().map(|(_, seq)| seq)).chain(&self.held);
        let idle = BTreeSet::from_iter(idle.chain(&self.due_retries).copied());
        let newer = self.entries.iter().skip(settings.window);
        let failed = newer.filter(|(seq, entry)| entry.failures > 0 && idle.contains(seq));
        let leaving = failed.map(|(seq, _)| *seq);
        for seq in Vec::from_iter(leaving.take(settings.window.div_ceil(2))) {
            let entry = self.entries.remove(&seq)?;
            self.deferred.add(entry.position, entry.previous);
            self.revision += 1;
            self.last_deferral = Some((now, DEFERRAL_WAIT_LIMIT.min(wait + DEFERRAL_WAIT_STEP)));
        }
        (self.waiting).retain(|(_, seq)| self.entries.contains_key(seq));
        for queue in [&mut self.due_retries, &mut self.held] {
            queue.retain(|seq| self.entries.contains_key(seq));
        }
        None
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
        self.due_retries.extend(self.held.drain(..));
        self.probe_at = None;
    }

    /// Whether [`start`](Self::start) has an event now.
    pub(super) fn is_due(&mut self, now: Instant, settings: &Settings) -> bool {
        if self.paused_for(now).is_some() {
            return false;
        }
        self.paused_until = None;
        self.release_due(now, settings);
        let has_room = self.in_flight < self.concurrency.min(settings.concurrency);
        let has_queued = !self.ready.is_empty() || !self.due_retries.is_empty();
        (self.last_chance == LastChance::Due && !self.held.is_empty()) || (has_room && has_queued)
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
        let seq = if self.last_chance == LastChance::Due
            && let Some(seq) = self.held.pop_front()
        {
            self.last_chance = LastChance::Running(seq);
            seq
        } else {
            self.next_in_turn()?
        };
        self.in_flight += 1;
        let entry = self.entries.get_mut(&seq)?;
        Some((entry.position, entry.content.take()))
    }

    fn next_in_turn(&mut self) -> Option<u64> {
        let is_retry =
            !self.due_retries.is_empty() && (self.ready.is_empty() || !self.last_was_retry);
        self.last_was_retry = is_retry;
        match is_retry {
            true => self.due_retries.pop_front(),
            false => self.ready.pop_front(),
        }
    }

    fn release_due(&mut self, now: Instant, settings: &Settings) {
        while let Some(&(due, seq)) = self.waiting.first()
            && due <= now
        {
            self.waiting.pop_first();
            self.due_retries.push_back(seq);
        }
        if self.probe_at.is_some_and(|due| due <= now) {
            self.due_retries.extend(self.held.pop_front());
            self.probe_at = (!self.held.is_empty()).then(|| now + settings.probe_interval);
        }
    }

    /// When [`start`](Self::start) may next have an event, unless an attempt finishes first.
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
    ) -> EventOutcome {
        let is_last_chance = self.end_attempt(seq);
        let schedule = Schedule(&settings.retry);
        let Some(entry) = self.entries.get_mut(&seq) else {
            return EventOutcome::Unsettled;
        };
        let wait = match *outcome {
            Outcome::Accepted(_) => {
                (self.failing, self.last_deferral) = (false, None);
                self.concurrency = (self.concurrency + 1).min(settings.concurrency);
                if self.last_chance == LastChance::None && !self.held.is_empty() {
                    self.last_chance = LastChance::Due;
                }
                return self.settle(seq, EventOutcome::Delivered);
            }
            Outcome::Refused(_) => return self.settle(seq, EventOutcome::Refused),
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
                if is_last_chance && asked.is_none() {
                    return self.settle(seq, EventOutcome::GivenUp);
                }
                if schedule.is_spent(failures) {
                    self.held.push_back(seq);
                    let wait = settings.probe_interval.max(asked.unwrap_or_default());
                    self.probe_at
                        .get_or_insert(now + wait.mul_f64(1.0 + jitter / 4.0));
                    return EventOutcome::Unsettled;
                }
                schedule.wait(failures, asked, jitter)
            }
        };
        self.waiting.insert((now + wait, seq));
        EventOutcome::Unsettled
    }

    /// Drops an event that was started, but is no longer in the log.
    pub(super) fn lose(&mut self, seq: u64) {
        self.end_attempt(seq);
        self.settle(seq, EventOutcome::GivenUp);
        // The callback has not been tried, and the next held event may be as old.
        self.due_retries.extend(self.held.pop_front());
    }

    /// Drops the erased events, except for those in flight. Returns whether there were any.
    pub(super) fn erase(&mut self, is_erased: impl Fn(u64) -> bool) -> bool {
        let queued = (self.ready.iter().chain(&self.due_retries)).chain(&self.held);
        let idle = queued.chain(self.waiting.iter().map(|(_, seq)| seq));
        let erased = Vec::from_iter(idle.copied().filter(|&seq| is_erased(seq)));
        self.waiting.retain(|&(_, seq)| !is_erased(seq));
        for queue in [&mut self.ready, &mut self.due_retries, &mut self.held] {
            queue.retain(|&seq| !is_erased(seq));
        }
        for &seq in &erased {
            self.settle(seq, EventOutcome::GivenUp);
        }
        !erased.is_empty()
    }

    /// Ends an attempt, and says whether it was a last chance that still counts.
    fn end_attempt(&mut self, seq: u64) -> bool {
        self.in_flight -= 1;
        let is_last_chance = self.last_chance == LastChance::Running(seq);
        if is_last_chance {
            self.last_chance = LastChance::None;
        }
        is_last_chance
    }

    /// Also cancels a last chance, which counts only directly after a success.
    fn back_off(&mut self) {
        self.concurrency = 1;
        self.last_chance = LastChance::None;
    }

    fn settle(&mut self, seq: u64, fate: EventOutcome) -> EventOutcome {
        self.entries.remove(&seq);
        self.revision += 1;
        if self.is_empty() {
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
