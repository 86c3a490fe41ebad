//! Removes finished runs and de-duplication keys once they are old.

use std::time::Duration;

use crate::{config::Limits, intake::Roster, journal::Journal};

const INTERVAL: Duration = Duration::from_secs(60);

pub(crate) async fn run(journal: Journal, triggers: Roster, limits: Limits) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let round = async {
            journal.age(INTERVAL, triggers.caught_up()).await?;
            journal.prune_keys(limits.key_retention).await?;
            journal.prune_refused(limits.run_retention).await?;
            journal
                .prune_runs(limits.run_retention, limits.filtered_retention)
                .await
        };
        if let Err(error) = round.await {
            tracing::warn!("cannot remove old runs: {error}");
        }
    }
}
