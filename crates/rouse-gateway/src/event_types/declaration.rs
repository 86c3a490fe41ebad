//! The form in which an event type is written: `[events."x"]`, and the built-in types alike.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use rouse_config::OneOrMany;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json_path::JsonPath;

/// Event types, by their full names.
pub type Declarations = BTreeMap<String, Declaration>;

/// One event type, as it is written.
#[derive(Debug, Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Declaration {
    /// The name in `[sources]` that these events come from.
    pub(crate) source: Option<String>,
    /// When the event happens. Models choose event types by this text.
    pub(crate) description: Option<String>,
    /// Other event types whose `payload` and `filters` this one starts from.
    pub(crate) extends: Option<OneOrMany<String>>,
    /// The arguments that a subscription may give. A string alone is the `name` of a filter.
    pub(crate) filters: Vec<Short<Filter>>,
    /// The fields to keep, by name; a string alone is the `path` of a field. Without this key, a
    /// publisher's `data` is kept as it was sent.
    pub(crate) payload: Option<Fields>,
    /// A body as the source would send it, for tests of triggers. By default, Rouse makes one up.
    pub(crate) sample: Option<serde_json::Map<String, serde_json::Value>>,
    /// Whether the payload also has `previous`, which is an earlier event's `item`.
    #[serde(skip)]
    pub(crate) has_previous: bool,
}

impl Declaration {
    /// Lays `other` over `self`: where both name a field or a filter, `other` wins.
    pub(crate) fn overlay(&mut self, other: Self) {
        self.description = other.description.or(self.description.take());
        self.sample = other.sample.or(self.sample.take());
        self.has_previous |= other.has_previous;
        self.filters
            .retain(|ours| other.filters.iter().all(|theirs| theirs.name != ours.name));
        self.filters.extend(other.filters);
        if let Some(fields) = other.payload {
            self.payload.get_or_insert_default().extend(fields);
        }
    }
}

/// The fields of a payload, by name.
pub(crate) type Fields = BTreeMap<String, Short<Field>>;

/// One field of a payload. A string alone is its `path`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Field {
    /// Where the value is. The first path that finds something is used, and the default is the
    /// field's own name.
    #[serde(rename = "path", deserialize_with = "paths")]
    #[schemars(with = "OneOrMany<Path>")]
    pub paths: Vec<Path>,
    /// The type of the value, or of each item of a list. By default, any type is accepted.
    #[serde(rename = "type")]
    pub kind: Option<FieldType>,
    /// This text is shown in the event type's schema, and for a filter on this field.
    pub description: Option<String>,
    /// Whether the field is a list. By default, it is one if a path can find several values.
    pub list: Option<bool>,
    /// Makes the value an object with only these fields. In their paths, `$` is that value.
    pub fields: Option<Fields>,
    /// If this is set, the field is a boolean that says whether its path finds something.
    pub exists: bool,
    /// If this is set, finding nothing is an error, so that a wrong path does not go unseen.
    pub required: bool,
    /// Only text that starts with this counts as found, and the prefix is removed.
    pub strip_prefix: Option<String>,
    /// Text is cut to this many characters.
    pub max_length: Option<NonZeroUsize>,
    /// Only this many items are kept from the start of a list.
    pub max_items: Option<NonZeroUsize>,
}

impl Field {
    pub(crate) fn is_list(&self) -> bool {
        let finds_many = || self.paths.iter().any(|path| !path.singular);
        !self.exists && self.list.unwrap_or_else(finds_many)
    }

    /// The declared type, or the one that the other keys imply.
    pub(crate) fn kind(&self) -> Option<FieldType> {
        self.kind.or_else(|| self.implied_kinds().next())
    }

    /// The field that finds a value which this field has already made, and leaves it as it is.
    pub(crate) fn as_stored(&self) -> Self {
        let stored =
            |(name, field): (&String, &Short<Self>)| (name.clone(), field.as_stored().into());
        Self {
            kind: self.kind(),
            description: self.description.clone(),
            // A list of arrays is an array itself.
            list: Some(self.is_list() && self.kind() != Some(FieldType::Array)),
            fields: (self.fields.as_ref()).map(|all| all.iter().map(stored).collect()),
            ..Self::default()
        }
    }

