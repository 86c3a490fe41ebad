//! Pushes the metrics as OTLP over HTTP, in its JSON encoding. Sums are cumulative, so a failed
//! push loses nothing.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use jiff::Timestamp;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use metrics_util::registry::{AtomicStorage, Registry};
use reqwest::Client;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Gauges, help};
use crate::config::Otlp;

const TIMEOUT: Duration = Duration::from_secs(10);
const CUMULATIVE: u8 = 2;

/// A metrics recorder that pushes to an OTLP collector.
pub(super) struct Exporter {
    config: Otlp,
    client: Client,
    gauges: Arc<Gauges>,
    registry: Registry<Key, AtomicStorage>,
    started: Timestamp,
    /// Without it, a collector would take the sums of all replicas for one series.
    instance: String,
}

impl Exporter {
    pub(super) fn new(config: Otlp, gauges: Arc<Gauges>) -> reqwest::Result<Arc<Self>> {
        let client = rouse_net::client_for(&config.url).default_headers(config.headers.clone());
        Ok(Arc::new(Self {
            client: client.timeout(TIMEOUT).build()?,
            config,
            gauges,
            registry: Registry::atomic(),
            started: Timestamp::now(),
            instance: rouse_ids::random_hex::<16>(),
        }))
    }

    pub(super) async fn run(self: Arc<Self>) {
        let mut failing = false;
        loop {
            sleep(self.config.interval).await;
            let pushed = self.push().await;
            match (&pushed, failing) {
                (Err(cause), false) => tracing::warn!(
                    "cannot push metrics, and will keep trying: {cause}. `otlp.endpoint` must take \
                     OTLP over HTTP, which is mostly on port 4318"
                ),
                (Ok(()), true) => tracing::info!("metrics are pushed again"),
                _ => {}
            }
            failing = pushed.is_err();
        }
    }

    pub(super) async fn push(&self) -> Result<(), String> {
        self.gauges.refresh().await;
        let request = self.client.post(self.config.url.clone());
        match request.json(&self.encode()).send().await {
            Ok(reply) if reply.status().is_success() => Ok(()),
            Ok(reply) => Err(format!("it answered {}", reply.status())),
            Err(error) => Err(format!("{:#}", anyhow::Error::from(error.without_url()))),
        }
    }

    fn encode(&self) -> Value {
        // 64-bit integers are strings in this encoding.
        let start = self.started.as_nanosecond();
        let now = Timestamp::now().as_nanosecond();
        let point = |key: &Key, field: &str, value: Value| {
            json!({
                "attributes": attributes(key.labels().map(|it| (it.key(), it.value()))),
                "startTimeUnixNano": start.to_string(),
                "timeUnixNano": now.to_string(),
                field: value,
            })
        };
        let (mut sums, mut gauges) = (Points::new(), Points::new());
        self.registry.visit_counters(|key, counter| {
            let count = counter.load(Ordering::Relaxed).to_string();
            let points = sums.entry(key.name().into()).or_default();
            points.push(point(key, "asInt", count.into()));
        });
        self.registry.visit_gauges(|key, gauge| {
            let level = f64::from_bits(gauge.load(Ordering::Relaxed));
            let points = gauges.entry(key.name().into()).or_default();
            points.push(point(key, "asDouble", level.into()));
        });
        let help = BTreeMap::from_iter(help());
        let sums = sums.into_iter().map(|(name, points)| {
            json!({
                "name": name,
                "description": help.get(&*name),
                "sum": { "aggregationTemporality": CUMULATIVE, "isMonotonic": true, "dataPoints": points },
            })
        });
        let gauges = (gauges.into_iter())
            .map(|(name, points)| json!({ "name": name, "description": help.get(&*name), "gauge": { "dataPoints": points } }));

        let version = env!("CARGO_PKG_VERSION");
        let mut resource = BTreeMap::from([
            ("service.name", "rouse"),
            ("service.version", version),
            ("service.instance.id", self.instance.as_str()),
        ]);
        let configured = self.config.attributes.iter();
        resource.extend(configured.map(|(key, value)| (&**key, &**value)));
        json!({ "resourceMetrics": [{
            "resource": { "attributes": attributes(resource) },
            "scopeMetrics": [{
                "scope": { "name": "rouse", "version": version },
                "metrics": Vec::from_iter(sums.chain(gauges)),
            }],
        }] })
    }
}

type Points = BTreeMap<String, Vec<Value>>;

fn attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<Value> {
    let attribute = |(key, value)| json!({ "key": key, "value": { "stringValue": value } });
    pairs.into_iter().map(attribute).collect()
}

impl Recorder for Exporter {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        (self.registry).get_or_create_counter(key, |it| Arc::clone(it).into())
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        (self.registry).get_or_create_gauge(key, |it| Arc::clone(it).into())
    }

    /// Rouse records no histograms.
    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}
