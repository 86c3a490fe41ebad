//! `[agents.NAME]`: reading it, checking it and describing it.

mod reach;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    num::NonZeroU32,
    path::Path,
};

use http::HeaderValue;
use rouse_config::{ConfigPath, Duration, EnvValue, Problem, Secret, check_program};
use serde::Deserialize;
use url::Url;

use crate::{
    cost::{Price, Prices},
    model::{self, ModelSettings},
    presets::{LONGEST_TOOL_RESULT, Preset, preset_names},
    process::{Ability, ProgramSettings, find_program},
    sandbox::SandboxKey,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const DEFAULT_MAX_TURNS: u32 = 25;

/// `[agents.NAME]`: what a run's prompt is given to.
#[derive(Clone, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Keys")]
#[schemars(with = "Keys")]
pub struct AgentSettings {
    pub(crate) kind: Kind,
    pub timeout: Duration,
    pub(crate) prices: Prices,
}

/// Whether the agent is a program on this machine, or a model behind a URL.
#[derive(Clone, PartialEq)]
pub(crate) enum Kind {
    Program(Interface, ProgramSettings),
    Model(ModelSettings),
}

/// How Rouse talks to a program.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Interface {
    Command,
    Preset(&'static dyn Preset),
    Acp,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("anyOf" = [
    {"required": ["preset"]}, {"required": ["command"]}, {"required": ["acp"]}, {"required": ["url"]}
]))]
struct Keys {
    /// An agent CLI that Rouse knows how to run, such as Claude Code.
    #[schemars(with = "Option<String>", extend("enum" = preset_names()))]
    preset: Option<&'static dyn Preset>,
    /// A program, with its arguments, that reads the prompt on stdin and answers on stdout. With
    /// `preset`, this says where the CLI is.
    #[schemars(length(min = 1))]
    command: Option<Vec<String>>,
    /// A program, with its arguments, that speaks the Agent Client Protocol.
    #[schemars(length(min = 1))]
    acp: Option<Vec<String>>,
    // A `Secret` until it has parsed, because `Url`'s own error repeats the text.
    /// An OpenAI-compatible endpoint, to which Rouse sends the prompt. It needs `model`.
    #[schemars(with = "Option<rouse_config::schema::Url>")]
    url: Option<Secret>,
    /// The API key for `url`.
    api_key: Option<Secret>,
    /// The most requests to `url` in one run. Each round of tool calls takes one more.
    #[schemars(extend("default" = DEFAULT_MAX_TURNS))]
    max_turns: Option<NonZeroU32>,
    /// The most tokens of one reply from `url`. A run whose reply is cut off there fails.
    max_tokens: Option<NonZeroU32>,
    /// The temperature for `url`, from 0 to 2. By default, the endpoint chooses.
    #[schemars(range(min = 0, max = 2))]
    temperature: Option<f64>,
    /// The model to use. By default, the agent chooses.
    model: Option<String>,
    /// Which of its own tools a `preset` or `acp` agent may use.
    #[schemars(extend("default" = []))]
    allow: Option<BTreeSet<Ability>>,
    /// More arguments for the program. They come after all others.
    args: Option<Vec<String>>,
    /// The program's environment variables. It inherits only basic ones from Rouse, such as `PATH`.
    env: Option<BTreeMap<String, EnvValue>>,
    /// The folder in which the program works. By default, each run gets an empty folder.
    workdir: Option<ConfigPath>,
    /// A command that runs in that folder before the agent starts.
    #[schemars(length(min = 1))]
    prepare: Option<Vec<String>>,
    /// What the program may reach besides the system, itself and its folder. With `false`, it runs
    /// as you, and can do whatever you can.
    sandbox: Option<SandboxKey>,
    /// The prices of models that Rouse does not know, or has wrong. A name may end in `*`.
    prices: Option<BTreeMap<String, Price>>,
    /// Set this if a second attempt at a run does no harm, whatever the first one did.
    #[schemars(extend("default" = false))]
    repeatable: Option<bool>,
    /// How long `prepare` and the agent may take together.
    #[schemars(extend("default" = DEFAULT_TIMEOUT))]
    timeout: Option<Duration>,
}

impl TryFrom<Keys> for AgentSettings {
    type Error = String;

    fn try_from(mut keys: Keys) -> Result<Self, String> {
        let timeout = keys.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let prices = Prices(keys.prices.take().unwrap_or_default());
        if !prices.0.values().all(Price::is_valid) {
            return Err("a price in `prices` is in dollars, and at least 0".into());
        }
        // So that `"${MODEL:-}"` can mean the agent's own choice.
        keys.model.take_if(|model| model.trim().is_empty());
        let (command, acp, url) = (keys.command.take(), keys.acp.take(), keys.url.take());
        let kind = match (keys.preset, command, acp, url) {
            (Some(preset), command, None, None) => {
                let command = command.unwrap_or_else(|| vec![preset.info().name.into()]);
                keys.program(Interface::Preset(preset), command)
            }
            (None, Some(command), None, None) => keys.program(Interface::Command, command),
            (None, None, Some(command), None) => keys.program(Interface::Acp, command),
            (None, None, None, Some(url)) => keys.model(&url),
            _ => Err("an agent needs one of `preset`, `command`, `acp` and `url`".into()),
        }?;
        Ok(Self {
            kind,
            timeout,
            prices,
        })
    }
}

