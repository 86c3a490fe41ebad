//! Triggers, of the configuration and of the store.

mod add;
mod choice;
mod edit;
mod health;
mod rehearse;
mod run;
mod test;

pub use rouse_host::{
    FilterOutcome, TriggerTrial,
    runs::{Rehearsal, RehearsedEvent},
    triggers::registry::{Entry, Origin, State},
};
use rouse_host::{
    trigger_edits,
    triggers::registry::{self, TriggerError},
};
use rouse_store::Tx;

pub(super) use self::{add::unknown_followed, health::of_backlog};
pub use self::{
    add::{AddedTrigger, Choices, TermsChange},
    choice::PastEvent,
    edit::{EditPlan, TermsEdit},
    health::TriggerHealth,
    rehearse::describe_rehearsal,
    run::AskedRun,
    test::{TestEvent, TriggerTest},
};
use super::{App, events::log_head};
use crate::error::{ErrorKind, Result};

impl App {
    /// The triggers that run, or would run at the next start.
    pub(crate) async fn triggers_in_effect(&self) -> Result<Vec<Entry>> {
        let from_store = self.is_server || self.store.is_served().await?;
        self.entries(from_store).await
    }

    /// With `from_store` false, the configuration's triggers are as this process has read them.
    async fn entries(&self, from_store: bool) -> Result<Vec<Entry>> {
        let configured = self.live().host.triggers.clone();
        let read = move |tx: &Tx<'_>| registry::in_effect(tx, from_store, configured);
        Ok(self.store.read(read).await?)
    }

    /// Returns the reason, if `rouse up` is running and has not applied an edit to the file.
    pub async fn unapplied_edit(&self) -> Result<Option<String>> {
        let is_running = self.store.is_served().await?;
        let text = self.store.read(rouse_host::unapplied_edit).await?;
        Ok(text.filter(|_| is_running))
    }

    /// Returns false if the trigger was paused already.
    pub async fn pause_trigger(&self, name: &str) -> Result<bool> {
        let pause = |tx: &Tx<'_>, name: &str| registry::pause(tx, name, registry::BY_OWNER);
        Ok(self.change(name, pause).await?.0 != Some(State::Paused))
    }

    /// Returns false if the trigger was on already.
    pub async fn resume_trigger(&self, name: &str) -> Result<bool> {
        Ok(self.change(name, registry::resume).await?.0 != Some(State::On))
    }

    pub async fn remove_trigger(&self, name: &str) -> Result<()> {
        if self.live().host.triggers.contains_key(name) {
            return Err(ErrorKind::Conflict.because(format!(
                "the trigger {name:?} is in the configuration: remove [triggers.{name}] there, or \
                 use `rouse trigger pause {name}`"
            )));
        }
        self.change(name, trigger_edits::remove).await.map(drop)
    }

    /// Changes one trigger, and returns its previous state.
    ///
    /// The store may be behind the file that a command has read. So the stored trigger is first
    /// synchronized with the file, unless `rouse up` has refused that file.
    async fn change<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&Tx<'_>, &str) -> rouse_store::Result<Result<T, TriggerError>>
        + Send
        + 'static,
    ) -> Result<(Option<State>, T)> {
        let configured = self.live().host.triggers.get(name).cloned();
        let name = name.to_owned();
        let (start, is_server) = (log_head(&self.store).await?, self.is_server);
        let is_running = self.store.is_served().await?;
        let write = self.store.write(move |tx| {
            match configured {
                _ if is_server || is_running && rouse_host::unapplied_edit(tx)?.is_some() => {}
                None => registry::unconfigure(tx, &name)?,
                Some(terms) if registry::get(tx, &name)?.is_none() => {
                    let put =
                        trigger_edits::put(tx, &name, &terms, Origin::Configuration, Some(start))?;
                    if let Err(refusal) = put {
                        return Ok(Err(refusal));
                    }
                }
                Some(_) => {}
            }
            let before = registry::get(tx, &name).ok().flatten();
            let before = before.map(|entry| entry.state);
            Ok(work(tx, &name)?.map(|outcome| (before, outcome)))
        });
        Ok(write.await??)
    }
}

fn find(name: &str, entries: Vec<Entry>) -> Result<Entry> {
    let entry = entries.into_iter().find(|entry| entry.name == name);
    Ok(entry.ok_or_else(|| TriggerError::Unknown(name.into()))?)
}
