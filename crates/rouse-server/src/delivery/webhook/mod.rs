//! The life cycle of webhook subscriptions.

pub(crate) mod alerts;
mod checkpoint;
mod gap;
mod lazy_window;
mod requests;
mod shards;
mod shared_catch_up;
mod subscription;
pub(crate) mod sweep;
mod task;
mod window;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use aws_lc_rs::hmac;
use parking_lot::Mutex;
use rouse_protocol::Error;
use rouse_protocol::wire::Control;
use tokio::runtime::Handle;
use tokio::time::Instant;

use self::alerts::{AlertKind, Alerts, SubscriptionAlert};
use self::checkpoint::LastSaved;
use self::shards::Shards;
use self::subscription::{State, Subscription};
use super::Core;
use crate::access::{self, Review};
use crate::log::{EndReason, Ending, Feed, Removal, RowKey, StartupState};
use crate::record::Position;
use crate::sender::challenge::Challenges;
use crate::sender::{Outcome, Schedule, Sender, WebhookMessage, control_body, control_id};
use crate::slots::{Slot, Slots};
use crate::{StorageError, counters};

/// All webhook subscriptions that this process delivers.
pub(crate) struct Webhooks {
    core: Arc<Core>,
    sender: Sender,
    challenges: Challenges,
    pub(crate) alerts: Alerts,
    message_key: hmac::Key,
    subscriptions: Mutex<HashMap<Arc<str>, Arc<Subscription>>>,
    /// Subscriptions that may differ from the shared checkpoint, or have ended but still have rows.
    busy: Mutex<HashMap<RowKey, Arc<Subscription>>>,
    /// The shards whose requests are answered from memory. Lock this before `saved`.
    serving: tokio::sync::RwLock<Shards>,
    saved: tokio::sync::Mutex<LastSaved>,
    /// False while a newer configuration may have tokens and event types that this one lacks.
    may_end: AtomicBool,
    /// One request at a time for each id.
    turns: Slots,
    /// Limits the subscriptions of each principal.
    quotas: Slots,
    /// [`Events::recheck_access`](crate::Events::recheck_access) may be called from any thread.
    runtime: Handle,
}

impl Webhooks {
    /// Takes the free shards, and resumes their subscriptions.
    pub(crate) async fn resume(
        core: Arc<Core>,
        sender: Sender,
        startup: StartupState,
    ) -> Result<Arc<Self>, StorageError> {
        let webhooks = Arc::new(Self {
            sender,
            challenges: Challenges::new(),
            alerts: Alerts::new(),
            message_key: hmac::Key::new(hmac::HMAC_SHA256, &startup.message_key),
            subscriptions: Mutex::default(),
            busy: Mutex::default(),
            serving: Default::default(),
            saved: Default::default(),
            may_end: AtomicBool::new(true),
            turns: Slots::new(1),
            quotas: Slots::new(core.settings.max_subscriptions),
            runtime: Handle::current(),
            core,
        });
        webhooks.balance().await?;
        Ok(webhooks)
    }

    fn find(&self, id: &str) -> Option<Arc<Subscription>> {
        self.subscriptions.lock().get(id).cloned()
    }

    fn all(&self) -> Vec<Arc<Subscription>> {
        self.subscriptions.lock().values().cloned().collect()
    }

    /// Starts delivery. `quota` may stay `None`, since lowering the limit ends no subscription.
    fn install(self: &Arc<Self>, subscription: Arc<Subscription>, quota: Option<Slot>) {
        let id = Arc::clone(&subscription.key.id);
        let state = &mut *subscription.state.lock();
        let identity = || state.permission.principal.identity();
        let weight = || state.permission.arguments.weight();
        let quota = quota.or_else(|| self.quotas.try_take_many(&identity(), weight()));
        // Replace any entry: it may have ended here just as another replica refreshed it.
        if let Some(entry) = self.busy.lock().get_mut(&subscription.key) {
            *entry = Arc::clone(&subscription);
        }
        self.subscriptions
            .lock()
            .insert(id, Arc::clone(&subscription));
        state.quota = quota;
        self.review(&subscription, state);
    }

    pub(crate) fn review_all(self: &Arc<Self>) {
        for subscription in self.all() {
            self.review(&subscription, &mut subscription.state.lock());
        }
    }

