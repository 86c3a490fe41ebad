//! A trigger's terms, and the checks of them that need no server.

use std::{
    collections::BTreeSet,
    num::{NonZeroU32, NonZeroUsize},
};

use rouse_agents::AgentSettings;
use rouse_config::{ConfigPath, Duration, OneOrMany, Problem};
use rouse_connect::{LOCAL, ToolPattern};
use rouse_notices::{Audience, ChatId};
use rouse_protocol::DeliveryMode;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::{Config, EventNames, NO_AGENT, SessionWait, config::find};
use crate::{
    clock::Millis,
    destinations::{LOG, check_chat},
    gate::{Authors, Batch, Dollars, EventFilter, Expression, Gate, Keep, Rate, Starts},
};

const LONGEST_NAME: usize = 100;

/// Few enough that the list cannot push the other terms off the screen at an approval.
const MOST_RETRIES: usize = 20;

/// Each is a subscription of its own.
const MOST_EVENT_TYPES: usize = 50;

/// `[triggers.NAME]`: which events start which agent, and where its answers go.
///
/// As JSON, this is also the stored form of the trigger's agreement.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Trigger {
    /// Where the events come from: `"local"` for Rouse's own, or the name of a connected server.
    #[serde(default = "default_server")]
    pub server: String,
    /// The event type to listen for, or a list of them. `rouse events` lists a server's types.
    #[schemars(with = "OneOrMany<String>")]
    pub event: EventNames,
    /// Values for the event type's filters. With several types, each must have these filters.
    #[serde(default)]
    pub arguments: Map<String, Value>,
    /// A name in `[agents]`, or `"none"` to deliver the event itself.
    pub agent: String,
    /// What the agent is to do. It gets this text as written, so `${NAME}` is not filled in.
    #[serde(default = "default_instructions")]
    pub instructions: String,
    /// A file that holds the instructions, in place of `instructions`. Saving it is an edit to the
    /// configuration.
    #[serde(default, skip_serializing)]
    instructions_file: Option<ConfigPath>,
    /// Where the results go: a name in `[destinations]`, or a list of them.
    #[serde(default = "default_deliver", deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany<String>")]
    pub deliver: BTreeSet<String>,
    /// The Telegram chat, Discord thread or ntfy topic to use instead of the destination's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<rouse_config::schema::TextOrInteger>")]
    pub deliver_chat_id: Option<ChatId>,
    /// The tools that its runs may call, such as `["github/get_*"]`.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub tools: BTreeSet<ToolPattern>,
    /// More tools for its runs. Each call to one of these waits for your approval, even if `tools`
    /// names it too.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub ask: BTreeSet<ToolPattern>,
    /// A CEL expression. Events for which it has the same value share a conversation and a folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub case: Option<Expression>,
    /// How the events arrive. `auto` takes push, else webhook if there is a `public_url`, else
    /// poll.
    #[serde(default)]
    pub mode: Mode,
    /// Whose events get a run: `"anyone"`, `"trusted"`, or a list like `["trusted", "octocat"]`.
    /// The default is `"trusted"` if the agent has tools, and `"anyone"` if not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Authors>,
    /// A CEL expression. Only events for which it is true get a run.
    #[serde(default, rename = "where", skip_serializing_if = "Option::is_none")]
    pub filter: Option<Expression>,
    /// With this table, events that come close together share one run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<Batch>,
    /// Whether the agent's folder is a clone of the event's repository, on GitHub or Gitea.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub checkout: bool,
    /// Gives its events to an agent session that you have open, which is not confined. With `true`
    /// they wait for one. With a duration, they get an ordinary run after waiting that long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionWait>,
    /// How many runs may start. Further events wait in the inbox, and retries do not count.
    #[serde(default)]
    pub max_runs: Rate,
    /// The most runs at once; with 1, they run in order. `limits.concurrent_runs` applies too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_concurrent: Option<NonZeroUsize>,
    /// The most US dollars that its runs may cost in any 24 hours. Further events wait.
    #[serde(default = "default_max_daily_cost")]
    pub max_daily_cost: Dollars,
    /// The US dollars at which one run is stopped, where Rouse can count while the agent works.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_run_cost: Option<Dollars>,
    /// How many times in a row its own results may wake it before it is paused.
    #[serde(default = "default_max_echoes")]
    pub max_echoes: NonZeroU32,
    /// How long one attempt at a run may take. The agent's own `timeout` applies too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// The pause before each further attempt at a failed run. `[]` turns retries off.
    #[serde(default = "default_retry")]
    #[schemars(length(max = MOST_RETRIES))]
    pub retry: Vec<Duration>,
}

