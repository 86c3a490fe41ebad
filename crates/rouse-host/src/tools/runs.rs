//! `list_runs` and `get_run`.

use rmcp::model::JsonObject;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Desk, Failure, parse};
use crate::RunFilter;

const MOST_RUNS: usize = 100;

/// Of each part of a run. Clients refuse or cut much larger results.
const PART_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    trigger: Option<String>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Get {
    id: String,
}

pub(super) async fn list(desk: &Desk, arguments: JsonObject) -> Result<Value, Failure> {
    let List { trigger, limit } = parse(arguments)?;
    let filter = RunFilter {
        trigger,
        state: None,
        limit: limit.unwrap_or(20).clamp(1, MOST_RUNS),
    };
    Ok(json!({ "runs": desk.runs.list(filter).await? }))
}

pub(super) async fn get(desk: &Desk, arguments: JsonObject) -> Result<Value, Failure> {
    let Get { id } = parse(arguments)?;
    let Some(mut run) = desk.runs.show(&id).await? else {
        return Err(Failure::new("`id`: there is no such run; see list_runs"));
    };
    // It only repeats the instructions and the events.
    run.prompt = None;
    let whole = desk.commands.spell(&format!("run show {}", run.summary.id));
    let mut run = json!(run);
    if let Value::Object(parts) = &mut run {
        parts.retain(|_, part| !part.is_null());
        parts.values_mut().for_each(|part| shorten(part, &whole));
    }
    Ok(run)
}

fn shorten(part: &mut Value, whole: &str) {
    let text = part.as_str().map_or_else(|| part.to_string(), Into::into);
    if text.len() > PART_BYTES {
        let start = &text[..text.floor_char_boundary(PART_BYTES)];
        *part = format!("{start}… [cut here; the user sees it all with `{whole}`]").into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_part_is_cut_and_it_says_so() {
        let (mut short, mut long) = (json!(["é"]), json!("€".repeat(PART_BYTES)));
        for part in [&mut short, &mut long] {
            shorten(part, "rouse run show x");
        }
        assert_eq!(short, json!(["é"]));
        let long = long.as_str().unwrap();
        assert!(long.len() < PART_BYTES + 100 && long.ends_with("`rouse run show x`]"));
    }
}
