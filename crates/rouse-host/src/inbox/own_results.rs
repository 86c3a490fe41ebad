//! Stores the fingerprints of runs' output, to recognize an event that is a run's own result.

use jiff::Timestamp;
use rouse_store::{Result, Tx, params};
use serde_json::{Value, json};

use super::events_of_run;
use crate::{
    clock::Millis,
    destinations::{json_in, pull_request::echo},
    gate::fingerprints,
};

/// How long after a run its result may still be posted, since a destination may be down.
const MAX_POST_DELAY: Millis = 24 * 60 * 60 * 1000;

/// The run whose result an event is.
pub(super) struct Producer {
    pub(super) trigger: String,
    pub(super) run_id: String,
}

/// Records an answer and the texts in its JSON, which a `tool` destination may post separately.
/// Those texts count only in a conversation. Elsewhere, a source may send the same text by itself.
pub(crate) fn record_answer(
    tx: &Tx<'_>,
    now: Millis,
    run_id: &str,
    answer: &str,
    events: &[Value],
) -> Result<()> {
    let in_conversation = events.last().is_some_and(fingerprints::has_conversation);
    let parts = in_conversation.then(|| json_in(answer)).flatten();
    record(tx, now, run_id, &json!([answer, parts]), events)
}

pub(crate) fn record_call(tx: &Tx<'_>, now: Millis, run_id: &str, arguments: &Value) -> Result<()> {
    let mut events = Vec::from_iter(events_of_run(tx, run_id)?.into_iter().map(|it| it.event));
    // What a run writes after a reply comes back as an event about the case's subject.
    let sql = "SELECT subject FROM host_cases JOIN host_runs ON case_id = host_cases.id
               WHERE host_runs.id = ?1";
    events.extend(tx.query_opt(sql, params![run_id], |row| row.json::<Value>(0))?);
    record(tx, now, run_id, arguments, &events)
}

fn record(tx: &Tx<'_>, now: Millis, run_id: &str, output: &Value, events: &[Value]) -> Result<()> {
    for fingerprint in fingerprints::of_output(output, events) {
        tx.execute(
            "INSERT INTO host_fingerprints (run_id, fingerprint, made_at) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING",
            params![run_id, fingerprint, now],
        )?;
    }
    Ok(())
}

/// Finds the run that output the text in `event`, before `trigger` accepted that event.
pub(super) fn producer(
    tx: &Tx<'_>,
    trigger: &str,
    event: &Value,
    accepted_at: Millis,
) -> Result<Option<Producer>> {
    // Use the event's own time, since it may be fetched days later.
    let time = event["timestamp"].as_str();
    let happened = time.and_then(|time| time.parse::<Timestamp>().ok());
    let happened = happened.map_or(accepted_at, |time| time.as_millisecond().min(accepted_at));
    let of_text = fingerprints::of_event(event, trigger);
    for fingerprint in echo::of_event(event).into_iter().chain(of_text) {
        let found = tx.query_opt(
            "SELECT trigger_name, run_id FROM host_fingerprints JOIN host_runs ON id = run_id
             WHERE fingerprint = ?1 AND made_at BETWEEN ?2 AND ?3 ORDER BY made_at DESC LIMIT 1",
            params![fingerprint, happened - MAX_POST_DELAY, accepted_at],
            |row| {
                Ok(Producer {
                    trigger: row.get(0)?,
                    run_id: row.get(1)?,
                })
            },
        )?;
        if found.is_some() {
            return Ok(found);
        }
    }
    Ok(None)
}
