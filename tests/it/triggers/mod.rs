//! Triggers: from an event, through the inbox and an agent, to a saved result.

mod commands;
mod digests;
mod edits;
mod forwarding;
mod gate;
mod hooks;
mod in_effect;
mod instructions;
mod local;
mod next_attempt;
mod reload;
mod remote;
mod retries;
mod run_now;
mod runs;
mod sdk;
mod trial;

use serde_json::{Value, json};

pub(crate) use self::remote::listen_to;
use crate::harness::*;

/// Notes its run's id in `runs.txt`, and answers with its prompt.
pub(crate) const ECHO: &str = r#"echo "$ROUSE_RUN_ID" >> runs.txt; cat"#;

/// A site whose trigger `orders` gives each `order.paid` to `script`, and saves the results.
/// `rest` follows that trigger's table, so it may start with more of its keys.
pub(crate) fn site(script: &str, rest: &str) -> Site {
    let site = Site::new(&config(rest));
    site.write("agent.sh", script);
    site
}

pub(crate) fn config(rest: &str) -> String {
    format!(
        r#"
        public_url = "http://${{LISTEN}}"
        {PUBLISHER}
        [agents.script]
        command = ["sh", "agent.sh"]
        workdir = "."
        repeatable = true

        [destinations.results]
        kind = "file"
        path = "results.jsonl"

        [triggers.orders]
        event   = "order.paid"
        agent   = "script"
        deliver = "results"
        {rest}
        "#
    )
}

/// Changes the configuration.
pub(crate) fn edit(site: &Site, from: &str, to: &str) {
    let text = site.read("rouse.toml");
    assert!(text.contains(from), "no {from:?} in {text}");
    site.write("rouse.toml", text.replace(from, to));
}

pub(crate) fn order(id: &str) -> Value {
    json!({ "name": "order.paid", "eventId": id, "data": { "shop": "acme" } })
}

pub(crate) async fn publish(rouse: &Rouse, ids: &[&str]) {
    let orders = ids.iter().map(|id| order(id)).collect();
    assert_eq!(rouse.publish(TOKEN, orders).await.status, 202);
}

/// Waits for at least `count` results, and gives all so far.
pub(crate) async fn results(site: &Site, count: usize) -> Vec<Value> {
    let enough = async || {
        let mut lines = site.json_lines("results.jsonl");
        lines.retain(|line| line["status"] != "notice");
        (lines.len() >= count).then_some(lines)
    };
    wait_for(&format!("{count} results"), enough).await
}

/// Waits for a notice among the results, and gives its text.
async fn notice(site: &Site, reason: &str) -> String {
    notices(site, reason).await.remove(0)
}

/// `rouse trigger WORDS`.
async fn trigger(site: &Site, words: &str) -> Finished {
    site.run(["trigger"].into_iter().chain(words.split(' ')))
        .await
}

async fn shown(site: &Site, name: &str) -> Value {
    let show = trigger(site, &format!("show {name} --json")).await;
    serde_json::from_str(&show.success()).unwrap()
}

/// Waits until `rouse up` has counted `count` reloads with this outcome.
async fn reloads(rouse: &Rouse, outcome: &str, count: u64) {
    let labels = [("outcome", outcome)];
    let reached = async || rouse.counter("rouse_reloads_total", &labels).await >= count;
    wait_until(&format!("{count} reloads {outcome}"), reached).await;
}

/// Waits until the gateway of `site` holds this many webhook subscriptions.
async fn subscriptions(site: &Site, count: usize) {
    let list = async || site.run(["subscription", "list", "--json"]).await.success();
    let what = format!("{count} subscriptions");
    // One that has lapsed stays listed.
    let is_live = |line: &&str| !line.contains(r#""health":"ended""#);
    let live = async || list().await.lines().filter(is_live).count();
    wait_until(&what, async || live().await == count).await;
}

/// Asserts that exactly these events get a result, each one once.
pub(crate) async fn assert_results(site: &Site, expected: &[&str]) {
    let results = results(site, expected.len()).await;
    let mut ids = Vec::from_iter(results.iter().map(|line| line["eventId"].as_str().unwrap()));
    ids.sort_unstable();
    assert_eq!(ids, expected);
}

/// The id of each run that [`ECHO`] has started.
pub(crate) fn runs(site: &Site) -> Vec<String> {
    site.read("runs.txt").lines().map(str::to_owned).collect()
}

/// Waits for a notice with this reason, and gives the text of all such so far.
pub(crate) async fn notices(site: &Site, reason: &str) -> Vec<String> {
    let told = async || {
        let lines = site.json_lines("results.jsonl").into_iter();
        let told = lines.filter(|line| line["reason"] == reason);
        Some(Vec::from_iter(
            told.map(|line| line["notice"].as_str().unwrap().to_owned()),
        ))
        .filter(|all| !all.is_empty())
    };
    wait_for(&format!("a notice of {reason}"), told).await
}

/// What `rouse run list` or `rouse run events` prints.
pub(crate) async fn listed(site: &Site, what: &str) -> Vec<Value> {
    let lines = site.run(["run", what, "--json"]).await.success();
    Vec::from_iter(
        lines
            .lines()
            .map(|line| serde_json::from_str(line).unwrap()),
    )
}

/// Waits for a run to be in this state, and gives its id.
pub(crate) async fn run_in_state(site: &Site, state: &str) -> String {
    let found = async || {
        let mut runs = listed(site, "list").await.into_iter();
        Some(
            runs.find(|run| run["state"] == state)?["id"]
                .as_str()?
                .to_owned(),
        )
    };
    wait_for(&format!("a run to be {state}"), found).await
}
