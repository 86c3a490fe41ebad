//! `rouse trigger run`.

use rouse_app::{App, ops::triggers::PastEvent};

use crate::output::{errln, print_json, safe};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The trigger's name, as in `rouse trigger list`
    name: String,
    /// The eventId of a past event [default: its open batches, a tick of its schedule, or its latest event]
    event_id: Option<String>,
    /// Take the event from GitHub's latest, and not from the store
    #[arg(long)]
    pub(super) fetch: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args, app: &App) -> anyhow::Result<()> {
    let (name, id, fetch) = (&args.name, args.event_id, args.fetch);
    let asked = app.run_trigger(name, PastEvent { id, fetch }).await?;
    if args.json {
        return print_json(&asked);
    }
    let (subject, reason) = (
        safe(&asked.subject),
        safe(&asked.reason.unwrap_or_default()),
    );
    match asked.run_id {
        Some(id) => errln!("{name} has started on {subject}. See `rouse run show {id}`."),
        None => errln!("{name} is to run on {subject}, and has not started yet: {reason}"),
    }
    Ok(())
}
