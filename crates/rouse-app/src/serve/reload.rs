//! Applies an edited configuration while `rouse up` runs.

use std::{fs, path::Path, time::Duration};

use anyhow::Context;
use metrics::counter;
use rouse_appwrite::stateless::Adapter;
use rouse_host::StartError;
use rouse_notices::Notice;
use rouse_store::Store;
use tokio::time::sleep;

use super::engine::Engine;
use crate::{
    config::{Config, FILE_NAME, InstructionFiles, live_keys},
    ops::events::log_head,
};

/// How often the files are read. An edit counts once two reads agree, which lets a save finish.
///
/// Reading by name sees an edit however it was made: in place, by a rename, behind a link that now
/// points elsewhere, or on a mount that reports no changes.
const INTERVAL: Duration = Duration::from_millis(250);
/// The interval while nothing has changed. It is longer, so that an idle laptop wakes less.
const IDLE_INTERVAL: Duration = Duration::from_millis(500);

/// The wait before retrying an edit that failed for a reason outside the file.
const RETRY: Duration = Duration::from_secs(5);

/// The configuration, its `.env` and its triggers' instructions, each if it can be read.
#[derive(PartialEq)]
struct Contents(Vec<Option<Vec<u8>>>);

impl Contents {
    /// This blocks, but only the main thread, which serves no request.
    fn of(path: &Path, instructions: &InstructionFiles) -> Self {
        let own = [path.to_owned(), path.with_file_name(".env")];
        let paths = own.iter().chain(instructions.paths.values());
        Self(
            paths
                .map(|path| path.is_file().then(|| fs::read(path).ok())?)
                .collect(),
        )
    }
}

/// Applies each edit, and records in the store what could not be applied. `first` is the
/// configuration that Rouse started with. It never returns.
pub(super) async fn follow(first: &Config, engine: Option<&Engine>, appwrite: Option<&Adapter>) {
    let store = engine.map(|it| it.app.store());
    let path = first.path.clone().unwrap_or(FILE_NAME.into());
    let (mut latest, mut refused) = (None::<Config>, false);
    let mut files = first.instruction_files.clone();
    // The file may have changed since it was first read, so nothing counts as tried.
    let (mut seen, mut tried) = (Contents::of(&path, &files), None);
    record(store, None, false).await;
    // There is no file, or it was a pipe, which cannot be read twice.
    while seen.0[0].is_none() {
        sleep(INTERVAL).await;
        seen = Contents::of(&path, &files);
    }
    loop {
        let is_idle = tried.as_ref() == Some(&seen);
        sleep(if is_idle { IDLE_INTERVAL } else { INTERVAL }).await;
        let before = std::mem::replace(&mut seen, Contents::of(&path, &files));
        if seen != before || tried.as_ref() == Some(&seen) {
            continue;
        }
        let edited = Config::read(&path);
        if let Ok(edited) = &edited {
            files = edited.instruction_files.clone();
        }
        let edited = edited.and_then(Config::with_all_instructions);
        if Contents::of(&path, &files) != seen {
            continue;
        }
        tried = Some(before);

        let running = latest.as_ref().unwrap_or(first);
        let outcome = match edited {
            Ok(edited) if edited.changed_keys(running).is_empty() && !refused => continue,
            Ok(edited) => {
                let applied = apply(&edited, running, first, engine, appwrite).await;
                applied.map(|()| edited)
            }
            Err(error) => Err(error),
        };
        let was_refused = std::mem::replace(&mut refused, outcome.is_err());
        match outcome {
            Ok(edited) => {
                edited.record_in_effect(&first.storage);
                let fixed = Vec::from_iter(restart_keys(&edited, first).map(needs_restart));
                let fixed = (!fixed.is_empty()).then(|| fixed.join("; ") + ".");
                record(store, fixed, false).await;
                counter!("rouse_reloads_total", "outcome" => "applied").increment(1);
                tracing::info!("reloaded the configuration");
                latest = Some(edited);
            }
            Err(error) => {
                let text = format!(
                    "An edit to the configuration is not in effect, and all goes on as before: \
                     {error:#}"
                );
                // Only the first failure in a row is a notice: an editor may save at every key.
                record(store, Some(text), !was_refused).await;
                counter!("rouse_reloads_total", "outcome" => "refused").increment(1);
                tracing::error!("the edit is not in effect, and all goes on as before: {error:#}");
                if !error.is::<rouse_config::Error>() {
                    tried = None;
                    sleep(RETRY).await;
                }
            }
        }
    }
}

