//! `rouse why`: an event's trail.

use rouse_app::{
    App,
    ops::{
        counted,
        events::{EventQuery, EventTrail, Explanation},
    },
};

use crate::{
    commands::{
        run::show::{print_work, row},
        subscription::with_pins,
    },
    flags::{ConfigArg, CustomerArgs},
    output::{errln, outln, print_json, print_list},
};

/// How much of an event's data is shown. `--json` has all of it.
const DATA_SHOWN: usize = 400;
const LISTED: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The event's id, the one that its publisher gave it, or the `id` in its data [default: list the latest]
    event_id: Option<String>,
    /// Print the whole trail as JSON, with each run's prompt and answer
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    customer: CustomerArgs,
    #[command(flatten)]
    config: ConfigArg,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let app = App::open(args.config.load()?).await?;
    let Some(event_id) = &args.event_id else {
        return list(&app, args.json).await;
    };
    let whose = args.customer.whose();
    let trail = app.trail(event_id, &whose).await?;
    anyhow::ensure!(
        !trail.events.is_empty(),
        "{} `rouse status` lists the requests that were refused.",
        trail.notes.join(" ")
    );
    if args.json {
        return print_json(&trail);
    }
    for event in &trail.events {
        print_event(event)?;
        match whose.is_everyone() {
            true if event.triggers.is_empty() => outln!("\nNo trigger listens to this type.")?,
            false if event.subscriptions.is_empty() => {
                outln!("\nThat client has no webhook subscription to this type.")?;
            }
            _ => {}
        }
        outln!()?;
    }
    trail.notes.iter().for_each(|note| errln!("{note}"));
    Ok(())
}

async fn list(app: &App, json: bool) -> anyhow::Result<()> {
    let latest = EventQuery {
        limit: Some(LISTED),
        ..EventQuery::default()
    };
    let events = app.events(latest).await?;
    let has_table = !json && !events.is_empty();
    let empty = "The log is empty. `rouse status` lists the requests that were refused.";
    print_list(events, json, empty, ["RECEIVED", "TYPE", "ID"], |it| {
        [format!("{:.0}", it.stored_at), it.name, it.event_id]
    })?;
    if has_table {
        errln!("`rouse why ID` shows what became of one.");
    }
    Ok(())
}

fn print_event(event: &EventTrail) -> anyhow::Result<()> {
    row("Event", &event.event_id)?;
    row("Type", &event.name)?;
    row("Received", &format!("{:.0}", event.received_at))?;
    row("Data", &rouse_text::truncate(&event.data, DATA_SHOWN))?;
    for trigger in &event.triggers {
        outln!()?;
        row("Trigger", &trigger.name)?;
        print_explanation(&trigger.explanation)?;
        if let Some(run) = &trigger.run {
            row("Run", &format!("rouse run show {}", run.summary.id))?;
            print_work(run)?;
        }
    }
    for subscription in &event.subscriptions {
        outln!()?;
        let (id, callback) = (&subscription.id, &subscription.callback);
        row("Webhook", &format!("{id} to {callback}"))?;
        row(
            "Client",
            &with_pins(&subscription.client, &subscription.pins),
        )?;
        print_explanation(&subscription.explanation)?;
        for attempt in &subscription.attempts {
            row("Attempt", &format!("{:.0} {}", attempt.at, attempt.error))?;
        }
    }
    match event.more_subscriptions {
        0 => Ok(()),
        more => outln!("\nAnd {}.", counted(more as u64, "more webhook")),
    }
}

fn print_explanation(it: &Explanation) -> anyhow::Result<()> {
    let (verdict, summary) = (serde_json::to_value(it.verdict)?, &it.summary);
    let verdict = verdict.as_str().unwrap_or_default();
    let inferred = if it.inferred { " (inferred)" } else { "" };
    row("Verdict", &format!("{verdict}{inferred}. {summary}"))
}
