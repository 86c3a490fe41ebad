//! One module per command.

mod approve;
mod backup;
mod case;
mod chat;
mod check;
mod connect;
mod delivery;
mod demo;
mod doctor;
mod erase;
mod events;
mod find;
mod hook;
mod init;
mod key;
mod manual;
mod mcp;
mod open;
mod publish;
mod run;
mod sandbox;
mod service;
mod source;
mod status;
mod subscription;
mod token;
mod trigger;
mod up;
mod wait;
mod watch;
mod why;

use rouse_app::serve::Fronts;

use crate::flags::ConfigArg;

/// Wakes AI agents when something happens.
#[derive(clap::Parser)]
#[command(
    name = "rouse",
    version,
    after_help = "New here? `rouse demo` shows the whole loop, and `rouse init` starts your own."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Watch an event wake an agent, with no key, account or network needed
    Demo(demo::Args),
    /// Write a commented configuration to start from
    Init(init::Args),
    /// Run everything that the configuration describes
    Up(ConfigArg),
    /// Sign in to the console, in your browser
    Open(open::Args),
    /// Show the state of sources, subscriptions and triggers, and what needs your attention
    Status(status::Args),
    /// Find an event, and show why it did or did not start a run
    Why(why::Args),
    /// Find what is wrong, and how to fix it
    Doctor(doctor::Args),
    /// Send an event, or one for each line of stdin
    Publish(publish::Args),
    /// List the event types of any MCP Events server
    Events(events::Args),
    /// Print any server's events as they come
    Watch(watch::Args),
    /// Test any server against the rules of MCP Events
    Check(Box<check::Args>),
    /// Install, sign in to, list and remove MCP servers
    Connect(connect::Args),
    /// Add, list, test, pause, resume and remove triggers
    Trigger(trigger::Args),
    /// List results that have not been delivered, and send them again
    Delivery(delivery::Args),
    /// List, show, retry and cancel runs, and see what became of each event
    Run(run::Args),
    /// Show what an agent can reach, or run a command as it would
    Sandbox(sandbox::Args),
    /// List and show cases, reply in them, and close them
    Case(case::Args),
    /// Set up a chat in which you can reply and approve, and see what became of its messages
    Chat(chat::Args),
    /// Wait for a trigger's next event and print it, for an agent session that is open
    Wait(wait::Args),
    /// Make the open sessions of Claude Code or Codex wake on events
    Hook(hook::Args),
    /// Serve the tools with which an agent subscribes itself, on stdio
    Mcp(ConfigArg),
    /// List the triggers, calls and sign-ins that wait for your approval, or decide one
    Approve(approve::Args),
    /// Create, list and revoke tokens
    Token(token::Args),
    /// Rotate the secret key, or create and list the keys of Appwrite subscriptions
    Key(key::Args),
    /// List, show and end webhook subscriptions, and send their events again
    Subscription(subscription::Args),
    /// Erase a customer's events, or one event, and all that was made from them
    Erase(erase::Args),
    /// Clean up after a source
    Source(source::Args),
    /// Copy the store to a file, also while Rouse runs
    Backup(backup::BackupArgs),
    /// Replace the store with a backup, and pause every trigger
    Restore(backup::RestoreArgs),
    /// Move the store from SQLite to PostgreSQL
    Store(backup::StoreArgs),
    /// Keep Rouse running, with systemd or launchd
    Service(service::Args),
    /// Print the completions for a shell
    Completions(manual::CompletionsArgs),
    /// Write the man pages
    #[command(hide = true)]
    Man(manual::ManArgs),
    /// Internal: a run's tools on stdio, for its ACP agent to start
    #[command(name = rouse_agents::BRIDGE_COMMAND, hide = true)]
    Bridge,
}

impl Cli {
    pub(crate) async fn run(self, fronts: Fronts) -> anyhow::Result<()> {
        // A run's CLI may start the MCP servers of the owner's own settings, Rouse among them.
        if let Command::Mcp(_) | Command::Approve(_) | Command::Open(_) = self.command {
            refuse_in_a_run("ask for triggers, approve them or open the console")?;
        }
        match self.command {
            Command::Demo(args) => demo::run(args).await,
            Command::Init(args) => init::run(args),
            Command::Doctor(args) => doctor::run(args).await,
            Command::Up(args) => up::run(args, fronts).await,
            Command::Open(args) => open::run(args).await,
            Command::Publish(args) => publish::run(args).await,
            Command::Events(args) => events::run(args).await,
            Command::Watch(args) => watch::run(args).await,
            Command::Check(args) => check::run(*args).await,
            Command::Connect(args) => connect::run(args).await,
            Command::Trigger(args) => trigger::run(args).await,
            Command::Delivery(args) => delivery::run(args).await,
            Command::Run(args) => run::run(args).await,
            Command::Sandbox(args) => sandbox::run(args).await,
            Command::Case(args) => case::run(args).await,
            Command::Chat(args) => chat::run(args).await,
            Command::Wait(args) => wait::run(args).await,
            Command::Hook(args) => hook::run(args).await,
            Command::Mcp(args) => mcp::run(args).await,
            Command::Approve(args) => approve::run(args).await,
            Command::Key(args) => key::run(args).await,
            Command::Token(args) => token::run(args).await,
            Command::Subscription(args) => subscription::run(args).await,
            Command::Erase(args) => erase::run(args).await,
            Command::Source(args) => source::run(args).await,
            Command::Status(args) => status::run(args).await,
            Command::Why(args) => why::run(args).await,
            Command::Backup(args) => backup::back_up(args).await,
            Command::Restore(args) => backup::restore(args).await,
            Command::Store(args) => backup::copy_store(args).await,
            Command::Service(args) => service::run(&args),
            Command::Completions(args) => manual::completions(&args),
            Command::Man(args) => manual::man(&args),
            Command::Bridge => Ok(rouse_agents::bridge_run_tools().await?),
        }
    }
}

fn refuse_in_a_run(action: &str) -> anyhow::Result<()> {
    anyhow::ensure!(
        std::env::var_os("ROUSE_RUN_ID").is_none(),
        "a run cannot {action}, and ROUSE_RUN_ID says that this is one"
    );
    Ok(())
}
