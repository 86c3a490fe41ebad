//! Waiting for the replicas of an earlier release, joining the others, and
//! logging how this one's configuration compares with theirs.

use std::{convert::Infallible, time::Duration};

use rouse_connect::KEY_VARIABLE;
use rouse_store::{Error, Rank, Store};
use tokio::{sync::Mutex, time::sleep};

use crate::{config::Config, store::migrate};

/// Nobody serves from when the last old replica stops until the next try.
const UPGRADE_RETRY: Duration = Duration::from_millis(200);

/// Creates or upgrades the store, once no replica of an earlier release runs on it.
pub(super) async fn upgrade_store(store: &Store) -> rouse_store::Result<()> {
    let mut outcome = migrate(store).await;
    if let Err(cause @ Error::OlderServer { .. }) = &outcome {
        tracing::warn!("waiting to start: {cause}");
    }
    while let Err(Error::OlderServer { .. }) = outcome {
        sleep(UPGRADE_RETRY).await;
        outcome = migrate(store).await;
    }
    outcome
}

pub(super) async fn join(config: &Config, store: &Store) -> anyhow::Result<()> {
    store.join(&config.digest(), config.lease).await?;
    let has_own_key =
        config.storage.variable(KEY_VARIABLE).is_none() && config.connections.key_file.is_none();
    if has_own_key && store.servers_elsewhere().await? > 0 {
        tracing::warn!(
            "replicas cannot read each other's connections unless each has the same {KEY_VARIABLE}"
        );
    }
    Ok(())
}

pub(super) async fn report_rank(store: &Store, reloading: &Mutex<()>) -> Infallible {
    let (mut peers, mut logged) = (store.peers(), Rank::Latest);
    loop {
        let no_reload = reloading.lock().await;
        // A lost connection to the store is logged elsewhere.
        if peers.rank() != logged
            && let Ok(rank) = store.rank().await
            && std::mem::replace(&mut logged, rank) != rank
        {
            match rank {
                Rank::Latest => tracing::info!("this replica has the latest configuration"),
                Rank::Older => tracing::warn!(
                    "a newer configuration has been in effect, so this replica ends no subscription \
                     and removes no trigger or source; a changed value makes its own the latest"
                ),
                Rank::Superseded => tracing::warn!(
                    "another replica has a newer configuration, so this one only answers requests"
                ),
            }
        }
        drop(no_reload);
        peers.changed().await;
    }
}
