//! Chooses the commit that a run starts from, and the branch that its changes are meant for.

use std::time::Duration;

use serde_json::{Value, json};

use super::CheckoutError;
use crate::forge::{Commit, Forge, Mirror, Subject};

/// The commit and the branch of an event. One that names neither gets the default branch.
pub(super) async fn of_event(
    forge: &Forge,
    mirror: &Mirror<'_>,
    subject: &Subject<'_>,
    timeout: Duration,
) -> Result<(Commit, String), CheckoutError> {
    let data = match subject.pull_request() {
        // A comment names its pull request, but none of its commits.
        Some(number) if subject.data["commit"].is_null() => {
            let api = forge.api(&forge.client(timeout)?, &subject.repository);
            &fields_of(&api.get(&format!("pulls/{number}"), &[]).await?)
        }
        _ => subject.data,
    };
    let head = data["head_repository"].as_str();
    let is_of_fork = head.is_some_and(|name| !subject.repository.is(name));
    let is_merged = data["merged"] == true;
    let own_branch = data["branch"]
        .as_str()
        .filter(|_| !is_of_fork && !is_merged);

    let mut found = None;
    for name in own_branch.into_iter().chain(data["base_branch"].as_str()) {
        if found.is_none() {
            found = mirror.branch(name).await?.map(|tip| (tip, name.to_owned()));
        }
    }
    if found.is_none()
        && let Some(name) = mirror.default_branch().await?
    {
        found = mirror.branch(&name).await?.map(|tip| (tip, name));
    }
    let empty = || CheckoutError::Failed(format!("{} has no commits", subject.repository));
    let (tip, base) = found.ok_or_else(empty)?;

    let merge = Commit::of(&data["merge_commit"]).filter(|_| is_merged);
    let commit = match (merge.or(Commit::of(&data["commit"])), data["tag"].as_str()) {
        (Some(commit), _) => Some(commit),
        (None, Some(tag)) => mirror.resolve(&format!("refs/tags/{tag}")).await?,
        (None, None) => None,
    };
    Ok((commit.unwrap_or(tip), base))
}

/// A pull request of the API, with the fields that its events have.
fn fields_of(pull: &Value) -> Value {
    let head = &pull["head"];
    json!({
        "commit": head["sha"],
        "branch": head["ref"],
        "base_branch": pull["base"]["ref"],
        // A fork that has been deleted has no name.
        "head_repository": head["repo"]["full_name"].as_str().unwrap_or_default(),
    })
}
