//! PagerDuty's webhooks, version 3. The event types are in `events.toml`.

use std::convert::identity;
use std::sync::LazyLock;

use http::HeaderMap;
use rouse_config::{OneOrMany, Problem, Secret};
use serde::Deserialize;

use crate::event_types::{Declarations, Short, built_in};
use crate::ingest::locator::{EventLocator, Location};
use crate::ingest::signature::{ClaimedSignature, Scheme, require_secret, sha256_from_hex};
use crate::ingest::{SourceKind, Webhook, WebhookOutcome, WebhookRequest, header};
use crate::requests::Rejection;

/// Incidents come from a webhook subscription of PagerDuty.
#[derive(Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The subscription's secret. To replace it, give a list: any of them is accepted.
    secret: OneOrMany<Secret>,
}

impl SourceKind for Config {
    fn check(&self) -> Result<(), Problem> {
        require_secret(self.secret.as_slice())
    }

    fn declarations(&self, source: &str) -> Result<Declarations, Problem> {
        built_in(source, include_str!("events.toml"))
    }

    fn webhook(&self) -> Option<&dyn Webhook> {
        Some(self)
    }
}

impl Scheme for Config {
    fn claim(&self, headers: &HeaderMap) -> Result<ClaimedSignature, String> {
        let entries = header(headers, "x-pagerduty-signature").unwrap_or_default();
        let tag = |entry: &str| sha256_from_hex(entry.trim().strip_prefix("v1=")?);
        let tags = Vec::from_iter(entries.split(',').filter_map(tag));
        if tags.is_empty() {
            return Err("X-PagerDuty-Signature needs v1=, with 64 hex digits".into());
        }
        Ok(ClaimedSignature::sha256(String::new(), tags))
    }

    fn secret_is(&self) -> &str {
        "the secret that PagerDuty showed when it created the subscription"
    }
}

impl Webhook for Config {
    fn sender(&self) -> &str {
        "PagerDuty"
    }

    fn screen(&self, headers: &HeaderMap) -> Result<(), Rejection> {
        self.check_headers(headers)
    }

    fn open(&self, request: &WebhookRequest<'_>) -> Result<WebhookOutcome, Rejection> {
        static LOCATIONS: LazyLock<[Short<Location>; 3]> =
            LazyLock::new(|| ["$.event_type", "$.id", "$.occurred_at"].map(Location::fixed));

        self.verify(request, self.secret.as_slice())?;
        let mut body = match request.json_object() {
            Ok(body) => body,
            Err(reason) => return Ok(WebhookOutcome::unreadable(&reason)),
        };
        body.value = body.value["event"].take();
        if body.value["event_type"] == "pagey.ping" {
            return Ok(WebhookOutcome::Ignored {
                reason: "ping",
                message: "the secret is right, and Rouse is listening".into(),
            });
        }
        let locator = EventLocator {
            name: &LOCATIONS[..1],
            id: &LOCATIONS[1..2],
            time: Some(&LOCATIONS[2]),
        };
        Ok((locator.read(request, body)).map_or_else(identity, Into::into))
    }
}
