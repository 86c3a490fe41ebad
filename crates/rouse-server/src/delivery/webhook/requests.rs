//! `events/subscribe` and `events/unsubscribe`.
//!
//! The replica that holds a subscription's shard answers from memory. Any other replica answers
//! from the store, and the first then applies the change.

use std::sync::Arc;
use std::time::Duration;

use rouse_protocol::wire::{
    DeliveryStatus, SubscribeParams, SubscribeResult, Ttl, UnsubscribeParams,
};
use rouse_protocol::{Error, key};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Webhooks;
use super::shards::Shards;
use super::subscription::Subscription;
use crate::access::Permission;
use crate::clock::WallTime;
use crate::event_types::compatibility;
use crate::log::{
    EndReason, Progress, RowKey, SaveOptions, SaveOutcome, SavedSubscription, Shard,
    SubscriptionTerms,
};
use crate::matching::Arguments;
use crate::principal::{Caller, Origin};
use crate::record::random;
use crate::sender::challenge::ChallengeTarget;
use crate::sender::{CallbackUrl, Schedule};
use crate::{EventType, Principal};

const MIN_TTL: Duration = Duration::from_secs(1);
/// A restart forgets subscriptions in memory, so their clients must refresh often.
const MAX_TTL_IN_MEMORY: Duration = Duration::from_secs(10 * 60);

/// A retry happens only if another replica wrote to the same id in between.
const TRIES: usize = 3;

impl Webhooks {
    pub(crate) async fn subscribe(
        self: &Arc<Self>,
        caller: Caller,
        params: SubscribeParams,
    ) -> Result<SubscribeResult, Error> {
        let (selection, url) = (&params.selection, &params.delivery.url);
        let identity = authenticated(&caller.principal)?;
        let (name, arguments) = (&selection.name, &selection.arguments);
        let selector = self
            .core
            .access
            .select(&caller.principal, name, arguments)?;
        let event_type = &selector.event_type;
        let url = CallbackUrl::parse(url)?;
        self.sender.guard.check(&url)?;

        let id = key::subscription_id(&identity, url.as_str(), name, arguments);
        let _turn = self.turns.take(&id).await;
        for _ in 0..TRIES {
            if let Some(result) = self.refresh(&id, &caller, &params, event_type).await? {
                return Ok(result);
            }
            if let Some(result) = self.create(&id, &url, &caller, &params, event_type).await? {
                return Ok(result);
            }
        }
        Err(Error::internal(
            "other requests keep changing this subscription; try again",
        ))
    }

    /// Returns `None` if there is no such subscription, or it has ended.
    async fn refresh(
        self: &Arc<Self>,
        id: &str,
        caller: &Caller,
        params: &SubscribeParams,
        event_type: &Arc<EventType>,
    ) -> Result<Option<SubscribeResult>, Error> {
        let serving = self.serving.read().await;
        if let Some(known) = self.find(id).filter(|_| held_shard(&serving, id).is_some())
            && let Some(result) = self
                .refresh_in_memory(&known, caller, params, event_type)
                .await?
        {
            return Ok(Some(result));
        }
        drop(serving);
        match self.core.log.backend.is_shared() {
            true => self.refresh_in_store(id, caller, params, event_type).await,
            false => Ok(None),
        }
    }

    /// Also returns `None` if another replica has changed the row.
    async fn refresh_in_memory(
        self: &Arc<Self>,
        subscription: &Arc<Subscription>,
        caller: &Caller,
        params: &SubscribeParams,
        event_type: &EventType,
    ) -> Result<Option<SubscribeResult>, Error> {
        let now = self.core.clock.now();
        let saved = {
            let state = &mut *subscription.state.lock();
            if state.ended || state.grant.has_lapsed(now) {
                self.end(subscription, state, EndReason::Lapsed);
                return Ok(None);
            }
            state.grant.renew(self.grant(caller, params), now);
            state.permission.renew(caller.principal.clone(), event_type);
            let (key, grant) = (subscription.key.clone(), state.grant.clone());
            SavedSubscription {
                gap_told: state.gap_told,
                revision: state.revision,
                ..to_save(key, &state.permission, params, grant, state.progress())
            }
        };
        let outcome = self.save(saved, true).await?;

        let state = &mut *subscription.state.lock();
        if state.ended || outcome != SaveOutcome::Done {
            return Ok(None);
        }
        state.skip_unmatched();
        let mut result = granted(&subscription.key, &state.grant);
        result.truncated = state.gap.take_parked();
        result.cursor = Some(state.cursor());
        result.delivery_status = Some(state.resume(Instant::now()));
        self.review(subscription, state);
        Ok(Some(result))
    }

