//! Gathers the events that passed into groups, each of which becomes one run.

use std::collections::{BTreeMap, VecDeque};

use rouse_schedule::Timetable;

use super::{Batch, Keep, filter::Key};
use crate::clock::{Millis, millis, timestamp};

/// An event that passed the filter, identified by its position in the inbox.
pub(crate) struct Passed {
    pub(crate) position: u64,
    pub(crate) key: Option<Key>,
    pub(crate) bytes: u64,
    pub(crate) accepted_at: Millis,
    /// The case that it was sent to, as a reply is. It waits for no batch, and nothing replaces it.
    pub(crate) case_id: Option<String>,
    /// The owner asked for a run on it, so it joins no batch.
    pub(crate) is_manual: bool,
}

/// The events that one run will get.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Group {
    pub(crate) key: Option<Key>,
    /// The events that the run gets, oldest first.
    pub(crate) events: Vec<u64>,
    /// The events that a later one replaced.
    pub(crate) superseded: Vec<u64>,
    /// The case that some of the events were sent to.
    pub(crate) case_id: Option<String>,
    /// The event that a later one would replace.
    latest: Option<u64>,
    pub(super) bytes: u64,
    first_at: Millis,
    /// The latest time at which it is due.
    closes_at: Millis,
    due: Millis,
}

impl Group {
    pub(crate) fn of(positions: impl IntoIterator<Item = u64>) -> Self {
        Self {
            events: positions.into_iter().collect(),
            ..Self::default()
        }
    }

    /// When it may start. That is at once if the owner has closed the batches up to its position.
    pub(super) fn due(&self, closed_to: u64) -> Millis {
        match self
            .events
            .first()
            .is_some_and(|first| (1..=closed_to).contains(first))
        {
            true => self.first_at,
            false => self.due,
        }
    }
}

/// The groups that have not started yet.
pub(super) struct Batches {
    rule: Option<Batch>,
    /// The times of the rule's `at`.
    timetable: Option<Timetable>,
    /// Groups that take no more events, oldest first.
    full: VecDeque<Group>,
    /// Groups that still take events, even once due, so that events held by a limit share a run.
    open: BTreeMap<Key, Group>,
}

impl Batches {
    pub(super) fn new(rule: Option<Batch>) -> Self {
        let schedule = rule.as_ref().and_then(Batch::schedule);
        Self {
            timetable: schedule.and_then(|it| it.timetable().ok()),
            rule,
            full: VecDeque::new(),
            open: BTreeMap::new(),
        }
    }

    pub(super) fn add(&mut self, event: Passed) {
        let at = event.accepted_at;
        let at_once = Batch::AT_ONCE;
        let rule = self.rule.as_ref().unwrap_or(&at_once);
        let after = |wait: rouse_config::Duration| at + millis(wait.get());
        let on_the_clock = || {
            Some(
                self.timetable
                    .as_ref()?
                    .next_after(timestamp(at - at % 1000))?
                    .as_millisecond(),
            )
        };
        let new = || Group {
            key: event.key.clone(),
            first_at: at,
            // Once `at` has no more times, a batch waits for nothing.
            closes_at: rule.max_wait.map(after).or_else(on_the_clock).unwrap_or(at),
            due: at,
            ..Group::default()
        };
        let Some(key) = event.key.as_ref().filter(|_| !event.is_manual) else {
            let events = vec![event.position];
            return self.full.push_back(Group { events, ..new() });
        };
        let mut group = match self.open.remove(key) {
            Some(group) if rule.keep == Keep::Latest => group,
            Some(group) if group.bytes + event.bytes <= rule.max_size.get() => group,
            Some(mut group) => {
                group.due = group.due.min(at);
                self.full.push_back(group);
                new()
            }
            None => new(),
        };
        if event.case_id.is_some() {
            group.case_id = event.case_id;
        } else if rule.keep == Keep::Latest
            && let Some(replaced) = group.latest.replace(event.position)
        {
            group.events.retain(|position| *position != replaced);
            group.superseded.push(replaced);
        }
        group.events.push(event.position);
        group.bytes += event.bytes;
        let deadline = match group.case_id {
            Some(_) => group.first_at,
            None => group.closes_at,
        };
        if rule.keep == Keep::All && group.events.len() >= rule.max_events.get() {
            group.due = deadline.min(at);
            self.full.push_back(group);
        } else {
            group.due = deadline.min(rule.quiet.map_or(deadline, after));
            self.open.insert(key.clone(), group);
        }
    }

    /// The group that is due first, among those whose key has no run in progress.
    pub(super) fn first(
        &self,
        closed_to: u64,
        is_free: impl Fn(&Option<Key>) -> bool,
    ) -> Option<&Group> {
        let free = |group: &&Group| is_free(&group.key);
        let (full, open) = (self.full.iter().find(free), self.open.values().filter(free));
        (full.into_iter().chain(open)).min_by_key(|group| group.due(closed_to))
    }

    pub(super) fn remove(&mut self, group: &Group) {
        if let Some(index) = self.full.iter().position(|full| full == group) {
            self.full.remove(index);
        } else if let Some(key) = &group.key {
            self.open.remove(key);
        }
    }
}
