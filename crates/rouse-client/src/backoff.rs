//! How long to wait between attempts.

use std::time::Duration;

/// Doubles up to a ceiling. The jitter keeps clients that lost one server from all coming back
/// at once.
pub(crate) struct Backoff {
    first: Duration,
    ceiling: Duration,
    next: Duration,
    random: fastrand::Rng,
}

impl Backoff {
    pub(crate) fn new(first: Duration, ceiling: Duration, random: fastrand::Rng) -> Self {
        let first = first.max(Duration::from_millis(1));
        Self {
            first,
            ceiling: ceiling.max(first),
            next: first,
            random,
        }
    }

    pub(crate) fn reset(&mut self) {
        self.next = self.first;
    }

    pub(crate) fn next_delay(&mut self) -> Duration {
        let half = self.next / 2;
        self.next = self.next.saturating_mul(2).min(self.ceiling);
        half + half.mul_f64(self.random.f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backoff(seed: u64) -> Backoff {
        Backoff::new(
            Duration::from_secs(1),
            Duration::from_secs(8),
            fastrand::Rng::with_seed(seed),
        )
    }

    #[test]
    fn doubles_up_to_the_ceiling_and_starts_over() {
        let mut backoff = backoff(1);
        for limit in [1, 2, 4, 8, 8, 8].map(Duration::from_secs) {
            assert!((limit / 2..=limit).contains(&backoff.next_delay()));
        }
        backoff.reset();
        assert!(backoff.next_delay() <= Duration::from_secs(1));
    }

    #[test]
    fn u11_two_clients_do_not_come_back_together() {
        assert_ne!(backoff(1).next_delay(), backoff(2).next_delay());
    }
}
