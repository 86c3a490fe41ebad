//! A provider's request, and what a source makes of it.

use std::fmt::Display;

use http::request::Parts;
use http::{HeaderMap, HeaderName, StatusCode};
use jiff::Timestamp;
use serde_json::Value;

use super::event::{JsonBody, RawEvent};
use super::form::{self, PAYLOAD};
use crate::event_types::Catalog;
use crate::formats::json;
use crate::requests::Rejection;

/// A source that a provider calls. It does no I/O.
pub trait Webhook: Send + Sync {
    /// The provider's name, for people.
    fn sender(&self) -> &str;

    /// The status of the reply once the request's events are on disk.
    fn stored_status(&self) -> StatusCode {
        StatusCode::ACCEPTED
    }

    /// Whether the provider retries a request that got 503.
    fn tries_again(&self) -> bool {
        true
    }

    /// Whether two of its events may have one id, so that only their data tells them apart.
    fn may_reuse_ids(&self) -> bool {
        false
    }

    /// Fails for a request that cannot be authentic, before its body takes up any memory.
    fn screen(&self, _headers: &HeaderMap) -> Result<(), Rejection> {
        Ok(())
    }

    /// The reply to a GET or HEAD with which a provider checks this URL. `None` for other requests.
    fn answer_check(&self, _request: &Parts) -> Result<Option<String>, Rejection> {
        Ok(None)
    }

    /// The headers of the reply to an OPTIONS request with which a provider asks for consent.
    fn answer_options(&self, _request: &Parts) -> Result<Option<HeaderMap>, Rejection> {
        Ok(None)
    }

    /// Verifies the request, and only then reads it.
    fn open(&self, request: &WebhookRequest<'_>) -> Result<WebhookOutcome, Rejection>;
}

/// A request to `/ingest/{source}`, not yet verified.
pub struct WebhookRequest<'a> {
    pub source: &'a str,
    pub headers: &'a HeaderMap,
    /// What follows the `?` of the URL.
    pub query: &'a str,
    /// The body, decompressed if necessary.
    pub body: &'a [u8],
    /// The original body, if it was compressed. Some senders sign this, and others `body`.
    pub compressed: Option<&'a [u8]>,
    /// `body` in UTF-8.
    pub text: &'a [u8],
    pub now: Timestamp,
    /// The public URL of this route, if `public_url` is set.
    pub public_url: Option<&'a str>,
    pub catalog: &'a Catalog,
    /// The most events that one body may hold.
    pub max_events: usize,
}

impl WebhookRequest<'_> {
    /// Whether this source has an event type of exactly this name.
    pub fn declares(&self, name: &str) -> bool {
        self.catalog.declares(self.source, name)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        header(self.headers, name)
    }

    /// Reads the body as JSON, or as a form with JSON in `payload`. The error holds nothing of it.
    pub fn json(&self) -> Result<JsonBody, String> {
        let Some(fields) = form::multipart(self) else {
            return parse(self.text);
        };
        let payload = fields.iter().find(|(name, _)| name == PAYLOAD);
        parse(&payload.ok_or("a form with no `payload`")?.1)
    }

    /// As [`json`](Self::json), and fails for anything but an object.
    pub fn json_object(&self) -> Result<JsonBody, String> {
        let body = self.json()?;
        match &body.value {
            Value::Object(_) => Ok(body),
            other => Err(json::type_name(other).to_owned()),
        }
    }
}

/// The value of a header, if it is text and not empty.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let text = headers.get(name)?.to_str().ok()?;
    Some(text).filter(|text| !text.is_empty())
}

/// Reads JSON, or a form with JSON in `payload`. It goes by the signed bytes rather than by
/// Content-Type, which relays get wrong. The error holds nothing of the body.
fn parse(bytes: &[u8]) -> Result<JsonBody, String> {
    let bytes = json::without_bom(bytes);
    let form = match bytes.trim_ascii_start() {
        [b'{' | b'[', ..] => None,
        _ => form_urlencoded::parse(bytes).find(|(key, _)| key == PAYLOAD),
    };
    json::parse_repairing(form.as_ref().map_or(bytes, |(_, json)| json.as_bytes()))
        .map(|(value, mended)| JsonBody { value, mended })
}

/// The result of reading an authentic request. Every variant is answered with a 2xx.
pub enum WebhookOutcome {
    Event(Box<RawEvent>),
    /// The request is meant to make no event. `reason` is for counters, `message` for people.
    Ignored {
        reason: &'static str,
        message: String,
    },
    /// No event can be made of the request. This is reported to the owner, since an error could
    /// make the provider disable the webhook. `field` must not come from the request.
    Unfit {
        field: Option<String>,
        message: String,
    },
    /// The provider says that it has left events out, for this reason.
    Gap(String),
    /// The provider asks for this answer.
    Reply(Value),
    /// The provider asks for an empty answer with this header.
    Header(HeaderName, String),
    /// Several outcomes, each handled separately. Their events are stored together.
    Batch(Vec<WebhookOutcome>),
}

impl WebhookOutcome {
    /// The body is not a JSON object. `found` says what it is instead.
    pub(crate) fn unreadable(found: &str) -> Self {
        Self::Unfit {
            field: None,
            message: format!("an event must be a JSON object, but this is {found}"),
        }
    }

    /// There is nothing at `location`, which should `purpose`: "name the event", for example.
    pub(crate) fn nothing_at(location: impl Display, purpose: &str) -> Self {
        Self::Unfit {
            field: Some(location.to_string()),
            message: format!("there is nothing at {location}, which should {purpose}"),
        }
    }
}

impl From<RawEvent> for WebhookOutcome {
    fn from(event: RawEvent) -> Self {
        Self::Event(Box::new(event))
    }
}
