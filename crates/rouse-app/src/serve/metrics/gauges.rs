//! Gauges, which are read from the store when someone asks, so that an idle Rouse does nothing.

use std::{
    collections::BTreeSet,
    sync::OnceLock,
    time::{Duration, Instant},
};

use metrics::gauge;
use tokio::sync::Mutex;

use crate::{
    App,
    ops::{
        costs::{self, Costs},
        status::Status,
    },
};

/// `/metrics` has no sign-in, so values are cached to keep a flood of requests off the store.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// Refreshes the gauges from the store's totals.
#[derive(Default)]
pub(super) struct Gauges {
    pub(super) app: OnceLock<App>,
    read_at: Mutex<Option<Instant>>,
    /// The triggers that have cost gauges, which must fall to 0 on a new day.
    with_costs: Mutex<BTreeSet<String>>,
}

impl Gauges {
    pub(super) async fn refresh(&self) {
        let mut read_at = self.read_at.lock().await;
        let is_stale = read_at.is_none_or(|at| at.elapsed() >= FRESH_FOR);
        if let Some(app) = self.app.get().filter(|_| is_stale) {
            let totals = app.totals().await;
            let costs = costs::today(app.store()).await;
            gauge!("rouse_store_readable").set(u8::from(totals.is_ok() && costs.is_ok()));
            totals.iter().for_each(set);
            if let Ok(costs) = costs {
                set_costs(&costs, &mut *self.with_costs.lock().await);
            }
            *read_at = Some(Instant::now());
        }
    }
}

fn set(status: &Status) {
    let (log, subscriptions, triggers) = (&status.log, &status.subscriptions, &status.triggers);
    let (runs, results) = (&status.runs, &status.results);
    for (name, value) in [
        ("rouse_log_events", log.events),
        ("rouse_log_bytes", log.bytes),
        ("rouse_webhook_lag_seconds", subscriptions.lag_seconds),
        ("rouse_webhook_events_replayable", subscriptions.given_up),
        ("rouse_inbox_events", triggers.waiting_events),
        ("rouse_inbox_lag_seconds", triggers.lag_seconds),
    ] {
        gauge!(name).set(value as f64);
    }
    let well = (subscriptions.total).saturating_sub(subscriptions.behind + subscriptions.failing);
    for (name, state, value) in [
        ("rouse_subscriptions", "ok", well),
        ("rouse_subscriptions", "behind", subscriptions.behind),
        ("rouse_subscriptions", "failing", subscriptions.failing),
        ("rouse_triggers", "on", triggers.on - triggers.failing),
        ("rouse_triggers", "failing", triggers.failing),
        ("rouse_triggers", "paused", triggers.paused),
        ("rouse_triggers", "ended", triggers.ended),
        ("rouse_runs", "running", runs.open.running),
        ("rouse_runs", "waiting", runs.open.waiting),
        ("rouse_runs", "held", runs.open.held),
        ("rouse_results", "waiting", results.waiting),
        ("rouse_results", "refused", results.refused),
    ] {
        gauge!(name, "state" => state).set(value as f64);
    }
    gauge!("rouse_runs_last_day_cost_dollars").set(runs.cost_last_day);
}

/// A case is no label, since there is no limit to their number and their keys come from events.
fn set_costs(today: &Costs, names: &mut BTreeSet<String>) {
    names.extend(today.triggers.iter().map(|it| it.name.clone()));
    for name in &*names {
        let own = today.triggers.iter().find(|it| it.name == *name);
        let (total, highest) = own
            .map(|it| (it.total, it.highest_case))
            .unwrap_or_default();
        let labels = [("trigger", name.clone())];
        gauge!("rouse_trigger_cost_today_dollars", &labels).set(total.dollars());
        gauge!("rouse_highest_case_cost_today_dollars", &labels).set(highest.dollars());
    }
}
