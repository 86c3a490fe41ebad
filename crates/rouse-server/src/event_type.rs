use std::collections::BTreeMap;
use std::sync::Arc;

use rouse_protocol::{DeliveryMode, EventDescriptor, JsonObject};
use serde_json::{Value, json};

use crate::Filter;

const MAX_NAME_BYTES: usize = 128;

/// A kind of event that can be published and subscribed to.
#[derive(Clone, Debug)]
pub struct EventType {
    pub(crate) name: Arc<str>,
    description: String,
    pub(crate) filters: Vec<Filter>,
    payload_schema: Value,
}

/// Why an [`EventType`] cannot be offered.
#[derive(Clone, Debug, thiserror::Error)]
#[error("event type {name:?}: {problem}")]
pub struct InvalidEventType {
    name: String,
    problem: String,
}

impl EventType {
    /// A type with no filters and any object as its data. Models choose by the `description`.
    pub fn new(name: impl Into<String>, description: impl Into<String>) -> Self {
        Self {
            name: name.into().into(),
            description: description.into(),
            filters: Vec::new(),
            payload_schema: json!({ "type": "object" }),
        }
    }

    /// Adds an optional subscription argument.
    #[must_use]
    pub fn filter(mut self, filter: Filter) -> Self {
        self.filters.push(filter);
        self
    }

    /// Sets the JSON Schema that clients are shown for the data. Publishing does not check it.
    #[must_use]
    pub fn payload_schema(mut self, schema: impl Into<Value>) -> Self {
        self.payload_schema = schema.into();
        self
    }

    /// The name to subscribe to.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Makes the checks that starting does, for an earlier error.
    pub fn check(&self) -> Result<(), InvalidEventType> {
        let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/:".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&self.name.len()) || !self.name.bytes().all(legal) {
            return Err(self.invalid(format!(
                "a name is 1 to {MAX_NAME_BYTES} ASCII letters, digits, `.`, `_`, `-`, `/` or `:`"
            )));
        }
        if !self.payload_schema.is_object() {
            return Err(self.invalid("its payload schema must be a JSON object"));
        }
        for (index, filter) in self.filters.iter().enumerate() {
            if self.filter_index(&filter.name) != Some(index) {
                return Err(self.invalid(format!("it has two filters named {:?}", filter.name)));
            }
        }
        Ok(())
    }

    fn invalid(&self, problem: impl Into<String>) -> InvalidEventType {
        InvalidEventType {
            name: self.name.to_string(),
            problem: problem.into(),
        }
    }

    pub(crate) fn filter_index(&self, name: &str) -> Option<usize> {
        self.filters.iter().position(|filter| filter.name == name)
    }

    pub(crate) fn descriptor(&self, delivery: Vec<DeliveryMode>) -> EventDescriptor {
        let filters = self.filters.iter();
        let properties: JsonObject = filters.map(|f| (f.name.clone(), f.schema())).collect();
        let mut descriptor = EventDescriptor::new(&*self.name, delivery);
        descriptor.description.clone_from(&self.description);
        descriptor.input_schema = rmcp::model::object(
            json!({ "type": "object", "properties": properties, "additionalProperties": false }),
        );
        descriptor.payload_schema = rmcp::model::object(self.payload_schema.clone());
        descriptor
    }
}

/// The event types on offer, by name.
pub(crate) type Catalog = BTreeMap<Arc<str>, Arc<EventType>>;

pub(crate) fn catalog(types: Vec<EventType>) -> Result<Catalog, InvalidEventType> {
    let mut catalog = Catalog::new();
    for event_type in types {
        event_type.check()?;
        if let Some(first) = catalog.insert(Arc::clone(&event_type.name), Arc::new(event_type)) {
            return Err(first.invalid("it is declared twice"));
        }
    }
    Ok(catalog)
}