    /// Starts, withholds or ends delivery, according to the subscriber's current rights.
    fn review(self: &Arc<Self>, subscription: &Arc<Subscription>, state: &mut State) {
        if state.ended {
            return;
        }
        let may_end = self.may_end.load(Relaxed);
        match (state.permission).review(&self.core.access, Instant::now(), may_end) {
            Review::Unchanged => {}
            Review::Withheld(error) => {
                let id = &*subscription.key.id;
                let outlook = match may_end {
                    true => "it ends in a minute unless that is undone",
                    false => "if the latest configuration says so too, it ends in a minute",
                };
                tracing::warn!(
                    subscription = id,
                    "delivery has stopped, since {}; {outlook}",
                    access::cause_of(&error)
                );
                self.mark_busy(subscription);
                state.skip_unmatched();
                state.feed = None;
            }
            Review::Granted(selector) => {
                // Most that are loaded need no task, and no place in the next checkpoint.
                let is_idle = state.feed.is_none() && state.has_nothing_to_do();
                if !is_idle {
                    self.mark_busy(subscription);
                }
                state.skip_unmatched();
                let targets = (Arc::downgrade(self), Arc::downgrade(subscription));
                let wake = move || {
                    if let (Some(webhooks), Some(woken)) =
                        (targets.0.upgrade(), targets.1.upgrade())
                    {
                        webhooks.wake(&woken);
                    }
                };
                let from = state.window.scanned();
                let feed = Feed::new(&self.core.log, selector, from, wake);
                if !(state.feed.insert(feed).is_live() && is_idle) {
                    self.wake(subscription);
                }
            }
            Review::Revoked(error) => {
                self.terminate(subscription, state, EndReason::Revoked, error)
            }
            Review::Ended(error) => {
                let cause = access::cause_of(&error).to_owned();
                self.alert_owner(subscription, state, AlertKind::Changed(cause.clone()));
                self.terminate(subscription, state, EndReason::Changed(cause), error);
            }
        }
    }

    fn alert_owner(&self, subscription: &Subscription, state: &State, kind: AlertKind) {
        if !state.ended {
            self.alerts.send(SubscriptionAlert {
                subscription: subscription.key.id.to_string(),
                event: state.permission.name.clone(),
                host: subscription.url.host().to_owned(),
                kind,
            });
        }
    }

    /// Stops all delivery. The next checkpoint records the ending in the row.
    fn end(&self, subscription: &Arc<Subscription>, state: &mut State, reason: EndReason) {
        if state.ended {
            return;
        }
        counters::subscription_ended(reason.label());
        tracing::info!(
            subscription = &*subscription.key.id,
            reason = reason.label(),
            "a webhook subscription ended"
        );
        let at = self.core.clock.now();
        state.ending = Some(Ending { at, reason });
        self.mark_busy(subscription);
        state.skip_unmatched();
        self.forget(subscription, state);
    }

    /// Stops delivery in this process, and leaves the row as it is.
    fn forget(&self, subscription: &Arc<Subscription>, state: &mut State) {
        (state.ended, state.feed, state.quota) = (true, None, None);
        let (mut all, id) = (self.subscriptions.lock(), &subscription.key.id);
        if all.get(id).is_some_and(|it| Arc::ptr_eq(it, subscription)) {
            all.remove(id);
        }
        subscription.signal.notify_one();
    }

    /// Ends the subscription, and sends `terminated` to its callback, with the usual retries.
    fn terminate(
        self: &Arc<Self>,
        subscription: &Arc<Subscription>,
        state: &mut State,
        reason: EndReason,
        error: Error,
    ) {
        self.end(subscription, state, reason);
        let now = self.core.clock.now();
        if state.grant.has_lapsed(now) || !state.grant.dialect.takes_envelopes() {
            return;
        }
        let message = WebhookMessage {
            webhook_id: control_id("terminated"),
            body: control_body(&Control::Terminated { error }),
            secrets: state.grant.secrets(now),
        };
        let (webhooks, subscription) = (Arc::clone(self), Arc::clone(subscription));
        let send = async move { webhooks.send_terminated(&subscription, message).await };
        self.runtime
            .spawn(self.core.stop.clone().run_until_cancelled_owned(send));
    }

    async fn send_terminated(&self, subscription: &Subscription, message: WebhookMessage) {
        let (id, schedule) = (&subscription.key.id, Schedule(&self.core.settings.retry));
        for failures in 1.. {
            // The id may be in use again, and a late message would end the new subscription.
            let write = || self.find(id).is_none().then(|| message.clone());
            let sent = self.sender.exchange(&subscription.url, id, write);
            let asked = match sent.await.into() {
                Outcome::Accepted(_) | Outcome::Refused(_) => return,
                _ if schedule.is_spent(failures) => return,
                Outcome::Failed(_, asked) | Outcome::Throttled(asked) => asked,
                Outcome::NotSent => None,
            };
            tokio::time::sleep(schedule.wait(failures, asked, fastrand::f64())).await;
        }
    }

    fn apply_removal(self: &Arc<Self>, subscription: &Arc<Subscription>, removal: Removal) {
        let state = &mut *subscription.state.lock();
        match removal {
            Removal::ByOwner if !state.ended => {
                let error =
                    Error::forbidden("removed", "the server's owner ended this subscription");
                self.terminate(subscription, state, EndReason::Removed, error);
            }
            _ => self.end(subscription, state, EndReason::Unsubscribed),
        }
    }

    /// The `webhook-id` of one event on one subscription. It is derived, not stored, and yet the
    /// same after a restart.
    fn message_id(&self, subscription_id: &str, event: Position) -> String {
        let message = format!("{subscription_id}.{}.{}", event.seq, event.nonce);
        let tag = hmac::sign(&self.message_key, message.as_bytes());
        let first = std::array::from_fn(|index| tag.as_ref()[index]);
        format!("msg_{:032x}", u128::from_be_bytes(first))
    }
}
