//! Events: those in the log, their types, publishing them, and what became of each.

mod explanation;
mod filters;
mod publish;
mod search;
mod trail;

use std::time::Duration;

use rouse_connect::LOCAL;
pub use rouse_host::runs::outcomes::Outcome;
use rouse_protocol::{Cursor, EventDescriptor};
use rouse_server::internal::admin;
use rouse_store::Store;

pub use self::{
    explanation::Explanation,
    publish::Publisher,
    search::{EventQuery, EventRow, FoundEvents},
    trail::{EventTrail, Trail},
};
use super::App;
use crate::error::{ErrorKind, Result};

/// How long a server gets to list its event types, while a person or an agent waits.
const LIST_TIMEOUT: Duration = Duration::from_secs(20);

impl App {
    /// The event types that a server offers. The error is `Unavailable` while that server is down.
    pub async fn event_types(&self, server: &str) -> Result<Vec<EventDescriptor>> {
        if server == LOCAL {
            return Ok(self.live().descriptors());
        }
        let pool = self.connections.pool();
        let connection = pool.events(server)?.with_timeout(LIST_TIMEOUT);
        connection.list().await.map_err(|error| {
            let cause = pool.explain(server, &error);
            let kind = match error.is_transient() {
                true => ErrorKind::Unavailable,
                false => ErrorKind::Conflict,
            };
            kind.because(format!("cannot list the events of {server:?}: {cause}"))
        })
    }
}

/// The cursor for "from now": where the log ends.
pub(crate) async fn log_head(store: &Store) -> Result<Cursor> {
    let head = admin::head_cursor(store).await;
    head.map_err(|error| ErrorKind::Store.because(error))
}
