//! One module per command.

mod check;
mod delivery;
mod demo;
mod doctor;
mod events;
mod init;
mod publish;
mod run;
mod subscription;
mod token;
mod trigger;
mod up;
mod watch;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// See the whole loop work, with no key, account or network
    Demo(demo::Args),
    /// Write a commented configuration to start from
    Init(init::Args),
    /// Run everything that the configuration describes
    Up(up::Args),
    /// Find what is wrong, and how to fix it
    Doctor(doctor::Args),
    /// Send an event, or one for each line of stdin
    Publish(publish::Args),
    /// List the event types of any MCP Events server
    Events(events::Args),
    /// Print any server's events as they come
    Watch(watch::Args),
    /// Test any server against the rules of MCP Events
    Check(check::Args),
    /// Add, list, test, pause, resume and remove triggers
    Trigger(trigger::Args),
    /// List results that have not been delivered, and send them again
    Delivery(delivery::Args),
    /// List, show, retry and cancel runs, and see what became of each event
    Run(run::Args),
    /// Make, list and revoke tokens
    Token(token::Args),
    /// List webhook subscriptions, and replay what was given up
    Subscription(subscription::Args),
    /// Internal: a run's tools on stdio, for its ACP agent to start
    #[command(name = rouse_host::BRIDGE_COMMAND, hide = true)]
    Bridge,
}

impl Command {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(args) => demo::run(args).await,
            Self::Init(args) => init::run(args),
            Self::Doctor(args) => doctor::run(args).await,
            Self::Up(args) => up::run(args).await,
            Self::Publish(args) => publish::run(args).await,
            Self::Events(args) => events::run(args).await,
            Self::Watch(args) => watch::run(args).await,
            Self::Check(args) => check::run(args).await,
            Self::Trigger(args) => trigger::run(args).await,
            Self::Delivery(args) => delivery::run(args).await,
            Self::Run(args) => run::run(args).await,
            Self::Token(args) => token::run(args).await,
            Self::Subscription(args) => subscription::run(args).await,
            Self::Bridge => Ok(rouse_host::bridge_run_tools().await?),
        }
    }
}
