//! `rouse run`: what became of the events that triggers took in.

pub(super) mod costs;
pub(super) mod show;

use rouse_app::ops::runs::{self, EventQuery, EventState, RunFilter, RunState, RunSummary, Runs};
use rouse_text::truncate;

use crate::{
    flags::{ConfigArg, word},
    output::{errln, print_json, print_list, safe},
};

/// How much of a reason or an id fits in a table. `--json` has all of it.
const CELL_CHARS: usize = 80;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    config: ConfigArg,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List runs, newest first
    List {
        /// List only the runs that are waiting, running, held, succeeded, failed or cancelled
        #[arg(long, value_parser = word::<RunState>)]
        state: Option<RunState>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Show a run's prompt, attempts, tool calls, answer and deliveries
    Show {
        /// The run's id, as in `rouse run list`
        id: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Start a failed, held or cancelled run again, or a waiting one now
    Retry {
        /// The run's id, as in `rouse run list`
        id: String,
    },
    /// End a run with no result, and stop its agent
    Cancel {
        /// The run's id, as in `rouse run list`
        id: String,
    },
    /// List the events that triggers took in, newest first, with what became of each and why
    Events {
        /// List only the events with this eventId
        id: Option<String>,
        /// List only the events that are waiting, run, superseded, filtered, undecided or cancelled
        #[arg(long, value_parser = word::<EventState>)]
        fate: Option<EventState>,
        #[command(flatten)]
        listing: Listing,
    },
}

#[derive(clap::Args)]
struct Listing {
    /// List only those of this trigger
    #[arg(long, value_name = "NAME")]
    trigger: Option<String>,
    /// List at most this many [default: 50, or all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print each item as a JSON object
    #[arg(long)]
    json: bool,
}

impl Listing {
    fn limit(&self) -> usize {
        self.limit
            .unwrap_or(if self.json { usize::MAX } else { 50 })
    }

    /// Says what the table alone does not: that it is cut short, and what holds runs up.
    async fn explain(&self, runs: &Runs, shown: usize) -> anyhow::Result<()> {
        if self.json {
            return Ok(());
        }
        if shown > 0 && shown == self.limit() {
            errln!("These are the latest {shown}; see --limit.");
        }
        for alert in runs.alerts(self.trigger.as_deref()).await? {
            errln!("{}", safe(&alert.text));
        }
        Ok(())
    }
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let runs = Runs::open(args.config.open_store().await?).await?;
    match args.action {
        Action::List { state, listing } => list(&runs, state, listing).await,
        Action::Events { id, fate, listing } => events(&runs, id, fate, listing).await,
        Action::Show { id, json } => match runs::show(&runs, &id).await? {
            run if json => print_json(&run),
            run => show::print(&run),
        },
        Action::Retry { id } => {
            runs.retry(&id).await??;
            errln!("`rouse up` will start {id} again, as soon as its trigger allows.");
            Ok(())
        }
        Action::Cancel { id } => {
            runs.cancel(&id).await??;
            errln!("Cancelled {id}. `rouse run retry {id}` starts it again.");
            Ok(())
        }
    }
}

async fn list(runs: &Runs, state: Option<RunState>, listing: Listing) -> anyhow::Result<()> {
    let filter = RunFilter {
        trigger: listing.trigger.clone(),
        state,
        limit: listing.limit(),
    };
    let found = runs.list(filter).await?;
    let row = |run: &RunSummary| {
        [
            run.id.clone(),
            run.trigger.clone(),
            match run.retry_at {
                Some(time) => format!("waiting until {time:.0}"),
                None => run.state.as_str().into(),
            },
            format!("{:.0}", run.started_at),
            match run.event_count {
                1 => truncate(&run.event_id, CELL_CHARS),
                count => format!("{count} events"),
            },
            run.cost.map(show::dollars).unwrap_or_default(),
            truncate(run.reason.as_deref().unwrap_or_default(), CELL_CHARS),
        ]
    };
    let header = [
        "ID", "TRIGGER", "STATE", "STARTED", "EVENT", "COST", "REASON",
    ];
    let empty = "No runs. `rouse run events` shows what became of each event.";
    print_list(found.iter().collect(), listing.json, empty, header, row)?;
    listing.explain(runs, found.len()).await
}

async fn events(
    runs: &Runs,
    event_id: Option<String>,
    fate: Option<EventState>,
    listing: Listing,
) -> anyhow::Result<()> {
    let filter = EventQuery {
        trigger: listing.trigger.clone(),
        event_id,
        fate,
        limit: listing.limit(),
    };
    let found = runs.events(filter).await?;
    let header = ["EVENT", "TRIGGER", "CAME", "FATE", "RUN", "REASON"];
    let empty = "No such events. A trigger takes in those that fit its `event` and `arguments`.";
    print_list(found.iter().collect(), listing.json, empty, header, |it| {
        let run = it.run_id.as_ref().zip(it.run_state);
        let run = run.map(|(id, state)| format!("{id} ({})", state.as_str()));
        [
            truncate(&it.event_id, CELL_CHARS),
            it.trigger.clone(),
            format!("{:.0}", it.accepted_at),
            it.fate.as_str().into(),
            run.unwrap_or_default(),
            truncate(&it.reason, CELL_CHARS),
        ]
    })?;
    listing.explain(runs, found.len()).await
}
