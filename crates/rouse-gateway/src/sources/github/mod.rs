//! GitHub, by its webhooks or by polling. The event types are in `events.toml`.

pub mod latest;
mod poll;
mod signature;
#[cfg(test)]
mod tests;
pub(super) mod trust;

use std::num::NonZeroUsize;
use std::sync::Arc;

use http::HeaderMap;
use rouse_auth::secure_url;
use rouse_config::{ByteSize, Duration, OneOrMany, Problem, Secret};
use rouse_connect::Pool;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use self::poll::Topic;
pub(super) use self::poll::{bearer, repositories, time};
use crate::event_types::{Declarations, built_in};
use crate::ingest::signature::{Scheme, require_secret};
use crate::ingest::{
    HealthCheck, RawEvent, SourceContext, SourceKind, SourceTask, Webhook, WebhookOutcome,
    WebhookRequest,
};
use crate::polling::{self, DEFAULT_INTERVAL};
use crate::requests::{Cause, Rejection};

pub(super) const EVENTS: &str = include_str!("events.toml");

/// How a source reaches GitHub or Gitea. Checkouts and pull requests use the same account.
pub struct Account {
    pub api_url: Url,
    pub token: Option<Secret>,
    /// The time between polls.
    pub interval: std::time::Duration,
}

/// Events come from GitHub by webhook (`secret`), by polling (`poll`), or both.
#[derive(Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The webhook's secret. To replace it, give a list: any of them is accepted.
    secret: Option<OneOrMany<Secret>>,
    /// The repositories to poll, as `owner/name`.
    #[serde(default)]
    poll: OneOrMany<String>,
    /// A personal access token, or the output of `gh auth token`. Polling needs it, and so do
    /// pull requests and the checkout of a private repository.
    token: Option<Secret>,
    /// What to poll. The default is everything.
    watch: Option<OneOrMany<Topic>>,
    /// The time between polls.
    #[schemars(extend("default" = DEFAULT_INTERVAL))]
    interval: Option<Duration>,
    /// The address of the API. For GitHub Enterprise Server, it is `https://HOST/api/v3`.
    #[schemars(with = "Option<rouse_config::schema::Url>", extend("default" = poll::API_URL))]
    api_url: Option<String>,
    /// The most pages of 100 items that one poll reads of a list. Older changes become a gap.
    #[schemars(extend("default" = poll::MAX_PAGES))]
    max_pages: Option<NonZeroUsize>,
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
            token: self.token.clone(),
            interval: self.interval().get(),
        })
    }

    fn api_url(&self) -> Result<Url, Problem> {
        secure_url(self.api_url.as_deref().unwrap_or(poll::API_URL)).map_err(|_| {
            let message = r#"expected an address like "https://github.example.com/api/v3", with no password in it; only a loopback address may use http://"#;
            Problem::new(["api_url"], message)
        })
    }

    fn polls(&self) -> bool {
        !self.poll.as_slice().is_empty()
    }

    fn interval(&self) -> Duration {
        self.interval.unwrap_or(DEFAULT_INTERVAL)
    }

    fn topics(&self) -> impl Iterator<Item = Topic> {
        let is_watched =
            |topic: &Topic| (self.watch.as_ref()).is_none_or(|all| all.as_slice().contains(topic));
        Topic::ALL.into_iter().filter(is_watched)
    }

    fn polling_finds(&self, event: &str, action: &str) -> bool {
        self.topics().any(|topic| topic.finds(event, action))
    }

    /// Whether polling also finds this event. It would get another id, and so be stored twice.
    fn is_also_polled(&self, event: &str, body: &Value) -> bool {
        let [repository, action] = [&body["repository"]["full_name"], &body["action"]]
            .map(|text| text.as_str().unwrap_or_default());
        let is_unseen_edit = matches!((event, action), ("issues" | "pull_request", "edited"))
            && body["changes"]["title"].is_null();
        let is_tag = (body["ref"].as_str()).is_some_and(|name| name.starts_with("refs/tags/"));
        (self.poll.as_slice().iter()).any(|polled| polled.eq_ignore_ascii_case(repository))
            && self.polling_finds(event, action)
            && !is_unseen_edit
            && !is_tag
    }
}

