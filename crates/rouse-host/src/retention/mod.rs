//! Removes finished runs, settled events and de-duplication keys once they are old.

use std::time::Duration;

use rouse_store::{Result, params};

use crate::{
    clock::{Millis, millis},
    db::HostStore,
    forge::Mirrors,
    gate::COST_PERIOD,
    inbox::TriggerChannelMap,
    limits::Limits,
};

const INTERVAL: Duration = Duration::from_secs(60);

/// After a stop or a jump of the clock, runs age this many times faster until they have caught up.
/// So a laptop that is awake three hours a day keeps pace, and a wrong date removes nothing at once.
const CATCH_UP: Millis = 8;

/// Rows removed in one transaction, so that other writes do not wait long.
const CHUNK: usize = 1000;

/// The same for runs. It is lower, since removing a run also removes all of its events.
const RUN_CHUNK: usize = 50;

/// Prunes once in each interval, for ever.
pub(crate) async fn run(
    db: HostStore,
    mirrors: Mirrors,
    triggers: TriggerChannelMap,
    limits: Limits,
) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        mirrors.prune(limits.run_retention).await;
        let round = async {
            db.age(INTERVAL, triggers.caught_up()).await?;
            db.prune_keys(limits.key_retention).await?;
            db.close_idle_cases(limits.case_idle).await?;
            db.prune_refused(limits.run_retention).await?;
            db.prune_runs(limits.run_retention, limits.filtered_retention)
                .await
        };
        if let Err(error) = round.await {
            tracing::warn!("cannot remove old runs: {error}");
        }
    }
}

impl HostStore {
    /// Records that Rouse ran for `elapsed`, with these triggers caught up. The de-duplication keys
    /// of other triggers do not age, because their servers may still replay those events.
    pub(crate) async fn age(&self, elapsed: Duration, caught_up: Vec<String>) -> Result<()> {
        let elapsed = millis(elapsed);
        self.write(move |tx, now| {
            let sql = "SELECT aged_to FROM host_clock";
            let before: Millis = tx.query_one(sql, &[], |row| row.get(0))?;
            let aged_to = now.min(before + elapsed * CATCH_UP);
            tx.execute("UPDATE host_clock SET aged_to = ?1", params![aged_to])?;
            for name in caught_up {
                tx.execute(
                    "UPDATE host_triggers SET key_clock = key_clock + ?2, caught_up_at = ?3
                     WHERE name = ?1",
                    params![name, elapsed, now],
                )?;
            }
            Ok(())
        })
        .await
    }

    /// Removes old runs with their events, and old events that had no run. A run stays while a
    /// destination has yet to take its result, while one of its calls waits, or while its cost counts
    /// against a limit. A closed case goes after its last run.
    pub(crate) async fn prune_runs(&self, retention: Duration, filtered: Duration) -> Result<()> {
        let runs = format!(
            "DELETE FROM host_runs WHERE id IN (
                 SELECT id FROM host_runs CROSS JOIN host_clock
                 WHERE finished_at < (SELECT aged_to FROM host_clock) - ?1
                   AND NOT EXISTS (SELECT 1 FROM host_deliveries WHERE run_id = host_runs.id)
                   AND NOT EXISTS (SELECT 1 FROM host_call_requests
                                   WHERE run_id = host_runs.id AND stage <> 'told')
                   AND NOT EXISTS (
                       SELECT 1 FROM host_attempts attempt WHERE run_id = host_runs.id AND (
                           attempt.finished_at IS NULL
                           OR (cost > 0 AND attempt.finished_at > aged_to - {COST_PERIOD})))
                 LIMIT ?2)"
        );
        self.prune(&runs, retention, RUN_CHUNK).await?;
        let totals = format!(
            "DELETE FROM host_run_totals WHERE (begins_at, trigger_name, case_id) IN (
                 SELECT begins_at, trigger_name, case_id FROM host_run_totals
                 WHERE begins_at < (SELECT aged_to FROM host_clock) - ?1
                   AND begins_at < (SELECT aged_to FROM host_clock) - {COST_PERIOD}
                 LIMIT ?2)"
        );
        self.prune(&totals, retention, CHUNK).await?;
        let cases = "DELETE FROM host_cases WHERE id IN (
                         SELECT id FROM host_cases
                         WHERE closed_at < (SELECT aged_to FROM host_clock) - ?1
                           AND NOT EXISTS (SELECT 1 FROM host_runs WHERE case_id = host_cases.id)
                         LIMIT ?2)";
        self.prune(cases, retention, CHUNK).await?;
        for (fates, retention) in [
            ("'filtered'", filtered),
            ("'undecided', 'cancelled'", retention),
        ] {
            let events = format!(
                "DELETE FROM host_events WHERE (trigger_name, position) IN (
                     SELECT trigger_name, position FROM host_events
                     WHERE run_id IS NULL AND fate IN ({fates})
                       AND settled_at < (SELECT aged_to FROM host_clock) - ?1
                     LIMIT ?2)"
            );
            self.prune(&events, retention, CHUNK).await?;
        }
        let sql = "UPDATE host_alerts SET active = 0
                   WHERE topic = 'undecided' AND active = 1 AND NOT EXISTS (
                       SELECT 1 FROM host_events
                       WHERE trigger_name = host_alerts.trigger_name AND fate = 'undecided')";
        self.store.write(|tx| tx.execute(sql, &[]).map(drop)).await
    }

    pub(crate) async fn prune_keys(&self, retention: Duration) -> Result<()> {
        let sql = "DELETE FROM host_keys WHERE (trigger_name, event_key) IN (
                       SELECT trigger_name, event_key FROM host_triggers CROSS JOIN host_keys
                       WHERE trigger_name = name AND seen_at < key_clock - ?1
                       LIMIT ?2)";
        self.prune(sql, retention, CHUNK).await
    }

    async fn prune(&self, sql: &str, retention: Duration, rows: usize) -> Result<()> {
        let age = millis(retention);
        let chunk = || {
            let sql = sql.to_owned();
            (self.store).write(move |tx| tx.execute(&sql, params![age, rows]))
        };
        loop {
            let deleted = chunk().await?;
            if deleted > 0 {
                self.store.erase_deleted();
            }
            if deleted < rows {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests;
