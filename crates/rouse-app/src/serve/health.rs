//! `/healthz` and `/readyz`. Anyone may ask, so the answers give nothing away.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, Uri, header::HOST},
    response::IntoResponse,
    routing::{get, post},
};
use futures_util::{StreamExt, stream};
use rouse_host::Host;
use rouse_store::Store;
use tokio::{sync::Mutex, time::timeout};

use crate::ops::health::{HOST_SEEN, INSTANCE, NO_STORE, STREAM_PATH, STREAM_PAUSE, test_write};

/// How long a test write's result is reused, so that a flood of probes causes few writes.
const PROBE_LIFE: Duration = Duration::from_secs(1);

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

struct Readiness {
    store: Store,
    host: Host,
    last_probe: Mutex<Option<(Instant, bool)>>,
}

pub(super) fn router(store: Store, host: Host, instance: String) -> Router {
    let readiness = Readiness {
        store,
        host,
        last_probe: Mutex::default(),
    };
    let routes = alive(instance).route("/readyz", get(ready));
    routes.with_state(Arc::new(readiness))
}

/// The routes for a Rouse with no store, which is always ready.
pub(super) fn without_store() -> Router {
    alive(NO_STORE.to_owned()).route("/readyz", get("ok\n"))
}

fn alive<S: Clone + Send + Sync + 'static>(instance: String) -> Router<S> {
    let answer = async move |uri: Uri, headers: HeaderMap| {
        // HTTP/2 has the host in the URI.
        let host = headers.get(HOST).and_then(|host| host.to_str().ok());
        let host = host.or(uri.host()).unwrap_or_default().to_owned();
        ([(INSTANCE, instance), (HOST_SEEN, host)], "ok\n")
    };
    Router::new()
        .route("/healthz", get(answer))
        .route(STREAM_PATH, post(two_events))
}

/// A short stream with the headers of a push stream, which shows whether a proxy holds those back.
async fn two_events() -> impl IntoResponse {
    let events = stream::iter([Duration::ZERO, STREAM_PAUSE]).then(async |pause| {
        tokio::time::sleep(pause).await;
        Ok::<_, Infallible>("data: ok\n\n")
    });
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-cache"),
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(events))
}

async fn ready(State(readiness): State<Arc<Readiness>>) -> (StatusCode, &'static str) {
    let fault = if readiness.store.ensure_room().is_err() {
        "the disk has less free space than `limits.disk_reserve`\n"
    } else if !readiness.store_takes_writes().await {
        "the store takes no writes\n"
    } else if !readiness.host.ready() {
        "Rouse is stopping\n"
    } else {
        return (StatusCode::OK, "ok\n");
    };
    (StatusCode::SERVICE_UNAVAILABLE, fault)
}

impl Readiness {
    async fn store_takes_writes(&self) -> bool {
        let mut last_probe = self.last_probe.lock().await;
        if let Some((at, wrote)) = *last_probe
            && at.elapsed() < PROBE_LIFE
        {
            return wrote;
        }
        let probe = test_write(&self.store);
        let wrote = matches!(timeout(PROBE_TIMEOUT, probe).await, Ok(Ok(_)));
        *last_probe = Some((Instant::now(), wrote));
        wrote
    }
}
