//! One repository, during one pass.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::TopicFeed;
use super::api::Api;
use crate::polling::web::HttpReply;
use crate::polling::{FailureKind, Pass, PollError, before, fingerprint};
use crate::sources::github::trust;

const PAGE: &str = "page/";
const FAILING: &str = "failing/";
const FULL_NAME: &str = "full_name";
const MOST_CACHED: usize = 200;
/// With more postponed objects than this, GitHub itself is taken to be failing, and the pass ends.
const MOST_POSTPONED: usize = 10;
/// How long an object is asked for while GitHub answers 5xx for it alone.
const MAX_POSTPONEMENT: Duration = Duration::from_secs(24 * 60 * 60);

/// Reads one repository through GitHub's API, and emits its events, during one pass.
pub(super) struct Repository<'a> {
    pub api: &'a mut Api,
    pub pass: &'a mut Pass,
    pub feed: &'a TopicFeed,
    pub cache: HashMap<Url, Option<Value>>,
    /// The objects for which GitHub answered 5xx. Their events wait for a later pass.
    pub postponed: BTreeMap<Url, PollError>,
}

/// A polled event, in the form of the webhook that GitHub would have sent.
pub(super) struct GithubEvent {
    pub event: &'static str,
    /// Empty for a push.
    pub action: &'static str,
    /// Unique within the event and the action.
    pub id: String,
    pub at: Timestamp,
    /// The body, without `action` and `repository`. `sender` is null if the API does not name the
    /// user. It is never guessed, since people filter by it to decide whom to trust.
    pub body: Value,
}

/// One page of a list in GitHub's API.
#[derive(Default)]
pub(super) struct Page {
    /// Empty if the page is unchanged.
    pub items: Vec<Value>,
    pub is_unchanged: bool,
    /// The list goes on, but GitHub gives no page this far down.
    pub is_out_of_reach: bool,
    pub tag: Tag,
}

impl Page {
    fn unchanged(tag: Tag) -> Self {
        Self {
            is_unchanged: true,
            tag,
            ..Self::default()
        }
    }
}

/// A page's ETag and links, which are enough to skip the page when it is unchanged.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Tag {
    pub etag: Option<String>,
    pub next: Option<Url>,
    /// The length of the whole list, if GitHub reports it.
    pub total: u64,
    /// The repository has this list switched off, and `etag` is that of the repository.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_off: bool,
}

