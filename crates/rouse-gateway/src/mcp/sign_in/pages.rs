//! The HTML of a sign-in. The pages load nothing, and refuse to be shown in a frame.

use axum::response::{Html, IntoResponse, Response};
use http::StatusCode;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
    X_FRAME_OPTIONS,
};
use rouse_auth::issuer::{Authorization, SignInRequest, place};
use url::Url;

const STYLE: &str = include_str!("page.css");

/// Reloading only when there is an answer leaves the reader's selection alone.
const POLL: &str =
    "const poll = () => fetch('?poll').then((it) => it.status, () => 204).then((status) =>
    status === 204 || status >= 500 ? setTimeout(poll, 1000) : location.reload());
poll();";

fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    text.replace('>', "&gt;").replace('"', "&quot;")
}

/// `title` is text, and `body` is HTML.
fn page(title: &str, body: &str, script: Option<&str>) -> Response {
    let (title, nonce) = (escape(title), rouse_ids::random_hex::<16>());
    let script = script.map_or(String::new(), |script| {
        format!(
            r#"<script nonce="{nonce}">{script}</script>
<noscript><meta http-equiv="refresh" content="5"></noscript>"#
        )
    });
    let html = format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · Rouse</title>
<style nonce="{nonce}">{STYLE}</style>
{script}
</head>
<body><main><p class="brand">Rouse</p><h1>{title}</h1>{body}</main></body>
</html>"#
    );
    // `form-action` is left out, since a browser applies it to the redirect to the client too.
    let policy = format!(
        "default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'; \
         connect-src 'self'; base-uri 'none'; frame-ancestors 'none'"
    );
    let headers = [
        (CONTENT_SECURITY_POLICY, &*policy),
        (X_FRAME_OPTIONS, "DENY"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // With `no-referrer`, a form's `Origin` would be null.
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, Html(html)).into_response()
}

fn form(token: &str, buttons: &str) -> String {
    format!(
        r#"<form method="post"><input type="hidden" name="form_token" value="{token}">{buttons}
<button name="cancel" value="yes">Cancel</button></form>"#
    )
}

pub(super) fn consent(asked: &Authorization, resource: &str, form_token: &str) -> Response {
    let rights = asked.rights.describe();
    let rights = String::from_iter(rights.iter().map(|it| format!("<li>{}</li>", escape(it))));
    let name = (asked.name.as_deref()).map_or(String::new(), |name| {
        format!(
            "It calls itself “{}”, which nobody has checked. ",
            escape(name)
        )
    });
    let (resource, destination) = (escape(resource), escape(&asked.destination()));
    let form = form(
        form_token,
        r#"<button class="primary">Ask the owner</button>"#,
    );
    let body = format!(
        r#"<p>At <code>{resource}</code>, it asks to:</p><ul>{rights}</ul>
<p class="muted">{name}The access goes to <strong>{destination}</strong>.</p>
<p>The owner of this Rouse decides, and can give less. Go on only if you started this yourself.</p>
{form}"#
    );
    page(
        &format!("A client at {} wants access", asked.host()),
        &body,
        None,
    )
}

pub(super) fn waiting(request: &SignInRequest, form_token: &str) -> Response {
    let (id, form) = (escape(&request.id), form(form_token, ""));
    let body = format!(
        r#"<p>If this Rouse is yours, approve the request under Approvals in its console, in your chat, or with:</p>
<pre>rouse approve {id}</pre>
<p>If not, tell its owner that your request is <strong>{id}</strong>.</p>
<p class="muted" role="status">Keep this page open. It goes on by itself, and waits for ten minutes.</p>
{form}"#
    );
    page("Waiting for the owner", &body, Some(POLL))
}

pub(super) fn refusal(status: StatusCode, reason: &str) -> Response {
    refusal_with(status, reason, "")
}

/// A refusal with a link that takes the error to the client.
pub(super) fn way_back(reason: &str, url: &Url) -> Response {
    let (place, url) = (escape(&place(url)), escape(url.as_str()));
    let link = format!(r#"<p><a href="{url}">Go back to {place}</a></p>"#);
    refusal_with(StatusCode::BAD_REQUEST, reason, &link)
}

fn refusal_with(status: StatusCode, reason: &str, html: &str) -> Response {
    let body = format!(r#"<p class="reason">{}.</p>{html}"#, escape(reason));
    (status, page("This sign-in cannot go on", &body, None)).into_response()
}
