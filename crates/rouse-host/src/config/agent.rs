use std::{collections::BTreeMap, fmt};

use rouse_config::{ConfigPath, Duration, EnvValue, Problem, check_program};
use serde::Deserialize;

/// `[agents.NAME]`: a command that reads a prompt on stdin and answers on stdout.
#[derive(Clone, PartialEq, Deserialize)]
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
