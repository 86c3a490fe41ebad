//! Chains: a run's end goes to the inbox of each trigger that follows its own, with the result.

use rouse_notices::notify;
use rouse_store::{Result, Tx};
use serde_json::{Value, json};

use crate::{
    clock::Millis,
    inbox,
    limits::Limits,
    messages::RunResult,
    triggers::{Agreement, RUN_FINISHED, Trigger, note_gap, registry},
};

const UNTRUSTED: &str = "untrusted_author";

/// The event for the end of a run under `terms`. `events` are what it was about, oldest first.
pub(super) fn event_of(terms: &Trigger, report: &RunResult, events: &[Value]) -> Value {
    let earlier = events
        .iter()
        .filter(|it| terms.is_chained() && it["name"] == RUN_FINISHED);
    let depth = earlier.filter_map(|it| it["data"]["depth"].as_u64()).max();
    let mut data = json!({
        "trigger": report.trigger,
        "runId": report.run_id,
        "caseId": report.case_id,
        "status": report.status,
        "output": report.output,
        "error": report.error,
        "depth": depth.unwrap_or(0) + 1,
        "event": events.last(),
    });
    // A stranger may have steered the answer, so the next trigger's `from` applies to them too.
    let mut authors = events.iter().map(|it| &it["data"][UNTRUSTED]);
    if let Some(author) = authors.find(|author| !author.is_null()) {
        data[UNTRUSTED] = author.clone();
    }
    json!({
        // A run that the owner retries ends a second time.
        "eventId": format!("{}.{}", report.run_id, report.finished_at.as_millisecond()),
        "name": RUN_FINISHED,
        "timestamp": report.finished_at,
        "data": data,
    })
}

/// Whether a run for `event`, the end of another, would make its chain too long.
pub(super) fn is_too_deep(event: &Value, limits: &Limits) -> bool {
    event["data"]["depth"].as_u64() > Some(limits.chain_depth.into())
}

/// Gives a run's end to each trigger that takes it. One that is paused finds it when it is resumed.
pub(super) fn pass_on(
    tx: &Tx<'_>,
    now: Millis,
    limits: &Limits,
    event: impl Fn() -> Value,
) -> Result<()> {
    // The pattern is that of an index, so that a run's end reads no other trigger's terms.
    let sql = r#"SELECT name FROM host_agreements CROSS JOIN host_triggers
                 WHERE terms LIKE '%"rouse.run.finished"%'
                   AND name = trigger_name AND agreement_id = id AND removed = 0"#;
    for name in tx.query(sql, &[], |row| row.get::<String>(0))? {
        let (entry, event) = (registry::get(tx, &name).ok().flatten(), event());
        let Some(entry) = entry.filter(|it| it.terms.takes_run(&event["data"])) else {
            continue;
        };
        let (agreement, depth) = (Agreement::new(&name, &entry.terms), limits.chain_depth);
        if is_too_deep(&event, limits) {
            let text = format!(
                "The trigger {name} gets no run for the end of {}: {depth} runs have followed one \
                 another in this chain, which is `limits.chain_depth`.",
                event["data"]["runId"].as_str().unwrap_or_default()
            );
            notify(tx, &agreement.notice("chain_depth", text))?;
        } else if entry.waiting >= limits.inbox_events {
            note_gap(
                tx,
                now,
                &agreement,
                "had a full inbox (`limits.inbox_events`), and missed",
            )?;
        } else {
            inbox::add(tx, now, &name, None, &event)?;
        }
    }
    Ok(())
}
