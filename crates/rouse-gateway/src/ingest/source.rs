//! The trait of a kind of source, and one configured source.

use std::any::Any;
use std::fmt::Debug;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;

use rouse_auth::route_url;
use rouse_config::{ConfigPath, Problem};
use rouse_connect::Pool;
use url::Url;

use super::context::SourceContext;
use super::webhook::Webhook;
use crate::event_types::Declarations;

/// A source's background task. It is dropped when its source changes, when another replica takes
/// over, and when Rouse stops.
pub type SourceTask = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A check of a source for `rouse doctor`. It returns a warning if there is one, or an error.
pub type HealthCheck = Pin<Box<dyn Future<Output = Result<Option<String>, String>> + Send>>;

/// The settings of one kind of source, and what it does with them. Their `Debug` output must hold
/// no secret. [`source_kinds!`](crate::source_kinds) registers the kind under its name.
pub trait SourceKind: Any + Debug + Send + Sync {
    /// Finds an error that parsing alone does not show. Its key starts inside the source's table.
    fn check(&self) -> Result<(), Problem> {
        Ok(())
    }

    /// The built-in event types of a source of this name.
    fn declarations(&self, _source: &str) -> Result<Declarations, Problem> {
        Ok(Declarations::new())
    }

    /// Whether tokens and commands publish its events. Only such an event type may do without a
    /// `payload`, and then keeps all of its data.
    fn is_publish(&self) -> bool {
        false
    }

    /// The handler of `/ingest/{source}`, if the source takes webhooks.
    fn webhook(&self) -> Option<&dyn Webhook> {
        None
    }

    /// Describes the task for people: "polls acme/api every 1m". With `None`, no task is started.
    fn activity(&self) -> Option<String> {
        None
    }

    /// Makes the background task, which runs on one replica at a time.
    fn task(self: Arc<Self>, _context: SourceContext) -> Option<SourceTask> {
        None
    }

    /// Tests the service that the source depends on, and stores nothing. `None` if there is none.
    fn health_check(self: Arc<Self>, _pool: &Pool) -> Option<HealthCheck> {
        None
    }

    /// The files that hold its secrets, which no run may read.
    fn key_files(&self, _base_dir: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The folder whose files it gives to runs.
    fn folder(&self) -> Option<&ConfigPath> {
        None
    }

    /// What the owner should check if the source `name` has no task and has had no event.
    fn hint_when_silent(&self, name: &str, public_url: Option<&Url>) -> String {
        let path = format!("/ingest/{name}");
        match public_url.map(|base| route_url(base, &path)) {
            Some(url) => format!(
                "see that its provider posts to {url} with the same secret, and what that was answered"
            ),
            None => format!(
                "if its provider is to reach {path}, put a proxy or tunnel in front and set `public_url`"
            ),
        }
    }
}

/// One entry of `[sources]`.
#[derive(Debug, Clone)]
pub struct Source {
    kind: &'static str,
    settings: Arc<dyn SourceKind>,
    equal: fn(&dyn Any, &dyn Any) -> bool,
}

impl Source {
    /// `kind` is the value of the `kind` key that selects these settings.
    pub fn new<K: SourceKind + PartialEq>(kind: &'static str, settings: K) -> Self {
        Self {
            kind,
            settings: Arc::new(settings),
            equal: |ours, theirs| ours.downcast_ref::<K>() == theirs.downcast_ref::<K>(),
        }
    }

    /// The name of its kind, such as `github`.
    pub fn kind(&self) -> &'static str {
        self.kind
    }

    /// Its settings, if they are a `K`.
    pub fn settings<K: SourceKind>(&self) -> Option<&K> {
        (&*self.settings as &dyn Any).downcast_ref()
    }

    /// See [`SourceKind::health_check`].
    pub fn health_check(&self, pool: &Pool) -> Option<HealthCheck> {
        Arc::clone(&self.settings).health_check(pool)
    }

    /// See [`SourceKind::key_files`].
    pub fn key_files(&self, base_dir: &Path) -> Vec<PathBuf> {
        self.settings.key_files(base_dir)
    }

    pub fn folder(&self) -> Option<&ConfigPath> {
        self.settings.folder()
    }

    pub(crate) fn task(&self, context: SourceContext) -> Option<SourceTask> {
        Arc::clone(&self.settings).task(context)
    }
}

impl Deref for Source {
    type Target = dyn SourceKind;

    fn deref(&self) -> &Self::Target {
        &*self.settings
    }
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        (self.equal)(&*self.settings, &*other.settings)
    }
}
