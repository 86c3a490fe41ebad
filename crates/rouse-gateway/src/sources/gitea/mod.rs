//! Gitea, by polling. Its events have the names and fields of GitHub's.
//!
//! Gitea's webhooks say neither which label was added nor whether an author belongs to the
//! repository, so this source takes none.

mod feed;
mod timeline;

use std::sync::Arc;

use rouse_auth::secure_url;
use rouse_config::{ByteSize, Duration, OneOrMany, Problem, Secret};
use rouse_connect::Pool;
use serde::Deserialize;
use url::Url;

use super::github::{Account, EVENTS, describe_polling};
use crate::event_types::{Declarations, built_in};
use crate::ingest::{HealthCheck, SourceContext, SourceKind, SourceTask};
use crate::polling::{self, DEFAULT_INTERVAL};

/// Rouse polls the issues and pull requests of repositories on a Gitea server.
#[derive(Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The server's address, such as `https://git.example.com`.
    #[schemars(with = "rouse_config::schema::Url")]
    url: String,
    /// The repositories to poll, as `owner/name`.
    poll: OneOrMany<String>,
    /// An access token. It must read issues and repositories, and write them for pull requests.
    token: Secret,
    /// The time between polls.
    #[schemars(extend("default" = DEFAULT_INTERVAL))]
    interval: Option<Duration>,
    /// How long one reply may take.
    #[schemars(extend("default" = polling::web::DEFAULT_TIMEOUT))]
    timeout: Option<Duration>,
    /// The largest reply that Rouse reads.
    #[schemars(extend("default" = polling::web::DEFAULT_MAX_SIZE))]
    max_size: Option<ByteSize>,
}

impl Config {
    /// What a checkout or a pull request needs of this source. `None` if its address is invalid.
    pub fn account(&self) -> Option<Account> {
        Some(Account {
            api_url: self.api_url().ok()?,
            token: Some(self.token.clone()),
            interval: self.interval().get(),
        })
    }

    fn api_url(&self) -> Result<Url, Problem> {
        let mut url = secure_url(&self.url).map_err(|reason| Problem::new(["url"], reason))?;
        let root = url.path().trim_end_matches('/').trim_end_matches("/api/v1");
        url.set_path(&format!("{root}/api/v1"));
        Ok(url)
    }

    fn interval(&self) -> Duration {
        self.interval.unwrap_or(DEFAULT_INTERVAL)
    }
}

impl SourceKind for Config {
    fn check(&self) -> Result<(), Problem> {
        if feed::feeds(self)?.is_empty() {
            return Err(Problem::new(["poll"], r#"name a repository: "acme/api""#));
        }
        Ok(())
    }

    fn declarations(&self, source: &str) -> Result<Declarations, Problem> {
        let mut declarations = built_in(source, &EVENTS.replace("GitHub", "Gitea"))?;
        declarations.retain(|name, _| timeline::NAMES.contains(&&name[source.len() + 1..]));
        Ok(declarations)
    }

    fn activity(&self) -> Option<String> {
        describe_polling(self.poll.as_slice(), self.interval())
    }

    fn task(self: Arc<Self>, context: SourceContext) -> Option<SourceTask> {
        Some(polling::task(context, feed::feeds(&self).ok()?))
    }

    fn health_check(self: Arc<Self>, _pool: &Pool) -> Option<HealthCheck> {
        Some(polling::health_check(feed::feeds(&self).ok()?))
    }
}
