use rouse_config::{ConfigPath, Problem};
use serde::Deserialize;

use super::{Config, LOG, trigger::find};

/// `[destinations.NAME]`: where results go.
#[derive(Debug, Clone, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Destination {
    File { path: ConfigPath },
    // With braces, because serde lets a unit variant ignore unknown keys.
    Log {},
}

impl Destination {
    /// What it is, without its secrets.
    pub fn describe(&self) -> String {
        match self {
            Self::File { .. } => "file".into(),
            Self::Log {} => "log".into(),
        }
    }

    pub(crate) fn takes_notices(&self) -> bool {
        true
    }
}

pub(super) fn check_all(config: &Config) -> Result<(), Problem> {
    let Some(name) = &config.notify else {
        return Ok(());
    };
    find("destination", name, &config.destinations, Some(LOG))
        .map_err(|message| Problem::new(["notify"], message))
}
