//! Posting JSON to an address that may be a secret.

use std::time::Duration;

use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use reqwest::{Client, RequestBuilder};
use rouse_config::Secret;
use rouse_connect::Redactor;
use rouse_net::{client_for, failure_cause};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;
use url::{Position, Url};

use super::{
    DestinationContext, Progress, SendError, SendErrorKind,
    outcome::{SendResult, Sent, excerpt},
};

/// The most bytes of a reply that are read. Some services echo the whole message.
const LONGEST_REPLY: usize = 256 << 10;

/// The same for a bot, whose replies hold pages of messages.
const LONGEST_PAGE: usize = 16 << 20;
/// How long a bot's request may take, which must be longer than a long poll.
const BOT_TIMEOUT: Duration = Duration::from_secs(60);
/// Bounds on a wait that a service asks for, so that a bad value causes no busy loop or stall.
const SHORTEST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

/// The wait after a 429 that does not say how long to wait.
const USUAL_WAIT: Duration = Duration::from_secs(5);

/// An HTTP URL that may itself be the credential. For that reason it has no `Debug` or `Display`.
#[derive(Deserialize)]
#[serde(try_from = "Secret")]
pub(super) struct SecretUrl(Url);

rouse_config::schema!(SecretUrl = rouse_config::schema::Url);

impl SecretUrl {
    pub(super) fn expose(&self) -> Url {
        self.0.clone()
    }
}

impl TryFrom<Secret> for SecretUrl {
    type Error = &'static str;

    fn try_from(text: Secret) -> Result<Self, Self::Error> {
        Url::parse(text.expose())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .map(Self)
            .ok_or("`url` must be a whole address, starting with https:// or http://")
    }
}

/// The host of `url`, with its port. The rest of a URL may be a credential.
pub(crate) fn host_and_port(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

/// An address to post to, and the secrets that its replies must not show.
pub(super) struct Endpoint<'a> {
    pub(super) url: Url,
    timeout: Duration,
    longest_reply: usize,
    secrets: Redactor,
    client: &'a OnceCell<Client>,
}

/// A service's reply to a post.
pub(super) struct Reply {
    pub(super) status: StatusCode,
    /// Null if the body is no JSON.
    pub(super) json: Value,
    headers: HeaderMap,
    /// The start of the body. Hiding the secrets in it is costly, so only a failure does that.
    said: String,
    secrets: Redactor,
}

impl<'a> Endpoint<'a> {
    pub(super) fn new(url: Url, context: &'a DestinationContext) -> Self {
        Self::with(
            url,
            context.limits.result_timeout,
            LONGEST_REPLY,
            &context.client,
        )
    }

    /// For a bot's requests that deliver nothing.
    pub(super) fn of_bot(url: Url, client: &'a OnceCell<Client>) -> Self {
        Self::with(url, BOT_TIMEOUT, LONGEST_PAGE, client)
    }

    fn with(
        url: Url,
        timeout: Duration,
        longest_reply: usize,
        client: &'a OnceCell<Client>,
    ) -> Self {
        let mut endpoint = Self {
            url: url.clone(),
            timeout,
            longest_reply,
            secrets: Redactor::default(),
            client,
        };
        let query = url.query().unwrap_or_default();
        for part in [url.path(), query, url.username()] {
            endpoint.hide(part);
        }
        endpoint.hide(url.password().unwrap_or_default());
        endpoint
    }

    /// Keeps a secret out of errors. A server may echo it re-encoded, so its pieces are hidden too.
    pub(super) fn hide(&mut self, secret: &str) {
        let pieces = secret.split(|c: char| !c.is_alphanumeric() && !matches!(c, '-' | '_'));
        (pieces.chain([secret])).for_each(|piece| self.secrets.add(piece));
    }

