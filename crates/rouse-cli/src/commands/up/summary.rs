//! What `rouse up` says once it serves.

use std::net::SocketAddr;

use rouse_connect::Listed;
use rouse_gateway::Source;
use rouse_host::registry::{Entry, State};
use url::Url;

use crate::{
    config::{Appwrite, Config},
    output::{errln, outln, safe},
};

/// Starts the first line on stdout, and is followed by the URL. Scripts wait for it.
pub(crate) const UP_AT: &str = "Rouse is up at ";

pub(super) fn print(
    config: &Config,
    triggers: &[Entry],
    listen: SocketAddr,
    console: SocketAddr,
    entrance: &Url,
) {
    let base = begin(config, listen);
    row("Data", &config.data_dir.display().to_string());
    if let Some(address) = &config.storage.address {
        row("Store", &address.to_string());
    }
    row("Console", entrance.as_str());
    match entrance.fragment() {
        Some(_) => row(
            "",
            "(signs in one browser; `rouse open` makes another link)",
        ),
        None => row("", "(`rouse open` signs you in)"),
    }
    row("MCP clients", &format!("{base}/mcp"));
    appwrite(config);

    let sources = &config.gateway.sources;
    if sources.values().any(Source::is_publish) {
        row("Your events", &format!("{base}/publish"));
    }
    let mut senders = Vec::new();
    for (name, source) in sources {
        if let Some(webhook) = source.webhook() {
            row(webhook.sender(), &format!("{base}/ingest/{name}"));
            senders.push(webhook.sender());
        }
    }
    if !senders.is_empty() && config.public_url.is_none() && listen.ip().is_loopback() {
        let who = match senders[..] {
            [only] => format!("{only} cannot reach that"),
            _ => "no provider can reach those".to_owned(),
        };
        row(
            "",
            &format!("({who}: put a tunnel or proxy in front, and set `public_url`)"),
        );
    }
    for (name, source) in sources {
        if let Some(activity) = source.activity() {
            row("Source", &format!("{name}: {activity}"));
        }
    }
    row(
        "Your agents",
        &format!("`rouse mcp`, or http://{console}/agent"),
    );
    row("Counters", &format!("http://{console}/metrics"));

    for entry in triggers {
        let (name, trigger) = (&entry.name, &entry.terms);
        let destinations = Vec::from_iter(trigger.deliver.iter().map(String::as_str)).join(", ");
        let path = format!("{} -> {} -> {destinations}", trigger.event, trigger.agent);
        match entry.state {
            State::On => row("Trigger", &format!("{name}: {path}")),
            off => row("Trigger", &format!("{name} ({}): {path}", off.as_str())),
        }
    }
}

/// For `[appwrite]` alone.
pub(super) fn print_stateless(config: &Config, listen: SocketAddr, console: SocketAddr) {
    let base = begin(config, listen);
    row("Data", "none; with [appwrite] alone, nothing is stored");
    row("MCP clients", &format!("{base}/mcp"));
    appwrite(config);
    row("Counters", &format!("http://{console}/metrics"));
}

/// Prints the first lines, and gives the address that the world uses.
fn begin(config: &Config, listen: SocketAddr) -> String {
    let scheme = if config.tls.is_some() {
        "https"
    } else {
        "http"
    };
    // Nobody reading stdout is no reason to stop serving.
    let _ = outln!("{UP_AT}{scheme}://{listen}");

    let base = match &config.public_url {
        Some(url) => url.as_str().trim_end_matches('/').to_owned(),
        None => format!("{scheme}://{listen}"),
    };
    match &config.path {
        Some(path) => row("Configuration", &path.display().to_string()),
        None => row("Configuration", "none found; `rouse init` writes one"),
    }
    base
}

pub(super) fn print_servers(servers: &[Listed]) {
    for server in servers {
        let standing = server.detail.as_deref().unwrap_or(server.state.as_str());
        row("Server", &format!("{}: {standing}", server.name));
    }
}

fn appwrite(config: &Config) {
    if let Some(Appwrite { table, .. }) = &config.appwrite {
        let (endpoint, key) = (&table.endpoint, table.sealing_keys.active().id());
        row(
            "Appwrite",
            &format!("for the users of {endpoint}, sealed with the key {key}"),
        );
    }
}

fn row(label: &str, text: &str) {
    match crate::logging::is_json() {
        true => tracing::info!(about = label, "{text}"),
        false => errln!("  {label:<15}{}", safe(text)),
    }
}
