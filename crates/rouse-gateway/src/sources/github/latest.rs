//! The latest events of a type, from GitHub's API, to try a trigger on. Nothing is stored, so no
//! other trigger or subscriber gets an event from the past.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rouse_config::OneOrMany;
use rouse_protocol::{JsonObject, Occurrence};
use serde::Deserialize;

use super::{Config, poll};
use crate::event_types::Catalog;
use crate::event_types::projection::project;
use crate::ingest::{RawEvent, Source};
use crate::polling::{Feed, unstored_pass};

const MOST_REPOSITORIES: usize = 5;

/// The GitHub source that can fetch events of one type.
pub struct Latest<'a> {
    source: &'a str,
    config: &'a Config,
    catalog: &'a Catalog,
    name: &'a str,
}

impl<'a> Latest<'a> {
    /// `None` unless the type `name` is one that polling finds, of a GitHub source with a token.
    pub fn of(
        sources: &'a BTreeMap<String, Source>,
        catalog: &'a Catalog,
        name: &'a str,
    ) -> Option<Self> {
        let source = catalog.get(name)?.source.as_str();
        let config = sources.get(source)?.settings::<Config>()?;
        let own = name.strip_prefix(source)?.strip_prefix('.')?;
        let (event, action) = own.split_once('.').unwrap_or((own, ""));
        (config.token.is_some() && config.polling_finds(event, action)).then_some(Self {
            source,
            config,
            catalog,
            name,
        })
    }

    /// Newest first. It reads the `repository` of `arguments`, or else those that the source polls.
    pub async fn fetch(&self, arguments: &JsonObject) -> Result<Vec<Occurrence>, String> {
        let named =
            (arguments.get("repository")).and_then(|it| OneOrMany::<String>::deserialize(it).ok());
        let names = named.as_ref().unwrap_or(&self.config.poll).as_slice();
        if names.is_empty() {
            return Err(
                "name a `repository` in the trigger's `arguments`, or in the source's `poll`"
                    .into(),
            );
        }
        let names = &names[..names.len().min(MOST_REPOSITORIES)];
        let mut feeds =
            poll::feeds_of(self.config, names, true).map_err(|it| it.message().to_owned())?;
        feeds.retain(|feed| feed.brings(&self.name[self.source.len() + 1..]));
        let mut found = Vec::new();
        for feed in &mut feeds {
            found.extend(unstored_pass(feed).await?.into_iter().rev());
        }
        found.sort_by_key(|event| Reverse(event.timestamp));
        Ok(found
            .into_iter()
            .filter_map(|it| self.projected(it))
            .collect())
    }

    fn projected(&self, raw: RawEvent) -> Option<Occurrence> {
        let (name, entry) =
            (self.catalog).type_for(self.source, &format!("{}.{}", self.source, raw.name))?;
        let fields = entry.payload.as_ref().filter(|_| name == self.name)?;
        let (data, _) = project(fields, &raw.body.value, usize::MAX);
        Some(Occurrence::new(
            raw.id?,
            name,
            raw.timestamp?.to_string(),
            data,
        ))
    }
}
