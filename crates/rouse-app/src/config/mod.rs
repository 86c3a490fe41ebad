//! `rouse.toml`, split into the settings of each part of Rouse.

mod address;
mod appwrite;
mod chats;
mod features;
mod file;
mod forges;
mod instructions;
mod limits;
mod live;
mod load;
mod otlp;
mod placeholders;
mod protected;
mod tls;

use std::{
    collections::BTreeSet,
    env,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use ipnet::IpNet;
use rouse_config::{Document, EnvFile, Problem};
use url::Url;

pub(crate) use self::{
    address::reachable,
    instructions::InstructionFiles,
    limits::ListenerLimits,
    live::LiveConfig,
    otlp::Otlp,
    tls::{Acme, Tls, TlsFiles},
};
use self::{
    appwrite::Appwrite,
    file::{AppliedBy, File},
};
pub use self::{instructions::read_instructions, load::ConfigFile};
use crate::store::{ConfigRecord, Storage};

pub const FILE_NAME: &str = "rouse.toml";

/// The top-level keys that a reload applies. Any other needs a restart.
pub(crate) fn live_keys() -> BTreeSet<&'static str> {
    let live = file::KEYS.iter().filter(|it| it.1 == AppliedBy::Reload);
    live.map(|it| it.0).collect()
}

/// The JSON Schema of the file, from which `cargo xtask generate` makes `rouse.schema.json`.
pub fn schema(generator: schemars::SchemaGenerator) -> schemars::Schema {
    generator.into_root_schema_for::<File>()
}

/// A configuration that has passed every check, with its defaults filled in.
pub struct Config {
    /// `None` if there is no file, which is a working empty set-up.
    pub path: Option<PathBuf>,
    pub storage: Storage,
    pub(crate) lease: Duration,
    /// In `rouse up`, this and `console` are the addresses that were bound.
    pub listen: SocketAddr,
    pub console: SocketAddr,
    pub(crate) console_url: Option<Url>,
    pub public_url: Option<Url>,
    pub(crate) trusted_proxies: Vec<IpNet>,
    pub(crate) tls: Option<Tls>,
    pub(crate) otlp: Option<Otlp>,
    pub(crate) listener_limits: ListenerLimits,
    pub(crate) settings: rouse_server::Settings,
    pub gateway: rouse_gateway::Config,
    pub gateway_limits: rouse_gateway::Limits,
    pub(crate) connections: rouse_connect::ConnectionSettings,
    pub appwrite: Option<Appwrite>,
    pub(crate) host: rouse_host::Config,
    pub host_limits: rouse_host::Limits,
    pub(crate) instruction_files: InstructionFiles,
    document: Document,
    /// Set if the command may fall back to the last applied configuration after a later error.
    on_fallback: Option<load::OnFallback>,
}