impl Keys {
    fn program(self, interface: Interface, command: Vec<String>) -> Result<Kind, String> {
        if self.api_key.is_some() {
            return Err("`api_key` goes with `url`; a program gets its key in `env`".into());
        }
        let for_models = [
            ("max_turns", self.max_turns.is_some()),
            ("max_tokens", self.max_tokens.is_some()),
            ("temperature", self.temperature.is_some()),
        ];
        if let Some((key, _)) = for_models.iter().find(|(_, is_set)| *is_set) {
            return Err(format!(
                "`{key}` goes with `url`; give a program its own flag in `args`"
            ));
        }
        if interface == Interface::Command && self.allow.is_some() {
            return Err(
                "`allow` goes with `preset` or `acp`; limit a `command` with `sandbox`".into(),
            );
        }
        Ok(Kind::Program(
            interface,
            ProgramSettings {
                command,
                args: self.args.unwrap_or_default(),
                env: self.env.unwrap_or_default(),
                model: self.model,
                allow: self.allow.unwrap_or_default(),
                workdir: self.workdir,
                prepare: self.prepare,
                repeatable: self.repeatable.unwrap_or_default(),
                sandbox: (self.sandbox).map_or(Some(Default::default()), SandboxKey::settings),
            },
        ))
    }

    fn model(self, url: &Secret) -> Result<Kind, String> {
        let for_programs = [
            ("allow", self.allow.is_some()),
            ("args", self.args.is_some()),
            ("env", self.env.is_some()),
            ("workdir", self.workdir.is_some()),
            ("prepare", self.prepare.is_some()),
            ("sandbox", self.sandbox.is_some()),
            ("repeatable", self.repeatable.is_some()),
        ];
        if let Some((key, _)) = for_programs.iter().find(|(_, is_set)| *is_set) {
            return Err(format!(
                "an agent with a `url` starts no program, so remove `{key}`"
            ));
        }
        if self
            .temperature
            .is_some_and(|it| !(0.0..=2.0).contains(&it))
        {
            return Err("`temperature` is a number from 0 to 2".into());
        }
        Ok(Kind::Model(ModelSettings {
            url: Url::parse(url.expose())
                .ok()
                .filter(|url| matches!(url.scheme(), "http" | "https"))
                .ok_or(r#"`url` must be a whole address, like "http://localhost:11434/v1""#)?,
            model: self.model.ok_or("an agent with a `url` needs a `model`")?,
            api_key: self.api_key,
            max_turns: self.max_turns.map_or(DEFAULT_MAX_TURNS, u32::from),
            max_tokens: self.max_tokens.map(u32::from),
            temperature: self.temperature,
        }))
    }
}

impl AgentSettings {
    /// Finds the first problem that parsing alone does not show.
    pub fn check(&self, name: &str) -> Result<(), Problem> {
        let problem = |key, message: &str| Err(Problem::new(["agents", name, key], message));
        let (interface, program) = match &self.kind {
            Kind::Program(interface, program) => (interface, program),
            Kind::Model(ModelSettings {
                api_key: Some(key), ..
            }) if HeaderValue::try_from(key.expose()).is_err() => {
                return problem(
                    "api_key",
                    "a key cannot hold a line break or a control character",
                );
            }
            Kind::Model(_) => return Ok(()),
        };
        let programs = [
            (interface.key(), Some(&program.command)),
            ("prepare", program.prepare.as_ref()),
        ];
        for (key, words) in programs {
            let is_blank =
                |words: &Vec<String>| words.first().is_none_or(|it| it.trim().is_empty());
            if words.is_some_and(is_blank) {
                let fix =
                    r#"name a program and then its arguments, like ["my-program", "--quiet"]"#;
                return problem(key, fix);
            }
        }
        if let Interface::Preset(preset) = interface {
            preset.check(name, program)?;
        }
        check_program(["agents", name], &program.command, &program.env)
    }

    /// Checks that the agent can start, without starting it. For a model, returns the endpoint's
    /// origin, which holds no secret, for the caller to try.
    pub fn health(&self, name: &str, base_dir: &Path) -> Result<Option<Url>, String> {
        if let Kind::Model(model) = &self.kind {
            return Ok(model.url.origin().ascii_serialization().parse().ok());
        }
        self.find_files(name, base_dir)?;
        self.confinement().map_err(|cause| cause.to_string())?;
        Ok(None)
    }

