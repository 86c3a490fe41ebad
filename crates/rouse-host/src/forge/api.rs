//! Requests to the REST API of one repository. Gitea's API follows GitHub's closely.

use std::time::Duration;

use http::{Method, header::ACCEPT};
use jiff::Timestamp;
use reqwest::{Client, RequestBuilder, Response};
use rouse_net::{client_for, failure_cause, follow_redirects};
use serde_json::Value;
use url::Url;

use super::{Forge, ForgeKind, Repository};

const LARGEST_REPLY: usize = 32 << 20;
/// No more of a job's log is downloaded.
const LARGEST_LOG: usize = 128 << 20;

/// Gitea gives no more than this by default.
const PAGE_SIZE: usize = 50;
const MOST_PAGES: usize = 100;

/// The wait after a rate limit that names no time, and the longest wait after any.
const USUAL_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(60 * 60);

/// The API of one repository.
pub(crate) struct Api<'a> {
    pub(crate) forge: &'a Forge,
    pub(crate) repository: &'a Repository,
    client: Client,
}

/// A failed request. The message holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ApiError {
    pub(crate) failure: ApiFailure,
    message: String,
}

/// How a request failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ApiFailure {
    NotSent,
    /// It may have taken effect.
    NoReply,
    RateLimit(Duration),
    Status(u16),
}

impl Forge {
    pub(crate) fn client(&self, timeout: Duration) -> Result<Client, ApiError> {
        // GitHub keeps logs on another host. The client sends no token there.
        let redirects = follow_redirects(|first, next, _| {
            first.origin() == next.origin() || next.scheme() == "https"
        });
        let builder = client_for(&self.api_url).redirect(redirects);
        let builder = builder.connect_timeout(timeout / 2).timeout(timeout);
        builder.build().map_err(|error| self.no_reply(error))
    }

    pub(crate) fn api<'a>(&'a self, client: &Client, repository: &'a Repository) -> Api<'a> {
        Api {
            forge: self,
            repository,
            client: client.clone(),
        }
    }

    fn no_reply(&self, error: reqwest::Error) -> ApiError {
        let failure = match error.is_connect() || error.is_builder() {
            true => ApiFailure::NotSent,
            false => ApiFailure::NoReply,
        };
        let cause = self.quote(&failure_cause(error));
        let message = format!("{} did not answer: {cause}", self.kind);
        ApiError { failure, message }
    }
}