impl Repository<'_> {
    /// `path` is below the repository, such as `actions/runs`.
    pub(super) fn url(&self, path: &str) -> Url {
        self.url_in(&self.feed.repository, path)
    }

    pub(super) fn url_in(&self, repository: &str, path: &str) -> Url {
        let mut url = self.feed.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            let below = repository.split('/').chain(path.split_terminator('/'));
            segments.pop_if_empty().push("repos").extend(below);
        }
        url
    }

    pub(super) fn list_url(&self, path: &str, query: &[(&str, &str)]) -> Url {
        let mut url = self.url(path);
        (url.query_pairs_mut().extend_pairs(query)).append_pair("per_page", "100");
        url
    }

    /// Moves a link from GitHub's own host to `api_url`, which may be a proxy or a tunnel.
    fn within_api(&self, link: Url) -> Url {
        let path = link.path();
        let start = ["/repos/", "/repositories/"].map(|root| path.find(root));
        let Some(start) = start.into_iter().flatten().min() else {
            return link;
        };
        if link.origin() == self.feed.base.origin() {
            return link;
        }
        let mut url = self.feed.base.clone();
        let root = self.feed.base.path().trim_end_matches('/');
        url.set_path(&format!("{root}{}", &path[start..]));
        url.set_query(link.query());
        url
    }

    /// Fetches a page, with a conditional request if its tag is `known`.
    pub(super) async fn page(&mut self, url: &Url, known: Option<Tag>) -> Result<Page, PollError> {
        if let Some(tag) = known.as_ref().filter(|tag| tag.is_off)
            && let Some(page) = self.switched_off(url, Some(tag)).await?
        {
            return Ok(page);
        }
        let known = known.filter(|tag| !tag.is_off);
        let etag = known.as_ref().and_then(|tag| tag.etag.as_deref());
        let reply = self.api.get(url, etag).await?;
        let is_later = url.query_pairs().any(|(name, _)| name == "page");
        match (reply.status.as_u16(), known) {
            (304, Some(tag)) => Ok(Page::unchanged(tag)),
            // "Only the first 1000 results are available", and the like.
            (422, _) if is_later => Ok(Page {
                is_out_of_reach: true,
                ..Page::default()
            }),
            (404 | 410, _) => match self.switched_off(url, None).await? {
                Some(page) => Ok(page),
                None => self.page_in(&reply),
            },
            _ => self.page_in(&reply),
        }
    }

    pub(super) fn page_in(&self, reply: &HttpReply) -> Result<Page, PollError> {
        let mut body = self.body(reply)?;
        let tag = Tag {
            etag: reply.etag(),
            next: reply.next_page().map(|next| self.within_api(next)),
            total: body["total_count"].as_u64().unwrap_or_default(),
            is_off: false,
        };
        let runs = body.get_mut("workflow_runs").map(Value::take);
        let Value::Array(items) = runs.unwrap_or(body) else {
            let reason = "GitHub's reply is no list; check the source's `api_url`";
            return Err(FailureKind::Permanent.because(reason));
        };
        Ok(Page {
            items,
            tag,
            ..Page::default()
        })
    }

    /// An empty page, if the repository's settings turn off what `list` would hold.
    async fn switched_off(
        &mut self,
        list: &Url,
        known: Option<&Tag>,
    ) -> Result<Option<Page>, PollError> {
        let settings = [("pulls", "has_pull_requests"), ("issues", "has_issues")];
        let has_list = |(path, _): &(&str, _)| list.path().starts_with(self.url(path).path());
        let Some((_, setting)) = settings.into_iter().find(has_list) else {
            return Ok(None);
        };
        let etag = known.and_then(|tag| tag.etag.as_deref());
        let reply = self.api.get(&self.url(""), etag).await?;
        if let Some(tag) = known.filter(|_| reply.status == StatusCode::NOT_MODIFIED) {
            return Ok(Some(Page::unchanged(tag.clone())));
        }
        let tag = Tag {
            etag: reply.etag(),
            is_off: true,
            ..Tag::default()
        };
        Ok((self.body(&reply)?[setting] == false).then(|| Page {
            tag,
            ..Page::default()
        }))
    }

    /// Fetches a page with its remembered tag. Call [`Self::remember_page`] after handling it.
    pub(super) async fn page_again(&mut self, url: &Url) -> Result<Page, PollError> {
        let known = self.pass.recall(&key_of(PAGE, url));
        self.page(url, known).await
    }

    pub(super) fn remember_page(&mut self, url: &Url, tag: &Tag) {
        self.pass.remember(&key_of(PAGE, url), tag);
    }

    pub(super) fn forget_pages_but(&mut self, urls: &[Url]) {
        Self::forget_all_but(self.pass, PAGE, urls.iter());
    }

    /// Fetches one object. `None` if it has been deleted, or GitHub will never return it.
    pub(super) async fn ask(&mut self, url: &Url) -> Result<Option<HttpReply>, PollError> {
        if let Some(failure) = self.postponed.get(url) {
            return Err(failure.clone());
        }
        let reply = self.api.get(url, None).await?;
        let reason = || {
            let (status, said) = (reply.status.as_u16(), self.api.message(&reply));
            format!("GitHub answered {status} {said:?} for {}", url.path())
        };
        match reply.status.as_u16() {
            404 | 410 => return Ok(None),
            // Such as a pull request that is too large.
            422 | 451 => {}
            500.. if reply.retry_after().is_none() => {
                let key = key_of(FAILING, url);
                let since = self.pass.recall(&key).unwrap_or(self.api.now);
                self.pass.remember(&key, &since);
                if since > before(self.api.now, MAX_POSTPONEMENT) {
                    let failure = FailureKind::Transient.because(reason());
                    self.postponed.insert(url.clone(), failure.clone());
                    return Err(failure);
                }
            }
            _ => return Ok(Some(reply)),
        }
        self.pass.gap = Some(reason());
        Ok(None)
    }

    /// Lets the pass go on to the next item, if this one failed only by being postponed.
    pub(super) fn skip_postponed(&self, outcome: Result<(), PollError>) -> Result<(), PollError> {
        let is_postponed = |failure| self.postponed.values().any(|other| other == failure);
        match &outcome {
            Err(failure) if is_postponed(failure) && self.postponed.len() <= MOST_POSTPONED => {
                Ok(())
            }
            _ => outcome,
        }
    }

    /// Deletes the memory under `prefix` of all URLs but `kept`.
    fn forget_all_but<'u>(pass: &mut Pass, prefix: &str, kept: impl Iterator<Item = &'u Url>) {
        let kept = Vec::from_iter(kept.map(|url| key_of(prefix, url)));
        for (key, IgnoredAny) in pass.recall_all(prefix) {
            if !kept.contains(&key) {
                pass.forget(&key);
            }
        }
    }

    /// Ends a pass that worked.
    pub(super) fn finish(self) {
        Self::forget_all_but(self.pass, FAILING, self.postponed.keys());
        let waiting = self.postponed.values().next().map(|failure| {
            let reason = &failure.message;
            format!("{reason}. Its events wait for it, for up to a day; the others go on")
        });
        let (old, new) = (&self.feed.repository, self.pass.recall::<String>(FULL_NAME));
        let renamed = new.filter(|new| !new.eq_ignore_ascii_case(old)).map(|new| {
            format!("{old} is now {new}, and its events say so; correct `poll` and your filters")
        });
        self.pass.warning = waiting.or(renamed);
    }

    /// Like [`Self::ask`], but parsed, and cached for the rest of the pass.
    pub(super) async fn object(&mut self, url: &Url) -> Result<Option<Value>, PollError> {
        if let Some(known) = self.cache.get(url) {
            return Ok(known.clone());
        }
        let object = match self.ask(url).await? {
            Some(reply) => Some(self.body(&reply)?).filter(Value::is_object),
            None => None,
        };
        if self.cache.len() >= MOST_CACHED {
            self.cache.clear();
        }
        self.cache.insert(url.clone(), object.clone());
        Ok(object)
    }

    /// The object that a field such as `issue_url` leads to.
    pub(super) async fn linked(&mut self, link: &Value) -> Result<Option<Value>, PollError> {
        let link = link.as_str().and_then(|text| text.parse::<Url>().ok());
        match link.map(|link| self.within_api(link)) {
            Some(url) => self.object(&url).await,
            None => Ok(None),
        }
    }

    /// Emits all of the events, or none after a failure.
    pub(super) async fn emit(&mut self, events: Vec<GithubEvent>) -> Result<(), PollError> {
        if events.is_empty() {
            return Ok(());
        }
        let repository = self.object(&self.url("")).await?;
        // The id tells a run's own pull requests from those of forks.
        let unknown = || {
            let id = &events[0].body["workflow_run"]["repository"]["id"];
            json!({ "id": id, "full_name": self.feed.repository })
        };
        let repository = repository.unwrap_or_else(unknown);
        self.pass.remember(FULL_NAME, &repository["full_name"]);
        for mut found in events {
            found.body["action"] = found.action.into();
            found.body["repository"] = repository.clone();
            trust::mark(&mut found.body);
            let name = match found.action {
                "" => found.event.to_owned(),
                action => format!("{}.{action}", found.event),
            };
            let id = format!("{name}-{}", found.id);
            self.pass.emit(&name, id, found.at, found.body);
        }
        Ok(())
    }

    pub(super) fn body(&self, reply: &HttpReply) -> Result<Value, PollError> {
        if reply.status.is_success() {
            return reply.json();
        }
        let (name, topic) = (&self.feed.repository, self.feed.topic.name());
        let permission = self.feed.topic.permission();
        let fix = match reply.status.as_u16() {
            401 => "; the source's `token` is wrong or has expired".to_owned(),
            403 => format!("; let the token read {permission}, or set `watch` without {topic:?}"),
            404 => {
                "; check that name in `poll`, and that the token may see the repository".to_owned()
            }
            _ => String::new(),
        };
        let said = match self.api.message(reply) {
            message if message.is_empty() => message,
            message => format!(" {message:?}"),
        };
        let status = reply.status.as_u16();
        let message = format!("GitHub answered {status}{said} for the {topic} of {name}{fix}");
        Err(reply.failure_kind().because(message))
    }
}

fn key_of(prefix: &str, url: &Url) -> String {
    format!("{prefix}{}", fingerprint(&url.as_str().into()))
}

/// Parses a time. A missing time becomes the epoch, so that it sorts first.
pub(in crate::sources) fn time(value: &Value) -> Timestamp {
    let time = value.as_str().and_then(|text| text.parse().ok());
    time.unwrap_or(Timestamp::UNIX_EPOCH)
}
