//! The top level of `rouse.toml`, as it is written.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
};

use ipnet::IpNet;
use rouse_config::{ConfigPath, Duration, Problem, Secret};
use rouse_server::Settings;
use rouse_store::Address;
use serde::Deserialize;

use super::{
    address::{ConsoleUrl, ListenAddress, Network, PublicUrl, check_public_url},
    limits::Limits,
    tls::{Tls, TlsKeys},
};

const LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7411);
const CONSOLE: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7412);
const LOCAL_PROXIES: [IpAddr; 2] = [LISTEN.ip(), IpAddr::V6(Ipv6Addr::LOCALHOST)];

// The kinds of source that live outside the gateway go between the braces.
rouse_gateway::source_kinds!(pub(super) SourceTable {
    "appwrite" => Appwrite(rouse_appwrite::source::Config),
});

/// How an edit to a top-level key takes effect.
#[derive(PartialEq)]
pub(super) enum AppliedBy {
    Reload,
    Restart,
}

/// Whether a top-level key needs a store.
#[derive(PartialEq)]
pub(super) enum Needs {
    Store,
    NoStore,
}

/// Declares [`File`] and [`KEYS`] together, so that no key can be left out of either.
macro_rules! top_level_keys {
    ($($(#[$($meta:tt)*])* $visibility:vis $key:ident: $type:ty => $by:ident, $needs:ident;)*) => {
        #[derive(Default, Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub(super) struct File {
            $($(#[$($meta)*])* $visibility $key: $type,)*
        }

        pub(super) const KEYS: &[(&str, AppliedBy, Needs)] =
            &[$((stringify!($key), AppliedBy::$by, Needs::$needs)),*];
    };
}

top_level_keys! {
    /// The address that faces the world, for MCP, webhooks and callbacks. `"0.0.0.0:7411"` opens it
    /// to other machines.
    #[schemars(extend("default" = LISTEN))]
    listen: Option<ListenAddress> => Restart, NoStore;
    /// The address that faces you, for the console, the metrics and the tools for agents.
    #[schemars(extend("default" = CONSOLE))]
    console: Option<ListenAddress> => Restart, NoStore;
    /// The URL at which you open the console, if it is behind a proxy.
    pub(super) console_url: Option<ConsoleUrl> => Restart, Store;
    /// The folder for the SQLite store, the folders of runs and the key to stored secrets. By
    /// default it is `rouse` in your user's data folder, such as `~/.local/share/rouse`.
    pub(super) data_dir: Option<ConfigPath> => Restart, NoStore;
    /// The URL at which the world reaches `listen`, through your proxy or tunnel. It must use
    /// `https`, unless it is on loopback and `egress.allow_loopback` is set.
    pub(super) public_url: Option<PublicUrl> => Restart, NoStore;
    /// Rouse believes the `X-Forwarded-For` header of these addresses or ranges.
    #[schemars(extend("default" = LOCAL_PROXIES))]
    trusted_proxies: Option<Vec<Network>> => Restart, NoStore;
    /// With this table, Rouse serves HTTPS on `listen`.
    tls: Option<TlsKeys> => Restart, NoStore;
    /// With this table, Rouse pushes its metrics to an OpenTelemetry collector.
    pub(super) otlp: Option<super::Otlp> => Restart, NoStore;
    /// The URL of a PostgreSQL database, which several replicas can share. Without it, Rouse uses
    /// SQLite in `data_dir`.
    #[schemars(with = "Option<String>", pattern(r"^\s*postgres(ql)?://"))]
    store: Option<Secret> => Restart, Store;
    /// How long Rouse keeps events for replay and delivery.
    #[schemars(extend("default" = Duration::from(Settings::default().retention)))]
    retention: Option<Duration> => Restart, Store;
    /// Whether to refuse MCP requests that lack an `Mcp-Name` or `Mcp-Param-*` header, and protocol
    /// revisions before 2026-07-28.
    strict: bool => Restart, NoStore;
    /// The destination for Rouse's notices. Without one, a notice about a trigger goes to that
    /// trigger's own destinations.
    pub(super) notify: Option<String> => Reload, Store;
    /// The agent of a new trigger that names none, whether an agent asks for the trigger or you add
    /// it by command. If you have only one agent, that is the default.
    pub(super) default_agent: Option<String> => Reload, Store;
    /// Whether you can approve a trigger in the app that runs `rouse mcp`.
    #[schemars(extend("default" = true))]
    pub(super) elicitation: Option<bool> => Reload, Store;
    /// A subscriber chooses its own callback URL, so Rouse delivers only over `https` and only to
    /// public addresses. These keys allow exceptions.
    egress: Egress => Restart, NoStore;
    /// These keys set how events reach subscribers.
    delivery: rouse_server::DeliveryKeys => Restart, NoStore;
    /// These keys bound what Rouse takes in and holds. A refusal names the key to raise.
    pub(super) limits: Limits => Restart, NoStore;
    /// Each entry is a bearer token. `rouse token create` makes more, outside the file.
    pub(super) tokens: BTreeMap<String, rouse_auth::tokens::TokenConfig> => Reload, Store;
    /// With this table, clients sign in with OAuth, at Rouse itself or at your own login. It needs
    /// `public_url`.
    pub(super) oauth: Option<rouse_auth::oauth::Config> => Reload, Store;
    /// With this table, another server's tools, resources and prompts appear on `/mcp`.
    pub(super) front: Option<rouse_gateway::mcp::FrontConfig> => Reload, Store;
    /// With this table, Rouse stands in for Appwrite's own MCP Events server, and needs no store
    /// for that. It needs `public_url`.
    pub(super) appwrite: Option<rouse_appwrite::stateless::Config> => Reload, NoStore;
    /// Each entry is a source of events. Its `kind` decides which other keys it has.
    pub(super) sources: BTreeMap<String, SourceTable> => Reload, Store;
    /// Each entry declares an event type, or adds to one. A name with a dot needs quotes.
    pub(super) events: BTreeMap<String, rouse_gateway::Declaration> => Reload, Store;
    /// Each entry is another MCP server. `rouse connect` adds more, outside the file.
    pub(super) servers: BTreeMap<String, rouse_connect::ServerConfig> => Reload, Store;
    /// These are the settings of `rouse connect`.
    pub(super) connections: rouse_connect::ConnectionSettings => Restart, Store;
    /// Each entry is an agent. It needs one of `preset`, `command`, `acp` and `url`.
    pub(super) agents: BTreeMap<String, rouse_agents::AgentSettings> => Reload, Store;
    /// Each entry is a place for results and notices. Its `kind` decides which other keys it has.
    pub(super) destinations: BTreeMap<String, rouse_host::Destination> => Reload, Store;
    /// Each entry is a trigger, which gives matching events to an agent and delivers its answers.
    pub(super) triggers: BTreeMap<String, rouse_host::Trigger> => Reload, Store;
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Egress {
    /// Whether callbacks and `public_url` may be on loopback, where they may also use `http`.
    allow_loopback: bool,
    /// Callbacks may be in these private ranges, such as `"10.20.0.0/16"`.
    allow_networks: Vec<Network>,
    /// Callbacks under these URLs need not answer a challenge before they get events.
    trusted_callbacks: Vec<PublicUrl>,
}

impl File {
    pub(super) fn check(&self) -> Result<(), Problem> {
        self.store()?;
        if self.listen() == self.console() && self.listen().port() != 0 {
            let key = self.console.map_or("listen", |_| "console");
            let fix =
                "`listen` faces the world and `console` only you, so give them different ports";
            return Err(Problem::new([key], fix));
        }
        let public_url = self.public_url.as_ref().map(|url| &url.0);
        if let Some(url) = public_url {
            check_public_url(url, self.egress.allow_loopback)
                .map_err(|message| Problem::new(["public_url"], message))?;
        }
        if let Some(appwrite) = &self.appwrite {
            appwrite.check(public_url, self.oauth.is_some())?;
        }
        if let Some(oauth) = &self.oauth {
            oauth.check(public_url)?;
        }
        if self.front.is_some() && self.appwrite.is_some() {
            return Err(Problem::new(
                ["front"],
                "cannot share /mcp with [appwrite]; remove one of them",
            ));
        }
        self.limits.check()
    }

    pub(super) fn store(&self) -> Result<Option<Address>, Problem> {
        let address = (self.store.as_ref()).map(|url| url.expose().parse::<Address>());
        (address.transpose()).map_err(|fault| Problem::new(["store"], fault.to_string()))
    }

    pub(super) fn listen(&self) -> SocketAddr {
        // A certificate authority connects from outside, and only to this port.
        let default = match self.tls.as_ref().is_some_and(|it| it.acme.is_some()) {
            true => SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), 443),
            false => LISTEN,
        };
        self.listen.map_or(default, |address| address.0)
    }

    pub(super) fn console(&self) -> SocketAddr {
        self.console.map_or(CONSOLE, |address| address.0)
    }

    /// The default trusts a proxy or tunnel on this machine.
    pub(super) fn trusted_proxies(&self) -> Vec<IpNet> {
        match &self.trusted_proxies {
            Some(networks) => networks.iter().map(|network| network.0).collect(),
            None => LOCAL_PROXIES.map(IpNet::from).into(),
        }
    }

    pub(super) fn tls(&self, base_dir: &Path) -> Result<Option<Tls>, Problem> {
        let public_url = self.public_url.as_ref().map(|url| &url.0);
        (self.tls.as_ref().map(|it| it.check(base_dir, public_url))).transpose()
    }

    /// Returns `defaults`, overridden by the server settings in the file.
    pub(super) fn settings(&self, defaults: Settings) -> Settings {
        let egress = &self.egress;
        let mut settings = self.delivery.over(self.limits.server.over(defaults));
        settings.strict = self.strict;
        settings.retention = self.retention.map_or(settings.retention, Duration::get);
        settings.allow_loopback = egress.allow_loopback;
        settings.allow_networks = egress.allow_networks.iter().map(|net| net.0).collect();
        let callbacks = egress.trusted_callbacks.iter();
        settings.trusted_callbacks = callbacks.map(|url| url.0.clone()).collect();
        settings
    }
}

#[cfg(test)]
mod tests {
    use rouse_config::Document;

    use super::*;

    fn read(text: &str) -> Result<File, rouse_config::Error> {
        Document::parse("test.toml".as_ref(), text, &|_| None)?.deserialize()
    }

    fn effect(text: &str) -> String {
        let file = read(text).unwrap();
        let (limits, settings) = (&file.limits, file.settings(Settings::default()));
        let parts = (
            limits.listeners.over(Default::default()),
            limits.gateway.over(Default::default()),
            limits.for_host(settings.retention),
        );
        let store = limits.for_store();
        format!("{:#?}", (settings, parts, store.disk_reserve, store.lease))
    }

    #[test]
    fn a_filtered_event_is_kept_no_longer_than_the_log_unless_the_owner_says_so() {
        assert!(effect("retention = '5s'").contains("filtered_retention: 5s"));
        let chosen = effect("retention = '5s'\nlimits.filtered_retention = '9s'");
        assert!(chosen.contains("filtered_retention: 9s"));
    }

    #[test]
    fn the_schema_has_the_real_defaults_and_each_key_changes_its_own_setting() {
        let generator = schemars::generate::SchemaSettings::draft07();
        let generator = generator.with(|it| it.inline_subschemas = true);
        let schema = crate::config::schema(generator.into_generator()).to_value();
        let default = effect("");
        let mut effects = vec![default.clone()];
        for table in ["delivery", "limits"] {
            let keys = &schema["properties"][table]["properties"];
            for (key, property) in keys.as_object().unwrap() {
                let value = property["default"].to_string();
                assert_eq!(
                    effect(&format!("{table}.{key} = {value}")),
                    default,
                    "{key}"
                );
                let changed = value
                    .replacen(|c: char| c.is_ascii_digit(), "7", 1)
                    .replace("\"7d", "\"9d")
                    .replace("\"refuse", "\"drop-oldest");
                let changed = effect(&format!("{table}.{key} = {changed}"));
                assert!(!effects.contains(&changed), "{key}");
                effects.push(changed);
            }
        }
    }

    #[test]
    fn a_mistake_among_the_limits_of_several_parts_has_its_line_and_key() {
        for (line, expected) in [
            ("stream = 5", "stream: unknown key; did you mean `streams`?"),
            ("max_nesting = 5", "max_nesting: unknown key"),
            ("retention = '1d'", "retention: unknown key"),
            (
                "tool_calls = 0",
                "tool_calls: expected a whole number above",
            ),
            ("log_size = 0", "log_size: expected a size above zero"),
            ("log_full = 'drop'", "log_full: unknown value"),
            ("log_full = true", "log_full: expected a string"),
            ("drain = 5", "drain: expected a duration"),
        ] {
            let text = format!("[limits]\ntokens = 1\n{line}\nlease = '5s'");
            let error = read(&text).err().unwrap().to_string();
            assert!(error.contains(&format!(":3: limits.{expected}")), "{error}");
        }
    }
}
