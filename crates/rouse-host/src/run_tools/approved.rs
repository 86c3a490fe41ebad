//! Makes the calls that the owner has approved, whether or not a run still waits for them.

use std::time::Duration;

use metrics::counter;
use rouse_connect::{Tool, is_read_only};
use rouse_store::Result;
use tokio_util::sync::CancellationToken;

use super::{RunTools, shorten::shorten};
use crate::{
    cases::calls::{self, CallOutcome, ExactCall},
    retry::retry_forever,
};

/// The most bytes of a result's text that are stored.
const LONGEST_RESULT: usize = 400_000;

/// How long a call that `abort` has cut short waits for a store that fails.
const LAST_WRITE: Duration = Duration::from_secs(3);

impl RunTools {
    /// Makes an approved call, unless it has been made. Returns false if it is to be tried again
    /// later, since its server is down. The caller must not drop this future.
    pub(crate) async fn make_approved(&self, id: &str, abort: &CancellationToken) -> Result<bool> {
        let (db, key) = (&self.db, id.to_owned());
        let call = db.store.read(move |tx| calls::exact_call(tx, &key)).await?;
        let (key, found) = (
            id.to_owned(),
            abort.run_until_cancelled(self.find(&call)).await,
        );
        let tool = match found.flatten() {
            None => return Ok(false),
            Some(Ok(tool)) => tool,
            Some(Err(reason)) => {
                let give_up = db.write(move |tx, now| calls::give_up(tx, now, &key, reason));
                return give_up.await.map(|()| true);
            }
        };
        let writes = !is_read_only(&tool);
        let outcome = match db
            .write(move |tx, now| calls::claim(tx, now, &key, writes))
            .await
        {
            Ok(false) => return Ok(false),
            Ok(true) => self.make(call, &tool, abort).await,
            // A commit that was reported as failed may have gone through. If it has not, nothing is
            // recorded below, and the call is tried again.
            Err(error) => {
                CallOutcome::Unknown(format!("the store failed before the call: {error}"))
            }
        };
        let finish = || {
            let (id, outcome) = (id.to_owned(), outcome.clone());
            db.write(move |tx, now| calls::finish(tx, now, &id, &outcome))
        };
        let give_up = async {
            abort.cancelled().await;
            tokio::time::sleep(LAST_WRITE).await;
        };
        tokio::select! {
            () = retry_forever("record an approved call", finish) => {}
            () = give_up => {}
        }
        Ok(true)
    }

    /// The tool that the owner was shown, or why it is gone. `None` while its server is down.
    async fn find(&self, call: &ExactCall) -> Option<Result<Tool, &'static str>> {
        let tools = self.pool.tools(&call.server).await;
        let server = &call.server;
        let tools = tools.inspect_err(|error| {
            tracing::warn!(%server, "an approved call waits for its server: {error}");
        });
        let tool = tools.ok()?.into_iter().find(|tool| tool.name == call.tool);
        if self.pool.fingerprints().get(server) != call.fingerprint.as_ref() {
            return Some(Err("another server has taken the name of its server"));
        }
        Some(tool.ok_or("its server no longer offers the tool"))
    }

    async fn make(&self, call: ExactCall, tool: &Tool, abort: &CancellationToken) -> CallOutcome {
        let made = self.pool.call(&call.server, tool, call.arguments);
        let outcome = match abort.run_until_cancelled(made).await {
            Some(Ok(result)) => CallOutcome::Answered(shorten(result, LONGEST_RESULT)),
            Some(Err(error)) => CallOutcome::Unknown(error.to_string()),
            None => CallOutcome::Unknown("Rouse was stopped during the call".into()),
        };
        counter!("rouse_calls_approved_total", "reason" => outcome.word()).increment(1);
        outcome
    }
}
