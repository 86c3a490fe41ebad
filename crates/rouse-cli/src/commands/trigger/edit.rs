//! `rouse trigger edit`.

use std::io::{self, IsTerminal};

use anyhow::{bail, ensure};
use rouse_app::{
    App,
    config::Config,
    ops::triggers::{Origin, TermsEdit},
};

use super::{add, terms::Terms};
use crate::{
    commands::approve::confirm,
    exit::usage,
    output::{errln, outln, safe_lines},
};

#[derive(clap::Args)]
#[command(mut_args(without_default))]
pub(super) struct Args {
    /// The trigger's name, as in `rouse trigger list`
    name: String,
    #[command(flatten)]
    terms: Terms,
    /// A key that goes back to its default, as in where or arguments.shop. Repeat it, or use commas
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    unset: Vec<String>,
    /// Only show the difference
    #[arg(long)]
    dry_run: bool,
    /// Do not ask. Without a terminal, the command never asks
    #[arg(long, short, conflicts_with = "dry_run")]
    yes: bool,
}

/// The help of a term ends in its default for a new trigger. An edit keeps what it does not name.
fn without_default(flag: clap::Arg) -> clap::Arg {
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    match help.split_once(" [default: ") {
        Some((text, _)) => flag.help(text.to_owned()),
        None => flag,
    }
}

impl Args {
    /// Whether the edited terms are checked at another server, whose secrets that needs.
    pub(super) async fn needs_a_server(&self, config: Config) -> anyhow::Result<bool> {
        let app = App::open(config).await?;
        let trigger = app.trigger(&self.name).await;
        app.close().await;
        Ok(self.terms.may_name_a_server() || !trigger?.entry.terms.is_local())
    }
}

pub(super) async fn run(args: Args, app: &App) -> anyhow::Result<()> {
    let (name, mut unset) = (&args.name, args.unset);
    unset.extend(args.terms.has_arguments().then(|| "arguments".into()));
    let set = args.terms.into_keys()?;
    if set.is_empty() && unset.is_empty() {
        return Err(usage(
            "name a term to change, as in --instructions TEXT or --set max_runs=10/h",
        ));
    }
    let plan = app.plan_edit(name, TermsEdit { unset, set }).await?;
    let (changes, digest) = (plan.changes(), plan.digest.clone());
    if changes.is_empty() {
        errln!("{name} has these terms already.");
        return Ok(());
    }
    outln!("{changes}\n")?;
    add::warn_if_unchecked(plan.unchecked.as_deref());
    if let Some(lines) = &plan.lines {
        outln!("{}\n", safe_lines(lines))?;
        let advice = format!("{name} is in the configuration, so change these lines there");
        ensure!(args.dry_run, "nothing has changed: {advice}");
        errln!("{advice}.");
        return Ok(());
    }
    if plan.origin == Origin::Request {
        errln!("The edit makes it yours: the agent that asked for it can no longer change it.");
    }
    if args.dry_run {
        return Ok(());
    }
    if !args.yes && io::stdin().is_terminal() && !confirm("Change these terms?").await? {
        bail!("nothing has changed");
    }
    let edited = app.apply_edit(plan, &digest).await?;
    add::report(
        name,
        &format!("{name} has these new terms, and keeps its inbox."),
        &edited,
    );
    Ok(())
}
