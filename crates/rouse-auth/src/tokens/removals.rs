//! Removed customers, whose credentials from before the removal are no longer valid.

use std::collections::HashMap;

use rouse_protocol::key::canonical_json;
use rouse_server::Principal;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::rights::{check_pins, values_of};

/// The customer to remove: all callers that match every field. The store keeps this as JSON.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Customer {
    /// The `sub` of access tokens.
    pub subject: Option<String>,
    /// Pins. A caller matches if its own pins include these.
    pub arguments: Map<String, Value>,
    /// The names in `arguments` whose filter ignores letter case.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub any_case: Vec<String>,
}

/// A pin's name and one of its values, or `None` and a subject.
type Attribute = (Option<String>, String);

impl Customer {
    pub(crate) fn check(&self) -> Result<(), String> {
        check_pins(&self.arguments)?;
        if self.arguments.values().any(Value::is_array) {
            return Err("give each of `arguments` one value, and not a list".into());
        }
        let attributes = self.attributes();
        if attributes.is_empty() || attributes.iter().any(|(_, value)| value.is_empty()) {
            return Err(r#"say whom to remove, as in {"arguments": {"shop": "acme"}} or {"subject": "user-17"}"#.into());
        }
        Ok(())
    }

    /// Whether a token of Rouse's own with these pins is this customer's.
    pub fn holds(&self, pins: &Map<String, Value>) -> bool {
        self.fits(&attributes(None, pins))
    }

    /// Whether this caller, with any kind of token, is the customer.
    pub fn is(&self, caller: &Principal) -> bool {
        let subject = caller.proof().and_then(|proof| proof.subject.as_deref());
        self.fits(&attributes(subject, caller.pins()))
    }

    fn fits(&self, caller: &[Attribute]) -> bool {
        self.attributes()
            .iter()
            .all(|attribute| match &attribute.0 {
                Some(name) if self.any_case.contains(name) => caller
                    .iter()
                    .any(|theirs| lowercase(theirs) == lowercase(attribute)),
                _ => caller.contains(attribute),
            })
    }

    fn attributes(&self) -> Vec<Attribute> {
        attributes(self.subject.as_deref(), &self.arguments)
    }
}

/// Each removed customer and the time of removal, indexed by its first attribute in lower case.
#[derive(Default)]
pub(super) struct Removals(HashMap<Attribute, Vec<(Customer, i64)>>);

impl Removals {
    pub(super) fn add(&mut self, customer: &Customer, removed_ms: i64) {
        if let Some(first) = customer.attributes().first() {
            let alike = self.0.entry(lowercase(first)).or_default();
            alike.push((customer.clone(), removed_ms));
        }
    }

    /// Whether such a caller was removed at or after `since_ms`.
    pub(super) fn cover(
        &self,
        subject: Option<&str>,
        pins: &Map<String, Value>,
        since_ms: i64,
    ) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let caller = attributes(subject, pins);
        let near = caller
            .iter()
            .filter_map(|attribute| self.0.get(&lowercase(attribute)));
        (near.flatten()).any(|(removed, at_ms)| since_ms <= *at_ms && removed.fits(&caller))
    }
}

/// Lists a caller's attributes as text, so that `42` equals `42.0` and `"42"`, as in a filter.
fn attributes(subject: Option<&str>, pins: &Map<String, Value>) -> Vec<Attribute> {
    let mut attributes = Vec::from_iter(subject.map(|subject| (None, subject.to_owned())));
    for (name, pin) in pins {
        for value in values_of(pin) {
            let text = value
                .as_str()
                .map_or_else(|| canonical_json(value), str::to_owned);
            attributes.push((Some(name.clone()), text));
        }
    }
    attributes
}

fn lowercase((name, value): &Attribute) -> Attribute {
    (name.clone(), value.to_lowercase())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn w13_a_removal_covers_earlier_credentials_that_fit_all_of_it() {
        let mut removals = Removals::default();
        for customer in [
            json!({ "arguments": { "shop": 42 } }),
            json!({ "arguments": { "org": "Über" }, "any_case": ["org"] }),
            json!({ "subject": "ann", "arguments": { "shop": "acme" } }),
        ] {
            removals.add(&serde_json::from_value(customer).unwrap(), 1000);
        }
        for (subject, pins, since_ms, covered) in [
            (None, json!({ "shop": "42", "team": "a" }), 1000, true),
            (None, json!({ "shop": [7, 42] }), 0, true),
            (None, json!({ "shop": 42.0 }), 0, true),
            (None, json!({ "shop": 42 }), 1001, false),
            (None, json!({ "team": 42 }), 0, false),
            (None, json!({ "org": "üBER" }), 0, true),
            (Some("ann"), json!({ "shop": "Acme" }), 0, false),
            (Some("42"), json!({}), 0, false),
            (Some("ann"), json!({ "shop": "acme" }), 0, true),
            (Some("ann"), json!({ "shop": "globex" }), 0, false),
            (Some("bob"), json!({ "shop": "acme" }), 0, false),
        ] {
            let found = removals.cover(subject, pins.as_object().unwrap(), since_ms);
            assert_eq!(found, covered, "{subject:?} {pins} {since_ms}");
        }
    }
}
