//! Finds the checks of a commit that have failed, with the logs of their jobs.

use std::collections::BTreeSet;

use rouse_text::truncate;
use serde_json::{Value, json};

use crate::forge::{Api, ApiError, ApiFailure, Commit, ForgeKind};

const FAILED: [&str; 4] = ["failure", "error", "timed_out", "startup_failure"];

/// The end of a log is searched for its last error, and the part before that is kept.
const SEARCHED_LOG: usize = 1 << 20;
const KEPT_LOG: usize = 20 << 10;
const MOST_LOGS: usize = 5;
const MOST_JOBS: usize = 50;
const LONGEST_SUMMARY: usize = 8000;

/// Checks that have failed, and that the case has not heard of.
pub(super) struct Failures<'a> {
    api: &'a Api<'a>,
    commit: &'a Commit,
    seen: &'a BTreeSet<String>,
    logs_left: usize,
    /// Each check's key for `seen`, and what the agent is told about it.
    pub(super) found: Vec<(String, Value)>,
    /// Why some kind of check could not be read.
    pub(super) error: Option<ApiError>,
}

fn has_failed(outcome: &Value) -> bool {
    FAILED.iter().any(|it| *outcome == *it)
}

impl<'a> Failures<'a> {
    /// A token may have the right to read one kind of check and not another, so each is tried.
    pub(super) async fn of(
        api: &'a Api<'a>,
        commit: &'a Commit,
        seen: &'a BTreeSet<String>,
    ) -> Self {
        let mut failures = Self {
            api,
            commit,
            seen,
            logs_left: MOST_LOGS,
            found: Vec::new(),
            error: None,
        };
        let is_denied = |it: &ApiError| matches!(it.failure, ApiFailure::Status(403 | 404));
        let runs = failures.workflow_runs().await.err();
        let errors = match api.forge.kind {
            ForgeKind::GitHub => {
                let statuses = failures.statuses(false).await.err();
                // GitHub gives no fine-grained token the right to read these.
                let others = failures
                    .check_runs()
                    .await
                    .err()
                    .filter(|it| !is_denied(it));
                [runs, statuses, others]
            }
            // Gitea lists runs only for a repository's owner, but also shows each job as a status.
            ForgeKind::Gitea => {
                let has_no_runs = runs.as_ref().is_some_and(is_denied);
                let statuses = failures.statuses(!has_no_runs).await.err();
                [runs.filter(|_| !has_no_runs), statuses, None]
            }
        };
        failures.error = errors.into_iter().flatten().next();
        failures
    }

    /// The key of a check, unless it is known.
    fn new_key(&self, kind: &str, name: &Value) -> Option<String> {
        let key = rouse_ids::short_hash(format!("{} {kind} {name}", self.commit));
        let is_found = self.found.iter().any(|(found, _)| *found == key);
        (!is_found && !self.seen.contains(&key)).then_some(key)
    }

    async fn workflow_runs(&mut self) -> Result<(), ApiError> {
        let (api, query) = (self.api, [("head_sha", self.commit.as_str())]);
        let runs = api.list("actions/runs", &query, "workflow_runs").await?;
        for run in runs.iter().filter(|run| has_failed(&run["conclusion"])) {
            // A workflow may run for both the push and the pull request. Gitea adds which it was.
            let file = json!(run["path"].as_str().and_then(|it| it.split('@').next()));
            let Some(key) = self.new_key("workflow", &file) else {
                continue;
            };
            let path = format!("actions/runs/{}/jobs", run["id"]);
            let all = api.list(&path, &[], "jobs").await?;
            let mut jobs = Vec::new();
            for job in all
                .iter()
                .filter(|it| has_failed(&it["conclusion"]))
                .take(MOST_JOBS)
            {
                let steps = job["steps"].as_array().into_iter().flatten();
                let steps = steps.filter(|step| has_failed(&step["conclusion"]));
                let steps = Vec::from_iter(steps.map(|step| &step["name"]));
                let log = self.log(job).await?;
                jobs.push(json!({ "name": job["name"], "failed_steps": steps, "log": log }));
            }
            let name = run.get("name").unwrap_or(&file);
            let check = json!({ "name": name, "url": run["html_url"], "jobs": jobs });
            self.found.push((key, check));
        }
        Ok(())
    }

    async fn log(&mut self, job: &Value) -> Result<String, ApiError> {
        let Some(left) = self.logs_left.checked_sub(1) else {
            return Ok(format!("[Rouse reads only the logs of {MOST_LOGS} jobs.]"));
        };
        self.logs_left = left;
        let path = format!("actions/jobs/{}/logs", job["id"]);
        match self.api.tail(&path, SEARCHED_LOG).await {
            Ok(log) => Ok(excerpt(&rouse_connect::redact(&log)).into()),
            Err(error) if matches!(error.failure, ApiFailure::RateLimit(_)) => Err(error),
            // The failure itself is still worth a run.
            Err(error) => Ok(format!("[The log cannot be read: {error}]")),
        }
    }

    async fn statuses(&mut self, skips_jobs: bool) -> Result<(), ApiError> {
        let path = format!("commits/{}/status", self.commit);
        for status in self.api.list(&path, &[], "statuses").await? {
            let (name, url) = (&status["context"], &status["target_url"]);
            let is_job = status["creator"].is_null()
                && url.as_str().is_some_and(|it| it.contains("/actions/runs/"));
            if (has_failed(&status["state"]) || has_failed(&status["status"]))
                && !(is_job && skips_jobs)
                && let Some(key) = self.new_key("status", name)
            {
                let mut check =
                    json!({ "name": name, "url": url, "summary": status["description"] });
                if is_job && self.api.forge.kind == ForgeKind::Gitea {
                    check["log"] =
                        "[Gitea gives logs only to the token of the repository's owner.]".into();
                }
                self.found.push((key, check));
            }
        }
        Ok(())
    }

    /// The checks of GitHub's apps other than Actions.
    async fn check_runs(&mut self) -> Result<(), ApiError> {
        let path = format!("commits/{}/check-runs", self.commit);
        for run in self.api.list(&path, &[], "check_runs").await? {
            if has_failed(&run["conclusion"])
                && run["app"]["slug"] != "github-actions"
                && let Some(key) = self.new_key("check", &run["name"])
            {
                let texts = ["title", "summary", "text"].map(|key| run["output"][key].as_str());
                let summary = Vec::from_iter(texts.into_iter().flatten()).join("\n\n");
                let summary = truncate(&summary, LONGEST_SUMMARY);
                let check =
                    json!({ "name": run["name"], "url": run["html_url"], "summary": summary });
                self.found.push((key, check));
            }
        }
        Ok(())
    }
}

/// The part of a log that ends with its last error. What follows that is the job's clean-up.
fn excerpt(log: &str) -> &str {
    let last_error = log.rfind("##[error]");
    let end = last_error.and_then(|at| Some(at + log[at..].find('\n')?));
    let end = end.unwrap_or(log.len());
    &log[log.ceil_char_boundary(end.saturating_sub(KEPT_LOG))..end]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_is_cut_to_what_led_to_its_last_error() {
        let filler = "é\n".repeat(KEPT_LOG);
        let log = format!("{filler}assertion failed\n##[error]Exit code 1.\n{filler}");
        let kept = excerpt(&log);
        assert!(kept.ends_with("assertion failed\n##[error]Exit code 1."));
        assert!((KEPT_LOG - 1..=KEPT_LOG).contains(&kept.len()));
        assert_eq!(excerpt("short\n"), "short\n");
    }
}
