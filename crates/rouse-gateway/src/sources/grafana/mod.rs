//! The webhooks of Grafana Alerting, whose bodies and event types are those of Alertmanager.

use http::{HeaderMap, StatusCode};
use rouse_config::{OneOrMany, Problem, Secret};
use serde::Deserialize;

use super::alertmanager::{EVENT_TYPES, read_group};
use super::webhook::token::SharedToken;
use crate::event_types::{Declarations, built_in};
use crate::ingest::locator::Header;
use crate::ingest::signature::{
    ClaimedSignature, ReplayWindow, Scheme, require_secret, sha256_from_hex, unix_seconds,
};
use crate::ingest::{SourceKind, Webhook, WebhookOutcome, WebhookRequest, header};
use crate::requests::Rejection;

const SIGNATURE: &str = "X-Grafana-Alerting-Signature";

/// Alerts come from a webhook contact point of Grafana.
#[derive(Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The contact point's HMAC secret, or its bearer token. To replace it, give a list.
    secret: OneOrMany<Secret>,
    /// The contact point's timestamp header, if it has one. Every request must then be signed.
    timestamp_header: Option<Header>,
    #[serde(default)]
    replay_window: ReplayWindow,
}

impl Config {
    fn is_signed(&self, headers: &HeaderMap) -> bool {
        self.timestamp_header.is_some() || headers.contains_key(SIGNATURE)
    }
}

impl SourceKind for Config {
    fn check(&self) -> Result<(), Problem> {
        require_secret(self.secret.as_slice())?;
        SharedToken::bearer().check(self.secret.as_slice())
    }

    fn declarations(&self, source: &str) -> Result<Declarations, Problem> {
        built_in(source, EVENT_TYPES)
    }

    fn webhook(&self) -> Option<&dyn Webhook> {
        Some(self)
    }
}

impl Scheme for Config {
    fn claim(&self, headers: &HeaderMap) -> Result<ClaimedSignature, String> {
        let tag = header(headers, SIGNATURE).and_then(sha256_from_hex);
        let tags = vec![tag.ok_or_else(|| format!("{SIGNATURE} must hold 64 hex digits"))?];
        let Some(name) = &self.timestamp_header else {
            return Ok(ClaimedSignature::sha256(String::new(), tags));
        };
        let time = name.find(headers).unwrap_or_default();
        let sent = unix_seconds(time).ok_or_else(|| format!("{name} must hold Unix time"))?;
        Ok(ClaimedSignature::sha256(format!("{time}:"), tags).made_at(sent, self.replay_window))
    }

    fn secret_is(&self) -> &str {
        "the contact point's HMAC secret (name its timestamp header, if any, in `timestamp_header`)"
    }
}

impl Webhook for Config {
    fn sender(&self) -> &str {
        "Grafana"
    }

    fn stored_status(&self) -> StatusCode {
        StatusCode::OK
    }

    fn screen(&self, headers: &HeaderMap) -> Result<(), Rejection> {
        match self.is_signed(headers) {
            true => self.check_headers(headers),
            false => SharedToken::bearer().verify(headers, "", self.secret.as_slice()),
        }
    }

    fn open(&self, request: &WebhookRequest<'_>) -> Result<WebhookOutcome, Rejection> {
        match self.is_signed(request.headers) {
            true => self.verify(request, self.secret.as_slice())?,
            false => self.screen(request.headers)?,
        }
        read_group(request)
    }
}
