//! The host's handle on the store. Each feature adds its own queries to it, in its own folder.

use std::{path::PathBuf, sync::Arc};

use jiff::Timestamp;
use rouse_store::{Component, Lease, Result, Row, Store, Tx, params};
use tokio::sync::watch;

use crate::clock::{Clock, Millis, timestamp};

/// The host's own tables. It also uses those of the notices and the connections.
pub const COMPONENTS: &[Component] = &[
    Component {
        postgres: include_str!("postgres.sql"),
        ..Component::new("host", include_str!("schema.sql"))
    },
    Component::new("consent", include_str!("../approvals/schema.sql")),
    Component::new("cases", include_str!("../cases/schema.sql")),
    Component::new(
        "pull_requests",
        include_str!("../destinations/pull_request/schema.sql"),
    ),
    Component::new("chat", include_str!("../chat/schema.sql")),
    Component::new("open_sessions", include_str!("../runs/sessions/schema.sql")),
];

/// Opens a file that only a host uses, for a trial or a test.
pub(crate) async fn scratch_store(file: PathBuf) -> Result<Store> {
    let store = Store::open(file)?;
    let components = [
        COMPONENTS,
        rouse_notices::COMPONENTS,
        rouse_connect::COMPONENTS,
    ];
    store.migrate(&components.concat(), &[]).await?;
    Ok(store)
}

/// The store, with the clock by which the host dates its rows. Each query is one transaction.
#[derive(Clone)]
pub(crate) struct HostStore {
    pub(crate) store: Store,
    /// Changes when this process has queued results without announcing a change.
    pub(crate) queued: watch::Sender<()>,
    clock: Arc<Clock>,
}

impl HostStore {
    pub(crate) async fn open(
        store: Store,
        wall: impl Fn() -> Millis + Send + Sync + 'static,
    ) -> Result<Self> {
        let latest = store
            .read(|tx| tx.query_one("SELECT latest FROM host_clock", &[], |row| row.get(0)))
            .await?;
        let clock = Arc::new(Clock::new(latest, wall));
        let db = Self {
            store,
            queued: watch::Sender::default(),
            clock,
        };
        let sql = "UPDATE host_clock SET aged_to = COALESCE(aged_to, ?1)";
        db.write(|tx, now| tx.execute(sql, params![now])).await?;
        Ok(db)
    }

    /// The same store, whose writes fail once another replica has taken `lease`.
    pub(crate) fn under(&self, lease: &Lease) -> Self {
        Self {
            store: lease.store().clone(),
            ..self.clone()
        }
    }

    pub(crate) fn now(&self) -> Millis {
        self.clock.now()
    }

    /// Runs `work` with the time. No later write gets an earlier time, even after a restart.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tx<'_>, Millis) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let clock = Arc::clone(&self.clock);
        let write = self.store.write(move |tx| {
            let now = clock.now();
            // Another process may have a later time than this one.
            let sql = "UPDATE host_clock SET latest = ?1 WHERE latest < ?1";
            tx.execute(sql, params![now])?;
            work(tx, now)
        });
        write.await
    }
}

/// Reads a column that holds a time, or NULL.
pub(crate) fn optional_time(row: &Row<'_>, column: usize) -> Result<Option<Timestamp>> {
    Ok(row.get::<Option<Millis>>(column)?.map(timestamp))
}

/// Reads a column that holds a time, unless that has passed.
pub(crate) fn future_time(row: &Row<'_>, column: usize) -> Result<Option<Timestamp>> {
    Ok(optional_time(row, column)?
        .filter(|time| *time > Timestamp::now() && *time != Timestamp::MAX))
}

/// Reads a column that holds millionths of a US dollar, or NULL.
pub(crate) fn dollars(row: &Row<'_>, column: usize) -> Result<Option<f64>> {
    let millionths: Option<u64> = row.get(column)?;
    Ok(millionths.map(|millionths| millionths as f64 / 1e6))
}

/// Lets an enum be stored as one word. It must derive `Deserialize` and `IntoStaticStr`.
macro_rules! stored_as_word {
    ($type:ty) => {
        impl $type {
            /// The name of this value in the store, in JSON and in messages.
            pub fn as_str(self) -> &'static str {
                self.into()
            }
        }

        impl rouse_store::FromValue for $type {
            fn from_value(value: rouse_store::Value<'_>) -> Option<Self> {
                serde_json::from_value(String::from_value(value)?.into()).ok()
            }
        }
    };
}
pub(crate) use stored_as_word;

#[cfg(test)]
pub(crate) mod tests;
