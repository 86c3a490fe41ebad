//! One example for each way in which a kind of source gets events.

use std::sync::Arc;

use aws_lc_rs::hmac;
use axum::{Json, Router, routing::get};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinHandle};

use crate::harness::*;

// These have the form that Standard Webhooks needs, and every other kind takes it too.
pub(super) const SECRET: &str = "whsec_Y29udHJhY3Qtc2VjcmV0LTAxMjM0NTY3";
pub(super) const WRONG_SECRET: &str = "whsec_YW5vdGhlci1zZWNyZXQtMDEyMzQ1Njc4";

pub(super) struct Example {
    pub(super) kind: &'static str,
    /// The other keys of `[sources.it]`, and any tables after it. `SECRET` stands for the secret,
    /// and `ORIGIN` for the address of the [`Service`].
    pub(super) keys: &'static str,
    pub(super) arrival: Arrival,
}

/// How the events of an example arrive.
pub(super) enum Arrival {
    Request(Sender),
    /// Each [`Service::add`] makes one event.
    Polled,
    Clock,
    /// From a server or a folder of its own. `streams/contract.rs` has the crashes of these kinds.
    Stream,
}

/// Makes the request for one event, the same each time. Without a secret, it is unsigned.
pub(super) type Sender = fn(&Rouse, Option<&str>) -> RequestBuilder;

pub(super) const EXAMPLES: &[Example] = &[
    Example {
        kind: "publish",
        keys: "[events.'it.paid']\nsource = 'it'\n[tokens.it]\nsecret = 'SECRET'\npublish = 'it.*'",
        arrival: Arrival::Request(publish),
    },
    Example {
        kind: "github",
        keys: "secret = 'SECRET'",
        arrival: Arrival::Request(github),
    },
    Example {
        kind: "github",
        keys: "poll = 'acme/api'\nwatch = 'releases'\ntoken = 'SECRET'\napi_url = 'ORIGIN'
               interval = '50ms'",
        arrival: Arrival::Polled,
    },
    Example {
        kind: "gitea",
        keys: "poll = 'acme/api'\ntoken = 'SECRET'\nurl = 'ORIGIN'\ninterval = '50ms'",
        arrival: Arrival::Polled,
    },
    Example {
        kind: "stripe",
        keys: "secret = 'SECRET'",
        arrival: Arrival::Request(stripe),
    },
    Example {
        kind: "slack",
        keys: "secret = 'SECRET'",
        arrival: Arrival::Request(slack),
    },
    Example {
        kind: "standard-webhooks",
        keys: "secret = 'SECRET'\n[events.'it.paid']\nsource = 'it'\npayload.id.type = 'string'",
        arrival: Arrival::Request(standard_webhooks),
    },
    Example {
        kind: "webhook",
        keys: "secret = 'SECRET'\nsignature.header = 'X-Signature'\nname = '$.type'\nid = '$.id'
               [events.'it.paid']\nsource = 'it'\npayload.id.type = 'string'",
        arrival: Arrival::Request(webhook),
    },
    Example {
        kind: "appwrite",
        keys: "endpoint = 'ORIGIN/v1'\nproject = 'shop'\napi_key = 'SECRET'",
        arrival: Arrival::Request(appwrite),
    },
    Example {
        kind: "http",
        keys: "url = 'ORIGIN/repos/acme/api/releases?key=SECRET'\nheaders.Authorization = 'SECRET'
               key = '$.id'\ninterval = '50ms'",
        arrival: Arrival::Polled,
    },
    Example {
        kind: "tool",
        keys: "server = 'local'\ntool = 'recent_events'\narguments.names = ['order.paid']
               items = '$.events'\nkey = '$.eventId'\ncompare = '$.data'\ninterval = '50ms'",
        arrival: Arrival::Polled,
    },
    Example {
        kind: "schedule",
        keys: "interval = '200ms'",
        arrival: Arrival::Clock,
    },
    Example {
        kind: "alertmanager",
        keys: "secret = 'SECRET'",
        arrival: Arrival::Request(alertmanager),
    },
    Example {
        kind: "grafana",
        keys: "secret = 'SECRET'",
        arrival: Arrival::Request(grafana),
    },
    Example {
        kind: "pagerduty",
        keys: "secret = 'SECRET'",
        arrival: Arrival::Request(pagerduty),
    },
    Example {
        kind: "cloudevents",
        keys: "secret = 'SECRET'\n[events.'it.paid']\nsource = 'it'\npayload.id.type = 'string'",
        arrival: Arrival::Request(cloudevents),
    },
    Example {
        kind: "files",
        keys: "path = 'drop'",
        arrival: Arrival::Stream,
    },
    Example {
        kind: "postgres",
        keys: "url = 'postgres://me:SECRET@127.0.0.1/shop'\ntables = 'orders'",
        arrival: Arrival::Stream,
    },
    #[cfg(feature = "feeds")]
    Example {
        kind: "feed",
        keys: "url = 'ORIGIN/feed?key=SECRET'",
        arrival: Arrival::Stream,
    },
    #[cfg(feature = "mail")]
    Example {
        kind: "imap",
        keys: "url = 'imap://127.0.0.1'\nuser = 'me'\npassword = 'SECRET'",
        arrival: Arrival::Stream,
    },
    #[cfg(feature = "nats")]
    Example {
        kind: "nats",
        keys: "url = 'nats://SECRET@127.0.0.1'\nstream = 'orders'",
        arrival: Arrival::Stream,
    },
    #[cfg(feature = "kafka")]
    Example {
        kind: "kafka",
        keys: "brokers = '127.0.0.1:9092'\ntopics = 'orders'\nuser = 'me'\npassword = 'SECRET'",
        arrival: Arrival::Stream,
    },
];

