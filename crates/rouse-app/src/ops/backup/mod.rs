//! Backing the store up, restoring it, and copying it to PostgreSQL.

mod access;
mod copies;
mod restore;
mod secrets;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use rouse_host::triggers::registry;
use rouse_notices::Notice;
use rouse_store::{Store, Tx};
use tempfile::TempDir;

pub(crate) use self::secrets::finish_restore;
pub use self::{copies::Backup, restore::restore};
use crate::{
    ErrorKind,
    config::ConfigFile,
    store::{self, Storage},
};

const PAUSED: &str = "its store was restored from a backup, so it may run events a second time";

const RESTORED: &str = "the store was restored from a backup";

/// Writes a backup, and returns where the key to its secrets is kept.
pub async fn back_up(config: &ConfigFile, to: PathBuf) -> anyhow::Result<String> {
    let (storage, key) = config.find_storage_and_key()?;
    storage.ensure_exists()?;
    let (store, loading) = (storage.open().await?, key.clone());
    store.read(move |tx| loading.load(tx)).await?;
    key.check()?;
    let key_place = key.place();
    let path = to.clone();
    // This runs on the copy itself, so that restoring the file by hand is safe too.
    let prepare = move |tx: &Tx<'_>| {
        Backup::new(&path).record(tx)?;
        registry::pause_all(tx, PAUSED)?;
        rouse_host::cases::calls::withdraw_all(tx, RESTORED)?;
        secrets::seal(tx, &key)?;
        let text = format!(
            "This store was restored from a backup of {:.0}, with every trigger paused. What \
             happened after that time is undone.",
            Timestamp::now()
        );
        rouse_notices::notify(tx, &Notice::new("restored", text))
    };
    write_file(&storage, &store, to.clone(), prepare).await?;
    // The backup is whole, even if the store takes no write.
    if let Err(error) = store.write(move |tx| Backup::new(&to).record(tx)).await {
        tracing::warn!("`rouse erase` will not name this backup: {error}");
    }
    Ok(key_place)
}

/// Copies the SQLite store to the empty database that `store` names, and says what was copied.
pub async fn copy_to_database(storage: &Storage) -> anyhow::Result<String> {
    if storage.address.is_none() {
        let message = r#"there is nowhere to copy to; set `store = "postgres://…"` first"#;
        return Err(ErrorKind::Invalid.because(message).into());
    }
    let file = storage.file();
    ensure!(file.exists(), "there is no store at {}", file.display());
    let source = Store::open(&file)?;
    let target = storage.open_to_fill().await?;
    // An upgrade would take the claim below for another server's.
    store::migrate(&target).await?;
    // Keep `rouse up` out, since anything that it stored after the copy would be lost.
    store::claim(&source, storage)?;

    store::migrate(&source).await?;
    ensure!(
        target.servers_elsewhere().await? == 0 && !store::is_used(&target).await?,
        "{target} is in use already, and is left as it is; name an empty database"
    );
    let rows = source.copy_to(&target).await?;
    storage.retire_file(&target)?;
    Ok(format!("{rows} rows from {source} to {target}"))
}

/// Writes a backup file, which is SQLite even if the store is PostgreSQL.
async fn write_file(
    storage: &Storage,
    store: &Store,
    to: PathBuf,
    prepare: impl FnOnce(&Tx<'_>) -> rouse_store::Result<()> + Send + 'static,
) -> anyhow::Result<()> {
    if !store.is_shared() {
        return Ok(store.back_up(to, prepare).await?);
    }
    let scratch = scratch(storage)?;
    let copy = Store::open(scratch.path().join("copy.db"))?;
    store::migrate(&copy).await?;
    store.copy_to(&copy).await?;
    Ok(copy.back_up(to, prepare).await?)
}

fn scratch(storage: &Storage) -> anyhow::Result<TempDir> {
    let folder = &storage.data_dir;
    TempDir::with_prefix_in(".rouse-copy-", folder)
        .with_context(|| format!("cannot write to {}", folder.display()))
}
