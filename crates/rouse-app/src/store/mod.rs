//! The data folder and the store.

mod config_record;
mod owner_commands;
mod schema;

use std::{
    fmt::Display,
    fs::{self, DirBuilder, OpenOptions, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::Context;
use rouse_config::EnvFile;
use rouse_store::Address;
pub use rouse_store::Store;

pub(crate) use self::config_record::ConfigRecord;
pub use self::owner_commands::OwnerCommands;
pub(crate) use self::schema::migrate;
use crate::ErrorKind;

/// A file that holds the address of the database that replaced the SQLite file.
const MOVED_NOTE: &str = "rouse.db.moved";

const PRIVATE: u32 = 0o700;

/// Any row in one of these is something that a user has stored.
const SIGNS_OF_USE: &[&str] = &[
    "events",
    "log_floor WHERE pruned > 0",
    "subscriptions",
    "tokens",
    "agent_tokens",
    "host_triggers",
    "connections",
    "oauth_grants",
];

/// Where the data folder and the store are.
pub struct Storage {
    /// The configuration's absolute path, if there is a file.
    pub(crate) configuration: Option<PathBuf>,
    /// Where relative paths start. It is absolute, as is `data_dir`.
    pub base_dir: PathBuf,
    pub data_dir: PathBuf,
    /// Whether the configuration names no `data_dir`.
    pub(crate) is_default: bool,
    /// With `[appwrite]` alone there is no store.
    pub is_stateless: bool,
    /// The PostgreSQL database. Without one, the store is [a file](Self::file).
    pub address: Option<Address>,
    pub(crate) disk_reserve: Option<u64>,
}

impl Storage {
    /// Creates the data folder and the store if need be. `rouse up` may be running on them.
    pub async fn open(&self) -> anyhow::Result<Store> {
        let store = self.open_unmigrated().await?;
        migrate(&store).await?;
        Ok(store)
    }

    /// For a command that has no use for a new store.
    pub(crate) fn ensure_exists(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.address.is_some() || self.file().exists(),
            "there is no store in {}; name your configuration with --config",
            self.data_dir.display()
        );
        Ok(())
    }

    /// Opens the store for a caller that checks or claims it before anything is written.
    pub(crate) async fn open_unmigrated(&self) -> anyhow::Result<Store> {
        let store = self.open_to_fill().await?;
        if let Some(bytes) = self.disk_reserve {
            store.set_disk_reserve(bytes);
        }
        // One write would make the database unfit for the copy, and hide what the file holds.
        anyhow::ensure!(
            !self.leaves_file_behind(&store).await?,
            "{} holds an earlier store, which has not been copied to {store}. `rouse store copy` \
             brings it along; to do without it, move the file away",
            self.file().display()
        );
        Ok(store)
    }

    /// Opens the store for a command that replaces all of its contents.
    pub(crate) async fn open_to_fill(&self) -> anyhow::Result<Store> {
        self.prepare_folder()?;
        Ok(match &self.address {
            Some(address) => Store::connect(address, &self.base_dir, &self.file()).await?,
            None => Store::open(self.file())?,
        })
    }

    /// Creates the data folder if need be. The default one serves a single configuration.
    pub(crate) fn prepare_folder(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.is_stateless,
            "with [appwrite] alone Rouse stores nothing, so this command has nothing to work on; \
             see `rouse doctor`, and the counters at /metrics on the `console` port"
        );
        let unusable = || {
            let folder = self.data_dir.display();
            format!("cannot use {folder} as the data folder; set `data_dir` to another")
        };
        make_private_folder(&self.data_dir).with_context(unusable)?;
        let Some(path) = self.configuration.as_ref().filter(|_| self.is_default) else {
            return Ok(());
        };
        match ConfigRecord::read(&self.data_dir) {
            Some(record) if record.is_of(path) => Ok(()),
            Some(record) => Err(self.belongs_to(record.path.display())),
            // A command may be run from the wrong folder, so only `rouse up` records the owner.
            None if self.file().exists() => Ok(()),
            None => {
                let record = ConfigRecord {
                    path: path.clone(),
                    ..ConfigRecord::default()
                };
                record.save(&self.data_dir).with_context(unusable)
            }
        }
    }

    pub(crate) fn belongs_to(&self, owner: impl Display) -> anyhow::Error {
        let folder = self.data_dir.display();
        let message = format!(
            "this configuration has no `data_dir`, and the default one belongs to {owner}. For a \
             store of its own, add `data_dir = \"data\"` as its first line. If it is that \
             configuration, moved or changed, add `data_dir = \"{folder}\"`"
        );
        ErrorKind::Invalid.because(message).into()
    }

    /// Reads a variable from the environment, then from the `.env` beside the configuration.
    pub fn variable(&self, name: &str) -> Option<String> {
        // Unless the file refers to it, that `.env` may be another program's, in any format.
        let saved = || EnvFile::read(&self.configuration.as_ref()?.with_file_name(".env")).ok();
        let set = std::env::var(name).ok();
        set.or_else(|| saved()?.get(name).ok()?)
    }

    pub fn owner_commands(&self) -> OwnerCommands {
        OwnerCommands::new(self.configuration.as_deref())
    }

    pub(crate) fn file(&self) -> PathBuf {
        self.data_dir.join("rouse.db")
    }

    /// Notes that `store` has been filled, and [the file](Self::file) is not wanted any more.
    pub(crate) fn retire_file(&self, store: &Store) -> anyhow::Result<()> {
        if !self.file().exists() {
            return Ok(());
        }
        let path = self.data_dir.join(MOVED_NOTE);
        fs::write(&path, store.to_string())
            .with_context(|| format!("cannot write {}", path.display()))
    }

    async fn leaves_file_behind(&self, store: &Store) -> anyhow::Result<bool> {
        if !store.is_shared() || !self.file().exists() {
            return Ok(false);
        }
        // The same database may have another address by now.
        let has_moved = match fs::read_to_string(self.data_dir.join(MOVED_NOTE)) {
            Ok(moved_to) => moved_to == store.to_string() || is_used(store).await?,
            Err(_) => false,
        };
        Ok(!has_moved && is_used(&Store::open(self.file())?).await?)
    }
}

