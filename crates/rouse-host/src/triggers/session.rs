//! A trigger's `session`: its events go to an agent session that the owner has open.

use rouse_config::Duration;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How long an event waits for an open session.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum SessionWait {
    Forever,
    /// After this long, the event gets an ordinary run.
    For(Duration),
}

rouse_config::schema!(SessionWait = bool | Duration);

impl SessionWait {
    /// The description that the owner sees in a request for approval.
    pub(crate) fn describe(self) -> String {
        let otherwise = match self {
            Self::Forever => "until a session takes it".into(),
            Self::For(wait) => format!("{wait} for one, and then gets an ordinary run"),
        };
        format!(
            "each event goes to an agent session that you have open. Such a session is NOT confined: \
             it has all of your rights, and `tools` and the limits on cost do not bind it. An event \
             waits {otherwise}"
        )
    }
}

impl TryFrom<Value> for SessionWait {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        const EXPECTED: &str = r#"write true, or how long to wait for a session, like "10m"; to turn it off, leave it out"#;
        match value {
            Value::Bool(true) => Ok(Self::Forever),
            Value::String(text) => text.parse().map(Self::For).map_err(|_| EXPECTED),
            _ => Err(EXPECTED),
        }
    }
}

impl From<SessionWait> for Value {
    fn from(wait: SessionWait) -> Self {
        match wait {
            SessionWait::Forever => true.into(),
            SessionWait::For(wait) => wait.to_string().into(),
        }
    }
}
