//! What the owner of several replicas should know.

use std::path::Path;

use rouse_connect::KEY_VARIABLE;
use rouse_store::{Rank, Store};

use crate::{commands::store::is_used, config::Config, data};

/// Warns of a set-up that will not do what its owner expects.
pub(super) async fn advise(config: &Config, store: &Store) -> anyhow::Result<()> {
    if !store.is_shared() {
        return Ok(());
    }
    data::migrate(store).await?;
    let file = config.storage.file();
    anyhow::ensure!(
        is_used(store).await? || !holds_anything(&file).await?,
        "{store} is empty, and {} holds an earlier store. `rouse store copy` brings that along; to \
         start afresh instead, move the file away",
        file.display()
    );
    let has_own_key =
        config.variable(KEY_VARIABLE).is_none() && config.connections.key_file.is_none();
    if has_own_key && store.servers_elsewhere().await? > 0 {
        tracing::warn!(
            "replicas cannot read each other's connections unless each has the same {KEY_VARIABLE}"
        );
    }
    Ok(())
}

async fn holds_anything(file: &Path) -> anyhow::Result<bool> {
    if !file.exists() {
        return Ok(false);
    }
    let earlier = Store::open(file)?;
    data::migrate(&earlier).await?;
    Ok(is_used(&earlier).await?)
}

/// Never returns.
pub(super) async fn report_rank(store: &Store) {
    let (mut peers, mut told) = (store.peers(), Rank::Latest);
    loop {
        // Being cut off has a warning of its own.
        if peers.rank() != told
            && let Ok(rank) = store.rank().await
            && std::mem::replace(&mut told, rank) != rank
        {
            match rank {
                Rank::Latest => tracing::info!("this replica has the latest configuration"),
                Rank::Older => tracing::warn!(
                    "a newer configuration has been in force, so this replica ends no subscription \
                     and removes no trigger or source; any edit makes its own the latest"
                ),
                Rank::Superseded => tracing::warn!(
                    "another replica has a newer configuration, so this one only answers requests"
                ),
            }
        }
        peers.changed().await;
    }
}
