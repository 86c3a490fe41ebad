//! Checking a trigger against what its server offers.

use rouse_config::Problem;
use rouse_protocol::{DeliveryMode, EventDescriptor};
use serde_json::Value;

use super::{Trigger, chains, own_source::own_event_types};
use crate::gate::Payload;

/// Why a configuration, or one of its triggers, cannot be applied.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] Problem),
    #[error(transparent)]
    Store(#[from] rouse_store::Error),
}

impl Trigger {
    /// Checks that the server lists the event, that the terms fit it, and that its events have a way
    /// to get here.
    pub fn check_offer(
        &self,
        name: &str,
        offered: &[EventDescriptor],
        has_public_url: bool,
    ) -> Result<(), Problem> {
        let at = |key| move |message: String| Problem::new(["triggers", name, key], message);
        if self.is_chained() {
            return self.check_schemas(name, &[&chains::descriptor()]);
        }
        // The server lists none of Rouse's own types, and a misspelt one should lead to them.
        let is_own =
            |name: &str| name.starts_with("rouse.") && offered.iter().all(|it| it.name != name);
        let own = (self.has_own_source() || self.is_local() && is_own(self.event.first()))
            .then(|| [own_event_types(), vec![chains::descriptor()]].concat());
        let offered = own.as_deref().unwrap_or(offered);
        let find = |wanted: &str| {
            let event = offered.iter().find(|event| event.name == wanted);
            event.ok_or_else(|| at("event")(self.no_such_event(wanted, offered)))
        };
        let events = self.event.iter().map(find);
        let events = events.collect::<Result<Vec<_>, _>>()?;
        self.check_schemas(name, &events)?;
        (events.iter())
            .try_for_each(|event| self.check_mode(&event.delivery, has_public_url))
            .map_err(at("mode"))
    }

    /// Whether it has any of the terms that [`check_schemas`](Self::check_schemas) looks at.
    pub(crate) fn depends_on_schemas(&self) -> bool {
        let has_key = self.batch.as_ref().is_some_and(|batch| batch.key.is_some());
        !self.arguments.is_empty() || self.filter.is_some() || self.case.is_some() || has_key
    }

    /// Checks `arguments` against each type's `inputSchema`, and expressions against its
    /// `payloadSchema`. `where` only has to fit one of the types.
    pub(crate) fn check_schemas(
        &self,
        name: &str,
        events: &[&EventDescriptor],
    ) -> Result<(), Problem> {
        let at = |keys: &'static [&'static str]| {
            move |message: String| Problem::new(["triggers", name].iter().chain(keys), message)
        };
        let mut unfit = Vec::new();
        for event in events {
            self.check_arguments(event).map_err(at(&["arguments"]))?;
            let payload = Payload {
                schema: &event.payload_schema.clone().into(),
                // Rouse's own gateway keeps only declared fields. Its schemas stay open, so that a
                // subscriber's copy still fits once a field is added.
                is_closed: self.is_local(),
            };
            unfit
                .extend((self.filter.as_ref()).and_then(|it| it.check_as_condition(payload).err()));
            if unfit.len() == events.len() {
                return Err(at(&["where"])(unfit.remove(0)));
            }
            if let Some(key) = self.batch.as_ref().and_then(|batch| batch.key.as_ref()) {
                key.check_as_key(payload).map_err(at(&["batch", "key"]))?;
            }
            if let Some(case) = &self.case {
                case.check_as_key(payload).map_err(at(&["case"]))?;
            }
        }
        Ok(())
    }

    /// Checks what can be known of the mode while the server cannot be asked.
    pub fn check_reach(&self, name: &str, has_public_url: bool) -> Result<(), Problem> {
        let checked = self.check_mode(&[], has_public_url);
        checked.map_err(|message| Problem::new(["triggers", name, "mode"], message))
    }

    fn no_such_event(&self, wanted: &str, offered: &[EventDescriptor]) -> String {
        let names = offered.iter().map(|event| event.name.as_str());
        let fix = match rouse_text::nearest(wanted, names) {
            Some(nearest) => format!("the nearest is {nearest:?}"),
            None if self.is_local() => "add it to [sources] and [events]".into(),
            None => format!("the server {:?} offers none", self.server),
        };
        format!("there is no event type {wanted:?}; {fix}")
    }

    fn check_arguments(&self, event: &EventDescriptor) -> Result<(), String> {
        let mut schema = Value::from(event.input_schema.clone());
        close(&mut schema);
        // If the server's schema is invalid, the arguments are left for the server to judge.
        let Ok(validator) = jsonschema::validator_for(&schema) else {
            return Ok(());
        };
        let arguments = Value::from(self.arguments.clone());
        let Err(error) = validator.validate(&arguments) else {
            return Ok(());
        };
        let fault = match error.instance_path().as_str().strip_prefix('/') {
            Some(path) => format!("`{path}`: {error}"),
            None => error.to_string(),
        };
        let known = schema["properties"].as_object().into_iter().flatten();
        let known = Vec::from_iter(known.map(|(name, _)| format!("`{name}`")));
        Err(match known.is_empty() {
            true => fault,
            false => format!("{fault}; {:?} takes {}", event.name, known.join(", ")),
        })
    }

    /// A server that names no mode is taken to allow any.
    fn check_mode(&self, offered: &[DeliveryMode], has_public_url: bool) -> Result<(), String> {
        let needs_url = match self.mode.required() {
            Some(mode) if !offered.is_empty() && !offered.contains(&mode) => {
                let offered = Vec::from_iter(offered.iter().map(ToString::to_string));
                return Err(format!(
                    "the server delivers this event only by {}; use that, or remove `mode`",
                    offered.join(" or ")
                ));
            }
            required
                if self.event.is_several()
                    && (required == Some(DeliveryMode::Webhook)
                        || offered == [DeliveryMode::Webhook]) =>
            {
                return Err(
                    "several event types come only by push or poll; give each type that \
                            is to come by webhook a trigger of its own"
                        .into(),
                );
            }
            Some(DeliveryMode::Webhook) => {
                "webhook mode needs `public_url`; set that, or remove `mode`"
            }
            None if offered == [DeliveryMode::Webhook] => {
                "the server delivers this event only by webhook, which needs `public_url`; set that"
            }
            _ => return Ok(()),
        };
        match has_public_url {
            true => Ok(()),
            false => Err(needs_url.into()),
        }
    }
}

