//! What the gateway counts. Every label comes from the configuration or from a fixed set.

use metrics::counter;
use rouse_server::Receipt;

/// Events that are now in the log: `stored` by this request, or a `duplicate` of an earlier one.
pub(crate) fn accepted(source: &str, receipt: &Receipt) {
    let reason = if receipt.duplicate {
        "duplicate"
    } else {
        "stored"
    };
    for_source("rouse_intake_accepted_total", source, reason);
}

/// Authentic deliveries that make no event.
pub(crate) fn ignored(source: &str, reason: &'static str) {
    for_source("rouse_intake_ignored_total", source, reason);
}

/// Authentic deliveries that made an event only after something was left out or repaired.
pub(crate) fn trimmed(source: &str, reason: &'static str) {
    for_source("rouse_intake_trimmed_total", source, reason);
}

/// Stored events with no value for `filter`, on which clients are pinned.
pub(crate) fn unassigned(source: &str, filter: &str) {
    let labels = [("source", source.to_owned()), ("filter", filter.to_owned())];
    counter!("rouse_intake_unassigned_total", &labels).increment(1);
}

/// Passes over a polled source: `ok`, `failed` or `throttled`.
pub(crate) fn polled(source: &str, reason: &'static str) {
    for_source("rouse_source_passes_total", source, reason);
}

/// Refused requests. The reason is the `error` of the reply.
pub(crate) fn refused(route: &'static str, reason: &'static str) {
    counter!("rouse_requests_refused_total", "route" => route, "reason" => reason).increment(1);
}

fn for_source(name: &'static str, source: &str, reason: &'static str) {
    counter!(name, "source" => source.to_owned(), "reason" => reason).increment(1);
}
