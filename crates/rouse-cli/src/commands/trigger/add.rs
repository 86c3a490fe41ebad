//! `rouse trigger add`.

use rouse_app::{
    App, Error,
    ops::triggers::{AddedTrigger, TermsChange},
};

use super::terms::Terms;
use crate::output::{errln, safe};

#[derive(clap::Args)]
#[command(mut_arg("event", |it| it.required(true)))]
pub(super) struct Args {
    /// The trigger's name, made of letters, digits, `-`, `_` and `.`
    name: String,
    #[command(flatten)]
    pub(super) terms: Terms,
    /// Replace all terms of the trigger of this name, and show those that change. It keeps its inbox, and stays paused if it is
    #[arg(long)]
    replace: bool,
}

pub(super) async fn run(args: Args, app: &App) -> anyhow::Result<()> {
    let name = &args.name;
    let added = app
        .add_trigger(name, args.terms.into_keys()?, args.replace)
        .await;
    if let Err(error @ Error::TriggerExists { changes, .. }) = &added {
        anyhow::bail!("{error}; --replace would change these:\n{changes}");
    }
    let added = added?;
    warn_if_unchecked(added.unchecked.as_deref());
    let done = match &added.change {
        TermsChange::New => format!("Added {name}."),
        TermsChange::Same => format!("{name} has these terms already."),
        TermsChange::Replaced(changes) => format!("{changes}\n\n{name} has these new terms."),
    };
    report(name, &done, &added);
    Ok(())
}

pub(super) fn warn_if_unchecked(cause: Option<&str>) {
    if let Some(cause) = cause.map(safe) {
        errln!("warning: the event and its arguments are not checked: {cause}");
    }
}

/// Says `done`, and whether the trigger gets events.
pub(super) fn report(name: &str, done: &str, added: &AddedTrigger) {
    match added.not_started.as_deref().map(safe) {
        _ if added.is_off => {
            errln!("{done} It is still off: `rouse trigger resume {name}` turns it back on.");
        }
        None => errln!("{done} It gets every event from now on."),
        Some(cause) => errln!(
            "{done}\nwarning: it gets no events yet: {cause}. It starts once `rouse up` has \
             subscribed at its server."
        ),
    }
}