/// What the polled examples read. It has GitHub's and Gitea's form, and answers any other path with 404.
pub(super) struct Service {
    pub(super) origin: String,
    items: Arc<Mutex<Vec<Value>>>,
    server: JoinHandle<()>,
}

impl Service {
    pub(super) async fn start() -> Self {
        let items = Arc::<Mutex<Vec<Value>>>::default();
        let shared = Arc::clone(&items);
        let list = move || std::future::ready(Json(shared.lock().clone()));
        let repository = async || Json(json!({ "full_name": "acme/api" }));
        let routes = Router::new()
            .route("/repos/acme/api", get(repository))
            .route("/api/v1/repos/acme/api", get(repository))
            .route("/api/v1/repos/acme/api/issues", get(list.clone()))
            .route("/repos/acme/api/releases", get(list));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self {
            origin: format!("http://{}", listener.local_addr().unwrap()),
            items,
            server: tokio::spawn(async { axum::serve(listener, routes).await.unwrap() }),
        }
    }

    /// Adds an item to the list, and also to the site's own events, which the `tool` example reads.
    pub(super) async fn add(&self, site: &Site, name: &str) {
        let (id, now) = (self.items.lock().len() + 1, jiff::Timestamp::now());
        let item = json!({
            "id": id, "name": name, "draft": true,
            "number": id, "title": name, "created_at": now, "updated_at": now,
        });
        self.items.lock().insert(0, item.clone());
        let published = site.run(["publish", "order.paid", &item.to_string()]).await;
        published.success();
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn hmac_sha256(key: impl AsRef<[u8]>, text: &str) -> hmac::Tag {
    let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_ref());
    hmac::sign(&key, text.as_bytes())
}

fn hex_hmac(key: &str, text: &str) -> String {
    hex::encode(hmac_sha256(key, text))
}

fn post(url: String, body: &'static str, header: &str, proof: Option<String>) -> RequestBuilder {
    let request = http().post(url).body(body);
    match proof {
        Some(proof) => request.header(header, proof),
        None => request,
    }
}

fn publish(rouse: &Rouse, secret: Option<&str>) -> RequestBuilder {
    let body = r#"{"name": "it.paid", "eventId": "1", "data": {"total": 5}}"#;
    let proof = secret.map(|secret| format!("Bearer {secret}"));
    post(rouse.url("/publish"), body, "authorization", proof)
}

fn github(rouse: &Rouse, secret: Option<&str>) -> RequestBuilder {
    let body = r#"{"ref": "refs/heads/main", "repository": {"full_name": "acme/api"}}"#;
    let proof = secret.map(|secret| github_signature(secret, body));
    post(rouse.url("/ingest/it"), body, "x-hub-signature-256", proof)
        .header("x-github-event", "push")
        .header("x-github-delivery", "1")
}

fn stripe(rouse: &Rouse, secret: Option<&str>) -> RequestBuilder {
    let body = r#"{"id": "evt_1", "type": "charge.succeeded", "created": 1769851800,
        "data": {"object": {"id": "ch_1", "amount": 500, "currency": "usd"}}}"#;
    let time = now();
    let sign = |secret| {
        format!(
            "t={time},v1={}",
            hex_hmac(secret, &format!("{time}.{body}"))
        )
    };
    post(
        rouse.url("/ingest/it"),
        body,
        "stripe-signature",
        secret.map(sign),
    )
}

