//! Any other sender, described in the configuration alone.

mod signature;
#[cfg(test)]
mod tests;
pub(super) mod token;

use std::collections::BTreeMap;

use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};
use rouse_config::{OneOrMany, Problem, Secret};
use serde::Deserialize;
use serde_json::{Map, Value};

use self::signature::DeclaredHmac;
use self::token::SharedToken;
use crate::event_types::{Path, Short};
use crate::formats::json;
use crate::ingest::locator::{EventLocator, Header, Location};
use crate::ingest::signature::{ReplayWindow, Scheme, require_secret};
use crate::ingest::{JsonBody, SourceKind, Webhook, WebhookOutcome, WebhookRequest, form};
use crate::requests::{Cause, Rejection};

/// Events come from any other sender. It must prove itself by either `signature` or `token`.
#[derive(Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("oneOf" = [{"required": ["signature"]}, {"required": ["token"]}]))]
pub struct Config {
    /// The secret that the sender has. To replace it, give a list: any of them is accepted.
    secret: OneOrMany<Secret>,
    /// The sender signs each request with an HMAC, which this table describes.
    signature: Option<DeclaredHmac>,
    /// The sender puts the secret itself in each request, in either a `header` or a `query`.
    token: Option<SharedToken>,
    /// Where the time of signing is. `replay_window` applies only with this key.
    sent_at: Option<Short<Location>>,
    #[schemars(extend("default" = ReplayWindow::default()))]
    replay_window: Option<ReplayWindow>,
    /// Where the events are in a body that holds several. A body that is a list needs no path.
    items: Option<Path>,
    /// Where the event's name is. The parts of a list are joined with dots, after the source's
    /// name.
    #[serde(default)]
    name: OneOrMany<Short<Location>>,
    /// Where the event's id is. By default, each request is a new event.
    #[serde(default)]
    id: OneOrMany<Short<Location>>,
    /// Where the event's time is. The default is the time of arrival.
    time: Option<Short<Location>>,
    /// Headers to add to the body, for `payload` to read: `{ shop = "X-Shop" }` makes `$.shop`.
    #[serde(default)]
    headers: BTreeMap<String, Header>,
}

impl SourceKind for Config {
    fn check(&self) -> Result<(), Problem> {
        require_secret(self.secret.as_slice())?;
        match (&self.signature, &self.token) {
            (None, None) => {
                let fix = "needs a way to tell its sender from a stranger: `signature = { header \
                           = \"X-Signature\" }` for an HMAC, or `token = { header = \"X-Token\" }`";
                return Err(Problem::new([""; 0], fix));
            }
            (Some(_), Some(_)) => {
                let fix = "give either `signature` or `token`, not both";
                return Err(Problem::new(["token"], fix));
            }
            (None, Some(token)) => token.check(self.secret.as_slice())?,
            (Some(_), None) => {}
        }
        self.check_window()?;
        self.check_token_is_not_kept()
    }

    fn webhook(&self) -> Option<&dyn Webhook> {
        Some(self)
    }
}

impl Config {
    fn check_window(&self) -> Result<(), Problem> {
        let (key, reason) = match (self.sent_at.as_deref(), &self.signature) {
            (None, _) if self.replay_window.is_some() => (
                "replay_window",
                "needs `sent_at`, the place of the time at which a request was signed",
            ),
            (Some(_), None) => (
                "sent_at",
                "needs a `signature`: whoever has seen a token can send any time with it",
            ),
            (Some(Location::Header(name)), Some(signature)) if !signature.signs(name) => (
                "sent_at",
                "this header is not in `signature.signed`, so a replay could change it",
            ),
            _ => return Ok(()),
        };
        Err(Problem::new([key], reason))
    }

    fn check_token_is_not_kept(&self) -> Result<(), Problem> {
        let Some(secret) = self.token.as_ref().and_then(|it| it.header.as_ref()) else {
            return Ok(());
        };
        let is_in = |locations: &OneOrMany<Short<Location>>| {
            let mut locations = locations.as_slice().iter();
            locations
                .any(|location| matches!(&**location, Location::Header(name) if name == secret))
        };
        let uses = [
            ("name", is_in(&self.name)),
            ("id", is_in(&self.id)),
            ("headers", self.headers.values().any(|name| name == secret)),
        ];
        let message = "this would show the token to subscribers";
        let used = uses.into_iter().find(|(_, uses)| *uses);
        used.map_or(Ok(()), |(key, _)| Err(Problem::new([key], message)))
    }

    fn authenticate(&self, request: &WebhookRequest<'_>) -> Result<(), Rejection> {
        let secrets = self.secret.as_slice();
        match (&self.signature, &self.token) {
            (Some(signature), _) => signature.verify(request, secrets),
            (None, Some(token)) => token.verify(request.headers, request.query, secrets),
            (None, None) => Err(Cause::BadSignature.because("this source accepts nobody")),
        }
    }

