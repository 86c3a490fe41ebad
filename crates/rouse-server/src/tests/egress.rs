//! The egress guard. Every look-up and connection here goes to the network in memory.

use std::net::IpAddr;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::network::PUBLIC;
use super::world::*;

fn resolve_next(world: &World, addresses: &[&str]) {
    let addresses = addresses.iter().map(|address| address.parse().unwrap());
    world.net.0.lock().lookups.push_back(addresses.collect());
}

fn dialled(world: &World) -> Vec<IpAddr> {
    world
        .net
        .0
        .lock()
        .dialled
        .iter()
        .map(|address| address.ip())
        .collect()
}

async fn refusal(world: &World, url: &str) -> Value {
    world
        .client()
        .error("events/subscribe", subscription(json!({ "url": url })))
        .await
}

const NOT_PUBLIC: [&str; 30] = [
    "0.0.0.0",
    "10.0.0.1",
    "100.64.0.1",
    "127.0.0.1",
    "127.9.9.9",
    "169.254.0.1",
    "172.16.0.1",
    "192.0.0.1",
    "192.0.2.1",
    "192.88.99.1",
    "192.168.1.1",
    "198.18.0.1",
    "203.0.113.1",
    "224.0.0.1",
    "240.0.0.1",
    "255.255.255.255",
    "::",
    "::1",
    "::10.0.0.1",
    "::ffff:10.0.0.1",
    "64:ff9b::a00:1",
    "100::1",
    "2001::1",
    "2001:db8::1",
    "2002:a00:1::",
    "3fff::1",
    "5f00::1",
    "fd00::1",
    "fe80::1",
    "ff02::1",
];

#[tokio::test(start_paused = true)]
async fn h11_a_literal_that_is_not_public_is_refused_in_every_spelling() {
    let world = World::new(Kind::Memory).await;
    let spellings = [
        "2130706433",
        "0x7f000001",
        "0x7f.1",
        "0177.0.0.1",
        "127.1",
        "127.0.0.1.",
        "%31%32%37.0.0.1",
        "１２７。０。０。１",
        "0",
        "167772161",
        "012.0.0.1",
        "[0:0:0:0:0:0:0:1]",
        "[::FFFF:7F00:1]",
        "localhost",
        "LOCALHOST.",
        "app.localhost",
        "10.0.0.1\\@hooks.example",
    ];
    let usual = NOT_PUBLIC.map(|ip| {
        if ip.contains(':') {
            format!("[{ip}]")
        } else {
            ip.to_owned()
        }
    });
    for host in usual.iter().map(String::as_str).chain(spellings) {
        let error = refusal(&world, &format!("https://{host}/a")).await;
        assert_eq!(error["code"], -32602, "{host}");
        assert!(
            error["message"].as_str().unwrap().contains("egress."),
            "{error}"
        );
    }
    assert!(dialled(&world).is_empty());
}

#[tokio::test(start_paused = true)]
async fn h11_only_a_names_public_addresses_are_dialled() {
    let world = World::new(Kind::Memory).await;
    resolve_next(&world, &NOT_PUBLIC);
    assert_eq!(
        refusal(&world, URL).await["data"]["reason"],
        "connection_refused"
    );
    assert!(dialled(&world).is_empty());

    resolve_next(&world, &["10.0.0.1", "2606:2800::1"]);
    world.client().subscribe(json!({})).await;
    assert_eq!(dialled(&world), ["2606:2800::1".parse::<IpAddr>().unwrap()]);
}

#[tokio::test(start_paused = true)]
async fn h11_a_name_that_resolves_differently_the_second_time_is_checked_again() {
    let world = World::new(Kind::Memory).await;
    world.client().subscribe(json!({})).await;
    // Long enough for the pooled connection to close.
    sleep(2 * MINUTE).await;
    resolve_next(&world, &["10.0.0.1"]);
    world.publish(["a"]).await;
    sleep(SECOND).await;
    assert!(world.net.0.lock().lookups.is_empty() && world.net.attempts().is_empty());

    sleep(10 * SECOND).await;
    assert_eq!(world.net.delivered(), ["a"]);
    assert_eq!(dialled(&world), [PUBLIC.parse::<IpAddr>().unwrap(); 2]);
}

#[tokio::test(start_paused = true)]
async fn h11_allow_loopback_opens_loopback_and_plain_http_to_it_alone() {
    let world = World::with(Kind::Memory, |settings| settings.allow_loopback = true).await;
    for url in [
        "http://hooks.example/a",
        "http://10.0.0.1/a",
        "https://10.0.0.1/a",
    ] {
        assert_eq!(refusal(&world, url).await["code"], -32602, "{url}");
    }
    // A name that should be loopback, and is not.
    assert_eq!(
        refusal(&world, "http://app.localhost:81/a").await["code"],
        -32027
    );
    assert!(dialled(&world).is_empty());

    resolve_next(&world, &["::1"]);
    for url in [
        "http://localhost:81/a",
        "http://127.0.0.1:81/a",
        "http://[::1]:81/a",
    ] {
        world.client().subscribe(json!({ "url": url })).await;
    }
}

#[tokio::test(start_paused = true)]
async fn h11_a_listed_network_is_open_over_https() {
    let network = "10.1.0.0/16".parse().unwrap();
    let world = World::with(Kind::Memory, |settings| {
        settings.allow_networks = vec![network]
    })
    .await;
    assert_eq!(refusal(&world, "http://10.1.0.1/a").await["code"], -32602);
    resolve_next(&world, &["10.2.0.1", "10.1.0.1"]);
    world.client().subscribe(json!({})).await;
    assert_eq!(dialled(&world), [IpAddr::from([10, 1, 0, 1])]);
}

#[tokio::test(start_paused = true)]
async fn h11_w11_the_certificate_must_be_for_the_original_name() {
    let world = World::new(Kind::Memory).await;
    for url in [
        "https://other.example/a".to_owned(),
        format!("https://{PUBLIC}/a"),
    ] {
        assert_eq!(refusal(&world, &url).await["data"]["reason"], "tls_error");
    }
    world.net.0.lock().refuse_connections = true;
    assert_eq!(
        refusal(&world, URL).await["data"]["reason"],
        "connection_refused"
    );
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_used_again() {
    let world = World::new(Kind::Memory).await;
    world.client().subscribe(json!({})).await;
    for id in numbered(10) {
        world.publish([id]).await;
        sleep(SECOND).await;
    }
    assert_eq!(
        (world.net.delivered(), dialled(&world).len()),
        (numbered(10), 1)
    );
}
