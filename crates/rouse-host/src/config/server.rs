use std::{collections::BTreeMap, fmt};

use http::{HeaderName, HeaderValue};
use rouse_config::{Problem, Secret};
use serde::Deserialize;
use url::Url;

use super::{EnvValue, LOCAL, agent::check_program};

/// `[servers.NAME]`: an MCP server whose events can start runs.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Keys")]
pub enum Server {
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
}

impl TryFrom<Keys> for Server {
    type Error = &'static str;

    fn try_from(keys: Keys) -> Result<Self, Self::Error> {
        match (keys.url, keys.command) {
            (Some(_), None) if keys.env.is_some() => {
                Err("`env` goes with `command`; a server with a `url` takes `headers`")
            }
            (Some(url), None) => Ok(Self::Http {
                url: Url::parse(url.expose())
                    .ok()
                    .filter(|url| matches!(url.scheme(), "http" | "https"))
                    .ok_or(r#"`url` must be a whole address, like "https://example.com/mcp""#)?,
                headers: keys.headers.unwrap_or_default(),
            }),
            (None, Some(_)) if keys.headers.is_some() => {
                Err("`headers` goes with `url`; a server with a `command` takes `env`")
            }
            (None, Some(command)) => Ok(Self::Stdio {
                command,
                env: keys.env.unwrap_or_default(),
            }),
            _ => Err("a server needs either `url` or `command`, and not both"),
        }
    }
}

impl Server {
    pub(super) fn check(&self, name: &str) -> Result<(), Problem> {
        if name == LOCAL {
            return Err(Problem::new(
                ["servers", name],
                "`local` is Rouse's own gateway and needs no table; give this server another name",
            ));
        }
        match self {
            Self::Stdio { command, env } => check_program(["servers", name], command, env),
            Self::Http { headers, .. } => headers.iter().try_for_each(|(header, value)| {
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
impl fmt::Debug for Server {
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