impl SourceKind for Config {
    fn check(&self) -> Result<(), Problem> {
        if self.polls() {
            poll::feeds(self)?;
        } else if let (Some(token), Some(_)) = (&self.token, &self.secret) {
            bearer(token)?;
            self.api_url()?;
        } else if self.token.is_some() {
            let message = r#"goes with `poll`, which names the repositories: poll = ["acme/api"]"#;
            return Err(Problem::new(["token"], message));
        }
        match &self.secret {
            Some(secrets) => require_secret(secrets.as_slice()),
            None if self.polls() => Ok(()),
            None => Err(Problem::new(
                [""; 0],
                "needs `secret` for GitHub's webhooks, or `poll` and `token` to do without them",
            )),
        }
    }

    /// Without a webhook, only the types that polling finds, so that no subscriber waits in vain.
    fn declarations(&self, source: &str) -> Result<Declarations, Problem> {
        let mut declarations = built_in(source, EVENTS)?;
        if self.secret.is_none() {
            declarations.retain(|name, _| {
                let name = &name[source.len() + 1..];
                let (event, action) = name.split_once('.').unwrap_or((name, ""));
                self.polling_finds(event, action)
            });
        }
        Ok(declarations)
    }

    fn webhook(&self) -> Option<&dyn Webhook> {
        self.secret.is_some().then_some(self)
    }

    fn activity(&self) -> Option<String> {
        describe_polling(self.poll.as_slice(), self.interval())
    }

    fn task(self: Arc<Self>, context: SourceContext) -> Option<SourceTask> {
        Some(polling::task(context, poll::feeds(&self).ok()?))
    }

    fn health_check(self: Arc<Self>, _pool: &Pool) -> Option<HealthCheck> {
        Some(polling::health_check(poll::feeds(&self).ok()?))
    }
}

impl Webhook for Config {
    fn sender(&self) -> &str {
        "GitHub"
    }

    fn tries_again(&self) -> bool {
        false
    }

    fn screen(&self, headers: &HeaderMap) -> Result<(), Rejection> {
        self.check_headers(headers)
    }

    fn open(&self, request: &WebhookRequest<'_>) -> Result<WebhookOutcome, Rejection> {
        let secrets = self.secret.as_ref().map_or(&[][..], OneOrMany::as_slice);
        self.verify(request, secrets)?;
        let event = request.header("x-github-event").ok_or_else(|| {
            Cause::Invalid.because("there is no X-GitHub-Event header, which names the event")
        })?;
        if event == "ping" {
            return Ok(WebhookOutcome::Ignored {
                reason: "ping",
                message: "the secret is right, and Rouse is listening".into(),
            });
        }
        // An error is safe here: GitHub never disables a webhook, and shows the error to its owner.
        let mut body = request.json_object().map_err(|reason| {
            Cause::Invalid.because(format!(
                "the body must be a JSON object, or a form with one in `payload`, but is {reason}"
            ))
        })?;
        if self.is_also_polled(event, &body.value) {
            return Ok(WebhookOutcome::Ignored {
                reason: "polled",
                message: "this repository is in the source's `poll`, which brings this event"
                    .into(),
            });
        }
        trust::mark(&mut body.value);
        let name = name(request.source, event, &body.value, |name| {
            request.declares(name)
        });
        let id = request.header("x-github-delivery").unwrap_or_default();
        Ok(RawEvent::new(name, body).id(id).into())
    }
}

pub(super) fn describe_polling(repositories: &[String], interval: Duration) -> Option<String> {
    let what = match repositories {
        [] => return None,
        few @ ([_] | [_, _] | [_, _, _]) => few.join(", "),
        many => format!("{} repositories", many.len()),
    };
    Some(format!("polls {what} every {interval}"))
}

/// The full name for a body of GitHub's `event`.
fn name(source: &str, event: &str, body: &Value, declares: impl Fn(&str) -> bool) -> String {
    // Older GitHub Enterprise servers send deployments with no action.
    let action = body["action"].as_str();
    let full = format!("{source}.{event}.{}", action.unwrap_or("created"));
    match action.is_some() || declares(&full) {
        true => full,
        false => format!("{source}.{event}"),
    }
}
