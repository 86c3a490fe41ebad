//! Whether a new `payloadSchema` is compatible with an old one.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::EventType;

/// With this many comparisons remembered, all are forgotten.
const REMEMBERED: usize = 1024;

/// Compares promised schemas with event types, once for all the subscriptions that share one.
#[derive(Default)]
pub(crate) struct Promises(Mutex<HashMap<[usize; 2], Comparison>>);

struct Comparison {
    /// The map's key has their addresses, so they must stay allocated.
    _compared: (Arc<Value>, Arc<EventType>),
    kept: Option<Arc<Value>>,
}

impl Promises {
    /// Gives `promised` if the type is compatible with it. It is the type's own copy if they are equal.
    pub(crate) fn kept(&self, promised: &Arc<Value>, by: &Arc<EventType>) -> Option<Arc<Value>> {
        let current = by.promised_schema();
        if Arc::ptr_eq(promised, current) {
            return Some(Arc::clone(current));
        }
        let compare = || Comparison {
            _compared: (Arc::clone(promised), Arc::clone(by)),
            kept: is_additive(promised, &by.payload_schema).then(|| {
                Arc::clone(if promised == current {
                    current
                } else {
                    promised
                })
            }),
        };
        let mut known = self.0.lock();
        if known.len() >= REMEMBERED {
            known.clear();
        }
        let addresses = [Arc::as_ptr(promised).addr(), Arc::as_ptr(by).addr()];
        known.entry(addresses).or_insert_with(compare).kept.clone()
    }
}

/// True if no field was dropped, retyped or made optional. Other keywords are not compared, so a
/// change that is only in them never ends a subscription.
pub(crate) fn is_additive(old: &Value, new: &Value) -> bool {
    let (old_types, new_types) = (words(&old["type"]), words(&new["type"]));
    let was_allowed = |kind: &&str| {
        old_types.contains(kind) || (*kind == "integer" && old_types.contains(&"number"))
    };
    let types_kept =
        old_types.is_empty() || (!new_types.is_empty() && new_types.iter().all(was_allowed));

    let still_required = words(&new["required"]);
    types_kept
        && words(&old["required"])
            .iter()
            .all(|name| still_required.contains(name))
        && broken_field(old, new).is_none()
        && old
            .get("items")
            .is_none_or(|items| is_additive(items, &new["items"]))
}

/// The first property of `old` that `new` lacks, or has changed in a way that is not additive.
pub(crate) fn broken_field<'a>(old: &'a Value, new: &Value) -> Option<&'a str> {
    let is_broken = |(name, old): &(&String, &Value)| {
        let new = new["properties"].get(name);
        new.is_none_or(|new| !is_additive(old, new))
    };
    let (name, _) = old["properties"].as_object()?.iter().find(is_broken)?;
    Some(name)
}

fn words(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(words) => words.iter().filter_map(Value::as_str).collect(),
        word => word.as_str().into_iter().collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn d5_d6_only_a_dropped_retyped_or_optional_field_is_incompatible() {
        let with = |field: Value| json!({ "type": "object", "properties": { "a": field } });
        let list_of = |kind: &str| with(json!({ "type": "array", "items": { "type": kind } }));
        for (old, new, additive) in [
            (json!({ "type": "object" }), list_of("string"), true),
            (
                with(json!({})),
                with(json!({ "type": "string", "description": "New." })),
                true,
            ),
            (list_of("number"), list_of("integer"), true),
            (list_of("integer"), list_of("number"), false),
            (
                with(json!({ "type": "string" })),
                with(json!({ "type": ["string", "null"] })),
                false,
            ),
            (with(json!({ "type": "string" })), with(json!({})), false),
            (with(json!({})), json!({ "type": "object" }), false),
            (
                json!({ "required": ["a"] }),
                json!({ "required": ["b", "a"] }),
                true,
            ),
            (json!({ "required": ["a"] }), json!({}), false),
        ] {
            assert_eq!(is_additive(&old, &new), additive, "{old} to {new}");
        }
    }
}
