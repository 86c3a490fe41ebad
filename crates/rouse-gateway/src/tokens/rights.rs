use rouse_server::{Dialect, Principal};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// What a token may do. The store keeps this as JSON, so its field names are for ever.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rights {
    /// Patterns of event names, in which `*` stands for any text.
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
    /// Pins: the token sees and publishes only events with these values.
    pub arguments: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dialect: Option<Dialect>,
}

impl Rights {
    /// The error is the key at fault, and what is wrong with it.
    pub(crate) fn check(&self) -> Result<(), (&'static str, String)> {
        for (key, patterns) in [("publish", &self.publish), ("subscribe", &self.subscribe)] {
            let allowed = |c: char| !(c.is_whitespace() || c.is_control() || ",?[]{}".contains(c));
            if let Some(bad) = patterns
                .iter()
                .find(|p| p.is_empty() || !p.chars().all(allowed))
            {
                let fix = "use one event name, in which `*` stands for any text, as in \"order.*\"";
                return Err((key, format!("{bad:?} is not a pattern: {fix}")));
            }
        }
        let scalar = |value: &Value| value.is_string() || value.is_number() || value.is_boolean();
        let pin = |value: &Value| match value {
            Value::Array(values) => !values.is_empty() && values.iter().all(scalar),
            single => scalar(single),
        };
        match self.arguments.iter().find(|(_, value)| !pin(value)) {
            None => Ok(()),
            Some((name, _)) => Err((
                "arguments",
                format!(
                    "{name:?} must be a string, a number, a boolean or a list of some \
                     (put quotes around a name with dots)"
                ),
            )),
        }
    }

    pub(crate) fn principal(&self, id: &str) -> Principal {
        let mut principal = Principal::new(id)
            .publish(self.publish.iter().cloned())
            .subscribe(self.subscribe.iter().cloned());
        for (name, value) in &self.arguments {
            principal = principal.pin(name, value.clone());
        }
        match self.dialect {
            Some(dialect) => principal.dialect(dialect),
            None => principal,
        }
    }
}