    /// The events in a body, and whether it is a batch.
    fn split(&self, body: Value, most: usize) -> Result<(Vec<Value>, bool), Rejection> {
        let items = match (&self.items, &body) {
            (Some(path), _) => {
                let found = path.query.query(&body).into_iter();
                found.flat_map(json::items).collect()
            }
            (None, Value::Array(items)) => Vec::from_iter(items),
            (None, _) => return Ok((vec![body], false)),
        };
        if items.len() > most {
            return Err(Cause::TooLarge.because(format!(
                "{} events are more than limits.publish_batch ({most}): raise that limit",
                items.len()
            )));
        }
        // A path such as `$..*` finds the same part of a body many times, and each is copied.
        let mut room = 2 * json::least_size(&body);
        for item in &items {
            room = room.checked_sub(json::least_size(item)).ok_or_else(|| {
                let reason =
                    "the source's `items` finds events that lie within one another: narrow it";
                Cause::TooLarge.because(reason)
            })?;
        }
        Ok((items.into_iter().cloned().collect(), true))
    }

    /// Copies headers into the body. Existing fields win, since headers may not be signed.
    fn add_headers(&self, body: &mut Map<String, Value>, headers: &HeaderMap) {
        for (member, name) in &self.headers {
            if let Some(value) = name.find(headers) {
                body.entry(member).or_insert_with(|| value.into());
            }
        }
    }
}

impl Webhook for Config {
    fn sender(&self) -> &str {
        "Webhooks"
    }

    /// Some senders count any other status as a failure.
    fn stored_status(&self) -> StatusCode {
        StatusCode::OK
    }

    /// An id in a header is unique, but one in the body may be that of an order or a ticket.
    fn may_reuse_ids(&self) -> bool {
        let mut locations = self.id.as_slice().iter();
        locations.all(|location| matches!(**location, Location::Body(_)))
    }

    fn screen(&self, headers: &HeaderMap) -> Result<(), Rejection> {
        match (&self.signature, &self.token) {
            (Some(signature), _) => signature.check_headers(headers),
            (None, Some(token)) if token.header.is_some() => {
                token.verify(headers, "", self.secret.as_slice())
            }
            _ => Ok(()),
        }
    }

    fn answer_check(&self, request: &Parts) -> Result<Option<String>, Rejection> {
        let query = request.uri.query().unwrap_or_default();
        let fields = || form_urlencoded::parse(query.as_bytes());
        let field = |name| fields().find_map(|(key, value)| (key == name).then_some(value));
        if let Some(challenge) = field("hub.challenge") {
            // Echoing the challenge confirms a subscription or its end, so it needs the secret.
            let token = SharedToken::in_query("hub.verify_token");
            token.verify(&request.headers, query, self.secret.as_slice())?;
            return Ok(Some(challenge.into()));
        }
        if let Some(challenge) = field("challenge") {
            return Ok(Some(challenge.into()));
        }
        // A GET may be a redirected delivery, and a 200 would wrongly say that it was stored.
        let own = self.token.as_ref().and_then(|token| token.query.as_deref());
        let has_data = fields().any(|(key, _)| Some(&*key) != own);
        let has_proof = own.is_none() && self.screen(&request.headers).is_ok();
        let is_check = request.method == Method::HEAD || !(has_data || has_proof);
        Ok(is_check.then(String::new))
    }

    fn open(&self, request: &WebhookRequest<'_>) -> Result<WebhookOutcome, Rejection> {
        self.authenticate(request)?;
        let plain_form = |reason| form::object(request).map(JsonBody::from).ok_or(reason);
        let JsonBody { value, mended } = match request.json().or_else(plain_form) {
            Ok(body) => body,
            Err(reason) => return Ok(WebhookOutcome::unreadable(&reason)),
        };
        let mut undated = None;
        if let Some(location) = self.sent_at.as_deref() {
            let window = self.replay_window.unwrap_or_default();
            match location.time(request.headers, &value) {
                Some(sent) => window.admit(sent, request)?,
                None => undated = Some(location),
            }
        }
        if let Some(path) = &self.items
            && path.query.query(&value).is_empty()
        {
            return Ok(WebhookOutcome::nothing_at(path, "hold the events"));
        }

        let (items, is_batch) = self.split(value, request.max_events)?;
        let locator = EventLocator {
            name: self.name.as_slice(),
            id: self.id.as_slice(),
            time: self.time.as_deref(),
        };
        let is_header = |location: &Short<Location>| matches!(**location, Location::Header(_));
        let share_an_id = is_batch && locator.id.iter().all(is_header);
        let read = |(index, mut value): (usize, Value)| {
            match &mut value {
                Value::Object(members) => self.add_headers(members, request.headers),
                other => return WebhookOutcome::unreadable(json::type_name(other)),
            }
            let mut event = match locator.read(request, JsonBody { value, mended }) {
                Ok(event) => event,
                Err(unfit) => return unfit,
            };
            if share_an_id {
                event.id = event.id.map(|id| format!("{id}:{index}"));
            }
            if let Some(location) = undated {
                event.note_missing(location, "time", "a replay cannot be told");
            }
            event.into()
        };
        let parts = items.into_iter().enumerate().map(read);
        Ok(WebhookOutcome::Batch(parts.collect()))
    }
}