/// Makes an object that lists its properties refuse others, unless it says that there are more. A
/// server that ignores a misspelt filter would send every event.
fn close(schema: &mut Value) {
    const MAY_ADD_MORE: [&str; 10] = [
        "additionalProperties",
        "unevaluatedProperties",
        "patternProperties",
        "dependentSchemas",
        "dependencies",
        "allOf",
        "anyOf",
        "oneOf",
        "if",
        "$ref",
    ];
    if MAY_ADD_MORE.iter().any(|key| schema.get(key).is_some()) {
        return;
    }
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.values_mut().for_each(close);
        schema["additionalProperties"] = false.into();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(changes: Value, delivery: &[&str], has_public_url: bool) -> Result<(), String> {
        let mut terms = json!({"server": "far", "event": "order.paid", "agent": "a"});
        for (key, value) in changes.as_object().unwrap() {
            terms[key] = value.clone();
        }
        let offered = json!([{
            "name": "order.paid",
            "delivery": delivery,
            "inputSchema": {"properties": {"shop": {"type": "string"}}},
            "payloadSchema": {"properties": {"total": {"type": "number"}}},
        }]);
        let offered: Vec<_> = serde_json::from_value(offered).unwrap();
        let terms: Trigger = serde_json::from_value(terms).unwrap();
        let checked = terms.check_offer("t", &offered, has_public_url);
        checked.map_err(|problem| problem.to_string())
    }

    #[test]
    fn terms_that_the_server_cannot_meet_are_refused_with_the_fix() {
        for (changes, delivery, expected) in [
            (
                json!({"event": "order.payed"}),
                "poll",
                r#"the nearest is "order.paid""#,
            ),
            (json!({"arguments": {"shoe": "x"}}), "poll", "takes `shop`"),
            (
                json!({"arguments": {"shop": 1}}),
                "poll",
                "t.arguments: `shop`: 1 is not",
            ),
            (
                json!({"mode": "push"}),
                "poll",
                "t.mode: the server delivers this event only by poll",
            ),
            (json!({"mode": "webhook"}), "webhook", "`public_url`"),
            (json!({}), "webhook", "`public_url`"),
            (
                json!({"where": "data.total == '1'"}),
                "poll",
                "t.where: it can never be true",
            ),
            (
                json!({"batch": {"key": "data.total.net"}}),
                "poll",
                "t.batch.key: it would fail",
            ),
        ] {
            let error = check(changes, &[delivery], false).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_schema_that_may_have_more_arguments_is_left_open() {
        let properties = json!({"shop": {}});
        for open in [
            json!({"type": "object"}),
            json!({"properties": properties, "additionalProperties": true}),
            json!({"properties": properties, "allOf": [{"properties": {"country": {}}}]}),
        ] {
            let mut schema = open.clone();
            close(&mut schema);
            assert_eq!(schema, open);
        }
    }

    #[test]
    fn one_possible_mode_is_enough() {
        let narrow = json!({"arguments": {"shop": "acme"}});
        assert_eq!(check(narrow, &["webhook", "poll"], false), Ok(()));
        assert_eq!(check(json!({}), &["webhook"], true), Ok(()));
        assert_eq!(check(json!({"mode": "push"}), &[], false), Ok(()));
    }
}
