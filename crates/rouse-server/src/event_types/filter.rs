//! Filters, and the keys that an event has for them.

use std::sync::Arc;

use rouse_protocol::JsonObject;
use rouse_protocol::key::canonical_json;
use serde_json::{Value, json};

use crate::{EventType, plain_json};

/// Subscribers cannot ask for longer values, so events keep none for matching.
const MAX_KEY_BYTES: usize = 1024;

/// An optional subscription argument, which is compared with one field of an event's data.
///
/// A subscriber gives one value or a list. An event matches if its field, or any element of it,
/// equals one of them. An event that lacks the field matches nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub(crate) name: String,
    path: Vec<String>,
    description: Option<String>,
    kind: Option<FilterKind>,
    ignore_case: bool,
    choices: Vec<String>,
    pub(crate) header: Option<String>,
}

/// The JSON type of a [`Filter`]'s values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FilterKind {
    /// Text.
    String,
    /// A whole number.
    Integer,
    /// Any number.
    Number,
    /// `true` or `false`.
    Boolean,
}

/// An event's *keys*, the texts that are compared, for each filter of one version of its type.
#[derive(Clone, Debug)]
pub(crate) struct FilterKeys {
    event_type: Arc<EventType>,
    keys: Vec<Vec<String>>,
}

impl FilterKeys {
    pub(crate) fn of(event_type: &Arc<EventType>, data: &JsonObject) -> Self {
        let member = |filter: &Filter| data.get(filter.path.first()?);
        let keys = event_type.filters.iter().map(|it| it.keys_in(member(it)));
        Self {
            event_type: Arc::clone(event_type),
            keys: keys.collect(),
        }
    }

    /// Finds the keys in JSON text, parsing only the members that the filters read.
    pub(crate) fn of_text(event_type: &Arc<EventType>, data: &str) -> Self {
        let filters = &event_type.filters;
        let (mut keys, mut unread) = (vec![Vec::new(); filters.len()], filters.len());
        let is_wanted = |member: &str| filters.iter().any(|filter| filter.reads(member));
        let visit = |member: &str, value: Value| {
            for (filter, keys) in filters.iter().zip(&mut keys) {
                if filter.reads(member) {
                    (*keys, unread) = (filter.keys_in(Some(&value)), unread.saturating_sub(1));
                }
            }
            unread > 0
        };
        if !filters.is_empty() {
            plain_json::pick(data, is_wanted, visit);
        }
        Self {
            event_type: Arc::clone(event_type),
            keys,
        }
    }

    pub(crate) fn are_for(&self, event_type: &Arc<EventType>) -> bool {
        Arc::ptr_eq(&self.event_type, event_type)
    }

    /// The names of the filters for which the event has no key.
    pub(crate) fn missing(&self) -> Vec<String> {
        let all = self.event_type.filters.iter().zip(&self.keys);
        let missing = all.filter(|(_, keys)| keys.is_empty());
        missing.map(|(filter, _)| filter.name.clone()).collect()
    }

    pub(crate) fn of_filter(&self, filter: usize) -> &[String] {
        &self.keys[filter]
    }
}

