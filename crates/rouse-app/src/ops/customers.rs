//! Finding one customer's tokens and subscriptions, by the client's name or by its pins.

use std::sync::Arc;

use rouse_auth::tokens::Customer;
use rouse_protocol::JsonObject;
use rouse_server::{
    Principal,
    internal::admin::{Endings, SubscriptionFilter, SubscriptionTest, client_name},
};
use serde_json::Value;

use super::App;
use crate::error::{ErrorKind, Result};

/// Whose subscriptions to show. By default, everyone's.
#[derive(Clone, Default)]
pub struct Whose {
    /// A token's name, or an OAuth subject.
    pub client: Option<String>,
    /// A client matches if its own pins include these.
    pub pins: JsonObject,
    /// An admin token sees only pinned clients, and only the event types that it may subscribe to.
    pub(super) admin: Option<Principal>,
}

impl Whose {
    pub fn new(client: Option<String>, pins: Option<JsonObject>) -> Self {
        Self {
            client: (client.map(|it| it.trim().to_owned())).filter(|it| !it.is_empty()),
            pins: pins.unwrap_or_default(),
            admin: None,
        }
    }

    pub fn is_everyone(&self) -> bool {
        self.client.is_none() && self.pins.is_empty() && self.admin.is_none()
    }
}

impl App {
    /// The customer with these pins. Its values are compared as the filters compare them.
    pub(super) fn customer(&self, subject: Option<String>, arguments: JsonObject) -> Customer {
        let catalog = &self.live().catalog;
        let any_case = arguments.keys().filter(|it| catalog.ignores_case(it));
        Customer {
            any_case: any_case.cloned().collect(),
            subject,
            arguments,
        }
    }

    /// A customer's history is complete. Among everyone's, what ended on request is only noise.
    pub(super) fn subscriptions_of(&self, whose: &Whose) -> Result<SubscriptionFilter> {
        if whose.is_everyone() {
            return Ok(SubscriptionFilter {
                test: None,
                endings: Endings::Unrequested,
            });
        }
        check_values(&whose.pins)?;
        let Whose {
            client,
            pins,
            admin,
        } = whose.clone();
        let customer = self.customer(None, pins);
        let test: SubscriptionTest = Arc::new(move |caller: &Principal, name: &str| {
            let is_theirs =
                |admin: &Principal| admin.may_subscribe(name) && !caller.pins().is_empty();
            (client.as_deref()).is_none_or(|it| it == client_name(caller))
                && admin.as_ref().is_none_or(is_theirs)
                && customer.is(caller)
        });
        Ok(SubscriptionFilter {
            test: Some(test),
            endings: Endings::All,
        })
    }
}

/// Checks that each pin has one value, as it must to name one customer.
pub(super) fn check_values(pins: &JsonObject) -> Result<()> {
    let is_one = |value: &Value| match value {
        Value::String(text) => !text.is_empty(),
        other => other.is_number() || other.is_boolean(),
    };
    match pins.iter().find(|(_, value)| !is_one(value)) {
        None => Ok(()),
        Some((name, _)) => Err(ErrorKind::Invalid.because(format!(
            r#"give {:?} one value that is not empty, as in {{"shop": "acme"}}"#,
            rouse_text::truncate(name, 80)
        ))),
    }
}
