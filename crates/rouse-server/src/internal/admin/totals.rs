//! Summaries of the log. No query here gets slower as the log grows.

use std::ops::ControlFlow;
use std::time::Duration;

use jiff::Timestamp;
use rouse_store::{Result, Row, Tx, params};
use serde::Serialize;

use crate::Settings;
use crate::clock::WallTime;
use crate::log::database::events::{bounds, last_before};

/// No sender is refused below 90 percent.
const WARN_AT_PERCENT: u128 = 70;

/// How much the log holds.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LogTotals {
    pub events: u64,
    pub bytes: u64,
    pub last_hour: u64,
    pub latest_at: Option<Timestamp>,
}

/// What happened in one step of a chart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Period {
    pub events: u64,
    pub failed_attempts: u64,
    /// The age of the oldest event at which an attempt failed.
    pub lag: Duration,
}

pub fn log_totals(tx: &Tx<'_>, now: Timestamp) -> Result<LogTotals> {
    let log = bounds(tx)?;
    let hour_ago = WallTime(now.as_millisecond()).minus(Duration::from_secs(3600));
    Ok(LogTotals {
        events: count_events(tx, log.floor.seq, log.head.seq)?,
        bytes: log.size,
        last_hour: count_events(tx, last_before(tx, hour_ago)?.seq, log.head.seq)?,
        latest_at: (log.head.seq > 0).then(|| log.head.at.timestamp()),
    })
}

/// The bytes of all events, which count against `limits.log_size`.
pub fn log_size(tx: &Tx<'_>) -> Result<u64> {
    Ok(bounds(tx)?.size)
}

/// A warning for the owner, if a log of this size is getting full.
pub fn log_warning(bytes: u64, settings: &Settings) -> Option<String> {
    let percent = u128::from(bytes) * 100 / u128::from(settings.max_log_bytes.max(1));
    (percent >= WARN_AT_PERCENT && !settings.drop_oldest).then(|| {
        format!(
            "The event log is {percent}% full. From about 90%, the senders who hold the most of it \
             are refused. Raise `limits.log_size`, or shorten `retention`."
        )
    })
}

/// Event numbers are consecutive, so the count is their difference, less gap markers and erased events.
fn count_events(tx: &Tx<'_>, after: u64, last: u64) -> Result<u64> {
    let sql = "SELECT COUNT(*) FROM events WHERE event_id = '' AND seq > ?1 AND seq <= ?2";
    let marks: u64 = tx.query_one(sql, params![after, last], |row| row.get(0))?;
    Ok(last - after - marks)
}

/// The number of the newest event, of the type `name` if one is given, and when it was stored.
pub fn newest(tx: &Tx<'_>, name: Option<&str>) -> Result<Option<(u64, Timestamp)>> {
    // Two queries, so that each can use its index.
    let of_type = name.map_or("?1 IS NULL", |_| "name = ?1");
    let sql = format!(
        "SELECT seq, stored_at FROM events
         WHERE {of_type} AND event_id <> '' ORDER BY seq DESC LIMIT 1"
    );
    tx.query_opt(&sql, params![name], |row| {
        Ok((row.get(0)?, WallTime(row.get(1)?).timestamp()))
    })
}

/// When the newest event with one of `names` was stored.
pub fn latest_of(tx: &Tx<'_>, names: &[String]) -> Result<Option<Timestamp>> {
    names.iter().try_fold(None, |latest, name| {
        Ok(latest.max(newest(tx, Some(name))?.map(|(_, stored_at)| stored_at)))
    })
}

/// What happened in each of `count` periods of `step`, of which the first begins at `start`.
pub fn periods(tx: &Tx<'_>, start: Timestamp, step: Duration, count: u32) -> Result<Vec<Period>> {
    let start = WallTime(start.as_millisecond());
    let mut periods = Vec::new();
    let mut passed = last_before(tx, start)?.seq;
    for period in 1..=count {
        let last = last_before(tx, start.plus(step * period))?.seq;
        periods.push(Period {
            events: count_events(tx, std::mem::replace(&mut passed, last), last)?,
            ..Period::default()
        });
    }
    let tally = |row: &Row<'_>| {
        if let Some(period) = periods.get_mut(row.get::<usize>(0)?) {
            period.failed_attempts = row.get(1)?;
            let lag = row.get::<Option<i64>>(2)?.unwrap_or(0);
            period.lag = Duration::from_millis(lag.try_into().unwrap_or(0));
        }
        Ok(ControlFlow::Continue(()))
    };
    tx.for_each(
        "SELECT (failed_at - ?1) / ?2, COUNT(*), MAX(failed_at - stored_at)
         FROM failed_attempts LEFT JOIN events USING (seq) WHERE failed_at >= ?1 GROUP BY 1",
        params![start.0, step.as_millis().max(1) as u64],
        tally,
    )?;
    Ok(periods)
}
