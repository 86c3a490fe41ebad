//! Workflow runs.
//!
//! GitHub lists them by when they were created, and neither a late finish nor a re-run moves one
//! up. So three things are read: the top of the list, each unfinished run below it, and now and
//! then every run that could still be run again.

use std::collections::HashSet;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::repository::{GithubEvent, Repository, time};
use super::scan::ListScan;
use crate::polling::{PollError, before};

const DAY: i64 = 24 * 60 * 60;
/// GitHub allows a re-run for 30 days.
const RERUN_WINDOW: Duration = Duration::from_secs(31 * DAY as u64);
/// GitHub cancels a run after 35 days. One that is unfinished for longer is stuck.
const LONGEST_RUN: Duration = Duration::from_secs(36 * DAY as u64);
/// A run that is unchanged for this long, as when it awaits approval, is read only in a full pass.
const DORMANT: Duration = Duration::from_secs(6 * 60 * 60);
/// GitHub returns at most this many runs for a list that is filtered by date.
const SEARCH_LIMIT: u64 = 1000;

const PATH: &str = "actions/runs";
const SCOPE: &str = "scope";
const RUN: &str = "run/";

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Scope {
    /// When polling began. Anything earlier makes no event.
    since: Timestamp,
    /// When all runs that could be run again were last read.
    swept: Timestamp,
    /// Runs created after this are on the first page. `None` if all are.
    front: Option<Timestamp>,
}

