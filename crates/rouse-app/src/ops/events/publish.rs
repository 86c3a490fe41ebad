//! Adding events to the log as the owner, whether or not `rouse up` is running.

use std::collections::BTreeMap;

use rouse_gateway::{InputRecord, OwnerPublisher, Rejection};
use rouse_host::{Trigger, triggers::cursors};
use rouse_server::Receipt;
use rouse_store::Store;
use serde_json::Value;

use super::log_head;
use crate::{
    config::Config,
    error::{Error, ErrorKind, Result},
    ops::App,
};

/// Publishes events as the owner, with no token.
pub struct Publisher {
    inner: OwnerPublisher,
    store: Store,
    /// The file's triggers, which `rouse up` may have yet to see.
    triggers: BTreeMap<String, Trigger>,
}

impl App {
    pub async fn publisher(&self) -> Result<Publisher> {
        let (live, settings) = (self.live(), self.config.settings.clone());
        let opened = OwnerPublisher::open(&live.gateway, self.store.clone(), settings).await;
        Ok(Publisher {
            inner: opened.map_err(|error| ErrorKind::Unavailable.because(error))?,
            store: self.store.clone(),
            triggers: BTreeMap::new(),
        })
    }
}

impl Publisher {
    /// Opens a publisher without an [`App`], so that a command reads no connection and no key.
    pub async fn open(config: Config) -> anyhow::Result<Self> {
        let store = config.storage.open().await?;
        Ok(Self {
            inner: OwnerPublisher::open(&config.gateway, store.clone(), config.settings).await?,
            store,
            triggers: config.host.triggers,
        })
    }

    /// Fails unless events of this type can be published.
    pub fn check(&self, name: &str) -> Result<()> {
        self.inner.check(name).map_err(|it| failure(it, ""))
    }

    /// Data to send as a test event. `None` if the type cannot be published.
    pub fn sample(&self, name: &str) -> Option<Value> {
        self.inner.sample(name).ok()
    }

    /// Publishes the one JSON object in `text`, and gives the event's id.
    pub async fn publish_one(&self, name: &str, text: &str) -> Result<Option<String>> {
        if InputRecord::read_all(text).is_ok_and(|records| records.len() != 1) {
            return Err(ErrorKind::Invalid.because("give one JSON object, or `{}` for no data"));
        }
        let receipt = self.publish(name, text, None).await?.pop();
        Ok(receipt.map(|it| it.event_id))
    }

    /// Publishes an event for each JSON object in `text`: all of them or none.
    pub async fn publish(
        &self,
        name: &str,
        text: &str,
        id: Option<String>,
    ) -> Result<Vec<Receipt>> {
        let records = InputRecord::read_all(text).map_err(|it| failure(it, ""))?;
        let invalid = |text| Err(ErrorKind::Invalid.because(text));
        match records.len() {
            0 => return invalid("there is no event: give a JSON object, or {} for no data"),
            2.. if id.is_some() => return invalid("--id names one event, but there are several"),
            _ => self.reserve_cursors(name).await?,
        }
        let (places, events): (Vec<_>, Vec<_>) = (records.into_iter())
            .map(|InputRecord { data, line, item }| ((line, item), (data, id.clone())))
            .unzip();
        self.inner.publish(name, events).await.map_err(|fault| {
            let place = match fault.index().map(|index| places[index]) {
                Some((line, Some(item))) => format!("item {item} of the array on line {line}: "),
                Some((line, None)) if places.len() > 1 => format!("line {line}: "),
                _ => String::new(),
            };
            failure(fault, &place)
        })
    }

    /// Gives new triggers a cursor now, or they would miss these events when `rouse up` sees them.
    async fn reserve_cursors(&self, event: &str) -> Result<()> {
        let mut readers = self.triggers.clone();
        readers.retain(|_, terms| terms.reads_log() && terms.event.has(event));
        if readers.is_empty() {
            return Ok(());
        }
        let head = log_head(&self.store).await?;
        let reserve = self.store.write(move |tx| {
            (readers.iter())
                .try_for_each(|(name, terms)| cursors::reserve(tx, name, terms, head.clone()))
        });
        Ok(reserve.await?)
    }
}

fn failure(fault: Rejection, place: &str) -> Error {
    match fault.is_transient() {
        true => ErrorKind::Unavailable.because(fault),
        false => ErrorKind::Invalid.because(format!("nothing was published: {place}{fault}")),
    }
}
