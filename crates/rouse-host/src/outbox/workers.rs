//! Starts one worker for each destination, and the task that addresses notices to them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use metrics::counter;
use parking_lot::Mutex;
use rouse_notices::{Audience, Notice};
use rouse_store::Rank;
use tokio::{sync::watch, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{backlogs, worker::DeliveryWorker};
use crate::{
    db::HostStore,
    destinations::{Destination, DestinationContext, LOG},
    retry::retry_forever,
};

/// How long shutdown goes on sending what waits.
const GRACE: Duration = Duration::from_secs(3);
/// How much longer shutdown waits for a message that is being sent by then.
const LAST_MESSAGE: Duration = Duration::from_secs(15);

/// The destinations of the current configuration.
#[derive(Default)]
pub(super) struct Routes {
    pub(super) destinations: BTreeMap<String, (Destination, DestinationContext)>,
    notify: Option<String>,
}

impl Routes {
    fn address(&self, notice: &Notice) -> Audience {
        let works = |name: &String| notice.except.as_ref() != Some(name);
        let mut audience = match self.notify.clone().filter(works) {
            Some(name) => Audience {
                destinations: [name].into(),
                chat_id: None,
            },
            None => notice.fallback.clone(),
        };
        let takes_notices = |name: &String| match self.destinations.get(name) {
            // Every notice is logged anyway.
            None | Some((Destination::Log { .. }, _)) => false,
            // A two-way chat gets the request itself, with buttons.
            Some((it, _)) if notice.request.is_some() && it.two_way().is_some() => false,
            Some((destination, _)) => destination.settings().takes_notices(),
        };
        (audience.destinations).retain(|name| works(name) && takes_notices(name));
        audience
    }
}

/// The workers of all destinations.
pub(crate) struct DeliveryWorkers {
    pub(super) db: HostStore,
    /// Each destination gets a copy of this.
    context: DestinationContext,
    pub(super) routes: watch::Sender<Arc<Routes>>,
    /// A worker stays when its destination goes, so that no queue ever has two.
    started: Mutex<BTreeSet<String>>,
    tasks: TaskTracker,
    /// Tells the workers to send what needs no wait, and then stop.
    pub(super) drain: CancellationToken,
    /// Tells the workers to start no further message.
    pub(super) closed: CancellationToken,
    abort: CancellationToken,
}

impl DeliveryWorkers {
    pub(crate) fn start(
        db: &HostStore,
        context: DestinationContext,
        declared: &BTreeMap<String, Destination>,
        notify: Option<&String>,
    ) -> Self {
        let workers = Self {
            db: db.clone(),
            context,
            routes: watch::Sender::default(),
            started: Mutex::default(),
            tasks: TaskTracker::new(),
            drain: CancellationToken::new(),
            closed: CancellationToken::new(),
            abort: CancellationToken::new(),
        };
        workers.replace(declared, notify);
        let dispatch = dispatch_notices(db.clone(), workers.routes.subscribe());
        workers.spawn(workers.drain.clone().run_until_cancelled_owned(dispatch));
        workers
    }

    /// Applies a configuration. A message that is being sent is finished under the old one, and
    /// failing deliveries are retried at once.
    pub(crate) fn replace(
        &self,
        declared: &BTreeMap<String, Destination>,
        notify: Option<&String>,
    ) {
        let all = [(LOG.into(), Destination::log())]
            .into_iter()
            .chain(declared.clone());
        let all = all.map(|(name, destination)| (name, (destination, self.context.clone())));
        let routes = Arc::new(Routes {
            destinations: all.collect(),
            notify: notify.cloned(),
        });
        self.routes.send_replace(Arc::clone(&routes));
        for name in routes.destinations.keys() {
            if self.started.lock().insert(name.clone()) {
                self.spawn(DeliveryWorker::new(name, self).run());
            }
        }
        self.spawn(warn_of_orphans(self.db.clone(), routes));
    }

    /// Stops the workers. What is not delivered in time stays in the store for the next start.
    pub(crate) async fn shutdown(&self) {
        let last_notices = dispatch_round(&self.db, self.routes.borrow().clone());
        let _ = timeout(GRACE, last_notices).await;
        self.drain.cancel();
        self.tasks.close();
        let _ = timeout(GRACE, self.tasks.wait()).await;
        self.closed.cancel();
        let _ = timeout(LAST_MESSAGE, self.tasks.wait()).await;
        self.abort.cancel();
        self.tasks.wait().await;
    }

    fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        let abort = self.abort.clone();
        self.tasks.spawn(abort.run_until_cancelled_owned(task));
    }
}

async fn dispatch_notices(db: HostStore, routes: watch::Receiver<Arc<Routes>>) {
    let (mut changes, mut peers) = (db.store.changes(), db.store.peers());
    loop {
        // The newest configuration says where notices go.
        peers.wait_for(|rank| rank != Rank::Superseded).await;
        let routes = routes.borrow().clone();
        dispatch_round(&db, routes).await;
        if changes.changed().await.is_err() {
            return;
        }
    }
}

async fn dispatch_round(db: &HostStore, routes: Arc<Routes>) {
    let dispatch = || {
        let routes = Arc::clone(&routes);
        db.dispatch_notices(move |notice| routes.address(notice))
    };
    loop {
        let notices = retry_forever("send notices", dispatch).await;
        if notices.is_empty() {
            return;
        }
        for notice in notices {
            counter!("rouse_notices_total").increment(1);
            let trigger = notice.trigger.as_ref().map(tracing::field::display);
            tracing::warn!(trigger, reason = %notice.reason, "{}", notice.text);
        }
    }
}

/// Warns of results that still wait for a destination that has left the configuration.
async fn warn_of_orphans(db: HostStore, routes: Arc<Routes>) {
    for backlog in retry_forever("read the queues", || db.store.read(backlogs)).await {
        let (destination, results) = (backlog.destination, backlog.waiting);
        if results > 0 && !routes.destinations.contains_key(&destination) {
            tracing::warn!(
                %destination, results,
                "results wait for a removed destination; add it to deliver them, or give them up \
                 with `rouse delivery drop`"
            );
        }
    }
}
