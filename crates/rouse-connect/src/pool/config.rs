//! `[servers.NAME]`.

use std::{collections::BTreeMap, fmt, time::Duration};

use http::{HeaderName, HeaderValue};
use rouse_config::{ByteSize, ConfigPath, EnvValue, Problem, Secret, check_program};
use serde::Deserialize;
use url::Url;

use super::ToolSettings;
use crate::{
    oauth::{OAuthConfig, OAuthServer},
    secrets::{Redactor, in_config},
};

/// The server that is this process's own gateway.
pub const LOCAL: &str = "local";

pub(crate) const TOOL_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const TIMEOUT: Duration = Duration::from_secs(60);
const MESSAGE_SIZE: u64 = 16 << 20;

/// An MCP server, for its events, its tools or both.
#[derive(Debug, Clone, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Keys")]
#[schemars(with = "Keys")]
pub struct ServerConfig {
    pub transport: Transport,
    /// Whether triggers may listen to it.
    pub events: bool,
    /// The timeout for the server's start, and for any request but a tool call.
    pub timeout: Duration,
    pub tool_timeout: Duration,
    /// Bytes in one message from the server.
    pub message_size: u64,
    pub tools: ToolSettings,
    /// Values that the owner has marked as secret, wherever they are used.
    pub(crate) secrets: Vec<Secret>,
    /// Whether the server comes from the store, and so has no table in the configuration.
    pub(crate) is_stored: bool,
}

/// How Rouse reaches a server: at an address, or as a child process.
#[derive(Clone, PartialEq)]
pub enum Transport {
    Http {
        url: Url,
        headers: BTreeMap<String, Secret>,
        /// Set if the server needs a sign-in, even if it answers without one.
        oauth: Option<Box<OAuthConfig>>,
    },
    Stdio {
        command: Vec<String>,
        env: BTreeMap<String, EnvValue>,
        cwd: Option<ConfigPath>,
    },
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("oneOf" = [{"required": ["url"]}, {"required": ["command"]}]))]
struct Keys {
    // A `Secret` until it has parsed, because `Url`'s own error repeats the text.
    /// The address of a server on Streamable HTTP or on the older HTTP+SSE. A server needs either
    /// this or `command`.
    #[schemars(with = "Option<rouse_config::schema::Url>")]
    url: Option<Secret>,
    /// Rouse sends these headers with each request to `url`.
    headers: Option<BTreeMap<String, Secret>>,
    /// How Rouse signs in to the server. Most servers need none of these keys.
    oauth: Option<Box<OAuthConfig>>,
    /// The program and arguments of a server on stdio. No shell is involved.
    #[schemars(length(min = 1))]
    command: Option<Vec<String>>,
    /// The environment variables of `command`.
    env: Option<BTreeMap<String, EnvValue>>,
    /// The folder in which `command` starts. The default is the configuration's folder.
    cwd: Option<ConfigPath>,
    /// Which of the server's tools are offered, and how.
    #[serde(default)]
    tools: ToolSettings,
    /// Whether triggers may listen to the server, and agents are shown its events.
    #[schemars(extend("default" = true))]
    events: Option<bool>,
    /// How long the server may take to start, or to answer anything but a tool call.
    #[schemars(extend("default" = rouse_config::Duration::from(TIMEOUT)))]
    timeout: Option<rouse_config::Duration>,
    /// How long one tool call may take.
    #[schemars(extend("default" = rouse_config::Duration::from(TOOL_TIMEOUT)))]
    tool_timeout: Option<rouse_config::Duration>,
    /// The largest message that the server may send.
    #[schemars(extend("default" = ByteSize::new(MESSAGE_SIZE)))]
    message_size: Option<ByteSize>,
}

impl TryFrom<Keys> for ServerConfig {
    type Error = &'static str;

    fn try_from(keys: Keys) -> Result<Self, Self::Error> {
        let transport = match (keys.url, keys.command) {
            (Some(_), None) if keys.env.is_some() => {
                return Err("`env` goes with `command`; a server with a `url` takes `headers`");
            }
            (Some(_), None) if keys.cwd.is_some() => return Err("`cwd` goes with `command`"),
            (Some(url), None) => Transport::Http {
                url: web_address(url.expose())?,
                headers: keys.headers.unwrap_or_default(),
                oauth: keys.oauth,
            },
            (None, Some(_)) if keys.headers.is_some() => {
                return Err("`headers` goes with `url`; a server with a `command` takes `env`");
            }
            (None, Some(_)) if keys.oauth.is_some() => return Err("`oauth` goes with `url`"),
            (None, Some(command)) => Transport::Stdio {
                command,
                env: keys.env.unwrap_or_default(),
                cwd: keys.cwd,
            },
            _ => return Err("a server needs either `url` or `command`, and not both"),
        };
        Ok(Self {
            tools: keys.tools,
            events: keys.events.unwrap_or(true),
            timeout: keys.timeout.map_or(TIMEOUT, Into::into),
            tool_timeout: keys.tool_timeout.map_or(TOOL_TIMEOUT, Into::into),
            message_size: keys.message_size.map_or(MESSAGE_SIZE, ByteSize::get),
            ..Self::new(transport)
        })
    }
}

