//! The webhooks of Prometheus's Alertmanager. The event types are in `events.toml`.

use http::{HeaderMap, StatusCode};
use rouse_config::{OneOrMany, Problem, Secret};
use rouse_ids::short_hash;
use serde::Deserialize;
use serde_json::Value;

use super::webhook::token::SharedToken;
use crate::event_types::{Declarations, built_in};
use crate::formats::time;
use crate::ingest::locator::{can_date_an_event, name_part};
use crate::ingest::signature::require_secret;
use crate::ingest::{JsonBody, RawEvent, SourceKind, Webhook, WebhookOutcome, WebhookRequest};
use crate::requests::{Cause, Rejection};

pub(super) const EVENT_TYPES: &str = include_str!("events.toml");

/// Alerts come from the webhooks of Prometheus's Alertmanager.
#[derive(Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The bearer token that Alertmanager sends. To replace it, give a list: any is accepted.
    secret: OneOrMany<Secret>,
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

impl Webhook for Config {
    fn sender(&self) -> &str {
        "Alertmanager"
    }

    fn stored_status(&self) -> StatusCode {
        StatusCode::OK
    }

    fn screen(&self, headers: &HeaderMap) -> Result<(), Rejection> {
        SharedToken::bearer().verify(headers, "", self.secret.as_slice())
    }

    fn open(&self, request: &WebhookRequest<'_>) -> Result<WebhookOutcome, Rejection> {
        self.screen(request.headers)?;
        read_group(request)
    }
}

/// Makes an event of each alert in a notification. Every notification lists the group's earlier
/// alerts again, and those get the ids that they had before.
pub(super) fn read_group(request: &WebhookRequest<'_>) -> Result<WebhookOutcome, Rejection> {
    let JsonBody { mut value, mended } = match request.json_object() {
        Ok(body) => body,
        Err(reason) => return Ok(WebhookOutcome::unreadable(&reason)),
    };
    let Value::Array(alerts) = value["alerts"].take() else {
        return Ok(WebhookOutcome::nothing_at("$.alerts", "list the alerts"));
    };
    if alerts.len() > request.max_events {
        return Err(Cause::TooLarge.because(format!(
            "{} alerts are more than limits.publish_batch ({}): raise that limit",
            alerts.len(),
            request.max_events
        )));
    }
    let receiver = value["receiver"]
        .as_str()
        .map(|name| rouse_text::truncate(name, 200));
    let read = |mut alert: Value| {
        let Some(status) = alert["status"].as_str().map(name_part) else {
            return WebhookOutcome::nothing_at("$.alerts[*].status", "name the event");
        };
        let fingerprint = match alert["fingerprint"].as_str() {
            Some(given) if !given.is_empty() => given.to_owned(),
            _ => short_hash(alert["labels"].to_string()),
        };
        let began = time::read(&alert["startsAt"]);
        let changed = if status == "resolved" {
            time::read(&alert["endsAt"])
        } else {
            began
        };
        alert["receiver"] = receiver.clone().into();
        let body = JsonBody {
            value: alert,
            mended,
        };
        let mut event = RawEvent::new(format!("{}.{status}", request.source), body);
        event.id = began.map(|began| format!("{fingerprint}:{began}:{status}"));
        event.timestamp = changed.filter(can_date_an_event);
        if began.is_none() {
            event.note_missing(
                "$.alerts[*].startsAt",
                "time",
                "a repeat would be stored again",
            );
        }
        event.into()
    };
    let mut outcomes = Vec::from_iter(alerts.into_iter().map(read));
    if let Some(count @ 1..) = value["truncatedAlerts"].as_u64() {
        outcomes.push(WebhookOutcome::Gap(format!(
            "the sender left {count} alerts out of a notification; set its `max_alerts` to 0"
        )));
    }
    Ok(WebhookOutcome::Batch(outcomes))
}
