//! `rouse why`: an event's trail.

use rouse_app::{
    App,
    ops::{
        counted,
        events::{EventTrail, Explanation},
    },
};

use crate::{
    commands::{
        find::Search,
        run::show::{print_work, row},
        subscription::with_pins,
    },
    flags::{ConfigArg, CustomerArgs},
    output::{errln, outln, print_json},
};

/// How much of an event's data is shown. `--json` has all of it.
const DATA_SHOWN: usize = 400;

const FOR_A_TRAIL: &str = "`--client` and `--args` narrow one event's trail. To list a customer's \
    events, use `--filter NAME=VALUE`.";
const REFUSED: &str = "`rouse status` lists the requests that were refused.";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An event's id, or words to find in its id, type or data [default: list the latest]
    text: Option<String>,
    #[command(flatten)]
    search: Search,
    /// Print JSON: the whole trail with each run's prompt and answer, or a line for each event of a list
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    customer: CustomerArgs,
    #[command(flatten)]
    config: ConfigArg,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let app = App::open(args.config.load()?).await?;
    let (text, search) = (args.text.unwrap_or_default(), args.search);
    let whose = args.customer.whose();
    if search.has_flags() || text.is_empty() {
        anyhow::ensure!(whose.is_everyone(), "{FOR_A_TRAIL}");
        let none = (search.has_flags()).then(|| format!("No event in the log matches. {REFUSED}"));
        return search.run(&app, &text, args.json, none).await;
    }
    let trail = app.trail(&text, &whose).await?;
    if trail.events.is_empty() {
        let unknown = format!("{} {REFUSED}", trail.notes.join(" "));
        // A script that asks for a trail must not get a list.
        anyhow::ensure!(
            !args.json && whose.is_everyone(),
            "{unknown} `--list` looks for the text."
        );
        return search.run(&app, &text, false, Some(unknown)).await;
    }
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
