//! Changing some of a trigger's terms. The difference is worked out first, and applied once seen.

use rouse_host::{
    Batch, Trigger,
    approvals::changed_terms,
    trigger_edits,
    triggers::registry::{self, Origin, TriggerError},
};
use rouse_protocol::JsonObject;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{AddedTrigger, TermsChange};
use crate::{
    error::{ErrorKind, Result},
    ops::{App, events::log_head},
};

const CHANGED: &str =
    "nothing has changed, since the trigger was edited meanwhile; look at the difference again";

/// The terms to change. All others stay.
#[derive(Default)]
pub struct TermsEdit {
    /// The keys that go back to their defaults, such as `where` or `batch.key`. This comes first.
    pub unset: Vec<String>,
    /// The new values. Those in `arguments` and `batch` join the keys that are there.
    pub set: JsonObject,
}

/// What an edit would change.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EditPlan {
    pub name: String,
    pub origin: Origin,
    old: Trigger,
    new: Trigger,
    /// Identifies this difference.
    pub digest: String,
    /// For a trigger in the configuration, what to write there.
    pub lines: Option<String>,
    /// Why its server could not be asked about the event and its arguments.
    pub unchecked: Option<String>,
}

impl EditPlan {
    /// Each term that differs, with its old value. Empty if there is none.
    pub fn changes(&self) -> String {
        changed_terms(&self.old, &self.new)
    }
}

impl App {
    /// Checks the edited terms as a new trigger's are, and changes nothing.
    pub async fn plan_edit(&self, name: &str, edit: TermsEdit) -> Result<EditPlan> {
        let entry = super::find(name, self.triggers_in_effect().await?)?;
        let (origin, old) = (entry.origin, entry.terms);
        let new = self.read_terms(edit.apply_to(&old)?)?;
        Ok(EditPlan {
            unchecked: self.check_terms(name, &new).await?,
            digest: rouse_ids::short_hash(json!([old, new]).to_string()),
            lines: (origin == Origin::Configuration).then(|| self.lines(name, &old, &new)),
            name: name.into(),
            origin,
            old,
            new,
        })
    }

    /// Applies a plan, if it is the one whose `digest` the owner was shown. The trigger keeps its
    /// state, its cursor and its inbox.
    pub async fn apply_edit(&self, plan: EditPlan, shown: &str) -> Result<AddedTrigger> {
        let (name, changes) = (plan.name.clone(), plan.changes());
        if plan.origin == Origin::Configuration {
            return Err(TriggerError::Configured(name).into());
        }
        let (is_shown, start) = (plan.digest == shown, Some(log_head(&self.store).await?));
        let (old, new) = (plan.old, plan.new);
        let put = self.change(&name, move |tx, name| {
            let is_current = is_shown && registry::get(tx, name)?.is_some_and(|it| it.terms == old);
            if !is_current || old == new {
                return Ok(Ok(is_current));
            }
            Ok(trigger_edits::put(tx, name, &new, Origin::Command, start)?.map(|()| true))
        });
        let (state, is_applied) = put.await?;
        if !is_applied {
            return Err(ErrorKind::Conflict.because(CHANGED));
        }
        let change = match changes.is_empty() {
            true => TermsChange::Same,
            false => TermsChange::Replaced(changes),
        };
        self.confirm_trigger(&name, state, change, plan.unchecked)
            .await
    }

    /// The lines of `[triggers.NAME]` that differ.
    fn lines(&self, name: &str, old: &Trigger, new: &Trigger) -> String {
        let (old, new) = (written(old), written(new));
        let file = self.live().instruction_files.paths.get(name).cloned();
        let mut lines = vec![format!("[triggers.{}]", toml_key(name))];
        for (key, value) in new
            .iter()
            .filter(|(key, value)| old.get(*key) != Some(value))
        {
            lines.push(match (key.as_str(), &file) {
                ("instructions", Some(file)) => {
                    format!("# Put the new instructions in {}.", file.display())
                }
                // Variables are not filled in here, so nothing needs escaping.
                ("instructions", None) => format!(
                    "{key} = {}",
                    toml::Value::from(value.as_str().unwrap_or_default())
                ),
                _ => format!("{key} = {}", toml_value(value).replace("${", "$${")),
            });
        }
        let gone = old.keys().filter(|key| !new.contains_key(*key));
        lines.extend(gone.map(|key| format!("# Remove `{key}`.")));
        lines.join("\n")
    }
}

impl TermsEdit {
    fn apply_to(self, old: &Trigger) -> Result<JsonObject> {
        let (mut keys, whole) = (written(old), json!(old));
        let schema = schemars::schema_for!(Trigger);
        for path in &self.unset {
            let is_known = match path.split_once('.') {
                None => {
                    keys.remove(path);
                    schema.as_value()["properties"].get(path).is_some()
                }
                Some((table, key)) => {
                    if let Some(Value::Object(table)) = keys.get_mut(table) {
                        table.remove(key);
                    }
                    whole[table].get(key).is_some()
                }
            };
            if !is_known {
                return Err(ErrorKind::Invalid.because(format!("the trigger sets no `{path}`")));
            }
        }
        for (key, value) in self.set {
            match (keys.get_mut(&key), value) {
                (Some(Value::Object(table)), Value::Object(more)) => table.extend(more),
                (_, value) => drop(keys.insert(key, value)),
            }
        }
        Ok(keys)
    }
}

/// The terms as keys. `batch` has none that equals its default, since those depend on one another.
fn written(terms: &Trigger) -> JsonObject {
    let mut keys = json!(terms).as_object().cloned().unwrap_or_default();
    if let Some(Value::Object(batch)) = keys.get_mut("batch") {
        for key in ["max_wait", "quiet", "max_events", "max_size", "keep"] {
            let mut without = batch.clone();
            without.remove(key);
            if Batch::deserialize(json!(without)).ok() == terms.batch {
                *batch = without;
            }
        }
    }
    keys
}

fn toml_key(key: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    match !key.is_empty() && key.chars().all(is_bare) {
        true => key.into(),
        false => json!(key).to_string(),
    }
}

/// Written by hand, since the `toml` crate cannot take the exact numbers of a JSON value.
fn toml_value(value: &Value) -> String {
    match value {
        Value::String(text) => toml::Value::from(text.as_str()).to_string(),
        Value::Array(items) => format!(
            "[{}]",
            Vec::from_iter(items.iter().map(toml_value)).join(", ")
        ),
        Value::Object(table) if !table.is_empty() => {
            let pair = |(key, value): (&String, &Value)| {
                format!("{} = {}", toml_key(key), toml_value(value))
            };
            format!(
                "{{ {} }}",
                Vec::from_iter(table.iter().map(pair)).join(", ")
            )
        }
        other => other.to_string(),
    }
}
