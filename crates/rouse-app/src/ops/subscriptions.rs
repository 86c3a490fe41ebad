//! The webhook subscriptions that clients hold on this gateway.

use std::ops::Range;

use jiff::Timestamp;
use rouse_server::internal::admin;
pub use rouse_server::internal::admin::{Health, SubscriptionDetail, SubscriptionSummary};
use rouse_store::Store;

use super::{App, customers::Whose};
use crate::error::{Error, ErrorKind, Result};

/// Lists the subscriptions that have not ended, with those in trouble first.
pub(super) async fn list(store: &Store, limit: usize) -> Result<Vec<SubscriptionSummary>> {
    let read = store.read(move |tx| admin::subscriptions(tx, Timestamp::now(), limit));
    Ok(read.await?)
}

impl App {
    /// Gives these `places` of the list. Those in trouble come first, and those that have ended
    /// last. `all` adds those that ended on request.
    pub async fn subscriptions(
        &self,
        whose: &Whose,
        all: bool,
        places: Range<usize>,
    ) -> Result<Vec<SubscriptionSummary>> {
        let mut filter = self.subscriptions_of(whose)?;
        if all {
            filter.endings = admin::Endings::All;
        }
        let read = (self.store).read(move |tx| admin::find_subscriptions(tx, Timestamp::now(), &filter, places));
        Ok(read.await?)
    }

    pub async fn subscription(&self, id: &str, whose: &Whose) -> Result<SubscriptionDetail> {
        let (key, live, mut filter) = (id.to_owned(), self.live(), self.subscriptions_of(whose)?);
        filter.endings = admin::Endings::All;
        let read = self.store.read(move |tx| {
            admin::subscription(tx, Timestamp::now(), &key, &filter, &live.event_types)
        });
        read.await?.ok_or_else(|| unknown(id))
    }
}

/// Ends a subscription, or deletes the record of one that has ended.
pub async fn remove(store: &Store, id: &str) -> Result<()> {
    let was_there = admin::remove_subscription(store, id).await?;
    was_there.then_some(()).ok_or_else(|| unknown(id))
}

/// Queues all given-up events again, or only `event`, and returns how many there were.
pub async fn replay(store: &Store, id: &str, event: Option<&str>) -> Result<usize> {
    match admin::replay_given_up(store, id, event).await? {
        None => Err(unknown(id)),
        Some(0) if event.is_some() => Err(ErrorKind::NotFound.because(format!(
            "it has no given-up event with that id in the log; see `rouse subscription show {id}`"
        ))),
        Some(count) => Ok(count),
    }
}

fn unknown(id: &str) -> Error {
    ErrorKind::NotFound.because(format!(
        "there is no subscription {id:?}. It may have ended before `retention`; see `rouse subscription list`"
    ))
}
