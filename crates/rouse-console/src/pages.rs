//! The files of `web/`, which are part of the binary.

use axum::{
    Router,
    extract::Path,
    response::{Html, IntoResponse, Response},
    routing::{any, get},
};
use http::{StatusCode, header::CONTENT_TYPE};
use include_dir::{Dir, include_dir};

use crate::error::ApiError;

/// The first path segment of each page, as in `web/routes.js`.
const SECTIONS: &[&str] = &[
    "approvals",
    "cards",
    "cases",
    "connections",
    "costs",
    "edit-trigger",
    "erase",
    "event-types",
    "events",
    "new-trigger",
    "refused",
    "runs",
    "subscriptions",
    "tokens",
    "triggers",
];

const PAGE: Html<&str> = Html(include_str!("../web/index.html"));

static WEB: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/web");

pub(crate) fn router() -> Router {
    let page = get(async || PAGE);
    let unknown = any(async || (StatusCode::NOT_FOUND, PAGE));
    let mut router = Router::new().route("/assets/{*name}", get(asset));
    for section in SECTIONS {
        for rest in ["", "/", "/{*subject}"] {
            router = router.route(&format!("/{section}{rest}"), page.clone());
        }
    }
    router.route("/", page).route("/{*unknown}", unknown)
}

async fn asset(Path(wanted): Path<String>) -> Result<Response, ApiError> {
    let missing = || ApiError::missing("The console has no such file.");
    let kind = match wanted.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => return Err(missing()),
    };
    let file = WEB.get_file(&wanted).ok_or_else(missing)?;
    Ok(([(CONTENT_TYPE, kind)], file.contents()).into_response())
}
