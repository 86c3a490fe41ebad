//! Reaching the servers that triggers listen to.

use rouse_client::{Connection, ErrorKind, Update};
use rouse_config::Problem;
use rouse_protocol::{Cursor, DeliveryMode};

use crate::{config::Trigger, host::StartError};

/// Asks Rouse's own gateway where a trigger would start from now, which also checks its event and
/// arguments. One poll does it for every mode, even before there is a listener for webhooks.
pub(crate) async fn local_cursor(
    local: &Connection,
    name: &str,
    trigger: &Trigger,
) -> Result<Cursor, StartError> {
    let mut probe = local
        .subscribe(&trigger.event)
        .arguments(trigger.arguments.clone())
        .mode(Some(DeliveryMode::Poll))
        .start();
    while let Some(batch) = probe.next_batch(1).await {
        if let Some(cursor) = batch.cursor() {
            return Ok(cursor.clone());
        }
        match batch.updates() {
            [Update::Fault { error, .. }] => return Err(StartError::Local(error.to_string())),
            [Update::Ended(error)] => {
                let (key, message) = match error.kind() {
                    ErrorKind::UnknownEvent => {
                        ("event", no_such_event(local, &trigger.event).await)
                    }
                    ErrorKind::InvalidParams => ("arguments", error.to_string()),
                    _ => return Err(StartError::Local(error.to_string())),
                };
                return Err(Problem::new(["triggers", name, key], message).into());
            }
            _ => batch.ack(),
        }
    }
    Err(StartError::Local("it gave no cursor".into()))
}

async fn no_such_event(local: &Connection, wanted: &str) -> String {
    let offered = local.list().await.unwrap_or_default();
    let likeness = |name: &str| strsim::sorensen_dice(wanted, name);
    let names = offered.iter().map(|event| event.name.as_str());
    match names.max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) => format!("there is no event type {wanted:?}; the nearest is {nearest:?}"),
        None => format!("there is no event type {wanted:?}; add it to [sources] and [events]"),
    }
}
