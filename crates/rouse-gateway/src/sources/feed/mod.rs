//! RSS, Atom and JSON Feed. The event type is in `events.toml`.
//!
//! A feed has no cursor, and its dates and order cannot be trusted. So Rouse remembers each entry.

mod document;
mod entries;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::{StatusCode, header};
use rouse_config::{ByteSize, OneOrMany, Problem, Secret};
use rouse_connect::Pool;
use rouse_ids::short_hash;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use self::entries::Entry;
use crate::event_types::{Declarations, built_in};
use crate::ingest::locator::can_date_an_event;
use crate::ingest::{HealthCheck, SourceContext, SourceKind, SourceTask};
use crate::polling::web::{HttpClient, host_of, parse_headers, parse_url};
use crate::polling::{self, FailureKind, Feed, Pass, PollError};

const INTERVAL: rouse_config::Duration = rouse_config::Duration::from_secs(15 * 60);
const ACCEPT: &str = "application/atom+xml, application/rss+xml, application/feed+json, */*;q=0.8";

/// The reply's `ETag` and `Last-Modified`. It is missing until the first fetch has worked.
const VALIDATORS: &str = "validators";
/// For each entry, the day on which the feed last had it, and its likeness.
const SEEN: &str = "seen/";
/// How many entries are remembered besides those that the feed has.
const REMEMBERED: usize = 10_000;

/// Events come from the new entries of an RSS, Atom or JSON feed.
#[derive(Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The feed's address, or a list of them. Rouse treats each path and query as a secret.
    #[schemars(with = "OneOrMany<rouse_config::schema::Url>")]
    url: OneOrMany<Secret>,
    /// The time between fetches.
    #[schemars(extend("default" = INTERVAL))]
    interval: Option<rouse_config::Duration>,
    /// Rouse sends these headers with each request, and then follows no redirect to another site.
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
    /// How long one reply may take.
    #[schemars(extend("default" = polling::web::DEFAULT_TIMEOUT))]
    timeout: Option<rouse_config::Duration>,
    /// The largest reply that Rouse reads.
    #[schemars(extend("default" = polling::web::DEFAULT_MAX_SIZE))]
    max_size: Option<ByteSize>,
}

impl Config {
    fn feeds(&self) -> Result<Vec<WebFeed>, Problem> {
        let (headers, mut feeds) = (parse_headers(&self.headers, ACCEPT)?, Vec::<WebFeed>::new());
        for url in self.url.as_slice() {
            let url = parse_url(url, "https://example.com/feed.xml")?;
            let mut http =
                HttpClient::new(url.clone(), headers.clone(), self.timeout, self.max_size);
            http.leaves_origin = self.headers.is_empty() && url.username().is_empty();
            let feed = WebFeed {
                url,
                http,
                interval: self.interval.unwrap_or(INTERVAL).get(),
            };
            if feeds
                .iter()
                .all(|other| other.identity() != feed.identity())
            {
                feeds.push(feed);
            }
        }
        match feeds.is_empty() {
            true => Err(Problem::new(["url"], "name at least one feed")),
            false => Ok(feeds),
        }
    }
}

impl SourceKind for Config {
    fn check(&self) -> Result<(), Problem> {
        self.feeds().map(drop)
    }

    fn declarations(&self, source: &str) -> Result<Declarations, Problem> {
        built_in(source, include_str!("events.toml"))
    }

    fn activity(&self) -> Option<String> {
        let what = match &self.feeds().ok()?[..] {
            [only] => only.name(),
            several => format!("{} feeds", several.len()),
        };
        Some(format!(
            "polls {what} every {}",
            self.interval.unwrap_or(INTERVAL)
        ))
    }

    fn task(self: Arc<Self>, context: SourceContext) -> Option<SourceTask> {
        Some(polling::task(context, self.feeds().ok()?))
    }

    fn health_check(self: Arc<Self>, _pool: &Pool) -> Option<HealthCheck> {
        Some(polling::health_check(self.feeds().ok()?))
    }
}

struct WebFeed {
    url: Url,
    http: HttpClient,
    interval: Duration,
}