/// How a trigger's events travel from its server.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Push, else webhook if there is a public URL, else poll.
    #[default]
    Auto,
    Poll,
    Push,
    Webhook,
}

impl Mode {
    /// The delivery mode that the trigger requires, or `None` for `auto`.
    pub(crate) fn required(self) -> Option<DeliveryMode> {
        match self {
            Self::Auto => None,
            Self::Poll => Some(DeliveryMode::Poll),
            Self::Push => Some(DeliveryMode::Push),
            Self::Webhook => Some(DeliveryMode::Webhook),
        }
    }
}

fn default_server() -> String {
    LOCAL.into()
}

fn default_instructions() -> String {
    "Summarize this event in a few sentences.".into()
}

fn default_deliver() -> BTreeSet<String> {
    [LOG.into()].into()
}

fn default_max_daily_cost() -> Dollars {
    Dollars::whole(10)
}

fn default_max_echoes() -> NonZeroU32 {
    const { NonZeroU32::new(5).expect("5 is not zero") }
}

fn default_retry() -> Vec<Duration> {
    [10, 60].map(Duration::from_secs).into()
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeSet<String>, D::Error> {
    let names = OneOrMany::<String>::deserialize(deserializer)?;
    Ok(names.as_slice().iter().cloned().collect())
}

impl Trigger {
    /// Takes out `instructions_file`, for whoever reads the configuration. Terms hold only text.
    pub fn take_instructions_file(&mut self) -> Result<Option<ConfigPath>, &'static str> {
        match self.instructions_file.take() {
            Some(_) if self.instructions != default_instructions() => {
                Err("this takes the place of `instructions`, so remove one of them")
            }
            file => Ok(file),
        }
    }

    pub fn is_local(&self) -> bool {
        self.server == LOCAL
    }

    pub fn has_agent(&self) -> bool {
        self.agent != NO_AGENT
    }

    /// Whether each run belongs to a case. Without `case`, each run gets one of its own.
    pub(crate) fn has_cases(&self) -> bool {
        self.keeps_cases() || !self.ask.is_empty() || self.checkout
    }

    /// Whether a case stays open when nothing waits in it.
    pub(crate) fn keeps_cases(&self) -> bool {
        self.case.is_some()
    }

    /// The entries of `tools` and of `ask`.
    pub fn all_tools(&self) -> impl Iterator<Item = &ToolPattern> {
        self.tools.iter().chain(&self.ask)
    }

    pub(crate) fn has_tools(&self) -> bool {
        self.all_tools().next().is_some()
    }

    /// The servers that give it its tools and its events.
    pub fn servers(&self) -> impl Iterator<Item = &str> {
        let of_tools = self.all_tools().map(ToolPattern::server);
        of_tools.chain([self.server.as_str()])
    }

    /// Where its results go.
    pub fn audience(&self) -> Audience {
        Audience {
            destinations: self.deliver.clone(),
            chat_id: self.deliver_chat_id.clone(),
        }
    }

    /// The terms that decide which events get a run.
    pub(crate) fn event_filter(&self, agent: Option<&AgentSettings>) -> EventFilter {
        EventFilter {
            condition: self.filter.clone(),
            authors: self.authors(agent),
            batch: self.batch.clone(),
            case: self.case.clone(),
        }
    }

    /// A gate with these terms' limits. `earlier_starts` still count against `max_runs`.
    pub(crate) fn gate(&self, earlier_starts: impl IntoIterator<Item = Millis>) -> Gate {
        let starts = Starts::new(self.max_runs, earlier_starts);
        let batch = self.batch.clone();
        Gate::new(batch, starts, self.max_concurrent, self.max_daily_cost)
    }

    /// Whether the owner chose the pauses in `retry`.
    pub(crate) fn has_own_retry(&self) -> bool {
        self.retry != default_retry()
    }

    /// Whose events get a run. The default follows the agent, which may gain tools later.
    pub(crate) fn authors(&self, agent: Option<&AgentSettings>) -> Authors {
        match &self.from {
            Some(authors) => authors.clone(),
            None if self.session.is_some() => Authors::Trusted(BTreeSet::new()),
            None if self.has_tools() || agent.is_some_and(AgentSettings::has_own_tools) => {
                Authors::Trusted(BTreeSet::new())
            }
            None => Authors::Anyone,
        }
    }

    /// Whether a run gets a list of events, rather than one.
    pub(crate) fn gathers(&self) -> bool {
        (self.batch.as_ref()).is_some_and(|batch| batch.keep == Keep::All)
    }

    /// Finds the first mistake that can be found without asking the server.
    pub fn check(&self, name: &str, config: &Config) -> Result<(), Problem> {
        let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
        if name.len() > LONGEST_NAME
            || !name.starts_with(|c: char| c.is_ascii_alphanumeric())
            || !name.chars().all(plain)
        {
            return Err(Problem::new(
                ["triggers", name],
                format!(
                    "a trigger's name is part of a URL: use up to {LONGEST_NAME} letters, digits, \
                     `-`, `_` and `.`, starting with a letter or digit"
                ),
            ));
        }
        let at = |key| move |message: String| Problem::new(["triggers", name, key], message);
        config.find_server(&self.server).map_err(at("server"))?;
        if matches!(config.server(&self.server), Some(Ok(server)) if !server.events) {
            let refusal = rouse_connect::PoolError::EventsOff(self.server.clone());
            return Err(at("server")(refusal.to_string()));
        }
        for (key, patterns) in [("tools", &self.tools), ("ask", &self.ask)] {
            for pattern in patterns {
                config.find_server(pattern.server()).map_err(at(key))?;
            }
            if !self.has_agent() && !patterns.is_empty() {
                let message = "there is no agent to use them; remove them, or name one";
                return Err(at(key)(message.into()));
            }
        }
        if self.event.first().trim().is_empty() {
            return Err(at("event")("name an event type".into()));
        }
        if self.event.iter().len() > MOST_EVENT_TYPES {
            return Err(at("event")(format!(
                "name at most {MOST_EVENT_TYPES} types"
            )));
        }
        if self.event.is_several() && self.is_local() && !self.reads_log() {
            let message = "a chain, a schedule or a watched URL goes with no other type";
            return Err(at("event")(message.into()));
        }
        self.own_source().transpose().map_err(at("arguments"))?;
        find("agent", &self.agent, &config.agents, Some(NO_AGENT)).map_err(at("agent"))?;
        if self.case.is_some() && !self.has_agent() {
            let message = "there is no agent to hold a conversation; remove this, or name one";
            return Err(at("case")(message.into()));
        }
        if self.case.is_some() && self.batch.as_ref().is_some_and(|it| it.key.is_some()) {
            let message = "each case has batches of its own, so remove `batch.key`";
            return Err(at("case")(message.into()));
        }
        if self.session == Some(SessionWait::Forever) && self.has_agent() {
            let message = "the agent would never run; set `agent = \"none\"`, or write how long an \
                           event waits for a session, like \"10m\"";
            return Err(at("session")(message.into()));
        }
        if self.session.is_some() && self.has_cases() {
            let message =
                "an open session has no case; remove this, or `case`, `ask` and `checkout`";
            return Err(at("session")(message.into()));
        }
        if self.retry.len() > MOST_RETRIES {
            return Err(at("retry")(format!("give at most {MOST_RETRIES} pauses")));
        }
        if self.deliver.is_empty() {
            return Err(at("deliver")(format!("name a destination, like {LOG:?}")));
        }
        self.deliver.iter().try_for_each(|wanted| {
            find("destination", wanted, &config.destinations, Some(LOG)).map_err(at("deliver"))
        })?;
        self.check_checkout(name, config)?;
        check_chat(&self.audience(), &config.destinations).map_err(at("deliver_chat_id"))
    }
}
