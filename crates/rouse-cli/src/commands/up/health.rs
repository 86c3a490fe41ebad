//! `/healthz` and `/readyz`. Anyone may ask, so the answers give nothing away.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use rouse_host::Host;
use rouse_store::{Store, params};
use tokio::{sync::Mutex, time::timeout};

const MIGRATIONS: &[&str] = &[include_str!("../../../migrations/0001_readiness.sql")];

/// How long one test write speaks for the store, so that a flood of probes is no flood of writes.
const PROBE_LIFE: Duration = Duration::from_secs(1);

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

struct Readiness {
    store: Store,
    host: Host,
    last_probe: Mutex<Option<(Instant, bool)>>,
}

pub(super) async fn router(store: Store, host: Host) -> rouse_store::Result<Router> {
    store.migrate("health", MIGRATIONS).await?;
    let readiness = Readiness {
        store,
        host,
        last_probe: Mutex::default(),
    };
    Ok(Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(Arc::new(readiness)))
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
        let probe = self
            .store
            .write(|tx| tx.execute("UPDATE readiness SET probes = probes + 1", params![]));
        let wrote = matches!(timeout(PROBE_TIMEOUT, probe).await, Ok(Ok(_)));
        *last_probe = Some((Instant::now(), wrote));
        wrote
    }
}
