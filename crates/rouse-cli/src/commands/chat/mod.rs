//! `rouse chat`: chats in which owners reply and approve.

mod add;

use rouse_app::ops::chats::{self, LogEntry, SLACK_MANIFEST};

use crate::{
    flags::ConfigArg,
    output::{outln, print_list},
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
    /// Take a bot's token, learn the chat and its owner from a code, and write the destination
    Add(add::Args),
    /// List the latest messages and presses, and what became of each
    Log {
        /// The most entries to list
        #[arg(long, default_value_t = 50)]
        limit: usize,
        /// Print a JSON object for each entry
        #[arg(long)]
        json: bool,
    },
    /// Print the manifest from which to make a Slack app for Rouse
    Manifest,
}

pub(crate) async fn run(Args { action, config }: Args) -> anyhow::Result<()> {
    match action {
        Action::Add(args) => add::run(args, &config).await,
        Action::Log { limit, json } => {
            let entries = chats::log(&config.open_store().await?, limit).await?;
            let header = ["TIME", "DESTINATION", "SENDER", "OUTCOME"];
            print_list(entries, json, "No chat has sent anything.", header, row)
        }
        Action::Manifest => outln!("{}", SLACK_MANIFEST.trim_end()),
    }
}

fn row(entry: LogEntry) -> [String; 4] {
    let outcome = entry.outcome.unwrap_or_else(|| "it waits".into());
    [
        format!("{:.0}", entry.received_at),
        entry.destination,
        entry.sender,
        outcome,
    ]
}
