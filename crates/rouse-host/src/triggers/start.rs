//! Making sure that a new trigger gets the next event, before its owner is told that it will.

use std::time::Duration;

use rouse_client::Update;
use rouse_connect::Pool;
use rouse_protocol::{Cursor, DeliveryMode};
use rouse_store::{Result, Store, Tx};
use tokio::time::{Instant, sleep, timeout};

use super::{Agreement, StartStatus, Trigger, cursors, registry};

/// This is shorter than an agent's app waits for a tool call.
const TIMEOUT: Duration = Duration::from_secs(20);

const INTERVAL: Duration = Duration::from_millis(50);

/// Returns once the trigger is sure to get every later event, or else with why it is not.
///
/// `rouse up` subscribes if it runs. Otherwise the server is asked for a cursor through `pool`.
pub async fn confirm_start(
    store: &Store,
    name: &str,
    pool: Option<&Pool>,
) -> Result<Result<(), String>> {
    let (is_running, deadline) = (store.is_served().await?, Instant::now() + TIMEOUT);
    loop {
        let key = name.to_owned();
        let read =
            store.read(move |tx| Ok(StartStatus::of(tx, &key)?.zip(registry::get(tx, &key)?)));
        match (read.await?, pool) {
            (None, _) => return Ok(Err("it has been removed".into())),
            (Some((StartStatus::Connecting, _)), _) if is_running && Instant::now() < deadline => {
                sleep(INTERVAL).await;
            }
            (Some((StartStatus::Connecting, entry)), _) if entry.terms.has_own_source() => {
                return Ok(Err("`rouse up` has not fetched its URL".into()));
            }
            (Some((StartStatus::Connecting, entry)), Some(pool)) if !is_running => {
                for one in Agreement::new(name, &entry.terms).subscriptions() {
                    let asked = timeout(TIMEOUT, ask_for_cursor(pool, &one.terms)).await;
                    let cursor = match asked.unwrap_or_else(|_| Err("it did not answer".into())) {
                        Ok(cursor) => cursor,
                        Err(cause) => {
                            return Ok(Err(format!(
                                "`rouse up` is not running, and its server gave no cursor: {cause}"
                            )));
                        }
                    };
                    let keep =
                        move |tx: &Tx<'_>| cursors::reserve(tx, &one.name, &one.terms, cursor);
                    store.write(keep).await?;
                }
                return Ok(Ok(()));
            }
            (Some((start, _)), _) => return Ok(start.why_not().map_or(Ok(()), Err)),
        }
    }
}

/// The cursor for "from now". Poll and push give one with no callback, and it serves every mode.
async fn ask_for_cursor(pool: &Pool, terms: &Trigger) -> Result<Cursor, String> {
    let connection = pool.events(&terms.server).map_err(|it| it.to_string())?;
    let mut probe = connection
        .subscribe(terms.event.first())
        .arguments(terms.arguments.clone())
        .mode((terms.mode.required()).filter(|mode| *mode != DeliveryMode::Webhook))
        .start();
    let batch = probe.next_batch(usize::MAX).await;
    let updates = batch.as_ref().map_or(&[][..], |batch| batch.updates());
    match (updates.iter().find_map(Update::cursor), updates) {
        (Some(cursor), _) => Ok(cursor.clone()),
        (None, [Update::Fault { error, .. } | Update::Ended(error), ..]) => {
            Err(pool.explain(&terms.server, error))
        }
        (None, _) => Err("it cannot replay this event type".into()),
    }
}
