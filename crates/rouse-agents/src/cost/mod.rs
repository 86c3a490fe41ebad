//! What an attempt costs: its tokens, their prices, and the limit that stops it.

mod prices;
mod tokens;

use std::iter::Sum;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub(crate) use self::{
    prices::{Price, Prices},
    tokens::Tokens,
};

/// A cost, in millionths of a US dollar.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost(pub u64);

impl Cost {
    /// A negative amount counts as nothing.
    pub(crate) fn of(dollars: f64) -> Self {
        Self((dollars * 1e6).round() as u64)
    }

    pub(crate) fn dollars(self) -> f64 {
        self.0 as f64 / 1e6
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        Self(costs.fold(0, |sum, cost| sum.saturating_add(cost.0)))
    }
}

/// The cost of one attempt so far. The agent reports it, or the proxy counts it, or both.
pub(crate) struct Meter {
    pub(crate) prices: Prices,
    pub(crate) limit: Option<Cost>,
    /// Cancelled once the cost has reached the limit.
    pub(crate) exceeded: CancellationToken,
    /// The running total of the conversation's earlier turns, as the agent reported it.
    pub(crate) before: Cost,
    /// That total with this attempt's turn.
    after: Mutex<Cost>,
    reported: Mutex<Option<Cost>>,
    counted: Mutex<Option<Cost>>,
}

impl Meter {
    pub(crate) fn new(prices: Prices, limit: Option<Cost>, before: Cost) -> Self {
        Self {
            prices,
            limit,
            exceeded: CancellationToken::new(),
            before,
            after: Mutex::new(before),
            reported: Mutex::default(),
            counted: Mutex::default(),
        }
    }

    /// Records the agent's own figure for the whole attempt.
    pub(crate) fn report(&self, cost: Cost) {
        *self.reported.lock() = Some(cost);
        self.check();
    }

    /// Records the agent's running total for the conversation, of which this attempt cost the rest.
    pub(crate) fn report_total(&self, total: Cost) {
        *self.after.lock() = total;
        // A total that has fallen shows that the agent began to count again.
        self.report(total.0.checked_sub(self.before.0).map_or(total, Cost));
    }

    pub(crate) fn running_total(&self) -> Cost {
        *self.after.lock()
    }

    /// Adds the cost of a reply that Rouse has seen.
    pub(crate) fn count(&self, cost: Cost) {
        let mut counted = self.counted.lock();
        *counted = Some(counted.into_iter().chain([cost]).sum());
        drop(counted);
        self.check();
    }

    pub(crate) fn has_counted(&self) -> bool {
        self.counted.lock().is_some()
    }

    /// The higher figure, since an agent's shell can call the model behind the agent's back.
    pub(crate) fn total(&self) -> Option<Cost> {
        let reported = *self.reported.lock();
        reported.max(*self.counted.lock())
    }

    fn check(&self) {
        if self.limit.is_some() && self.total() >= self.limit {
            self.exceeded.cancel();
        }
    }
}
