//! Turns the entries of a timeline into the webhook bodies that GitHub would have sent.

use serde_json::{Value, json};

use crate::polling::Pass;
use crate::sources::github::{time, trust};

/// The event types that a Gitea source has.
pub(super) const NAMES: [&str; 17] = [
    "issues.opened",
    "issues.closed",
    "issues.reopened",
    "issues.labeled",
    "issues.unlabeled",
    "issues.assigned",
    "issues.unassigned",
    "issue_comment.created",
    "pull_request.opened",
    "pull_request.closed",
    "pull_request.reopened",
    "pull_request.labeled",
    "pull_request.unlabeled",
    "pull_request.assigned",
    "pull_request.unassigned",
    "pull_request.synchronize",
    "pull_request_review.submitted",
];

/// An issue or a pull request, with all that its events need.
pub(super) struct Subject<'a> {
    pub repository: &'a Value,
    /// The users who may write to the repository.
    pub writers: &'a [Value],
    pub issue: &'a Value,
    pub pull: Option<Value>,
    pub reviews: Vec<Value>,
}

/// Emits the events of `entries`, after that of the subject's opening if it `is_new`.
pub(super) fn emit(pass: &mut Pass, subject: &Subject<'_>, is_new: bool, entries: &[Value]) {
    let issue = subject.issue;
    let opening = json!({
        "type": "open", "id": issue["id"], "user": issue["user"], "created_at": issue["created_at"],
    });
    for entry in is_new.then_some(&opening).into_iter().chain(entries) {
        let Some((name, mut body)) = subject.event(entry) else {
            continue;
        };
        body["repository"] = subject.repository.clone();
        body["sender"] = entry["user"].clone();
        for text in ["issue", "pull_request", "comment", "review"] {
            if let Some(text) = body.get_mut(text) {
                text["author_association"] = subject.association(&text["user"]).into();
            }
        }
        trust::mark(&mut body);
        let id = format!("{name}-{}", entry["id"]);
        pass.emit(&name, id, time(&entry["created_at"]), body);
    }
}

impl Subject<'_> {
    /// The name and the body of an entry's event, if it has one.
    fn event(&self, entry: &Value) -> Option<(String, Value)> {
        let (event, key, mut topic) = match &self.pull {
            Some(pull) => ("pull_request", "pull_request", pull.clone()),
            None => ("issues", "issue", self.issue.clone()),
        };
        let action = match entry["type"].as_str()? {
            "comment" => {
                let mut issue = self.issue.clone();
                // An issue has null where a pull request has its link.
                issue.as_object_mut()?.retain(|_, value| !value.is_null());
                let body = json!({ "issue": issue, "comment": entry });
                return Some(("issue_comment.created".into(), body));
            }
            "review" => {
                let mut reviews = self.reviews.iter();
                let mut review = reviews.find(|it| it["id"] == entry["review_id"])?.clone();
                review["state"] = json!(match review["state"].as_str()? {
                    "APPROVED" => "approved",
                    "REQUEST_CHANGES" => "changes_requested",
                    _ => "commented",
                });
                let body = json!({ "pull_request": topic, "review": review });
                return Some(("pull_request_review.submitted".into(), body));
            }
            // A pull request's first commits have such an entry too.
            "pull_push" if time(&entry["created_at"]) > time(&topic["created_at"]) => {
                let push: Value = serde_json::from_str(entry["body"].as_str()?).ok()?;
                topic["head"]["sha"] = push["commit_ids"].as_array()?.last()?.clone();
                "synchronize"
            }
            "open" => "opened",
            "reopen" => "reopened",
            "close" | "merge_pull" => "closed",
            "label" if entry["body"] == "1" => "labeled",
            "label" => "unlabeled",
            "assignees" if entry["removed_assignee"] == true => "unassigned",
            "assignees" => "assigned",
            _ => return None,
        };
        match action {
            "opened" | "reopened" => topic["state"] = "open".into(),
            "closed" => {
                topic["state"] = "closed".into();
                topic["merged"] = (entry["type"] == "merge_pull").into();
            }
            _ => {}
        }
        let body = json!({ key: topic, "label": entry["label"], "assignee": entry["assignee"] });
        Some((format!("{event}.{action}"), body))
    }

    fn association(&self, user: &Value) -> &'static str {
        if user["id"] == self.repository["owner"]["id"] {
            "OWNER"
        } else if self.writers.iter().any(|writer| writer["id"] == user["id"]) {
            "COLLABORATOR"
        } else {
            "NONE"
        }
    }
}
