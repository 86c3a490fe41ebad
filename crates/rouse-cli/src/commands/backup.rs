//! `rouse backup` and `rouse restore`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use jiff::Timestamp;
use rouse_console::Access;
use rouse_gateway::TokenStore;
use rouse_host::{AgentTokens, Notice, registry};
use rouse_store::{Store, Tx};
use tempfile::TempDir;

use crate::{
    config::ConfigArg,
    data::{self, Storage},
    output::{errln, safe},
};

const PAUSED: &str = "its store was restored from a backup, so it may run events a second time";
const RETURNED: &str = "Tokens that were revoked after the backup work again, and so do removed \
    customers, subscriptions and connections.";

#[derive(clap::Args)]
pub(crate) struct BackupArgs {
    /// The new file to write
    file: PathBuf,
    #[command(flatten)]
    config: ConfigArg,
}

#[derive(clap::Args)]
pub(crate) struct RestoreArgs {
    /// A file that `rouse backup` wrote
    file: PathBuf,
    #[command(flatten)]
    config: ConfigArg,
}

pub(crate) async fn back_up(args: BackupArgs) -> anyhow::Result<()> {
    let (storage, _) = args.config.find_storage()?;
    anyhow::ensure!(
        storage.address.is_some() || storage.file().exists(),
        "there is no store in {}; name your configuration with --config",
        storage.data_dir.display()
    );
    // In the copy itself, so that it is as safe to put back by hand.
    let prepare = |tx: &Tx<'_>| {
        registry::pause_all(tx, PAUSED)?;
        let text = format!(
            "This store was restored from a backup of {:.0}, with every trigger paused. {RETURNED}",
            Timestamp::now()
        );
        rouse_host::notify(tx, &Notice::new("restored", text))
    };
    write_file(&storage, &storage.open().await?, args.file.clone(), prepare).await?;
    let size = bytesize::ByteSize(fs::metadata(&args.file)?.len());
    errln!(
        "Wrote {} ({size}). It holds events and webhook secrets: keep it private.",
        args.file.display()
    );
    errln!(
        "It holds neither your configuration, nor its .env, nor the key to your connections' secrets."
    );
    Ok(())
}

/// A backup is an SQLite file, whichever database it is of.
async fn write_file(
    storage: &Storage,
    store: &Store,
    to: PathBuf,
    prepare: impl FnOnce(&Tx<'_>) -> rouse_store::Result<()> + Send + 'static,
) -> anyhow::Result<()> {
    if !store.is_shared() {
        rouse_host::migrate(store).await?;
        return Ok(store.back_up(to, prepare).await?);
    }
    let scratch = scratch(storage)?;
    let copy = Store::open(scratch.path().join("copy.db"))?;
    data::migrate(store).await?;
    data::migrate(&copy).await?;
    store.copy_to(&copy).await?;
    Ok(copy.back_up(to, prepare).await?)
}

fn scratch(storage: &Storage) -> anyhow::Result<TempDir> {
    let folder = &storage.data_dir;
    TempDir::with_prefix_in(".rouse-copy-", folder)
        .with_context(|| format!("cannot write to {}", folder.display()))
}

/// Keeps what was there in the folder `aside`, and gives whether there was anything.
async fn replace(storage: &Storage, backup: &Path, aside: &Path) -> anyhow::Result<bool> {
    if storage.address.is_none() {
        return match Store::restore(backup, &storage.file(), aside) {
            Err(rouse_store::Error::InUse { .. }) => Err(data::in_use(storage)),
            replaced => Ok(replaced?),
        };
    }
    let store = storage.open_to_fill().await?;
    data::claim(&store, storage)?;
    anyhow::ensure!(
        store.servers_elsewhere().await? == 0,
        "`rouse up` is running on {store}; stop every replica first. One that was killed counts \
         until its `limits.lease` is over"
    );
    let scratch = scratch(storage)?;
    let file = scratch.path().join("copy.db");
    Store::restore(backup, &file, aside)?;
    let copy = Store::open(file)?;
    data::migrate(&copy).await?;
    let was_used = data::is_used(&store).await?;
    if was_used {
        fs::create_dir(aside)?;
        write_file(storage, &store, aside.join("rouse.db"), |_| Ok(())).await?;
    }
    copy.copy_to(&store).await?;
    storage.retire_file(&store)?;
    Ok(was_used)
}

pub(crate) async fn restore(args: RestoreArgs) -> anyhow::Result<()> {
    let (storage, _) = args.config.find_storage()?;
    let aside = storage.data_dir.join(
        Timestamp::now()
            .strftime("replaced-%Y%m%dT%H%M%S%.3fZ")
            .to_string(),
    );
    let replaced = replace(&storage, &args.file, &aside).await?;
    let store = storage.open_to_fill().await?;
    rouse_host::migrate(&store).await?;
    // The file may be a plain copy of a store.
    let paused = store.write(|tx| registry::pause_all(tx, PAUSED)).await?;
    Access::open(store.clone()).await?.sign_out_all().await?;

    errln!("Restored {}.", args.file.display());
    if replaced {
        errln!("The store that was there is now in {}.", aside.display());
    }
    if paused > 0 {
        errln!(
            "Every trigger is paused, since it would run again what it ran after the backup. \
             `rouse trigger resume NAME` turns one back on."
        );
    }
    errln!("warning: {RETURNED}");
    let gateway = TokenStore::open(store.clone()).await?.list().await?;
    let agents = AgentTokens::open(store).await?.list().await?;
    let names = (gateway.into_iter().map(|it| it.name)).chain(agents.into_iter().map(|it| it.name));
    match Vec::from_iter(names) {
        names if names.is_empty() => errln!("The backup has no stored tokens."),
        names if names.len() > 20 => {
            errln!("Check its {} tokens with `rouse token list`.", names.len())
        }
        names => errln!(
            "Check these, and `rouse token revoke` any that should be gone: {}",
            safe(&names.join(", "))
        ),
    }
    Ok(())
}
