//! Polled sources and schedules.

mod config;
mod doctor;
mod edits;
pub(crate) mod github;
mod http;
mod pages;
mod previous;
mod schedule;
mod service;
mod tool;

use std::fs;

use rouse_gateway::polling::{SourceHealth, health};
use rouse_store::params;
use serde_json::Value;

use crate::harness::*;

/// Sends the owner's notices to `notices.jsonl`. It goes before any table.
pub(crate) const NOTIFY: &str =
    "notify = 'owner'\ndestinations.owner = { kind = 'file', path = 'notices.jsonl' }\n";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Event {
    pub(crate) name: String,
    pub(crate) id: String,
    pub(crate) data: Value,
}

fn example(name: &str) -> Site {
    let config = fs::read_to_string(repository("examples").join(name)).unwrap();
    Site::new(&config).env("INTERVAL", "50ms")
}

/// All that the log has from `source`, each named without the source.
pub(crate) async fn events(site: &Site, source: &str) -> Vec<Event> {
    let sql = "SELECT name, event_id, data FROM events WHERE event_id <> '' ORDER BY seq";
    let read = move |tx: &rouse_store::Tx<'_>| {
        tx.query(sql, params![], |row| {
            Ok((row.get::<String>(0)?, row.get(1)?, row.get::<String>(2)?))
        })
    };
    let rows = site.store().await.read(read).await.unwrap();
    let event = |(name, id, data): (String, String, String)| {
        Some(Event {
            name: name.strip_prefix(source)?.strip_prefix('.')?.to_owned(),
            id,
            data: serde_json::from_str(&data).unwrap(),
        })
    };
    rows.into_iter().filter_map(event).collect()
}

/// Waits for `count` whole passes that end with `reason`, beyond one that may be under way.
pub(crate) async fn passes(rouse: &Rouse, source: &str, reason: &str, count: u64) {
    let labels = [("source", source), ("reason", reason)];
    let ended = async || rouse.counter("rouse_source_passes_total", &labels).await;
    // A pass is counted before its events are stored, and the next begins after that.
    let goal = ended().await + count + 2;
    wait_until(&format!("{reason} passes"), async || ended().await >= goal).await;
}

pub(crate) async fn health_when(
    site: &Site,
    source: &str,
    holds: impl Fn(&SourceHealth) -> bool,
) -> SourceHealth {
    let store = site.store().await;
    let look = async || {
        let mut all = health(&store).await.unwrap().into_iter();
        all.find(|health| health.source == source && holds(health))
    };
    wait_for("a source's health", look).await
}

pub(crate) fn says(text: &str) -> impl Fn(&SourceHealth) -> bool {
    move |health| {
        health
            .last_error
            .as_ref()
            .is_some_and(|error| error.contains(text))
    }
}

/// What `rouse doctor` says of a source: the verdict and the detail.
pub(crate) async fn diagnosis(site: &Site, source: &str) -> (String, String) {
    let output = site.run(["doctor", "--json"]).await.stdout;
    let mut all = output
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let own = all
        .find(|it| it["subject"] == format!("source {source}"))
        .expect(&output);
    ["verdict", "detail"]
        .map(|key| own[key].as_str().unwrap().to_owned())
        .into()
}

async fn listed_by_status(site: &Site, text: &str) {
    let is_listed = async || site.run(["status"]).await.stdout.contains(text);
    wait_until(text, is_listed).await;
}

/// Waits for a notice with this reason, and gives all so far.
pub(crate) async fn notices(site: &Site, reason: &str) -> Vec<Value> {
    let look = async || {
        let all = site.json_lines("notices.jsonl");
        all.iter()
            .any(|notice| notice["reason"] == reason)
            .then_some(all)
    };
    wait_for(reason, look).await
}

pub(crate) async fn first_result(site: &Site) -> Value {
    let look = async || site.json_lines("results.jsonl").into_iter().next();
    wait_for("a result", look).await
}
