//! What runs cost, by day. The days are those of this machine's time zone.

use jiff::ZonedDateTime;
use rouse_host::runs::costs;
pub use rouse_host::runs::costs::{Amount, Costs, CostsOf};
use rouse_store::Store;

use crate::error::Result;

/// As long as runs are kept by default.
const DAYS: u16 = 30;

pub async fn by_day(store: &Store, of: CostsOf) -> Result<Costs> {
    let read = store.read(move |tx| costs::by_day(tx, &of, &ZonedDateTime::now(), DAYS));
    Ok(read.await?)
}

pub(crate) async fn today(store: &Store) -> Result<Costs> {
    let read = store.read(|tx| costs::by_day(tx, &CostsOf::All, &ZonedDateTime::now(), 1));
    Ok(read.await?)
}