    pub(super) async fn post(
        &self,
        body: String,
        finish: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Reply, SendError> {
        let client = self.client.get_or_try_init(async || self.connect()).await;
        let client = client.map_err(|error| self.explain(error))?;
        let request = client.post(self.url.clone()).body(body);
        let request = finish(request.header(CONTENT_TYPE, "application/json"));
        let mut response = request.send().await.map_err(|error| self.explain(error))?;
        let mut body = Vec::new();
        // The status already gives the outcome, so a truncated body is not a failure.
        while body.len() < self.longest_reply
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk);
        }
        let start = &body[..body.len().min(LONGEST_REPLY)];
        Ok(Reply {
            status: response.status(),
            json: serde_json::from_slice(&body).unwrap_or_default(),
            headers: std::mem::take(response.headers_mut()),
            said: String::from_utf8_lossy(start).into(),
            secrets: self.secrets.clone(),
        })
    }

    fn connect(&self) -> reqwest::Result<Client> {
        client_for(&self.url)
            .connect_timeout(self.timeout / 2)
            .timeout(self.timeout)
            .build()
    }

    fn explain(&self, error: reqwest::Error) -> SendError {
        let (was_not_sent, is_timeout) =
            (error.is_connect() || error.is_builder(), error.is_timeout());
        let cause = self.secrets.text(&failure_cause(error));
        if was_not_sent {
            SendErrorKind::Down.because(format!("cannot connect: {cause}"))
        } else if is_timeout {
            let limit = rouse_config::Duration::from(self.timeout);
            let is_delivery = self.longest_reply == LONGEST_REPLY;
            let key = if is_delivery {
                " (`limits.result_timeout`)"
            } else {
                ""
            };
            SendErrorKind::Unclear.because(format!("no reply within {limit}{key}"))
        } else {
            SendErrorKind::Unclear.because(format!("no reply: {cause}"))
        }
    }
}

impl Reply {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// What the status means unless a service has its own rule. `None` is success.
    pub(super) fn usual_error(&self) -> Option<SendErrorKind> {
        match self.status.as_u16() {
            200..300 => None,
            429 => Some(SendErrorKind::Throttled),
            300..400 | 401 | 403 | 404 | 405 | 410 => Some(SendErrorKind::Broken),
            407 | 408 | 425 | 503 => Some(SendErrorKind::Down),
            400..500 => Some(SendErrorKind::Refused),
            _ => Some(SendErrorKind::Unclear),
        }
    }

    /// `pace` is the service's ordinary pause. `asked` is a wait that the reply's body asks for.
    pub(super) fn outcome(
        &self,
        kind: Option<SendErrorKind>,
        pace: Duration,
        asked: Option<Duration>,
    ) -> SendResult {
        let Some(kind) = kind else {
            let (progress, pause) = (Progress::Done, pace);
            return Ok(Sent {
                progress,
                pause,
                posted: None,
            });
        };
        let wait = asked.or_else(|| self.retry_after());
        let wait = wait.or((kind == SendErrorKind::Throttled).then_some(USUAL_WAIT));
        let cause = match &*excerpt(&self.secrets.text(&self.said)) {
            "" => format!("it answered {}", self.status),
            said => format!("it answered {}: {said}", self.status),
        };
        Err(SendError {
            pause: pace.max(wait.unwrap_or_default()),
            ..kind.because(cause)
        })
    }

    fn retry_after(&self) -> Option<Duration> {
        let wait = rouse_net::retry_after(self.header("retry-after")?, jiff::Timestamp::now())?;
        Some(wait.clamp(SHORTEST_WAIT, LONGEST_WAIT))
    }
}

/// Converts a wait that a service asks for, and clamps it to the allowed range.
pub(super) fn seconds(seconds: Option<f64>) -> Option<Duration> {
    let wait = Duration::try_from_secs_f64(seconds?).ok()?;
    Some(wait.clamp(SHORTEST_WAIT, LONGEST_WAIT))
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::destinations) fn reply(
        status: u16,
        headers: &[(&'static str, &str)],
        json: Value,
    ) -> Reply {
        let header =
            |&(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        Reply {
            status: StatusCode::from_u16(status).unwrap(),
            headers: headers.iter().map(header).collect(),
            said: json.to_string(),
            secrets: Redactor::default(),
            json,
        }
    }

    /// An attempt's kind of error, and its pause in milliseconds.
    pub(in crate::destinations) fn summary(result: SendResult) -> (Option<SendErrorKind>, u128) {
        match result {
            Ok(sent) => (None, sent.pause.as_millis()),
            Err(error) => (Some(error.kind), error.pause.as_millis()),
        }
    }

    #[test]
    fn retry_after_is_obeyed_within_reason() {
        for (header, pause) in [
            ("30", Duration::from_secs(30)),
            ("0", SHORTEST_WAIT),
            ("99999999999", LONGEST_WAIT),
            ("Fri, 01 Jan 2100 00:00:00 GMT", LONGEST_WAIT),
            ("Thu, 01 Jan 2015 00:00:00 GMT", SHORTEST_WAIT),
            ("-1", USUAL_WAIT),
            ("NaN", USUAL_WAIT),
            ("soon", USUAL_WAIT),
        ] {
            let reply = reply(429, &[("retry-after", header)], Value::Null);
            let attempt = reply.outcome(reply.usual_error(), Duration::ZERO, None);
            let expected = (Some(SendErrorKind::Throttled), pause.as_millis());
            assert_eq!(summary(attempt), expected, "{header}");
        }
    }
}
