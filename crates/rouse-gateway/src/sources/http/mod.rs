//! A URL that answers with JSON, fetched on an interval.

mod feed;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use http::HeaderMap;
use rouse_config::{ByteSize, Problem, Secret};
use rouse_connect::Pool;
use url::Url;

use self::feed::UrlFeed;
use crate::event_types::Declarations;
use crate::ingest::{HealthCheck, SourceContext, SourceKind, SourceTask};
use crate::polling;
use crate::polling::items::listing_table;
use crate::polling::web::{host_of, parse_headers, parse_url};

listing_table! {
    /// Rouse polls a URL that answers with JSON, and makes events of what changes.
    pub struct Config {
        /// The URL to fetch. Rouse treats its path and query as secrets.
        #[schemars(with = "rouse_config::schema::Url")]
        url: Secret,
        /// Rouse sends these headers with each request.
        #[serde(default)]
        headers: BTreeMap<String, Secret>,
        /// How many pages to read at each poll, by their `Link` headers. By default, Rouse reads as
        /// many as it needs, up to 100.
        max_pages: Option<NonZeroUsize>,
        /// How long one reply may take.
        #[schemars(extend("default" = polling::web::DEFAULT_TIMEOUT))]
        timeout: Option<rouse_config::Duration>,
        /// The largest reply that Rouse reads.
        #[schemars(extend("default" = polling::web::DEFAULT_MAX_SIZE))]
        max_size: Option<ByteSize>,
    }
}

impl Config {
    fn url(&self) -> Result<Url, Problem> {
        parse_url(&self.url, "https://example.com/items.json")
    }

    fn headers(&self) -> Result<HeaderMap, Problem> {
        parse_headers(&self.headers, "application/json")
    }
}

impl SourceKind for Config {
    fn check(&self) -> Result<(), Problem> {
        self.url()?;
        self.headers()?;
        self.listing().check()
    }

    fn declarations(&self, source: &str) -> Result<Declarations, Problem> {
        let origin = format!("a reply of {}", host_of(&self.url()?));
        Ok(self.listing().declarations(source, &origin))
    }

    fn activity(&self) -> Option<String> {
        let url = self.url().ok()?;
        Some(format!("polls {} every {}", host_of(&url), self.interval()))
    }

    fn task(self: Arc<Self>, context: SourceContext) -> Option<SourceTask> {
        Some(polling::task(context, vec![UrlFeed::new(self)?]))
    }

    fn health_check(self: Arc<Self>, _pool: &Pool) -> Option<HealthCheck> {
        Some(polling::health_check(vec![UrlFeed::new(self)?]))
    }
}
