//! Picks the declared fields out of a body, and describes the result as a JSON Schema.
//!
//! A field that is absent, or of the wrong type, is left out. So the result always fits the schema.

use std::fmt;

use serde_json::{Map, Value, json};

use crate::declaration::{Field, Fields, Kind};
use crate::json::type_name;

/// A value that is not of its declared type. It never holds the value itself.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Misfit {
    field: String,
    expected: Kind,
    found: &'static str,
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { field, found, .. } = self;
        let expected = self.expected.name();
        write!(
            f,
            "the field {field:?} is declared as {expected}, but is {found}"
        )
    }
}

/// The declared fields of `body`, and the first value that had to be left out for its type.
pub(crate) fn project(fields: &Fields, body: &Value) -> (Map<String, Value>, Option<Misfit>) {
    let mut misfit = None;
    (pick_all(fields, body, &mut misfit), misfit)
}

fn pick_all(fields: &Fields, body: &Value, misfit: &mut Option<Misfit>) -> Map<String, Value> {
    fields
        .iter()
        .filter_map(|(name, field)| Some((name.clone(), pick(name, field, body, misfit)?)))
        .collect()
}

fn pick(name: &str, field: &Field, body: &Value, misfit: &mut Option<Misfit>) -> Option<Value> {
    let by_name = field
        .paths
        .is_empty()
        .then(|| Vec::from_iter(body.get(name)));
    let by_path = field.paths.iter().map(|path| path.query.query(body).all());
    let mut findings = by_name.into_iter().chain(by_path);

    if field.exists {
        return Some(findings.flatten().any(|value| !value.is_null()).into());
    }
    let mut convert = |value| convert(name, field, value, misfit);
    if !field.is_list() {
        return findings.flatten().find_map(convert);
    }
    let most = field.max_items.map_or(usize::MAX, usize::from);
    let items = findings.find_map(|found| {
        let items = found.into_iter().flat_map(|value| match value {
            Value::Array(items) if field.kind() != Some(Kind::Array) => items.as_slice(),
            single => std::slice::from_ref(single),
        });
        let items: Vec<_> = items.filter_map(&mut convert).take(most).collect();
        (!items.is_empty()).then_some(items)
    });
    Some(items.unwrap_or_default().into())
}

fn convert(name: &str, field: &Field, value: &Value, misfit: &mut Option<Misfit>) -> Option<Value> {
    if value.is_null() {
        return None;
    }
    if let Some(expected) = field.kind().filter(|kind| !fits(*kind, value)) {
        misfit.get_or_insert_with(|| Misfit {
            field: name.to_owned(),
            expected,
            found: type_name(value),
        });
        return None;
    }
    Some(match (value, &field.fields) {
        (_, Some(fields)) => pick_all(fields, value, misfit).into(),
        (Value::String(text), _) => {
            let text = text.strip_prefix(field.strip_prefix.as_deref().unwrap_or(""))?;
            cut(text, field.max_length.map_or(usize::MAX, usize::from)).into()
        }
        _ => value.clone(),
    })
}

fn fits(kind: Kind, value: &Value) -> bool {
    match (kind, value) {
        // As in JSON Schema, 7.0 is an integer. The digits are read as text, so size is no bar.
        (Kind::Integer, Value::Number(number)) => {
            let (whole, fraction) = number
                .as_str()
                .split_once('.')
                .unwrap_or((number.as_str(), ""));
            !whole.contains(['e', 'E']) && fraction.bytes().all(|digit| digit == b'0')
        }
        (Kind::String, Value::String(_))
        | (Kind::Number, Value::Number(_))
        | (Kind::Boolean, Value::Bool(_))
        | (Kind::Object, Value::Object(_))
        | (Kind::Array, Value::Array(_)) => true,
        _ => false,
    }
}

/// At most `most` characters, the last of them an ellipsis if any were dropped.
pub(crate) fn cut(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.to_owned();
    }
    let mut tail = text.char_indices().skip(most.saturating_sub(1));
    match (tail.next(), tail.next()) {
        (Some((end, _)), Some(_)) => format!("{}…", &text[..end]),
        _ => text.to_owned(),
    }
}

/// Halves the largest field, or drops it if it cannot be halved. False when nothing is left.
pub(crate) fn shrink(data: &mut Map<String, Value>) -> bool {
    let largest = data
        .iter_mut()
        .max_by_key(|(_, value)| value.to_string().len());
    match largest {
        None => return false,
        Some((_, Value::String(text))) if text.len() > 16 => {
            *text = cut(text, text.chars().count() / 2);
        }
        Some((_, Value::Array(items))) if !items.is_empty() => items.truncate(items.len() / 2),
        Some((name, _)) => {
            let name = name.clone();
            data.remove(&name);
        }
    }
    true
}