impl Api<'_> {
    /// `path` is below the repository, such as `pulls/7`.
    pub(crate) async fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Value, ApiError> {
        let request = self.request(Method::GET, path, query);
        self.json(path, self.send(path, request).await?).await
    }

    /// Creates something, and returns it.
    pub(crate) async fn post(&self, path: &str, body: &Value) -> Result<Value, ApiError> {
        let request = self.request(Method::POST, path, &[]).json(body);
        let made = self.json(path, self.send(path, request).await?).await?;
        // A 301 turns the request into a GET of the list.
        if !made.is_object() {
            let problem = "with a redirect; has the repository moved?";
            return Err(self.error(ApiFailure::Status(301), path, problem));
        }
        Ok(made)
    }

    /// All items of a list. If the reply is an object, `key` names the list in it.
    pub(crate) async fn list(
        &self,
        path: &str,
        query: &[(&str, &str)],
        key: &str,
    ) -> Result<Vec<Value>, ApiError> {
        let size_key = match self.forge.kind {
            ForgeKind::GitHub => "per_page",
            ForgeKind::Gitea => "limit",
        };
        let mut all: Vec<Value> = Vec::new();
        for page in 1..=MOST_PAGES {
            let (size, page) = (PAGE_SIZE.to_string(), page.to_string());
            let query = [query, &[(size_key, &size), ("page", &page)]].concat();
            let mut reply = self.get(path, &query).await?;
            let Value::Array(items) = reply.get_mut(key).map(Value::take).unwrap_or(reply) else {
                return Ok(all);
            };
            // Gitea gives some lists whole, whatever page is asked for.
            if !all.is_empty() && items.first().is_some_and(|it| it["id"] == all[0]["id"]) {
                return Ok(all);
            }
            let is_last = items.len() != PAGE_SIZE;
            all.extend(items);
            if is_last {
                return Ok(all);
            }
        }
        let problem =
            format!("with more than {MOST_PAGES} pages, which is the most that Rouse reads");
        Err(self.error(ApiFailure::Status(413), path, &problem))
    }

    /// The last `most` bytes of a text.
    pub(crate) async fn tail(&self, path: &str, most: usize) -> Result<String, ApiError> {
        let mut response = self
            .send(path, self.request(Method::GET, path, &[]))
            .await?;
        let (mut kept, mut read) = (Vec::new(), 0);
        while read < LARGEST_LOG
            && let Some(chunk) = (response.chunk().await).map_err(|it| self.forge.no_reply(it))?
        {
            read += chunk.len();
            kept.extend(chunk);
            kept.drain(..kept.len().saturating_sub(most));
        }
        Ok(String::from_utf8_lossy(&kept).into_owned())
    }

    fn request(&self, method: Method, path: &str, query: &[(&str, &str)]) -> RequestBuilder {
        let mut url: Url = self.forge.api_url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            let below = format!("repos/{}/{path}", self.repository);
            segments.pop_if_empty().extend(below.split('/'));
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let mut request = self.client.request(method, url);
        if self.forge.kind == ForgeKind::GitHub {
            request = (request.header(ACCEPT, "application/vnd.github+json"))
                .header("x-github-api-version", "2022-11-28");
        }
        match self.forge.token() {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    async fn send(&self, path: &str, request: RequestBuilder) -> Result<Response, ApiError> {
        let response = (request.send().await).map_err(|error| self.forge.no_reply(error))?;
        let (status, wait) = (response.status(), requested_wait(&response));
        if status.is_success() {
            return Ok(response);
        }
        let body = self.json(path, response).await.unwrap_or_default();
        let said = [&body["message"], &body["errors"][0]["message"]];
        let said = Vec::from_iter(said.into_iter().filter_map(Value::as_str)).join(": ");
        let is_limited = wait.is_some() || said.to_lowercase().contains("rate limit");
        let (failure, fix) = match status.as_u16() {
            code if code == 429 || (code == 403 && is_limited) => {
                let wait = wait.unwrap_or(USUAL_WAIT).min(LONGEST_WAIT);
                (ApiFailure::RateLimit(wait), "")
            }
            401 => (
                ApiFailure::Status(401),
                "; the source's `token` is wrong or has expired",
            ),
            code @ (403 | 404) => (
                ApiFailure::Status(code),
                "; check the rights of the source's `token`",
            ),
            code => (ApiFailure::Status(code), ""),
        };
        let problem = format!(
            "with {} {:?}{fix}",
            status.as_u16(),
            self.forge.quote(&said)
        );
        Err(self.error(failure, path, &problem))
    }

    async fn json(&self, path: &str, mut response: Response) -> Result<Value, ApiError> {
        let mut body = Vec::new();
        while let Some(chunk) = (response.chunk().await).map_err(|it| self.forge.no_reply(it))? {
            body.extend(chunk);
            if body.len() > LARGEST_REPLY {
                let problem = "with more than 32 MiB, which is the most that Rouse reads";
                return Err(self.error(ApiFailure::Status(413), path, problem));
            }
        }
        serde_json::from_slice(&body)
            .map_err(|_| self.error(ApiFailure::NoReply, path, "with something other than JSON"))
    }

    fn error(&self, failure: ApiFailure, path: &str, problem: &str) -> ApiError {
        let (kind, repository) = (self.forge.kind, self.repository);
        let message = format!("{kind} answered the request for {repository}/{path} {problem}");
        ApiError { failure, message }
    }
}

/// How long a reply asks the client to wait, by `Retry-After` or by a quota that is used up.
fn requested_wait(response: &Response) -> Option<Duration> {
    let header = |name| response.headers().get(name)?.to_str().ok();
    let now = (header("date").and_then(rouse_net::http_date)).unwrap_or_else(Timestamp::now);
    let until_reset = || {
        header("x-ratelimit-remaining").filter(|left| *left == "0")?;
        let reset: i64 = header("x-ratelimit-reset")?.parse().ok()?;
        let seconds = reset.saturating_sub(now.as_second()).max(0);
        Some(Duration::from_secs(seconds.unsigned_abs()))
    };
    let asked = header("retry-after").and_then(|text| rouse_net::retry_after(text, now));
    let wait = asked.or_else(until_reset)?;
    Some(wait.saturating_add(Duration::from_secs(1)))
}
