//! GitHub's webhooks. The event types are in `github.toml`.

use std::collections::BTreeMap;

use http::HeaderMap;
use rouse_config::{Problem, Secret};
use serde::Deserialize;
use serde_json::Value;

use super::Delivery;
use crate::catalog::{Catalog, resolve};
use crate::declaration::Declaration;
use crate::json;
use crate::projection::{cut, project};
use crate::rejection::{Cause, Rejection};
use crate::signatures::HmacSha256;

/// The built-in event types, without a source's name before theirs.
pub(crate) fn declarations() -> Result<Vec<(String, Declaration)>, Problem> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        bases: BTreeMap<String, Declaration>,
        events: BTreeMap<String, Declaration>,
    }

    let File {
        bases: mut all,
        events,
    } = toml::from_str(include_str!("github.toml")).expect("the tests load this file");
    all.extend(events.clone());
    let flatten = |name: String| {
        let declaration = resolve(&name, &all, &BTreeMap::new(), &mut Vec::new())?;
        Ok((name, declaration))
    };
    events.into_keys().map(flatten).collect()
}

/// What the headers claim. Nothing in it is believed until the signature is verified.
pub(crate) struct Claim {
    signature: HmacSha256,
    event: Option<String>,
    id: Option<String>,
}

impl Claim {
    /// Fails for a request that cannot be authentic, before its body takes up any memory.
    pub(crate) fn new(headers: &HeaderMap) -> Result<Self, Rejection> {
        let header = |name| {
            headers
                .get(name)?
                .to_str()
                .ok()
                .filter(|text| !text.is_empty())
        };
        let signature = header("x-hub-signature-256").ok_or_else(|| {
            Cause::BadSignature
                .because("there is no X-Hub-Signature-256: give the webhook a secret on GitHub")
        })?;
        let signature = signature
            .strip_prefix("sha256=")
            .and_then(HmacSha256::from_hex);
        Ok(Self {
            signature: signature.ok_or_else(|| {
                Cause::BadSignature.because("X-Hub-Signature-256 must be sha256= and 64 hex digits")
            })?,
            event: header("x-github-event").map(str::to_owned),
            id: header("x-github-delivery").map(str::to_owned),
        })
    }

    pub(crate) fn open(
        self,
        body: &[u8],
        source: &str,
        secrets: &[Secret],
        catalog: &Catalog,
    ) -> Result<Delivery, Rejection> {
        if !self.signature.verify(secrets, body) {
            return Err(Cause::BadSignature.because(format!(
                "the signature does not match: the webhook's secret on GitHub must equal \
                 sources.{source}.secret, and no proxy may change the body"
            )));
        }
        let event = self.event.ok_or_else(|| {
            Cause::Invalid.because("there is no X-GitHub-Event header, which names the event")
        })?;
        if event == "ping" {
            return Ok(Delivery::Ignored {
                reason: "ping",
                message: "the secret is right, and Rouse is listening".into(),
            });
        }

        let (body, mended) = parse(body)?;
        // Older GitHub Enterprise servers send deployments with no action.
        let action = body["action"].as_str().unwrap_or("created");
        let (kind, full) = (
            format!("{source}.{event}"),
            format!("{source}.{event}.{action}"),
        );
        let declared = [&full, &kind].into_iter().find_map(|name| {
            let entry = catalog.get(name).filter(|entry| entry.source == source)?;
            Some((name.clone(), entry.payload.as_ref()?))
        });
        let Some((name, fields)) = declared else {
            let is_known = catalog.has_any_under(&kind);
            let name = cut(
                if body["action"].is_string() {
                    &full
                } else {
                    &kind
                },
                200,
            );
            return Ok(Delivery::Ignored {
                reason: if is_known {
                    "unknown_action"
                } else {
                    "unknown_event"
                },
                message: format!(
                    "there is no event type {name:?}; to receive it, add it to [events]"
                ),
            });
        };
        let (data, misfit) = project(fields, &body);
        Ok(Delivery::Event {
            name,
            id: self.id,
            data,
            misfit,
            mended,
        })
    }
}

/// Goes by the signed body rather than by Content-Type, which relays get wrong.
fn parse(body: &[u8]) -> Result<(Value, bool), Rejection> {
    let body = json::without_bom(body);
    let form = match body.trim_ascii_start() {
        [b'{', ..] => None,
        _ => form_urlencoded::parse(body).find(|(key, _)| key == "payload"),
    };
    let text = form
        .as_ref()
        .map_or(body, |(_, payload)| payload.as_bytes());
    let parsed = serde_json::from_slice(text)
        .map(|value| (value, false))
        .or_else(|error| json::salvage(text).map(|value| (value, true)).ok_or(error));
    let fault = match parsed {
        Ok((value @ Value::Object(_), mended)) => return Ok((value, mended)),
        Ok((other, _)) => json::type_name(&other).to_owned(),
        Err(error) => json::explain(&error),
    };
    Err(Cause::Invalid.because(format!(
        "the body must be a JSON object, or a form with one in `payload`, but is {fault}"
    )))
}
