//! What a source has made on the other side.

use std::sync::Arc;

use rouse_gateway::{polling::public_url, sources::postgres};
use rouse_host::{
    ReadUrl,
    runs::{EventFile, OpenEventFiles},
};

use crate::{
    config::Config,
    error::{ErrorKind, Result},
};

/// Drops the replication slot and the publication of a `postgres` source. Returns their name, unless
/// they were gone already.
pub async fn drop_slot(config: &Config, name: &str) -> Result<Option<String>> {
    let source = config.gateway.sources.get(name);
    let source = source.and_then(|it| it.settings::<postgres::Config>()).ok_or_else(|| {
        ErrorKind::NotFound.because(format!(
            "[sources] has no {name:?} of the kind \"postgres\"; if you have removed it, put it back for this command"
        ))
    })?;
    let dropped = source.drop_slot(name, &config.storage.base_dir).await;
    dropped.map_err(|cause| ErrorKind::Unavailable.because(cause))
}

/// Lets the host fetch the URLs that triggers watch.
pub(crate) fn read_url(config: &Config) -> ReadUrl {
    let allow_loopback = config.settings.allow_loopback;
    Arc::new(move |url| Box::pin(public_url::read(url, allow_loopback)))
}

/// Lets the host open the files that sources gave to their events.
pub(crate) fn event_files(store: &rouse_store::Store) -> OpenEventFiles {
    let store = store.clone();
    Arc::new(move |event, id| {
        let store = store.clone();
        Box::pin(async move {
            let files = rouse_gateway::event_files::open(&store, event, id).await?;
            let file = |(name, origin, content)| EventFile {
                name,
                origin,
                content,
            };
            Ok(files.into_iter().map(file).collect())
        })
    })
}
