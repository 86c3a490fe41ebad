//! What the names in a trigger's terms refer to. A request fails if that changes before approval.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use rouse_connect::{ToolPattern, Transport};
use rouse_ids::short_hash;
use rouse_protocol::key::canonical_json;
use serde::{Deserialize, Serialize};

use crate::{
    destinations::{Destination, host_and_port},
    triggers::{Config, Trigger},
};

/// Describes what each term refers to, by the term's key. A name alone would not show the owner
/// that an agent has a shell, or where results go.
pub(super) fn notes(terms: &Trigger, config: &Config) -> BTreeMap<String, String> {
    let agent = config.agents.get(&terms.agent).map(|agent| {
        let mut agent = agent.clone();
        agent.timeout = agent.timeout.min(terms.timeout.unwrap_or(agent.timeout));
        agent.describe()
    });
    let deliver = terms.deliver.iter().filter_map(|name| {
        let place = destination(config.destinations.get(name)?, config);
        Some(format!("{name}: {place}"))
    });
    let ask = (!terms.ask.is_empty()).then(|| "each call waits for you".to_owned());
    let ask = ask.into_iter().chain(tool_servers(&terms.ask, config));
    let case = "events with the same value share a conversation and a folder";
    let case = terms.case.as_ref().map_or("", |_| case);
    let authors = terms.authors(config.agents.get(&terms.agent));
    let costs = config
        .agents
        .get(&terms.agent)
        .map(|it| it.describe_costs());
    let checkout = config.forge_of(terms).filter(|_| terms.checkout).map(|(_, forge)| {
        let place = host_and_port(&forge.web_url()).to_owned();
        format!("the agent gets all branches of each event's repository at {place}, even a private one")
    });
    let own_source = terms.own_source().and_then(Result::ok);
    let notes = [
        (
            "arguments",
            own_source.map(|it| it.describe()).unwrap_or_default(),
        ),
        ("checkout", checkout.unwrap_or_default()),
        ("max_daily_cost", costs.unwrap_or_default().into()),
        ("server", server(&terms.server, config).unwrap_or_default()),
        ("agent", agent.unwrap_or_default()),
        (
            "session",
            terms.session.map(|it| it.describe()).unwrap_or_default(),
        ),
        ("from", authors.describe().into()),
        ("deliver", Vec::from_iter(deliver).join("; ")),
        ("tools", tool_servers(&terms.tools, config).join("; ")),
        ("ask", Vec::from_iter(ask).join("; ")),
        ("case", case.into()),
    ];
    let notes = notes.into_iter().filter(|(_, note)| !note.is_empty());
    notes.map(|(key, note)| (key.into(), note)).collect()
}

fn tool_servers(patterns: &BTreeSet<ToolPattern>, config: &Config) -> Vec<String> {
    let names = BTreeSet::from_iter(patterns.iter().map(ToolPattern::server));
    let described = names.into_iter().filter_map(|name| {
        let offered = &config.server(name)?.ok()?.tools;
        let mut text = format!("{name}: {}", server(name, config)?);
        for (word, names) in [("only", &offered.include), ("without", &offered.exclude)] {
            if !names.is_empty() {
                text += &format!(", {word} {}", names.join(" and "));
            }
        }
        Some(text)
    });
    described.collect()
}

fn destination(destination: &Destination, config: &Config) -> String {
    let text = destination.describe_with_location();
    match destination.server().and_then(|name| server(name, config)) {
        Some(place) => format!("{text} of {place}"),
        None => text,
    }
}

/// `None` for `local`, and for a server that cannot be used now.
fn server(name: &str, config: &Config) -> Option<String> {
    Some(match &config.server(name)?.ok()?.transport {
        Transport::Http { url, .. } => format!("the server at {}", host_and_port(url)),
        Transport::Stdio { command, .. } => format!("the command {}", command.first()?),
    })
}

/// A digest of the tables in the configuration file that a trigger's terms refer to.
///
/// It covers the keys that [`notes`] leave out, and an edit that `rouse up` has not read yet.
/// Variables are not filled in, so a process that lacks them can check it too.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct Definitions {
    file: PathBuf,
    digest: String,
}

impl Definitions {
    /// `None` if the file cannot be read or is not TOML, in which case Rouse cannot load it either.
    pub(crate) fn read(file: &Path, terms: &Trigger) -> Option<Self> {
        // A pipe cannot be read twice, and JSON can store only a UTF-8 path.
        let text =
            (file.is_file() && file.to_str().is_some()).then(|| rouse_config::read_text(file))?;
        let all: toml::Table = text.ok()?.parse().ok()?;
        let table = |kind: &str, name: &str| all.get(kind)?.get(name);

        let mut tables = vec![
            table("agents", &terms.agent),
            table("servers", &terms.server),
        ];
        tables.extend(terms.all_tools().map(|it| table("servers", it.server())));
        for destination in terms.deliver.iter().map(|name| table("destinations", name)) {
            let server = destination.and_then(|it| table("servers", it.get("server")?.as_str()?));
            tables.extend([destination, server]);
        }
        let tables = canonical_json(&serde_json::json!(tables));
        Some(Self {
            file: file.into(),
            digest: short_hash(&tables),
        })
    }

    pub(super) fn have_changed(&self, terms: &Trigger) -> bool {
        Self::read(&self.file, terms).is_some_and(|now| now != *self)
    }
}
