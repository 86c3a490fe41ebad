//! Requests to GitHub's REST API, within its rate limits.

use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION};
use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::Timestamp;
use rouse_config::{Problem, Secret};
use rouse_net::backoff;
use rouse_text::truncate;
use url::Url;

use crate::polling::web::{HttpClient, HttpReply, LONGEST_WAIT};
use crate::polling::{FailureKind, PollError, after, between};
use crate::sources::github::Config;

const VERSION: HeaderName = HeaderName::from_static("x-github-api-version");
const REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

/// The first wait for a secondary rate limit that names no time. GitHub asks clients to double it.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(64 * 60);

/// The client for GitHub's API, which all feeds of a source share.
pub(super) struct Api {
    http: HttpClient,
    token: Secret,
    /// The quota is used up until then.
    spent_until: Timestamp,
    /// The number of consecutive rate-limit refusals.
    refusals: u32,
    /// GitHub's time at its last reply. Its timestamps are compared with this, not the local clock.
    pub now: Timestamp,
}

impl Api {
    pub(super) fn new(base: &Url, token: &Secret, config: &Config) -> Result<Self, Problem> {
        let accept = HeaderValue::from_static("application/vnd.github+json");
        let headers = HeaderMap::from_iter([
            (AUTHORIZATION, bearer(token)?),
            (ACCEPT, accept),
            (VERSION, HeaderValue::from_static("2022-11-28")),
        ]);
        Ok(Self {
            http: HttpClient::new(base.clone(), headers, config.timeout, config.max_size),
            token: token.clone(),
            spent_until: Timestamp::MIN,
            refusals: 0,
            now: Timestamp::MIN,
        })
    }

    /// Sends a GET. A rate-limit refusal is an error, and any other reply is returned.
    pub(super) async fn get(
        &mut self,
        url: &Url,
        etag: Option<&str>,
    ) -> Result<HttpReply, PollError> {
        // Reset the deadline, so that a clock that is set back causes at most one wait.
        let spent_until = std::mem::replace(&mut self.spent_until, Timestamp::MIN);
        let wait = between(Timestamp::now(), spent_until);
        if !wait.is_zero() {
            return Err(quota_spent(wait));
        }
        let reply = self.http.get(url, etag).await?;
        self.now = reply.date();
        let refill = until_refill(&reply);
        let is_limited = match reply.status.as_u16() {
            429 => true,
            403 => {
                refill.is_some()
                    || reply.retry_after().is_some()
                    || self.message(&reply).to_lowercase().contains("rate limit")
            }
            _ => false,
        };
        if !is_limited {
            self.refusals = 0;
            if let Some(wait) = refill {
                self.spent_until = after(Timestamp::now(), wait);
            }
            return Ok(reply);
        }
        let pause = backoff::delay(FIRST_PAUSE, LONGEST_PAUSE, self.refusals);
        self.refusals += 1;
        Err(match (reply.retry_after(), refill) {
            (asked, Some(wait)) => quota_spent(wait.max(asked.unwrap_or_default())),
            (asked, None) => FailureKind::Throttled(asked.unwrap_or(pause)).because(
                "GitHub's secondary rate limit asks for a pause; \
                 if that goes on, raise the source's `interval`",
            ),
        })
    }

    /// The error message in GitHub's reply, with the token redacted.
    pub(super) fn message(&self, reply: &HttpReply) -> String {
        let body = reply.json().unwrap_or_default();
        let message = body["message"].as_str().unwrap_or_default();
        let redacted = message.replace(self.token.expose().trim(), "[redacted]");
        truncate(&redacted, 200)
    }
}

/// The value of `Authorization` for a source's `token`.
pub(in crate::sources) fn bearer(token: &Secret) -> Result<HeaderValue, Problem> {
    let message = "a token cannot hold a line break or a control character";
    HeaderValue::try_from(format!("Bearer {}", token.expose().trim()))
        .map_err(|_| Problem::new(["token"], message))
}

/// The time until the rate limit resets, or `None` while some of the quota is left.
fn until_refill(reply: &HttpReply) -> Option<Duration> {
    reply.header(REMAINING).filter(|left| *left == "0")?;
    let reset = reply.header(RESET).and_then(|text| text.parse().ok());
    let wait = match reset.and_then(|second| Timestamp::from_second(second).ok()) {
        // Both times are whole seconds, and the request has to come after the reset.
        Some(reset) => between(reply.date(), reset) + Duration::from_secs(1),
        None => FIRST_PAUSE,
    };
    Some(wait.min(LONGEST_WAIT))
}

fn quota_spent(wait: Duration) -> PollError {
    FailureKind::Throttled(wait).because(
        "the token has used up its rate limit on GitHub; if that goes on, raise the source's \
         `interval`, narrow its `watch`, or give it a token of another account",
    )
}
