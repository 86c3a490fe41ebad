//! A team with customers: finding one, replaying to it and erasing its events, through each front.

mod erasing;
mod finding;
mod replaying;
mod unassigned;

use serde_json::{Value, json};

use crate::{console::Owner, harness::*};

/// Follows a configuration that has [`PUBLISHER`].
const SHOPS: &str = r#"
[tokens.app]
secret    = "admin"
admin     = true
subscribe = "order.*"

[events."audit.logged"]
source  = "app"
filters = ["shop"]

[events."stock.low"]
source = "app"
"#;

async fn start(rest: &str) -> Rouse {
    Rouse::start(&format!("{PUBLISHER}{SHOPS}{rest}")).await
}

/// A shop's token and its webhook subscription.
struct Shop {
    secret: String,
    id: String,
    receiver: Receiver,
}

impl Shop {
    /// The token is named after the shop, with `-1`.
    async fn new(rouse: &Rouse, shop: &str) -> Self {
        let token = json!({ "name": format!("{shop}-1"), "subscribe": "order.*", "arguments": { "shop": shop } });
        let secret = text(&admin_post(rouse, "tokens", token).await.json()["secret"]).to_owned();
        let receiver = Receiver::start().await;
        let id = subscribe(rouse, &secret, "order.paid", &receiver).await;
        Self {
            secret,
            id,
            receiver,
        }
    }

    /// Waits for this many accepted deliveries, and gives the event ids of all so far, sorted.
    async fn took(&self, count: usize) -> Vec<String> {
        let enough = async || {
            let taken = self
                .receiver
                .deliveries()
                .into_iter()
                .filter(|it| it.status == 200);
            let id = |it: Delivery| it.json()["eventId"].as_str().unwrap_or(&it.body).to_owned();
            Some(Vec::from_iter(taken.map(id))).filter(|ids| ids.len() >= count)
        };
        let mut ids = wait_for(&format!("{count} events"), enough).await;
        ids.sort();
        ids
    }
}

async fn subscribe(rouse: &Rouse, secret: &str, name: &str, receiver: &Receiver) -> String {
    let params = json!({ "name": name, "delivery": receiver.delivery() });
    text(&rouse.mcp(secret).result("events/subscribe", params).await["id"]).to_owned()
}

async fn publish(rouse: &Rouse, name: &str, id: &str, data: Value) {
    let event = json!({ "name": name, "eventId": id, "data": data });
    assert_eq!(rouse.publish(TOKEN, event).await.status, 202);
}

/// Publishes an order of the shop, whose note is made of the shop's name and the id.
async fn order(rouse: &Rouse, shop: &str, id: &str) {
    let data = json!({ "shop": shop, "note": format!("private-{shop}-{id}") });
    publish(rouse, "order.paid", id, data).await;
}

async fn admin_get(rouse: &Rouse, path: &str) -> Reply {
    Reply::of(
        http()
            .get(rouse.url(&format!("/admin/{path}")))
            .bearer_auth("admin"),
    )
    .await
}

async fn admin_post(rouse: &Rouse, path: &str, body: Value) -> Reply {
    let request = http().post(rouse.url(&format!("/admin/{path}")));
    Reply::of(request.bearer_auth("admin").json(&body)).await
}

async fn run(site: &Site, words: &str) -> Finished {
    site.run(words.split(' ')).await
}

/// The JSON Lines that `rouse WORDS --json` prints.
async fn printed(site: &Site, words: &str) -> Vec<Value> {
    let lines = run(site, &format!("{words} --json")).await.success();
    Vec::from_iter(
        lines
            .lines()
            .map(|line| serde_json::from_str(line).unwrap()),
    )
}

/// Waits until `rouse subscription show` has this value, and gives all that it shows.
async fn shown_with(site: &Site, id: &str, key: &str, value: Value) -> Value {
    wait_for(&format!("{key} to be {value}"), async || {
        let shown = run(site, &format!("subscription show {id} --json")).await;
        serde_json::from_str(&shown.stdout)
            .ok()
            .filter(|it: &Value| it[key] == value)
    })
    .await
}

#[track_caller]
fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is no text"))
}

/// The `key` of each item of a list.
#[track_caller]
fn each(list: &Value, key: &str) -> Value {
    let items = list
        .as_array()
        .unwrap_or_else(|| panic!("{list} is no list"));
    items.iter().map(|it| it[key].clone()).collect()
}

#[track_caller]
fn assert_has(whole: &str, part: &str) {
    assert!(whole.contains(part), "no {part:?} in {whole}");
}
