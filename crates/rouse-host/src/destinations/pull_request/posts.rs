//! Opens pull requests and writes comments. Each looks first for what an earlier attempt has made.

use rouse_text::truncate;
use serde_json::{Value, json};

use super::{echo, records::Checkout};
use crate::{
    destinations::mentions,
    forge::{Api, ApiError, ApiFailure, ForgeKind, Subject},
    messages::RunResult,
};

/// GitHub takes 65,536 characters.
const LONGEST_TEXT: usize = 60_000;
const LONGEST_TITLE: usize = 200;

/// The pull request from a checkout's branch, whether it is open or not.
pub(super) async fn find(api: &Api<'_>, checkout: &Checkout) -> Result<Option<Value>, ApiError> {
    if let Some(number) = checkout.pull.number {
        return api.get(&format!("pulls/{number}"), &[]).await.map(Some);
    }
    let Checkout { branch, base, .. } = checkout;
    match api.forge.kind {
        _ if checkout.pull.pushing.is_none() => Ok(None),
        ForgeKind::GitHub => {
            let head = format!("{}:{branch}", api.repository.owner());
            let found = api
                .get("pulls", &[("head", &head), ("state", "all")])
                .await?;
            Ok(found.get(0).cloned())
        }
        ForgeKind::Gitea => {
            // Gitea's search by head cannot take a base with a slash in its name.
            let query = [("state", "all"), ("base_branch", base), ("limit", "50")];
            let newest = api.get("pulls", &query).await?;
            let is_own = |it: &&Value| {
                it["head"]["label"] == **branch && it["head"]["repo_id"] == it["base"]["repo_id"]
            };
            let own = newest.as_array().into_iter().flatten().find(is_own);
            Ok(own.cloned())
        }
    }
}

/// Opens a draft, with the answer as its text.
pub(super) async fn open(
    api: &Api<'_>,
    checkout: &Checkout,
    subject: &Subject<'_>,
    report: &RunResult,
) -> Result<Value, ApiError> {
    let closes = subject.issue().map(|number| format!("Closes #{number}."));
    let title = title(Some(subject), report.output.as_deref().unwrap_or_default());
    let mut pull = json!({
        "head": checkout.branch, "base": checkout.base, "body": text(report, closes),
    });
    if api.forge.kind == ForgeKind::GitHub {
        let mut draft = pull.clone();
        (draft["title"], draft["draft"]) = (json!(title), json!(true));
        match api.post("pulls", &draft).await {
            // Some plans have no drafts in private repositories.
            Err(error)
                if error.failure == ApiFailure::Status(422)
                    && error.to_string().contains("Draft pull requests") => {}
            outcome => return outcome,
        }
    }
    // On Gitea, this prefix is what makes a draft.
    pull["title"] = format!("WIP: {title}").into();
    api.post("pulls", &pull).await
}

/// Adds the answer to the comments at `path`, unless it is there.
pub(super) async fn comment(api: &Api<'_>, path: &str, report: &RunResult) -> Result<(), ApiError> {
    let comments = api.list(path, &[], "").await?;
    if !comments.iter().any(|it| is_of(it, report)) {
        api.post(path, &json!({ "body": text(report, None) }))
            .await?;
    }
    Ok(())
}

/// Whether a comment or a pull request has this run's answer as its text.
pub(super) fn is_of(post: &Value, report: &RunResult) -> bool {
    echo::marked_run(&post["body"]) == Some(&report.run_id)
}

/// The title of the issue, or else the first line of the answer.
pub(crate) fn title(subject: Option<&Subject<'_>>, answer: &str) -> String {
    let of_issue = subject.and_then(|it| it.issue().and(it.data["title"].as_str()));
    let lines = of_issue.into_iter().chain(answer.lines());
    let mut lines =
        lines.map(|line| line.trim_matches(|c: char| c.is_whitespace() || "#*".contains(c)));
    let title = lines.find(|line| !line.is_empty());
    let title = title
        .unwrap_or("Changes by an agent")
        .replace(char::is_control, " ");
    mentions::defuse(&truncate(&title, LONGEST_TITLE))
}

fn text(report: &RunResult, ending: Option<String>) -> String {
    let answer = mentions::defuse(report.output.as_deref().unwrap_or_default());
    let shown = truncate(&answer, LONGEST_TEXT);
    let cut = (shown != answer).then(|| {
        format!(
            "[Cut at {LONGEST_TEXT} characters. `rouse run show {}` has it all.]",
            report.run_id
        )
    });
    let parts = [Some(shown), cut, ending, Some(echo::marker(&report.run_id))];
    Vec::from_iter(parts.into_iter().flatten()).join("\n\n")
}
