//! Finds the issues and pull requests of one repository that have changed, and reads their timelines.

use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use rouse_config::Problem;
use rouse_text::truncate;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::Config;
use super::timeline::{self, Subject};
use crate::polling::web::{HttpClient, HttpReply};
use crate::polling::{Feed, Pass, PollError, before};
use crate::sources::github::{bearer, repositories, time};

/// Each pass reads back this far before the last, since a change may show some time after its date.
const OVERLAP: Duration = Duration::from_secs(10 * 60);
/// Dates have whole seconds, so an issue may change again under the same date for this long.
const SETTLING: Duration = Duration::from_secs(2);
const MAX_PAGES: usize = 200;

const FLOOR: &str = "floor";
const ISSUE: &str = "issue/";

/// One repository.
pub(super) struct RepositoryFeed {
    http: HttpClient,
    /// The repository in the API.
    url: Url,
    name: String,
    interval: Duration,
}

/// What is known of an issue or pull request that changed after the floor.
#[derive(Serialize, Deserialize)]
struct Seen {
    updated: Timestamp,
    /// Whether any further change will move `updated`.
    is_settled: bool,
    /// The id of the newest entry in its timeline.
    last_entry: u64,
}

pub(super) fn feeds(config: &Config) -> Result<Vec<RepositoryFeed>, Problem> {
    let api_url = config.api_url()?;
    let headers = HeaderMap::from_iter([(AUTHORIZATION, bearer(&config.token)?)]);
    let feed = |name: &str| {
        let mut url = api_url.clone();
        url.set_path(&format!("{}/repos/{name}", api_url.path()));
        let (timeout, max_size) = (config.timeout, config.max_size);
        RepositoryFeed {
            http: HttpClient::new(api_url.clone(), headers.clone(), timeout, max_size),
            url,
            name: name.into(),
            interval: config.interval().get(),
        }
    };
    let names = repositories(config.poll.as_slice())?;
    Ok(names.into_iter().map(feed).collect())
}

impl Feed for RepositoryFeed {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn identity(&self) -> Value {
        json!(self.url.as_str().to_lowercase())
    }

    fn interval(&self) -> Duration {
        self.interval
    }

    async fn pass(&mut self, pass: &mut Pass) -> Result<(), PollError> {
        let reply = self.get("", &[]).await?;
        let (repository, now) = (self.body(&reply)?, reply.date());
        let known_floor = pass.recall::<Timestamp>(FLOOR);
        let floor = known_floor.unwrap_or(before(now, OVERLAP));

        let mut writers = None;
        for issue in self.changed_issues(pass, floor).await? {
            let (key, updated) = (
                format!("{ISSUE}{}", issue["id"]),
                time(&issue["updated_at"]),
            );
            let known = pass.recall::<Seen>(&key);
            if (known.as_ref()).is_some_and(|it| it.is_settled && it.updated == updated) {
                continue;
            }
            let is_new = known.is_none() && time(&issue["created_at"]) >= floor;
            let last_entry = known.map_or(0, |known| known.last_entry);
            let id = |entry: &Value| entry["id"].as_u64().unwrap_or_default();
            let path = format!("/issues/{}/timeline", issue["number"]);
            let mut entries = self.list(&path, &[("since", &floor.to_string())]).await?;
            entries.retain(|it| id(it) > last_entry && time(&it["created_at"]) >= floor);
            let seen = Seen {
                updated,
                is_settled: updated < before(now, SETTLING),
                last_entry: entries.iter().map(id).fold(last_entry, u64::max),
            };

            if known_floor.is_some() && (is_new || !entries.is_empty()) {
                // Those who can be assigned are those who may write. Any reader may list them.
                if writers.is_none() {
                    writers = Some(self.list("/assignees", &[]).await?);
                }
                let (pull, reviews) = self.pull_request(&issue, &entries).await?;
                let subject = Subject {
                    repository: &repository,
                    writers: writers.as_deref().unwrap_or_default(),
                    issue: &issue,
                    pull,
                    reviews,
                };
                timeline::emit(pass, &subject, is_new, &entries);
            }
            pass.remember(&key, &seen);
        }

        let floor = floor.max(before(now, OVERLAP));
        pass.remember(FLOOR, &floor);
        pass.forget_where(ISSUE, |seen: &Seen| seen.updated < floor);
        Ok(())
    }

