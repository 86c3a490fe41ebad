//! A host, and a server in the same process that does as the test says.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::body::Body;
use parking_lot::Mutex;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{CustomRequest, CustomResult, ErrorCode, ServerConfig},
    service::RequestContext,
};
use rouse_client::Connection;
use rouse_connect::Pool;
use rouse_protocol::{Cursor, SigningSecret, signing::Message};
use rouse_store::{Store, Tx, now_millis};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tower_service::Service;

use crate::{
    clock::{Millis, millis},
    host::{Context, Host},
    limits::Limits,
    trigger_edits,
    triggers::{Config, Entry, Origin, Trigger, TriggerError, registry},
};

const BASE: &str = "
    servers.far.command = ['never-started']
    destinations.out = { kind = 'file', path = 'out.jsonl' }
";

pub(super) const INBOX: u64 = 5;

pub(super) const TERMS: &str = "server = 'far'\nevent = 'e'\nagent = 'none'\ndeliver = 'out'\n";

#[derive(Clone, Default)]
pub(super) struct Far {
    pub(super) state: Arc<Mutex<FarState>>,
    /// Requests of this method take effect only once it is cleared, as if they were on their way.
    pub(super) delayed: watch::Sender<&'static str>,
}

#[derive(Default)]
pub(super) struct FarState {
    /// The code with which every request but a list is refused.
    pub(super) refusal: Option<i32>,
    pub(super) grant: Option<Duration>,
    /// The methods of the requests that have arrived.
    pub(super) requests: Vec<String>,
    pub(super) has_no_cursors: bool,
    /// What has happened to subscriptions, refreshes aside.
    pub(super) history: Vec<String>,
    /// The signing secret of the latest subscribe request.
    pub(super) secret: Option<SigningSecret>,
    /// When each subscription expires, by its callback and arguments.
    pub(super) live: BTreeMap<String, Instant>,
}

impl ServerHandler for Far {
    fn get_info(&self) -> ServerConfig {
        let events = json!({"extensions": {"io.modelcontextprotocol/events": {}}});
        ServerConfig::new(serde_json::from_value(events).unwrap())
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        _: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        let method = request.method.trim_start_matches("events/");
        if method == "list" {
            let offered = json!({"events": [{"name": "e", "delivery": ["webhook", "poll"]}]});
            return Ok(CustomResult(offered));
        }
        let params = request.params.unwrap_or_default();
        self.state.lock().arrive(method, &params);
        let mut delayed = self.delayed.subscribe();
        drop(delayed.wait_for(|delayed| *delayed != method).await);
        self.state.lock().answer(method, &params).map(CustomResult)
    }
}

impl FarState {
    fn arrive(&mut self, method: &str, params: &Value) {
        self.requests.push(method.into());
        if let Some(secret) = params["delivery"]["secret"].as_str() {
            self.secret = secret.parse().ok();
        }
    }

    fn answer(&mut self, method: &str, params: &Value) -> Result<Value, ErrorData> {
        if let Some(code) = self.refusal {
            return Err(ErrorData::new(ErrorCode(code), "it says no", None));
        }
        let key = format!("{} {}", params["delivery"]["url"], params["arguments"]);
        let from = params["cursor"].as_str().unwrap_or("now");
        match method {
            "poll" => {
                self.history.push(format!("polled from {from}"));
                let cursor = (!self.has_no_cursors).then_some("c1");
                Ok(json!({"events": [], "cursor": cursor, "nextPollMs": 3_600_000}))
            }
            "subscribe" => {
                let (now, grant) = (Instant::now(), self.grant.unwrap_or(DAY));
                let ended = self.live.insert(key, now + grant);
                if ended.is_none_or(|ended| ended < now) {
                    self.history.push(format!("subscribed from {from}"));
                }
                Ok(json!({"id": "sub", "refreshBefore": jiff::Timestamp::now() + grant}))
            }
            _ => {
                let ended = self.live.remove(&key);
                self.history.extend(ended.map(|_| "unsubscribed".into()));
                Ok(json!({}))
            }
        }
    }
}

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) struct World {
    pub(super) far: Far,
    pub(super) host: Host,
    /// A handle of its own, as a command has: the host hears of its writes only a moment later.
    store: Store,
    wall: Arc<AtomicI64>,
    folder: TempDir,
}

fn config(rest: &str) -> Config {
    toml::from_str(&format!("{BASE}{rest}")).unwrap()
}

async fn start(config: &Config, far: &Far, folder: &TempDir, wall: &Arc<AtomicI64>) -> Host {
    let pool = Pool::new(folder.path().into());
    pool.replace(&config.servers).unwrap();
    for server in ["local", "far"] {
        pool.set(server, Connection::in_process(far.clone()));
    }
    let context = Context {
        store: crate::db::scratch_store(folder.path().join("db"))
            .await
            .unwrap(),
        pool,
        base_dir: folder.path().into(),
        data_dir: folder.path().into(),
        public_url: "https://rouse.example".parse().ok(),
        start: Cursor::new("head"),
        event_files: None,
        read_url: std::sync::Arc::new(|_| Box::pin(std::future::pending())),
        limits: Limits {
            inbox_events: INBOX,
            ..Limits::default()
        },
    };
    let (wall, started) = (Arc::clone(wall), Instant::now());
    let wall = move || wall.load(Relaxed) + millis(started.elapsed());
    Host::start_by(config, context, wall).await.unwrap()
}

