//! `events/poll`.

use rouse_protocol::wire::{PollParams, PollResult};
use rouse_protocol::{DeliveryMode, Error};

use crate::events::Core;
use crate::{Principal, StorageError, counters};

const DEFAULT_EVENTS: u64 = 100;
const MAX_EVENTS: u64 = 1000;

pub(crate) async fn poll(
    core: &Core,
    principal: &Principal,
    params: PollParams,
) -> Result<PollResult, Error> {
    let selection = &params.selection;
    let selector = core
        .access
        .select(principal, &selection.name, &selection.arguments)?;
    let max_events = params
        .max_events
        .unwrap_or(DEFAULT_EVENTS)
        .clamp(1, MAX_EVENTS);

    let mut result = PollResult::default();
    let (from, truncated) = core.journal.start(selection, core.clock.now()).await?;
    let batch = core
        .journal
        .read(&selector, from, max_events as usize)
        .await;
    let batch = batch.map_err(StorageError::report)?;
    for record in &batch.records {
        result
            .events
            .push(record.occurrence().map_err(StorageError::report)?);
    }
    result.cursor = Some(batch.reached.cursor());
    result.truncated = truncated || batch.gap.is_some();
    result.has_more = batch.more;
    result.next_poll_ms = core.settings.poll_interval.as_millis().try_into().ok();
    counters::delivered(DeliveryMode::Poll, result.events.len());
    Ok(result)
}
