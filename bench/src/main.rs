//! `cargo xtask bench`: the release binary through its real routes, beside a bare relay and the
//! official SDK's server. The load and the receiver run here, on the same cores.
//!
//! The servers take turns within one run. Only the ratios between them carry over to another machine.
//!
//! `cargo xtask chaos` is here too, as it needs the same clients.

mod chaos;
mod client;
mod event;
mod load;
mod receiver;
mod relay;
mod report;
mod scenarios;
mod server;
mod tally;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::scenarios::Scenario;

/// Rouse's allocator, so that the relay is compared on equal terms.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    part: Option<Part>,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone, clap::Args)]
struct Options {
    /// What to measure [default: everything]
    scenarios: Vec<Scenario>,
    /// Turns for each contender
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Divide every size by this, to try the benchmark itself
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    shrink: u32,
    /// The ids that publishers give their events, which Rouse must check for a repeat
    #[arg(long, default_value = "ordered")]
    ids: event::Ids,
    /// The binary to measure [default: the one beside this program]
    #[arg(long)]
    rouse: Option<PathBuf>,
    /// Where to keep the stores. It must be on a real disk [default: beside this program]
    #[arg(long)]
    folder: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Part {
    /// Put Rouse under load and under faults, and check that it loses nothing
    #[command(hide = true)]
    Chaos(chaos::Options),
    #[command(hide = true)]
    Relay(relay::Options),
    /// An agent that answers with the time of its start.
    #[command(hide = true)]
    Stamp,
}

impl Options {
    fn size(&self, full: usize) -> usize {
        full.div_ceil(self.shrink as usize)
    }

    fn folder(&self) -> anyhow::Result<PathBuf> {
        let beside = std::env::current_exe()?.with_file_name("");
        Ok(self.folder.clone().unwrap_or(beside))
    }
}

fn main() -> anyhow::Result<()> {
    let started = jiff::Timestamp::now();
    let Cli { part, options } = Cli::parse();
    match part {
        Some(Part::Stamp) => {
            println!("{started}");
            Ok(())
        }
        Some(Part::Chaos(options)) => runtime()?.block_on(chaos::run(&options)),
        Some(Part::Relay(options)) => runtime()?.block_on(relay::serve(&options)),
        None => runtime()?.block_on(measure(&options)),
    }
}

fn runtime() -> anyhow::Result<tokio::runtime::Runtime> {
    // For the streams. If it is refused, that scenario fails and says why.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let current = Some(maximum.unwrap_or(u64::MAX).min(1 << 16));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    Ok(tokio::runtime::Runtime::new()?)
}

async fn measure(options: &Options) -> anyhow::Result<()> {
    let chosen = match options.scenarios.is_empty() {
        true => Scenario::value_variants(),
        false => &options.scenarios,
    };
    for scenario in chosen {
        scenario.run(options).await?;
    }
    Ok(())
}
