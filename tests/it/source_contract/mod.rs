//! What every kind of source promises. Each takes part through its entries in [`examples`].
//!
//! 1. Every kind that the binary accepts has an example.
//! 2. A key that the kind does not know is refused.
//! 3. A source knows the name of its kind, and its `Debug` output holds no secret.
//! 4. It has event types, each with a description and a valid `payloadSchema`, and the events that
//!    it stores fit that schema.
//! 5. A source that takes requests refuses an unsigned or wrongly signed one, and stores nothing.
//! 6. A good request's event is on disk before the 2xx, and a repeat is stored once.
//! 7. A polled source neither loses nor repeats an event when Rouse is killed and started again.
//! 8. Its secret is in neither the log nor the store.

mod examples;

use std::collections::BTreeSet;

use rouse_gateway::Source;
use serde_json::{Value, json};

use self::examples::{Arrival, EXAMPLES, Example, SECRET, Sender, Service, WRONG_SECRET};
use crate::harness::*;

rouse_gateway::source_kinds!(Kinds { "appwrite" => Appwrite(rouse_appwrite::source::Config) });

/// A configuration with the example as the source `it`, which also has the line `extra`.
fn config(example: &Example, service: &Service, extra: &str) -> String {
    let keys = (example.keys.replace("ORIGIN", &service.origin)).replace("SECRET", SECRET);
    format!(
        "public_url = 'http://${{LISTEN}}'\n{PUBLISHER}\n[sources.it]\nkind = '{}'\n{extra}\n{keys}",
        example.kind
    )
}

/// The name and the data of each event that the log has from the source `it`.
async fn stored(site: &Site) -> Vec<(String, Value)> {
    let sql = "SELECT name, data FROM events WHERE event_id <> '' ORDER BY seq";
    let read =
        move |tx: &rouse_store::Tx<'_>| tx.query(sql, &[], |row| Ok((row.get(0)?, row.json(1)?)));
    let mut all: Vec<(String, Value)> = site.store().await.read(read).await.unwrap();
    all.retain(|(name, _)| name.starts_with("it."));
    all
}

#[tokio::test]
async fn every_kind_has_an_example() {
    let site = Site::new("[sources.it]\nkind = 'zzzzzz'");
    let error = site.run(["token", "list"]).await.failure(2);
    let (_, list) = error.split_once("expected one of ").expect(&error);
    let kinds = list.lines().next().unwrap().split('`').skip(1).step_by(2);
    let examples = EXAMPLES.iter().map(|example| example.kind);
    assert_eq!(BTreeSet::from_iter(kinds), BTreeSet::from_iter(examples));
}

#[tokio::test]
async fn an_unknown_key_is_refused() {
    let service = Service::start().await;
    for example in EXAMPLES {
        let site = Site::new(&config(example, &service, "zzzzzz = 1"));
        let error = site.run(["token", "list"]).await.failure(2);
        assert!(error.contains("unknown key"), "{}: {error}", example.kind);
    }
}

#[tokio::test]
async fn a_source_knows_its_kind_and_shows_no_secret() {
    let service = Service::start().await;
    for example in EXAMPLES {
        let file: toml::Table = toml::from_str(&config(example, &service, "")).unwrap();
        let table: Kinds = file["sources"]["it"].clone().try_into().unwrap();
        let source = Source::from(table);
        assert_eq!(source.kind(), example.kind);
        assert!(!format!("{source:?}").contains(SECRET), "{source:?}");
    }
}

#[tokio::test]
async fn each_event_is_stored_once_across_a_crash_and_fits_its_schema() {
    for example in EXAMPLES {
        if matches!(example.arrival, Arrival::Stream) {
            continue;
        }
        println!("the example of {}", example.kind);
        let service = Service::start().await;
        let mut rouse = Rouse::start(&config(example, &service, "")).await;
        match example.arrival {
            Arrival::Request(sender) => check_requests(&mut rouse, sender).await,
            Arrival::Polled => check_polling(&mut rouse, &service).await,
            Arrival::Stream => unreachable!(),
            Arrival::Clock => check_clock(&mut rouse).await,
        }
        check_event_types(&rouse).await;
        assert!(!rouse.logs().contains(SECRET));
        assert!(!rouse.stored_text().contains(SECRET));
    }
}

async fn check_requests(rouse: &mut Rouse, sender: Sender) {
    for secret in [None, Some(WRONG_SECRET)] {
        let reply = Reply::of(sender(rouse, secret)).await;
        assert_eq!(reply.status, 401, "{reply:?}");
    }
    assert_eq!(stored(rouse).await, []);

    for _ in 0..2 {
        let reply = Reply::of(sender(rouse, Some(SECRET))).await;
        rouse.kill().await;
        assert!(matches!(reply.status, 200 | 202), "{reply:?}");
        assert_eq!(stored(rouse).await.len(), 1, "{reply:?}");
        rouse.restart().await;
    }
}

async fn check_polling(rouse: &mut Rouse, service: &Service) {
    // A pass is counted before its events are stored, and the next begins after that.
    let some_passes = async |rouse: &Rouse| {
        let labels = [("source", "it"), ("reason", "ok")];
        let ended = async || rouse.counter("rouse_source_passes_total", &labels).await;
        wait_until("three passes", async || ended().await >= 3).await;
    };
    some_passes(rouse).await;
    service.add(rouse, "item-1").await;
    wait_until("an event", async || !stored(rouse).await.is_empty()).await;
    rouse.kill().await;
    service.add(rouse, "item-2").await;
    rouse.restart().await;
    some_passes(rouse).await;

    let events = stored(rouse).await;
    assert_eq!(events.len(), 2, "{events:?}");
    for ((_, data), item) in events.iter().zip(["item-1", "item-2"]) {
        assert!(data.to_string().contains(item), "{events:?}");
    }
}

async fn check_clock(rouse: &mut Rouse) {
    wait_until("a tick", async || !stored(rouse).await.is_empty()).await;
    rouse.kill().await;
    let goal = stored(rouse).await.len() + 2;
    rouse.restart().await;
    wait_until("more ticks", async || stored(rouse).await.len() >= goal).await;
    for pair in stored(rouse).await.windows(2) {
        assert_eq!(pair[1].1["previous"], pair[0].1["time"], "{pair:?}");
    }
}

pub(crate) async fn check_event_types(rouse: &Rouse) {
    let listed = rouse.mcp(TOKEN).result("events/list", json!({})).await;
    let types = listed["events"].as_array().unwrap();
    for event_type in types {
        assert!(!event_type["description"].as_str().unwrap().is_empty());
        jsonschema::validator_for(&event_type["payloadSchema"]).unwrap();
    }
    for (name, data) in stored(rouse).await {
        let event_type = types.iter().find(|it| it["name"] == name).expect(&name);
        jsonschema::validate(&event_type["payloadSchema"], &data).unwrap();
    }
}
