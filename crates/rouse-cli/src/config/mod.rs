//! Finding `rouse.toml`, and handing each part of Rouse its share of it.

mod address;
mod appwrite;
mod file;
mod limits;
mod otlp;
mod setup;

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use aws_lc_rs::digest::{SHA256, digest};
use directories::ProjectDirs;
use ipnet::IpNet;
use rouse_config::{Document, Problem, read_env_file};
use rouse_host::OwnerCommands;
use url::Url;

pub(crate) use self::appwrite::Appwrite;
use self::file::File;
pub(crate) use self::{limits::ListenerLimits, otlp::Otlp};
use crate::{data::Storage, exit::Usage, tls::TlsFiles};

pub(crate) const FILE_NAME: &str = "rouse.toml";

/// The top-level keys that a reload puts in force. Any other needs a restart.
pub(crate) const LIVE_KEYS: &[&str] = &[
    "agents",
    "appwrite",
    "default_agent",
    "destinations",
    "elicitation",
    "events",
    "notify",
    "oauth",
    "servers",
    "sources",
    "tokens",
    "triggers",
];

/// The `--config` flag.
#[derive(clap::Args)]
pub(crate) struct ConfigArg {
    /// The configuration [default: rouse.toml here, else in your configuration folder]
    #[arg(long, short, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
}

/// A configuration that has passed every check, with its defaults filled in.
pub(crate) struct Config {
    /// `None` if there is no file, which is a working empty set-up.
    pub(crate) path: Option<PathBuf>,
    /// Where relative paths start. Absolute, as is `data_dir`.
    pub(crate) base_dir: PathBuf,
    pub(crate) data_dir: PathBuf,
    pub(crate) storage: Storage,
    pub(crate) lease: Duration,
    pub(crate) listen: SocketAddr,
    pub(crate) console: SocketAddr,
    pub(crate) console_url: Option<Url>,
    pub(crate) public_url: Option<Url>,
    pub(crate) trusted_proxies: Vec<IpNet>,
    pub(crate) tls: Option<TlsFiles>,
    pub(crate) otlp: Option<Otlp>,
    pub(crate) disk_reserve: Option<u64>,
    pub(crate) listener_limits: ListenerLimits,
    pub(crate) settings: rouse_server::Settings,
    pub(crate) gateway: rouse_gateway::Config,
    pub(crate) gateway_limits: rouse_gateway::Limits,
    pub(crate) connections: rouse_connect::Settings,
    pub(crate) appwrite: Option<Appwrite>,
    pub(crate) host: rouse_host::Config,
    pub(crate) host_limits: rouse_host::Limits,
    document: Document,
}

impl ConfigArg {
    pub(crate) fn load(&self) -> anyhow::Result<Config> {
        match self.config.clone().or_else(find_file) {
            Some(path) => Config::read(&path),
            None => Config::new(Document::parse(FILE_NAME.as_ref(), "", &|_| None)?, None),
        }
    }

    /// Reads no other key, since an app that starts Rouse seldom passes on the owner's variables.
    pub(crate) fn find_storage(&self) -> anyhow::Result<(Storage, OwnerCommands)> {
        let path = self.config.clone().or_else(find_file);
        let document = match &path {
            Some(path) => Document::read_keys(path, &["data_dir", "store"])?,
            None => Document::parse(FILE_NAME.as_ref(), "", &|_| None)?,
        };
        let storage = storage(path.as_deref(), &document.deserialize()?, &document)?;
        let commands = owner_commands(path.as_deref(), &storage.base_dir);
        Ok((storage, commands))
    }
}

fn storage(path: Option<&Path>, file: &File, document: &Document) -> anyhow::Result<Storage> {
    let mut base_dir = std::path::absolute(path.unwrap_or(FILE_NAME.as_ref()))
        .context("cannot find the current folder")?;
    base_dir.pop();
    let data_dir = match (&file.data_dir, user_folders()) {
        (Some(data_dir), _) => data_dir.resolve(&base_dir),
        (None, Some(folders)) => folders.data_local_dir().to_owned(),
        (None, None) => Err(Usage::new("you have no home folder, so set `data_dir`"))?,
    };
    Ok(Storage {
        address: file.store().map_err(|problem| document.locate(&problem))?,
        base_dir,
        data_dir,
    })
}

