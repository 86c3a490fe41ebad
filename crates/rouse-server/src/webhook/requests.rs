//! `events/subscribe` and `events/unsubscribe`.

use std::sync::Arc;
use std::time::Duration;

use rouse_protocol::wire::{SubscribeParams, SubscribeResult, Ttl, UnsubscribeParams};
use rouse_protocol::{Error, key};
use tokio::time::Instant;

use super::Webhooks;
use super::challenge::Candidate;
use super::subscription::Subscription;
use crate::access::Permission;
use crate::clock::WallTime;
use crate::events::Caller;
use crate::log::{Grant, Progress, RowKey, SavedSubscription};
use crate::principal::Origin;
use crate::sender::CallbackUrl;
use crate::{EventType, Principal, StorageError, random};

const MIN_TTL: Duration = Duration::from_secs(1);
/// What a restart would forget is granted only briefly, so that the client soon asks again.
const MAX_TTL_IN_MEMORY: Duration = Duration::from_secs(10 * 60);
/// Lets the result, with the id that the receiver routes by, arrive before the first delivery.
const HEAD_START: Duration = Duration::from_millis(100);

impl Webhooks {
    pub(crate) async fn subscribe(
        self: &Arc<Self>,
        caller: Caller,
        params: SubscribeParams,
    ) -> Result<SubscribeResult, Error> {
        let (selection, url) = (&params.selection, &params.delivery.url);
        let identity = authenticated(&caller.principal)?;
        let selector =
            self.core
                .access
                .select(&caller.principal, &selection.name, &selection.arguments)?;
        let event_type = &selector.event_type;
        let url = CallbackUrl::parse(url)
            .and_then(|url| self.sender.guard.check(&url).map(|()| url))
            .map_err(|cause| {
                Error::invalid_params(format!("`delivery.url` is refused: {cause}"))
            })?;

        let id = key::subscription_id(
            &identity,
            url.as_str(),
            &selection.name,
            &selection.arguments,
        );
        let _turn = self.turns.take(&id).await;
        if let Some(existing) = self.find(&id)
            && let Some(result) = self
                .refresh(&existing, &caller, &params, event_type)
                .await?
        {
            return Ok(result);
        }
        self.create(id, url, caller, params, event_type).await
    }

    /// `None` if the subscription turns out to be over.
    async fn refresh(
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
                self.end(subscription, state, "lapsed");
                return Ok(None);
            }
            state.grant.renew(self.grant(caller, params), now);
            state.permission.renew(caller.principal.clone(), event_type);
            let (key, grant) = (subscription.key.clone(), state.grant.clone());
            to_save(key, &state.permission, params, grant, state.progress())
        };
        let backend = &self.core.journal.backend;
        backend
            .save_subscription(saved)
            .await
            .map_err(StorageError::report)?;

        let state = &mut *subscription.state.lock();
        if state.ended {
            return Ok(None);
        }

        state.skip_unmatched();
        let mut result = granted(&subscription.key, &state.grant);
        result.cursor = Some(state.window.watermark().cursor());
        result.truncated = state.gap.take_parked();
        result.delivery_status = Some(state.resume(Instant::now()));
        self.review(subscription, state);
        Ok(Some(result))
    }

    async fn create(
        self: &Arc<Self>,
        id: String,
        url: CallbackUrl,
        caller: Caller,
        params: SubscribeParams,
        event_type: &EventType,
    ) -> Result<SubscribeResult, Error> {
        let identity = caller.principal.identity();
        let quota = self.quotas.try_take(&identity).ok_or_else(|| {
            let max = self.core.settings.max_subscriptions;
            let message =
                format!("this caller has {max} subscriptions (limits.subscriptions); end one");
            Error::resource_exhausted("subscriptions", max, message)
        })?;
        // Before the challenge, so that "from now" misses nothing that happens during it.
        let journal = &self.core.journal;
        let (start, truncated) = journal
            .start(&params.selection, self.core.clock.now())
            .await?;
        let candidate = Candidate {
            identity: &identity,
            url: &url,
            subscription_id: &id,
            secret: &params.delivery.secret,
        };
        if !url.is_under_any(&self.core.settings.trusted_callbacks) {
            self.challenges.verify(&self.sender, candidate).await?;
        }

        let key = RowKey {
            id: id.into(),
            incarnation: random::nonce(),
        };
        let grant = self.grant(&caller, &params);
        let mut result = granted(&key, &grant);
        (result.cursor, result.truncated) = (Some(start.cursor()), truncated);
        let progress = Progress {
            scanned: start,
            unsettled: Vec::new(),
            failing: None,
        };
        let (name, arguments) = (
            params.selection.name.clone(),
            params.selection.arguments.clone(),
        );
        let payload_schema = Arc::clone(&event_type.payload_schema);
        let permission = Permission::new(caller.principal, name, arguments, payload_schema);
        let saved = to_save(key, &permission, &params, grant, progress);
        journal
            .backend
            .save_subscription(saved.clone())
            .await
            .map_err(StorageError::report)?;

        let subscription = Subscription::new(saved, url, start);
        subscription
            .state
            .lock()
            .window
            .pause(Instant::now() + HEAD_START);
        self.install(subscription, Some(quota));
        Ok(result)
    }

    fn grant(&self, caller: &Caller, params: &SubscribeParams) -> Grant {
        let (settings, durable) = (&self.core.settings, self.core.journal.backend.is_durable());
        let longest = match durable {
            true => settings.max_ttl,
            false => settings.max_ttl.min(MAX_TTL_IN_MEMORY),
        };
        let ttl = match params.ttl_ms {
            Ttl::Default => Some(settings.default_ttl),
            Ttl::Millis(millis) => Some(Duration::from_millis(millis)),
            Ttl::Unlimited => (!durable || caller.principal.is_issued()).then_some(longest),
        };
        Grant {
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
        let id = key::subscription_id(
            &identity,
            &params.delivery.url,
            &params.name,
            &params.arguments,
        );
        let _turn = self.turns.take(&id).await;
        let mut was_live = false;
        if let Some(subscription) = self.find(&id) {
            let removal = self
                .core
                .journal
                .backend
                .remove_subscription(subscription.key.clone());
            removal.await.map_err(StorageError::report)?;
            let state = &mut *subscription.state.lock();
            was_live = !state.grant.has_lapsed(self.core.clock.now());
            self.end(&subscription, state, "unsubscribed");
        }
        if !was_live && caller.dialect.refuses_unknown_unsubscribe() {
            return Err(Error::subscription_not_found(
                "this caller has no subscription with that name, those arguments and that URL",
            ));
        }
        Ok(())
    }
}

/// Who a subscription's key says the caller is.
fn authenticated(principal: &Principal) -> Result<String, Error> {
    match principal.0.origin {
        Origin::Anonymous => Err(Error::forbidden(
            "unauthenticated",
            "webhooks need an authenticated caller; use events/poll or events/stream",
        )),
        Origin::Authenticated | Origin::Local => Ok(principal.identity()),
    }
}

fn granted(key: &RowKey, grant: &Grant) -> SubscribeResult {
    let mut result = SubscribeResult::new(&*key.id);
    result.refresh_before = grant.expires_at.map(WallTime::iso_8601);
    result
}

fn to_save(
    key: RowKey,
    permission: &Permission,
    params: &SubscribeParams,
    grant: Grant,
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
        gap: false,
    }
}
