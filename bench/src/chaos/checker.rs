//! Checks a recorded history against Rouse's delivery guarantees.

use std::{
    collections::{BTreeMap, HashMap},
    time::Instant,
};

use super::{
    findings::{Count, Findings, Rule},
    history::{History, Logged, Reader, Subscriber},
};

/// The tenant whose events the trigger takes.
pub(super) const TRIGGERED: usize = 0;

/// Rouse gives up on an event at its fourth failure or later, but one or two of those attempts may
/// never have reached the receiver.
const FAILURES_SEEN_BEFORE_GIVING_UP: usize = 2;

/// What one subscriber saw of one event.
#[derive(Default)]
struct Fate {
    failures: Vec<Instant>,
    taken: Option<Instant>,
}

/// `results` has the serial number of each result that the trigger delivered.
pub(super) fn check(history: &History, log: &[Logged], results: &[usize]) -> Findings {
    let mut findings = Findings::default();
    findings.check_log(history, log);
    let of_tenant = |tenant| {
        let is_theirs = |it: &&Logged| history.published[it.serial].tenant == tenant;
        Vec::from_iter(log.iter().filter(is_theirs).copied())
    };
    for (number, subscriber) in &history.subscribers {
        findings.check_subscriber(history, *number, subscriber, &of_tenant(subscriber.tenant));
    }
    for reader in &history.readers {
        findings.check_reader(history, reader, &of_tenant(reader.tenant));
    }
    findings.check_results(history, results, &of_tenant(TRIGGERED));
    findings
}

fn counts(serials: impl IntoIterator<Item = usize>) -> HashMap<usize, usize> {
    let mut counts = HashMap::new();
    (serials.into_iter()).for_each(|serial| *counts.entry(serial).or_default() += 1);
    counts
}

impl Findings {
    fn check_log(&mut self, history: &History, log: &[Logged]) {
        let stored = counts(log.iter().map(|it| it.serial));
        for (serial, event) in history.published.iter().enumerate() {
            self.count(Count::Accepted, usize::from(event.accepted.is_some()));
            match stored.get(&serial).unwrap_or(&0) {
                1 => {}
                0 if event.accepted.is_none() => {}
                times => self.report(
                    Rule::Lost,
                    format!("the log has event {serial} {times} times"),
                ),
            }
        }
        let mut latest_sent = None;
        for logged in log {
            let event = &history.published[logged.serial];
            if event
                .accepted
                .is_some_and(|accepted| Some(accepted) < latest_sent)
            {
                let text = format!("event {} follows one that was sent later", logged.serial);
                self.report(Rule::OutOfOrder, text);
            }
            latest_sent = latest_sent.max(Some(event.first_sent));
        }
    }

    fn check_tenant(&mut self, history: &History, who: &str, tenant: usize, serial: usize) {
        if history.published[serial].tenant != tenant {
            self.report(Rule::OtherTenants, format!("{who} got event {serial}"));
        }
    }

    fn check_subscriber(
        &mut self,
        history: &History,
        number: usize,
        it: &Subscriber,
        log: &[Logged],
    ) {
        let (who, mut fates) = (format!("subscriber {number}"), HashMap::<_, Fate>::new());
        for attempt in &it.attempts {
            self.check_tenant(history, &who, it.tenant, attempt.serial);
            let fate = fates.entry(attempt.serial).or_default();
            match (attempt.taken, fate.taken) {
                (false, _) => fate.failures.push(attempt.at),
                (true, None) => fate.taken = Some(attempt.at),
                (true, Some(_)) => self.count(Count::Duplicates, 1),
            }
        }
        if it.was_ended {
            self.report(Rule::Lost, format!("{who} was ended"));
        }
        // For each event: the first time that a cursor passed it.
        let mut passing = BTreeMap::new();
        let mut furthest = 0;
        for (at, passed) in &it.cursors {
            if *passed > furthest {
                passing.insert(*passed, *at);
                furthest = *passed;
            }
        }
        let is_owed = |event: &&Logged| {
            let sent = history.published[event.serial].first_sent;
            it.start.is_some_and(|start| event.number > start)
                || it.granted.is_some_and(|at| at < sent)
        };
        for Logged { number, serial } in log.iter().filter(is_owed) {
            let fate = fates.remove(serial).unwrap_or_default();
            let given_up_at = fate.failures.get(FAILURES_SEEN_BEFORE_GIVING_UP - 1);
            match (fate.taken, given_up_at) {
                (Some(_), _) => self.count(Count::Delivered, 1),
                (None, Some(_)) if it.gaps.last() > given_up_at => self.count(Count::InGaps, 1),
                (None, _) => self.report(Rule::Lost, format!("{who} never got event {serial}")),
            }
            let settled = fate.taken.iter().chain(given_up_at).min();
            if let Some((_, passed)) = passing.range(number..).next()
                && settled.is_none_or(|settled| settled > passed)
            {
                self.report(
                    Rule::CursorPassed,
                    format!("{who} got a cursor past event {serial}"),
                );
            }
        }
    }

