use std::{num::NonZeroUsize, path::Path};

use rouse_config::{ConfigPath, Duration, Secret};
use serde::Deserialize;
use url::Url;

use crate::secrets::Secrets;

const KEY_FILE: &str = "secret.key";

/// The `[connections]` table of the configuration.
#[derive(Debug, Clone, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ConnectionSettings {
    /// The folder of your own catalog entries.
    #[schemars(extend("default" = crate::catalog::FOLDER))]
    pub catalog: Option<ConfigPath>,
    /// The MCP Registry that `rouse connect search` and `install` ask.
    #[schemars(with = "Option<rouse_config::schema::Url>")]
    #[schemars(extend("default" = crate::registry::OFFICIAL))]
    pub registry: Option<Url>,
    /// The file with the key that encrypts stored secrets. The default is `secret.key` in
    /// `data_dir`.
    pub key_file: Option<ConfigPath>,
    /// How long an operation, such as an install, stays open. A retry does not extend it.
    pub deadline: Duration,
    /// The most operations that may be open at once.
    pub max_cards: NonZeroUsize,
    /// The most servers in one operation.
    pub max_targets: NonZeroUsize,
}

impl ConnectionSettings {
    /// `key` is the one from the environment, if there is one.
    pub fn secrets(&self, key: Option<Secret>, base_dir: &Path, data_dir: &Path) -> Secrets {
        let file = self.key_file.as_ref().map(|it| it.resolve(base_dir));
        Secrets::new(key, file.unwrap_or_else(|| data_dir.join(KEY_FILE)))
    }
}

impl Default for ConnectionSettings {
    fn default() -> Self {
        Self {
            catalog: None,
            registry: None,
            key_file: None,
            deadline: Duration::from_secs(5 * 60),
            max_cards: const { NonZeroUsize::new(32).expect("32 is not zero") },
            max_targets: const { NonZeroUsize::new(16).expect("16 is not zero") },
        }
    }
}
