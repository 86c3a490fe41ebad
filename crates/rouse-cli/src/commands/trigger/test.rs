//! `rouse trigger test`.

use std::io;

use anyhow::{Context, ensure};
use rouse_app::{
    App,
    ops::{
        runs::RunState,
        triggers::{FilterOutcome, PastEvent, TestEvent, TriggerTest},
    },
    signals::Stop,
};
use serde_json::json;

use crate::{
    commands::run::show::{print_text, print_work, row},
    exit::usage,
    flags::object,
    output::{errln, outln, print_json, safe},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The trigger's name, as in `rouse trigger list`
    name: String,
    /// A sample event's data, or - to read it from stdin [default: the latest stored event]
    #[arg(value_name = "JSON")]
    data: Option<String>,
    /// The eventId of a stored event
    #[arg(long, value_name = "ID", conflicts_with = "data")]
    event: Option<String>,
    /// Take the event from GitHub's latest, and not from the store
    #[arg(long, conflicts_with = "data")]
    pub(super) fetch: bool,
    /// Also run the agent, even if the event would not get a run. Calls that write are shown and not made, and nothing is delivered
    #[arg(long)]
    pub(super) run: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args, app: &App) -> anyhow::Result<()> {
    let data = match args.data {
        Some(dash) if dash == "-" => {
            Some(io::read_to_string(io::stdin()).context("cannot read stdin")?)
        }
        data => data,
    };
    let event = match data {
        Some(data) => TestEvent::Data(object(&data).map_err(usage)?),
        None => TestEvent::Past(PastEvent {
            id: args.event,
            fetch: args.fetch,
        }),
    };
    let test = app.test_trigger(&args.name, event).await?;
    test.note.iter().for_each(|note| errln!("{note}"));
    for filter in test.misses.iter().map(|miss| safe(&miss.filter)) {
        errln!("warning: the trigger would not get this event, which fails its filter `{filter}`");
    }
    let mut shown = json!(test.preview);
    shown["event"] = json!(test.event);
    if !args.json {
        print_preview(&test)?;
    }
    if !args.run {
        if args.json {
            return print_json(&shown);
        }
        if test.terms.has_agent() {
            errln!("\nNothing ran. --run gives this prompt to the agent.");
        }
        return Ok(());
    }

    let mut stop = Stop::listen()?;
    let run = app.run_test(
        test.trial()?,
        |caution| errln!("{caution}"),
        stop.requested(),
    );
    let run = run.await?;
    if args.json {
        shown["run"] = json!(run);
        print_json(&shown)?;
    } else {
        outln!()?;
        print_work(&run)?;
        print_text("Answer", run.output.as_deref())?;
    }
    let answered = run.summary.state == RunState::Succeeded;
    ensure!(answered, "the run gave no answer");
    Ok(())
}

fn print_preview(test: &TriggerTest) -> anyhow::Result<()> {
    let keyed = (test.terms.batch.as_ref()).is_some_and(|batch| batch.key.is_some());
    let verdict = match &test.preview.verdict {
        FilterOutcome::Passed { key: None } => "passed".into(),
        FilterOutcome::Passed { key: Some(key) } if test.terms.case.is_some() => {
            format!("passed, into the case with the key {key}")
        }
        FilterOutcome::Passed { .. } if !keyed => "passed, into a batch".into(),
        FilterOutcome::Passed { key: Some(key) } => {
            format!("passed, into the batch with the key {key}")
        }
        FilterOutcome::Filtered { reason } => format!("filtered: {reason}"),
        FilterOutcome::Undecided { reason } => format!("undecided: {reason}"),
    };
    row("Event", &test.event.event_id)?;
    row("Verdict", &verdict)?;
    print_text("Prompt", test.preview.prompt.as_deref())?;
    print_text("Output", test.preview.output.as_deref())
}
