//! Publishers and subscribers. Each request goes to any replica, and is tried until it is answered.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    cases::{Customers, Helpdesk},
    history::{History, Logged, Published, Reader, TENANTS, passed_by, serial_of},
};
use crate::{
    client::{Client, TOKEN},
    event::NAME,
    load::SECRET,
};

const PUBLISHERS: usize = 2 * TENANTS;
/// How many events each publisher sends in quick succession at each fault.
const BURST: usize = 6;
const FIRST_SUBSCRIBERS: usize = 4 * TENANTS;
/// A replica that is silent this long may be paused, so the client tries another.
const SILENCE: Duration = Duration::from_millis(1500);
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn token(tenant: usize) -> String {
    format!("tenant-{tenant}-0123456789abcdef0123456789abcdef")
}

pub(super) struct Clients {
    world: Arc<World>,
    /// A cursor from before the first event.
    cursor: Value,
    /// The tasks that end once `finishing` is cancelled.
    writers: JoinSet<()>,
    finishing: CancellationToken,
    _readers: JoinSet<()>,
}

struct World {
    addresses: Vec<SocketAddr>,
    history: Arc<Mutex<History>>,
    origin: String,
    rng: Mutex<fastrand::Rng>,
    burst: Notify,
    /// Why an MCP request last failed.
    last_refusal: Mutex<String>,
}

impl Clients {
    /// `origin` is the origin of the webhook endpoints.
    pub(super) async fn start(
        addresses: Vec<SocketAddr>,
        history: Arc<Mutex<History>>,
        origin: String,
        rng: fastrand::Rng,
    ) -> anyhow::Result<Self> {
        let rng = Mutex::new(rng);
        let world = Arc::new(World {
            addresses,
            history,
            origin,
            rng,
            burst: Notify::new(),
            last_refusal: Mutex::default(),
        });
        let prepare = async {
            for number in 0..FIRST_SUBSCRIBERS {
                world.subscribe(number).await;
            }
            world.call(TOKEN, "events/poll", json!({})).await["cursor"].take()
        };
        let cursor = timeout(PATIENCE, prepare)
            .await
            .context("it takes no subscriptions")?;

        let (mut writers, mut readers) = (JoinSet::new(), JoinSet::new());
        let finishing = CancellationToken::new();
        for tenant in 0..TENANTS {
            readers.spawn(Arc::clone(&world).poll(tenant, cursor.clone()));
            readers.spawn(Arc::clone(&world).stream(tenant, cursor.clone()));
        }
        writers.spawn(Arc::clone(&world).come_and_refresh(finishing.clone()));
        Ok(Self {
            world,
            cursor,
            writers,
            finishing,
            _readers: readers,
        })
    }

    pub(super) fn start_publishing(&mut self, helpdesk: &Helpdesk, is_full_load: bool) {
        let (world, finishing) = (|| Arc::clone(&self.world), || self.finishing.clone());
        for tenant in (0..PUBLISHERS).map(|publisher| publisher % TENANTS) {
            self.writers
                .spawn(world().publish_orders(tenant, is_full_load, finishing()));
        }
        for tenant in 0..TENANTS {
            let customers = helpdesk.customers(tenant);
            self.writers
                .spawn(world().publish_tickets(tenant, customers, finishing()));
        }
    }

    pub(super) fn burst(&self) {
        self.world.burst.notify_waiters();
    }

    /// Returns once every event that was ever sent has been accepted.
    pub(super) async fn finish(&mut self) -> anyhow::Result<()> {
        let stuck = || {
            format!(
                "it has not recovered; it last said: {}",
                self.world.last_refusal.lock()
            )
        };
        self.finishing.cancel();
        let writers = std::mem::take(&mut self.writers).join_all();
        timeout(PATIENCE, writers).await.with_context(stuck)?;
        // If every delivery of a gap message failed, the next refresh reports the gap.
        let subscribers = self.world.history.lock().subscribers.len();
        let refresh = async {
            for number in 0..subscribers {
                self.world.subscribe(number).await;
            }
        };
        timeout(PATIENCE, refresh).await.with_context(stuck)
    }

