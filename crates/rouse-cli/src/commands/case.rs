//! `rouse case`: the conversations that agents hold about one subject each.

use std::io;

use anyhow::Context;
use rouse_app::{
    ops::{
        cases::{self, Case, CaseDetail, CaseFilter, CaseRun, CaseState, Sender},
        costs::{self, Costs, CostsOf},
    },
    store::Store,
};
use rouse_text::truncate;
use serde_json::Value;

use super::{
    refuse_in_a_run,
    run::{
        costs::print_days,
        show::{FROM_RECORD, dollars, row},
    },
};
use crate::{
    flags::{ConfigArg, word},
    output::{errln, outln, print_json, print_list, safe, safe_lines},
};

/// How much of a key fits in a table. `--json` has all of it.
const CELL_CHARS: usize = 60;

/// How much of an event's data a conversation shows.
const EVENT_CHARS: usize = 400;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    config: ConfigArg,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List cases, the most recently active first
    List {
        /// List only those of this trigger
        #[arg(long, value_name = "NAME")]
        trigger: Option<String>,
        /// List only the cases that are asking, running, held, waiting or closed
        #[arg(long, value_parser = word::<CaseState>)]
        state: Option<CaseState>,
        /// List at most this many [default: 50, or all with --json]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        /// Print a JSON object for each case
        #[arg(long)]
        json: bool,
    },
    /// Show a case as a conversation: its events, your replies and the agent's answers
    Show {
        /// The case's id, as in `rouse case list`
        id: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Say something to a case's agent, which answers in a new run
    Reply {
        /// The case's id, as in `rouse case list`
        id: String,
        /// Your words, or - to read them from stdin
        text: String,
    },
    /// Close a case: stop its run, withdraw its calls and remove its folder
    Close {
        /// The case's id, as in `rouse case list`
        id: String,
    },
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    if let Action::Reply { .. } | Action::Close { .. } = args.action {
        refuse_in_a_run("reply in a case or close one")?;
    }
    let store = args.config.open_store().await?;
    match args.action {
        Action::List {
            trigger,
            state,
            limit,
            json,
        } => {
            let limit = limit.unwrap_or(if json { usize::MAX } else { 50 });
            let filter = CaseFilter {
                trigger,
                state,
                limit,
            };
            list(&store, filter, json).await
        }
        Action::Show { id, json } => {
            let case = cases::show(&store, &id).await?;
            let costs = costs::by_day(&store, CostsOf::Case(id)).await?;
            if !json {
                return show(&case, &costs);
            }
            let mut shown = serde_json::to_value(case)?;
            shown["costs"] = serde_json::to_value(costs)?;
            print_json(&shown)
        }
        Action::Reply { id, mut text } => {
            if text == "-" {
                text = io::read_to_string(io::stdin()).context("cannot read stdin")?;
            }
            cases::reply(&store, &id, &text).await?;
            errln!(
                "Sent. `rouse up` gives it to the agent, and `rouse case show {id}` has the answer."
            );
            Ok(())
        }
        Action::Close { id } => {
            cases::close(&store, &id).await?;
            errln!("Closed {id}. A later event about its subject opens a new case.");
            Ok(())
        }
    }
}

async fn list(store: &Store, filter: CaseFilter, json: bool) -> anyhow::Result<()> {
    let limit = filter.limit;
    let found = cases::list(store, filter).await?;
    let is_cut = !json && limit > 0 && found.len() == limit;
    let header = ["ID", "TRIGGER", "KEY", "STATE", "RUNS", "COST", "ACTIVE"];
    let empty = "No such cases. A trigger with `case` opens one for each subject.";
    print_list(found, json, empty, header, |case: Case| {
        [
            case.id,
            case.trigger,
            truncate(&plain(&case.key), CELL_CHARS),
            case.state.as_str().into(),
            case.run_count.to_string(),
            case.cost.map(dollars).unwrap_or_default(),
            format!("{:.0}", case.active_at),
        ]
    })?;
    if is_cut {
        errln!("These are the latest {limit}; see --limit.");
    }
    Ok(())
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

fn show(detail: &CaseDetail, costs: &Costs) -> anyhow::Result<()> {
    let case = &detail.case;
    row("Case", &case.id)?;
    row("Trigger", &case.trigger)?;
    row("Key", &plain(&case.key))?;
    match &case.reason {
        Some(reason) => row("State", &format!("closed, since {reason}"))?,
        None => row("State", case.state.as_str())?,
    }
    if let Some(cost) = case.cost {
        row("Cost", &dollars(cost))?;
    }
    print_days(costs)?;
    let left_out = case.run_count.saturating_sub(detail.runs.len() as u64);
    for (index, run) in detail.runs.iter().enumerate() {
        if index == 1 && left_out > 0 {
            outln!("\n({left_out} runs are left out here; see `rouse run list`.)")?;
        }
        print_run(run)?;
    }
    (detail.waiting.iter()).try_for_each(|input| print_input(input, ", waiting for a run"))
}

fn print_run(run: &CaseRun) -> anyhow::Result<()> {
    (run.inputs.iter()).try_for_each(|input| print_input(input, ""))?;
    for request in &run.requests {
        let heading = format!("The agent asks to call {} ({})", request.tool, request.id);
        let outcome = request
            .outcome
            .map(|outcome| format!(", and the outcome is: {outcome}"));
        let (arguments, state) = (
            Value::from(request.arguments.clone()),
            request.describe_state(),
        );
        say(
            &heading,
            &format!("{arguments}\n{state}{}", outcome.unwrap_or_default()),
        )?;
    }
    let mut heading = format!("The agent, in {}, {}", run.id, run.state);
    if run.from_record {
        heading += &format!(" ({FROM_RECORD})");
    }
    let text = run.output.as_ref().or(run.reason.as_ref());
    say(&heading, text.map_or("", String::as_str))
}

fn print_input(input: &Value, suffix: &str) -> anyhow::Result<()> {
    let data = &input["data"];
    let (who, text) = match Sender::of(input) {
        Sender::Owner => ("You".into(), plain(&data["text"])),
        Sender::Rouse => {
            let result = data["result"].as_str().unwrap_or_default();
            let result = truncate(result, EVENT_CHARS);
            (
                "Rouse".into(),
                format!("{}\n{result}", plain(&data["explanation"])),
            )
        }
        Sender::Outside => {
            let who = format!("The event {} ({})", input["eventId"], plain(&input["name"]));
            (who, truncate(&data.to_string(), EVENT_CHARS))
        }
    };
    say(&format!("{who}{suffix}"), &text)
}

/// Each line of the text has a margin, so that none can pass for another speaker's heading.
fn say(heading: &str, text: &str) -> anyhow::Result<()> {
    outln!("\n{}", safe(heading))?;
    safe_lines(text)
        .lines()
        .try_for_each(|line| outln!("  | {line}"))
}
