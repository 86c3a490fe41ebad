//! The `log` destination: the whole answer, on one line of Rouse's own log.

use crate::report::Report;

pub(super) fn write(report: &Report) {
    // A failure was logged when it happened.
    if let Some(output) = &report.output {
        // `?` escapes line breaks and terminal codes, so that outside text cannot forge a line.
        tracing::info!(
            trigger = %report.trigger,
            event_id = ?report.event_id,
            run = %report.run_id,
            ?output,
            "result"
        );
    }
}
