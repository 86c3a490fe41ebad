//! Keeping a server's configured secrets out of what is logged or stored.

use std::cmp::Reverse;

use serde_json::Value;
use url::Url;

use crate::Transport;

const REDACTED: &str = "[redacted]";

/// Shorter values turn up in text by chance.
const SHORTEST_SECRET: usize = 8;
/// Shorter parts of a URL's path are words, like `streamable`.
const SHORTEST_IN_PATH: usize = 20;

/// Replaces known secrets by their exact value.
#[derive(Clone, Default)]
pub struct Redactor {
    /// Longest first, as one may hold another.
    secrets: Vec<String>,
}

impl Redactor {
    pub(crate) fn of(transport: &Transport) -> Self {
        let mut redactor = Self::default();
        match transport {
            Transport::Http { url, headers } => {
                redactor.add_url(url.as_str());
                for value in headers.values() {
                    // The last word of `Bearer TOKEN`.
                    redactor.add(value.expose().rsplit(' ').next().unwrap_or_default());
                    redactor.add(value.expose());
                }
            }
            Transport::Stdio { command, env } => {
                for value in env.values() {
                    redactor.add(value.expose());
                    redactor.add_url(value.expose());
                }
                for (before, word) in command.iter().zip(command.iter().skip(1)) {
                    redactor.add_url(word);
                    match word.split_once('=') {
                        _ if before.starts_with('-') && names_secret(before) => redactor.add(word),
                        Some((name, value)) if names_secret(name) => redactor.add(value),
                        _ => {}
                    }
                    if let Some((_, token)) = word.split_once("Bearer ") {
                        redactor.add(token);
                    }
                }
            }
        }
        redactor
    }

    pub fn add(&mut self, secret: &str) {
        if secret.len() >= SHORTEST_SECRET {
            self.secrets.push(secret.to_owned());
            self.secrets.sort_by_key(|secret| Reverse(secret.len()));
        }
    }

    fn add_url(&mut self, text: &str) {
        let Ok(url) = Url::parse(text) else { return };
        self.add(url.password().unwrap_or_default());
        for (_, value) in url.query_pairs() {
            self.add(&value);
        }
        let path = url.path().split('/');
        path.filter(|part| part.len() >= SHORTEST_IN_PATH)
            .for_each(|part| self.add(part));
    }

    pub(crate) fn include(&mut self, other: &Self) {
        other.secrets.iter().for_each(|secret| self.add(secret));
    }

    pub fn text(&self, text: &str) -> String {
        let replace = |text: String, secret| text.replace(secret, REDACTED);
        self.secrets.iter().fold(text.to_owned(), replace)
    }

    /// Also hides the text under any key like `password`.
    pub fn json(&self, json: &Value) -> Value {
        match json {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.json(item)).collect(),
            Value::Object(fields) => (fields.iter())
                .map(|(key, value)| match value {
                    Value::String(_) if names_secret(key) => (self.text(key), REDACTED.into()),
                    _ => (self.text(key), self.json(value)),
                })
                .collect(),
            other => other.clone(),
        }
    }
}

fn names_secret(name: &str) -> bool {
    const ENDINGS: [&str; 7] = [
        "accesskey",
        "apikey",
        "authorization",
        "password",
        "privatekey",
        "secret",
        "token",
    ];
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    ENDINGS.iter().any(|ending| name.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::ServerConfig;

    fn redactor(keys: &str) -> Redactor {
        Redactor::of(&toml::from_str::<ServerConfig>(keys).unwrap().transport)
    }

    #[test]
    fn a_secret_is_known_wherever_it_was_configured() {
        for keys in [
            "url = 'https://a/mcp'\nheaders = { Authorization = 'Bearer SECRET' }",
            "url = 'https://a/mcp?key=SECRET'",
            "url = 'https://a/s/SECRET/mcp'",
            "command = ['server']\nenv = { KEY = 'SECRET' }",
            "command = ['server', 'postgres://me:SECRET@db/shop']",
            "command = ['server', '--api-key', 'SECRET']",
            "command = ['server', '--token=SECRET']",
            "command = ['server', '--header', 'Authorization: Bearer SECRET']",
        ] {
            let secret = "0123456789abcdefghij";
            let shown = redactor(&keys.replace("SECRET", secret))
                .text(&format!("server: {secret} is refused at /mcp"));
            assert_eq!(shown, "server: [redacted] is refused at /mcp", "{keys}");
        }
    }

    #[test]
    fn json_is_redacted_before_it_is_escaped_and_by_its_keys() {
        let redactor = redactor("command = ['a', 'src/server.js']\nenv = { K = 'quote\"secret' }");
        let arguments = json!({
            "deep": [{ "note": "a quote\"secret", "newPassword": "x" }],
            "file": "src/server.js", "max_tokens": 5,
        });
        let expected = json!({
            "deep": [{ "note": "a [redacted]", "newPassword": "[redacted]" }],
            "file": "src/server.js", "max_tokens": 5,
        });
        assert_eq!(redactor.json(&arguments), expected);
    }
}
