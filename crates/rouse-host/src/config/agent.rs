use std::{collections::BTreeMap, fmt};

use rouse_config::{ConfigPath, Duration, Problem};
use serde::Deserialize;

/// `[agents.NAME]`: a command that reads a prompt on stdin and answers on stdout.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    pub command: Vec<String>,
    /// Added after `command`.
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, EnvValue>,
    /// Without one, each run starts in an empty folder of its own.
    pub workdir: Option<ConfigPath>,
    #[serde(default = "default_timeout")]
    pub timeout: Duration,
}

fn default_timeout() -> Duration {
    Duration::from_secs(15 * 60)
}

impl Agent {
    pub(super) fn check(&self, name: &str) -> Result<(), Problem> {
        check_program(["agents", name], &self.command, &self.env)
    }
}

/// Leaves out the arguments, which may hold a key.
impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent")
            .field("program", &self.command.first())
            .field("env", &self.env)
            .field("workdir", &self.workdir)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

/// The value of an environment variable. It may be empty, and `Debug` does not show it.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct EnvValue(String);

impl EnvValue {
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for EnvValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EnvValue(..)")
    }
}

/// Checks the `command` and `env` of an agent or of a server on stdio.
pub(super) fn check_program(
    [table, name]: [&str; 2],
    command: &[String],
    env: &BTreeMap<String, EnvValue>,
) -> Result<(), Problem> {
    if command.first().is_none_or(|first| first.trim().is_empty()) {
        return Err(Problem::new(
            [table, name, "command"],
            r#"name a program and then its arguments, like ["my-program", "--quiet"]"#,
        ));
    }
    match env.keys().find(|key| key.is_empty() || key.contains('=')) {
        Some(key) => Err(Problem::new(
            [table, name, "env", key],
            "a variable needs a name, without `=`",
        )),
        None => Ok(()),
    }
}
