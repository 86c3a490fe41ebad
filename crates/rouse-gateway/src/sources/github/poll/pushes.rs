//! Pushes to branches, from the repository's activity. That list has no tags.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::repository::{GithubEvent, Repository, time};
use super::scan::ListScan;
use crate::polling::PollError;

const PUSH: &str = "push/";

pub(super) async fn poll(repository: &mut Repository<'_>) -> Result<(), PollError> {
    let Some(mut scan) = ListScan::start(repository, "activity", &[], "timestamp").await? else {
        return Ok(());
    };
    while let Some(pushes) = scan.recent(repository).await? {
        for push in pushes {
            let outcome = observe(repository, &scan, &push).await;
            repository.skip_postponed(outcome)?;
        }
    }
    let floor = scan.finish(repository);
    let is_old = |at: &Timestamp| *at < floor;
    repository.pass.forget_where(PUSH, is_old);
    Ok(())
}

async fn observe(
    repository: &mut Repository<'_>,
    scan: &ListScan,
    push: &Value,
) -> Result<(), PollError> {
    let (key, at) = (format!("{PUSH}{}", push["id"]), time(&push["timestamp"]));
    if !scan.is_first && repository.pass.recall::<Timestamp>(&key).is_none() {
        let kind = &push["activity_type"];
        let (commits, compare) = commits(repository, push).await?;
        let body = json!({
            "ref": push["ref"], "before": push["before"], "after": push["after"],
            "created": *kind == "branch_creation",
            "deleted": *kind == "branch_deletion",
            "forced": *kind == "force_push",
            "head_commit": commits.iter().find(|commit| commit["id"] == push["after"]),
            "commits": commits, "compare": compare, "sender": push["actor"],
        });
        let event = GithubEvent {
            event: "push",
            action: "",
            id: push["id"].to_string(),
            at,
            body,
        };
        repository.emit(vec![event]).await?;
    }
    repository.pass.remember(&key, &at);
    Ok(())
}

/// The pushed commits as a webhook lists them, and the page that shows them. A new branch has only
/// its newest commit.
async fn commits(
    repository: &mut Repository<'_>,
    push: &Value,
) -> Result<(Vec<Value>, Value), PollError> {
    let [before, after] = ["before", "after"].map(|key| push[key].as_str().unwrap_or_default());
    let path = match push["activity_type"].as_str() {
        Some("branch_deletion") => return Ok(Default::default()),
        Some("branch_creation") => format!("commits/{after}"),
        _ => format!("compare/{before}...{after}"),
    };
    let Some(found) = repository.object(&repository.url(&path)).await? else {
        return Ok(Default::default());
    };
    let listed = found["commits"].as_array();
    let listed = listed.map_or(std::slice::from_ref(&found), Vec::as_slice);
    let commit = |it: &Value| json!({ "id": it["sha"], "message": it["commit"]["message"] });
    let commits = listed.iter().map(commit).collect();
    Ok((commits, found["html_url"].clone()))
}