    /// Checks that the folders and programs that the settings name are there.
    pub(crate) fn find_files(&self, name: &str, base_dir: &Path) -> Result<(), String> {
        let Kind::Program(interface, settings) = &self.kind else {
            return Ok(());
        };
        let at = |key| move |reason: String| format!("`agents.{name}.{key}`: {reason}");
        if let Some(workdir) = settings.workdir(base_dir).filter(|path| !path.is_dir()) {
            let reason = format!("there is no folder {}", workdir.display());
            return Err(at("workdir")(reason));
        }
        let program = settings.program(&settings.command, base_dir);
        find_program(&program).map_err(at(interface.key()))?;
        if let Some(prepare) = &settings.prepare {
            find_program(&settings.program(prepare, base_dir)).map_err(at("prepare"))?;
        }
        let named = (settings.sandbox.iter()).flat_map(|it| it.read.iter().chain(&it.write));
        match named.map(|it| it.resolve(base_dir)).find(|it| !it.exists()) {
            Some(path) => Err(at("sandbox")(format!("there is no {}", path.display()))),
            None => Ok(()),
        }
    }

    /// Whether the agent is a program on this machine, and not a model behind a URL.
    pub fn is_program(&self) -> bool {
        matches!(self.kind, Kind::Program(..))
    }

    pub fn has_workdir(&self) -> bool {
        matches!(&self.kind, Kind::Program(_, program) if program.workdir.is_some())
    }

    pub fn is_command(&self) -> bool {
        matches!(self.kind, Kind::Program(Interface::Command, _))
    }

    /// Rouse can disable only a preset's tools, so any other program counts as having some.
    pub fn has_own_tools(&self) -> bool {
        match &self.kind {
            Kind::Program(Interface::Preset(_), program) => {
                !program.allow.is_empty() || program.args_may_add_tools()
            }
            _ => self.is_program(),
        }
    }

    /// Whether the agent can make changes that Rouse does not see, so that a retry may do harm.
    pub fn acts_on_its_own(&self) -> bool {
        match &self.kind {
            Kind::Program(_, program) if program.repeatable => false,
            Kind::Program(Interface::Preset(preset), program) => preset.can_act(program),
            // An ACP agent need not ask before it acts.
            Kind::Program(..) => true,
            Kind::Model(_) => false,
        }
    }

    /// The most bytes of a tool's result that reach its model whole. A command has no such limit.
    pub fn longest_tool_result(&self) -> Option<usize> {
        match self.kind {
            Kind::Program(Interface::Preset(preset), _) => Some(preset.longest_tool_result()),
            Kind::Program(Interface::Acp, _) => Some(LONGEST_TOOL_RESULT),
            Kind::Model(_) => Some(model::LONGEST_TOOL_RESULT),
            Kind::Program(Interface::Command, _) => None,
        }
    }

    /// Settings for a test run, without the agent's tools that could change something outside the
    /// run's folder. Also returns any warning for the owner.
    pub fn for_test(&self) -> (Self, Option<&'static str>) {
        let mut agent = self.clone();
        let Kind::Program(interface, program) = &mut agent.kind else {
            return (agent, None);
        };
        let before = program.allow.len();
        if program.workdir.is_some() || *interface == Interface::Acp {
            program.allow.remove(&Ability::Write);
        }
        if !matches!(interface, Interface::Preset(preset) if preset.confines_shell(program)) {
            program.allow.remove(&Ability::Shell);
        }
        if let (Interface::Preset(_), Some(sandbox)) = (&interface, &mut program.sandbox) {
            sandbox.read.append(&mut sandbox.write);
        }
        let caution = match interface {
            Interface::Preset(_) if program.args_may_add_tools() => {
                Some("The agent's `args` may give it tools, and Rouse cannot undo what those do.")
            }
            Interface::Preset(_) => (program.allow.len() < before).then_some(
                "In a test, the agent has no tools of its own that could change your files.",
            ),
            Interface::Command | Interface::Acp => {
                Some("The agent's program really runs, and Rouse cannot undo what it does unasked.")
            }
        };
        (agent, caution)
    }

    /// Describes the agent and its abilities, for an owner who is asked to approve. Leaves out the
    /// arguments and most of a URL, which may hold a key.
    pub fn describe(&self) -> String {
        [vec![self.describe_kind()], self.describe_reach()]
            .concat()
            .join(". ")
    }

