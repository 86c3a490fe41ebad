use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
};

use rouse_config::{ConfigPath, EnvValue, Program};
use serde::Deserialize;

use crate::sandbox::SandboxSettings;

/// The settings of an agent that is a program on this machine.
#[derive(Clone, PartialEq)]
pub(crate) struct ProgramSettings {
    pub(crate) command: Vec<String>,
    /// Added after `command`, and after a preset's own arguments.
    pub(crate) args: Vec<String>,
    pub(crate) env: BTreeMap<String, EnvValue>,
    pub(crate) model: Option<String>,
    pub(crate) allow: BTreeSet<Ability>,
    /// If unset, each run starts in an empty folder of its own.
    pub(crate) workdir: Option<ConfigPath>,
    pub(crate) prepare: Option<Vec<String>>,
    /// Whether the owner has declared that a second attempt at a run does no harm.
    pub(crate) repeatable: bool,
    /// If unset, the program runs as the owner.
    pub(crate) sandbox: Option<SandboxSettings>,
}

/// A group of an agent's own tools, as `allow` names it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Ability {
    Read,
    Write,
    Shell,
    Web,
}

/// An item of `args` that contains one of these words may give a CLI more tools than `allow` does.
const TOOL_FLAGS: [&str; 10] = [
    "approval",
    "extension",
    "mcp",
    "permission",
    "plugin",
    "policy",
    "sandbox",
    "settings",
    "tools",
    "yolo",
];

impl ProgramSettings {
    pub(crate) fn args_may_add_tools(&self) -> bool {
        let mut args = self.args.iter().map(|arg| arg.to_lowercase());
        args.any(|arg| TOOL_FLAGS.iter().any(|it| arg.contains(it)))
    }

    /// The owner's `workdir`, as an absolute path.
    pub(crate) fn workdir(&self, base_dir: &Path) -> Option<PathBuf> {
        Some(self.workdir.as_ref()?.resolve(base_dir))
    }

    /// The command for `words`, with this agent's `env`.
    pub(crate) fn command(&self, words: &[String], base_dir: &Path) -> Command {
        let mut command = self.program(words, base_dir).command();
        command.args(words.iter().skip(1).map(|arg| self.locate(arg, base_dir)));
        command
    }

    /// Resolves an argument such as `agent.py` to the file beside the configuration, since a run's
    /// own folder is empty. A bare word, such as `build`, is never taken for a file.
    pub(crate) fn locate(&self, arg: &str, base_dir: &Path) -> OsString {
        let beside = base_dir.join(arg);
        if self.workdir.is_none() && arg.contains(['.', '/']) && beside.is_file() {
            return beside.into();
        }
        arg.into()
    }

    /// The program that the first of `words` names, with this agent's `env`.
    pub(crate) fn program(&self, words: &[String], base_dir: &Path) -> Program {
        let name = words.first().map_or("", String::as_str);
        Program::new(name, &self.env, base_dir)
    }
}

impl Ability {
    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Read => "read files",
            Self::Write => "write files",
            Self::Shell => "run commands",
            Self::Web => "use the web",
        }
    }
}

pub(crate) fn find_program(program: &Program) -> Result<(), String> {
    match program.exists() {
        true => Ok(()),
        false => Err(format!(
            "there is no program {:?}; install it or give its path, with each argument as an item \
             of its own",
            program.path(),
        )),
    }
}
