//! What a source's task works with.

use std::sync::Arc;

use rouse_connect::Pool;
use rouse_server::{Events, Receipt};
use rouse_store::Store;
use serde_json::{Map, Value};
use tokio::sync::mpsc;

use super::event::{ProjectedEvent, RawEvent};
use super::pipeline::Pipeline;
use crate::diagnostics::{DiagnosticKey, Outcome};
use crate::requests::Rejection;

const EVENTS_IN_A_COMMIT: usize = 1000;

/// What a source's task uses to store events and report errors. It follows reloads of event types.
#[derive(Clone)]
pub struct SourceContext {
    /// The source's name.
    pub source: String,
    /// The name of its kind.
    pub kind: &'static str,
    pub store: Store,
    pub events: Events,
    pub pool: Pool,
    /// The public URL of `/ingest/{source}`, if `public_url` is set.
    pub public_url: Option<String>,
    pub(crate) pipeline: Arc<Pipeline>,
}

impl SourceContext {
    /// Projects and stores the events, in order and in one commit. An event of an undeclared type
    /// gets no receipt. After an error nothing was stored: try again with the same ids.
    pub async fn emit(
        &self,
        events: impl IntoIterator<Item = RawEvent>,
    ) -> Result<Vec<Receipt>, Rejection> {
        let (pipeline, source) = (&self.pipeline, &self.source);
        let snapshot = pipeline.snapshot.load_full();
        let prepare = |event| pipeline.prepare(&snapshot.catalog, source, event).ok();
        let prepared = events.into_iter().filter_map(prepare).collect();
        let stored = pipeline.store(source, prepared).await?;
        Ok(stored.into_iter().map(|stored| stored.receipt).collect())
    }

    /// Stores the event that `read` makes of each message, in order and in several commits. A
    /// message for which it gives an error is recorded and passed over.
    pub(crate) async fn emit_many<T: Send + 'static>(
        &self,
        messages: Vec<T>,
        mut read: impl FnMut(&Self, T) -> Result<RawEvent, String> + Send + 'static,
    ) -> Result<(), Rejection> {
        // Another thread prepares the next commit while this one is written.
        let (context, (ready, mut commits)) = (self.clone(), mpsc::channel(1));
        let reader = tokio::task::spawn_blocking(move || {
            let (pipeline, source) = (&context.pipeline, &context.source);
            let snapshot = pipeline.snapshot.load_full();
            let mut prepare = |message| match read(&context, message) {
                Ok(event) => pipeline.prepare(&snapshot.catalog, source, event).ok(),
                Err(why) => {
                    context.pass_over(why);
                    None
                }
            };
            let mut messages = messages.into_iter();
            while messages.len() > 0 {
                let commit = messages.by_ref().take(EVENTS_IN_A_COMMIT);
                if ready
                    .blocking_send(Vec::from_iter(commit.filter_map(&mut prepare)))
                    .is_err()
                {
                    return;
                }
            }
        });
        while let Some(prepared) = commits.recv().await {
            self.pipeline.store(&self.source, prepared).await?;
        }
        reader.await.map_err(Rejection::unavailable)
    }

    /// Records that a message made no event. `why` must hold nothing of its body.
    pub fn pass_over(&self, why: String) {
        self.pipeline.unfit(&self.source, None, why);
    }

    /// Projects an event without storing it, for a source that first keeps it in an outbox.
    pub(crate) fn project(&self, event: RawEvent) -> Option<ProjectedEvent> {
        let (pipeline, source) = (&self.pipeline, &self.source);
        let snapshot = pipeline.snapshot.load();
        let prepared = pipeline.prepare(&snapshot.catalog, source, event).ok()?;
        // What did not fit is recorded here, since the outbox keeps only the event.
        pipeline.record_trims(source, &prepared.event.name, &prepared.trims);
        Some(prepared.event)
    }

    /// The data that an event would get. Nothing is stored, and what does not fit is not recorded.
    pub(crate) fn data_of(&self, event: RawEvent) -> Option<Map<String, Value>> {
        let snapshot = self.pipeline.snapshot.load();
        let prepared = self
            .pipeline
            .prepare(&snapshot.catalog, &self.source, event);
        Some(prepared.ok()?.event.data)
    }

    /// A digest of the fields that the event type `name` declares.
    pub(crate) fn digest_of_fields(&self, name: &str) -> Option<String> {
        let snapshot = self.pipeline.snapshot.load();
        Some(snapshot.catalog.digests().get(name)?.1.clone())
    }

    /// The names of this source's event types.
    pub fn event_types(&self) -> Vec<String> {
        let snapshot = self.pipeline.snapshot.load();
        snapshot.catalog.names_from(&self.source)
    }

    /// Records a failure in the diagnostics. The message must hold no secret and no body.
    pub fn report(&self, cause: &'static str, message: impl AsRef<str>) {
        let key = self.key(cause);
        self.pipeline.diagnostics.record(key, message.as_ref());
    }

    /// Clears the diagnostic that was reported for `cause`, if any.
    pub fn resolve(&self, cause: &'static str) {
        self.pipeline.diagnostics.resolve(self.key(cause));
    }

    fn key(&self, cause: &'static str) -> DiagnosticKey {
        DiagnosticKey::new(Outcome::Failing, &self.source, cause)
    }
}