    /// A reader always resumes from its last cursor, so it must get exactly the log's events.
    fn check_reader(&mut self, history: &History, reader: &Reader, log: &[Logged]) {
        let who = format!("tenant {}'s {}", reader.tenant, reader.mode);
        for serial in &reader.serials {
            self.check_tenant(history, &who, reader.tenant, *serial);
        }
        if reader.was_truncated {
            self.report(Rule::Lost, format!("{who} was truncated"));
        }
        self.count(Count::Delivered, reader.serials.len());
        let mut pairs = reader.serials.iter().zip(log);
        if let Some((got, due)) = pairs.find(|(got, due)| **got != due.serial) {
            let text = format!("{who} got event {got} in the place of {}", due.serial);
            self.report(Rule::OutOfOrder, text);
        } else if let Some(repeat) = reader.serials.get(log.len()) {
            self.report(Rule::OutOfOrder, format!("{who} got event {repeat} again"));
        }
        for missing in log.iter().skip(reader.serials.len()) {
            self.report(
                Rule::Lost,
                format!("{who} never got event {}", missing.serial),
            );
        }
    }

    fn check_results(&mut self, history: &History, results: &[usize], log: &[Logged]) {
        let counts = counts(results.iter().copied());
        for serial in counts.keys() {
            self.check_tenant(history, "the trigger", TRIGGERED, *serial);
        }
        self.count(Count::Delivered, counts.len());
        self.count(Count::Duplicates, results.len() - counts.len());
        for missing in log.iter().filter(|it| !counts.contains_key(&it.serial)) {
            self.report(
                Rule::Lost,
                format!("the trigger has no result for event {}", missing.serial),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::chaos::history::{Attempt, Published};

    /// Events 0 and 1 belong to the first tenant, and 2 to another. They are sent a second apart.
    struct Case {
        history: History,
        log: Vec<Logged>,
        results: Vec<usize>,
        began: Instant,
    }

    impl Case {
        fn sound() -> Self {
            let began = Instant::now();
            let at = |second| began + Duration::from_secs(second);
            let published = |(second, tenant)| Published {
                tenant,
                first_sent: at(second),
                accepted: Some(at(second) + Duration::from_millis(1)),
            };
            let taken = |serial| Attempt {
                serial,
                at: at(5),
                taken: true,
            };
            let subscriber = Subscriber {
                start: Some(0),
                attempts: vec![taken(1), taken(0), taken(0)],
                cursors: vec![(at(6), 3)],
                ..Subscriber::default()
            };
            let reader = Reader {
                mode: "poll",
                tenant: 0,
                serials: vec![0, 1],
                was_truncated: false,
            };
            let history = History {
                published: (0..).zip([0, 0, 1]).map(published).collect(),
                subscribers: [(0, subscriber)].into(),
                readers: vec![reader],
            };
            let log = (1..)
                .zip(0..3)
                .map(|(number, serial)| Logged { number, serial });
            Self {
                history,
                log: log.collect(),
                results: vec![0, 1],
                began,
            }
        }

        fn subscriber(&mut self) -> &mut Subscriber {
            self.history.subscribers.get_mut(&0).unwrap()
        }

        fn refuse_event_0(&mut self) {
            self.subscriber().attempts[1..]
                .iter_mut()
                .for_each(|it| it.taken = false);
        }

        fn tell_gap_at(&mut self, second: u64) {
            let at = self.began + Duration::from_secs(second);
            self.subscriber().gaps.push(at);
        }
    }

    #[test]
    fn each_kind_of_fault_breaks_its_rule_and_no_other() {
        use Rule::*;
        type Plant = fn(&mut Case);
        let cases: [(Plant, &[Rule]); 12] = [
            (|_| {}, &[]),
            (|it| it.log.truncate(2), &[Lost]),
            (|it| it.log.swap(1, 2), &[OutOfOrder]),
            (
                |it| it.subscriber().attempts.truncate(1),
                &[Lost, CursorPassed],
            ),
            (
                |it| it.subscriber().cursors[0].0 -= Duration::from_secs(2),
                &[CursorPassed],
            ),
            (|it| it.subscriber().attempts[2].serial = 2, &[OtherTenants]),
            (
                |it| {
                    it.refuse_event_0();
                    it.tell_gap_at(7)
                },
                &[],
            ),
            (
                |it| {
                    it.refuse_event_0();
                    it.tell_gap_at(4)
                },
                &[Lost],
            ),
            (
                |it| {
                    it.subscriber().attempts.truncate(1);
                    it.tell_gap_at(7)
                },
                &[Lost, CursorPassed],
            ),
            (|it| it.history.readers[0].serials.reverse(), &[OutOfOrder]),
            (|it| it.history.readers[0].serials.truncate(1), &[Lost]),
            (|it| it.results[1] = 2, &[Lost, OtherTenants]),
        ];
        for (index, (plant, expected)) in cases.into_iter().enumerate() {
            let mut case = Case::sound();
            plant(&mut case);
            let findings = check(&case.history, &case.log, &case.results);
            assert_eq!(
                findings.broken_rules(),
                expected,
                "case {index}: {findings}"
            );
        }
        let sound = Case::sound();
        let counts = check(&sound.history, &sound.log, &[0, 1, 1]).counts;
        assert_eq!(counts.to_string(), "3 accepted, 6 delivered, 2 duplicates");
    }
}