/// Stores `unapplied` for `rouse status`, and with `notify` sends it as a notice too.
async fn record(store: Option<&Store>, unapplied: Option<String>, notify: bool) {
    let Some(store) = store else { return };
    loop {
        let unapplied = unapplied.clone();
        let recorded = store.write(move |tx| {
            rouse_host::set_unapplied_edit(tx, unapplied.as_deref())?;
            let notice =
                (unapplied.filter(|_| notify)).map(|text| Notice::new("edit_refused", text));
            notice.map_or(Ok(()), |notice| rouse_notices::notify(tx, &notice))
        });
        let Err(error) = recorded.await else { return };
        tracing::error!("cannot record what is in effect, and will try again: {error}");
        sleep(RETRY).await;
    }
}

/// The keys that have changed since the start, and that need a restart.
fn restart_keys<'a>(edited: &'a Config, first: &'a Config) -> impl Iterator<Item = &'a str> {
    let changed = edited.changed_keys(first).into_iter();
    changed.filter(|key| !live_keys().contains(key))
}

fn needs_restart(key: &str) -> String {
    format!("`{key}` has changed, but keeps its old value until Rouse is restarted")
}

fn warn_of_restart(key: &str) {
    tracing::warn!("{}", needs_restart(key));
}

/// Replaces `running` with all of `edited`, or with none of it.
async fn apply(
    edited: &Config,
    running: &Config,
    first: &Config,
    engine: Option<&Engine>,
    appwrite: Option<&Adapter>,
) -> anyhow::Result<()> {
    let Some(engine) = engine else {
        let changed = edited.changed_keys(first).into_iter();
        (changed.filter(|key| *key != "appwrite")).for_each(warn_of_restart);
        reload_appwrite(appwrite, edited, first);
        return Ok(());
    };
    let (gateway, host, store) = (&engine.gateway, &engine.host, engine.app.store());
    restart_keys(edited, first).for_each(warn_of_restart);
    let live = edited.live()?;
    let checked = live.check(host.config().stored.clone(), first);
    checked.map_err(|problem| edited.locate(&problem))?;

    // Read first, so that a new trigger gets the very first event of a new type.
    let start = log_head(store).await?;
    let _reloading = engine.reloading.lock().await;
    (gateway.reload(&edited.gateway)).map_err(|problem| edited.locate(&problem))?;
    let reloaded = async {
        // From here on, only a replica that has this edit considers itself the latest.
        store.announce_configuration(&edited.digest()).await?;
        let reloaded = host.reload(&edited.host, start).await;
        reloaded.map_err(|error| located(edited, error))
    };
    if let Err(error) = reloaded.await {
        let undone = gateway.reload(&running.gateway);
        undone.context("cannot bring the old sources, events and tokens back")?;
        return Err(error);
    }
    reload_appwrite(appwrite, edited, first);
    engine.app.reconfigure(live);
    // Last, or the triggers of the old configuration would count as the latest for a moment.
    if let Err(error) = store.run_configuration(&edited.digest()).await {
        tracing::warn!("the other replicas have yet to hear of the edit: {error}");
    }
    Ok(())
}

/// Applies the adapter's edited sealing keys, and warns of other changes.
fn reload_appwrite(adapter: Option<&Adapter>, edited: &Config, first: &Config) {
    match (adapter, &edited.appwrite, &first.appwrite) {
        (_, None, None) => {}
        (Some(adapter), Some(edited), Some(first)) => {
            adapter.reload_keys(&edited.table);
            if edited.table.needs_restart(&first.table) {
                tracing::warn!(
                    "`appwrite` has changed, but only its keys take effect before Rouse is restarted"
                );
            }
        }
        _ => warn_of_restart("appwrite"),
    }
}

fn located(config: &Config, error: StartError) -> anyhow::Error {
    match error {
        StartError::Config(problem) => config.locate(&problem).into(),
        error => error.into(),
    }
}
