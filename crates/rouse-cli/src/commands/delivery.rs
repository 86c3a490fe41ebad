//! `rouse delivery`: results and notices that a destination has not taken.

use anyhow::{Context, ensure};
use rouse_host::{DeliveryChoice, DeliverySummary, Outbox};

use crate::{
    config::ConfigArg,
    data::add_stored_servers,
    output::{errln, outln, print_json, print_table, safe_lines},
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
    /// List what waits for a destination, or was refused by one
    List {
        /// Print a JSON object for each delivery
        #[arg(long)]
        json: bool,
    },
    /// Print a delivery's answer, error or notice
    Show {
        /// The delivery's id, as in `rouse delivery list`
        id: String,
        /// Print the whole result, as a file destination would write it
        #[arg(long)]
        json: bool,
    },
    /// Send deliveries again now, with no second run
    Retry(Which),
    /// Give deliveries up
    Drop(Which),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// The delivery's id, as in `rouse delivery list`
    id: Option<String>,
    /// Every delivery to this destination
    #[arg(long, value_name = "NAME")]
    destination: Option<String>,
}

impl From<Which> for DeliveryChoice {
    fn from(Which { id, destination }: Which) -> Self {
        Self { id, destination }
    }
}

const NONE_SUCH: &str = "there is no such delivery; see `rouse delivery list`";

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let mut config = args.config.load()?;
    add_stored_servers(&mut config).await?;
    let outbox = Outbox::open(config.storage.open().await?).await?;
    let (count, verb) = match args.action {
        Action::List { json } => return list(&outbox, json).await,
        Action::Show { id, json } => return show(&outbox, id, json).await,
        Action::Retry(which) => (outbox.retry(which.into()).await?, "`rouse up` will retry"),
        Action::Drop(which) => (outbox.discard(which.into()).await?, "Dropped"),
    };
    ensure!(count > 0, NONE_SUCH);
    match count {
        1 => errln!("{verb} 1 delivery."),
        _ => errln!("{verb} {count} deliveries."),
    }
    Ok(())
}

async fn list(outbox: &Outbox, json: bool) -> anyhow::Result<()> {
    let deliveries = outbox.list().await?;
    if json {
        return deliveries.iter().try_for_each(print_json);
    }
    if deliveries.is_empty() {
        errln!("Nothing waits to be delivered.");
        return Ok(());
    }
    let header = ["ID", "DESTINATION", "STATE", "TRIGGER", "RUN", "ERROR"];
    print_table(header, deliveries.into_iter().map(row))
}

fn row(delivery: DeliverySummary) -> [String; 6] {
    [
        delivery.id,
        delivery.destination,
        delivery.state.into(),
        delivery.trigger.unwrap_or_default(),
        delivery.run_id.unwrap_or_else(|| "(notice)".into()),
        delivery.error.unwrap_or_default(),
    ]
}

async fn show(outbox: &Outbox, id: String, json: bool) -> anyhow::Result<()> {
    let content = outbox.content(id).await?.context(NONE_SUCH)?;
    if json {
        return print_json(&content);
    }
    let text = ["output", "notice", "error"].map(|key| content[key].as_str());
    let text = text.into_iter().flatten().next().unwrap_or_default();
    outln!("{}", safe_lines(text))
}
