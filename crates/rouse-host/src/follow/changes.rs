//! Tells from a source's events which pull requests may have changed.

use futures_util::future::join_all;
use rouse_client::{Connection, Update};
use rouse_connect::{LOCAL, Pool};
use serde_json::{Value, json};
use tokio::sync::mpsc::Sender;

use crate::{destinations::pull_request::records::Checkout, forge::Subject};

/// The event types that can mean news for a pull request, without their source.
const KINDS: [&str; 6] = [
    "check_run.completed",
    "issue_comment.created",
    "pull_request.closed",
    "pull_request_review.submitted",
    "pull_request_review_comment.created",
    "workflow_run.completed",
];

/// A reason to read pull requests before they are due.
pub(super) enum Change {
    /// Events may have been missed.
    Any,
    Event(Value),
}

impl Change {
    pub(super) fn concerns(&self, checkout: &Checkout) -> bool {
        let Self::Event(event) = self else {
            return true;
        };
        Subject::of(&checkout.source, event).is_some_and(|subject| {
            checkout.repository.is(&subject.repository.to_string())
                && (subject.pull_request() == checkout.pull.number
                    || subject.data["branch"] == *checkout.branch)
        })
    }
}

/// Sends a change for each event of `sources`. It keeps no cursor, since the forge has the facts.
pub(super) async fn listen(pool: &Pool, sources: &[&str], changes: &Sender<Change>) {
    let Ok(connection) = pool.events(LOCAL) else {
        return;
    };
    let names = sources
        .iter()
        .flat_map(|source| KINDS.map(|kind| format!("{source}.{kind}")));
    let offered = connection.list().await.unwrap_or_default();
    let names = names.filter(|name| offered.iter().any(|it| it.name == *name));
    let names = Vec::from_iter(names);
    join_all(names.iter().map(|name| forward(&connection, name, changes))).await;
}

async fn forward(connection: &Connection, name: &str, changes: &Sender<Change>) {
    let mut subscription = connection.subscribe(name).start();
    while let Some(batch) = subscription.next_batch(100).await {
        for update in batch.updates() {
            let change = match update {
                Update::Event(it) => Change::Event(json!({ "name": it.name, "data": it.data })),
                Update::Connected { .. } | Update::Gap => Change::Any,
                _ => continue,
            };
            if changes.send(change).await.is_err() {
                return;
            }
        }
        batch.ack();
    }
}
