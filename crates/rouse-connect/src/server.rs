//! One server of the pool.

use std::{path::Path, time::Duration};

use rmcp::model::{CallToolResult, Tool};
use rouse_client::{Child, Connection, ErrorKind, Http, JsonObject};
use rouse_config::{Problem, Program};

use crate::{Error, Redactor, ServerConfig, Transport, config::TOOL_TIMEOUT};

pub(crate) struct Server {
    name: String,
    /// `None` for `local`.
    pub(crate) config: Option<ServerConfig>,
    pub(crate) connection: Connection,
    pub(crate) redactor: Redactor,
}

impl Server {
    pub(crate) fn on(name: &str, config: Option<ServerConfig>, connection: Connection) -> Self {
        Self {
            name: name.into(),
            config,
            connection,
            redactor: Redactor::default(),
        }
    }

    /// Does no I/O, so a server that is down holds nothing up.
    pub(crate) fn new(name: &str, config: &ServerConfig, base_dir: &Path) -> Result<Self, Problem> {
        config.check(name)?;
        let redactor = Redactor::of(&config.transport);
        let message_size = config.message_size.try_into().unwrap_or(usize::MAX);
        let connection = match &config.transport {
            Transport::Http { url, headers } => {
                let http = headers
                    .iter()
                    .fold(Http::new(url.clone()), |http, (name, value)| {
                        http.header(name, value.expose())
                    });
                Connection::http(http.max_message_bytes(message_size))
                    .map_err(|error| Problem::new(["servers", name], error.to_string()))?
            }
            Transport::Stdio { command, env } => {
                let mut words = command.iter().cloned();
                let program = Program::new(&words.next().unwrap_or_default(), env, base_dir);
                let (args, base_dir) = (words.collect::<Vec<_>>(), base_dir.to_owned());
                let child = Child::new(move || {
                    let mut command = program.command();
                    command.args(&args).current_dir(&base_dir);
                    command
                });
                let (server, redactor) = (name.to_owned(), redactor.clone());
                let log = move |line: &str| {
                    if !line.is_empty() {
                        tracing::info!(%server, "its stderr says: {}", redactor.text(line));
                    }
                };
                Connection::child(child.max_message_bytes(message_size).on_stderr(log))
            }
        };
        Ok(Self {
            name: name.into(),
            config: Some(config.clone()),
            connection: connection.with_timeout(config.timeout),
            redactor,
        })
    }

    pub(crate) fn allows_events(&self) -> bool {
        self.config.as_ref().is_none_or(|config| config.events)
    }

    fn tool_timeout(&self) -> Duration {
        (self.config.as_ref()).map_or(TOOL_TIMEOUT, |config| config.tool_timeout)
    }

    /// A tool whose description cannot be read is left out, and costs the others nothing.
    pub(crate) async fn tools(&self) -> Result<Vec<Tool>, Error> {
        let listed = match self.connection.list_tools().await {
            // A connection that broke while it was idle shows that only now.
            Err(error) if error.kind() == ErrorKind::Unreachable && !error.is_timeout() => {
                self.connection.list_tools().await
            }
            listed => listed,
        };
        let listed = listed.map_err(|error| self.explain(&error, "timeout"))?;
        let read = |tool: JsonObject| {
            let name = tool.get("name").cloned().unwrap_or_default();
            serde_json::from_value(tool.into())
                .inspect_err(|error| {
                    tracing::warn!(server = %self.name, tool = %name, "left out as malformed: {error}");
                })
                .ok()
        };
        Ok(listed.into_iter().filter_map(read).collect())
    }

    pub(crate) async fn call(
        &self,
        tool: &str,
        arguments: JsonObject,
    ) -> Result<CallToolResult, Error> {
        let connection = self.connection.clone().with_timeout(self.tool_timeout());
        let result = connection.call_tool(tool, arguments).await;
        let result = result.map_err(|error| self.explain(&error, "tool_timeout"))?;
        serde_json::from_value(result.into()).map_err(|error| Error::Failed {
            server: self.name.clone(),
            kind: ErrorKind::Malformed,
            message: (self.redactor).text(&format!("the tool's result is malformed: {error}")),
            code: None,
            is_transient: false,
        })
    }

    /// Hides the server's secrets, and names the setting behind a limit.
    pub(crate) fn explain(&self, error: &rouse_client::Error, timeout_key: &str) -> Error {
        let mut message = self.redactor.text(&error.to_string());
        let key = match error.kind() {
            ErrorKind::TooLarge => Some("message_size"),
            _ => error.is_timeout().then_some(timeout_key),
        };
        match (key, self.config.as_ref().map(|config| &config.transport)) {
            (Some(key), Some(_)) => {
                message += &format!("; `servers.{}.{key}` sets that limit", self.name);
            }
            (None, Some(Transport::Stdio { .. })) if error.kind() == ErrorKind::Unreachable => {
                message += "; see its `command`, and its stderr in Rouse's log";
            }
            _ => {}
        }
        Error::Failed {
            server: self.name.clone(),
            kind: error.kind(),
            message,
            code: error.reply().map(|reply| reply.code),
            // Closed by a reload, which has put another connection in its place.
            is_transient: error.is_transient() || error.kind() == ErrorKind::Closed,
        }
    }
}
