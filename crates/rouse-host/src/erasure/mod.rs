//! Erases events from the triggers' records, with all that was made from them.
//!
//! Rows lose their content and stay, until they are old. So what runs have spent still counts
//! against the limits, and a task that is at work on one of the rows finds it cancelled and not gone.

mod notices;
mod reach;
mod scrub;

use std::{collections::BTreeSet, path::Path, sync::Arc, time::Duration};

use jiff::Timestamp;
use rouse_agents::remove_folder;
use rouse_store::{Error, Result, Store, Tx};
use serde::Serialize;
use serde_json::Value;
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use self::reach::{Matches, Reach};
use crate::{cases::CaseFolders, clock::timestamp, forge::Mirrors};

/// The events or cases that one transaction starts from, so that other writes do not wait long.
const CHUNK: usize = 50;

/// How long the agents of cancelled runs get to end.
const STOP_WAIT: Duration = Duration::from_secs(20);
const STOP_POLL: Duration = Duration::from_millis(100);

const MIRROR_LEFT: &str = "A repository's mirror is in use, and may keep commits of these runs. \
    Stop Rouse, and delete the folder `mirrors` in `data_dir`.";

/// Whether an event, in the form that agents get, is to be erased.
pub type EventTest = Arc<dyn Fn(&Value) -> bool + Send + Sync>;

/// What an erasure takes from the triggers' records.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    /// One for each trigger that took an event in, with replies and the events of chains.
    pub trigger_events: u64,
    pub runs: u64,
    /// The runs that also had events which stay.
    pub shared_runs: u64,
    pub cases: u64,
    /// Results and notices that have not been delivered.
    pub deliveries: u64,
    /// When the oldest of the events was taken in.
    #[serde(skip)]
    pub oldest: Option<Timestamp>,
    /// Every type of which a trigger has an event, whether or not that is to be erased.
    #[serde(skip)]
    pub recorded_types: BTreeSet<String>,
}

/// Counts what [`erase`] would erase, and changes nothing.
pub async fn count(store: &Store, test: &EventTest) -> Result<Counts> {
    let (matches, mut all) = (Matches::find(store, test).await?, Reach::default());
    for start in matches.chunks(CHUNK) {
        let matches = Arc::clone(&matches);
        all.extend(store.read(move |tx| matches.reach(tx, start)).await?);
    }
    let read = store.read(move |tx| {
        Ok(Counts {
            trigger_events: all.events.len() as u64,
            runs: all.runs.len() as u64,
            shared_runs: all.count_shared_runs(tx)?,
            cases: all.cases.len() as u64,
            deliveries: all.deliveries(tx)?.len() as u64,
            oldest: matches.oldest.map(timestamp),
            recorded_types: matches.types.clone(),
        })
    });
    read.await
}

/// Erases the events that pass `test`. Returns a sentence for each thing that it had to leave.
pub async fn erase(store: &Store, test: &EventTest, data_dir: &Path) -> Result<Vec<String>> {
    let mut all = Reach::default();
    let matches = Matches::find(store, test).await?;
    scrub_each(store, &matches, matches.chunks(CHUNK), &mut all).await?;
    if all.runs.is_empty() && all.cases.is_empty() {
        return Ok(Vec::new());
    }

    // Until its agent has ended, a cancelled run may record more. And a run that ended just before
    // the first pass may have passed its result on to a chain.
    let (is_served, deadline) = (store.is_served().await?, Instant::now() + STOP_WAIT);
    let at_work = loop {
        let mut open = store.read(open_attempts).await?;
        open.retain(|id| all.runs.contains(id));
        if open.is_empty() || !is_served || Instant::now() >= deadline {
            break open;
        }
        sleep(STOP_POLL).await;
    };
    let matches = Matches::find(store, test).await?;
    let mut again = matches.chunks(CHUNK);
    again.extend(all.chunks_of_runs(CHUNK));
    scrub_each(store, &matches, again, &mut all).await?;

    let has_mirrors = all.has_commits && !remove_mirrors(store, data_dir).await?;
    let folders = CaseFolders::new(data_dir);
    let removal = spawn_blocking(move || {
        let failures = all.cases.iter().filter_map(|id| {
            let folder = folders.of(id).folder;
            // `rouse up` may be removing it too.
            let error = remove_folder(&folder)
                .or_else(|_| remove_folder(&folder))
                .err()?;
            Some(format!("The folder of {id} could not be removed: {error}."))
        });
        Vec::from_iter(failures)
    });
    let mut left = removal.await.map_err(Error::corrupt)?;
    left.extend(has_mirrors.then(|| MIRROR_LEFT.into()));
    left.extend(at_work.iter().map(|id| match is_served {
        true => format!("The agent of {id} has not ended yet. Its folder goes when it has."),
        false => format!("A crash left the folder of {id}. It goes when Rouse next starts."),
    }));
    Ok(left)
}

/// A mirror keeps the commits that were checked in it and then refused. Returns whether none is left.
async fn remove_mirrors(store: &Store, data_dir: &Path) -> Result<bool> {
    // A case at work may be fetching from a mirror, which it does without the lock.
    let sql = "SELECT 1 FROM host_attempts JOIN host_runs ON id = run_id
               WHERE host_attempts.finished_at IS NULL AND case_id IS NOT NULL LIMIT 1";
    let at_work = store.read(|tx| tx.query_opt(sql, &[], |_| Ok(()))).await?;
    let is_needed = at_work.is_some() && store.is_served().await?;
    Ok(!is_needed && Mirrors::new(data_dir).prune(Duration::ZERO).await)
}

/// Each transaction follows the events again, since one may have got a run after it was found.
async fn scrub_each(
    store: &Store,
    matches: &Arc<Matches>,
    starts: Vec<Reach>,
    all: &mut Reach,
) -> Result<()> {
    for start in starts {
        let matches = Arc::clone(matches);
        let write = store.write(move |tx| {
            let reach = matches.reach(tx, start)?;
            scrub::all(tx, &reach).map(|()| reach)
        });
        all.extend(write.await?);
    }
    Ok(())
}

fn open_attempts(tx: &Tx<'_>) -> Result<Vec<String>> {
    let sql = "SELECT run_id FROM host_attempts WHERE finished_at IS NULL";
    tx.query(sql, &[], |row| row.get(0))
}