    /// The delivery status in the result is that of the last checkpoint.
    async fn refresh_in_store(
        &self,
        id: &str,
        caller: &Caller,
        params: &SubscribeParams,
        event_type: &Arc<EventType>,
    ) -> Result<Option<SubscribeResult>, Error> {
        let (now, grant) = (self.core.clock.now(), self.grant(caller, params));
        let (principal, event_type) = (caller.principal.clone(), Arc::clone(event_type));
        let renew = Box::new(move |saved: &mut SavedSubscription| {
            let is_live = !saved.grant.has_lapsed(now);
            saved.grant.renew(grant, now);
            saved.principal = principal;
            if compatibility::is_additive(&saved.payload_schema, &event_type.payload_schema) {
                saved.payload_schema = Arc::clone(event_type.promised_schema());
            }
            is_live
        });
        let backend = &self.core.log.backend;
        let renewed = backend.renew_subscription(id.to_owned(), renew);
        Ok(renewed.await?.map(|saved| {
            let mut result = granted(&saved.key, &saved.grant);
            result.truncated = saved.has_untold_gap();
            result.cursor = saved.progress.as_ref().map(|it| it.watermark().cursor());
            result.delivery_status = saved.progress.map(|it| self.status_of(&it));
            result
        }))
    }

    fn status_of(&self, progress: &Progress) -> DeliveryStatus {
        let schedule = Schedule(&self.core.settings.retry);
        let unsettled = &progress.unsettled;
        let is_spent = unsettled.iter().any(|it| schedule.is_spent(it.failures));
        let mut status = DeliveryStatus::default();
        status.active = !(is_spent && progress.failing.is_some());
        status.last_error = progress.failing.map(|(_, error)| error);
        status.failed_since = progress.failing.map(|(since, _)| since.iso_8601());
        status
    }

    async fn save(&self, saved: SavedSubscription, as_holder: bool) -> Result<SaveOutcome, Error> {
        let options = SaveOptions {
            as_holder,
            now: self.core.clock.now(),
            limit: self.core.settings.max_subscriptions,
        };
        let backend = &self.core.log.backend;
        Ok(backend.save_subscription(saved, options).await?)
    }

    /// Returns `None` if another replica has created the subscription meanwhile.
    async fn create(
        self: &Arc<Self>,
        id: &str,
        url: &CallbackUrl,
        caller: &Caller,
        params: &SubscribeParams,
        event_type: &EventType,
    ) -> Result<Option<SubscribeResult>, Error> {
        let identity = caller.principal.identity();
        let over_limit = || {
            let max = self.core.settings.max_subscriptions;
            let message = format!(
                "this caller has {max} subscriptions (limits.subscriptions), of which one with long lists counts as several; end one"
            );
            Error::resource_exhausted("subscriptions", max, message)
        };
        let arguments = Arguments::new(&params.selection.arguments);
        let quota = self.quotas.try_take_many(&identity, arguments.weight());
        let quota = quota.ok_or_else(over_limit)?;
        // Before the challenge, so that "from now" misses nothing that happens during it.
        let log = &self.core.log;
        let (start, truncated) = log.start(&params.selection, self.core.clock.now()).await?;
        let target = ChallengeTarget {
            identity: &identity,
            url,
            subscription_id: id,
            secret: &params.delivery.secret,
        };
        if !url.is_under_any(&self.core.settings.trusted_callbacks) {
            self.challenges.verify(&self.sender, target).await?;
        }

        let key = RowKey {
            id: id.into(),
            incarnation: random::nonce(),
        };
        let grant = self.grant(caller, params);
        let mut result = granted(&key, &grant);
        (result.cursor, result.truncated) = (Some(start.cursor()), truncated);
        let name = params.selection.name.clone();
        let payload_schema = Arc::clone(event_type.promised_schema());
        let permission = Permission::new(caller.principal.clone(), name, arguments, payload_schema);
        let saved = to_save(key, &permission, params, grant, Progress::at(start));

        let serving = self.serving.read().await;
        let held = held_shard(&serving, id);
        match self.save(saved.clone(), held.is_some()).await? {
            SaveOutcome::Done => {}
            SaveOutcome::Overtaken => return Ok(None),
            SaveOutcome::OverLimit => return Err(over_limit()),
        }
        if let Some(held) = held {
            if let Some(replaced) = self.find(id) {
                self.end(
                    &replaced,
                    &mut replaced.state.lock(),
                    EndReason::Unsubscribed,
                );
            }
            let subscription = Subscription::new(saved, url.clone(), start, held.clone());
            subscription.give_head_start();
            self.install(Arc::new(subscription), Some(quota));
        }
        Ok(Some(result))
    }

