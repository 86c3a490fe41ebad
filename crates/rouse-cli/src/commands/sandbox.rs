//! `rouse sandbox`: what an agent can reach.

use rouse_agents::Agent;
use tokio::signal::unix::{SignalKind, signal};

use super::run::show::allowing;
use crate::{
    exit::ChildFailed,
    flags::ConfigArg,
    output::{errln, outln, safe},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A name in `[agents]`
    agent: String,
    /// A command to run with what the agent can reach. Rouse exits with its code
    #[arg(last = true)]
    command: Vec<String>,
    #[command(flatten)]
    config: ConfigArg,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let config = match args.command.is_empty() {
        true => args.config.load()?,
        false => args.config.read()?.load_using(&["agents"])?,
    };
    let (agent, _scratch) = rouse_app::ops::sandbox::agent(&config, &args.agent)?;
    if args.command.is_empty() {
        return show(&agent);
    }
    // Ctrl-C is for the command, which needs the proxy until it ends.
    let _interrupts = signal(SignalKind::interrupt())?;
    let (status, refused) = agent.try_out(&args.command).await?;
    if !refused.is_empty() {
        errln!("The sandbox refused {}", safe(&allowing(&refused)));
    }
    match status.success() {
        true => Ok(()),
        false => Err(ChildFailed(status).into()),
    }
}

fn show(agent: &Agent) -> anyhow::Result<()> {
    let settings = &agent.settings;
    outln!(
        "{}: {}.\n",
        safe(&agent.name),
        safe(&settings.describe_kind())
    )?;
    for sentence in settings.describe_reach() {
        outln!("  {}.", safe(&sentence))?;
    }
    outln!("  For its cost, {}.", settings.describe_costs())?;
    if settings.is_program() && !settings.runs_as_owner() {
        let installation = agent.installation()?;
        if !installation.is_empty() {
            outln!("\nIts own program is:")?;
        }
        for path in installation {
            outln!("  {}", safe(&path.to_string_lossy()))?;
        }
        match rouse_agents::sandbox_health() {
            Ok(health) => {
                outln!("\nThe sandbox holds, by {}.", health.mechanism)?;
                health.drawback.map_or(Ok(()), |text| outln!("{text}."))?;
            }
            Err(cause) => outln!("\nRouse cannot confine it: {}.", safe(&cause))?,
        }
    }
    let health = settings.health(&agent.name, &agent.base_dir);
    health.map(drop).map_err(anyhow::Error::msg)
}
