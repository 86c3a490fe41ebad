//! One replica at a time acts for a trigger. Its lease lasts while its task or any of its runs do.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use metrics::counter;
use parking_lot::Mutex;
use rouse_store::Rank;

use super::{Services, trigger_task::TriggerTask};
use crate::{retry::retry_forever, runs::RunContext};

/// For each trigger whose lease this replica holds, the context that holds it. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct TriggerLeases(Arc<Mutex<BTreeMap<String, Weak<RunContext>>>>);

impl TriggerLeases {
    pub(crate) fn get(&self, trigger: &str) -> Option<Arc<RunContext>> {
        self.0.lock().get(trigger)?.upgrade()
    }

    fn insert(&self, trigger: &str, context: &Arc<RunContext>) {
        let mut all = self.0.lock();
        // Only now and then, so that a start with many triggers is not quadratic.
        if all.len().is_power_of_two() {
            all.retain(|_, context| context.strong_count() > 0);
        }
        all.insert(trigger.into(), Arc::downgrade(context));
    }
}

impl TriggerTask {
    /// Waits for the trigger's lease. Returns a copy of this task whose writes check the lease, and
    /// which can be retired separately.
    pub(super) async fn take_over(&self) -> Self {
        let runs = match self.current_lease() {
            Some(runs) => runs,
            None => self.new_lease().await,
        };
        Self {
            services: Arc::new(Services {
                runs,
                ..Services::clone(&self.services)
            }),
            name: self.name.clone(),
            channels: Arc::clone(&self.channels),
            retire: self.retire.child_token(),
        }
    }

    /// The lease that this replica still holds, through runs that an earlier task started.
    fn current_lease(&self) -> Option<Arc<RunContext>> {
        let may_hold = self.services.runs.db.store.peers().rank() != Rank::Superseded;
        let runs = self.services.leases.get(&self.name)?;
        (may_hold && !runs.lease()?.lost().is_cancelled()).then_some(runs)
    }

    async fn new_lease(&self) -> Arc<RunContext> {
        let (store, name) = (&self.services.runs.db.store, &self.name);
        loop {
            let lease = store.lease(&format!("trigger {name}")).await;
            let lost = lease.lost().clone();
            let runs = self.services.runs.under(lease);
            // With SQLite, the host recovered every trigger's runs when it started.
            if store.is_shared() {
                let recover = retry_forever("take over a trigger", || runs.db.recover(Some(name)));
                let Some(runs) = lost.run_until_cancelled(recover).await else {
                    continue;
                };
                report_interrupted(runs);
            }
            self.services.leases.insert(name, &runs);
            return runs;
        }
    }
}

pub(crate) fn report_interrupted(runs: Vec<String>) {
    for run in runs {
        counter!("rouse_runs_interrupted_total", "reason" => "crash").increment(1);
        tracing::warn!(%run, "Rouse ended during this run, so it will start again");
    }
}
