use std::num::NonZeroUsize;

use rouse_config::{ByteSize, Duration};
use serde::{Deserialize, Serialize};

use crate::gate::Expression;

/// A trigger's `batch`: events that come close together share one run.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Keep {
    All,
    /// Debouncing. Such a batch is never full.
    Latest,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            key: None,
            quiet: Duration::from_secs(30),
            max_wait: Duration::from_secs(5 * 60),
            max_events: const { NonZeroUsize::new(500).expect("500 is not zero") },
            // About half of what a large model reads at once.
            max_size: ByteSize::new(256 << 10),
            keep: Keep::All,
        }
    }
}
