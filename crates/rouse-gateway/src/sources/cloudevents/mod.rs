//! CloudEvents 1.0 over HTTP: in headers, as one JSON object, or as a batch.
//!
//! Each form is turned into the JSON one, so a declaration reads them all alike.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, header};
use percent_encoding::percent_decode;
use rouse_config::{OneOrMany, Problem, Secret};
use rouse_ids::short_hash;
use serde::Deserialize;
use serde_json::{Value, json};

use super::webhook::token::SharedToken;
use crate::formats::{encoding, json, time};
use crate::ingest::locator::{can_date_an_event, name_part};
use crate::ingest::signature::require_secret;
use crate::ingest::{JsonBody, RawEvent, SourceKind, Webhook, WebhookOutcome, WebhookRequest};
use crate::requests::{Cause, Rejection};

/// Bounds the values in a `data_base64`, which the check of the whole body cannot see.
const DECODED_LIMIT: u64 = 4 << 20;

/// Events come from any sender of CloudEvents over HTTP.
#[derive(Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The sender's bearer token, or the `access_token` in its URL. To replace it, give a list.
    secret: OneOrMany<Secret>,
}

impl Config {
    fn authenticate(&self, headers: &HeaderMap, query: &str) -> Result<(), Rejection> {
        let token = match query.contains("access_token=") {
            true => SharedToken::in_query("access_token"),
            false => SharedToken::bearer(),
        };
        token.verify(headers, query, self.secret.as_slice())
    }
}

impl SourceKind for Config {
    fn check(&self) -> Result<(), Problem> {
        require_secret(self.secret.as_slice())?;
        SharedToken::bearer().check(self.secret.as_slice())
    }

    fn webhook(&self) -> Option<&dyn Webhook> {
        Some(self)
    }
}

impl Webhook for Config {
    fn sender(&self) -> &str {
        "CloudEvents"
    }

    /// The reply lets the sender post without limit, so only the holder of the secret gets it.
    fn answer_options(&self, request: &Parts) -> Result<Option<HeaderMap>, Rejection> {
        let Some(origin) = request.headers.get("webhook-request-origin") else {
            return Ok(None);
        };
        self.authenticate(&request.headers, request.uri.query().unwrap_or_default())?;
        let mut reply = HeaderMap::new();
        reply.insert("webhook-allowed-origin", origin.clone());
        reply.insert("webhook-allowed-rate", HeaderValue::from_static("*"));
        reply.insert(header::ALLOW, HeaderValue::from_static("POST"));
        Ok(Some(reply))
    }

    fn open(&self, request: &WebhookRequest<'_>) -> Result<WebhookOutcome, Rejection> {
        self.authenticate(request.headers, request.query)?;
        let kind = encoding::media_type(request.headers);
        let is_structured =
            kind.is_some_and(|it| it.essence_str().starts_with("application/cloudevents"));
        let body = match !is_structured && request.headers.contains_key("ce-specversion") {
            true => Ok(from_headers(request)),
            false => request.json(),
        };
        let JsonBody { value, mended } = match body {
            Ok(body) => body,
            Err(reason) => return Ok(WebhookOutcome::unreadable(&reason)),
        };
        let events = match value {
            Value::Array(events) => events,
            one => vec![one],
        };
        if events.len() > request.max_events {
            return Err(Cause::TooLarge.because(format!(
                "{} events are more than limits.publish_batch ({}): raise that limit",
                events.len(),
                request.max_events
            )));
        }
        let read = |value| read(request.source, JsonBody { value, mended });
        Ok(WebhookOutcome::Batch(
            events.into_iter().map(read).collect(),
        ))
    }
}

/// The binary form has the attributes in `ce-` headers, and the data in the body.
fn from_headers(request: &WebhookRequest<'_>) -> JsonBody {
    let mut body = JsonBody::from(json!({}));
    for (name, value) in request.headers {
        if let Some(attribute) = name.as_str().strip_prefix("ce-") {
            body.value[attribute] = percent_decode(value.as_bytes()).decode_utf8_lossy().into();
        }
    }
    let kind = request.header("content-type");
    body.value["datacontenttype"] = kind.into();
    let parsed = is_json(kind).then(|| json::parse_repairing(json::without_bom(request.text)));
    match (parsed, str::from_utf8(request.text)) {
        (_, Ok("")) => {}
        (Some(Ok((data, mended))), _) => (body.value["data"], body.mended) = (data, mended),
        (_, Ok(text)) => body.value["data"] = text.into(),
        (_, Err(_)) => body.value["data_base64"] = BASE64_STANDARD.encode(request.body).into(),
    }
    body
}

fn is_json(content_type: Option<&str>) -> bool {
    content_type.is_none_or(|kind| kind.to_ascii_lowercase().contains("json"))
}

fn read(source: &str, mut body: JsonBody) -> WebhookOutcome {
    let attribute = |name: &str| body.value[name].as_str().filter(|text| !text.is_empty());
    let (Some(kind), Some(origin), Some(id)) =
        (attribute("type"), attribute("source"), attribute("id"))
    else {
        return WebhookOutcome::Unfit {
            field: None,
            message: "a CloudEvent needs `type`, `source` and `id`, each as text".into(),
        };
    };
    // An id is unique only within the event's own `source`.
    let (name, id) = (
        format!("{source}.{}", name_part(kind)),
        format!("{}:{id}", short_hash(origin)),
    );
    // Some SDKs encode even JSON, if they were given it as bytes.
    let encoded = attribute("data_base64").filter(|_| is_json(attribute("datacontenttype")));
    let decoded = encoded.and_then(|text| BASE64_STANDARD.decode(text).ok());
    let decoded = decoded.filter(|bytes| json::check_ingested(bytes, DECODED_LIMIT).is_ok());
    if let Some(Ok((data, _))) = decoded.map(|bytes| json::parse_repairing(&bytes)) {
        body.value["data"] = data;
    }
    let time = time::read(&body.value["time"]).filter(can_date_an_event);
    let mut event = RawEvent::new(name, body).id(id);
    event.timestamp = time;
    event.into()
}
