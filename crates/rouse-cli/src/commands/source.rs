//! `rouse source`: what a source has made on the other side.

use rouse_app::ops::sources;

use crate::{flags::ConfigArg, output::errln};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    config: ConfigArg,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Drop a PostgreSQL source's replication slot and publication, with the changes not yet read
    DropSlot {
        /// The source's name
        name: String,
    },
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let Action::DropSlot { name } = args.action;
    let config = args.config.read()?.load_using(&["sources"])?;
    match sources::drop_slot(&config, &name).await? {
        Some(slot) => errln!("Dropped the slot and the publication {slot}."),
        None => errln!("The source {name} has no slot."),
    }
    errln!("Remove the source from the configuration, or `rouse up` makes a new slot.");
    Ok(())
}
