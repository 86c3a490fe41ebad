//! Counts and costs of runs, added up by period as they happen. Status pages read these totals, and
//! so take no longer as runs pile up.

use rouse_store::{Result, Tx, params};

use crate::clock::Millis;

/// Every bar of a chart, and a day in any time zone, is a whole number of these.
const PERIOD: Millis = 150_000;

/// In millionths of a dollar. An agent may report any cost, and that must not overflow a sum.
const HIGHEST_COST: u64 = 1_000_000_000_000;

/// What to add to a trigger's totals.
#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) succeeded: u64,
    pub(crate) failed: u64,
    pub(crate) cost: u64,
    /// From the arrival of a run's latest event to the run's start.
    pub(crate) longest_wait: Millis,
}

fn period_of(time: Millis) -> Millis {
    time - time % PERIOD
}

/// `case_id` is empty, except for a cost that a case has caused.
pub(crate) fn add(
    tx: &Tx<'_>,
    at: Millis,
    trigger: &str,
    case_id: &str,
    it: &Totals,
) -> Result<()> {
    let (period, cost) = (period_of(at), it.cost.min(HIGHEST_COST));
    tx.execute(
        "INSERT INTO host_run_totals AS total
             (begins_at, trigger_name, case_id, succeeded, failed, cost, longest_wait)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
         ON CONFLICT (begins_at, trigger_name, case_id) DO UPDATE
         SET succeeded = total.succeeded + ?4, failed = total.failed + ?5, cost = total.cost + ?6,
             longest_wait = CASE WHEN total.longest_wait > ?7 THEN total.longest_wait ELSE ?7 END",
        params![
            period,
            trigger,
            case_id,
            it.succeeded,
            it.failed,
            cost,
            it.longest_wait
        ],
    )
    .map(drop)
}

/// Counts a run that has just succeeded or failed.
pub(crate) fn count_run(tx: &Tx<'_>, run_id: &str) -> Result<()> {
    let sql = "SELECT finished_at, trigger_name, state = 'failed', started_at - accepted_at
               FROM host_runs JOIN host_events USING (trigger_name, position) WHERE id = ?1";
    let count = tx.query_opt(sql, params![run_id], |row| {
        let has_failed: bool = row.get(2)?;
        let totals = Totals {
            succeeded: (!has_failed).into(),
            failed: has_failed.into(),
            cost: 0,
            longest_wait: row.get(3)?,
        };
        add(tx, row.get(0)?, &row.get::<String>(1)?, "", &totals)
    });
    count.map(drop)
}

/// Takes a failed run out of the totals, before it is retried.
pub(crate) fn forget_failure(tx: &Tx<'_>, run_id: &str) -> Result<()> {
    let sql = "UPDATE host_run_totals SET failed = failed - 1
               WHERE case_id = '' AND failed > 0 AND (begins_at, trigger_name) IN (
                   SELECT finished_at - finished_at % ?2, trigger_name FROM host_runs
                   WHERE id = ?1 AND state = 'failed')";
    tx.execute(sql, params![run_id, PERIOD]).map(drop)
}

/// Adds the cost of an attempt that ends now.
pub(crate) fn count_cost(tx: &Tx<'_>, now: Millis, run_id: &str, cost: u64) -> Result<()> {
    let sql = "SELECT trigger_name, COALESCE(case_id, '') FROM host_runs WHERE id = ?1";
    let (trigger, case_id): (String, String) =
        tx.query_one(sql, params![run_id], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let totals = Totals {
        cost,
        ..Totals::default()
    };
    add(tx, now, &trigger, &case_id, &totals)
}

/// Moves the costs of a run, and of the others in its case, before those runs move to the case `to`.
pub(crate) fn move_costs(tx: &Tx<'_>, run_id: &str, from: Option<&str>, to: &str) -> Result<()> {
    let paid: Vec<(Millis, String, u64)> = tx.query(
        "SELECT finished_at, trigger_name, cost FROM host_attempts
         WHERE cost > 0 AND run_id IN (SELECT id FROM host_runs WHERE id = ?1 OR case_id = ?2)",
        params![run_id, from],
        |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)),
    )?;
    for (at, trigger, cost) in paid {
        let (from, cost) = (from.unwrap_or_default(), cost.min(HIGHEST_COST));
        let sql = "UPDATE host_run_totals SET cost = cost - ?4
                   WHERE begins_at = ?1 AND trigger_name = ?2 AND case_id = ?3 AND cost >= ?4";
        if tx.execute(sql, params![period_of(at), trigger, from, cost])? > 0 {
            let totals = Totals {
                cost,
                ..Totals::default()
            };
            add(tx, at, &trigger, to, &totals)?;
        }
    }
    Ok(())
}