impl World {
    /// `rest` is more of the configuration.
    pub(super) async fn new(rest: &str) -> Self {
        let (far, folder) = (Far::default(), tempfile::tempdir().unwrap());
        // Ahead of the real clock, which commands read.
        let wall = Arc::new(AtomicI64::new(now_millis() + millis(DAY)));
        Self {
            host: start(&config(rest), &far, &folder, &wall).await,
            store: Store::open(folder.path().join("db")).unwrap(),
            far,
            wall,
            folder,
        }
    }

    /// With the trigger `t`, added by a command, subscribed by webhook, and at the cursor `c1`.
    pub(super) async fn subscribed() -> Self {
        let world = Self::new("").await;
        world.add("t", "").await;
        world.expect(&["subscribed from now"]).await;
        assert_eq!(world.deliver("c1").await, 200);
        world
    }

    pub(super) async fn restart_after(&mut self, absence: Duration) {
        self.host.shutdown().await;
        let sql = "SELECT latest FROM host_clock";
        let latest = self
            .store
            .read(|tx| tx.query_one(sql, &[], |row| row.get(0)));
        let latest: Millis = latest.await.unwrap();
        self.wall.store(latest + millis(absence), Relaxed);
        self.host = start(&self.host.config(), &self.far, &self.folder, &self.wall).await;
    }

    pub(super) async fn reload(&self, rest: &str) {
        let (config, start) = (config(rest), Cursor::new("head"));
        self.host.reload(&config, start).await.unwrap();
    }

    /// Only the wall clock moves.
    pub(super) fn machine_sleeps(&self, time: Duration) {
        self.wall.fetch_add(millis(time), Relaxed);
    }

    pub(super) async fn add(&self, name: &str, rest: &str) {
        let mut keys: toml::Table = TERMS.parse().unwrap();
        keys.extend(rest.parse::<toml::Table>().unwrap());
        let terms: Trigger = toml::from_str(&keys.to_string()).unwrap();
        let name = name.to_owned();
        let put = move |tx: &Tx<'_>| trigger_edits::put(tx, &name, &terms, Origin::Command, None);
        self.store.write(put).await.unwrap().unwrap();
    }

    pub(super) async fn command(
        &self,
        change: fn(&Tx<'_>, &str) -> rouse_store::Result<Result<(), TriggerError>>,
    ) {
        let write = self.store.write(move |tx| change(tx, "t"));
        write.await.unwrap().unwrap();
    }

    pub(super) async fn entry(&self) -> Entry {
        let read = self.store.read(|tx| registry::get(tx, "t"));
        read.await.unwrap().unwrap()
    }

    /// Sends an event whose id is also its cursor.
    pub(super) async fn deliver(&self, id: &str) -> u16 {
        self.post(json!({"eventId": id, "name": "e", "data": {}, "cursor": id}))
            .await
    }

    pub(super) async fn post(&self, body: Value) -> u16 {
        let (now, body) = (jiff::Timestamp::now(), body.to_string());
        let (id, time) = (format!("msg_{}", now.as_nanosecond()), now.as_second());
        let secret = self.far.state.lock().secret.clone().unwrap();
        let signature = secret.sign(&Message::new(&id, time, body.as_bytes()));
        let request = http::Request::post("/hooks/t")
            .header("webhook-id", id)
            .header("webhook-timestamp", time)
            .header("webhook-signature", signature);
        let response = self
            .host
            .router()
            .call(request.body(Body::from(body)).unwrap());
        response.await.unwrap().status().as_u16()
    }

    /// Lets a few seconds pass, in which exactly this must happen to the server's subscriptions.
    pub(super) async fn expect(&self, history: &[&str]) {
        self.expect_within(5, history).await;
    }

    pub(super) async fn expect_within(&self, seconds: u64, history: &[&str]) {
        sleep(Duration::from_secs(seconds)).await;
        assert_eq!(std::mem::take(&mut self.far.state.lock().history), history);
    }

    /// Waits until the next request of `method` is on its way, and keeps it there.
    pub(super) async fn intercept(&self, method: &'static str) {
        self.far.state.lock().requests.clear();
        self.far.delayed.send_replace(method);
        let deadline = Instant::now() + Duration::from_secs(600);
        while !self.far.state.lock().requests.iter().any(|it| it == method) {
            assert!(Instant::now() < deadline, "no {method} came");
            sleep(Duration::from_millis(50)).await;
        }
    }

    pub(super) fn let_through(&self) {
        self.far.delayed.send_replace("");
    }

    pub(super) fn refuse(&self, code: Option<i32>) {
        self.far.state.lock().refusal = code;
    }

    /// The texts of the notices for `reason` that the owner has got.
    pub(super) fn notices(&self, reason: &str) -> Vec<String> {
        let text = std::fs::read_to_string(self.folder.path().join("out.jsonl"));
        let text = text.unwrap_or_default();
        let lines = text.lines().map(|line| line.parse::<Value>().unwrap());
        let notices = lines.filter(|line| line["reason"] == reason);
        notices.map(|line| line["notice"].to_string()).collect()
    }
}
