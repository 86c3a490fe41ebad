//! Serde's errors, in the words of someone who edits a TOML file, and without the bad value.

use std::fmt;

use serde::de::{self, DeserializeOwned, Expected, Unexpected};

use crate::tree::{Node, Value};

/// The key that says which other keys a table has.
const TAG: &str = "kind";

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Fault {
    pub(crate) key: Vec<String>,
    pub(crate) message: String,
    /// The table at `key` lacks something, so none of its entries is to blame.
    lacking: bool,
}

impl Fault {
    fn new(message: String) -> Self {
        Self {
            key: Vec::new(),
            message,
            lacking: false,
        }
    }

    pub(crate) fn under(mut self, key: &str) -> Self {
        self.key.insert(0, key.to_owned());
        self
    }

    /// Extends the key down to the entry that is to blame.
    ///
    /// Serde copies a `kind = ...` table before it reads it, so a fault inside one is reported for
    /// the whole table. Entries are read in order, so dropping them from the end changes nothing
    /// until the culprit goes.
    pub(crate) fn narrowed<T: DeserializeOwned>(mut self, root: &Node) -> Self {
        if self.lacking {
            return self;
        }
        let mut trial = root.clone();
        let mut key = self.key.clone();
        while let Some(entries) = trial.table_mut(&key) {
            let Some(last) = entries.iter().rposition(|(name, _)| name != TAG) else {
                key.extend(entries.first().map(|(tag, _)| tag.clone()));
                break;
            };
            let (name, node) = entries.remove(last);
            if T::deserialize(&trial).err().as_ref() != Some(&self) {
                if let Some(entries) = trial.table_mut(&key) {
                    entries.insert(last, (name.clone(), node));
                }
                key.push(name);
            }
        }
        self.key = key;
        self.without_quoted(root)
    }

    /// Some types, such as `Url`, quote the text that they refuse.
    fn without_quoted(mut self, root: &Node) -> Self {
        let node = root.nearest(&self.key);
        let items = match &node.value {
            Value::List(items) => items.as_slice(),
            _ => std::slice::from_ref(node),
        };
        for item in items {
            if let Value::String(text) = &item.value
                && let Some(message) = self.message.strip_suffix(&format!(": {text:?}"))
            {
                self.message = message.to_owned();
            }
        }
        self
    }
}

impl de::Error for Fault {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message.to_string())
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Bool(_) => "a boolean",
            Unexpected::Signed(_) | Unexpected::Unsigned(_) => "a number",
            Unexpected::Float(_) => "a number with a fraction",
            Unexpected::Str(_) | Unexpected::Char(_) => "a string",
            Unexpected::Seq => "a list",
            Unexpected::Map => "a table",
            _ => "something else",
        };
        Self::new(format!("expected {}, but found {found}", plain(expected)))
    }

    fn invalid_value(_found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::new(format!("expected {}", plain(expected)))
    }

    fn unknown_variant(found: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("unknown value; {}", suggest(found, known)))
    }

    fn unknown_field(found: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("unknown key; {}", suggest(found, known)))
    }

    fn missing_field(key: &'static str) -> Self {
        Self {
            lacking: true,
            ..Self::new(format!("`{key}` is missing"))
        }
    }
}

/// Serde describes what it expects by Rust's names for types.
fn plain(expected: &dyn Expected) -> String {
    let expected = expected.to_string();
    let last_word = expected.rsplit(' ').next().unwrap_or_default();
    let plain = match last_word {
        "u8" | "u16" | "u32" | "u64" | "usize" if expected.contains("nonzero") => {
            "a whole number above zero"
        }
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number, not negative or huge",
        "i32" | "i64" => "a whole number",
        "f32" | "f64" => "a number",
        "boolean" => "true or false, without quotes",
        "sequence" => "a list, like [\"a\", \"b\"]",
        "map" => "a table",
        _ if expected.starts_with("struct ") || expected.contains("tagged enum ") => "a table",
        _ if expected.starts_with("enum ") || expected == "variant identifier" => "a string",
        _ => return expected,
    };
    plain.to_owned()
}

fn suggest(found: &str, known: &[&str]) -> String {
    const ALIKE: f64 = 0.8;

    let found = found.to_lowercase();
    let nearest = known
        .iter()
        .map(|name| (strsim::jaro_winkler(&found, name), name))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((likeness, name)) if likeness >= ALIKE => format!("did you mean `{name}`?"),
        Some(_) => format!("expected one of `{}`", known.join("`, `")),
        None => "nothing more belongs here".to_owned(),
    }
}
