//! The text that the owner approves. It is never shortened, and it escapes invisible characters.

use serde_json::{Value, json};

use super::ApprovalRequest;
use crate::{
    requests::{quoted, row, visible},
    triggers::Trigger,
};

const INSTRUCTIONS: &str = "instructions";

impl ApprovalRequest {
    /// Plain text, safe for a terminal. It is built from the terms' JSON, so it shows every key.
    pub fn agreement(&self) -> String {
        let proposal = &self.proposal;
        let verb = match proposal.replaces {
            Some(_) => "change",
            None => "add",
        };
        let mut lines = vec![
            format!(
                "An agent asks to {verb} a trigger, which acts on each event with nobody watching."
            ),
            String::new(),
        ];
        // The instructions come first, so that long ones cannot push a term off the screen.
        let before = proposal.replaces.as_ref().map(|old| &old.instructions);
        if let Some(old) = before.filter(|old| **old != proposal.terms.instructions) {
            lines.extend(quoted("instructions until now", old));
        }
        lines.extend(quoted(INSTRUCTIONS, &proposal.terms.instructions));

        let shown = |terms: &Trigger| {
            let mut keys = json!(terms);
            // The default of `from` depends on the agent. The term's note says what it is.
            if terms.from.is_none() {
                keys["from"] = "default".into();
            }
            keys
        };
        let terms = shown(&proposal.terms);
        let old = json!(proposal.replaces.as_ref().map(shown));
        for key in keys_of_either(&terms, &old).filter(|key| *key != INSTRUCTIONS) {
            let mut text = plain(&terms[key]);
            if let Some(note) = proposal.notes.get(key) {
                text += &format!("  ({note})");
            }
            lines.push(row(key, &text));
            if old.is_object() && old[key] != terms[key] {
                lines.push(row("  until now", &plain(&old[key])));
            }
        }
        let request = format!("{}, open until {:.0}", self.id, self.lapses_at);
        lines.push(String::new());
        lines.extend(proposal.past_week.iter().map(|it| row("past week", it)));
        lines.extend([
            row("trigger", &proposal.trigger),
            row("asked by", &proposal.asked_by),
            row("request", &request),
        ]);
        Vec::from_iter(lines.iter().map(|line| visible(line))).join("\n")
    }
}

/// Each term that differs, with its new value and its old one. Plain text, safe for a terminal.
pub fn changed_terms(old: &Trigger, new: &Trigger) -> String {
    let (old, new, mut lines) = (json!(old), json!(new), Vec::new());
    for key in keys_of_either(&new, &old).filter(|key| old[key] != new[key]) {
        lines.push(row(key, &plain(&new[key])));
        lines.push(row("  until now", &plain(&old[key])));
    }
    Vec::from_iter(lines.iter().map(|line| visible(line))).join("\n")
}

fn keys_of_either<'a>(new: &'a Value, old: &'a Value) -> impl Iterator<Item = &'a String> {
    keys(new).chain(keys(old).filter(|key| new.get(key).is_none()))
}

fn keys(terms: &Value) -> impl Iterator<Item = &String> {
    terms.as_object().into_iter().flat_map(|terms| terms.keys())
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => "none".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "none".into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(", "),
        _ => value.to_string(),
    }
}
