//! Rotating the key that encrypts the stored secrets.

use std::{path::PathBuf, time::Duration};

use rouse_connect::{NewKey, Rotation, Unfinished};
use tokio::time::{Instant, sleep};

use super::App;
use crate::config::ConfigFile;

/// How long a command waits for the servers to notice a new key file.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(100);

/// What [`rotate`] has done.
pub struct Rotated {
    /// `None` if the command had the new key of a rotation already, and only went on with that.
    pub key: Option<NewKey>,
    /// The file in which the new key has been put. Without one, the owner has to save the key.
    pub saved_in: Option<PathBuf>,
    pub unfinished: Option<Unfinished>,
}

/// Takes a rotation as far as one command can. With `keep_file`, it leaves a key file as it is.
pub async fn rotate(config: &ConfigFile, keep_file: bool) -> anyhow::Result<Rotated> {
    let (storage, secrets) = config.find_storage_and_key()?;
    storage.ensure_exists()?;
    let rotation = Rotation::new(storage.open().await?, secrets.clone());
    let (mut key, mut saved_in) = (None, None);
    if !(rotation.unfinished().await?).is_some_and(|it| it.has_new_key) {
        let new = rotation.begin().await?;
        saved_in = secrets.file().filter(|_| !keep_file).map(PathBuf::from);
        if saved_in.is_some() {
            rotation.save_in_file(&new).await?;
        }
        key = Some(new);
    }
    let deadline = Instant::now() + PATIENCE;
    let mut unfinished = rotation.advance(false).await?;
    let is_in_file = |it: Unfinished| it.has_new_key && secrets.file().is_some();
    while unfinished.is_some_and(is_in_file) && Instant::now() < deadline {
        sleep(RETRY).await;
        unfinished = rotation.advance(false).await?;
    }
    Ok(Rotated {
        key,
        saved_in,
        unfinished,
    })
}

impl App {
    pub(crate) fn key_rotation(&self) -> Rotation {
        Rotation::new(self.store.clone(), self.connections.secrets().clone())
    }
}