    fn grant(&self, caller: &Caller, params: &SubscribeParams) -> SubscriptionTerms {
        let (settings, durable) = (&self.core.settings, self.core.log.backend.is_durable());
        let longest = match durable {
            true => settings.max_ttl,
            false => settings.max_ttl.min(MAX_TTL_IN_MEMORY),
        };
        let ttl = match params.ttl_ms {
            Ttl::Default => Some(settings.default_ttl),
            Ttl::Millis(millis) => Some(Duration::from_millis(millis)),
            Ttl::Unlimited => (!durable || caller.principal.0.is_issued()).then_some(longest),
        };
        SubscriptionTerms {
            expires_at: ttl.map(|ttl| self.core.clock.now().plus(ttl.min(longest).max(MIN_TTL))),
            dialect: caller.dialect,
            secret: params.delivery.secret.clone(),
            retiring: None,
        }
    }

    pub(crate) async fn unsubscribe(
        &self,
        caller: Caller,
        params: UnsubscribeParams,
    ) -> Result<(), Error> {
        let identity = authenticated(&caller.principal)?;
        let url = &params.delivery.url;
        let id = key::subscription_id(&identity, url, &params.name, &params.arguments);
        let _turn = self.turns.take(&id).await;
        let (backend, now) = (&self.core.log.backend, self.core.clock.now());
        let known = self.find(&id);
        let mut was_live = false;
        if known.is_some() || backend.is_shared() {
            let stored = backend.unsubscribe(id).await?;
            was_live = stored.is_some_and(|stored| !stored.grant.has_lapsed(now));
        }
        if let Some(subscription) = known {
            let state = &mut *subscription.state.lock();
            was_live |= !backend.is_shared() && !state.grant.has_lapsed(now);
            self.end(&subscription, state, EndReason::Unsubscribed);
        }
        if !was_live && caller.dialect.refuses_unknown_unsubscribe() {
            return Err(Error::subscription_not_found(
                "this caller has no subscription with that name, those arguments and that URL",
            ));
        }
        Ok(())
    }
}

/// The cancellation token of the shard of `id`, if this replica holds that shard.
fn held_shard<'a>(serving: &'a Shards, id: &str) -> Option<&'a CancellationToken> {
    serving.get(&Shard::of(id)).filter(|it| !it.is_cancelled())
}

/// The caller's identity, for the subscription's key. An anonymous caller is refused.
fn authenticated(principal: &Principal) -> Result<String, Error> {
    match principal.0.origin {
        Origin::Anonymous => Err(Error::forbidden(
            "unauthenticated",
            "webhooks need an authenticated caller; use events/poll or events/stream",
        )),
        Origin::Authenticated | Origin::Local => Ok(principal.identity()),
    }
}

fn granted(key: &RowKey, grant: &SubscriptionTerms) -> SubscribeResult {
    let mut result = SubscribeResult::new(&*key.id);
    result.refresh_before = grant.expires_at.map(WallTime::iso_8601);
    result
}

fn to_save(
    key: RowKey,
    permission: &Permission,
    params: &SubscribeParams,
    grant: SubscriptionTerms,
    progress: Progress,
) -> SavedSubscription {
    SavedSubscription {
        key,
        principal: permission.principal.clone(),
        name: permission.name.clone(),
        arguments: permission.arguments.clone(),
        payload_schema: Arc::clone(&permission.payload_schema),
        url: params.delivery.url.clone(),
        grant,
        progress: Some(progress),
        gap: 0,
        gap_told: 0,
        revision: 0,
        applied_revision: 0,
        is_refusing: false,
    }
}