    /// Reads the log through a stream, because a stream gives each event's own cursor.
    pub(super) async fn read_log(&self) -> anyhow::Result<Vec<Logged>> {
        let (mut log, mut cursor) = (Vec::new(), self.cursor.clone());
        let read = async {
            let head = self.world.call(TOKEN, "events/poll", json!({})).await;
            while passed_by(&cursor) < passed_by(&head["cursor"]) {
                let visit = |params: &Value| {
                    let event = passed_by(&params["cursor"]).zip(serial_of(params));
                    log.extend(event.map(|(number, serial)| Logged { number, serial }));
                    passed_by(&params["cursor"]) < passed_by(&head["cursor"])
                };
                self.world.follow(TOKEN, &mut cursor, visit).await;
            }
        };
        timeout(PATIENCE, read)
            .await
            .context("the log cannot be read")?;
        Ok(log)
    }
}

impl World {
    async fn pause(&self, millis: std::ops::Range<u64>) {
        let millis = self.rng.lock().u64(millis);
        sleep(Duration::from_millis(millis)).await;
    }

    async fn connect(&self, token: &str) -> anyhow::Result<Client> {
        let address = self.rng.lock().choice(&self.addresses).copied();
        Ok(Client::connect(address.context("no replica")?)
            .await?
            .with_token(token))
    }

    /// Retries an MCP request until it succeeds, and returns its `result`.
    async fn call(&self, token: &str, method: &str, params: Value) -> Value {
        let attempt = async || {
            let reply = self
                .connect(token)
                .await?
                .call(method, params.clone())
                .await?;
            anyhow::Ok(serde_json::from_slice::<Value>(&reply)?["result"].take())
        };
        loop {
            match timeout(SILENCE, attempt()).await {
                Ok(Ok(result)) => return result,
                Ok(Err(error)) => *self.last_refusal.lock() = format!("{error:#}"),
                Err(_) => {}
            }
            self.pause(50..300).await;
        }
    }

    /// Retries until the event is accepted.
    async fn publish(&self, tenant: usize, event: Value) {
        let (token, event) = (&token(tenant), &event);
        let attempt =
            move || async move { self.connect(token).await?.publish(event.to_string()).await };
        let mut patience = SILENCE;
        while !matches!(timeout(patience, attempt()).await, Ok(Ok(()))) {
            // On a busy machine every answer may be late.
            patience = (patience + SILENCE).min(PATIENCE / 4);
            self.pause(50..300).await;
        }
    }

    async fn publish_tickets(
        self: Arc<Self>,
        tenant: usize,
        mut customers: Customers,
        finishing: CancellationToken,
    ) {
        while !finishing.is_cancelled() {
            self.publish(tenant, customers.next_event()).await;
            finishing.run_until_cancelled(self.pause(0..12_000)).await;
        }
    }

    async fn publish_orders(
        self: Arc<Self>,
        tenant: usize,
        is_full_load: bool,
        finishing: CancellationToken,
    ) {
        let mut left_of_burst = 0;
        while !finishing.is_cancelled() {
            let serial = {
                let (published, first_sent) = (&mut self.history.lock().published, Instant::now());
                published.push(Published {
                    tenant,
                    first_sent,
                    accepted: None,
                });
                published.len() - 1
            };
            let data = json!({ "serial": serial, "shop": format!("shop-{tenant}"), "note": "x".repeat(900) });
            let body = json!({ "name": NAME, "eventId": serial.to_string(), "data": data });
            self.publish(tenant, body).await;
            self.history.lock().published[serial].accepted = Some(Instant::now());
            if is_full_load || left_of_burst > 0 {
                left_of_burst -= usize::from(!is_full_load);
                self.pause(0..40).await;
                continue;
            }
            tokio::select! {
                () = self.burst.notified() => left_of_burst = BURST - 1,
                () = self.pause(0..2000) => {}
                () = finishing.cancelled() => {}
            }
        }
    }

