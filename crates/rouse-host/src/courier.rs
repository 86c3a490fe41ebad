//! Takes stored results to one destination, in the order that they finished.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{
    backoff::{Backoff, insist},
    counters,
    destinations::Destination,
    journal::Journal,
};

pub(crate) struct Courier {
    pub(crate) name: String,
    pub(crate) destination: Destination,
    pub(crate) journal: Journal,
    pub(crate) wake: Arc<Notify>,
}

impl Courier {
    /// Returns after `drain`, as soon as it would otherwise wait.
    pub(crate) async fn run(self, drain: CancellationToken) {
        let Self { name, journal, .. } = &self;
        let kind = self.destination.kind();
        let mut backoff = Backoff::default();
        loop {
            let last_round = drain.is_cancelled();
            let reports = insist("read results", || journal.undelivered(name)).await;
            let run_ids: Vec<_> = reports.iter().map(|report| report.run_id.clone()).collect();
            if reports.is_empty() {
                drain.run_until_cancelled(self.wake.notified()).await;
            } else if let Err(error) = self.destination.deliver(reports).await {
                counters::delivery_failed(kind);
                tracing::warn!(
                    destination = %name,
                    "cannot deliver; the results are kept, and will be tried again: {error}"
                );
                drain.run_until_cancelled(backoff.pause()).await;
            } else {
                insist("record a delivery", || {
                    journal.mark_delivered(name, &run_ids)
                })
                .await;
                counters::delivered(kind, run_ids.len() as u64);
                backoff.reset();
                continue;
            }
            if last_round {
                return;
            }
        }
    }
}
