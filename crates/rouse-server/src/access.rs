//! Whether a subscription that was once allowed still is.

use std::sync::Arc;
use std::time::Duration;

use rouse_protocol::{Error, ErrorKind, JsonObject};
use serde_json::Value;
use tokio::time::Instant;

use crate::event_type::SharedCatalog;
use crate::matching::Selector;
use crate::principal::Origin;
use crate::{EventType, Principal, evolution};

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
    pub(crate) catalog: SharedCatalog,
    pub(crate) check: Option<StandingCheck>,
    pub(crate) max_filter_values: usize,
}

/// What a live subscription asked for, and whether it may have it now.
pub(crate) struct Permission {
    pub(crate) principal: Principal,
    pub(crate) name: String,
    pub(crate) arguments: JsonObject,
    /// What the subscriber was told to expect.
    pub(crate) payload_schema: Arc<Value>,
    state: State,
}

enum State {
    Unchecked,
    /// Against this version of its type.
    Granted(Arc<EventType>),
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
        Selector::authorize(&self.catalog.load(), principal, name, arguments, max_values)
            .map(Arc::new)
    }

    pub(crate) fn standing(&self, principal: &Principal) -> Standing {
        match &self.check {
            Some(check) if principal.0.origin == Origin::Authenticated => check(principal),
            _ => Standing::Current(principal.clone()),
        }
    }
}

impl Permission {
    /// One that allows nothing until it has been reviewed.
    pub(crate) fn new(
        principal: Principal,
        name: String,
        arguments: JsonObject,
        payload_schema: Arc<Value>,
    ) -> Self {
        Self {
            principal,
            name,
            arguments,
            payload_schema,
            state: State::Unchecked,
        }
    }

    /// Takes the rights that the caller has just shown, and the fields that its type has gained.
    /// A refresh says nothing of having seen any other change, so that still ends it.
    pub(crate) fn renew(&mut self, principal: Principal, event_type: &EventType) {
        self.principal = principal;
        if self.is_kept_by(event_type) {
            self.payload_schema = Arc::clone(&event_type.payload_schema);
            self.state = State::Unchecked;
        }
    }

    pub(crate) fn review(&mut self, access: &Access, now: Instant) -> Review {
        let withdrawn = || Error::forbidden("revoked", "this caller's access was withdrawn");
        let verdict = match access.standing(&self.principal) {
            Standing::Revoked => return Review::Ended(withdrawn()),
            Standing::Current(current)
                if current == self.principal && self.has_same_type(access) =>
            {
                return Review::Unchanged;
            }
            Standing::Current(current) if current.identity() == self.principal.identity() => {
                self.principal = current;
                self.select(access)
            }
            Standing::Current(_) | Standing::Missing => Err(withdrawn()),
        };
        match (verdict, &self.state) {
            (Ok(selector), _) => {
                self.state = State::Granted(Arc::clone(&selector.event_type));
                Review::Granted(selector)
            }
            (Err(error), State::WithheldSince(since)) if now - *since >= GRACE => {
                Review::Ended(error)
            }
            (Err(_), State::WithheldSince(_)) => Review::Unchanged,
            (Err(_), State::Unchecked | State::Granted(_)) => {
                self.state = State::WithheldSince(now);
                Review::Withheld
            }
        }
    }

    fn has_same_type(&self, access: &Access) -> bool {
        let State::Granted(granted) = &self.state else {
            return false;
        };
        let catalog = access.catalog.load();
        catalog
            .get(&granted.name)
            .is_some_and(|current| Arc::ptr_eq(current, granted))
    }

    fn is_kept_by(&self, event_type: &EventType) -> bool {
        let (told, current) = (&self.payload_schema, &event_type.payload_schema);
        Arc::ptr_eq(told, current) || evolution::is_additive(told, current)
    }

    fn select(&self, access: &Access) -> Result<Arc<Selector>, Error> {
        let changed = |feature, cause: &str| {
            let message = format!(
                "{} has changed ({cause}); list and subscribe again",
                self.name
            );
            Error::schema_changed(feature, message)
        };
        match access.select(&self.principal, &self.name, &self.arguments) {
            Ok(selector) if self.is_kept_by(&selector.event_type) => Ok(selector),
            Ok(_) => Err(changed(
                "payloadSchema",
                "a field is gone, or has another type",
            )),
            // They fitted once.
            Err(error) if error.kind() == ErrorKind::InvalidParams => {
                Err(changed("inputSchema", &error.message))
            }
            Err(error) => Err(error),
        }
    }
}