/// Leaves out each array or object that would nest more than `levels` deep, counting `data` as one.
/// Says whether there was any.
pub(crate) fn limit_depth(data: &mut Map<String, Value>, levels: usize) -> bool {
    fn keep(value: &mut Value, levels: usize, dropped: &mut bool) -> bool {
        match value {
            Value::Array(_) | Value::Object(_) if levels <= 1 => {
                *dropped = true;
                return false;
            }
            Value::Array(items) => items.retain_mut(|item| keep(item, levels - 1, dropped)),
            Value::Object(members) => members.retain(|_, item| keep(item, levels - 1, dropped)),
            _ => {}
        }
        true
    }

    let mut dropped = false;
    data.retain(|_, value| keep(value, levels, &mut dropped));
    dropped
}

/// The schema of everything that [`project`] can return for `fields`.
pub(crate) fn schema(fields: &Fields) -> Value {
    let describe = |(name, field): (&String, &Field)| {
        let mut one = match (&field.fields, field.kind()) {
            (Some(fields), _) => schema(fields),
            (None, Some(kind)) => json!({ "type": kind.name() }),
            (None, None) => json!({}),
        };
        if field.is_list() {
            one = json!({ "type": "array", "items": one });
        }
        if let Some(description) = &field.description {
            one["description"] = description.as_str().into();
        }
        (name.clone(), one)
    };
    let properties: Map<_, _> = fields.iter().map(|(n, f)| describe((n, f))).collect();
    json!({ "type": "object", "properties": properties })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FIELDS: &str = r#"
        id     = "$.id"
        total  = { type = "number" }
        count  = { type = "integer" }
        who    = { path = ["$.user.login", "$.user.name"], type = "string" }
        tags   = { type = "string", list = true }
        skus   = { path = "$.items[*].sku", max_items = 2 }
        first  = { path = "$.items[*].sku", list = false }
        items  = { list = true, fields = { sku = { max_length = 3 } } }
        branch = { path = "$.ref", strip_prefix = "refs/heads/" }
        gift   = { exists = true }
    "#;

    fn fields() -> Fields {
        toml::from_str(FIELDS).unwrap()
    }

    #[test]
    fn only_declared_fields_are_kept() {
        let body = json!({
            "id": { "any": [1] }, "card": "4242", "total": null, "gift": {},
            "user": { "login": null, "name": "octo" }, "tags": ["a", null, "b"], "ref": "refs/heads/x/y",
            "items": [{ "sku": "ééé", "cost": 1 }, { "sku": "éééé" }, { "sku": "c" }],
        });
        let expected = json!({
            "id": { "any": [1] }, "gift": true, "who": "octo", "tags": ["a", "b"], "branch": "x/y",
            "skus": ["ééé", "éééé"], "first": "ééé",
            "items": [{ "sku": "ééé" }, { "sku": "éé…" }, { "sku": "c" }],
        });
        let (data, misfit) = project(&fields(), &body);
        assert_eq!((data.into(), misfit), (expected, None));
    }

    #[test]
    fn numbers_keep_every_digit() {
        let body = r#"{"total": 0.10000000000000000001, "count": 123456789012345678901234567890}"#;
        let (data, _) = project(&fields(), &serde_json::from_str(body).unwrap());
        assert_eq!(data["total"].to_string(), "0.10000000000000000001");
        assert_eq!(data["count"].to_string(), "123456789012345678901234567890");
    }

    #[test]
    fn a_value_of_the_wrong_type_is_left_out_and_reported() {
        let body = json!({ "count": 1.5, "total": 2, "ref": "refs/tags/v1" });
        let (data, misfit) = project(&fields(), &body);
        let expected = json!({ "total": 2, "gift": false, "tags": [], "skus": [], "items": [] });
        assert_eq!(Value::from(data), expected);
        assert_eq!(
            misfit.unwrap().to_string(),
            r#"the field "count" is declared as integer, but is a number"#
        );
    }

    fn any_body() -> impl Strategy<Value = Value> {
        let keys = [
            "id", "total", "count", "user", "login", "tags", "items", "sku", "ref", "gift",
        ];
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            (-40..40).prop_map(|n| Value::from(f64::from(n) / 4.0)),
            "(refs/heads/)?\\PC{0,30}".prop_map(Value::from),
        ];
        let object = move |inner| {
            let key = prop::sample::select(keys.to_vec()).prop_map(String::from);
            prop::collection::vec((key, inner), 0..10).prop_map(Value::from_iter)
        };
        object(
            leaf.prop_recursive(3, 40, 6, move |inner| {
                let array = prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from);
                prop_oneof![array, object(inner)]
            })
            .boxed(),
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn data_fits_its_schema_for_any_body_and_however_far_it_is_shrunk(body in any_body()) {
            let fields = fields();
            let validator = jsonschema::validator_for(&schema(&fields)).unwrap();
            let (mut data, _) = project(&fields, &body);
            loop {
                prop_assert!(validator.is_valid(&data.clone().into()), "{data:?}");
                if !shrink(&mut data) {
                    break;
                }
            }
        }
    }
}