fn slack(rouse: &Rouse, secret: Option<&str>) -> RequestBuilder {
    let body = r#"{"type": "event_callback", "event_id": "Ev1", "event_time": 1769851800,
        "event": {"type": "message", "channel": "C1", "user": "U1", "text": "Hi", "ts": "1.2"}}"#;
    let time = now();
    let sign = |secret| format!("v0={}", hex_hmac(secret, &format!("v0:{time}:{body}")));
    post(
        rouse.url("/ingest/it"),
        body,
        "x-slack-signature",
        secret.map(sign),
    )
    .header("x-slack-request-timestamp", time)
}

const PAID: &str = r#"{"type": "paid", "id": "1"}"#;

fn standard_webhooks(rouse: &Rouse, secret: Option<&str>) -> RequestBuilder {
    let time = now();
    let proof = secret.map(|secret| {
        let key = BASE64_STANDARD.decode(&secret["whsec_".len()..]).unwrap();
        let tag = hmac_sha256(key, &format!("msg_1.{time}.{PAID}"));
        format!("v1,{}", BASE64_STANDARD.encode(tag))
    });
    post(rouse.url("/ingest/it"), PAID, "webhook-signature", proof)
        .header("webhook-id", "msg_1")
        .header("webhook-timestamp", time)
}

fn webhook(rouse: &Rouse, secret: Option<&str>) -> RequestBuilder {
    let proof = secret.map(|secret| hex_hmac(secret, PAID));
    post(rouse.url("/ingest/it"), PAID, "x-signature", proof)
}

fn appwrite(rouse: &Rouse, api_key: Option<&str>) -> RequestBuilder {
    let body = r#"{"$id": "r1", "$databaseId": "main", "$tableId": "tickets",
        "$createdAt": "2026-10-09T10:00:00.250+00:00"}"#;
    let url = rouse.url("/ingest/it");
    let proof = api_key.map(|api_key| {
        let secret = hex_hmac(api_key, "rouse/appwrite-webhook/v1/shop");
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret.as_bytes());
        BASE64_STANDARD.encode(hmac::sign(&key, format!("{url}{body}").as_bytes()))
    });
    let event = "tablesdb.main.tables.tickets.rows.r1.create";
    post(url, body, "x-appwrite-webhook-signature", proof)
        .header("x-appwrite-webhook-events", event)
}

const ALERTS: &str = r#"{"receiver": "rouse", "alerts": [{"status": "firing", "fingerprint": "f1",
    "labels": {"alertname": "Down"}, "startsAt": "2026-01-31T09:30:00Z"}]}"#;

fn alertmanager(rouse: &Rouse, secret: Option<&str>) -> RequestBuilder {
    let proof = secret.map(|secret| format!("Bearer {secret}"));
    post(rouse.url("/ingest/it"), ALERTS, "authorization", proof)
}

fn grafana(rouse: &Rouse, secret: Option<&str>) -> RequestBuilder {
    let proof = secret.map(|secret| hex_hmac(secret, ALERTS));
    post(
        rouse.url("/ingest/it"),
        ALERTS,
        "x-grafana-alerting-signature",
        proof,
    )
}

fn pagerduty(rouse: &Rouse, secret: Option<&str>) -> RequestBuilder {
    let body = r#"{"event": {"id": "1", "event_type": "incident.triggered",
        "occurred_at": "2026-01-31T09:30:00Z", "data": {"id": "Q1", "number": 2, "title": "Down"}}}"#;
    let proof = secret.map(|secret| format!("v1={},v1={}", "0".repeat(64), hex_hmac(secret, body)));
    post(
        rouse.url("/ingest/it"),
        body,
        "x-pagerduty-signature",
        proof,
    )
}

fn cloudevents(rouse: &Rouse, secret: Option<&str>) -> RequestBuilder {
    let body = r#"{"specversion": "1.0", "type": "paid", "source": "/shop", "id": "1"}"#;
    let proof = secret.map(|secret| format!("Bearer {secret}"));
    post(rouse.url("/ingest/it"), body, "authorization", proof)
}
