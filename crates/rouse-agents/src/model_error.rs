//! Classifies an agent's error: either the model is unavailable, or only this run failed.
//!
//! Only error reports are classified, never answers. A report may still quote the event, so only
//! its first words count.

use crate::outcome::{NoAnswer, RunFailure, Unavailable};

/// Builds an outcome from the agent's error message.
type Cause = fn(String) -> NoAnswer;

const RUN_FAILED: Cause = |said| RunFailure::Reported(said).into();
const TOO_LONG: Cause = |said| RunFailure::TooLong(said).into();
const USAGE_LIMIT: Cause = |said| Unavailable::UsageLimit(said).into();
const SIGNED_OUT: Cause = |said| Unavailable::SignedOut(said).into();
const UNREACHABLE: Cause = |said| Unavailable::Unreachable(said).into();
const FORBIDDEN: Cause = |said| NoAnswer::Refused(Unavailable::SignedOut(said));
const INTERRUPTED: Cause = |said| NoAnswer::Refused(Unavailable::Unreachable(said));

/// Lowercase prefixes of errors whose HTTP status is missing or ambiguous. The first match wins.
const PREFIXES: &[(Cause, &[&str])] = &[
    (
        TOO_LONG,
        &[
            "codex ran out of room in the model's context window",
            "prompt is too long",
            "rate limit exceeded: request too large",
            "request too large",
            "stream disconnected before completion: request too large",
            "stream disconnected before completion: your input exceeds the context window",
            "the input token count",
            "the request exceeds the available context size",
            "this endpoint's maximum context length",
            "this model's maximum context length",
            "your input exceeds the context window",
        ],
    ),
    (
        RUN_FAILED,
        &["stream disconnected before completion: incomplete response returned"],
    ),
    (
        USAGE_LIMIT,
        &[
            "credit balance is too low",
            "quota exceeded",
            "rate limit exceeded",
            "stream disconnected before completion: rate limit",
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
        SIGNED_OUT,
        &[
            "api key expired",
            "api key not valid",
            "invalid api key",
            "not logged in",
            "this organization has been disabled",
            "we've updated our consumer terms",
            "your access token could not be refreshed",
        ],
    ),
    (
        UNREACHABLE,
        &[
            "connection failed",
            "exception typeerror: fetch failed",
            "selected model is at capacity",
        ],
    ),
    (
        INTERRUPTED,
        &[
            "error while reading the server response",
            "request timed out",
            "stream disconnected before completion",
            // Codex's message for HTTP 500.
            "we're currently experiencing high demand",
        ],
    ),
];

/// Prefixes that agents add when they pass an error on.
const WRAPPERS: [&str; 3] = ["internal error: ", "api error: ", "400 "];

/// `status` is the model's HTTP status, if known. `quoted` is `message`, redacted and shortened.
pub(crate) fn classify(status: Option<u64>, message: &str, quoted: String) -> NoAnswer {
    let cause = by_prefix(message).or(status.map(by_status));
    cause.unwrap_or(RUN_FAILED)(quoted)
}

fn by_prefix(message: &str) -> Option<Cause> {
    let message = message.trim().to_lowercase().replace('’', "'");
    let message = (WRAPPERS.iter()).fold(message.as_str(), |rest, wrapper| {
        rest.trim_start_matches(wrapper)
    });
    let matches = |prefixes: &[&str]| prefixes.iter().any(|it| message.starts_with(it));
    let (cause, _) = PREFIXES.iter().find(|(_, prefixes)| matches(prefixes))?;
    Some(*cause)
}

fn by_status(status: u64) -> Cause {
    match status {
        402 | 429 => USAGE_LIMIT,
        401 => SIGNED_OUT,
        403 => FORBIDDEN,
        413 => TOO_LONG,
        // A wrong URL or model affects every run, as an overloaded server does.
        300..=399 | 404 | 405 | 407 | 503 | 529 => UNREACHABLE,
        408 | 500..=599 => INTERRUPTED,
        _ => RUN_FAILED,
    }
}
