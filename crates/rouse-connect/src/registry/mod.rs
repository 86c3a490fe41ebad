//! The MCP Registry: a list of servers to which anyone can add.
//!
//! A [`Registry`] finds a [`Listing`], which becomes a catalog entry with its version pinned. All
//! of a listing's text is a stranger's.

mod convert;
mod listing;
#[cfg(test)]
mod tests;

use std::time::Duration;

use reqwest::StatusCode;
use rouse_net::{client_for, failure_cause, is_loopback};
use serde_json::Value;
use url::Url;

pub use self::listing::{Listing, Way};

pub(crate) const OFFICIAL: &str = "https://registry.modelcontextprotocol.io";

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY: usize = 8 << 20;
/// A search reads at most this many pages of 100.
const MAX_PAGES: usize = 10;

/// Why the Registry gave no listing.
#[derive(Debug, thiserror::Error)]
pub enum RegistryError {
    /// The name is wrong, so trying again will not help.
    #[error("{0}")]
    Unknown(String),
    #[error("cannot use the MCP Registry: {0}. `connections.registry` sets its address")]
    Unavailable(String),
}

/// A client of a registry's API, version 0.1.
pub struct Registry(Option<Url>);

impl Registry {
    /// With no `url`, it asks the official one.
    pub(crate) fn new(url: Option<Url>) -> Self {
        Self(url)
    }

    /// The latest version of each server that has the first word in its name, and the others in its
    /// name or description. The flag says that there may be more than `most`.
    pub async fn search(
        &self,
        words: &str,
        most: usize,
    ) -> Result<(Vec<Listing>, bool), RegistryError> {
        let words = words.to_lowercase();
        let first = words.split_whitespace().next().unwrap_or_default();
        let (mut found, mut cursor) = (Vec::new(), None::<String>);
        for _ in 0..MAX_PAGES {
            let mut url = self.url(&[])?;
            url.query_pairs_mut()
                .extend_pairs([("search", first), ("version", "latest"), ("limit", "100")])
                .extend_pairs(cursor.take().map(|cursor| ("cursor", cursor)));
            let page = fetch(url).await?.unwrap_or_default();
            let items = page["servers"].as_array();
            let items = items.ok_or_else(|| unavailable("its reply is no list of servers"))?;
            // One malformed listing must not hide the others.
            let listings = items.iter().filter_map(|item| Listing::read(item).ok());
            found.extend(listings.filter(|it| {
                let text = format!("{} {}", it.server.name, it.server.description).to_lowercase();
                words.split_whitespace().all(|word| text.contains(word))
            }));
            let next = page["metadata"]["nextCursor"].as_str();
            cursor = next.filter(|it| !it.is_empty()).map(Into::into);
            if cursor.is_none() || found.len() >= most {
                break;
            }
        }
        let has_more = cursor.is_some() || found.len() > most;
        found.truncate(most);
        Ok((found, has_more))
    }

    /// The server `NAME@VERSION`, or the latest version of `NAME`.
    pub async fn get(&self, wanted: &str) -> Result<Listing, RegistryError> {
        let wanted = wanted.trim();
        let (name, version) = wanted.split_once('@').unwrap_or((wanted, "latest"));
        let unknown = |what: &str| {
            RegistryError::Unknown(format!(
                "{wanted:?} {what}; `rouse connect search WORD` lists the servers of the MCP Registry"
            ))
        };
        if name.matches('/').count() != 1 {
            return Err(unknown("is not of the form NAMESPACE/NAME"));
        }
        let item = fetch(self.url(&[name, "versions", version])?).await?;
        let item = item.ok_or_else(|| unknown("is not listed"))?;
        let listing = Listing::read(&item).map_err(|reason| unknown(&reason))?;
        let is_version = version == "latest" || listing.server.version == version;
        match listing.server.name.eq_ignore_ascii_case(name) && is_version {
            true => Ok(listing),
            false => Err(unavailable("it answered with another server or version")),
        }
    }

    fn url(&self, path: &[&str]) -> Result<Url, RegistryError> {
        let url = self.0.clone().or_else(|| OFFICIAL.parse().ok());
        // Whoever could change a reply on its way would choose the command that is run.
        let is_safe = |it: &Url| it.scheme() == "https" || it.scheme() == "http" && is_loopback(it);
        let url = url.filter(is_safe);
        let mut url = url.ok_or_else(|| unavailable("its address must start with https://"))?;
        if let Ok(mut segments) = url.path_segments_mut() {
            segments
                .pop_if_empty()
                .extend(["v0.1", "servers"])
                .extend(path);
        }
        Ok(url)
    }
}

fn unavailable(cause: impl Into<String>) -> RegistryError {
    RegistryError::Unavailable(cause.into())
}

/// Returns `None` for a 404.
async fn fetch(url: Url) -> Result<Option<Value>, RegistryError> {
    let failed = |error| unavailable(failure_cause(error));
    let client = client_for(&url).timeout(TIMEOUT).build().map_err(failed)?;
    let mut response = client.get(url).send().await.map_err(failed)?;
    match response.status() {
        StatusCode::OK => {}
        StatusCode::NOT_FOUND => return Ok(None),
        status => return Err(unavailable(format!("it answered {status}"))),
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY {
            return Err(unavailable("it answered with more than 8 MiB"));
        }
    }
    let reply = serde_json::from_slice(&body);
    reply.map_err(|_| unavailable("its reply is not JSON"))
}
