//! The baseline: a relay that signs each event and forwards it to every subscriber. It stores
//! nothing, checks no token, matches no filter and never retries.

use std::{
    fs,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use arc_swap::ArcSwap;
use axum::{Json, Router, extract::State, routing::post, serve::ListenerExt};
use bytes::Bytes;
use http::StatusCode;
use jiff::Timestamp;
use reqwest::{Certificate, Client, Url};
use rouse_protocol::{SigningSecret, header, signing::Message};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::{net::TcpListener, sync::Semaphore};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// For receivers that answer at once, values from 32 to 512 make no measurable difference
    #[arg(long, env = "RELAY_IN_FLIGHT", default_value_t = 128)]
    in_flight: usize,
    /// The certificates to trust
    #[arg(long, env = "RELAY_ROOTS")]
    roots: Option<PathBuf>,
}

struct Relay {
    client: Client,
    secret: SigningSecret,
    subscribers: ArcSwap<Vec<Url>>,
    slots: Arc<Semaphore>,
    next_id: AtomicU64,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    name: &'a RawValue,
    #[serde(borrow)]
    data: &'a RawValue,
}

pub(crate) async fn serve(options: &Options) -> anyhow::Result<()> {
    let roots = match &options.roots {
        Some(file) => Certificate::from_pem_bundle(&fs::read(file)?)?,
        None => Vec::new(),
    };
    #[expect(
        clippy::disallowed_methods,
        reason = "the baseline shares no HTTP code with Rouse"
    )]
    let client = Client::builder().no_proxy().tls_certs_only(roots);
    let relay = Relay {
        client: client
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .build()?,
        secret: SigningSecret::generate(),
        subscribers: ArcSwap::default(),
        slots: Arc::new(Semaphore::new(options.in_flight)),
        next_id: AtomicU64::new(0),
    };
    let routes = Router::new()
        .route("/publish", post(publish))
        .route("/mcp", post(subscribe))
        .with_state(&*Box::leak(Box::new(relay)));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}", listener.local_addr()?);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, routes).await?)
}

async fn subscribe(
    State(relay): State<&Relay>,
    Json(request): Json<Value>,
) -> Result<Json<Value>, StatusCode> {
    let url = request["params"]["delivery"]["url"].as_str();
    let url = url.and_then(|url| Url::parse(url).ok());
    let url = url.ok_or(StatusCode::BAD_REQUEST)?;
    relay
        .subscribers
        .rcu(|all| Vec::from_iter(all.iter().chain([&url]).cloned()));
    Ok(Json(json!({ "result": {} })))
}

async fn publish(State(relay): State<&'static Relay>, body: Bytes) -> StatusCode {
    let Ok(Event { name, data }) = serde_json::from_slice(&body) else {
        return StatusCode::BAD_REQUEST;
    };
    let (id, now) = (
        relay.next_id.fetch_add(1, Ordering::Relaxed),
        Timestamp::now(),
    );
    let body = format!(r#"{{"eventId":"{id}","name":{name},"timestamp":"{now}","data":{data}}}"#);
    let body = Bytes::from(body);
    for url in relay.subscribers.load_full().iter() {
        let slot = Arc::clone(&relay.slots).acquire_owned().await;
        // Signs separately for each subscriber, because real subscribers have their own secrets.
        let id = format!("msg_{id}");
        let signature = relay
            .secret
            .sign(&Message::new(&id, now.as_second(), &body));
        let request = (relay.client.post(url.clone()))
            .header("content-type", "application/json")
            .header(header::WEBHOOK_ID, id)
            .header(header::WEBHOOK_TIMESTAMP, now.as_second())
            .header(header::WEBHOOK_SIGNATURE, signature)
            .body(body.clone());
        tokio::spawn(async move {
            let _ = request.send().await;
            drop(slot);
        });
    }
    StatusCode::ACCEPTED
}