    async fn probe(&mut self, _pass: &mut Pass) -> Result<(), PollError> {
        for path in ["", "/issues", "/assignees"] {
            let reply = self.get(path, &[]).await?;
            self.body(&reply)?;
        }
        Ok(())
    }
}

impl RepositoryFeed {
    async fn changed_issues(
        &mut self,
        pass: &mut Pass,
        floor: Timestamp,
    ) -> Result<Vec<Value>, PollError> {
        let (mut issues, since) = (Vec::new(), floor.to_string());
        for page in 1..=MAX_PAGES {
            let query = [
                ("state", "all"),
                ("since", &since),
                ("limit", "50"),
                ("page", &page.to_string()),
            ];
            let reply = self.get("/issues", &query).await?;
            issues.extend(items(self.body(&reply)?));
            if reply.next_page().is_none() {
                return Ok(issues);
            }
        }
        pass.gap = Some(format!(
            "the changed issues of {} fill more than {MAX_PAGES} pages, and the oldest were left out",
            self.name
        ));
        Ok(issues)
    }

    /// The pull request that `issue` stands for, if any, and the reviews that `entries` name.
    async fn pull_request(
        &mut self,
        issue: &Value,
        entries: &[Value],
    ) -> Result<(Option<Value>, Vec<Value>), PollError> {
        if !issue["pull_request"].is_object() {
            return Ok((None, Vec::new()));
        }
        let (path, mut reviews) = (format!("/pulls/{}", issue["number"]), Vec::new());
        for entry in entries.iter().filter(|entry| entry["type"] == "review") {
            let review = format!("{path}/reviews/{}", entry["review_id"]);
            reviews.extend(self.object(&review, &[]).await?);
        }
        Ok((self.object(&path, &[]).await?, reviews))
    }

    /// A list that Gitea gives whole if no page is named.
    async fn list(&mut self, path: &str, query: &[(&str, &str)]) -> Result<Vec<Value>, PollError> {
        Ok(items(self.object(path, query).await?.unwrap_or_default()))
    }

    /// `None` if it has been deleted.
    async fn object(
        &mut self,
        path: &str,
        query: &[(&str, &str)],
    ) -> Result<Option<Value>, PollError> {
        let reply = self.get(path, query).await?;
        let exists = reply.status != StatusCode::NOT_FOUND;
        exists.then(|| self.body(&reply)).transpose()
    }

    async fn get(&mut self, path: &str, query: &[(&str, &str)]) -> Result<HttpReply, PollError> {
        let mut url = self.url.clone();
        url.set_path(&format!("{}{path}", self.url.path()));
        url.query_pairs_mut().extend_pairs(query);
        self.http.get(&url, None).await
    }

    fn body(&self, reply: &HttpReply) -> Result<Value, PollError> {
        if reply.status.is_success() {
            return reply.json();
        }
        let fix = match reply.status.as_u16() {
            401 => "; the source's `token` is wrong or was deleted",
            403 => "; let the token read issues and repositories",
            404 => "; check `url` and that name in `poll`, and that the token may see it",
            _ => "",
        };
        let body = reply.json().unwrap_or_default();
        let said = rouse_connect::redact(body["message"].as_str().unwrap_or_default());
        let (status, said, name) = (reply.status.as_u16(), truncate(&said, 200), &self.name);
        let message = format!("Gitea answered {status} {said:?} for {name}{fix}");
        Err(reply.failure_kind().because(message))
    }
}

/// Gitea gives null for some empty lists.
fn items(list: Value) -> Vec<Value> {
    match list {
        Value::Array(items) => items,
        _ => Vec::new(),
    }
}
