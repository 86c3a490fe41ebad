//! The figures behind the charts. Nothing is sampled: they are counted from what the store keeps.

use std::time::Duration;

use jiff::Timestamp;
use rouse_host::runs::statistics;
use rouse_server::internal::admin;
use rouse_store::Error;
use serde::Serialize;

use crate::{error::Result, ops::App};

const BUCKETS: u32 = 24;
const MOST_HOURS: u64 = 366 * 24;

/// The figures of one bar of a chart.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Bucket {
    pub start: Timestamp,
    pub events: u64,
    pub failed_runs: u64,
    /// Of webhooks.
    pub failed_attempts: u64,
    /// The longest wait of an event for its run, or the greatest age at a failed attempt.
    pub lag_seconds: f64,
    pub runs: u64,
    /// In US dollars.
    pub cost: f64,
}

impl App {
    /// Oldest first. The last bucket holds the present, and the others' edges stay where they are
    /// from one call to the next.
    pub async fn activity(&self, hours: u64) -> Result<Vec<Bucket>> {
        let seconds = (Duration::from_hours(hours.clamp(1, MOST_HOURS)) / BUCKETS).as_secs();
        let (step, width) = (Duration::from_secs(seconds), seconds as i64);
        let first = Timestamp::now().as_second() / width + 1 - i64::from(BUCKETS);
        let start = Timestamp::from_second(first * width).map_err(Error::corrupt)?;
        let read = self.store.read(move |tx| {
            let log = admin::periods(tx, start, step, BUCKETS)?;
            let host = statistics::periods(tx, start, step, BUCKETS)?;
            Ok(log.into_iter().zip(host))
        });
        let bucket = |(index, (log, host)): (u32, (admin::Period, statistics::Period))| Bucket {
            start: start + step * index,
            events: log.events,
            failed_runs: host.failed,
            failed_attempts: log.failed_attempts,
            lag_seconds: log.lag.max(host.lag).as_secs_f64(),
            runs: host.succeeded + host.failed,
            cost: host.cost,
        };
        Ok((0..).zip(read.await?).map(bucket).collect())
    }
}
