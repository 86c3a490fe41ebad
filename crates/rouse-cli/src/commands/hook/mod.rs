//! `rouse hook`: makes the open sessions of an agent CLI wake on events.

mod claude;
mod codex;
mod settings;

use std::{env, io, path::PathBuf};

use anyhow::Context;
use directories::BaseDirs;
use rouse_app::{App, ops::wait};
use rouse_text::shell_word;
use serde_json::Value;

use crate::{
    exit::usage,
    flags::ConfigArg,
    output::{errln, safe},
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
    /// Add hooks to your settings of the CLI, so that a session wakes on the triggers that it asked for
    Install(Hooks),
    /// Remove those hooks, and leave your other settings as they are
    Uninstall {
        /// The agent CLI
        cli: Cli,
    },
    /// Internal: what the hooks run
    #[command(hide = true)]
    Run {
        #[command(flatten)]
        hooks: Hooks,
        /// Wait for this Codex session, in place of reading a hook's input
        #[arg(long)]
        session: Option<String>,
    },
}

#[derive(clap::Args)]
struct Hooks {
    /// The agent CLI
    cli: Cli,
    /// A trigger for every session, whether or not it asked for that. Repeat it, or use commas
    #[arg(long = "trigger", value_name = "NAME", value_delimiter = ',')]
    triggers: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Cli {
    Claude,
    Codex,
}

impl Cli {
    fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
        }
    }

    /// The folder of the owner's own settings.
    fn home(self) -> anyhow::Result<PathBuf> {
        let variable = match self {
            Self::Claude => "CLAUDE_CONFIG_DIR",
            Self::Codex => "CODEX_HOME",
        };
        let usual = || {
            Some(
                BaseDirs::new()?
                    .home_dir()
                    .join(format!(".{}", self.name())),
            )
        };
        let set = env::var_os(variable)
            .filter(|it| !it.is_empty())
            .map(PathBuf::from);
        set.or_else(usual)
            .ok_or_else(|| usage("you have no home folder; set HOME"))
    }
}

pub(crate) async fn run(Args { action, config }: Args) -> anyhow::Result<()> {
    match action {
        // The owner's hooks also fire in a run that is not confined, which takes no events.
        Action::Run { .. } if env::var_os("ROUSE_RUN_ID").is_some() => Ok(()),
        Action::Run { hooks, session } => {
            // Exit code 2 would wake Claude Code, so no error may keep its own code.
            let served = serve(hooks, session, &config).await;
            served.map_err(|error| anyhow::anyhow!("{error:#}"))
        }
        Action::Install(hooks) => install(hooks, &config).await,
        Action::Uninstall { cli } => {
            let (path, has_changed) = settings::replace(cli, None)?;
            let path = safe(&path.display().to_string());
            match has_changed {
                true => errln!("Removed Rouse's hooks from {path}."),
                false => errln!("{path} has no hooks of Rouse."),
            }
            Ok(())
        }
    }
}

async fn install(Hooks { cli, triggers }: Hooks, config: &ConfigArg) -> anyhow::Result<()> {
    super::refuse_in_a_run("install hooks")?;
    let app = App::open(config.load()?).await?;
    let mut words = format!("hook run {}", cli.name());
    for trigger in &triggers {
        app.waiter(trigger).await?;
        words += &format!(" --trigger {}", shell_word(trigger));
    }
    let program = shell_word(&super::service::program()?.to_string_lossy());
    let command = app
        .config()
        .storage
        .owner_commands()
        .spell(&words)
        .replacen("rouse", &program, 1);
    let (path, _) = settings::replace(cli, Some(&command))?;
    errln!(
        "Put Rouse's hooks in {}. `rouse hook uninstall {}` removes them.\n\
         A new session wakes on each trigger with `session` that it asks for, or that --trigger names.\n\
         Such a session is not confined: an event reaches an agent that has all of your rights.",
        safe(&path.display().to_string()),
        cli.name()
    );
    if cli == Cli::Codex {
        errln!("Codex runs the hooks once you have trusted them, which it asks at its next start.");
    }
    Ok(())
}

/// Does what one hook calls for.
async fn serve(
    Hooks { cli, triggers }: Hooks,
    session: Option<String>,
    config: &ConfigArg,
) -> anyhow::Result<()> {
    let store = config.open_store().await?;
    if let Some(session) = session {
        return codex::wait(&store, &session, triggers).await;
    }
    let input: Value =
        serde_json::from_reader(io::stdin()).context("cannot read the hook's input")?;
    let session = input["session_id"]
        .as_str()
        .context("the hook's input names no session")?;
    let is_wanted = !triggers.is_empty() || wait::has_triggers(&store, session).await?;
    match (input["hook_event_name"].as_str(), cli) {
        (Some("PostToolUse"), _) => match asked_for(&input["tool_response"]) {
            Some(trigger) => Ok(wait::add_trigger(&store, session, &trigger).await?),
            None => Ok(()),
        },
        _ if !is_wanted => Ok(()),
        (Some("SessionEnd"), _) => Ok(wait::end_session(&store, session).await?),
        (_, Cli::Claude) => claude::wait(&store, session, triggers).await,
        (_, Cli::Codex) => codex::start_waiter(session),
    }
}

/// The trigger in a result of `subscribe_event`, if its events are for a session. Claude Code gives
/// the result's text, and Codex the whole result.
fn asked_for(response: &Value) -> Option<String> {
    let result = match response.as_str().or(response[0]["text"].as_str()) {
        Some(text) => text.parse().ok()?,
        None => response["structuredContent"].clone(),
    };
    result["terms"].get("session")?;
    Some(result["trigger"].as_str()?.into())
}