impl Config {
    /// The caller must still check it with [`Self::with_all_instructions`].
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        Self::new(Document::read(path)?, Some(path))
    }

    fn new(document: Document, path: Option<&Path>) -> anyhow::Result<Self> {
        features::check(&document)?;
        let mut file: File = document.deserialize()?;
        remember_secrets(&document, path);
        file.check().map_err(|problem| document.locate(&problem))?;

        let storage = load::storage(path, &file, &document)?;
        let instruction_files = InstructionFiles::read(&mut file.triggers, &storage.base_dir);
        let settings = file.settings(Default::default());

        let mut config = Self {
            path: path.map(Path::to_owned),
            tls: (file.tls(&storage.base_dir)).map_err(|problem| document.locate(&problem))?,
            trusted_proxies: file.trusted_proxies(),
            storage,
            lease: file.limits.for_store().lease,
            listen: file.listen(),
            console: file.console(),
            appwrite: Appwrite::of(&file),
            listener_limits: file.limits.listeners.over(Default::default()),
            gateway_limits: file.limits.gateway.over(Default::default()),
            host_limits: file.limits.for_host(settings.retention),
            settings,
            console_url: file.console_url.map(|url| url.0),
            otlp: file.otlp,
            public_url: file.public_url.map(|url| url.0),
            gateway: rouse_gateway::Config {
                sources: (file.sources.into_iter())
                    .map(|(name, table)| (name, table.into()))
                    .collect(),
                events: file.events,
                tokens: file.tokens,
                oauth: file.oauth,
                front: file.front,
            },
            connections: file.connections,
            host: rouse_host::Config {
                stored: Default::default(),
                forges: Default::default(),
                protected: Default::default(),
                servers: file.servers,
                agents: file.agents,
                destinations: file.destinations,
                triggers: file.triggers,
                default_agent: file.default_agent,
                elicitation: file.elicitation,
                notify: file.notify,
            },
            instruction_files,
            document,
            on_fallback: None,
        };
        config.host.protected = protected::of(&config);
        config.host.forges = forges::of(&config.gateway);
        config.host.link_forges();
        #[cfg(feature = "mail")]
        features::link_mail(&config.gateway, &config.host);
        let checked = chats::add_sources(&config.host.destinations, &mut config.gateway.sources);
        let checked = checked.and_then(|()| config.gateway.check());
        let checked = checked.and_then(|()| config.host.check_without_store());
        checked.map_err(|problem| config.locate(&problem))?;
        Ok(config)
    }

    /// Fails if an `instructions_file` could not be used.
    pub(crate) fn with_all_instructions(self) -> anyhow::Result<Self> {
        match &self.instruction_files.problem {
            Some(problem) => Err(self.locate(problem).into()),
            None => Ok(self),
        }
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// The top-level keys that differ between the two.
    pub(crate) fn changed_keys<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        let mut keys = self.document.changed_keys(&other.document);
        keys.extend((self.host.triggers != other.host.triggers).then_some("triggers"));
        keys
    }

    /// A hash of the keys that the replicas of one store should agree on.
    pub(crate) fn digest(&self) -> String {
        let mut text = self.document.canonical_form(&Vec::from_iter(live_keys()));
        for name in self.instruction_files.paths.keys() {
            text += &format!("{:?}", self.host.triggers[name].instructions);
        }
        rouse_ids::sha256_hex(text)
    }

    /// The variables that the configuration needs from the environment, as `.env` lacks them.
    pub fn shell_variables(&self) -> Vec<String> {
        let key = rouse_connect::KEY_VARIABLE;
        let mut names = self.document.shell_variables().clone();
        names.extend(env::var_os(key).map(|_| key.to_owned()));
        names.into_iter().collect()
    }

    /// Records this configuration in the data folder of `storage`.
    pub(crate) fn record_in_effect(&self, storage: &Storage) {
        let Some(path) = (storage.configuration.clone()).filter(|_| !storage.is_stateless) else {
            return;
        };
        let values = (self.document.expansions().iter())
            .filter(|it| !placeholders::holds_secret(&it.key))
            .map(|it| (it.written.clone(), it.value.clone()));
        let (text, values) = (Some(self.document.text().to_owned()), values.collect());
        if let Err(error) = (ConfigRecord { path, text, values }).save(&storage.data_dir) {
            tracing::warn!("cannot record the configuration in the data folder: {error}");
        }
    }

    pub(crate) fn locate(&self, problem: &Problem) -> rouse_config::Error {
        self.document.locate(problem)
    }
}

/// Registers the configuration's secrets with the redactor.
///
/// An agent may read `.env`, and inherits some of the environment, so all of both is passed.
fn remember_secrets(document: &Document, path: Option<&Path>) {
    let saved = path.and_then(|path| EnvFile::read(&path.with_file_name(".env")).ok());
    let own =
        env::vars_os().filter_map(|(name, it)| name.into_string().ok().zip(it.into_string().ok()));
    let saved = saved.into_iter().flat_map(EnvFile::into_variables);
    let variables = own.chain(saved.filter_map(|(name, value)| Some((name, value.ok()?))));
    rouse_connect::remember_configuration(&document.deserialize().unwrap_or_default(), variables);
}
