//! `rouse trigger rehearse`.

use std::{cell::Cell, num::NonZeroU64};

use anyhow::{bail, ensure};
use rouse_app::{
    App,
    ops::{
        counted,
        runs::{RunDetail, RunState},
        triggers::{FilterOutcome, Rehearsal, RehearsedEvent, TriggerTrial, describe_rehearsal},
    },
    signals::Stop,
};
use rouse_config::Duration;
use serde_json::json;

use crate::{
    commands::run::show::{dollars, print_text, print_work, row},
    output::{errln, outln, print_json, print_table, safe},
};

/// The table has the latest events, and `--json` has all.
const ROWS: usize = 30;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The trigger's name, as in `rouse trigger list`
    name: String,
    /// How far back to go
    #[arg(long, value_name = "DURATION", default_value = "7d")]
    since: Duration,
    /// Also run the agent for the latest few. Calls that write, deliveries and pushes are shown and not made
    #[arg(long)]
    pub(super) run: bool,
    /// How many runs --run makes
    #[arg(long, value_name = "N", default_value = "3", requires = "run")]
    runs: NonZeroU64,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args, app: &App) -> anyhow::Result<()> {
    let (terms, rehearsal) = app.rehearse_trigger(&args.name, args.since.get()).await?;
    if !terms.is_local() {
        let server = safe(&terms.server);
        errln!("Of the events of {server}, Rouse has only those that this trigger has taken in.");
    }
    if !args.json {
        print_events(&rehearsal, args.since, terms.case.is_some())?;
    }
    let wanted = if args.run { args.runs.get() } else { 0 };
    let (mut stop, is_stopped) = (Stop::listen()?, Cell::new(false));
    let mut made = Vec::new();
    for number in rehearsal.runs.saturating_sub(wanted) + 1..=rehearsal.runs {
        let trial = TriggerTrial {
            name: &args.name,
            terms: &terms,
            events: &rehearsal.events_of(number),
            event_files: None,
        };
        let warn = |caution: &str| {
            if made.is_empty() {
                errln!("{caution}");
            }
        };
        let interrupt = async {
            stop.requested().await;
            is_stopped.set(true);
        };
        let run = app.run_test(trial, warn, interrupt).await?;
        if is_stopped.get() {
            bail!("the rehearsal was interrupted");
        }
        if !args.json {
            print_run(number, &run)?;
        }
        made.push(run);
    }

    let costs = Vec::from_iter(made.iter().filter_map(|run| run.summary.cost));
    if args.json {
        let mut shown = json!(rehearsal);
        shown["trials"] = json!(made);
        print_json(&shown)?;
    } else if !costs.is_empty() {
        let average = costs.iter().sum::<f64>() / costs.len() as f64;
        let total = dollars(average * rehearsal.runs as f64);
        let all = counted(rehearsal.runs, "run");
        outln!("\nAt the average of these, {all} would cost {total}.")?;
    } else if !args.run && rehearsal.runs > 0 && terms.has_agent() {
        errln!("Nothing ran. --run gives the latest few to the agent, and shows what they cost.");
    }
    let has_answer = |run: &RunDetail| run.summary.state == RunState::Succeeded;
    ensure!(made.iter().all(has_answer), "a run gave no answer");
    Ok(())
}

fn print_events(rehearsal: &Rehearsal, since: Duration, has_cases: bool) -> anyhow::Result<()> {
    let (earlier, latest) =
        (rehearsal.events).split_at(rehearsal.events.len().saturating_sub(ROWS));
    if !earlier.is_empty() {
        errln!("These are the latest {ROWS} events. --json has them all.");
    }
    let cells = |event: &RehearsedEvent| {
        let outcome = match (&event.verdict, event.run) {
            (FilterOutcome::Passed { key: Some(key) }, Some(run)) if has_cases => {
                format!("run {run}, in the case {key}")
            }
            (FilterOutcome::Passed { .. }, Some(run)) => format!("run {run}"),
            (FilterOutcome::Passed { .. }, None) => "superseded by a later event".into(),
            (FilterOutcome::Filtered { reason }, _) => format!("filtered: {reason}"),
            (FilterOutcome::Undecided { reason }, _) => format!("undecided: {reason}"),
        };
        let received = format!("{:.0}", event.received_at);
        [event.event_id.clone(), received, outcome]
    };
    if !latest.is_empty() {
        print_table(["EVENT", "RECEIVED", "OUTCOME"], latest.iter().map(cells))?;
        outln!()?;
    }
    outln!("In the last {since}, {}.", describe_rehearsal(rehearsal))
}

fn print_run(number: u64, run: &RunDetail) -> anyhow::Result<()> {
    outln!()?;
    row("Run", &format!("{number}, for {}", run.summary.event_id))?;
    print_work(run)?;
    print_text("Answer", run.output.as_deref())
}
