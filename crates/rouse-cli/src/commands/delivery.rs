//! `rouse delivery`: results and notices that have not been delivered.

use rouse_app::{
    App,
    ops::deliveries::{DeliveryChoice, DeliverySummary},
};

use crate::{
    flags::ConfigArg,
    output::{errln, outln, print_json, print_list, safe_lines},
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
    /// Give up on deliveries, so that they are never sent
    Drop(Which),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// The delivery's id, as in `rouse delivery list`
    id: Option<String>,
    /// Act on every delivery to this destination
    #[arg(long, value_name = "NAME")]
    destination: Option<String>,
}

impl From<Which> for DeliveryChoice {
    fn from(Which { id, destination }: Which) -> Self {
        Self { id, destination }
    }
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let app = App::open_checked(args.config.load()?).await?;
    let (verb, count) = match args.action {
        Action::List { json } => {
            let header = [
                "ID",
                "DESTINATION",
                "STATE",
                "TRIGGER",
                "RUN",
                "NEXT ATTEMPT",
                "ERROR",
            ];
            let empty = "Nothing waits to be delivered.";
            return print_list(app.deliveries(None).await?, json, empty, header, row);
        }
        Action::Show { id, json } => return show(&app, id, json).await,
        Action::Retry(which) => (
            "`rouse up` will retry",
            app.retry_deliveries(which.into()).await?,
        ),
        Action::Drop(which) => ("Dropped", app.drop_deliveries(which.into()).await?),
    };
    match count {
        1 => errln!("{verb} 1 delivery."),
        _ => errln!("{verb} {count} deliveries."),
    }
    Ok(())
}

fn row(delivery: DeliverySummary) -> [String; 7] {
    [
        delivery.id,
        delivery.destination,
        delivery.state.into(),
        delivery.trigger.unwrap_or_default(),
        delivery.run_id.unwrap_or_else(|| "(notice)".into()),
        delivery
            .retry_at
            .map(|time| format!("{time:.0}"))
            .unwrap_or_default(),
        delivery.error.unwrap_or_default(),
    ]
}

async fn show(app: &App, id: String, json: bool) -> anyhow::Result<()> {
    let content = app.delivery(id).await?;
    if json {
        return print_json(&content);
    }
    let text = ["output", "notice", "error"].map(|key| content[key].as_str());
    let text = text.into_iter().flatten().next().unwrap_or_default();
    outln!("{}", safe_lines(text))
}
