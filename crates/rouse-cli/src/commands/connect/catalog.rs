//! `rouse connect catalog`: the servers that can be installed by name.

use rouse_connect::{
    Connections,
    catalog::{Catalog, Entry, EntryTransport},
};
use serde_json::json;

use crate::output::{errln, print_json, print_list, safe};

#[derive(clap::Args)]
pub(super) struct Args {
    /// List only the servers with these words in their name or description
    #[arg(value_name = "WORD")]
    words: Vec<String>,
    /// Print each whole entry as a JSON object
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args, connections: &Connections) -> anyhow::Result<()> {
    let catalog = Catalog::load(connections.catalog_dir())?;
    for fault in catalog.errors() {
        errln!("warning: left out {}", safe(&fault.to_string()));
    }
    let found = catalog.search(&args.words.join(" "));
    let set_up = connections.list().await?;
    let state = |entry: &Entry| {
        let same = set_up.iter().find(|it| it.name == entry.name);
        same.map(|it| it.state)
    };
    let folder = safe(&connections.catalog_dir().to_string_lossy());
    let empty = format!(
        "Nothing in the catalog fits. `rouse connect search` looks in the MCP Registry, `rouse \
         connect install NAME --url URL` installs any server, and a file in {folder} adds an entry."
    );
    if args.json && !found.is_empty() {
        return found.into_iter().try_for_each(|entry| {
            let mut shown = json!(entry);
            shown["state"] = json!(state(entry));
            print_json(&shown)
        });
    }
    let header = ["NAME", "STATE", "NEEDS", "DESCRIPTION"];
    print_list(found, false, &empty, header, |it| {
        let state = state(it).map_or("-".into(), |it| it.to_string());
        [it.name.clone(), state, needs(it), it.description.clone()]
    })
}

fn needs(entry: &Entry) -> String {
    let mut needs = Vec::new();
    match &entry.transport {
        EntryTransport::Http { oauth, .. } => {
            needs.extend(oauth.as_ref().map(|_| "sign-in".to_owned()))
        }
        EntryTransport::Stdio { command, .. } => needs.extend(command.first().map(|program| {
            let program = program.to_string();
            program.rsplit('/').next().unwrap_or_default().to_owned()
        })),
    }
    if (entry.variables.iter()).any(|it| it.required && it.secret) {
        needs.push("key".into());
    }
    match needs.is_empty() {
        true => "-".into(),
        false => needs.join(", "),
    }
}
