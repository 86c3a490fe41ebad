//! An agent's `sandbox`.

use std::fmt;

use rouse_config::ConfigPath;
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};

use super::proxy::HostRule;

/// What an agent may reach in addition to what it needs to run.
#[derive(Clone, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SandboxSettings {
    /// Further files and folders that it may read.
    #[serde(default)]
    #[schemars(extend("default" = []))]
    pub(crate) read: Vec<ConfigPath>,
    /// Further files and folders that it may write, and Unix sockets that it may connect to.
    #[serde(default)]
    #[schemars(extend("default" = []))]
    pub(crate) write: Vec<ConfigPath>,
    /// Hosts that it may reach, like `"example.com"`, `"*.example.com"` or `"localhost:5432"`.
    /// Without this key, an agent that may use the web reaches every public host, which is `"*"`.
    #[schemars(with = "Option<Vec<String>>")]
    pub(crate) hosts: Option<Vec<HostRule>>,
}

/// The value of `sandbox`: a table, or `false` for none.
#[derive(schemars::JsonSchema)]
#[schemars(untagged)]
pub(crate) enum SandboxKey {
    Table(SandboxSettings),
    Switch(bool),
}

impl SandboxKey {
    pub(crate) fn settings(self) -> Option<SandboxSettings> {
        match self {
            Self::Table(settings) => Some(settings),
            Self::Switch(is_on) => is_on.then(SandboxSettings::default),
        }
    }
}

/// An untagged enum would hide which key of the table is wrong.
impl<'de> Deserialize<'de> for SandboxKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(KeyVisitor)
    }
}

struct KeyVisitor;

impl<'de> Visitor<'de> for KeyVisitor {
    type Value = SandboxKey;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("false, or a table with `read`, `write` or `hosts`")
    }

    fn visit_bool<E: de::Error>(self, is_on: bool) -> Result<SandboxKey, E> {
        Ok(SandboxKey::Switch(is_on))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<SandboxKey, A::Error> {
        SandboxSettings::deserialize(MapAccessDeserializer::new(table)).map(SandboxKey::Table)
    }
}
