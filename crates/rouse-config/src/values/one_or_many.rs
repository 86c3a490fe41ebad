use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{
        self, IntoDeserializer,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};

/// A list that may be written as its only item: `"a"` means `["a"]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OneOrMany<T>(Vec<T>);

impl<T> OneOrMany<T> {
    pub fn as_slice(&self) -> &[T] {
        &self.0
    }
}

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> From<Vec<T>> for OneOrMany<T> {
    fn from(items: Vec<T>) -> Self {
        Self(items)
    }
}

// Not `#[serde(untagged)]`, which would replace the item's own error with a vague one.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor(PhantomData)).map(Self)
    }
}

struct Visitor<T>(PhantomData<T>);

fn one<'de, T: Deserialize<'de>, D: Deserializer<'de>>(item: D) -> Result<Vec<T>, D::Error> {
    T::deserialize(item).map(|item| vec![item])
}

impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one value or a list of them")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Vec<T>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, item: A) -> Result<Vec<T>, A::Error> {
        one(MapAccessDeserializer::new(item))
    }

    fn visit_str<E: de::Error>(self, item: &str) -> Result<Vec<T>, E> {
        one(item.into_deserializer())
    }

    fn visit_i64<E: de::Error>(self, item: i64) -> Result<Vec<T>, E> {
        one(item.into_deserializer())
    }

    fn visit_f64<E: de::Error>(self, item: f64) -> Result<Vec<T>, E> {
        one(item.into_deserializer())
    }

    fn visit_bool<E: de::Error>(self, item: bool) -> Result<Vec<T>, E> {
        one(item.into_deserializer())
    }
}