    /// The start of that description, without the agent's reach.
    pub fn describe_kind(&self) -> String {
        let what = match &self.kind {
            Kind::Program(interface, program) => interface.describe(program),
            Kind::Model(ModelSettings { url, model, .. }) => {
                let host = url.host_str().unwrap_or_default();
                format!("the model {model} at {host}, with no tools of its own")
            }
        };
        format!("{what}, for up to {}", self.timeout)
    }
}

impl Interface {
    /// The key that names the program.
    fn key(self) -> &'static str {
        match self {
            Self::Command | Self::Preset(_) => "command",
            Self::Acp => "acp",
        }
    }

    fn describe(self, settings: &ProgramSettings) -> String {
        let program = settings.command.first().map_or("", String::as_str);
        let allowed = Vec::from_iter(settings.allow.iter().map(|ability| ability.describe()));
        let allowed = match allowed.is_empty() {
            true => "with none of its own tools".into(),
            false => format!("allowed to {}", allowed.join(" and ")),
        };
        let mut text = match self {
            Self::Command => format!("the command {program}"),
            Self::Preset(preset) => format!("{}, {allowed}", preset.info().product),
            Self::Acp => {
                format!("the ACP agent {program}, {allowed} as far as it asks for permission")
            }
        };
        if matches!(self, Self::Preset(_)) && settings.args_may_add_tools() {
            text += ", and with any tools that its `args` add";
        }
        if let Some(prepare) = settings.prepare.iter().flatten().next() {
            text += &format!(", after the command {prepare}");
        }
        text
    }
}

impl fmt::Debug for AgentSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Agent").field(&self.describe()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(keys: &str) -> Result<AgentSettings, String> {
        let agent: AgentSettings =
            toml::from_str(keys).map_err(|error| error.message().to_owned())?;
        agent.check("a").map_err(|problem| problem.to_string())?;
        Ok(agent)
    }

    #[test]
    fn an_agent_is_of_one_kind_and_has_only_the_keys_of_that_kind() {
        let model = "url = 'http://localhost/v1'\nmodel = 'm'";
        for (keys, expected) in [
            ("", "needs one of `preset`, `command`, `acp` and `url`"),
            ("preset = 'claude'\nacp = ['a']", "needs one of"),
            ("preset = 'clippy'", "`claude`, `codex`, `gemini`"),
            (
                "preset = 'claude'\nallow = ['Bash']",
                "`read`, `write`, `shell`, `web`",
            ),
            ("preset = 'claude'\napi_key = 'k'", "gets its key in `env`"),
            (
                "preset = 'codex'\nallow = ['read']",
                r#"a.allow: Codex reads files only through"#,
            ),
            ("command = ['a']\nallow = []", "limit a `command` with"),
            ("acp = ['a']\nsandbox = 'no'", "false, or a table"),
            ("acp = ['a']\nsandbox.host = []", "unknown field `host`"),
            (
                "acp = ['a']\nsandbox.hosts = ['http://a']",
                "no scheme or path",
            ),
            (
                "acp = ['a']\nprices.m = { input = -1, output = 1 }",
                "at least 0",
            ),
            ("acp = []", "a.acp: name a program"),
            ("acp = ['a']\nprepare = ['']", "a.prepare: name a program"),
            ("url = 'localhost:11434'\nmodel = 'm'", "a whole address"),
            ("url = 'http://localhost/v1'", "needs a `model`"),
            (&format!("{model}\ntemperature = nan"), "from 0 to 2"),
            (
                "acp = ['a']\nmax_tokens = 5",
                "`max_tokens` goes with `url`",
            ),
            (&format!("{model}\nworkdir = '.'"), "remove `workdir`"),
            (
                &format!("{model}\napi_key = \"k\\n\""),
                "a.api_key: a key cannot",
            ),
        ] {
            let error = load(keys).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn an_agent_says_what_it_can_do_by_itself() {
        let describe = |keys| load(keys).unwrap().describe_kind();
        assert_eq!(
            describe("preset = 'claude'"),
            "Claude Code, with none of its own tools, for up to 15m"
        );
        assert_eq!(
            describe("preset = 'codex'\nallow = ['shell', 'read']\nprepare = ['./get', 'hunter2']"),
            "Codex, allowed to read files and run commands, after the command ./get, for up to 15m"
        );
        assert_eq!(
            describe("url = 'https://example.com/hunter2'\nmodel = 'm'\ntimeout = '1m'"),
            "the model m at example.com, with no tools of its own, for up to 1m"
        );
    }

    #[test]
    fn a_preset_whose_args_may_give_it_tools_is_treated_as_having_them() {
        for (arg, has_tools) in [("--allowedTools=Bash", true), ("--effort=low", false)] {
            let keys = format!("preset = 'claude'\nargs = ['{arg}']");
            let agent: AgentSettings = toml::from_str(&keys).unwrap();
            assert_eq!(agent.has_own_tools(), has_tools);
            assert_eq!(agent.describe().contains("`args`"), has_tools);
            assert_eq!(agent.for_test().1.is_some(), has_tools);
        }
    }
}
