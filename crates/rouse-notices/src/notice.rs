//! Something that the owner should know.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Audience;

/// A message from Rouse to its owner. [`notify`](crate::notify) stores it, and `rouse up` logs it
/// and sends it to the `notify` destination, or else to those of the trigger that it is about.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub reason: String,
    pub text: String,
    pub at: Timestamp,
    pub trigger: Option<String>,
    /// Who gets the notice if no `notify` destination is set.
    pub fallback: Audience,
    /// A destination to skip, because the notice says that it does not work.
    pub except: Option<String>,
    /// The case that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub case: Option<String>,
    /// The request that waits for the owner's answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
}

impl Notice {
    /// `reason` is a fixed word for programs, such as `gap`. `text` is for people: what happened,
    /// and what to do about it.
    pub fn new(reason: &str, text: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            text: rouse_connect::redact(&text.into()),
            at: Timestamp::now(),
            trigger: None,
            fallback: Audience::default(),
            except: None,
            case: None,
            request: None,
        }
    }

    /// Makes this a notice about a trigger, whose `audience` gets it if there is no `notify`.
    #[must_use]
    pub fn about(mut self, trigger: &str, audience: Audience) -> Self {
        (self.trigger, self.fallback) = (Some(trigger.into()), audience);
        self
    }
}
