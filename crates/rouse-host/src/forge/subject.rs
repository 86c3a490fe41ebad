//! What an event of a forge is about. These values go into URLs and git's arguments, so each is
//! checked here.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The name of a repository, as `owner/name`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Repository(String);

/// The full id of a commit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Commit(String);

/// The repository of an event, and the place in it that the event concerns.
pub(crate) struct Subject<'a> {
    pub(crate) repository: Repository,
    /// The type of the event, without its source: `issues.labeled`.
    kind: &'a str,
    pub(crate) data: &'a Value,
}

impl Repository {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let is_name = |name: &str| {
            let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
            !matches!(name, "" | "." | "..") && name.bytes().all(plain)
        };
        let (owner, name) = text.split_once('/')?;
        (is_name(owner) && is_name(name)).then(|| Self(text.into()))
    }

    pub(crate) fn owner(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }

    /// Forges ignore case in these names.
    pub(crate) fn is(&self, name: &str) -> bool {
        self.0.eq_ignore_ascii_case(name)
    }
}

impl Commit {
    /// `None` also for the zeros that stand for a deleted branch.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let is_id = text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        (is_id && text.bytes().any(|byte| byte != b'0')).then(|| Self(text.to_ascii_lowercase()))
    }

    pub(crate) fn of(value: &Value) -> Option<Self> {
        Self::parse(value.as_str()?)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'a> Subject<'a> {
    /// `None` if the event names no repository.
    pub(crate) fn of(source: &str, event: &'a Value) -> Option<Self> {
        let (name, data) = (event["name"].as_str()?, &event["data"]);
        Some(Self {
            repository: Repository::parse(data["repository"].as_str()?)?,
            kind: name.strip_prefix(source)?.strip_prefix('.')?,
            data,
        })
    }

    pub(crate) fn issue(&self) -> Option<u64> {
        let is_issue = self.kind.starts_with("issue") && self.data["on_pull_request"] != true;
        self.data["number"].as_u64().filter(|_| is_issue)
    }

    pub(crate) fn pull_request(&self) -> Option<u64> {
        let is_pull = self.kind.starts_with("pull_request") || self.data["on_pull_request"] == true;
        self.data["number"].as_u64().filter(|_| is_pull)
    }

    /// The issue or pull request where a comment belongs. The `number` of a build is neither.
    pub(crate) fn conversation(&self) -> Option<u64> {
        (self.issue().or(self.pull_request())).or(self.data["pull_requests"][0].as_u64())
    }
}