pub(crate) fn web_address(text: &str) -> Result<Url, &'static str> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or(r#"`url` must be a whole address, like "https://example.com/mcp""#)
}

/// Whether Rouse sets this header itself. Other clients' files often spell one out.
pub(crate) fn is_set_by_client(header: &str) -> bool {
    const HEADERS: [&str; 8] = [
        "accept",
        "accept-encoding",
        "content-type",
        "last-event-id",
        "mcp-method",
        "mcp-name",
        "mcp-protocol-version",
        "mcp-session-id",
    ];
    HEADERS.iter().any(|it| it.eq_ignore_ascii_case(header))
}

/// A server's name is the first part of a tool's name and of a [`ToolPattern`](crate::ToolPattern).
pub(crate) fn is_server_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    !name.is_empty() && name.chars().all(plain)
}

impl ServerConfig {
    pub(crate) fn new(transport: Transport) -> Self {
        Self {
            transport,
            events: true,
            timeout: TIMEOUT,
            tool_timeout: TOOL_TIMEOUT,
            message_size: MESSAGE_SIZE,
            tools: ToolSettings::default(),
            secrets: Vec::new(),
            is_stored: false,
        }
    }

    /// `None` if the server has no sign-in: it is on stdio, or has an `Authorization` header.
    pub(crate) fn oauth_server(&self, name: &str) -> Option<OAuthServer> {
        let is_own = |header: &String| header.eq_ignore_ascii_case("authorization");
        match self.transport.clone() {
            Transport::Http {
                url,
                headers,
                oauth,
            } if !headers.keys().any(is_own) => Some(OAuthServer {
                name: name.into(),
                url,
                headers,
                oauth: *oauth.unwrap_or_default(),
            }),
            _ => None,
        }
    }

    /// Whether the two differ only in `tools`, so that one connection can serve both.
    pub(crate) fn connects_like(&self, other: &Self) -> bool {
        let mut same_tools = self.clone();
        same_tools.tools = other.tools.clone();
        same_tools == *other
    }

    /// Whether the settings ask for a sign-in, even if the server answers without one.
    pub(crate) fn requires_sign_in(&self) -> bool {
        matches!(self.transport, Transport::Http { oauth: Some(_), .. })
    }

    /// The values in its settings that look like secrets.
    pub(super) fn detected_secrets(&self) -> Vec<String> {
        match &self.transport {
            Transport::Http { url, headers, .. } => in_config::in_request(url, headers),
            Transport::Stdio { command, env, .. } => (env.iter())
                .flat_map(|(name, value)| in_config::in_setting(name, value.expose()))
                .chain(in_config::in_words(command))
                .collect(),
        }
    }

    /// Hides all that the server is given and that could be a secret.
    pub(crate) fn redactor(&self) -> Redactor {
        let mut redactor = match &self.transport {
            Transport::Http {
                url,
                headers,
                oauth,
            } => {
                let client_secret = oauth.as_ref().and_then(|it| it.client_secret.as_ref());
                Redactor::for_http(url, headers, client_secret)
            }
            Transport::Stdio { command, env, .. } => {
                let mut redactor = Redactor::from_iter(self.detected_secrets());
                for value in env.values() {
                    redactor.add(value.expose());
                    redactor.add_url(value.expose());
                }
                command.iter().for_each(|word| redactor.add_url(word));
                redactor
            }
        };
        (self.secrets.iter()).for_each(|secret| redactor.add_declared(secret.expose()));
        redactor
    }

    pub fn check(&self, name: &str) -> Result<(), Problem> {
        if name == LOCAL {
            let message =
                "`local` is Rouse's own gateway and needs no table; give this server another name";
            return Err(Problem::new(["servers", name], message));
        }
        if !is_server_name(name) {
            let message = "a server's name takes letters, digits, `-`, `_` and `.`";
            return Err(Problem::new(["servers", name], message));
        }
        if self.message_size == 0 {
            let message = r#"expected a size above zero, like "16MiB""#;
            return Err(Problem::new(["servers", name, "message_size"], message));
        }
        if let Transport::Http {
            oauth: Some(oauth), ..
        } = &self.transport
        {
            oauth.check(name)?;
            // A catalog entry may offer both a key and a sign-in. A key that was given wins.
            if !self.is_stored && self.oauth_server(name).is_none() {
                let message = "an Authorization header leaves no room for a sign-in; remove one";
                return Err(Problem::new(["servers", name, "oauth"], message));
            }
        }
        match &self.transport {
            Transport::Stdio { command, env, .. } => check_program(["servers", name], command, env),
            Transport::Http { headers, .. } => headers.iter().try_for_each(|(header, value)| {
                let reason = if HeaderName::try_from(header).is_err() {
                    "not a header name; use letters, digits and `-`"
                } else if HeaderValue::try_from(value.expose()).is_err() {
                    "a header cannot hold a line break or a control character"
                } else {
                    return Ok(());
                };
                Err(Problem::new(["servers", name, "headers", header], reason))
            }),
        }
    }
}

/// Shows only the host or the program, since a path, a query or an argument may hold a key.
impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http { url, .. } => write!(f, "Http({:?})", url.host_str()),
            Self::Stdio { command, .. } => write!(f, "Stdio({:?})", command.first()),
        }
    }
}