impl Filter {
    /// An argument that is compared with the top-level field of the same name.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        Self {
            path: vec![name.clone()],
            name,
            description: None,
            kind: None,
            ignore_case: false,
            choices: Vec::new(),
            header: None,
        }
    }

    /// Compares the argument with a nested field instead. Each element of a list on the path counts.
    #[must_use]
    pub fn path(mut self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.path = keys.into_iter().map(Into::into).collect();
        self
    }

    /// Describes the argument. A model reads this to decide what value to give.
    #[must_use]
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.description = Some(description.into());
        self
    }

    /// Accepts only values of this type. By default any text, number or Boolean is accepted, and
    /// `42` equals `"42"`.
    #[must_use]
    pub fn kind(mut self, kind: FilterKind) -> Self {
        self.kind = Some(kind);
        self
    }

    /// Matches text in any letter case.
    #[must_use]
    pub fn ignore_case(mut self) -> Self {
        self.ignore_case = true;
        self
    }

    /// Accepts only these values, so that a typing mistake is an error instead of matching nothing.
    #[must_use]
    pub fn one_of(mut self, choices: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.choices = choices.into_iter().map(Into::into).collect();
        self
    }

    /// Makes clients repeat the argument in the header `Mcp-Param-{name}`, for proxies to route by.
    /// The filter then takes one value, not a list, and needs a [`kind`](Self::kind) other than
    /// `Number`.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>) -> Self {
        self.header = Some(name.into());
        self
    }

    pub(crate) fn schema(&self) -> Value {
        let one = match self.kind {
            _ if !self.choices.is_empty() => json!({ "type": "string", "enum": self.choices }),
            Some(kind) => json!({ "type": kind.json_type() }),
            None => json!({ "type": ["string", "number", "boolean"] }),
        };
        let mut schema = match &self.header {
            Some(header) => {
                let mut marked = one;
                marked["x-mcp-header"] = header.as_str().into();
                marked
            }
            None => json!({ "anyOf": [one, { "type": "array", "items": one, "minItems": 1 }] }),
        };
        if let Some(description) = &self.description {
            schema["description"] = description.as_str().into();
        }
        schema
    }

    /// The settings that decide which events match, as text for comparing.
    pub(crate) fn rule(&self) -> String {
        json!([self.path, self.ignore_case]).to_string()
    }

    /// The text that a value is compared by, if it can be compared at all.
    pub(crate) fn key(&self, value: &Value) -> Option<String> {
        let key = match value {
            Value::String(text) if text.len() > MAX_KEY_BYTES => return None,
            Value::String(text) => self.fold(text),
            Value::Number(_) | Value::Bool(_) => canonical_json(value),
            Value::Null | Value::Array(_) | Value::Object(_) => return None,
        };
        (key.len() <= MAX_KEY_BYTES).then_some(key)
    }

    /// The key of a subscriber's value. The error says what was expected.
    pub(crate) fn argument_key(&self, value: &Value) -> Result<String, String> {
        let key = self.key(value);
        if !self.choices.is_empty() {
            let chosen = |key: &String| self.choices.iter().any(|word| self.fold(word) == *key);
            let expected = || format!("one of {}", self.choices.join(", "));
            return key.filter(chosen).ok_or_else(expected);
        }
        let typed = |key: &String| match self.kind {
            None => true,
            Some(FilterKind::String) => value.is_string(),
            Some(FilterKind::Integer) => value.is_number() && !key.contains(['.', 'e']),
            Some(FilterKind::Number) => value.is_number(),
            Some(FilterKind::Boolean) => value.is_boolean(),
        };
        key.filter(typed).ok_or_else(|| match self.kind {
            Some(FilterKind::Integer) => "an integer".to_owned(),
            Some(FilterKind::Number) => "a number".to_owned(),
            Some(FilterKind::Boolean) => "true or false".to_owned(),
            Some(FilterKind::String) => format!("a string of up to {MAX_KEY_BYTES} bytes"),
            None => format!("a number, a Boolean or a string of up to {MAX_KEY_BYTES} bytes"),
        })
    }

    fn fold(&self, text: &str) -> String {
        if self.ignore_case {
            text.to_lowercase()
        } else {
            text.to_owned()
        }
    }

    fn reads(&self, member: &str) -> bool {
        self.path.first().is_some_and(|first| first == member)
    }

    /// The keys in `member`, which is the member that this filter [reads](Self::reads).
    fn keys_in(&self, member: Option<&Value>) -> Vec<String> {
        let mut keys = Vec::new();
        self.collect(member, self.path.get(1..).unwrap_or_default(), &mut keys);
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    fn collect(&self, value: Option<&Value>, path: &[String], keys: &mut Vec<String>) {
        match (value, path) {
            (None, _) => {}
            (Some(Value::Array(items)), _) => {
                for item in items {
                    self.collect(Some(item), path, keys);
                }
            }
            (Some(value), []) => keys.extend(self.key(value)),
            (Some(value), [next, rest @ ..]) => self.collect(value.get(next), rest, keys),
        }
    }
}

impl FilterKind {
    fn json_type(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::Boolean => "boolean",
        }
    }
}
