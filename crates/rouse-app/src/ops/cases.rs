//! Cases: reading them, replying in them and closing them.

use rouse_host::cases;
pub use rouse_host::cases::{Case, CaseDetail, CaseError, CaseFilter, CaseRun, CaseState, Sender};
use rouse_store::Store;

use crate::error::Result;

/// Lists cases, the most recently active first.
pub async fn list(store: &Store, filter: CaseFilter) -> Result<Vec<Case>> {
    Ok(store.read(move |tx| cases::list(tx, &filter)).await?)
}

pub async fn show(store: &Store, id: &str) -> Result<CaseDetail> {
    let key = id.to_owned();
    let found = store.read(move |tx| cases::show(tx, &key)).await?;
    Ok(found.ok_or_else(|| CaseError::Unknown(id.into()))?)
}

/// Puts the owner's words in the case's inbox. Its next run gets them.
pub async fn reply(store: &Store, id: &str, text: &str) -> Result<()> {
    store.ensure_room()?;
    let (id, text) = (id.to_owned(), text.to_owned());
    let sent = store.write(move |tx| cases::reply(tx, &id, &text, None));
    Ok(sent.await?.map(drop)?)
}

/// Closes a case, and cancels whatever runs or waits in it. `rouse up` then removes its folder.
pub async fn close(store: &Store, id: &str) -> Result<()> {
    let id = id.to_owned();
    let closed = store.write(move |tx| cases::close(tx, &id, "the owner closed it"));
    Ok(closed.await??)
}
