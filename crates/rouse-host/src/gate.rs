//! When a trigger may start its next run. It is handed the time, and does no I/O.

use std::{collections::VecDeque, time::Duration};

use crate::{
    clock::{Millis, millis},
    config::Rate,
};

/// Keeps `max_runs`: no period holds more starts than that, and all of them may come at once.
pub(crate) struct Gate {
    rate: Rate,
    /// The latest starts, oldest first, and no more of them than the rate allows.
    starts: VecDeque<Millis>,
}

impl Gate {
    pub(crate) fn new(rate: Rate, earlier_starts: impl IntoIterator<Item = Millis>) -> Self {
        let starts = VecDeque::new();
        let mut gate = Self { rate, starts };
        earlier_starts.into_iter().for_each(|at| gate.record(at));
        gate
    }

    /// How long the next run must wait, if at all.
    pub(crate) fn wait(&self, now: Millis) -> Option<Duration> {
        if self.starts.len() < self.rate.runs() as usize {
            return None;
        }
        let opens = self.starts.front()? + millis(self.rate.period());
        (opens > now).then(|| Duration::from_millis(opens.abs_diff(now)))
    }

    pub(crate) fn record(&mut self, start: Millis) {
        let expired = start - millis(self.rate.period());
        while self.starts.len() >= self.rate.runs() as usize
            || self.starts.front().is_some_and(|&at| at <= expired)
        {
            self.starts.pop_front();
        }
        self.starts.push_back(start);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Millis = 60_000;

    fn minutes(count: u64) -> Option<Duration> {
        Some(Duration::from_secs(count * 60))
    }

    #[test]
    fn the_default_allows_sixty_at_once_and_then_none_for_an_hour() {
        let mut gate = Gate::new(Rate::default(), []);
        for _ in 0..60 {
            assert_eq!(gate.wait(0), None);
            gate.record(0);
        }
        assert_eq!(gate.wait(MINUTE), minutes(59));
        assert_eq!(gate.wait(60 * MINUTE), None);
    }

    #[test]
    fn each_start_frees_its_place_one_period_later() {
        let earlier = [0, MINUTE, 4 * MINUTE];
        let mut gate = Gate::new("2/10m".parse().unwrap(), earlier);
        assert_eq!(gate.wait(5 * MINUTE), minutes(6));
        gate.record(11 * MINUTE);
        assert_eq!(gate.wait(11 * MINUTE), minutes(3));
    }
}
