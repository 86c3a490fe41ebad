//! Several `rouse up` on one PostgreSQL database, and the move to it.

mod cases;
mod customers;
mod deploys;
mod gateway;
mod host;
mod hosted;
mod moving;

use serde_json::Value;

use crate::{harness::*, triggers};

/// Sites that share a new store, each with `config` and the agent `script`.
fn sites<const N: usize>(script: &str, config: &str) -> Option<[Site; N]> {
    let url = test_postgres::shared()?.new_store();
    Some([(); N].map(|()| site_on(&url, script, config)))
}

fn site_on(url: &str, script: &str, config: &str) -> Site {
    let site = Site::on(Some(url.to_owned()));
    site.configure(config);
    site.write("agent.sh", script);
    site
}

/// Starts both replicas. The first holds every lease, except those of half of the shards.
async fn up([first, second]: [Site; 2]) -> [Rouse; 2] {
    let first = first.up().await;
    let store = first.store().await;
    let sql = "SELECT COUNT(*) FROM host_triggers WHERE 'trigger ' || name NOT IN (SELECT name FROM leases)";
    let unheld = async || {
        store
            .read(|tx| tx.query_one(sql, &[], |row| row.get::<u64>(0)))
            .await
    };
    wait_until("the leases", async || unheld().await.unwrap() == 0).await;
    [first, second.up().await]
}

/// Waits for at least `count` results at whichever replicas, and gives all so far.
async fn results(replicas: &[Rouse], count: usize) -> Vec<Value> {
    let enough = async || {
        let lines = replicas
            .iter()
            .flat_map(|it| it.json_lines("results.jsonl"));
        let results = Vec::from_iter(lines.filter(|line| line["status"] != "notice"));
        (results.len() >= count).then_some(results)
    };
    wait_for(&format!("{count} results"), enough).await
}

async fn result_ids(replicas: &[Rouse], count: usize) -> Vec<String> {
    let results = results(replicas, count).await;
    let mut ids = Vec::from_iter(
        results
            .iter()
            .map(|it| it["eventId"].as_str().unwrap().to_owned()),
    );
    ids.sort();
    ids
}

/// Counts the rows of a table. `rows` is the table's name, with an optional condition.
async fn count(site: &Site, rows: &str) -> u64 {
    let (store, sql) = (site.store().await, format!("SELECT COUNT(*) FROM {rows}"));
    let count = store.read(move |tx| tx.query_one(&sql, &[], |row| row.get(0)));
    count.await.unwrap()
}
