//! The two limits with a sliding window: runs per period, and cost per day.

use std::collections::VecDeque;

use rouse_agents::Cost;

use super::{Dollars, Rate};
use crate::clock::{Millis, millis};

/// How long a cost counts against `max_daily_cost`.
pub(crate) const COST_PERIOD: Millis = 24 * 60 * 60 * 1000;

/// The start times of recent runs, which enforce `max_runs`. A period's runs may all start at once.
pub(crate) struct Starts {
    rate: Rate,
    /// Oldest first, and no more of them than the rate allows.
    latest: VecDeque<Millis>,
}

impl Starts {
    pub(crate) fn new(rate: Rate, earlier: impl IntoIterator<Item = Millis>) -> Self {
        let latest = VecDeque::new();
        let mut starts = Self { rate, latest };
        earlier.into_iter().for_each(|at| starts.record(at));
        starts
    }

    /// The time before which no run may start.
    pub(super) fn opens(&self) -> Option<Millis> {
        let oldest = self.latest.front()?;
        (self.latest.len() >= self.rate.runs() as usize)
            .then(|| oldest + millis(self.rate.period()))
    }

    pub(super) fn record(&mut self, start: Millis) {
        let expired = start - millis(self.rate.period());
        while self.latest.len() >= self.rate.runs() as usize
            || self.latest.front().is_some_and(|&at| at <= expired)
        {
            self.latest.pop_front();
        }
        self.latest.push_back(start);
    }

    /// Moves the latest `count` starts to a later time.
    pub(super) fn postpone(&mut self, count: usize, to: Millis) {
        (self.latest.iter_mut().rev().take(count)).for_each(|start| *start = to);
    }
}

/// The time until which the costs in `spent` (oldest first) use up `limit`, if they do.
pub(super) fn budget_opens(limit: Dollars, spent: &[(Millis, Cost)]) -> Option<Millis> {
    let mut total = 0_u64;
    let over_limit = spent.iter().rev().find(|(_, cost)| {
        total = total.saturating_add(cost.0);
        total >= limit.millionths()
    });
    over_limit.map(|(at, _)| at + COST_PERIOD)
}
