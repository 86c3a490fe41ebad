//! The `log` destination: the whole answer, on one line of Rouse's own log.

use super::Progress;
use crate::journal::Delivery;

pub(super) fn write<'a>(batch: impl Iterator<Item = &'a Delivery>) -> Progress {
    for report in batch.filter_map(|one| one.parcel.content.report()) {
        // A failure was logged when it happened.
        let Some(output) = &report.output else {
            continue;
        };
        // `?` escapes line breaks and terminal codes, so that outside text cannot forge a line.
        tracing::info!(
            trigger = %report.trigger,
            event_id = ?report.event_id,
            run = %report.run_id,
            ?output,
            "result"
        );
    }
    Progress::Done
}
