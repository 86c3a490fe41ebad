//! The periodic check of subscriptions: their rights, their expiry, and how long they have failed.

use std::sync::{Arc, Weak};

use rouse_protocol::Error;
use tokio::time::Instant;

use super::Webhooks;
use super::alerts::AlertKind;
use super::subscription::{State, Subscription};
use crate::clock::WallTime;
use crate::log::EndReason;

/// The most idle subscriptions that one sweep checks. Any more take turns. None gets an event after
/// its expiry, however late it is checked.
const IDLE_PER_SWEEP: usize = 25_000;

/// The subscriptions that the sweeps have yet to reach in this round.
#[derive(Default)]
pub(crate) struct Unswept(Vec<Weak<Subscription>>);

impl Webhooks {
    /// Checks the busy subscriptions, which include all that are withheld or failing, and the next
    /// of the others. `now` comes from the retention clock.
    pub(crate) fn sweep(self: &Arc<Self>, Unswept(unswept): &mut Unswept, now: WallTime) {
        self.challenges.forget_old(Instant::now());
        if unswept.is_empty() {
            *unswept = Vec::from_iter(self.subscriptions.lock().values().map(Arc::downgrade));
        }
        let next = unswept.drain(unswept.len().saturating_sub(IDLE_PER_SWEEP)..);
        let busy = Vec::from_iter(self.busy.lock().values().cloned());
        for subscription in next.filter_map(|it| it.upgrade()).chain(busy) {
            let state = &mut *subscription.state.lock();
            self.review(&subscription, state);
            if !state.ended {
                self.expire(&subscription, state, now);
            }
            state.window.free_if_unused(Instant::now());
        }
    }

    /// Ends the subscription if it has expired, or has failed for too long.
    fn expire(
        self: &Arc<Self>,
        subscription: &Arc<Subscription>,
        state: &mut State,
        now: WallTime,
    ) {
        if state.grant.has_lapsed(now) {
            self.alert_owner(subscription, state, AlertKind::Lapsed);
            self.end(subscription, state, EndReason::Lapsed);
        } else if let Some((since, reason)) = state.suspension()
            && state.grant.expires_at.is_none()
            && since < now.minus(self.core.settings.retention)
        {
            let message = "the callback has failed for longer than events are kept";
            let error = Error::callback_endpoint(reason, message);
            self.alert_owner(subscription, state, AlertKind::Dropped(reason));
            self.terminate(subscription, state, EndReason::Failing(reason), error);
        } else if state.stalled && state.may_send(self.core.clock.now()) {
            // It seemed expired because of a wrong clock, which has been corrected.
            self.wake(subscription);
        }
    }
}
