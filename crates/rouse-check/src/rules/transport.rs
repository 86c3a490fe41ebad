//! B: HTTP and its headers.

use base64::prelude::{BASE64_STANDARD, Engine};
use rouse_protocol::{DeliveryMode, ErrorKind, header::MCP_NAME, method};
use serde_json::json;

use super::subscribing::unsubscribe_unknown;
use crate::{
    check::{Answer, Check},
    finding::{Seen, Step},
    listener::Manner,
    rule::Rule::{B1, B3, B4, B5, B6},
    subject::Subject,
    webhook::Webhook,
    wire::{METHOD_HEADER, Request, SESSION_HEADER, VERSION_HEADER, has_type},
};

pub(super) async fn run(check: &Check) {
    if !check.wire.is_modern() {
        return;
    }
    check.note(B1, no_standing_stream(check).await);

    let list = || Request::new(method::LIST, json!({}));
    for (name, wrong) in [
        (METHOD_HEADER, method::POLL),
        (VERSION_HEADER, "2025-11-25"),
    ] {
        check.note(B3, refuses_header(check, list(), name, Some(wrong)).await);
        check.note(B3, refuses_header(check, list(), name, None).await);
    }
    check.note(B3, unknown_method(check).await);
    check.note(B3, foreign_origin(check, list()).await);
}

async fn no_standing_stream(check: &Check) -> Step {
    let reply = check.wire.get().await?;
    reply.head.require(
        reply.status != 200 || !reply.is_stream(),
        "GET opened a stream",
    )
}

async fn unknown_method(check: &Check) -> Step {
    let answer = check
        .send(Request::new("events/rouse_check_unknown", json!({})))
        .await?;
    check.require_error(
        &answer.part("error"),
        &[ErrorKind::MethodNotFound],
        "an unknown method",
    )?;
    answer.require(
        answer.reply.status == 404,
        "an unknown method did not get HTTP 404",
    )
}

async fn foreign_origin(check: &Check, request: Request) -> Step {
    let answer = check
        .send(request.header("origin", Some("https://rouse-check.invalid")))
        .await?;
    answer.require(
        answer.reply.status == 403,
        "a foreign Origin did not get HTTP 403",
    )
}

/// Serving a request that only lacks the header does no harm, and some clients need it.
async fn refuses_header(check: &Check, request: Request, name: &str, value: Option<&str>) -> Step {
    let fault = if value.is_some() { "a wrong" } else { "no" };
    let what = format!("{} with {fault} {name}", request.method);
    let answer = check.send(request.header(name, value)).await?;
    if value.is_none() {
        answer.advise(!was_served(&answer), format!("{what} is tolerated"))?;
    }
    check.require_error(&answer.part("error"), &[ErrorKind::HeaderMismatch], &what)?;
    answer.require(
        answer.reply.status == 400,
        format!("{what} did not get HTTP 400"),
    )
}

/// The request that unsubscribes is for nothing, so NotFound is its good outcome.
fn was_served(answer: &Answer) -> bool {
    answer.is_accepted() || answer.kind() == Some(ErrorKind::NotFound)
}

pub(super) async fn mirrored_headers(check: &Check, subject: &Subject, webhooks_work: bool) {
    if !check.is_final() {
        return;
    }
    let mut requests = Vec::new();
    for (mode, method) in [
        (DeliveryMode::Poll, method::POLL),
        (DeliveryMode::Push, method::STREAM),
    ] {
        requests.extend(check.offers(mode).then(|| subject.request(method)));
    }
    if check.offers(DeliveryMode::Webhook) {
        requests.push(unsubscribe_unknown(subject.request(method::UNSUBSCRIBE)));
    }
    if webhooks_work {
        let webhook = Webhook::new(check, subject.request(method::SUBSCRIBE), Manner::Accept);
        requests.extend(webhook.map(|webhook| webhook.request()));
    }

    let mut mirrors = vec![(B4, MCP_NAME, subject.name.clone())];
    for mark in &subject.marks {
        match mark.value(&subject.arguments) {
            Some(value) => mirrors.push((B5, mark.header(), value)),
            None => check.skip(
                &[B5],
                &format!("needs the argument for {} in --args", mark.header()),
            ),
        }
    }
    if subject.marks.is_empty() {
        check.skip(&[B5], "the event type marks no argument with x-mcp-header");
    }
    for (rule, header, value) in mirrors {
        for request in &requests {
            for sent in [Some("rouse-check-wrong"), None] {
                check.note(
                    rule,
                    refuses_header(check, request.clone(), header, sent).await,
                );
            }
        }
        if let Some(request) = requests.first() {
            check.note(
                rule,
                reads_base64(check, request.clone(), header, &value).await,
            );
        }
    }
}

async fn reads_base64(check: &Check, request: Request, name: &str, value: &str) -> Step {
    let encoded = format!("=?base64?{}?=", BASE64_STANDARD.encode(value));
    let answer = check.send(request.header(name, Some(&encoded))).await?;
    answer.require(
        was_served(&answer),
        format!("a right {name} in Base64 form was refused"),
    )
}

/// What every successful reply must keep.
pub(crate) fn review_answer(check: &Check, answer: &Answer) {
    // Which rules apply depends on the dialect.
    if answer.reply.status != 200 || check.dialect.get().is_none() || !check.wire.is_modern() {
        return;
    }
    check.note(B1, is_tied_to_its_request(answer));
    if answer["result"].is_object() {
        review_result(check, &answer.part("result"));
    }
    if check.is_final() && answer.reply.is_stream() {
        let unbuffered = answer
            .reply
            .headers
            .get("x-accel-buffering")
            .is_some_and(|value| value == "no");
        check.note(
            B6,
            answer.advise(unbuffered, "a stream lacks X-Accel-Buffering: no"),
        );
    }
}

pub(super) fn review_result(check: &Check, result: &Seen) {
    if check.is_final() {
        let is_complete = result["resultType"] == "complete";
        check.note(
            B6,
            result.require(is_complete, "a result lacks `resultType: \"complete\"`"),
        );
    }
}

fn is_tied_to_its_request(answer: &Answer) -> Step {
    let reply = &answer.reply;
    answer.require(
        !reply.headers.contains_key(SESSION_HEADER),
        "a reply has Mcp-Session-Id",
    )?;
    let has_known_type = reply.is_stream() || has_type(&reply.headers, "application/json");
    answer.require(
        has_known_type,
        "a reply is neither application/json nor text/event-stream",
    )?;
    let is_response = answer.get("result").or(answer.get("error")).is_some();
    answer.require(
        !is_response || answer["id"] == reply.id,
        "a reply lacks its request's id",
    )
}
