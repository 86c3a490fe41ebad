//! The sources that follow a mailbox, a feed, a folder, a queue or a database, and those of alerts.

mod alerts;
mod cloudevents;
mod contract;
#[cfg(feature = "feeds")]
mod feeds;
mod files;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "mail")]
mod mail;
#[cfg(feature = "nats")]
mod nats;
mod postgres;

use std::ops::Range;

use rouse_gateway::diagnostics;
use serde_json::{Value, json};

use self::contract::Peer;
use crate::{
    examples::example,
    harness::*,
    polled::{Event, NOTIFY, diagnosis, events, first_result, health_when, notices, passes, says},
};

/// The password or token of every server here.
const SECRET: &str = "streams-secret-0123456789abcdef";

/// A configuration whose source `it` has these keys, which other tables may follow.
fn config(keys: &str) -> String {
    format!("{NOTIFY}{PUBLISHER}\n[sources.it]\n{keys}")
}

/// Starts Rouse, and waits until the source has its first position.
async fn start(keys: &str) -> Rouse {
    let rouse = Rouse::start(&config(keys)).await;
    ready(&rouse, "it").await;
    rouse
}

async fn ready(site: &Site, source: &str) {
    health_when(site, source, |it| it.last_success.is_some()).await;
}

/// Waits for at least `count` events of the source `it`, and gives all so far.
async fn arrived(site: &Site, count: usize) -> Vec<Event> {
    let enough = async || Some(events(site, "it").await).filter(|all| all.len() >= count);
    wait_for(&format!("{count} events"), enough).await
}

fn field(events: &[Event], name: &str) -> Value {
    events
        .iter()
        .map(|event| event.data[name].clone())
        .collect()
}

async fn gap_marks(site: &Site) -> u64 {
    let sql = "SELECT COUNT(*) FROM events WHERE event_id = ''";
    let store = site.store().await;
    store
        .read(|tx| tx.query_one(sql, &[], |row| row.get(0)))
        .await
        .unwrap()
}

/// Waits until the owner is told of a gap in these words, and checks that subscribers are too.
async fn expect_gap(site: &Site, words: &str) {
    let says_it =
        |it: &Value| it["reason"] == "source_gap" && it["notice"].as_str().unwrap().contains(words);
    wait_until(words, async || {
        site.json_lines("notices.jsonl").iter().any(says_it)
    })
    .await;
    assert!(gap_marks(site).await > 0);
}

/// Waits until `rouse doctor` would say, in these words, that a message made no event.
async fn expect_passed_over(site: &Site, words: &str) {
    let store = site.store().await;
    let is_recorded = async || {
        diagnostics::recent(&store)
            .await
            .unwrap()
            .iter()
            .any(|it| it.message.contains(words))
    };
    wait_until(words, is_recorded).await;
}

/// A folder with `ca.pem`, and with `own.pem` and `own.key`, which that CA issued for loopback.
#[cfg(any(feature = "kafka", feature = "mail", feature = "nats"))]
fn certificates() -> tempfile::TempDir {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(DnType::CommonName, "Test CA");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let (key, own) = (
        KeyPair::generate().unwrap(),
        CertificateParams::new(["127.0.0.1".to_owned()]),
    );
    let own = own.unwrap().signed_by(&key, &authority).unwrap();
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("ca.pem", authority.pem()),
        ("own.pem", own.pem()),
        ("own.key", key.serialize_pem()),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

#[tokio::test]
#[cfg(not(feature = "nats"))]
async fn a_build_that_lacks_a_kind_says_how_to_get_it() {
    let site = Site::new("[sources.bus]\nkind = 'nats'");
    let error = site.run(["up"]).await.failure(2);
    assert!(error.contains("--features nats"), "{error}");
}

#[tokio::test]
async fn a_trigger_is_tested_on_a_sample_before_its_source_has_had_an_event() {
    let site = example("alerts.toml").env("ALERTS_TOKEN", SECRET);
    let shown = site.run(["trigger", "test", "on-call"]).await.success();
    assert!(shown.contains("HighErrorRate"), "{shown}");
}
