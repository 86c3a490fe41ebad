//! `rouse subscription`: the webhook subscriptions that clients hold on this gateway.

use anyhow::Context;
use rouse_server::admin::{self, SubscriptionSummary};
use rouse_store::Store;
use serde_json::Value;

use crate::{
    config::ConfigArg,
    data::open_store,
    output::{errln, print_json, print_table},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    config: ConfigArg,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List webhook subscriptions and how their delivery is going
    List {
        /// Print a JSON object for each subscription
        #[arg(long)]
        json: bool,
    },
    /// Send a subscription's given-up events again
    Replay {
        /// The subscription's id, as in `rouse subscription list`
        id: String,
    },
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let store = open_store(&args.config.load()?.data_dir)?;
    match args.action {
        Action::List { json } => list(&store, json).await,
        Action::Replay { id } => replay(&store, &id).await,
    }
}

async fn list(store: &Store, json: bool) -> anyhow::Result<()> {
    let subscriptions = admin::list_subscriptions(store).await?;
    if json {
        return subscriptions.iter().try_for_each(print_json);
    }
    if subscriptions.is_empty() {
        errln!("No client has a webhook subscription. Polls and streams are not stored.");
        return Ok(());
    }
    let header = [
        "ID",
        "EVENT",
        "ARGUMENTS",
        "CALLBACK",
        "DELIVERY",
        "GIVEN UP",
    ];
    print_table(header, subscriptions.into_iter().map(row))
}

fn row(subscription: SubscriptionSummary) -> [String; 6] {
    let delivery = match (subscription.last_error, &subscription.failed_since) {
        (Some(error), Some(since)) => format!("{} since {since}", error.as_str()),
        _ => "ok".to_owned(),
    };
    [
        subscription.id,
        subscription.name,
        Value::from(subscription.arguments).to_string(),
        subscription.callback,
        delivery,
        subscription.given_up.to_string(),
    ]
}

async fn replay(store: &Store, id: &str) -> anyhow::Result<()> {
    let count = admin::replay_given_up(store, id).await?;
    match count.with_context(|| {
        format!("there is no subscription {id:?}; see `rouse subscription list`")
    })? {
        0 => errln!("It has no given-up events that are still in the log."),
        1 => errln!("`rouse up` will send 1 event again."),
        count => errln!("`rouse up` will send {count} events again."),
    }
    Ok(())
}
