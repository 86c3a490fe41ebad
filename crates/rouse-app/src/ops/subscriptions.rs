//! The webhook subscriptions that clients hold on this gateway.

use std::ops::Range;

use jiff::Timestamp;
use rouse_server::internal::admin::{self, Replay, ReplayRefusal};
pub use rouse_server::internal::admin::{
    Health, Replayed, SubscriptionDetail, SubscriptionSummary,
};
use rouse_store::Store;
use serde::Deserialize;

use super::{App, customers::Whose, parse_time};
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
        let read = (self.store)
            .read(move |tx| admin::find_subscriptions(tx, Timestamp::now(), &filter, places));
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

    /// Has `rouse up` send the chosen events to a subscription again.
    pub async fn replay(&self, id: &str, whose: &Whose, choice: ReplayChoice) -> Result<Replayed> {
        let (wanted, filter) = (choice.resolve()?, self.subscriptions_of(whose)?);
        let types = self.live().event_types.clone();
        let outcome = admin::replay(&self.store, id, filter, types, wanted).await?;
        outcome.map_err(|refusal| match refusal {
            ReplayRefusal::NoSubscription => unknown(id),
            ReplayRefusal::Ended { cause } => ErrorKind::Conflict.because(format!(
                "the subscription has ended, since {cause}. Have its client subscribe again, and \
                 then replay by time to the new subscription"
            )),
            ReplayRefusal::Unfit { why } => ErrorKind::Conflict.because(format!(
                "the subscription no longer fits its event type: {why}"
            )),
            ReplayRefusal::NoEvent => ErrorKind::NotFound.because(
                "the log has no event with that id which this subscription matches; `rouse why ID` \
                 shows why not",
            ),
        })
    }
}

/// Ends a subscription, or deletes the record of one that has ended.
pub async fn remove(store: &Store, id: &str) -> Result<()> {
    let was_there = admin::remove_subscription(store, id).await?;
    was_there.then_some(()).ok_or_else(|| unknown(id))
}

/// Which events to send again. With nothing set, those that were given up.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReplayChoice {
    pub event: Option<String>,
    /// This and the next are a time with its zone, or a length of time before now.
    pub since: Option<String>,
    pub until: Option<String>,
}

impl ReplayChoice {
    fn resolve(self) -> Result<Replay> {
        let invalid = |text| Err(ErrorKind::Invalid.because(text));
        let since = self.since.map(|it| moment("since", &it)).transpose()?;
        let until = self.until.map(|it| moment("until", &it)).transpose()?;
        match (self.event, since, until) {
            (None, None, None) => Ok(Replay::GivenUp),
            (Some(id), None, None) => Ok(Replay::Event(id)),
            (Some(_), ..) => invalid("give either `event` or a period, and not both"),
            (None, None, Some(_)) => invalid("`until` needs `since`, which starts the period"),
            (None, Some(since), until) if since >= until.unwrap_or_else(Timestamp::now) => {
                invalid("`since` must be in the past, and before `until`")
            }
            (None, Some(since), until) => Ok(Replay::Period { since, until }),
        }
    }
}

fn moment(name: &str, text: &str) -> Result<Timestamp> {
    parse_time(text.trim()).ok_or_else(|| {
        ErrorKind::Invalid.because(format!(
            "`{name}` must be a length of time such as 90m or 1d, or a time with its zone such as \
             2026-03-02T09:00Z"
        ))
    })
}

fn unknown(id: &str) -> Error {
    ErrorKind::NotFound.because(format!(
        "there is no subscription {id:?}. It may have ended before `retention`; see `rouse subscription list`"
    ))
}
