//! Removes finished runs and de-duplication keys once they are old.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use crate::{config::Limits, intake::Signals, journal::Journal};

const INTERVAL: Duration = Duration::from_secs(60);

pub(crate) async fn run(
    journal: Journal,
    triggers: BTreeMap<String, Arc<Signals>>,
    limits: Limits,
) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let caught_up = triggers
            .iter()
            .filter(|(_, signals)| signals.caught_up.load(Relaxed))
            .map(|(name, _)| name.clone());
        let round = async {
            journal.age(INTERVAL, caught_up.collect()).await?;
            journal.prune_keys(limits.key_retention).await?;
            journal.prune_refused(limits.run_retention).await?;
            journal.prune_runs(limits.run_retention).await
        };
        if let Err(error) = round.await {
            tracing::warn!("cannot remove old runs: {error}");
        }
    }
}
