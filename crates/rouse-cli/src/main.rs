//! The `rouse` binary. It has no rules of its own: it reads the configuration ([`config`]), wires
//! the libraries together, and prints. Each command is one module in [`commands`].

mod commands;
mod config;
mod data;
mod exit;
mod logging;
mod output;
mod signals;
mod tls;

use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;

/// The system's allocator took a fifth of the time under load.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Wakes AI agents when something happens.
#[derive(Parser)]
#[command(
    name = "rouse",
    version,
    after_help = "New here? `rouse demo` shows the whole loop, and `rouse init` starts your own."
)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    exit::report(run(Cli::parse()))
}

fn run(cli: Cli) -> anyhow::Result<()> {
    logging::start()?;
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let outcome = runtime.block_on(cli.command.run());
    // Dropping the runtime would wait for ever on a thread that reads stdin or resolves a name.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    outcome
}
