//! Checks whether a running subscription is still allowed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rouse_protocol::{Error, ErrorKind, JsonObject};
use serde_json::Value;
use tokio::time::Instant;

use crate::event_types::{SharedCatalog, compatibility};
use crate::matching::{Arguments, Selector};
use crate::principal::Origin;
use crate::{EventType, Principal, StorageError};

/// How long a subscription survives losing its right or its event type, in case of a mistake.
pub(crate) const GRACE: Duration = Duration::from_secs(60);

/// The current state of a [`Principal`] that subscribed earlier.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum AccessStatus {
    /// The caller's current rights. Subscriptions outside them are treated as for `Missing`.
    Current(Principal),
    /// The caller is gone, perhaps by mistake. Delivery stops at once, and its subscriptions end
    /// after a minute unless it comes back.
    Missing,
    /// The caller's subscriptions end at once.
    Revoked,
}

/// The callback that [`Builder::access`](crate::Builder::access) sets.
pub(crate) type AccessCheck = Box<dyn Fn(&Principal) -> AccessStatus + Send + Sync>;

/// A callback that brings the [`AccessCheck`] up to date with a shared store.
pub(crate) type Refresh =
    Box<dyn Fn() -> BoxFuture<'static, Result<(), StorageError>> + Send + Sync>;

/// Everything that decides which caller may receive which events.
pub(crate) struct Access {
    pub(crate) catalog: SharedCatalog,
    pub(crate) check: Option<AccessCheck>,
    pub(crate) refresh: Option<Refresh>,
    pub(crate) max_filter_values: usize,
    pub(crate) promises: compatibility::Promises,
}

/// What a subscription asked for, and whether that is currently allowed.
pub(crate) struct Permission {
    pub(crate) principal: Principal,
    pub(crate) name: String,
    pub(crate) arguments: Arguments,
    /// The payload schema that the subscriber was promised.
    pub(crate) payload_schema: Arc<Value>,
    state: State,
}

enum State {
    Unchecked,
    /// Allowed, as checked against this version of the event type.
    Granted(Arc<EventType>),
    WithheldSince(Instant),
}

/// The result of checking a [`Permission`] again.
pub(crate) enum Review {
    Unchanged,
    /// Deliver the events that this selector matches.
    Granted(Arc<Selector>),
    /// Deliver nothing, but keep the subscription's position.
    Withheld(Error),
    /// Delivery has been withheld for the whole of [`GRACE`].
    Ended(Error),
    Revoked(Error),
}

const WITHDRAWN: &str = "this caller's access was withdrawn";

/// Rewords a review's error for the server's owner, without the advice to the client.
pub(crate) fn cause_of(error: &Error) -> &str {
    match error.message.as_str() {
        WITHDRAWN => "its token is gone, or has other pins",
        message => message.rsplit_once("; ").map_or(message, |it| it.0),
    }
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

    pub(crate) fn status(&self, principal: &Principal) -> AccessStatus {
        match &self.check {
            Some(check) if principal.0.origin == Origin::Authenticated => check(principal),
            _ => AccessStatus::Current(principal.clone()),
        }
    }
}

impl Permission {
    /// The permission allows nothing until it has been reviewed.
    pub(crate) fn new(
        principal: Principal,
        name: String,
        arguments: Arguments,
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

    /// Applies a refresh: the caller's current rights, and any fields that the type has gained. An
    /// incompatible change is not accepted, as a refresh does not show that the client knows of it.
    pub(crate) fn renew(&mut self, principal: Principal, event_type: &EventType) {
        self.principal = principal;
        if self.is_compatible_with(event_type) {
            self.payload_schema = Arc::clone(event_type.promised_schema());
            self.state = State::Unchecked;
        }
    }

    /// Applies a refresh that another replica stored.
    pub(crate) fn apply_refresh(&mut self, principal: Principal, payload_schema: Arc<Value>) {
        (self.principal, self.payload_schema) = (principal, payload_schema);
        if matches!(self.state, State::Granted(_)) {
            self.state = State::Unchecked;
        }
    }

    /// Checks access again. Without `may_end`, it only withholds, and [`GRACE`] does not start.
    pub(crate) fn review(&mut self, access: &Access, now: Instant, may_end: bool) -> Review {
        let withdrawn = || Error::forbidden("revoked", WITHDRAWN);
        let selected = match access.status(&self.principal) {
            AccessStatus::Revoked if may_end => return Review::Revoked(withdrawn()),
            AccessStatus::Current(current)
                if current == self.principal && self.has_same_type(access) =>
            {
                return Review::Unchanged;
            }
            AccessStatus::Current(current)
                if current == self.principal || current.identity() == self.principal.identity() =>
            {
                self.principal = current;
                self.select(access)
            }
            AccessStatus::Current(_) | AccessStatus::Missing | AccessStatus::Revoked => {
                Err(withdrawn())
            }
        };
        match (selected, &self.state) {
            (Ok(selector), _) => {
                self.state = State::Granted(Arc::clone(&selector.event_type));
                Review::Granted(selector)
            }
            (Err(_), State::WithheldSince(_)) if !may_end => {
                self.state = State::WithheldSince(now);
                Review::Unchanged
            }
            (Err(error), State::WithheldSince(since)) if now - *since >= GRACE => {
                Review::Ended(error)
            }
            (Err(_), State::WithheldSince(_)) => Review::Unchanged,
            (Err(error), State::Unchecked | State::Granted(_)) => {
                self.state = State::WithheldSince(now);
                Review::Withheld(error)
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

    fn is_compatible_with(&self, event_type: &EventType) -> bool {
        let (told, current) = (&self.payload_schema, &event_type.payload_schema);
        Arc::ptr_eq(told, event_type.promised_schema()) || compatibility::is_additive(told, current)
    }

    pub(crate) fn select(&mut self, access: &Access) -> Result<Arc<Selector>, Error> {
        let changed = |feature, cause: &str| {
            let message = format!(
                "{} has changed ({cause}); list and subscribe again",
                self.name
            );
            Error::schema_changed(feature, message)
        };
        match access.select(&self.principal, &self.name, &self.arguments.parse()) {
            Ok(selector) => {
                if let Some(kept) =
                    (access.promises).kept(&self.payload_schema, &selector.event_type)
                {
                    self.payload_schema = kept;
                    return Ok(selector);
                }
                let current = &selector.event_type.payload_schema;
                let field = compatibility::broken_field(&self.payload_schema, current);
                let field = field.map_or("a field".into(), |it| format!("the field `{it}`"));
                let cause = format!("{field} is gone, or has another type");
                Err(changed("payloadSchema", &cause))
            }
            // The arguments were valid once, so the type's filters have changed.
            Err(error) if error.kind() == ErrorKind::InvalidParams => {
                Err(changed("inputSchema", &error.message))
            }
            Err(error) => Err(error),
        }
    }
}
