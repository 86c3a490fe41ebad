//! A run's whole trail, for a person to read.

use rouse_app::ops::runs::RunDetail;

use crate::output::{outln, safe, safe_lines};

pub(crate) const FROM_RECORD: &str = "the conversation was gone, so it went on from Rouse's record";

pub(crate) fn dollars(amount: f64) -> String {
    format!("${amount:.4}")
}

pub(crate) fn row(label: &str, text: &str) -> anyhow::Result<()> {
    outln!("{label:<11}{}", safe(text))
}

/// The hosts that a sandbox has refused, and the line that would allow them.
pub(crate) fn allowing(hosts: &[String]) -> String {
    let names = hosts.join(", ");
    format!("{names}; to allow that, add to the agent's sandbox.hosts = {hosts:?}")
}

fn because(text: String, reason: Option<&String>) -> String {
    match reason {
        Some(reason) => format!("{text}: {reason}"),
        None => text,
    }
}

pub(super) fn print(run: &RunDetail) -> anyhow::Result<()> {
    let summary = &run.summary;
    row("Run", &summary.id)?;
    row("Trigger", &summary.trigger)?;
    if let Some(case) = &summary.case_id {
        let note = summary.from_record.then(|| FROM_RECORD.to_owned());
        row("Case", &because(case.clone(), note.as_ref()))?;
    }
    let state = summary.state.as_str().into();
    row("State", &because(state, summary.reason.as_ref()))?;
    if let Some(time) = summary.retry_at {
        row("Due again", &format!("{time:.0}"))?;
    }
    match summary.event_count {
        1 => row("Event", &summary.event_id)?,
        count => row("Events", &format!("{count}, up to {}", summary.event_id))?,
    }
    print_work(run)?;
    print_text("Prompt", run.prompt.as_deref())?;
    print_text("Answer", run.output.as_deref())
}

/// Prints a multi-line text under its label, if there is a text.
pub(crate) fn print_text(label: &str, text: Option<&str>) -> anyhow::Result<()> {
    text.map_or(Ok(()), |text| outln!("\n{label}:\n{}", safe_lines(text)))
}

/// Prints a run's attempts, tool calls and deliveries.
pub(crate) fn print_work(run: &RunDetail) -> anyhow::Result<()> {
    for attempt in &run.attempts {
        let mut text = format!("{:.0} {}", attempt.started_at, attempt.outcome);
        if let Some(end) = attempt.finished_at {
            let seconds = end.duration_since(attempt.started_at).as_secs_f64();
            text += &format!(" after {seconds:.1} s");
        }
        if let Some(cost) = attempt.cost {
            text += &format!(", for {}", dollars(cost));
        }
        row("Attempt", &because(text, attempt.error.as_ref()))?;
        if !attempt.refused_hosts.is_empty() {
            row("Refused", &allowing(&attempt.refused_hosts))?;
        }
    }
    for call in &run.tool_calls {
        let (tool, arguments, state) = (&call.tool, &call.arguments, call.state.as_str());
        let writes = if call.writes { " (writes)" } else { "" };
        let text = format!("{:.0} {tool}{writes} {arguments} {state}", call.started_at);
        row("Tool call", &because(text, call.error.as_ref()))?;
    }
    for delivery in &run.deliveries {
        let (name, state) = (&delivery.destination, delivery.state.as_str());
        let text = match delivery.earlier {
            true => format!("{name} (the failure before its retry), {state}"),
            false => format!("{name}, {state}"),
        };
        row("Delivery", &because(text, delivery.reason.as_ref()))?;
        if let Some(time) = delivery.retry_at {
            row("Due again", &format!("{time:.0}"))?;
        }
    }
    Ok(())
}
