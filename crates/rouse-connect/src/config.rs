//! `[servers.NAME]`.

use std::{collections::BTreeMap, fmt, time::Duration};

use http::{HeaderName, HeaderValue};
use rouse_config::{ByteSize, EnvValue, Problem, Secret, check_program};
use serde::Deserialize;
use url::Url;

/// The server that is this process's own gateway.
pub const LOCAL: &str = "local";

pub(crate) const TOOL_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const TIMEOUT: Duration = Duration::from_secs(60);
const MESSAGE_SIZE: u64 = 16 << 20;

/// An MCP server, for its events, its tools or both.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "Keys")]
pub struct ServerConfig {
    pub transport: Transport,
    /// Whether triggers may listen to it.
    pub events: bool,
    /// For any answer but a tool's, with the server's start.
    pub timeout: Duration,
    pub tool_timeout: Duration,
    /// Bytes in one message from the server.
    pub message_size: u64,
}

#[derive(Clone, PartialEq)]
pub enum Transport {
    Http {
        url: Url,
        headers: BTreeMap<String, Secret>,
    },
    Stdio {
        command: Vec<String>,
        env: BTreeMap<String, EnvValue>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    // A `Secret` until it has parsed, because `Url`'s own error repeats the text.
    url: Option<Secret>,
    headers: Option<BTreeMap<String, Secret>>,
    command: Option<Vec<String>>,
    env: Option<BTreeMap<String, EnvValue>>,
    events: Option<bool>,
    timeout: Option<rouse_config::Duration>,
    tool_timeout: Option<rouse_config::Duration>,
    message_size: Option<ByteSize>,
}

impl TryFrom<Keys> for ServerConfig {
    type Error = &'static str;

    fn try_from(keys: Keys) -> Result<Self, Self::Error> {
        let transport = match (keys.url, keys.command) {
            (Some(_), None) if keys.env.is_some() => {
                return Err("`env` goes with `command`; a server with a `url` takes `headers`");
            }
            (Some(url), None) => Transport::Http {
                url: Url::parse(url.expose())
                    .ok()
                    .filter(|url| matches!(url.scheme(), "http" | "https"))
                    .ok_or(r#"`url` must be a whole address, like "https://example.com/mcp""#)?,
                headers: keys.headers.unwrap_or_default(),
            },
            (None, Some(_)) if keys.headers.is_some() => {
                return Err("`headers` goes with `url`; a server with a `command` takes `env`");
            }
            (None, Some(command)) => Transport::Stdio {
                command,
                env: keys.env.unwrap_or_default(),
            },
            _ => return Err("a server needs either `url` or `command`, and not both"),
        };
        Ok(Self {
            transport,
            events: keys.events.unwrap_or(true),
            timeout: keys.timeout.map_or(TIMEOUT, Into::into),
            tool_timeout: keys.tool_timeout.map_or(TOOL_TIMEOUT, Into::into),
            message_size: keys.message_size.map_or(MESSAGE_SIZE, ByteSize::get),
        })
    }
}

/// It is the first part of a tool's name and of a [`ToolPattern`](crate::ToolPattern).
pub(crate) fn is_server_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    !name.is_empty() && name.chars().all(plain)
}

impl ServerConfig {
    pub fn check(&self, name: &str) -> Result<(), Problem> {
        if name == LOCAL {
            return Err(Problem::new(
                ["servers", name],
                "`local` is Rouse's own gateway and needs no table; give this server another name",
            ));
        }
        if !is_server_name(name) {
            let message = "a server's name takes letters, digits, `-`, `_` and `.`";
            return Err(Problem::new(["servers", name], message));
        }
        if self.message_size == 0 {
            let message = r#"expected a size above zero, like "16MiB""#;
            return Err(Problem::new(["servers", name, "message_size"], message));
        }
        match &self.transport {
            Transport::Stdio { command, env } => check_program(["servers", name], command, env),
            Transport::Http { headers, .. } => headers.iter().try_for_each(|(header, value)| {
                let fault = if HeaderName::try_from(header).is_err() {
                    "not a header name; use letters, digits and `-`"
                } else if HeaderValue::try_from(value.expose()).is_err() {
                    "a header cannot hold a line break or a control character"
                } else {
                    return Ok(());
                };
                Err(Problem::new(["servers", name, "headers", header], fault))
            }),
        }
    }
}

/// Shows only the host or the program, since a path, a query or an argument may hold a key.
impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http { url, .. } => f
                .debug_struct("Http")
                .field("host", &url.host_str())
                .finish_non_exhaustive(),
            Self::Stdio { command, .. } => f
                .debug_struct("Stdio")
                .field("program", &command.first())
                .finish_non_exhaustive(),
        }
    }
}
