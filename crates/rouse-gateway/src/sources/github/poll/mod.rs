//! Polls GitHub's REST API, and turns each change into the webhook body that GitHub would have
//! sent. The same declarations then make the same events.

mod api;
mod comments;
mod issues;
mod pulls;
mod pushes;
mod releases;
mod repository;
mod runs;
mod scan;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use rouse_config::Problem;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use url::Url;

use self::api::Api;
pub(in crate::sources) use self::api::bearer;
use self::issues::Subject;
use self::repository::Repository;
pub(in crate::sources) use self::repository::time;
use super::Config;
use crate::polling::{Feed, Pass, PollError};

pub(super) const API_URL: &str = "https://api.github.com";
pub(super) const MAX_PAGES: usize = 100;
/// One pass in so many also looks for changes far down the lists.
const FULL_PASS_EVERY: u32 = 5;

/// An entry of `watch`.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Topic {
    WorkflowRuns,
    PullRequests,
    Issues,
    Comments,
    Releases,
    Pushes,
}

impl Topic {
    pub(super) const ALL: [Self; 6] = [
        Self::WorkflowRuns,
        Self::PullRequests,
        Self::Issues,
        Self::Comments,
        Self::Releases,
        Self::Pushes,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::WorkflowRuns => "workflow_runs",
            Self::PullRequests => "pull_requests",
            Self::Issues => "issues",
            Self::Comments => "comments",
            Self::Releases => "releases",
            Self::Pushes => "pushes",
        }
    }

    /// One list to probe for each permission that the topic needs.
    fn lists(self) -> &'static [&'static str] {
        match self {
            Self::WorkflowRuns => &["actions/runs"],
            Self::PullRequests => &["pulls"],
            Self::Issues => &["issues"],
            Self::Comments => &["issues/comments", "pulls/comments"],
            Self::Releases => &["releases"],
            Self::Pushes => &["activity"],
        }
    }

    /// What a fine-grained token must be allowed to read.
    fn permission(self) -> &'static str {
        match self {
            Self::WorkflowRuns => "Actions",
            Self::PullRequests => "Pull requests",
            Self::Issues => "Issues",
            Self::Comments => "Issues and Pull requests",
            Self::Releases | Self::Pushes => "Contents",
        }
    }

    /// Whether polling finds `<event>.<action>`.
    pub(super) fn finds(self, event: &str, action: &str) -> bool {
        let in_history = |subject: Subject| subject.actions().any(|(_, found)| found == action);
        match (self, event) {
            (Self::WorkflowRuns, "workflow_run") => true,
            (Self::PullRequests, "pull_request") => {
                matches!(action, "opened" | "synchronize") || in_history(Subject::PullRequest)
            }
            (Self::PullRequests, "pull_request_review") => action == "submitted",
            (Self::Issues, "issues") => action == "opened" || in_history(Subject::Issue),
            (Self::Comments, "issue_comment" | "pull_request_review_comment") => {
                matches!(action, "created" | "edited")
            }
            (Self::Releases, "release") => action != "deleted",
            (Self::Pushes, "push") => true,
            _ => false,
        }
    }
}

/// One topic of one repository.
pub(super) struct TopicFeed {
    /// Shared by the source's feeds, since rate limits apply to the token.
    api: Arc<Mutex<Api>>,
    base: Url,
    repository: String,
    topic: Topic,
    interval: Duration,
    max_pages: usize,
    /// The number of successful passes since the last full pass.
    passes: u32,
    /// Whether a first pass makes events of the latest items, rather than only noting them.
    looks_back: bool,
}

pub(super) fn feeds(config: &Config) -> Result<Vec<TopicFeed>, Problem> {
    feeds_of(config, config.poll.as_slice(), false)
}

pub(super) fn feeds_of(
    config: &Config,
    names: &[String],
    looks_back: bool,
) -> Result<Vec<TopicFeed>, Problem> {
    let Some(token) = &config.token else {
        let message = "needs `token`, with which the repositories in `poll` are read";
        return Err(Problem::new([""; 0], message));
    };
    let base = config.api_url()?;
    let api = Arc::new(Mutex::new(Api::new(&base, token, config)?));
    if config.topics().next().is_none() {
        let message = "names nothing to watch; leave it out to watch all";
        return Err(Problem::new(["watch"], message));
    }

    let mut feeds = Vec::new();
    for repository in repositories(names)? {
        feeds.extend(config.topics().map(|topic| TopicFeed {
            api: Arc::clone(&api),
            base: base.clone(),
            repository: repository.into(),
            topic,
            interval: config.interval().get(),
            max_pages: config.max_pages.map_or(MAX_PAGES, usize::from),
            passes: 0,
            looks_back,
        }));
    }
    Ok(feeds)
}

/// Checks the names in a source's `poll`, and returns each once.
pub(in crate::sources) fn repositories(poll: &[String]) -> Result<Vec<&str>, Problem> {
    let mut names: Vec<&str> = Vec::new();
    for name in poll {
        if !is_repository(name) {
            let message =
                r#"a repository is written as owner/name, like "acme/api": no URL and no `*`"#;
            return Err(Problem::new(["poll"], message));
        }
        if !names.iter().any(|other| other.eq_ignore_ascii_case(name)) {
            names.push(name);
        }
    }
    Ok(names)
}

fn is_repository(text: &str) -> bool {
    let is_name = |name: &str| {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        !matches!(name, "" | "." | "..") && name.bytes().all(plain)
    };
    text.split_once('/')
        .is_some_and(|(owner, name)| is_name(owner) && is_name(name))
}

impl Feed for TopicFeed {
    fn name(&self) -> String {
        format!("{} {}", self.repository, self.topic.name())
    }

    fn identity(&self) -> Value {
        let base = self.base.as_str().trim_end_matches('/');
        json!([base, self.name().to_lowercase()])
    }

    fn interval(&self) -> Duration {
        self.interval
    }

    fn brings(&self, name: &str) -> bool {
        let (event, action) = name.split_once('.').unwrap_or((name, ""));
        self.topic.finds(event, action)
    }

    async fn pass(&mut self, pass: &mut Pass) -> Result<(), PollError> {
        let mut api = self.api.lock().await;
        let mut repository = self.repository(&mut api, pass);
        let full = self.passes == 0 && !self.looks_back;
        match self.topic {
            Topic::WorkflowRuns => runs::poll(&mut repository, full).await,
            Topic::PullRequests => pulls::poll(&mut repository).await,
            Topic::Issues => issues::poll(&mut repository).await,
            Topic::Comments => comments::poll(&mut repository).await,
            Topic::Releases => releases::poll(&mut repository, full).await,
            Topic::Pushes => pushes::poll(&mut repository).await,
        }?;
        repository.finish();
        self.passes = (self.passes + 1) % FULL_PASS_EVERY;
        Ok(())
    }

    async fn probe(&mut self, pass: &mut Pass) -> Result<(), PollError> {
        let mut api = self.api.lock().await;
        let mut repository = self.repository(&mut api, pass);
        for path in self.topic.lists() {
            let mut url = repository.url(path);
            url.set_query(Some("per_page=1"));
            repository.page(&url, None).await?;
        }
        Ok(())
    }
}

impl TopicFeed {
    fn repository<'a>(&'a self, api: &'a mut Api, pass: &'a mut Pass) -> Repository<'a> {
        Repository {
            api,
            pass,
            feed: self,
            cache: HashMap::new(),
            postponed: BTreeMap::new(),
        }
    }
}
