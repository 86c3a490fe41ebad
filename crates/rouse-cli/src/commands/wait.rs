//! `rouse wait`: prints a trigger's next event, for an agent session that is open.

use rouse_app::App;

use crate::{
    flags::ConfigArg,
    output::{errln, outln, print_json, safe_lines},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A trigger whose terms have `session`
    trigger: String,
    /// Print a JSON object, with the text and the events
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigArg,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    super::refuse_in_a_run("take the events of an open session")?;
    let app = App::open(args.config.load()?).await?;
    let waiter = app.waiter(&args.trigger).await?;
    if !app.store().is_served().await? {
        errln!("warning: no new event passes the gate until `rouse up` runs");
    }
    let json = args.json;
    // A full pipe blocks the write, and the event must stay held meanwhile.
    let print = async |offer: rouse_app::ops::wait::Offer| {
        let write = move || match json {
            true => print_json(&offer),
            false => outln!("{}", safe_lines(&offer.text)),
        };
        tokio::task::spawn_blocking(write).await?
    };
    while waiter.ready().await? && !waiter.hand_over("`rouse wait`", print).await? {}
    Ok(())
}
