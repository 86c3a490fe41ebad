//! A trigger's `batch`.

use std::num::NonZeroUsize;

use rouse_config::{ByteSize, Duration};
use serde::{Deserialize, Serialize};

use super::Expression;

const QUIET: Duration = Duration::from_secs(30);
const MAX_EVENTS: NonZeroUsize = NonZeroUsize::new(500).expect("500 is not zero");
/// About half of what a large model reads at once.
const MAX_SIZE: ByteSize = ByteSize::new(256 << 10);

/// A trigger's `batch`: events that come close together share one run.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(from = "Keys")]
#[schemars(with = "Keys")]
pub struct Batch {
    /// Only events for which this has the same value belong together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Expression>,
    /// A batch is due once no event has joined it for this long,
    pub quiet: Duration,
    /// or this long after its first,
    pub max_wait: Duration,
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
        quiet: Duration::from_secs(0),
        max_wait: Duration::from_secs(0),
        max_events: MAX_EVENTS,
        max_size: MAX_SIZE,
        keep: Keep::All,
    };
}

impl From<Keys> for Batch {
    fn from(keys: Keys) -> Self {
        let quiet = keys.quiet.unwrap_or(QUIET);
        // The default is longer than `quiet`, or a second event could never delay a batch.
        let max_wait =
            Duration::from(quiet.get() * 2).clamp(Duration::from_secs(5 * 60), Duration::LONGEST);
        Self {
            key: keys.key,
            quiet,
            max_wait: keys.max_wait.unwrap_or(max_wait),
            max_events: keys.max_events.unwrap_or(MAX_EVENTS),
            max_size: keys.max_size.unwrap_or(MAX_SIZE),
            keep: keys.keep.unwrap_or(Keep::All),
        }
    }
}
