//! `rouse trigger`: the triggers of the configuration and of the store.

mod add;
mod edit;
mod rehearse;
mod run;
mod terms;
mod test;
mod view;

use rouse_app::App;

use crate::{
    flags::{ConfigArg, load_or_fall_back},
    output::{errln, safe},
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
    /// Add a trigger, with no edit to the configuration
    Add(Box<add::Args>),
    /// Change only the terms that you name, after showing the difference. The trigger keeps its cursor and its inbox
    Edit(Box<edit::Args>),
    /// List all triggers and how each is doing
    List {
        /// Print a JSON object for each trigger
        #[arg(long)]
        json: bool,
    },
    /// Show all of a trigger's terms, and its state
    Show {
        /// The trigger's name, as in `rouse trigger list`
        name: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Show whether a sample or stored event would get a run, and its prompt
    Test(test::Args),
    /// Show which stored events would get a run under today's terms, and the likely cost
    Rehearse(rehearse::Args),
    /// Start a real run now: on a past event, on a tick of its schedule, or on its open batches
    Run(run::Args),
    /// Pause a trigger, so that it takes no events and starts no runs
    Pause {
        /// The trigger's name, as in `rouse trigger list`
        name: String,
    },
    /// Turn a paused or ended trigger back on. It catches up on what it missed
    Resume {
        /// The trigger's name, as in `rouse trigger list`
        name: String,
    },
    /// Remove a trigger for good, with its cursor and the events that wait in its inbox
    Remove {
        /// The trigger's name, as in `rouse trigger list`
        name: String,
    },
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let file = args.config.read()?;
    let load_using = |tables: &[&str]| file.load_using(tables);
    let config = match &args.action {
        Action::Add(add) if add.terms.may_name_a_server() => load_using(&["servers"])?,
        Action::Edit(it) if it.needs_a_server(load_using(&[])?).await? => load_using(&["servers"])?,
        Action::Test(it) if it.fetch && it.run => load_using(&["sources", "servers", "agents"])?,
        Action::Test(test::Args { fetch: true, .. })
        | Action::Run(run::Args { fetch: true, .. }) => load_using(&["sources"])?,
        Action::Test(test) if test.run => load_using(&["servers", "agents"])?,
        Action::Rehearse(it) if it.run => load_using(&["servers", "agents"])?,
        // These report on the file's terms, so they must not fall back to an earlier file.
        Action::Add(_)
        | Action::Edit(_)
        | Action::Test(_)
        | Action::Rehearse(_)
        | Action::Run(_) => load_using(&[])?,
        _ => load_or_fall_back(&file)?,
    };
    let app = App::open_checked(config).await?;
    let outcome = dispatch(args.action, &app).await;
    app.close().await;
    outcome
}

async fn dispatch(action: Action, app: &App) -> anyhow::Result<()> {
    if let Action::List { .. } | Action::Show { .. } = action
        && let Some(text) = app.unapplied_edit().await?
    {
        errln!("warning: {}", safe(&text));
    }
    match action {
        Action::Add(args) => add::run(*args, app).await?,
        Action::Edit(args) => edit::run(*args, app).await?,
        Action::List { json } => view::list(json, app).await?,
        Action::Show { name, json } => view::show(&name, json, app).await?,
        Action::Test(args) => test::run(args, app).await?,
        Action::Rehearse(args) => rehearse::run(args, app).await?,
        Action::Run(args) => run::run(args, app).await?,
        Action::Pause { name } => match app.pause_trigger(&name).await? {
            true => errln!("Paused {name}. `rouse trigger resume {name}` turns it back on."),
            false => errln!("{name} was paused already."),
        },
        Action::Resume { name } => match app.resume_trigger(&name).await? {
            true => errln!("Resumed {name}. It goes on from where it stopped."),
            false => errln!("{name} was on already."),
        },
        Action::Remove { name } => {
            app.remove_trigger(&name).await?;
            errln!("Removed {}.", safe(&name));
        }
    }
    Ok(())
}
