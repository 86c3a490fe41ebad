//! One module per command.

mod approve;
mod backup;
mod check;
mod connect;
mod delivery;
mod demo;
mod doctor;
mod events;
mod init;
mod key;
mod manual;
mod mcp;
mod open;
mod publish;
mod run;
mod service;
mod status;
mod store;
mod subscription;
mod token;
mod trigger;
mod up;
mod watch;
mod why;

pub(crate) use self::up::health;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// See the whole loop work, with no key, account or network
    Demo(demo::Args),
    /// Write a commented configuration to start from
    Init(init::Args),
    /// Run everything that the configuration describes
    Up(up::Args),
    /// Sign in to the console, in your browser
    Open(open::Args),
    /// Show what is flowing, and what needs you
    Status(status::Args),
    /// Show an event's trail: why it fired, or why it did not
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
    /// Serve the tools with which an agent subscribes itself, on stdio
    Mcp(mcp::Args),
    /// List the triggers that agents ask for, or decide one
    Approve(approve::Args),
    /// Make, list and revoke tokens
    Token(token::Args),
    /// Make and list the keys that seal Appwrite subscriptions
    Key(key::Args),
    /// List, show and end webhook subscriptions, and replay what was given up
    Subscription(subscription::Args),
    /// Copy the store to a file, also while Rouse runs
    Backup(backup::BackupArgs),
    /// Put a backup in the store's place, with every trigger paused
    Restore(backup::RestoreArgs),
    /// Move the store from SQLite to PostgreSQL
    Store(store::Args),
    /// Keep Rouse running, with systemd or launchd
    Service(service::Args),
    /// Print the completions for a shell
    Completions(manual::CompletionsArgs),
    /// Write the man pages
    #[command(hide = true)]
    Man(manual::ManArgs),
    /// Internal: a run's tools on stdio, for its ACP agent to start
    #[command(name = rouse_host::BRIDGE_COMMAND, hide = true)]
    Bridge,
}

impl Command {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        // A run's CLI may start the MCP servers of the owner's own settings, Rouse among them.
        anyhow::ensure!(
            !matches!(self, Self::Mcp(_) | Self::Approve(_) | Self::Open(_))
                || std::env::var_os("ROUSE_RUN_ID").is_none(),
            "a run cannot ask for triggers, approve them or open the console, and \
             ROUSE_RUN_ID says that this is one"
        );
        match self {
            Self::Demo(args) => demo::run(args).await,
            Self::Init(args) => init::run(args),
            Self::Doctor(args) => doctor::run(args).await,
            Self::Up(args) => up::run(args).await,
            Self::Open(args) => open::run(args).await,
            Self::Publish(args) => publish::run(args).await,
            Self::Events(args) => events::run(args).await,
            Self::Watch(args) => watch::run(args).await,
            Self::Check(args) => check::run(*args).await,
            Self::Connect(args) => connect::run(args).await,
            Self::Trigger(args) => trigger::run(args).await,
            Self::Delivery(args) => delivery::run(args).await,
            Self::Run(args) => run::run(args).await,
            Self::Mcp(args) => mcp::run(args).await,
            Self::Approve(args) => approve::run(args).await,
            Self::Key(args) => key::run(args),
            Self::Token(args) => token::run(args).await,
            Self::Subscription(args) => subscription::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Why(args) => why::run(args).await,
            Self::Backup(args) => backup::back_up(args).await,
            Self::Restore(args) => backup::restore(args).await,
            Self::Store(args) => store::run(args).await,
            Self::Service(args) => service::run(&args),
            Self::Completions(args) => manual::completions(&args),
            Self::Man(args) => manual::man(&args),
            Self::Bridge => Ok(rouse_host::bridge_run_tools().await?),
        }
    }
}
