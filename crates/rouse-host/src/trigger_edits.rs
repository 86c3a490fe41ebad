//! Adding, replacing and removing a trigger, inside the caller's transaction.
//!
//! A removal also cancels the trigger's events and runs, so this cannot live in `triggers`.

use rouse_protocol::Cursor;
use rouse_store::{Result, Tx};

use crate::{
    cases,
    clock::Millis,
    runs::cancel_waiting,
    triggers::{Agreement, Origin, Trigger, TriggerError, registry},
};

/// Adds a trigger, or gives one new terms. One that is paused or has ended stays so.
///
/// `terms` must have been checked. A new trigger on `local` gets every event after `start`.
pub fn put(
    tx: &Tx<'_>,
    name: &str,
    terms: &Trigger,
    origin: Origin,
    start: Option<Cursor>,
) -> Result<Result<(), TriggerError>> {
    let now = registry::now(tx)?;
    if origin != Origin::Configuration {
        match registry::status(tx, name)? {
            Some(old) if old.removed => erase(tx, now, name)?,
            Some(old) if old.origin == Origin::Configuration => {
                return Ok(Err(TriggerError::Configured(name.into())));
            }
            _ => {}
        }
    }
    registry::adopt(tx, now, &Agreement::new(name, terms), origin, start).map(Ok)
}

/// Removes a trigger for good, with its cursor. Its server is told as soon as it can be.
///
/// This also deletes what was kept of a trigger that has left the configuration.
pub fn remove(tx: &Tx<'_>, name: &str) -> Result<Result<(), TriggerError>> {
    let old = registry::status(tx, name)?;
    match old.map(|old| (old.origin == Origin::Configuration, old.removed)) {
        None | Some((false, true)) => Ok(Err(TriggerError::Unknown(name.into()))),
        Some((true, false)) => Ok(Err(TriggerError::Configured(name.into()))),
        Some(_) => erase(tx, registry::now(tx)?, name).map(Ok),
    }
}

/// Leaves nothing that a later trigger of the same name would take for its own.
fn erase(tx: &Tx<'_>, now: Millis, name: &str) -> Result<()> {
    cancel_waiting(tx, now, name, "its trigger was removed")?;
    cases::close_all(tx, now, name, "its trigger was removed")?;
    registry::erase(tx, now, name)
}
