//! Flags and values that several commands take.

use std::{net::SocketAddr, path::PathBuf};

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use rouse_app::{
    config::{Config, ConfigFile},
    ops::{customers::Whose, parse_time},
    store::Store,
};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::output::{errln, safe};

// The `--config` flag. clap would show a doc comment in the help of each command.
#[derive(clap::Args)]
pub(crate) struct ConfigArg {
    /// The configuration [default: rouse.toml here, else in your configuration folder]
    #[arg(long, short, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
}

impl ConfigArg {
    pub(crate) fn read(&self) -> anyhow::Result<ConfigFile> {
        ConfigFile::read(self.config.clone())
    }

    /// For a command that uses no secret. See [`ConfigFile::load`].
    pub(crate) fn load(&self) -> anyhow::Result<Config> {
        load_or_fall_back(&self.read()?)
    }

    pub(crate) async fn open_store(&self) -> anyhow::Result<Store> {
        self.read()?.find_storage()?.open().await
    }
}

pub(crate) fn load_or_fall_back(file: &ConfigFile) -> anyhow::Result<Config> {
    file.load(|fault| {
        let fault = safe(&format!("{fault:#}"));
        errln!("warning: {fault}\nGoing on with the configuration that was last in effect.");
    })
}

// The flags that name a customer.
#[derive(clap::Args)]
pub(crate) struct CustomerArgs {
    /// Only the subscriptions of the token with this name, or of this OAuth subject
    #[arg(long, value_name = "NAME")]
    client: Option<String>,
    /// Only the subscriptions of clients with these pins, like '{"shop": "acme"}'
    #[arg(long = "args", value_name = "JSON", value_parser = object)]
    pins: Option<Map<String, Value>>,
}

impl CustomerArgs {
    pub(crate) fn whose(self) -> Whose {
        Whose::new(self.client, self.pins)
    }
}

pub(crate) fn object(text: &str) -> Result<Map<String, Value>, String> {
    serde_json::from_str(text)
        .map_err(|error| format!(r#"expected a JSON object, like '{{"shop": "acme"}}' ({error})"#))
}

/// A time without a zone is a local one.
pub(crate) fn time(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim();
    let local = || {
        TimeZone::system()
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    parse_time(text).or_else(local).ok_or(
        r#"expected how long ago, like 2h, or a time, like 2030-01-31 or "2030-01-31 14:00""#,
    )
}

pub(crate) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.replace("localhost:", "127.0.0.1:").parse();
    address.map_err(|_| "expected an IP address and a port, like 127.0.0.1:8080")
}

/// Parses a variant of an enum by its name in JSON.
pub(crate) fn word<T: DeserializeOwned>(text: &str) -> Result<T, serde_json::Error> {
    serde_json::from_value(text.into())
}
