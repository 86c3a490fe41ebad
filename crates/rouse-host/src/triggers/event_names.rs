//! A trigger's `event`: one event type, or several.

use std::{collections::BTreeSet, fmt};

use rouse_config::OneOrMany;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The event types of a trigger, sorted. A single one is stored as a plain string.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EventNames(BTreeSet<String>);

impl EventNames {
    pub(crate) fn one(name: &str) -> Self {
        Self([name.to_owned()].into())
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Empty only for terms that have not been checked.
    pub fn first(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    pub fn is_several(&self) -> bool {
        self.0.len() > 1
    }
}

impl fmt::Display for EventNames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.iter()).join(" or "))
    }
}

impl Serialize for EventNames {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.is_several() {
            true => self.0.serialize(serializer),
            false => serializer.serialize_str(self.first()),
        }
    }
}

impl<'de> Deserialize<'de> for EventNames {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let names = OneOrMany::<String>::deserialize(deserializer)?;
        Ok(Self(names.as_slice().iter().cloned().collect()))
    }
}
