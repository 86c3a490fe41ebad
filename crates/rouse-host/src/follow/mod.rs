//! Follows the pull requests that Rouse has opened, and wakes or closes their cases.
//!
//! An event of the source only says that it is time to look. Rouse then reads the pull request,
//! and compares it with what the case has heard. So a webhook that is lost, late or doubled changes
//! nothing, and checks for which no event comes are found too.

mod changes;
mod checks;
mod look;
mod remarks;

use std::{collections::BTreeMap, future::pending, sync::Arc, time::Duration};

use reqwest::Client;
use rouse_connect::Pool;
use rouse_store::Tx;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};

use self::{
    changes::Change,
    look::{Look, LookError},
};
use crate::{
    db::HostStore,
    destinations::pull_request::records::Checkout,
    forge::{ApiError, ApiFailure, Forge},
    retry::retry_forever,
    triggers::Config,
};

/// A pull request is read again after this share of the time since its last change.
const BACK_OFF: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(60 * 60);
/// Events cause no more than one look in this time, unless the source polls more often.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);

/// Follows the pull requests whenever this replica has the lease for that. It never returns.
pub(crate) async fn run(
    db: HostStore,
    pool: Pool,
    timeout: Duration,
    mut configs: watch::Receiver<Arc<Config>>,
) {
    loop {
        let config = Arc::clone(&configs.borrow_and_update());
        let sources = Vec::from_iter(config.pull_requests().map(|it| &*it.source));
        let serve = async {
            while !sources.is_empty() {
                let lease = db.store.lease("pull requests").await;
                let (sender, changes) = mpsc::channel(64);
                let follower = Follower {
                    db: db.under(&lease),
                    config: &config,
                    clients: clients(&config, timeout),
                    followed: BTreeMap::new(),
                };
                let work = async {
                    tokio::join!(
                        changes::listen(&pool, &sources, &sender),
                        follower.run(changes)
                    )
                };
                tokio::select! {
                    _ = lease.lost().run_until_cancelled(work) => {}
                    () = lease.recalled() => {}
                }
            }
            pending().await
        };
        tokio::select! {
            () = serve => {}
            Ok(()) = configs.changed() => {}
        }
    }
}

fn clients(config: &Config, timeout: Duration) -> BTreeMap<&str, Client> {
    let clients = config.forges.iter().filter_map(|(source, forge)| {
        let client = forge.client(timeout);
        let warn =
            |error: &ApiError| tracing::error!(source, "cannot follow pull requests: {error}");
        Some((&**source, client.inspect_err(warn).ok()?))
    });
    clients.collect()
}

struct Follower<'a> {
    db: HostStore,
    config: &'a Config,
    /// By the name of the source.
    clients: BTreeMap<&'a str, Client>,
    /// By the id of the case.
    followed: BTreeMap<String, Followed>,
}

/// An open pull request, and when to read it.
struct Followed {
    checkout: Checkout,
    deliveries: u64,
    interval: Duration,
    changed_at: Instant,
    read_at: Option<Instant>,
    due: Instant,
    last_error: String,
}

impl Followed {
    fn note_change(&mut self) {
        self.changed_at = Instant::now();
        let pause = self.interval.min(SHORTEST_PAUSE);
        self.due = (self.due).min(self.read_at.map_or(self.changed_at, |at| at + pause));
    }

    fn note_look(&mut self) {
        let now = Instant::now();
        let pause = ((now - self.changed_at) / BACK_OFF).min(LONGEST_PAUSE);
        (self.read_at, self.due) = (Some(now), now + pause.max(self.interval));
    }
}

impl Follower<'_> {
    async fn run(mut self, mut changes: mpsc::Receiver<Change>) {
        let mut stored = self.db.store.changes();
        stored.mark_changed();
        loop {
            let next = self.followed.iter().min_by_key(|(_, it)| it.due);
            let next = next.map(|(case_id, it)| (case_id.clone(), it.due));
            let due = next.as_ref().map_or_else(Instant::now, |(_, due)| *due);
            // No branch may starve the others, so the choice among those that are ready is random.
            tokio::select! {
                Ok(()) = stored.changed() => self.load().await,
                Some(change) = changes.recv() => {
                    let concerned = self.followed.values_mut();
                    let concerned = concerned.filter(|it| change.concerns(&it.checkout));
                    concerned.for_each(Followed::note_change);
                }
                () = sleep_until(due), if next.is_some() => {
                    if let Some((case_id, _)) = next {
                        self.look(&case_id).await;
                    }
                }
            }
        }
    }

    /// Catches up with the pull requests that were opened, pushed to or closed.
    async fn load(&mut self) {
        let sql = "SELECT case_id, deliveries FROM host_checkouts JOIN host_cases ON id = case_id
                   WHERE is_followed = 1 AND closed_at IS NULL";
        let open = move |tx: &Tx<'_>| tx.query(sql, &[], |row| Ok((row.get(0)?, row.get(1)?)));
        let store = &self.db.store;
        let open: Vec<(String, u64)> =
            retry_forever("read pull requests", || store.read(open)).await;
        let mut known = std::mem::take(&mut self.followed);
        for (case_id, deliveries) in open {
            let mut followed = known.remove(&case_id);
            if followed
                .as_ref()
                .is_none_or(|it| it.deliveries != deliveries)
            {
                let read = || {
                    let case_id = case_id.clone();
                    store.read(move |tx| Checkout::get(tx, &case_id))
                };
                let checkout = retry_forever("read a pull request", read).await;
                followed = checkout.and_then(|checkout| {
                    let Forge { interval, .. } = self.config.forges.get(&checkout.source)?;
                    Some(Followed {
                        checkout,
                        deliveries,
                        interval: *interval,
                        changed_at: Instant::now(),
                        read_at: None,
                        due: Instant::now(),
                        last_error: String::new(),
                    })
                });
            }
            self.followed.extend(followed.map(|it| (case_id, it)));
        }
    }

    async fn look(&mut self, case_id: &str) {
        let outcome = Look::take(&self.db, self.config, &self.clients, case_id).await;
        let Some(followed) = self.followed.get_mut(case_id) else {
            return;
        };
        followed.note_look();
        match outcome {
            Ok(()) => followed.last_error.clear(),
            Err(error) => {
                let message = error.to_string();
                if followed.last_error != message {
                    tracing::warn!(case = %case_id, "cannot follow a pull request: {message}");
                    followed.last_error = message;
                }
                if let LookError::Api(error) = error
                    && let ApiFailure::RateLimit(wait) = error.failure
                {
                    sleep(wait).await;
                    followed.note_change();
                }
            }
        }
    }
}
