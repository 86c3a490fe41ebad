//! `rouse connect`: the MCP servers that are kept in the store.

mod card;
mod catalog;
mod custom;
mod import;
pub(super) mod keyboard;
mod list;
mod registry;
mod tools;

use rouse_app::{App, signals::Stop};
use rouse_connect::{Action, ConnectionError, Operation, Requester};

use crate::{
    exit::usage,
    flags::ConfigArg,
    output::{errln, safe},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    config: ConfigArg,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List or search the servers that can be installed by name
    Catalog(catalog::Args),
    /// Search the MCP Registry, where anyone can list a server
    Search(registry::Query),
    /// Install servers from the catalog, or one from the MCP Registry or by its URL or its command
    #[command(after_help = custom::EXAMPLES)]
    Install {
        #[command(flatten)]
        request: Request,
        #[command(flatten)]
        listed: registry::Choice,
        #[command(flatten)]
        custom: Box<custom::Args>,
    },
    /// Sign in to servers, unless the saved sign-in still works
    Authorize(Request),
    /// Put disabled servers back in use
    Enable(Request),
    /// Take a server out of use, and keep its values and its sign-in
    Disable {
        /// The server's name, as in `rouse connect list`
        name: String,
    },
    /// Import the servers of another client, such as Claude Code, Cursor or VS Code
    Import(import::Args),
    /// List all servers, including those in the configuration, without contacting them
    List {
        /// Print a JSON object for each server
        #[arg(long)]
        json: bool,
    },
    /// List a server's tools, or choose which are offered and how
    Tools(tools::Args),
    /// Remove a server, with its secrets, its sign-in and agents' access to it
    Remove {
        /// The server's name, as in `rouse connect list`
        name: String,
    },
}

#[derive(clap::Args)]
struct Request {
    /// The servers' names
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    /// Ask nothing, and read each value from the environment variable of its name
    #[arg(long, short)]
    yes: bool,
    /// Print a sign-in link instead of opening it, as Rouse does when there is no desktop
    #[arg(long)]
    no_browser: bool,
    /// Print the result as a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    super::refuse_in_a_run("manage connections")?;
    let config = match args.command {
        Command::Catalog(_)
        | Command::Search(_)
        | Command::List { .. }
        | Command::Disable { .. }
        | Command::Remove { .. } => args.config.load()?,
        _ => args.config.read()?.load_using(&["servers"])?,
    };
    let app = App::open(config).await?;
    app.connections().secrets().check().map_err(usage)?;
    let outcome = dispatch(args.command, &app).await;
    app.close().await;
    outcome
}

async fn dispatch(command: Command, app: &App) -> anyhow::Result<()> {
    let (storage, connections) = (&app.config().storage, app.connections());
    let operate = async |action, request: Request| {
        let begun = connections.begin(Requester::Owner, action, &request.names);
        card::show(&opened(begun.await)?, &request, storage).await
    };
    match command {
        Command::Catalog(args) => catalog::run(args, connections).await,
        Command::Import(args) => import::run(args, connections).await,
        Command::Search(args) => registry::search(args, connections).await,
        Command::Install {
            request, custom, ..
        } if custom.is_given() => {
            let (entry, values) = custom.into_entry(&request.names, &storage.base_dir)?;
            let begun = connections.begin_custom(entry, values);
            card::show(&opened(begun.await)?, &request, storage).await
        }
        Command::Install {
            request, listed, ..
        } if listed.is_meant(&request.names) => {
            let operation = listed.begin(&request.names, connections).await?;
            card::show(&operation, &request, storage).await
        }
        Command::Install { request, .. } => operate(Action::Install, request).await,
        Command::Authorize(request) => operate(Action::Authorize, request).await,
        Command::Enable(request) => operate(Action::Enable, request).await,
        Command::Disable { name } => {
            connections.disable(&name).await?;
            let server = (app.servers().await?.into_iter()).find(|it| it.listed.name == name);
            let users = server.map(|it| it.needed_by.join(", ")).unwrap_or_default();
            let name = safe(&name);
            errln!("Disabled {name}. `rouse connect enable {name}` turns it back on.");
            if !users.is_empty() {
                errln!("These triggers need it, and wait until then: {users}.");
            }
            Ok(())
        }
        Command::List { json } => list::run(json, connections).await,
        Command::Tools(args) => {
            let interrupted = interruption()?;
            tokio::select! {
                outcome = tools::run(args, connections) => outcome,
                () = interrupted => anyhow::bail!("it was interrupted"),
            }
        }
        Command::Remove { name } => {
            let removal = connections.remove(&name).await?;
            errln!("{}", safe(&format!("Removed {name}. {removal}")));
            Ok(())
        }
    }
}

/// Ends at Ctrl-C or SIGTERM, or when the terminal closes. None of these reaches a server on stdio,
/// which has its own process group, so the command must live to end it.
fn interruption() -> anyhow::Result<impl Future<Output = ()>> {
    let mut stop = Stop::listen()?;
    Ok(async move { stop.requested().await })
}

fn opened(begun: Result<Operation, ConnectionError>) -> anyhow::Result<Operation> {
    match begun {
        Err(refusal @ (ConnectionError::Invalid(_) | ConnectionError::Configured(_))) => {
            Err(usage(refusal))
        }
        begun => Ok(begun?),
    }
}
