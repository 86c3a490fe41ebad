//! The gateway's tables of the configuration file.

use std::collections::BTreeMap;

use rouse_auth::oauth;
use rouse_auth::tokens::{PinnedFilters, TokenConfig, check_name, check_tokens};
use rouse_config::Problem;
use rouse_server::EventType;
use serde::Deserialize;

use crate::event_types::{Catalog, Declarations};
use crate::ingest::Source;
use crate::mcp::FrontConfig;

/// `[sources]`, `[events]`, `[tokens]`, `[oauth]` and `[front]`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub sources: BTreeMap<String, Source>,
    pub events: Declarations,
    pub tokens: BTreeMap<String, TokenConfig>,
    pub oauth: Option<oauth::Config>,
    pub front: Option<FrontConfig>,
}

impl Config {
    /// Finds the first error that parsing alone does not show.
    pub fn check(&self) -> Result<(), Problem> {
        self.catalog()?;
        check_tokens(&self.tokens)
    }

    /// The filters on which the configuration's tokens and OAuth users are pinned.
    pub(crate) fn pinned_filters(&self) -> PinnedFilters {
        let scopes = self.oauth.iter().flat_map(|oauth| oauth.rights());
        let tokens = self.tokens.values().map(TokenConfig::rights);
        let mut pinned = PinnedFilters::default();
        (tokens.chain(scopes.map(|(_, rights)| rights))).for_each(|it| pinned.add(&it));
        pinned
    }

    /// Checks the sources, and resolves all event types for the gateway and for subscribers.
    pub fn catalog(&self) -> Result<(Catalog, Vec<EventType>), Problem> {
        let (mut built_in, mut is_publish) = (Declarations::new(), BTreeMap::new());
        for (name, source) in &self.sources {
            check_name(name).map_err(|rule| Problem::new(["sources", name], rule))?;
            source.check().map_err(|problem| {
                let inner = problem.key().iter().map(String::as_str);
                let key = ["sources", name].into_iter().chain(inner);
                Problem::new(key, problem.message())
            })?;
            for (event, mut declaration) in source.declarations(name)? {
                declaration.source = Some(name.clone());
                built_in.insert(event, declaration);
            }
            is_publish.insert(name.as_str(), source.is_publish());
        }
        Catalog::new(&built_in, &self.events, &is_publish)
    }
}