    /// Creates or refreshes a webhook subscription. The request is the same for both.
    async fn subscribe(&self, number: usize) {
        let tenant = number % TENANTS;
        self.history
            .lock()
            .subscribers
            .entry(number)
            .or_default()
            .tenant = tenant;
        let url = format!("{}/{number}", self.origin);
        let mut params = json!({ "delivery": { "mode": "webhook", "url": url, "secret": SECRET } });
        // Half of the subscribers are limited to a tenant by their token, and half by a filter.
        let token = match number.is_multiple_of(2) {
            true => token(tenant),
            false => {
                params["arguments"] = json!({ "shop": format!("shop-{tenant}") });
                TOKEN.to_owned()
            }
        };
        let result = self.call(&token, "events/subscribe", params).await;
        let mut history = self.history.lock();
        let (subscriber, now) = (
            history.subscribers.entry(number).or_default(),
            Instant::now(),
        );
        let passed = passed_by(&result["cursor"]);
        subscriber.start = subscriber.start.or(passed);
        subscriber.granted.get_or_insert(now);
        subscriber
            .cursors
            .extend(passed.map(|passed| (now, passed)));
        subscriber
            .gaps
            .extend((result["truncated"] == true).then_some(now));
    }

    async fn come_and_refresh(self: Arc<Self>, finishing: CancellationToken) {
        for number in FIRST_SUBSCRIBERS.. {
            if finishing
                .run_until_cancelled(self.pause(200..2400))
                .await
                .is_none()
            {
                return;
            }
            self.subscribe(number).await;
            let earlier = self.rng.lock().usize(..number);
            self.subscribe(earlier).await;
        }
    }

    /// Adds a reader to the history, and returns a function that records what the reader receives.
    fn new_reader(&self, mode: &'static str, tenant: usize) -> impl Fn(&Value) {
        let readers = &mut self.history.lock().readers;
        let index = readers.len();
        readers.push(Reader {
            mode,
            tenant,
            serials: Vec::new(),
            was_truncated: false,
        });
        move |seen| {
            let reader = &mut self.history.lock().readers[index];
            reader.serials.extend(serial_of(seen));
            reader.was_truncated |= seen["truncated"] == true;
        }
    }

    async fn poll(self: Arc<Self>, tenant: usize, mut cursor: Value) {
        let record = self.new_reader("poll", tenant);
        loop {
            let params = json!({ "cursor": cursor, "maxEvents": 25 });
            let mut page = self.call(&token(tenant), "events/poll", params).await;
            record(&page);
            page["events"]
                .as_array()
                .into_iter()
                .flatten()
                .for_each(&record);
            cursor = page["cursor"].take();
            if page["hasMore"] != true {
                self.pause(50..750).await;
            }
        }
    }

    async fn stream(self: Arc<Self>, tenant: usize, mut cursor: Value) {
        let record = self.new_reader("stream", tenant);
        loop {
            let visit = |params: &Value| {
                record(params);
                true
            };
            self.follow(&token(tenant), &mut cursor, visit).await;
        }
    }

    /// Passes one stream's notifications to `visit`, until `visit` returns false or the stream breaks.
    async fn follow(&self, token: &str, cursor: &mut Value, mut visit: impl FnMut(&Value) -> bool) {
        let read = async {
            let mut client = self.connect(token).await?;
            let params = json!({ "cursor": cursor, "heartbeatMs": 500 });
            let mut stream = timeout(SILENCE, client.open("events/stream", params)).await??;
            let mut unread = Vec::new();
            loop {
                let frame = timeout(SILENCE, stream.frame())
                    .await?
                    .context("it ended")??;
                unread.extend_from_slice(&frame.into_data().unwrap_or_default());
                while let Some(end) = memchr::memchr(b'\n', &unread) {
                    let line = Vec::from_iter(unread.drain(..=end));
                    if let Some(message) = line.strip_prefix(b"data:") {
                        let params = &serde_json::from_slice::<Value>(message)?["params"];
                        if params["cursor"].is_string() {
                            cursor.clone_from(&params["cursor"]);
                        }
                        ensure!(visit(params), "that is all");
                    }
                }
            }
        };
        let _: anyhow::Result<()> = read.await;
        self.pause(50..300).await;
    }
}
