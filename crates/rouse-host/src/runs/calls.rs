//! Acts on the verdicts of one trigger: makes approved calls, and wakes the cases that wait for them.

use std::{sync::Arc, time::Duration};

use rouse_store::{Result, params};
use tokio::time::sleep;

use super::{Runner, runner::LONGEST_SLEEP};
use crate::{
    cases::calls::{self, Untold},
    clock::Millis,
    retry::retry_forever,
};

/// How soon an approved call is tried again while its server is down.
const SERVER_RECHECK: Millis = 10_000;

impl Runner {
    /// Follows the store while the trigger may have calls. A call that is being made goes on if this is dropped.
    pub(super) async fn serve_calls(&self) {
        let db = &self.context.db;
        let mut changes = db.store.changes();
        loop {
            changes.mark_unchanged();
            if !retry_forever("look for calls", || self.may_have_calls()).await {
                return;
            }
            let until = retry_forever("act on a verdict", || self.act_on_verdicts()).await;
            let pause = until.map_or(0, |until| (until - db.now()).clamp(0, LONGEST_SLEEP));
            tokio::select! {
                Ok(()) = changes.changed() => {}
                () = sleep(Duration::from_millis(pause.unsigned_abs())), if until.is_some() => {}
                else => return,
            }
        }
    }

    /// Without `ask`, only a run under earlier terms can have left a call, or may yet make one.
    async fn may_have_calls(&self) -> Result<bool> {
        if !self.agreement.terms.ask.is_empty() {
            return Ok(true);
        }
        let trigger = self.agreement.name.clone();
        let sql = "SELECT 1 FROM host_attempts WHERE trigger_name = ?1 AND finished_at IS NULL";
        let read = self.context.db.store.read(move |tx| {
            let attempt = tx.query_opt(sql, params![trigger], |_| Ok(()))?;
            Ok(attempt.is_some() || !calls::untold(tx, &trigger)?.is_empty())
        });
        read.await
    }

    /// Returns when to look again, even if the store does not change.
    async fn act_on_verdicts(&self) -> Result<Option<Millis>> {
        let (db, trigger) = (&self.context.db, self.agreement.name.clone());
        let untold = db.store.read(move |tx| calls::untold(tx, &trigger)).await?;
        let now = db.now();
        let is_over = |it: &Untold| it.is_for_inbox || it.lapses_at.is_some_and(|at| at <= now);
        if untold.iter().any(is_over) {
            let trigger = self.agreement.name.clone();
            (db.write(move |tx, now| calls::advance(tx, now, &trigger))).await?;
            return Ok(Some(now));
        }
        let mut times = Vec::from_iter(untold.iter().filter_map(|it| it.lapses_at));
        for Untold { id, .. } in untold.into_iter().filter(|it| it.is_due) {
            // The context holds the trigger's lease until the outcome is stored.
            let context = Arc::clone(&self.context);
            let make = async move { context.tools(None).make_approved(&id, &context.abort).await };
            if !self.context.tasks.spawn(make).await.unwrap_or(Ok(false))? {
                times.push(db.now() + SERVER_RECHECK);
            }
        }
        Ok(times.into_iter().min())
    }
}