impl Scope {
    fn horizon(&self) -> Timestamp {
        before(self.swept, RERUN_WINDOW)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Phase {
    Requested,
    InProgress,
    Completed,
}

/// A run's attempt and phase. The stored value only increases, so a stale reply repeats no event.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Progress(u64, Phase);

impl Progress {
    fn of(run: &Value) -> Self {
        let phase = match run["status"].as_str() {
            Some("completed") => Phase::Completed,
            Some("in_progress") => Phase::InProgress,
            _ => Phase::Requested,
        };
        Self(run["run_attempt"].as_u64().unwrap_or(1), phase)
    }
}

#[derive(Serialize, Deserialize)]
struct Seen {
    progress: Progress,
    created: Timestamp,
    updated: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    etag: Option<String>,
}

pub(super) async fn poll(repository: &mut Repository<'_>, full: bool) -> Result<(), PollError> {
    let scan = ListScan::start(repository, PATH, &[], "created_at").await?;
    let now = repository.api.now;
    let since = match repository.feed.looks_back {
        true => Timestamp::UNIX_EPOCH,
        false => now,
    };
    let mut scope = repository.pass.recall(SCOPE).unwrap_or(Scope {
        since,
        swept: since,
        front: None,
    });
    let mut listed = HashSet::new();
    if let Some(mut scan) = scan {
        scope.front = scan.front;
        repository.pass.remember(SCOPE, &scope);
        while let Some(runs) = scan.page(repository).await? {
            for run in runs {
                listed.insert(key_of(&run));
                let outcome = observe(repository, &scope, &run, scan.is_first).await;
                repository.skip_postponed(outcome)?;
            }
        }
        scan.finish(repository);
    }

    for (key, seen) in repository.pass.recall_all::<Seen>(RUN) {
        let is_due = seen.progress.1 != Phase::Completed
            && !listed.contains(&key)
            && scope.front.is_some_and(|front| seen.created <= front)
            && (full || seen.updated > before(now, DORMANT));
        if is_due {
            let outcome = follow(repository, &scope, &key, seen.etag).await;
            repository.skip_postponed(outcome)?;
        }
    }

    if full {
        if let Some(front) = scope.front.filter(|front| *front >= scope.horizon()) {
            sweep(repository, &scope, front).await?;
        }
        scope.swept = scope.swept.max(now);
        repository.pass.remember(SCOPE, &scope);
        repository.pass.forget_where(RUN, |seen: &Seen| {
            let is_over =
                seen.progress.1 == Phase::Completed || seen.updated < before(now, LONGEST_RUN);
            is_over && seen.created < scope.horizon()
        });
    }
    Ok(())
}

/// Asks for one unfinished run.
async fn follow(
    repository: &mut Repository<'_>,
    scope: &Scope,
    key: &str,
    etag: Option<String>,
) -> Result<(), PollError> {
    let url = repository.url(&format!("{PATH}/{}", &key[RUN.len()..]));
    let reply = repository.api.get(&url, etag.as_deref()).await?;
    // After a 5xx the run is still due in the next pass, and a sweep would find it too.
    let is_server_error = reply.status.is_server_error() && reply.retry_after().is_none();
    if matches!(reply.status, StatusCode::NOT_FOUND | StatusCode::GONE) {
        repository.pass.forget(key);
    } else if reply.status != StatusCode::NOT_MODIFIED && !is_server_error {
        let run = repository.body(&reply)?;
        observe(repository, scope, &run, false).await?;
        if let Some(mut seen) = repository.pass.recall::<Seen>(key) {
            seen.etag = reply.etag();
            repository.pass.remember(key, &seen);
        }
    }
    Ok(())
}

/// Reads the runs from the horizon up to `front`, a day at a time. A new run shifts every page of
/// the whole list, but leaves a past day's pages as they are, so nearly all of these are free 304s.
async fn sweep(
    repository: &mut Repository<'_>,
    scope: &Scope,
    front: Timestamp,
) -> Result<(), PollError> {
    let days = scope.horizon().as_second().div_euclid(DAY)..=front.as_second().div_euclid(DAY);
    let mut spans = Vec::from_iter(days.map(|day| (day * DAY, DAY)));
    let mut read = Vec::new();
    while let Some((start, length)) = spans.pop() {
        let [first, last] =
            [start, start + length - 1].map(|s| Timestamp::from_second(s).unwrap_or_default());
        let mut next = Some(repository.list_url(PATH, &[("created", &format!("{first}..{last}"))]));
        while let Some(url) = next.take().filter(|url| !read.contains(url)) {
            let page = repository.page_again(&url).await?;
            for run in &page.items {
                let outcome = observe(repository, scope, run, false).await;
                repository.skip_postponed(outcome)?;
            }
            if repository.postponed.is_empty() {
                repository.remember_page(&url, &page.tag);
            }
            read.push(url);
            if page.tag.total > SEARCH_LIMIT && length > 60 {
                spans.extend([
                    (start, length / 2),
                    (start + length / 2, length - length / 2),
                ]);
            } else {
                next = page.tag.next;
            }
        }
    }
    repository.forget_pages_but(&read);
    Ok(())
}

/// Emits each step that the run has taken since it was last seen.
async fn observe(
    repository: &mut Repository<'_>,
    scope: &Scope,
    run: &Value,
    silently: bool,
) -> Result<(), PollError> {
    let (key, progress, created) = (key_of(run), Progress::of(run), time(&run["created_at"]));
    let known = repository.pass.recall::<Seen>(&key);
    let known = known.map(|seen| seen.progress);
    match known {
        Some(known) if known >= progress => return Ok(()),
        None if created < scope.horizon() => return Ok(()),
        _ => {}
    }

    if !silently {
        let first_unfinished = match known {
            Some(Progress(attempt, Phase::Completed)) => attempt + 1,
            Some(Progress(attempt, _)) => attempt,
            None if time(&run["run_started_at"]) < scope.since => progress.0,
            None => 1,
        };
        let mut events = Vec::new();
        for attempt in first_unfinished..progress.0 {
            let url = repository.url(&format!("{PATH}/{}/attempts/{attempt}", run["id"]));
            if let Some(earlier) = repository.object(&url).await? {
                events.extend(steps(&earlier, known));
            }
        }
        events.extend(steps(run, known));
        events.retain(|step| known.is_some() || step.at >= scope.since);
        if !events.is_empty() {
            // The run's own `name` is its `run-name`, if the workflow has one.
            let workflow = json!(repository.linked(&run["workflow_url"]).await?);
            (events.iter_mut()).for_each(|step| step.body["workflow"] = workflow.clone());
        }
        repository.emit(events).await?;
    }
    let seen = Seen {
        progress,
        created,
        updated: time(&run["updated_at"]),
        etag: None,
    };
    repository.pass.remember(&key, &seen);
    Ok(())
}

/// The webhooks of one attempt that come after `known`.
fn steps(run: &Value, known: Option<Progress>) -> impl Iterator<Item = GithubEvent> {
    let Progress(attempt, reached) = Progress::of(run);
    let conclusion = run["conclusion"].as_str();
    let has_started = !matches!(
        conclusion,
        Some("skipped" | "startup_failure" | "action_required")
    );
    let started = time(&run["run_started_at"]).max(time(&run["created_at"]));
    let completed = time(&run["updated_at"]).max(started);
    let all = [
        // GitHub sends no `requested` for a re-run.
        (attempt == 1, Phase::Requested, time(&run["created_at"])),
        (has_started, Phase::InProgress, started),
        (true, Phase::Completed, completed),
    ];
    all.into_iter()
        .filter(move |&(applies, phase, ..)| {
            applies && phase <= reached && Some(Progress(attempt, phase)) > known
        })
        .map(move |(_, phase, at)| {
            let (action, status) = match phase {
                Phase::Requested => ("requested", "queued"),
                Phase::InProgress => ("in_progress", "in_progress"),
                Phase::Completed => ("completed", "completed"),
            };
            let mut then = run.clone();
            if phase < reached {
                then["status"] = status.into();
                then["conclusion"] = Value::Null;
            }
            let sender = [&run["triggering_actor"], &run["actor"]];
            let sender = sender.into_iter().find(|user| user.is_object());
            GithubEvent {
                event: "workflow_run",
                action,
                id: format!("{}-{attempt}", run["id"]),
                at,
                body: json!({ "workflow_run": then, "sender": sender }),
            }
        })
}

fn key_of(run: &Value) -> String {
    format!("{RUN}{}", run["id"])
}