    fn implied_kinds(&self) -> impl Iterator<Item = FieldType> {
        let is_text = self.strip_prefix.is_some() || self.max_length.is_some();
        [
            (self.exists, FieldType::Boolean),
            (self.fields.is_some(), FieldType::Object),
            (is_text, FieldType::String),
        ]
        .into_iter()
        .filter_map(|(applies, kind)| applies.then_some(kind))
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        if self.implied_kinds().any(|kind| Some(kind) != self.kind()) {
            return Err(
                "these keys disagree about the type: `max_length` and `strip_prefix` are for a string, \
                 `fields` for an object and `exists` for a boolean"
                    .into(),
            );
        }
        if self.required && self.exists {
            return Err("a field with `exists` always has a value: remove `required`".into());
        }
        if self.max_items.is_some() && !self.is_list() {
            return Err("`max_items` is for a list: add `list = true`".into());
        }
        self.fields.iter().flatten().try_for_each(|(name, field)| {
            field
                .check()
                .map_err(|reason| format!("{name:?}: {reason}"))
        })
    }
}

impl FromStr for Field {
    type Err = String;

    fn from_str(path: &str) -> Result<Self, String> {
        Ok(Self {
            paths: vec![path.parse()?],
            ..Self::default()
        })
    }
}

/// One subscription argument. A string alone is its `name`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Filter {
    /// The name of the argument.
    pub name: String,
    /// The field of the stored `data` to compare, with dots for nesting. The default is `name`.
    pub field: Option<String>,
    /// What the argument means. The default is the description of the field.
    pub description: Option<String>,
    /// The type of the argument. The default is the type of the field.
    #[serde(rename = "type")]
    pub kind: Option<FieldType>,
    /// If this is not empty, a subscriber may ask for these values only.
    #[serde(default)]
    pub choices: Vec<String>,
    /// Whether upper and lower case count as the same.
    #[serde(default)]
    pub ignore_case: bool,
    /// Clients repeat the argument in the header `Mcp-Param-<header>`, for a proxy to route by.
    pub header: Option<String>,
}

impl Filter {
    /// The field of `data` that it reads.
    pub(crate) fn target(&self) -> &str {
        self.field.as_ref().unwrap_or(&self.name)
    }
}

impl FromStr for Filter {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Ok(Self {
            name: name.to_owned(),
            ..Self::default()
        })
    }
}

/// The declared type of a field or a filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum FieldType {
    String,
    Integer,
    Number,
    Boolean,
    Object,
    Array,
    /// Any usual form of a time, which is stored in RFC 3339.
    Time,
}

impl FieldType {
    /// Its name in the configuration.
    pub(crate) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// A JSONPath (RFC 9535).
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Path {
    pub query: JsonPath,
    /// Whether the path can find at most one value.
    pub singular: bool,
    text: String,
}

impl FromStr for Path {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        rouse_config::check_json_path(text)?;
        let query = JsonPath::parse(text).map_err(|error| {
            format!(
                "{text:?} is not a JSONPath such as \"$.order.id\" or \"$['order-id']\": {error}"
            )
        })?;
        // The grammar allows exactly the singular paths in a comparison.
        let singular = JsonPath::parse(&format!("$[?{text}==0]")).is_ok();
        let text = text.to_owned();
        Ok(Self {
            query,
            singular,
            text,
        })
    }
}

impl TryFrom<String> for Path {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Replicas compare digests of this output, so it holds only the text of the path.
impl fmt::Debug for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.text)
    }
}

fn paths<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Path>, D::Error> {
    OneOrMany::deserialize(deserializer).map(|paths| paths.as_slice().to_vec())
}

/// A table that may be shortened to one string. Event types that extend one another share it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Short<T>(Arc<T>);

impl<T> From<T> for Short<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T: Clone> Short<T> {
    pub(crate) fn to_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

impl<T> Deref for Short<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

rouse_config::schema!(Path = rouse_config::schema::JsonPath);
rouse_config::schema!(Short<Field> = Path | Field);
rouse_config::schema!(Short<Filter> = String | Filter);

// `#[serde(untagged)]` would replace each precise error with a vague one.
impl<'de, T: Deserialize<'de> + FromStr<Err = String>> Deserialize<'de> for Short<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct StringOrTable<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de> + FromStr<Err = String>> Visitor<'de> for StringOrTable<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a table")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(table))
            }
        }

        deserializer
            .deserialize_any(StringOrTable::<T>(PhantomData))
            .map(Self::from)
    }
}
