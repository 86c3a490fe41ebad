//! `rouse subscription`: the webhook subscriptions that clients hold on this gateway.

use jiff::Timestamp;
use rouse_app::{
    App,
    ops::{
        counted,
        customers::Whose,
        subscriptions::{
            self, Health, ReplayChoice, Replayed, SubscriptionDetail, SubscriptionSummary,
        },
    },
};
use serde_json::{Map, Value};

use crate::{
    flags::{ConfigArg, CustomerArgs, time},
    output::{errln, outln, print_json, print_list, safe},
};

const HEADER: [&str; 8] = [
    "ID",
    "CLIENT",
    "EVENT",
    "ARGUMENTS",
    "CALLBACK",
    "DELIVERY",
    "LAG",
    "GIVEN UP",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    config: ConfigArg,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List webhook subscriptions and how their delivery is going, and those that have ended
    List {
        #[command(flatten)]
        customer: CustomerArgs,
        /// Also list those that their client or you ended on purpose, as `--client` and `--args` do
        #[arg(long)]
        all: bool,
        /// Print a JSON object for each subscription
        #[arg(long)]
        json: bool,
    },
    /// Show one subscription, with its failed attempts and the events that it gave up or was owed
    Show {
        /// The subscription's id, as in `rouse subscription list`
        id: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// End a subscription and tell its client, or delete the record of one that has ended
    Remove {
        /// The subscription's id, as in `rouse subscription list`
        id: String,
    },
    /// Send events to a subscription again: those of a period, one event, or else those that were given up
    Replay {
        /// The subscription's id, as in `rouse subscription list`
        id: String,
        /// Send the event with this id, whatever became of it
        #[arg(long, value_name = "ID")]
        event: Option<String>,
        /// Send all its events from this time on, like 1d for a day ago, or "2030-01-31 14:00"
        #[arg(long, value_name = "TIME", value_parser = time)]
        since: Option<Timestamp>,
        /// End the period at this time [default: now]
        #[arg(long, value_name = "TIME", value_parser = time)]
        until: Option<Timestamp>,
    },
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let app = App::open(args.config.load()?).await?;
    match args.action {
        Action::List {
            customer,
            all,
            json,
        } => {
            let whose = customer.whose();
            let found = app.subscriptions(&whose, all, 0..usize::MAX).await?;
            let such = if whose.is_everyone() { "" } else { "such " };
            let empty = &format!(
                "No {such}client has a webhook subscription. Polls and streams are not stored."
            );
            print_list(found, json, empty, HEADER, row)?;
        }
        Action::Show { id, json } => match app.subscription(&id, &Whose::default()).await? {
            detail if json => print_json(&detail)?,
            detail => show(&detail)?,
        },
        Action::Remove { id } => {
            subscriptions::remove(app.store(), &id).await?;
            errln!("Removed it. Its client can subscribe again, unless you revoke its token.");
        }
        Action::Replay {
            id,
            event,
            since,
            until,
        } => {
            let none = match since {
                Some(_) => "The log has no event for it from that period.",
                None => {
                    "It has no given-up events that are still in the log. `--since 1d` sends all of a day's."
                }
            };
            let [since, until] = [since, until].map(|time| time.map(|it| it.to_string()));
            let choice = ReplayChoice {
                event,
                since,
                until,
            };
            report_replay(&app.replay(&id, &Whose::default(), choice).await?, none);
        }
    }
    Ok(())
}

fn report_replay(outcome: &Replayed, if_none: &str) {
    let events = counted(outcome.replayed, "event");
    match (outcome.replayed, outcome.more_may_follow) {
        (0, false) => errln!("{if_none}"),
        (_, false) => errln!("`rouse up` will send {events} again."),
        (_, true) => errln!("`rouse up` will send {events} or more again."),
    }
    if let Some(time) = outcome.pruned_until {
        errln!("The events up to {time:.0} have left the log, and cannot be sent.");
    }
}

/// A client's name, followed by its pins if it has any.
pub(super) fn with_pins(client: &str, pins: &Map<String, Value>) -> String {
    match pins.is_empty() {
        true => client.to_owned(),
        false => format!("{client} {}", Value::from(pins.clone())),
    }
}

fn delivery(subscription: &SubscriptionSummary) -> String {
    if let (Some(at), Some(cause)) = (subscription.ended_at, &subscription.end_cause) {
        let or_more = if subscription.more_may_be_owed {
            " or more"
        } else {
            ""
        };
        let owed = counted(subscription.owed, "event");
        return format!("ended at {at:.0}, since {cause}; owed {owed}{or_more}");
    }
    match (subscription.last_error, &subscription.failed_since) {
        (Some(error), Some(since)) => {
            let next = subscription.next_attempt_at;
            let next = next.map_or(String::new(), |at| format!("; next attempt at {at:.0}"));
            format!("{} since {since}{next}", error.as_str())
        }
        _ if subscription.health == Health::Behind => "behind".to_owned(),
        _ => "ok".to_owned(),
    }
}

fn row(subscription: SubscriptionSummary) -> [String; 8] {
    let delivery = delivery(&subscription);
    [
        subscription.id,
        with_pins(&subscription.client, &subscription.pins),
        subscription.name,
        Value::from(subscription.arguments).to_string(),
        subscription.callback,
        delivery,
        format!("{} s", subscription.lag_seconds),
        subscription.given_up.to_string(),
    ]
}

fn show(detail: &SubscriptionDetail) -> anyhow::Result<()> {
    let row = |label: &str, text: &str| outln!("{label:<14}{}", safe(text));
    let it = &detail.summary;
    row("Subscription", &it.id)?;
    row("Client", &with_pins(&it.client, &it.pins))?;
    row("Event", &it.name)?;
    row("Arguments", &Value::from(it.arguments.clone()).to_string())?;
    row("Callback", &it.callback)?;
    row("Delivery", &delivery(it))?;
    if it.ended_at.is_none() {
        let lag = format!("{} s, with {} unsettled", it.lag_seconds, it.unsettled);
        row("Lag", &lag)?;
        row("Lapses", it.refresh_before.as_deref().unwrap_or("never"))?;
    }
    for event in &detail.owed_events {
        row(
            "Owed",
            &format!("{:.0} {}", event.stored_at, event.event_id),
        )?;
    }
    for event in &detail.given_up_events {
        let text = format!("{:.0} {} {}", event.stored_at, event.reason, event.event_id);
        row("Given up", &text)?;
    }
    for attempt in &detail.failed_attempts {
        let text = format!("{:.0} {} {}", attempt.at, attempt.error, attempt.event_id);
        row("Failed", &text)?;
    }
    Ok(())
}