/// Keeps `rouse up` out of the data folder, for as long as `store` lives.
pub(crate) fn claim(store: &Store, storage: &Storage) -> anyhow::Result<()> {
    match store.claim() {
        Err(rouse_store::Error::InUse { .. }) => Err(in_use(storage)),
        claimed => Ok(claimed?),
    }
}

pub(crate) fn in_use(storage: &Storage) -> anyhow::Error {
    let folder = storage.data_dir.display();
    anyhow::anyhow!("`rouse up` is running on {folder}; stop it first")
}

pub(crate) async fn is_used(store: &Store) -> anyhow::Result<bool> {
    migrate(store).await?;
    let select = |table: &&str| format!("SELECT 1 FROM {table}");
    let sql = Vec::from_iter(SIGNS_OF_USE.iter().map(select)).join(" UNION ALL ") + " LIMIT 1";
    let found = store.read(move |tx| tx.query_opt(&sql, &[], |_| Ok(())));
    Ok(found.await?.is_some())
}

fn make_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(PRIVATE).create(path)?;
    // An empty folder was made for us. One with files in it may be shared on purpose.
    let is_empty = fs::read_dir(path)?.next().is_none();
    let ignore = path.join(".gitignore");
    // A power cut may have kept the file's name without its contents.
    let is_cut_short =
        fs::metadata(&ignore).is_ok_and(|it| it.len() == 0) && fs::read_dir(path)?.count() == 1;
    if is_empty || is_cut_short {
        let mut new = OpenOptions::new();
        new.write(true).create(true).truncate(true).mode(0o600);
        let mut file = new.open(ignore)?;
        file.write_all(b"*\n")?;
        file.sync_all()?;
    }
    let is_private = fs::metadata(path)?.permissions().mode() & 0o077 == 0
        || (is_empty && fs::set_permissions(path, Permissions::from_mode(PRIVATE)).is_ok());
    if !is_private {
        let folder = path.display();
        tracing::warn!("other users can list the data folder {folder}; `chmod 700` it");
    }
    Ok(())
}
