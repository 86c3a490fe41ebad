//! Handing a trigger's events to an agent session that the owner has open.

pub use rouse_host::runs::sessions::Offer;
use rouse_host::{
    runs::sessions::{self, HOLD, hooks},
    triggers::registry::{self, TriggerError},
};
use rouse_store::{Store, Tx};
use tokio::time::{sleep, timeout};

use super::App;
use crate::error::{ErrorKind, Result};

/// Waits for the events of some triggers.
#[derive(Clone)]
pub struct Waiter {
    store: Store,
    triggers: Vec<String>,
    /// The session that it waits for, and its own id. The session's own triggers count too.
    session: Option<(String, String)>,
}

impl App {
    /// A waiter for one trigger. It fails unless the terms let a session have the events.
    pub async fn waiter(&self, name: &str) -> Result<Waiter> {
        // The file counts too, since `rouse up` may have yet to read an edit.
        let terms = match self.live().host.triggers.get(name) {
            Some(terms) => terms.clone(),
            None => self.trigger(name).await?.entry.terms,
        };
        if terms.session.is_none() {
            return Err(ErrorKind::Invalid.because(format!(
                "the terms of {name:?} give its events to no open session, which is not confined; to \
                 allow that, give it `session = true` and `agent = \"none\"`, or `session = \"10m\"` \
                 for an ordinary run after that time"
            )));
        }
        Ok(Waiter {
            store: self.store.clone(),
            triggers: vec![name.into()],
            session: None,
        })
    }
}

/// Notes that a session has asked for a trigger.
pub async fn add_trigger(store: &Store, session: &str, trigger: &str) -> Result<()> {
    let (session, trigger) = (session.to_owned(), trigger.to_owned());
    Ok(store
        .write(move |tx| hooks::add_trigger(tx, &session, &trigger))
        .await?)
}

pub async fn has_triggers(store: &Store, session: &str) -> Result<bool> {
    let session = session.to_owned();
    Ok(!store
        .read(move |tx| hooks::triggers(tx, &session))
        .await?
        .is_empty())
}

/// Stops the waiter of a session that has ended. If it is resumed, it has its triggers again.
pub async fn end_session(store: &Store, session: &str) -> Result<()> {
    let session = session.to_owned();
    Ok(store
        .write(move |tx| hooks::set_waiter(tx, &session, None))
        .await?)
}

impl Waiter {
    /// Becomes the only waiter of a session, for the triggers that it asked for and for `others`.
    pub async fn for_session(store: &Store, session: &str, others: Vec<String>) -> Result<Self> {
        let ids = (session.to_owned(), rouse_ids::random_hex::<8>());
        let (session, own) = ids.clone();
        store
            .write(move |tx| hooks::set_waiter(tx, &session, Some(&own)))
            .await?;
        Ok(Self {
            store: store.clone(),
            triggers: others,
            session: Some(ids),
        })
    }

    /// `None` once the session has ended, or has another waiter.
    fn wanted(&self, tx: &Tx<'_>) -> rouse_store::Result<Option<Vec<String>>> {
        let mut triggers = self.triggers.clone();
        if let Some((session, own)) = &self.session {
            if hooks::waiter(tx, session)?.as_ref() != Some(own) {
                return Ok(None);
            }
            triggers.extend(hooks::triggers(tx, session)?);
        }
        Ok(Some(triggers))
    }

    /// Waits until there is an event to hand over. False if this waiter is no longer wanted.
    pub async fn ready(&self) -> Result<bool> {
        let (mut changes, mut has_existed) = (self.store.changes(), false);
        loop {
            changes.mark_unchanged();
            let this = self.clone();
            let read = self.store.read(move |tx| {
                let Some(triggers) = this.wanted(tx)? else {
                    return Ok(None);
                };
                let exists = this.session.is_some() || registry::get(tx, &triggers[0])?.is_some();
                Ok(Some((
                    sessions::first_offered(tx, &triggers)?.is_some(),
                    exists,
                )))
            });
            match read.await? {
                None => return Ok(false),
                Some((true, _)) => return Ok(true),
                Some((_, false)) if has_existed => {
                    return Err(TriggerError::Unknown(self.triggers[0].clone()).into());
                }
                Some((_, exists)) => has_existed = exists,
            }
            // The hold of a waiter that has died ends with no change to the store.
            let _ = timeout(HOLD / 2, changes.changed()).await;
        }
    }

    /// Passes the next event to `give`, and acknowledges it only if that succeeds. `session` names
    /// the receiver for the run's record. False if another waiter was quicker.
    pub async fn hand_over(
        &self,
        session: &'static str,
        give: impl AsyncFnOnce(Offer) -> anyhow::Result<()>,
    ) -> anyhow::Result<bool> {
        let this = self.clone();
        let take = self
            .store
            .write(move |tx| sessions::take(tx, &this.wanted(tx)?.unwrap_or_default()));
        let Some(offer) = take.await? else {
            return Ok(false);
        };
        let id = offer.run_id.clone();
        let keep = async {
            loop {
                sleep(HOLD / 3).await;
                let id = id.clone();
                // If this fails, the event may reach two sessions, but is not lost.
                let _ = self.store.write(move |tx| sessions::hold(tx, &id)).await;
            }
        };
        let given = tokio::select! {
            given = give(offer) => given,
            never = keep => never,
        };
        let was_given = given.is_ok();
        let record = self.store.write(move |tx| match was_given {
            true => sessions::acknowledge(tx, &id, session),
            false => sessions::give_back(tx, &id),
        });
        record.await?;
        given.map(|()| true)
    }
}
