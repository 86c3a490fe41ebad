//! A trigger's `batch`.

use std::num::NonZeroUsize;

use rouse_config::{ByteSize, Duration};
use rouse_schedule::Schedule;
use serde::{Deserialize, Serialize};

use super::Expression;

const QUIET: Duration = Duration::from_secs(30);
const MAX_EVENTS: NonZeroUsize = NonZeroUsize::new(500).expect("500 is not zero");
/// About half of what a large model reads at once.
const MAX_SIZE: ByteSize = ByteSize::new(256 << 10);

/// A trigger's `batch`: events that come close together share one run.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(try_from = "Keys")]
#[schemars(with = "Keys")]
pub struct Batch {
    /// Only events for which this has the same value belong together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Expression>,
    /// A batch is due at the first of these times after its first event,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// or, without `at`, once no event has joined it for this long,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quiet: Option<Duration>,
    /// or this long after its first,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_wait: Option<Duration>,
    /// or when it is full.
    pub max_events: NonZeroUsize,
    pub max_size: ByteSize,
    pub keep: Keep,
}

/// Which of a batch's events its run gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Keep {
    All,
    /// Debouncing. Such a batch is never full.
    Latest,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Keys {
    /// A CEL expression. Only events for which it has the same value share a run.
    key: Option<Expression>,
    /// A batch starts its run at the times of this cron expression, such as `"0 18 * * *"`. This
    /// takes the place of `quiet` and `max_wait`. With no events there is no run.
    at: Option<String>,
    /// The time zone of `at`, such as `"Europe/Berlin"`. The default is that of the machine.
    time_zone: Option<String>,
    /// A batch starts its run once no event has joined it for this long.
    #[schemars(extend("default" = QUIET))]
    quiet: Option<Duration>,
    /// A batch starts its run at most this long after its first event. The default is twice
    /// `quiet`, and at least 5 minutes.
    max_wait: Option<Duration>,
    /// With `keep = "all"`, a batch starts its run once it has this many events.
    #[schemars(extend("default" = MAX_EVENTS))]
    max_events: Option<NonZeroUsize>,
    /// With `keep = "all"`, a batch starts its run once it is this large.
    #[schemars(extend("default" = MAX_SIZE))]
    max_size: Option<ByteSize>,
    /// Whether the run gets all events of the batch, or only the latest (debouncing).
    #[schemars(extend("default" = Keep::All))]
    keep: Option<Keep>,
}

impl Batch {
    /// The rule for a case when its trigger has none: events share a run only if they had to wait.
    pub(super) const AT_ONCE: Self = Self {
        key: None,
        at: None,
        time_zone: None,
        quiet: Some(Duration::from_secs(0)),
        max_wait: Some(Duration::from_secs(0)),
        max_events: MAX_EVENTS,
        max_size: MAX_SIZE,
        keep: Keep::All,
    };

    /// The times of `at`.
    pub(crate) fn schedule(&self) -> Option<Schedule> {
        Some(Schedule {
            cron: Some(self.at.clone()?),
            interval: None,
            time_zone: self.time_zone.clone(),
        })
    }
}

impl TryFrom<Keys> for Batch {
    type Error = String;

    fn try_from(keys: Keys) -> Result<Self, String> {
        let (quiet, max_wait) = match (&keys.at, keys.quiet, keys.max_wait) {
            (Some(_), None, None) => (None, None),
            (Some(_), ..) => {
                return Err(
                    "`at` says when a batch closes, so remove `quiet` and `max_wait`".into(),
                );
            }
            (None, ..) if keys.time_zone.is_some() => {
                return Err("`time_zone` goes with `at`".into());
            }
            (None, quiet, max_wait) => {
                let quiet = quiet.unwrap_or(QUIET);
                // The default is longer than `quiet`, or a second event could never delay a batch.
                let default = Duration::from(quiet.get() * 2)
                    .clamp(Duration::from_secs(5 * 60), Duration::LONGEST);
                (Some(quiet), Some(max_wait.unwrap_or(default)))
            }
        };
        let batch = Self {
            key: keys.key,
            at: keys.at,
            time_zone: keys.time_zone,
            quiet,
            max_wait,
            max_events: keys.max_events.unwrap_or(MAX_EVENTS),
            max_size: keys.max_size.unwrap_or(MAX_SIZE),
            keep: keys.keep.unwrap_or(Keep::All),
        };
        match batch.schedule().map(|it| it.timetable()) {
            Some(Err(problem)) if problem.key() == ["cron"] => {
                Err(format!("`at`: {}", problem.message()))
            }
            Some(Err(problem)) => Err(format!("`time_zone`: {}", problem.message())),
            _ => Ok(batch),
        }
    }
}
