//! When to try again.

use std::time::Duration;

use crate::clock::WallTime;

const MIN_RETRY_AFTER: Duration = Duration::from_millis(100);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60 * 60);
/// For a schedule with no waits in it.
const FALLBACK: Duration = Duration::from_secs(1);

/// The waits between the attempts at one message.
#[derive(Clone, Copy)]
pub(crate) struct Schedule<'a>(pub(crate) &'a [Duration]);

impl Schedule<'_> {
    pub(crate) fn is_spent(self, failures: usize) -> bool {
        failures > self.0.len()
    }

    /// The wait after the `failures`th failure; beyond the schedule, its last. `jitter`, from 0 to
    /// 1, adds up to a quarter, so that messages which failed together do not return together.
    pub(crate) fn wait(self, failures: usize, asked: Option<Duration>, jitter: f64) -> Duration {
        let planned = self.0.get(failures.saturating_sub(1)).or(self.0.last());
        let planned = planned.copied().unwrap_or(FALLBACK);
        planned
            .max(asked.unwrap_or_default())
            .mul_f64(1.0 + jitter / 4.0)
    }
}

/// A reply's `Retry-After`, in seconds or as a date, within sane bounds.
pub(super) fn after(value: &str, now: WallTime) -> Option<Duration> {
    let wait = rouse_net::retry_after(value, now.timestamp())?;
    Some(wait.clamp(MIN_RETRY_AFTER, MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = WallTime(784_111_777_000);
        for (value, millis) in [
            ("120", Some(120_000)),
            ("1.5", Some(1_500)),
            ("0", Some(100)),
            ("99999999999999999999", Some(3_600_000)),
            ("Sun, 06 Nov 1994 08:50:07 GMT", Some(30_000)),
            ("Sun, 06 Nov 1994 08:00:00 GMT", Some(100)),
            ("-1", None),
            ("soon", None),
        ] {
            assert_eq!(
                after(value, now),
                millis.map(Duration::from_millis),
                "{value}"
            );
        }
    }

    #[test]
    fn h5_jitter_only_lengthens_a_wait() {
        let schedule = Schedule(&[Duration::from_secs(4), Duration::from_secs(40)]);
        let secs = |failures, asked, jitter| schedule.wait(failures, asked, jitter).as_secs();
        assert_eq!(
            [secs(1, None, 0.0), secs(1, None, 1.0), secs(9, None, 0.0)],
            [4, 5, 40]
        );
        assert_eq!(secs(1, Some(Duration::from_secs(20)), 0.0), 20);
        assert!(!schedule.is_spent(2) && schedule.is_spent(3));
    }
}
