//! Finds the new comments and reviews of a pull request, and whether their authors are trusted.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    destinations::pull_request::echo,
    forge::{Api, ApiError, ForgeKind},
};

const TRUSTED: [&str; 3] = ["OWNER", "MEMBER", "COLLABORATOR"];

/// What one person said at one time: a comment, or a review with its comments on lines.
pub(super) struct Remark {
    /// The keys of its parts, for `seen`. There is at least one.
    pub(super) keys: Vec<String>,
    pub(super) name: &'static str,
    pub(super) author: String,
    /// Whether the author is a person who belongs to the repository.
    pub(super) is_trusted: bool,
    pub(super) data: Value,
}

/// Reads the remarks whose keys are not in `seen`. Rouse's own comments are none.
pub(super) async fn unseen(
    api: &Api<'_>,
    pull: &Value,
    seen: &BTreeSet<String>,
) -> Result<Vec<Remark>, ApiError> {
    let key = |kind: &str, it: &Value| format!("{kind} {}", it["id"]);
    let is_new = |kind: &str, it: &Value| !seen.contains(&key(kind, it));
    let mut trust = Trust {
        api,
        is_private: pull["base"]["repo"]["private"] == true,
        writers: None,
    };
    let mut remarks = Vec::new();

    let path = format!("issues/{}/comments", pull["number"]);
    for comment in api.list(&path, &[], "").await? {
        if is_new("comment", &comment) && echo::marked_run(&comment["body"]).is_none() {
            let data = json!({ "body": comment["body"], "url": comment["html_url"] });
            let keys = vec![key("comment", &comment)];
            remarks.push(trust.remark("commented", keys, &comment, data).await?);
        }
    }

    let path = format!("pulls/{}/reviews", pull["number"]);
    let mut reviews = api.list(&path, &[], "").await?;
    reviews.retain(|review| verdict(review).is_some());
    let mut lines = line_comments(api, pull, &reviews).await?;
    lines.retain(|line| is_new("line", line));
    for review in &reviews {
        let of_review = lines
            .iter()
            .filter(|it| it["pull_request_review_id"] == review["id"]);
        // On Gitea, anybody's reply to a comment becomes part of that comment's review.
        let is_first = is_new("review", review);
        let (own, replies): (Vec<_>, Vec<_>) =
            of_review.partition(|it| is_first && it["user"]["id"] == review["user"]["id"]);
        let has_text = review["body"]
            .as_str()
            .is_some_and(|it| !it.trim().is_empty());
        let asks = match verdict(review) {
            Some("changes_requested") => true,
            Some("commented") => has_text || !own.is_empty(),
            _ => !own.is_empty(),
        };
        if is_first && asks {
            let keys = own.iter().map(|it| key("line", it));
            let keys = [key("review", review)].into_iter().chain(keys).collect();
            let data = json!({
                "state": verdict(review), "body": review["body"], "url": review["html_url"],
                "comments": Vec::from_iter(own.into_iter().map(describe_line)),
            });
            remarks.push(trust.remark("reviewed", keys, review, data).await?);
        }
        for reply in replies {
            let keys = vec![key("line", reply)];
            remarks.push(
                trust
                    .remark("commented", keys, reply, describe_line(reply))
                    .await?,
            );
        }
    }
    Ok(remarks)
}

/// `None` for a review that is not submitted, or no longer counts.
fn verdict(review: &Value) -> Option<&'static str> {
    match review["state"].as_str()? {
        "APPROVED" => Some("approved"),
        "CHANGES_REQUESTED" | "REQUEST_CHANGES" => Some("changes_requested"),
        "COMMENTED" | "COMMENT" => Some("commented"),
        _ => None,
    }
}

async fn line_comments(
    api: &Api<'_>,
    pull: &Value,
    reviews: &[Value],
) -> Result<Vec<Value>, ApiError> {
    let pull = format!("pulls/{}", pull["number"]);
    if api.forge.kind == ForgeKind::GitHub && !reviews.is_empty() {
        return api.list(&format!("{pull}/comments"), &[], "").await;
    }
    let mut lines = Vec::new();
    for review in reviews.iter().filter(|it| it["comments_count"] != 0) {
        let path = format!("{pull}/reviews/{}/comments", review["id"]);
        lines.extend(api.list(&path, &[], "").await?);
    }
    Ok(lines)
}

fn describe_line(comment: &Value) -> Value {
    // Gitea has the line in `position`, which means something else on GitHub.
    let keys = match comment.get("line") {
        Some(_) => ["line", "original_line"],
        None => ["position", "original_position"],
    };
    let line = keys
        .into_iter()
        .find_map(|key| comment[key].as_u64().filter(|it| *it > 0));
    json!({
        "path": comment["path"], "line": line, "diff": comment["diff_hunk"],
        "body": comment["body"], "url": comment["html_url"],
    })
}

/// Trusts the same people as a source does, but no bot: one that answers each push would never stop.
struct Trust<'a> {
    api: &'a Api<'a>,
    is_private: bool,
    /// On Gitea, the users who may write to the repository, once they have been read.
    writers: Option<Vec<Value>>,
}

impl Trust<'_> {
    async fn remark(
        &mut self,
        name: &'static str,
        keys: Vec<String>,
        post: &Value,
        data: Value,
    ) -> Result<Remark, ApiError> {
        let user = &post["user"];
        // Gitea's built-in users have ids below zero.
        let is_person = user["type"] != "Bot" && user["id"].as_u64().is_some();
        let belongs = match self.api.forge.kind {
            _ if self.is_private => true,
            ForgeKind::GitHub => TRUSTED.iter().any(|it| post["author_association"] == *it),
            ForgeKind::Gitea => {
                if self.writers.is_none() {
                    self.writers = Some(self.api.list("assignees", &[], "").await?);
                }
                (self.writers.iter().flatten()).any(|writer| writer["id"] == user["id"])
            }
        };
        Ok(Remark {
            keys,
            name,
            author: user["login"].as_str().unwrap_or("ghost").into(),
            is_trusted: is_person && belongs,
            data,
        })
    }
}
