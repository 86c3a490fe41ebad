//! Decides whether an event gets a run, independently of other events and of limits.

use rouse_ids::short_hash;
use serde::Serialize;
use serde_json::Value;
use strum::IntoStaticStr;

use super::{Authors, Batch, Expression};

/// A longer key is replaced by its digest.
const LONGEST_KEY: usize = 200;

/// What the events of one batch or case have in common: the value of `batch.key` or `case`, as JSON.
pub(crate) type Key = String;

/// A trigger's `where`, `from`, `batch` and `case`.
pub(crate) struct EventFilter {
    pub(crate) condition: Option<Expression>,
    pub(crate) authors: Authors,
    pub(crate) batch: Option<Batch>,
    pub(crate) case: Option<Expression>,
}

/// Whether an event gets a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, IntoStaticStr)]
#[serde(tag = "verdict", rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum FilterOutcome {
    /// It gets a run. There is a key if the trigger has `batch` or `case`.
    Passed { key: Option<Key> },
    /// `where` is false of it, `from` leaves its author out, or it is a run's own result.
    Filtered { reason: String },
    /// An expression failed on it.
    Undecided { reason: String },
}

impl EventFilter {
    pub(crate) fn apply(&self, event: &Value) -> FilterOutcome {
        let undecided = |setting: &str, error: String| FilterOutcome::Undecided {
            reason: format!("`{setting}` failed on it: {error}"),
        };
        if let Some(filter) = &self.condition {
            match filter.holds(event) {
                Ok(true) => {}
                Ok(false) => {
                    let reason = format!("`where` is false: {filter}");
                    return FilterOutcome::Filtered { reason };
                }
                Err(error) => return undecided("where", error),
            }
        }
        // `from` is checked after `where`, so its reason is given only if `where` is true.
        if let Err(reason) = self.authors.admit(event) {
            return FilterOutcome::Filtered { reason };
        }
        let (setting, value) = match (&self.case, &self.batch) {
            (Some(case), _) => ("case", case.value(event).and_then(names_a_subject)),
            (None, Some(batch)) => {
                let value = (batch.key.as_ref()).map_or(Ok(Value::Null), |key| key.value(event));
                ("batch.key", value)
            }
            (None, None) => return FilterOutcome::Passed { key: None },
        };
        match value.map(|value| value.to_string()) {
            Ok(key) if key.len() > LONGEST_KEY => FilterOutcome::Passed {
                key: Some(short_hash(&key)),
            },
            Ok(key) => FilterOutcome::Passed { key: Some(key) },
            Err(error) => undecided(setting, error),
        }
    }
}

/// Otherwise all events that lack a subject would share one conversation, whoever sent them.
fn names_a_subject(value: Value) -> Result<Value, String> {
    let is_blank = |part: &Value| part.is_null() || *part == "";
    let has_blank = |parts: &Vec<Value>| parts.is_empty() || parts.iter().any(is_blank);
    match is_blank(&value) || value.as_array().is_some_and(has_blank) {
        true => Err("its value, or a part of that, is null or empty".into()),
        false => Ok(value),
    }
}
