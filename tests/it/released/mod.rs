//! What a released version stored opens whole.
//!
//! `format-20` has SQL dumps of two stores and a backup, which the release of that format wrote
//! under the `rouse.toml` beside them. `clients.json` has what their clients hold. Each store has:
//!
//! - the event `done`, which was run and delivered;
//! - the event `owed`, whose result and webhook have yet to get through;
//! - the event `unread`, for a trigger that is paused;
//! - a token, an agent's token with a grant, and a connection with an encrypted secret.

mod running;
mod upgrade;

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use crate::{harness::*, triggers::listed};

const KEY: &str = "the-key-of-the-released-store-0123456789";
const CALLBACK: &str = "http://127.0.0.1:17499/hook";

fn fixture(name: &str) -> String {
    fs::read_to_string(repository("tests/it/released/format-20").join(name)).unwrap()
}

fn dump(name: &str, receiver: &Receiver) -> String {
    fixture(name).replace(CALLBACK, &receiver.url())
}

fn site(store_url: Option<String>) -> Site {
    let site = Site::on(store_url).env("ROUSE_SECRET_KEY", KEY);
    site.configure(&fixture("rouse.toml"));
    site.write("out/results.jsonl", "");
    site
}

fn write_database(site: &Site, name: &str, sql: &str) {
    site.write(name, "");
    let database = rusqlite::Connection::open(site.path(name)).unwrap();
    let script = format!("PRAGMA foreign_keys = OFF; BEGIN; {sql} COMMIT");
    database.execute_batch(&script).unwrap();
}

async fn assert_whole(site: Site, receiver: &Receiver, clients: &str) {
    let clients = &fixture("clients.json").parse::<Value>().unwrap()[clients];
    let rouse = site.up().await;
    let run = async |words: &str| rouse.run(words.split(' ')).await.success();

    let poll = json!({ "name": "order.paid", "cursor": clients["cursor"] });
    let reader = rouse.mcp(clients["reader"].as_str().unwrap());
    let page = reader.result("events/poll", poll).await;
    assert_ne!(page["truncated"], true);
    assert_eq!(page["events"].as_array().unwrap().len(), 2);
    assert_eq!(page["events"][0]["data"]["total"].to_string(), "12.50");

    let order = |id| json!({ "name": "order.paid", "eventId": id, "data": { "shop": "acme" } });
    let orders = json!([order("owed"), order("new")]);
    assert_eq!(rouse.publish(TOKEN, orders).await.status, 202);
    run("trigger resume orders").await;
    run("trigger resume paused").await;
    let sorted = |mut ids: Vec<String>| {
        ids.sort();
        ids
    };
    let id = |message: Value| Some(message["eventId"].as_str()?.to_owned());
    // After a restore there is a `gap` among them.
    let posted = wait_for("two webhooks", async || {
        let posts = receiver.deliveries().into_iter();
        Some(Vec::from_iter(posts.filter_map(|post| id(post.json())))).filter(|it| it.len() >= 2)
    });
    assert_eq!(sorted(posted.await), ["new", "owed"]);
    let results = wait_for("three results", async || {
        let mut lines = rouse.json_lines("out/results.jsonl");
        lines.retain(|line| line["status"] != "notice");
        (lines.len() >= 3).then(|| lines.into_iter().filter_map(id).collect())
    });
    assert_eq!(sorted(results.await), ["new", "owed", "unread"]);
    let runs = listed(&rouse, "list").await;
    assert_eq!(runs.len(), 4);
    for old in &runs {
        run(&format!("run show {}", old["id"].as_str().unwrap())).await;
    }
    assert!(run("why done").await.contains("orders"));
    run("status").await;

    let Some(peers) = peers() else { return };
    symlink(peers.path("keyed-server.js"), rouse.path("keyed.js")).unwrap();
    rouse.write("key.txt", "a-stored-secret");
    let agent_url = format!("http://{}/agent", rouse.console.address());
    let agent = Mcp::new(agent_url, clients["assistant"].as_str().unwrap());
    let arguments = json!({ "name": "keyed/show_folder" });
    let call = json!({ "name": "tool_call", "arguments": arguments });
    let called = agent.result("tools/call", call).await;
    assert_eq!(called["content"][0]["text"], "none", "{called}");
}

#[tokio::test]
async fn an_sqlite_store_of_format_20() {
    let (site, receiver) = (site(None), Receiver::start().await);
    write_database(&site, "data/rouse.db", &dump("sqlite.sql", &receiver));
    assert_whole(site, &receiver, "sqlite").await;
}

#[tokio::test]
async fn a_postgres_store_of_format_20() {
    let Some(server) = test_postgres::shared() else {
        return;
    };
    let (url, receiver) = (server.new_store(), Receiver::start().await);
    server.sql(&url, &dump("postgres.sql", &receiver)).unwrap();
    assert_whole(site(Some(url)), &receiver, "postgres").await;
}

#[tokio::test]
async fn a_backup_of_format_20_on_either_store() {
    let postgres = test_postgres::shared().map(|server| Some(server.new_store()));
    for store_url in [None].into_iter().chain(postgres) {
        let (site, receiver) = (site(store_url), Receiver::start().await);
        write_database(&site, "backup.db", &dump("backup.sql", &receiver));
        site.run(["restore", "backup.db"]).await.success();
        assert_whole(site, &receiver, "sqlite").await;
    }
}
