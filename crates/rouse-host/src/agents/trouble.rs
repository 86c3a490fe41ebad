//! Tells a model that is out of reach from a run that went wrong.
//!
//! Only an agent's own report of an error comes here, never its answer. Such a report may still
//! repeat the event, so only its first words count.

use super::{Failure, Unavailable, outcome::NoAnswer};

/// What the agent said to make a cause of it.
type Cause = fn(String) -> Unavailable;

/// Errors that come with no HTTP status, or with one that says too little. In lower case.
const OPENINGS: &[(Cause, &[&str])] = &[
    (
        Unavailable::UsageLimit,
        &[
            "credit balance is too low",
            "quota exceeded",
            "to use codex with your chatgpt plan",
            "you have exhausted your",
            "you have reached your specified",
            "you hit your spend cap",
            "you've hit your",
            "your credit balance is too low",
            "your workspace is out of credits",
        ],
    ),
    (
        Unavailable::SignedOut,
        &[
            "api key expired",
            "api key not valid",
            "invalid api key",
            "not logged in",
            "your access token could not be refreshed",
        ],
    ),
    (
        Unavailable::Unreachable,
        &[
            "connection failed",
            "error while reading the server response",
            "exception typeerror: fetch failed",
            "request timed out",
            "selected model is at capacity",
            "stream disconnected before completion",
            "we're currently experiencing high demand",
        ],
    ),
];

/// What stands before an error as agents pass it on.
const WRAPPERS: [&str; 2] = ["internal error: ", "api error: "];

/// `status` is the model's HTTP status, if the agent gave one. `quoted` is `message`, fit to show.
pub(super) fn judge(status: Option<u64>, message: &str, quoted: String) -> NoAnswer {
    match by_opening(message).or_else(|| by_status(status?)) {
        Some(cause) => cause(quoted).into(),
        None => Failure::Reported(quoted).into(),
    }
}

fn by_opening(message: &str) -> Option<Cause> {
    let message = message.trim().to_lowercase().replace('’', "'");
    let message = (WRAPPERS.iter()).fold(message.as_str(), |rest, wrapper| {
        rest.trim_start_matches(wrapper)
    });
    let opens = |openings: &[&str]| openings.iter().any(|words| message.starts_with(words));
    let (cause, _) = OPENINGS.iter().find(|(_, openings)| opens(openings))?;
    Some(*cause)
}

fn by_status(status: u64) -> Option<Cause> {
    match status {
        402 | 429 => Some(Unavailable::UsageLimit),
        401 | 403 => Some(Unavailable::SignedOut),
        // A wrong address or model is as much every run's fault as a server that is down.
        300..=399 | 404 | 405 | 407 | 408 | 500..=599 => Some(Unavailable::Unreachable),
        _ => None,
    }
}
