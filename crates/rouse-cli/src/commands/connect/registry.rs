//! `rouse connect search`, and `rouse connect install` for a server of the MCP Registry.

use rouse_connect::{
    Connections, Operation,
    registry::{RegistryError, Way},
};

use super::opened;
use crate::{
    exit::usage,
    flags::word,
    output::{errln, print_list},
};

#[derive(clap::Args)]
pub(super) struct Query {
    /// The words to look for. The Registry finds only servers with the first word in their name
    #[arg(required = true, value_name = "WORD")]
    words: Vec<String>,
    /// The most servers to list
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    /// Print a JSON object for each server
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "A server of the MCP Registry, named as NAMESPACE/NAME[@VERSION]")]
pub(super) struct Choice {
    /// What to call it here. The default is the last part of its name
    #[arg(long = "as", value_name = "NAME", conflicts_with_all = ["url", "command"])]
    alias: Option<String>,
    /// How to reach it: remote, npm, pypi, oci or nuget. The default is the first that it offers
    #[arg(long, value_name = "WAY", value_parser = word::<Way>, conflicts_with_all = ["url", "command"])]
    via: Option<Way>,
}

pub(super) async fn search(args: Query, connections: &Connections) -> anyhow::Result<()> {
    let words = args.words.join(" ");
    let registry = connections.registry();
    let (found, has_more) = registry.search(&words, args.limit.into()).await?;
    let is_empty = found.is_empty();
    let empty = "The Registry has no such server. It searches only names, so try a shorter word.";
    let header = ["NAME", "VERSION", "VIA", "DESCRIPTION"];
    print_list(found, args.json, empty, header, |it| {
        let ways = Vec::from_iter(it.ways().iter().map(ToString::to_string)).join(",");
        let state = if it.is_deprecated {
            "(deprecated) "
        } else {
            ""
        };
        let description = format!("{state}{}", it.server.description);
        let ways = if ways.is_empty() { "-".into() } else { ways };
        [it.server.name, it.server.version, ways, description]
    })?;
    if has_more {
        errln!("There may be more: add a word, or raise --limit.");
    }
    if !is_empty && !args.json {
        errln!(
            "Anyone can list a server. `rouse connect install NAME` shows what it would run, and \
             asks you first."
        );
    }
    Ok(())
}

impl Choice {
    /// Only the Registry's names have a slash.
    pub(super) fn is_meant(&self, names: &[String]) -> bool {
        self.alias.is_some() || self.via.is_some() || names.iter().any(|it| it.contains('/'))
    }

    pub(super) async fn begin(
        &self,
        names: &[String],
        connections: &Connections,
    ) -> anyhow::Result<Operation> {
        let [name] = names else {
            return Err(usage("install one server of the MCP Registry at a time"));
        };
        let listing = match connections.registry().get(name).await {
            Err(RegistryError::Unknown(reason)) => return Err(usage(reason)),
            listing => listing?,
        };
        let begun = connections.begin_listed(&listing, self.alias.as_deref(), self.via);
        opened(begun.await)
    }
}
