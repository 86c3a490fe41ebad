//! Marks events with an untrusted author. In a public repository, anyone can write an event's text.

use serde_json::Value;

const TRUSTED: [&str; 3] = ["OWNER", "MEMBER", "COLLABORATOR"];

/// The keys of objects with an author. A comment or review takes precedence over its parent.
const TEXTS: [&str; 5] = ["comment", "review", "issue", "pull_request", "discussion"];

/// A workflow run that one of these starts has the title of the issue or discussion.
const OPEN_CAUSES: [&str; 4] = [
    "issues",
    "issue_comment",
    "discussion",
    "discussion_comment",
];

/// Only people who may write to the repository can start a workflow run in these ways.
const OWN_CAUSES: [&str; 3] = ["push", "schedule", "workflow_dispatch"];

/// GitHub's name for an account that is gone.
const GHOST: &str = "ghost";

/// Sets `untrusted_author` if the author is no owner, member or collaborator. The event types keep
/// that field, and a trigger's `from` checks it.
pub(in crate::sources) fn mark(body: &mut Value) {
    let repository = &body["repository"];
    let Some(author) = outsider(body).filter(|_| repository["private"] != true) else {
        return;
    };
    let login = author["login"].as_str().unwrap_or(GHOST);
    if repository["owner"]["login"] != login {
        body["untrusted_author"] = login.into();
    }
}

/// The author of the event's text, unless the body shows that they belong to the repository.
fn outsider(body: &Value) -> Option<&Value> {
    let (run, sender) = (&body["workflow_run"], &body["sender"]);
    if run.is_object() {
        let is_open = OPEN_CAUSES.iter().any(|cause| run["event"] == *cause);
        let actor = run.get("actor").unwrap_or(sender);
        return (is_open || is_of_fork(run, &body["repository"])).then_some(actor);
    }
    let mut texts = TEXTS.iter().map(|key| &body[key]);
    if let Some(text) = texts.find(|text| text.is_object()) {
        let association = &text["author_association"];
        let is_trusted = TRUSTED.iter().any(|trusted| *association == *trusted);
        return (!is_trusted).then_some(&text["user"]);
    }
    // A fork's checks have no branch. A fork's jobs look like the repository's own, so all count.
    let branch = body["check_run"]["check_suite"].get("head_branch");
    (branch == Some(&Value::Null) || body["workflow_job"].is_object()).then_some(sender)
}

fn is_of_fork(run: &Value, repository: &Value) -> bool {
    match &run["head_repository"]["full_name"] {
        _ if OWN_CAUSES.iter().any(|cause| run["event"] == *cause) => false,
        // The fork may have been deleted since.
        Value::Null => run["event"]
            .as_str()
            .is_some_and(|cause| cause.starts_with("pull_request")),
        head => *head != repository["full_name"] && *head != run["repository"]["full_name"],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn author(mut body: Value, is_private: bool) -> Value {
        body["repository"] =
            json!({"full_name": "ann/api", "owner": {"login": "ann"}, "private": is_private});
        body["sender"] = json!({"login": "sender"});
        mark(&mut body);
        body["untrusted_author"].take()
    }

    #[test]
    fn the_author_is_named_wherever_an_outsider_may_have_written_the_text() {
        let by = |association| json!({"user": {"login": "eve"}, "author_association": association});
        let run = |cause, head, actor| json!({"workflow_run": {"event": cause, "head_repository": {"full_name": head}, "actor": {"login": actor}}});
        for (body, expected) in [
            (
                json!({"comment": by("NONE"), "issue": by("OWNER")}),
                Some("eve"),
            ),
            (json!({"comment": by("MEMBER"), "issue": by("NONE")}), None),
            (
                json!({"review": by("CONTRIBUTOR"), "pull_request": by("MEMBER")}),
                Some("eve"),
            ),
            (
                json!({"issue": by("FIRST_TIMER"), "label": {}}),
                Some("eve"),
            ),
            (
                json!({"thread": {}, "pull_request": by("NONE")}),
                Some("eve"),
            ),
            (json!({"discussion": by("COLLABORATOR")}), None),
            (json!({"discussion": {"user": null}}), Some("ghost")),
            (run("pull_request", Some("eve/api"), "eve"), Some("eve")),
            (run("pull_request", None, "eve"), Some("eve")),
            (run("pull_request", Some("ann/api"), "bob"), None),
            (run("push", Some("ann/old-name"), "bob"), None),
            (run("issues", Some("ann/api"), "eve"), Some("eve")),
            (run("issues", Some("ann/api"), "ann"), None),
            (
                json!({"check_run": {"check_suite": {"head_branch": null}}}),
                Some("sender"),
            ),
            (
                json!({"check_run": {"check_suite": {"head_branch": "main"}}}),
                None,
            ),
            (json!({"workflow_job": {}}), Some("sender")),
            (json!({"ref": "refs/heads/main"}), None),
        ] {
            assert_eq!(author(body.clone(), false), json!(expected), "{body}");
            assert_eq!(author(body, true), Value::Null);
        }
    }
}
