//! Counts of runs, for status pages. Any process may read them.

use std::{ops::ControlFlow, time::Duration};

use jiff::Timestamp;
use rouse_store::{Result, Row, Tx, params};
use serde::Serialize;

use crate::clock::{Millis, millis};

/// Totals for the runs that finished in one period of time.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Period {
    pub succeeded: u64,
    pub failed: u64,
    /// In US dollars.
    pub cost: f64,
    /// The longest delay between the arrival of a run's latest event and the run's start.
    pub lag: Duration,
}

/// The number of unfinished runs in each state.
#[derive(Debug, Default, Serialize)]
pub struct OpenRuns {
    pub running: u64,
    pub waiting: u64,
    pub held: u64,
}

pub fn open_runs(tx: &Tx<'_>) -> Result<OpenRuns> {
    let sql = "SELECT COUNT(*) FROM host_runs WHERE state = ?1";
    let count = |state: &str| tx.query_one(sql, params![state], |row| row.get(0));
    Ok(OpenRuns {
        running: count("running")?,
        waiting: count("waiting")?,
        held: count("held")?,
    })
}

/// The totals of `count` consecutive periods of length `step`, beginning at `start`. A time
/// counts as the multiple of 150 seconds before it.
pub fn periods(tx: &Tx<'_>, start: Timestamp, step: Duration, count: u32) -> Result<Vec<Period>> {
    let mut periods = vec![Period::default(); count as usize];
    let tally = |row: &Row<'_>| {
        if let Some(period) = periods.get_mut(row.get::<usize>(0)?) {
            let lag = row.get::<Millis>(4)?.try_into().unwrap_or(0);
            *period = Period {
                succeeded: row.get(1)?,
                failed: row.get(2)?,
                cost: row.get::<u64>(3)? as f64 / 1e6,
                lag: Duration::from_millis(lag),
            };
        }
        Ok(ControlFlow::Continue(()))
    };
    tx.for_each(
        "SELECT (begins_at - ?1) / ?2, CAST(SUM(succeeded) AS BIGINT), CAST(SUM(failed) AS BIGINT),
                CAST(SUM(cost) AS BIGINT), MAX(longest_wait)
         FROM host_run_totals WHERE begins_at >= ?1 GROUP BY 1",
        params![start.as_millisecond(), millis(step).max(1)],
        tally,
    )?;
    Ok(periods)
}