fn owner_commands(path: Option<&Path>, base_dir: &Path) -> OwnerCommands {
    let absolute = path
        .and_then(Path::file_name)
        .map(|name| base_dir.join(name));
    OwnerCommands::new(absolute.as_deref())
}

fn find_file() -> Option<PathBuf> {
    let users = user_folders().map(|folders| folders.config_dir().join(FILE_NAME));
    // A broken link is found too, and reported: it should not pass for an empty set-up.
    [Some(FILE_NAME.into()), users]
        .into_iter()
        .flatten()
        .find(|path: &PathBuf| path.symlink_metadata().is_ok())
}

fn user_folders() -> Option<ProjectDirs> {
    ProjectDirs::from("", "", "rouse")
}

impl Config {
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        Self::new(Document::read(path)?, Some(path))
    }

    fn new(document: Document, path: Option<&Path>) -> anyhow::Result<Self> {
        let file: File = document.deserialize()?;
        file.check().map_err(|problem| document.locate(&problem))?;

        let storage = storage(path, &file, &document)?;

        let config = Self {
            path: path.map(Path::to_owned),
            tls: file.tls(&storage.base_dir),
            trusted_proxies: file.trusted_proxies(),
            base_dir: storage.base_dir.clone(),
            data_dir: storage.data_dir.clone(),
            storage,
            lease: file.limits.lease(),
            listen: file.listen(),
            console: file.console(),
            settings: file.settings(),
            appwrite: Appwrite::of(&file, &document)?,
            disk_reserve: file.limits.disk_reserve(),
            listener_limits: file.limits.for_listeners(),
            gateway_limits: file.limits.for_gateway(),
            host_limits: file.limits.for_host(),
            console_url: file.console_url.map(|url| url.0),
            otlp: file.otlp.clone(),
            public_url: file.public_url.map(|url| url.0),
            gateway: rouse_gateway::Config {
                sources: (file.sources.into_iter())
                    .map(|(name, table)| (name, table.into()))
                    .collect(),
                events: file.events,
                tokens: file.tokens,
                oauth: file.oauth,
            },
            connections: file.connections,
            host: rouse_host::Config {
                stored: Default::default(),
                servers: file.servers,
                agents: file.agents,
                destinations: file.destinations,
                triggers: file.triggers,
                default_agent: file.default_agent,
                elicitation: file.elicitation,
                notify: file.notify,
            },
            document,
        };
        let checked = config
            .gateway
            .check()
            .and_then(|()| config.host.check_without_store());
        checked.map_err(|problem| config.locate(&problem))?;
        Ok(config)
    }

    /// Whether it asks for the stateless Appwrite adapter, and for nothing else.
    pub(crate) fn is_stateless(&self) -> bool {
        self.appwrite
            .as_ref()
            .is_some_and(|appwrite| appwrite.is_alone)
    }

    /// The top-level keys that differ between the two.
    pub(crate) fn changed_keys<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        self.document.changed_keys(&other.document)
    }

    /// Stands for the keys that the replicas of one store should agree on.
    pub(crate) fn digest(&self) -> String {
        let text = self.document.canonical_form(LIVE_KEYS);
        hex::encode(digest(&SHA256, text.as_bytes()))
    }

    /// The variables that it needs from the environment, as its `.env` lacks them.
    pub(crate) fn shell_variables(&self) -> Vec<String> {
        let key = rouse_connect::KEY_VARIABLE;
        let mut names = self.document.shell_variables().clone();
        names.extend(std::env::var_os(key).map(|_| key.to_owned()));
        names.into_iter().collect()
    }

    pub(crate) fn owner_commands(&self) -> OwnerCommands {
        owner_commands(self.path.as_deref(), &self.base_dir)
    }

    /// Reads a variable from the environment, then from the `.env` beside the file.
    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        // Unless the file refers to it, that `.env` may be another program's, in any format.
        let saved = || read_env_file(&self.path.as_ref()?.with_file_name(".env")).ok();
        std::env::var(name).ok().or_else(|| saved()?.remove(name))
    }

    /// Gives a problem its file and line.
    pub(crate) fn locate(&self, problem: &Problem) -> rouse_config::Error {
        self.document.locate(problem)
    }
}
