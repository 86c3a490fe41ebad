//! The flags for a trigger's terms, which `add` and `edit` share.

use std::path::PathBuf;

use rouse_app::config::read_instructions;
use serde_json::{Map, Value};

use crate::{exit::usage, flags::object};

#[derive(clap::Args)]
pub(super) struct Terms {
    /// The event type, such as github.workflow_run.completed. For several, repeat it
    #[arg(long)]
    event: Vec<String>,
    /// The server that the events come from [default: local]
    #[arg(long)]
    server: Option<String>,
    /// The event type's filters, as in '{"repository": "acme/api"}'
    #[arg(long = "args", value_name = "JSON", value_parser = object)]
    arguments: Option<Map<String, Value>>,
    /// The agent to wake, or `none` to deliver the event itself [default: default_agent, or the only one]
    #[arg(long)]
    agent: Option<String>,
    /// What the agent is to do with each event [default: summarize it]
    #[arg(long, value_name = "TEXT")]
    instructions: Option<String>,
    /// Read the instructions from this file, once
    #[arg(long, value_name = "FILE", conflicts_with = "instructions")]
    instructions_file: Option<PathBuf>,
    /// A destination for the results. Repeat it, or use commas [default: log]
    #[arg(long, value_name = "DESTINATION", value_delimiter = ',')]
    deliver: Vec<String>,
    /// Tools that its runs may call, such as 'github/get_*'. Repeat it, or use commas
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    tools: Vec<String>,
    /// More tools, each call to which waits for your approval. Repeat it, or use commas
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    ask: Vec<String>,
    /// Events for which this expression has the same value share a conversation and a folder
    #[arg(long, value_name = "EXPRESSION")]
    case: Option<String>,
    /// Make the agent's folder a clone of the event's repository
    #[arg(long)]
    checkout: bool,
    /// Whose events get a run: anyone, trusted, or trusted,LOGIN,… [default: trusted if the agent has tools]
    #[arg(long, value_name = "WHO", value_delimiter = ',')]
    from: Vec<String>,
    /// Run only for events that pass this expression
    #[arg(long = "where", value_name = "EXPRESSION")]
    filter: Option<String>,
    /// How the events arrive: auto, poll, push or webhook [default: auto]
    #[arg(long)]
    mode: Option<String>,
    /// Any other key of a trigger, as in max_runs=10/h or batch.quiet=30s. Repeat it
    #[arg(long, value_name = "KEY=VALUE", value_parser = toml_line)]
    set: Vec<String>,
}

/// The value is TOML, or else a string that needs no quotes.
fn toml_line(text: &str) -> Result<String, &'static str> {
    const EXPECTED: &str = "expected a key and a value, as in max_runs=10/h";
    let (key, value) = text.split_once('=').ok_or(EXPECTED)?;
    let quoted = format!("{key}={}", toml::Value::from(value));
    [text.to_owned(), quoted]
        .into_iter()
        .find(|line| line.parse::<toml::Table>().is_ok())
        .ok_or(EXPECTED)
}

impl Terms {
    pub(super) fn may_name_a_server(&self) -> bool {
        self.server.is_some() || self.set.iter().any(|line| line.contains("server"))
    }

    pub(super) fn has_arguments(&self) -> bool {
        self.arguments.is_some()
    }

    /// The keys of `[triggers.NAME]`.
    pub(super) fn into_keys(self) -> anyhow::Result<Map<String, Value>> {
        let set = self.set.join("\n").parse::<toml::Table>();
        let set = set.map_err(|error| usage(format!("--set: {}", error.message())))?;
        let mut keys: Map<_, _> = serde_json::from_value(serde_json::to_value(set)?)?;
        let in_file = self.instructions_file.as_deref().map(read_instructions);
        let instructions = self.instructions.or(in_file.transpose().map_err(usage)?);
        let list = |items: Vec<String>| (!items.is_empty()).then(|| items.into());
        for (key, value) in [
            ("event", list(self.event)),
            ("server", self.server.map(Value::from)),
            ("arguments", self.arguments.map(Value::from)),
            ("agent", self.agent.map(Value::from)),
            ("instructions", instructions.map(Value::from)),
            ("deliver", list(self.deliver)),
            ("tools", list(self.tools)),
            ("ask", list(self.ask)),
            ("checkout", self.checkout.then_some(true.into())),
            ("case", self.case.map(Value::from)),
            ("from", list(self.from)),
            ("where", self.filter.map(Value::from)),
            ("mode", self.mode.map(Value::from)),
        ] {
            keys.extend(value.map(|value| (key.to_owned(), value)));
        }
        Ok(keys)
    }
}
