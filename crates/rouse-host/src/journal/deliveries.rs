//! Each destination's queue of results.

use std::ops::ControlFlow;

use rouse_store::{Error, Result, params};

use super::Journal;
use crate::report::Report;

/// A destination gets results until they add up to this many bytes.
const BATCH_BYTES: usize = 1 << 20;

impl Journal {
    /// The results at the front of a destination's queue.
    pub(crate) async fn undelivered(&self, destination: &str) -> Result<Vec<Report>> {
        let destination = destination.to_owned();
        let read = self.store.read(move |tx| {
            let (mut reports, mut bytes) = (Vec::new(), 0);
            tx.for_each(
                "SELECT result FROM host_deliveries JOIN host_runs ON id = run_id
                 WHERE destination = ?1 ORDER BY host_deliveries.position",
                params![destination],
                |row| {
                    let result: String = row.get(0)?;
                    reports.push(serde_json::from_str(&result).map_err(Error::corrupt)?);
                    bytes += result.len();
                    Ok(match bytes {
                        ..BATCH_BYTES => ControlFlow::Continue(()),
                        _ => ControlFlow::Break(()),
                    })
                },
            )?;
            Ok(reports)
        });
        read.await
    }

    pub(crate) async fn mark_delivered(&self, destination: &str, run_ids: &[String]) -> Result<()> {
        let (destination, run_ids) = (destination.to_owned(), run_ids.to_vec());
        let sql = "DELETE FROM host_deliveries WHERE run_id = ?1 AND destination = ?2";
        self.write(move |tx, _| {
            let delete = |id| tx.execute(sql, params![id, destination]).map(drop);
            run_ids.into_iter().try_for_each(delete)
        })
        .await
    }

    /// Every destination, past or present, that results wait for, and how many.
    pub(crate) async fn queues(&self) -> Result<Vec<(String, u64)>> {
        self.counts("SELECT destination, COUNT(*) FROM host_deliveries GROUP BY destination")
            .await
    }
}
