//! The `rouse` binary. It has no rules of its own: each of its [`commands`] reads flags, calls an
//! operation of `rouse-app`, and prints.

mod commands;
mod exit;
mod flags;
#[cfg(test)]
#[path = "../../../tests/generate/mod.rs"]
mod generate;
mod logging;
mod output;

use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

/// The system's allocator took a fifth of the time under load.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    rouse_agents::enter_sandbox();
    exit::report(run(commands::Cli::parse()))
}

fn run(cli: commands::Cli) -> anyhow::Result<()> {
    logging::start()?;
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let outcome = runtime.block_on(cli.run(rouse_app::serve::Fronts {
        console: rouse_console::router,
        admin: rouse_console::admin_router,
        agents: rouse_agent_api::router,
    }));
    // Dropping the runtime would wait for ever on a thread that reads stdin or resolves a name.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    outcome
}
