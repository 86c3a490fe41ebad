//! Placeholders for secrets that a command does not use and that its shell does not have.

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};

/// The keys, at any depth, whose values are secrets or may have one in them.
const SECRET_KEYS: &[&str] = &[
    "acp",
    "api_key",
    "app_token",
    "args",
    "arguments",
    "client_secret",
    "command",
    "endpoint",
    "env",
    "headers",
    "password",
    "prepare",
    "refresh_token",
    "reply_token",
    "sealing_keys",
    "secret",
    "store",
    "token",
    "topic",
    "url",
];

pub(super) fn holds_secret(key: &[impl AsRef<str>]) -> bool {
    // A trigger's terms are shown and stored as they are.
    key.first().is_some_and(|it| it.as_ref() != "triggers")
        && key.iter().any(|it| SECRET_KEYS.contains(&it.as_ref()))
}

/// A placeholder that is valid for `key`. It varies with `written`, since tokens must be unique.
pub(super) fn for_key(key: &[&str], written: &str) -> Option<String> {
    let bytes = digest(&SHA256, written.as_bytes());
    match *key.last()? {
        _ if !holds_secret(key) => None,
        "store" => None,
        variable if variable.ends_with("_URL") => Some("https://not-set.invalid".into()),
        "url" | "endpoint" => Some(rouse_config::UNSET_URL.into()),
        "sealing_keys" => Some(format!("not-set:{}", BASE64_STANDARD.encode(bytes))),
        _ => Some(format!("whsec_{}", &hex::encode(bytes)[..48])),
    }
}
