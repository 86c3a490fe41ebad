//! Recognizes Rouse's own comments and pushes. The token may be a person's, so the author cannot tell.

use rouse_ids::short_hash;
use serde_json::Value;

use crate::forge::Commit;

const OPENING: &str = "<!-- rouse ";
const CLOSING: &str = " -->";

/// The events that a push causes, apart from builds.
const OF_PUSH: [&str; 3] = [".push", ".pull_request.opened", ".pull_request.synchronize"];

/// The invisible last line of what Rouse writes for a run.
pub(super) fn marker(run_id: &str) -> String {
    format!("{OPENING}{run_id}{CLOSING}")
}

/// The run for which Rouse wrote a text. A reply that quotes the text has another last line.
pub(crate) fn marked_run(body: &Value) -> Option<&str> {
    let last = body.as_str()?.trim_end().lines().next_back()?;
    last.strip_prefix(OPENING)?.strip_suffix(CLOSING)
}

pub(super) fn of_comment(run_id: &str) -> String {
    short_hash(format!("comment {run_id}"))
}

pub(super) fn of_push(branch: &str, commit: &Commit) -> String {
    short_hash(format!("push {branch} {commit}"))
}

/// The fingerprint that a run has on record if `event` is its own comment or push.
pub(crate) fn of_event(event: &Value) -> Option<String> {
    let (name, data) = (event["name"].as_str()?, &event["data"]);
    let written = [
        ".issue_comment.created",
        ".commit_comment.created",
        ".pull_request.opened",
    ];
    if written.iter().any(|it| name.ends_with(it))
        && let Some(run_id) = marked_run(&data["body"])
    {
        return Some(of_comment(run_id));
    }
    let pushed = data["branch"].as_str().zip(Commit::of(&data["commit"]))?;
    (OF_PUSH.iter().any(|it| name.ends_with(it))).then(|| of_push(pushed.0, &pushed.1))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_build_a_merge_and_a_quoting_reply_are_no_echo() {
        let commit = Commit::parse(&"a".repeat(40)).unwrap();
        let own = format!("Done.\n\n{}", marker("run_1"));
        let quoting = format!("> Done.\n> {}", marker("run_1"));
        let (comment, push) = (of_comment("run_1"), of_push("rouse/1", &commit));
        for (name, body, expected) in [
            ("git.issue_comment.created", &own, Some(&comment)),
            ("git.pull_request.opened", &own, Some(&comment)),
            ("git.pull_request.synchronize", &own, Some(&push)),
            ("git.push", &own, Some(&push)),
            ("git.issue_comment.created", &quoting, None),
            ("git.pull_request.closed", &own, None),
            ("git.workflow_run.completed", &own, None),
        ] {
            let data = json!({ "body": body, "branch": "rouse/1", "commit": commit });
            let found = of_event(&json!({ "name": name, "data": data }));
            assert_eq!(found.as_ref(), expected, "{name}");
        }
    }
}
