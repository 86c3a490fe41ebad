//! A kind of source from outside this crate's list, in a running gateway.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rouse_config::Problem;
use rouse_connect::Pool;
use rouse_server::Settings;
use rouse_store::Store;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{Arrival, Context, Declarations, Kind, Source, Task, built_in};
use crate::{Config, Gateway, Limits, faults};

#[derive(Debug)]
struct Probe {
    version: u32,
    panics_once: AtomicBool,
    news: UnboundedSender<String>,
}

impl PartialEq for Probe {
    fn eq(&self, other: &Self) -> bool {
        self.version == other.version
    }
}

struct Farewell(Arc<Probe>);

impl Drop for Farewell {
    fn drop(&mut self) {
        let _ = self.0.news.send(format!("{} ended", self.0.version));
    }
}

impl Kind for Probe {
    fn activity(&self) -> Option<String> {
        Some("works".to_owned())
    }

    fn declarations(&self, source: &str) -> Result<Declarations, Problem> {
        built_in(source, "events.tick.payload.n.type = 'integer'")
    }

    fn task(self: Arc<Self>, context: Context) -> Option<Task> {
        Some(Box::pin(async move {
            assert!(!self.panics_once.swap(false, Ordering::Relaxed), "planted");
            let _farewell = Farewell(Arc::clone(&self));
            let arrival = |name| Arrival::new(name, json!({ "n": 1 })).id("same");
            let arrivals = ["probe.tick", "probe.undeclared"].map(arrival);
            let [receipt] = &context.emit(arrivals).await.unwrap()[..] else {
                return;
            };
            let news = format!("{} emitted, duplicate: {}", self.version, receipt.duplicate);
            self.news.send(news).unwrap();
            std::future::pending().await
        }))
    }
}

struct Bench {
    gateway: Gateway,
    store: Store,
    sender: UnboundedSender<String>,
    news: UnboundedReceiver<String>,
    _folder: tempfile::TempDir,
}

impl Bench {
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path().join("store")).unwrap();
        let (config, settings, limits) =
            (Config::default(), Settings::default(), Limits::default());
        let gateway = Gateway::start(&config, store.clone(), settings, limits, None);
        let gateway = gateway.await.unwrap();
        gateway.run_sources(Pool::new(folder.path().to_owned()), |_, _, _| Ok(()));
        let (sender, news) = unbounded_channel();
        Self {
            gateway,
            store,
            sender,
            news,
            _folder: folder,
        }
    }

    fn configure(&self, version: u32, panics_once: bool) {
        let probe = Source::new(Probe {
            version,
            panics_once: panics_once.into(),
            news: self.sender.clone(),
        });
        let sources = [("probe".to_owned(), probe)].into();
        let config = Config {
            sources,
            ..Config::default()
        };
        self.gateway.reload(&config).unwrap();
    }

    async fn next(&mut self) -> String {
        self.news.recv().await.unwrap()
    }
}

#[tokio::test]
async fn a_task_lasts_until_its_source_changes_and_ends_before_the_next_starts() {
    let mut bench = Bench::start().await;
    bench.configure(1, false);
    assert_eq!(bench.next().await, "1 emitted, duplicate: false");
    bench.configure(1, false);
    for _ in 0..10 {
        tokio::task::yield_now().await;
    }
    assert!(bench.news.is_empty());

    bench.configure(2, false);
    assert_eq!(bench.next().await, "1 ended");
    assert_eq!(bench.next().await, "2 emitted, duplicate: true");
    bench.gateway.shutdown().await;
    assert_eq!(bench.news.try_recv().unwrap(), "2 ended");
}

#[tokio::test]
async fn a_task_that_panics_is_reported_and_started_again() {
    let mut bench = Bench::start().await;
    tokio::time::pause();
    bench.configure(1, true);
    assert_eq!(bench.next().await, "1 emitted, duplicate: false");
    tokio::time::resume();
    bench.gateway.shutdown().await;
    let faults = faults::recent(&bench.store).await.unwrap();
    assert!(faults.iter().any(|fault| fault.cause == "crashed"));
}
