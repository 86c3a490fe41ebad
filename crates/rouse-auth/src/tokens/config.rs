//! The `[tokens]` table of the configuration.

use std::collections::BTreeMap;

use rouse_config::{OneOrMany, Problem, Secret};
use rouse_server::Dialect;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::rights::Rights;

/// A bearer token for `/mcp` and `/publish`.
#[derive(Debug, Clone, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenConfig {
    /// The text that a client sends as its bearer token. Make it long and random.
    pub(super) secret: Secret,
    /// The event types that the token may publish. `*` stands for any text.
    #[serde(default)]
    publish: OneOrMany<String>,
    /// The event types that the token may list and subscribe to. `*` stands for any text.
    #[serde(default)]
    subscribe: OneOrMany<String>,
    /// The tools of the server behind `[front]` that the token may list and call. `*` stands for
    /// any text, and by itself also gives the server's resources and prompts.
    #[serde(default)]
    tools: OneOrMany<String>,
    /// Whether the token may read all resources of the server behind `[front]`.
    #[serde(default)]
    resources: bool,
    /// Whether the token may get all prompts of the server behind `[front]`.
    #[serde(default)]
    prompts: bool,
    /// Pins, which hold a filter to a value or a list. The token sees and publishes no other
    /// events.
    #[serde(default)]
    arguments: Map<String, Value>,
    /// Rouse always answers this token in this version of MCP Events.
    #[schemars(with = "Option<String>", extend("enum" = [Dialect::Draft, Dialect::Final]))]
    dialect: Option<Dialect>,
    /// Whether the token may create and revoke customers' tokens at `/admin`.
    #[serde(default)]
    admin: bool,
}

impl TokenConfig {
    pub fn rights(&self) -> Rights {
        Rights {
            publish: self.publish.as_slice().to_vec(),
            subscribe: self.subscribe.as_slice().to_vec(),
            arguments: self.arguments.clone(),
            dialect: self.dialect,
            admin: self.admin,
            tools: self.tools.as_slice().to_vec(),
            resources: self.resources,
            prompts: self.prompts,
            ..Rights::default()
        }
    }
}

/// Checks `[tokens]` for the errors that parsing does not find.
pub fn check_tokens(tokens: &BTreeMap<String, TokenConfig>) -> Result<(), Problem> {
    let mut owners = BTreeMap::new();
    for (name, token) in tokens {
        let problem = |key, message: &str| Problem::new(["tokens", name, key], message);
        check_name(name).map_err(|message| Problem::new(["tokens", name], message))?;
        let secret = token.secret.expose();
        if secret.trim() != secret || !secret.bytes().all(|b| (b' '..=b'~').contains(&b)) {
            let message = "cannot be sent in a header: use printable ASCII, with no space or line break at either end";
            return Err(problem("secret", message));
        }
        if let Some(other) = owners.insert(secret, name) {
            let message = format!("is also the secret of the token {other:?}: give each its own");
            return Err(problem("secret", &message));
        }
        (token.rights().check()).map_err(|(key, message)| problem(key, &message))?;
    }
    Ok(())
}

/// Checks the name of a source or a token, which ends up in URLs, event names and terminals.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b == b'_' || b == b'-';
    if (1..=64).contains(&name.len()) && name.bytes().all(allowed) {
        Ok(())
    } else {
        Err("a name is 1 to 64 letters, digits, `_` or `-`")
    }
}