impl WebFeed {
    fn compare(&self, pass: &mut Pass, entries: Vec<Entry>, is_first: bool) {
        let mut seen = BTreeMap::from_iter(pass.recall_all::<(i64, Option<String>)>(SEEN));
        let key_of = |entry: &Entry| format!("{SEEN}{}", entry.key);
        let has_known_id = entries
            .iter()
            .any(|entry| seen.contains_key(&key_of(entry)));
        // If no id is known, the site may have given its old entries new ones.
        let likenesses = seen
            .values()
            .filter(|_| !has_known_id)
            .filter_map(|(_, it)| it.clone());
        let likenesses = std::collections::HashSet::<String>::from_iter(likenesses);
        let is_alike = |entry: &Entry| {
            entry
                .likeness
                .as_ref()
                .is_some_and(|it| likenesses.contains(it))
        };
        if entries.len() > 1 && !seen.is_empty() && !has_known_id && !entries.iter().any(is_alike) {
            pass.gap = Some(format!(
                "all {} entries of {} are new, so others may have come and gone; shorten its `interval`",
                entries.len(),
                self.name()
            ));
        }
        let (today, feed) = (
            pass.now.as_second() / 86_400,
            short_hash(self.identity().to_string()),
        );
        // Feeds mostly have their newest entry first.
        for entry in entries.into_iter().rev() {
            let key = key_of(&entry);
            let is_new = pass.recall::<Value>(&key).is_none() && !is_first && !is_alike(&entry);
            pass.remember(&key, &(today, &entry.likeness));
            seen.remove(&key);
            if is_new {
                let at = entry
                    .published
                    .filter(can_date_an_event)
                    .map_or(pass.now, |it| it.min(pass.now));
                pass.emit(
                    "added",
                    format!("{}:{}", &feed[..8], entry.key),
                    at,
                    entry.body,
                );
            }
        }
        let mut gone = Vec::from_iter(seen.into_iter().map(|(key, (day, _))| (day, key)));
        gone.sort_unstable();
        for (_, key) in gone.iter().rev().skip(REMEMBERED) {
            pass.forget(key);
        }
    }
}

impl Feed for WebFeed {
    fn name(&self) -> String {
        host_of(&self.url).to_owned()
    }

    fn identity(&self) -> Value {
        let mut url = self.url.clone();
        let _ = url.set_password(None);
        json!(url)
    }

    fn interval(&self) -> Duration {
        self.interval
    }

    async fn pass(&mut self, pass: &mut Pass) -> Result<(), PollError> {
        let validators = pass.recall::<[Option<String>; 2]>(VALIDATORS);
        let names = [header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE].into_iter();
        let conditions = names.zip(validators.iter().flatten());
        let conditions =
            Vec::from_iter(conditions.filter_map(|(name, value)| Some((name, value.as_deref()?))));
        let reply = self.http.get_undecoded(&self.url, &conditions).await?;
        if reply.status == StatusCode::NOT_MODIFIED && !conditions.is_empty() {
            return Ok(());
        }
        if !reply.status.is_success() {
            let message = format!(
                "{} answered {}; check the source's `url`",
                self.name(),
                reply.status
            );
            return Err(reply.failure_kind().because(message));
        }
        // A date has whole seconds, so it would hide a change within the second of this reply.
        let is_over = |date: &&str| {
            rouse_net::http_date(date).is_some_and(|it| it.as_second() < reply.date().as_second())
        };
        let latest = [
            reply.etag(),
            reply
                .header(header::LAST_MODIFIED)
                .filter(is_over)
                .map(str::to_owned),
        ];
        let entries = tokio::task::spawn_blocking(move || entries::read(&reply)).await;
        let (entries, unreadable) = entries
            .unwrap_or_else(|_| Err("the parser failed".into()))
            .map_err(|cause| {
                FailureKind::Transient.because(format!(
                "the reply of {} is no RSS, Atom or JSON feed ({cause}); `url` must be the feed's \
                 own address, and not its site's",
                self.name()
            ))
            })?;
        if unreadable > 0 {
            let name = self.name();
            pass.pass_over(format!(
                "{unreadable} of the entries of {name} cannot be read"
            ));
        }
        self.compare(pass, entries, validators.is_none());
        pass.remember(VALIDATORS, &latest);
        Ok(())
    }
}
