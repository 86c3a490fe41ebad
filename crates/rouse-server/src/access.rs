//! Whether a subscription that was once allowed still is.

use std::sync::Arc;
use std::time::Duration;

use rouse_protocol::{Error, JsonObject};
use tokio::time::Instant;

use crate::Principal;
use crate::event_type::Catalog;
use crate::matching::Selector;
use crate::principal::Origin;

/// How long a subscription outlives its right or its type, in case the removal was a mistake.
pub(crate) const GRACE: Duration = Duration::from_secs(60);

/// What has become of a [`Principal`] since it subscribed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Standing {
    /// It has these rights now. Subscriptions that they do not cover are treated as for `Missing`.
    Current(Principal),
    /// It is gone, perhaps by mistake. Delivery stops at once; its subscriptions end after a minute
    /// unless it comes back.
    Missing,
    /// Its subscriptions end at once.
    Revoked,
}

pub(crate) type StandingCheck = Box<dyn Fn(&Principal) -> Standing + Send + Sync>;

/// All that decides who may have which events.
pub(crate) struct Access {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) check: Option<StandingCheck>,
    pub(crate) max_filter_values: usize,
}

/// What a live subscription asked for, and whether it may have it now.
pub(crate) struct Permission {
    pub(crate) principal: Principal,
    pub(crate) name: String,
    pub(crate) arguments: JsonObject,
    state: State,
}

enum State {
    Unchecked,
    Granted,
    WithheldSince(Instant),
}

pub(crate) enum Review {
    Unchanged,
    /// Deliver these, from now on.
    Granted(Arc<Selector>),
    /// Deliver nothing, but keep the place.
    Withheld,
    Ended(Error),
}

impl Access {
    pub(crate) fn select(
        &self,
        principal: &Principal,
        name: &str,
        arguments: &JsonObject,
    ) -> Result<Arc<Selector>, Error> {
        let max_values = self.max_filter_values;
        Selector::authorize(&self.catalog, principal, name, arguments, max_values).map(Arc::new)
    }

    fn standing(&self, principal: &Principal) -> Standing {
        match &self.check {
            Some(check) if principal.0.origin == Origin::Authenticated => check(principal),
            _ => Standing::Current(principal.clone()),
        }
    }
}

impl Permission {
    /// One that allows nothing until it has been reviewed.
    pub(crate) fn new(principal: Principal, name: String, arguments: JsonObject) -> Self {
        Self {
            principal,
            name,
            arguments,
            state: State::Unchecked,
        }
    }

    /// Takes the rights that the caller has just shown. The next review starts afresh from them.
    pub(crate) fn renew(&mut self, principal: Principal) {
        self.principal = principal;
        self.state = State::Unchecked;
    }

    pub(crate) fn review(&mut self, access: &Access, now: Instant) -> Review {
        let withdrawn = || Error::forbidden("revoked", "this caller's access was withdrawn");
        let verdict = match access.standing(&self.principal) {
            Standing::Revoked => return Review::Ended(withdrawn()),
            Standing::Current(current)
                if matches!(self.state, State::Granted) && current == self.principal =>
            {
                return Review::Unchanged;
            }
            Standing::Current(current) if current.identity() == self.principal.identity() => {
                self.principal = current;
                access.select(&self.principal, &self.name, &self.arguments)
            }
            Standing::Current(_) | Standing::Missing => Err(withdrawn()),
        };
        match (verdict, &self.state) {
            (Ok(selector), _) => {
                self.state = State::Granted;
                Review::Granted(selector)
            }
            (Err(error), State::WithheldSince(since)) if now - *since >= GRACE => {
                Review::Ended(error)
            }
            (Err(_), State::WithheldSince(_)) => Review::Unchanged,
            (Err(_), State::Unchecked | State::Granted) => {
                self.state = State::WithheldSince(now);
                Review::Withheld
            }
        }
    }
}
