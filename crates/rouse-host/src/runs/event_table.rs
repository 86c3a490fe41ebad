//! The events of a batch as a table, in which each field's name appears once.

use std::collections::BTreeMap;

use serde_json::{Value, json};

/// A model loses its place in a wider row.
const MOST_COLUMNS: usize = 64;

/// Fewer events are read more easily as they are.
const FEWEST_ROWS: usize = 3;

pub(super) const LEGEND: &str = "\
They are a table: each of `rows` is one event, with its values in the order of `columns`, and `all` \
has the values that every event shares.";

/// The table as JSON, with a line for each event. `None` if the events do not suit one.
pub(super) fn of(events: &[Value]) -> Option<String> {
    if events.len() < FEWEST_ROWS {
        return None;
    }
    let (mut names, mut rows) = (Vec::<String>::new(), Vec::new());
    for event in events {
        let outer = event.as_object()?.iter().filter(|(key, _)| *key != "data");
        let inner = event["data"].as_object()?.iter();
        let outer = outer.map(|(key, value)| (key.clone(), value));
        let mut row = BTreeMap::new();
        for (name, value) in outer.chain(inner.map(|(key, it)| (format!("data.{key}"), it))) {
            if !names.contains(&name) {
                names.push(name.clone());
            }
            if names.len() > MOST_COLUMNS {
                return None;
            }
            row.insert(name, value);
        }
        rows.push(row);
    }
    let is_shared = |name: &&String| rows.iter().all(|row| row.get(*name) == rows[0].get(*name));
    let (shared, columns): (Vec<_>, Vec<_>) = names.iter().partition(is_shared);
    let all = Value::from_iter(
        shared
            .iter()
            .map(|name| (name.as_str(), json!(rows[0].get(*name)))),
    );
    let lines = rows.iter().map(|row| {
        let cells = Vec::from_iter(columns.iter().map(|name| row.get(*name)));
        json!(cells).to_string()
    });
    let (columns, lines) = (json!(columns), Vec::from_iter(lines).join(",\n"));
    Some(format!(
        "{{\"all\":{all},\n\"columns\":{columns},\n\"rows\":[\n{lines}\n]}}"
    ))
}
