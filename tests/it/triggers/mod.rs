//! Triggers: from an event, through the inbox and an agent, to a saved result.

mod hooks;
mod local;
mod remote;
mod runs;

use serde_json::{Value, json};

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

/// Changes the configuration, for the next start.
fn edit(site: &Site, from: &str, to: &str) {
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
    let enough = async || Some(site.json_lines("results.jsonl")).filter(|all| all.len() >= count);
    wait_for(&format!("{count} results"), enough).await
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
