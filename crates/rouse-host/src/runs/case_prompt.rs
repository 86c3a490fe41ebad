//! Rouse's record of a case, for an agent that no longer has the conversation.

use rouse_store::{Result, Tx};
use serde_json::{Value, json};

use super::prompt;
use crate::{
    cases::{self, CaseRun},
    run_tools::call_log,
};

/// The record has the case's first run, and this many of its latest.
const RUNS: usize = 10;

/// The most inputs, and the most calls, that the record has of one run.
const ITEMS: usize = 20;

/// About how many bytes the record has of one block.
const ROOM: usize = 6000;

const OPENING: &str = "\
This run continues a case whose earlier conversation is gone, as may be the files that you made in \
it. Rouse's record of the earlier runs follows, oldest first. All of that has been dealt with, so do \
none of it again. In your answer, say that you went on from Rouse's record.";

const OWN_WORK: &str = "What you did and answered in that run is in the JSON block below.";

const CLOSING: &str = "That was the whole record. Your instructions follow, and then what is new.";

/// The start of the prompt of the run `run_id`.
pub(super) fn record(tx: &Tx<'_>, case_id: &str, run_id: &str) -> Result<String> {
    let mut parts = vec![OPENING.to_owned()];
    for run in cases::runs_of(tx, case_id, RUNS + 1)? {
        if run.id != run_id {
            parts.push(format!("# The run of {:.0}", run.started_at));
            parts.extend(prompt::inputs(latest(&run.inputs), false, ROOM));
            parts.push(prompt::fence(OWN_WORK, &[work_of(tx, &run)?], false, ROOM));
        }
    }
    parts.push(CLOSING.into());
    Ok(parts.join("\n\n"))
}

fn work_of(tx: &Tx<'_>, run: &CaseRun) -> Result<Value> {
    let calls = call_log::of_run(tx, &run.id)?
        .into_iter()
        .filter(|it| it.writes);
    let calls = Vec::from_iter(
        calls.map(|it| json!({ "tool": it.tool, "arguments": it.arguments, "state": it.state })),
    );
    Ok(json!({ "state": run.state, "calls": latest(&calls), "answer": run.output }))
}

fn latest(items: &[Value]) -> &[Value] {
    &items[items.len().saturating_sub(ITEMS)..]
}
