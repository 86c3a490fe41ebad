//! What an admin token may do: give its application's customers access, look after it, and take it away.

use std::{ops::Range, sync::Arc};

use axum::http::request::Parts;
use rouse_auth::{AuthError, Purpose, tokens::Rights};
use rouse_gateway::{
    Gateway,
    requests::{Buffered, Rejection, Upload},
};
use rouse_protocol::{JsonObject, json_limit};
use rouse_server::{
    AccessStatus, Principal,
    internal::admin::{CustomerEvents, subscription_owners},
};

use super::{
    App,
    customers::{Whose, check_values},
    erasure::{Erasure, ErasureRequest},
    events::EventTrail,
    subscriptions::{ReplayChoice, Replayed, SubscriptionDetail, SubscriptionSummary},
    tokens::{CreatedToken, TokenSummary},
};
use crate::error::Result;

/// The entry point for `/admin`. All it can do is authenticate an admin token.
#[derive(Clone)]
pub struct AdminOps {
    pub(crate) app: App,
    pub(crate) gateway: Arc<Gateway>,
}

/// The operations of one admin token.
pub struct Admin {
    ops: AdminOps,
    principal: Principal,
    /// What it may use, and so give, of the server behind `[front]`.
    front: Arc<Rights>,
}

/// What removing a customer has ended.
pub struct RemovedCustomer {
    /// The names of its stored tokens.
    pub revoked: Vec<String>,
    pub subscriptions: usize,
    pub streams: usize,
    pub warnings: Vec<String>,
}

impl AdminOps {
    pub async fn authenticate(self, request: &Parts) -> Result<Admin, AuthError> {
        let caller = self.gateway.auth.bearer(request, Purpose::Admin).await?;
        Ok(Admin {
            ops: self,
            principal: caller.principal,
            front: caller.front.map(|it| it.rights).unwrap_or_default(),
        })
    }
}

impl Admin {
    /// Reads a request's body within `limits.admin_body`.
    pub async fn read_body(&self, upload: Upload) -> Result<Buffered, Rejection> {
        let AdminOps { app, gateway } = &self.ops;
        let (buffers, limit) = (gateway.buffers(), app.config.gateway_limits.admin_body);
        let body = buffers.read(upload, limit, "admin_body").await?;
        json_limit::check(&body.bytes, limit, "limits.admin_body")?;
        Ok(body)
    }

    /// Makes a pinned token, under a random name unless it is given one.
    pub async fn create_token(&self, name: Option<String>, rights: Rights) -> Result<CreatedToken> {
        let name = name.unwrap_or_else(|| format!("minted-{}", rouse_ids::random_hex::<8>()));
        let (app, admin) = (&self.ops.app, &self.principal);
        rights.check_front_mintable(&self.front)?;
        let token = app.create_token(&name, rights, Some(admin)).await?;
        tracing::info!(admin = admin.id(), token = name, "minted a token");
        Ok(token)
    }

    /// These `places` among the pinned tokens in the store, which are sorted by name.
    pub async fn tokens(&self, whose: Whose, places: Range<usize>) -> Result<Vec<TokenSummary>> {
        check_values(&whose.pins)?;
        let (app, name) = (&self.ops.app, whose.client);
        let customer = app.customer(None, whose.pins);
        let theirs = app.tokens().await?.into_iter().filter(|token| {
            token.created.is_some()
                && !token.rights.arguments.is_empty()
                && customer.holds(&token.rights.arguments)
                && name.as_ref().is_none_or(|name| *name == token.name)
        });
        Ok(theirs.take(places.end).skip(places.start).collect())
    }

    pub async fn subscriptions(
        &self,
        whose: Whose,
        places: Range<usize>,
    ) -> Result<Vec<SubscriptionSummary>> {
        (self.ops.app)
            .subscriptions(&self.limit(whose), true, places)
            .await
    }

    pub async fn subscription(&self, id: &str, whose: Whose) -> Result<SubscriptionDetail> {
        self.ops.app.subscription(id, &self.limit(whose)).await
    }

    pub async fn replay(&self, id: &str, whose: Whose, choice: ReplayChoice) -> Result<Replayed> {
        let replayed = self.ops.app.replay(id, &self.limit(whose), choice).await?;
        let (admin, events) = (self.principal.id(), replayed.replayed);
        tracing::info!(admin, subscription = id, events, "asked for a replay");
        Ok(replayed)
    }

    /// What became of the events with this id for the customers' subscriptions. An application may
    /// show a customer the reply, so if `whose` names one, it has only events within that one's pins.
    pub async fn trail(&self, event_id: &str, whose: Whose) -> Result<Vec<EventTrail>> {
        let (app, whose) = (&self.ops.app, self.limit(whose));
        let (mut events, live) = (app.trail(event_id, &whose).await?.events, app.live());
        events.retain(|event| event.seq.is_some() && self.principal.may_subscribe(&event.name));
        if whose.client.is_none() && whose.pins.is_empty() {
            return Ok(events);
        }
        events.retain_mut(|event| {
            let mut types = live.event_types.clone();
            types.retain(|it| it.name() == event.name);
            let data = serde_json::from_str(&event.data).unwrap_or_default();
            let is_within =
                |pins: &JsonObject| CustomerEvents::new(&types, pins).matches(&event.name, &data);
            event.subscriptions.retain(|it| is_within(&it.pins));
            is_within(&whose.pins) && (whose.client.is_none() || !event.subscriptions.is_empty())
        });
        Ok(events)
    }

    fn limit(&self, whose: Whose) -> Whose {
        let admin = Some(self.principal.clone());
        Whose { admin, ..whose }
    }

    /// Revokes a pinned token. Its streams and subscriptions have ended when this returns.
    pub async fn revoke_token(&self, name: &str) -> Result<()> {
        let (app, admin) = (&self.ops.app, &self.principal);
        app.revoke_token(name, Some(admin)).await?;
        tracing::info!(admin = admin.id(), token = name, "revoked a token");
        Ok(self.ops.gateway.enforce_access().await?)
    }

    pub async fn erase(&self, request: ErasureRequest) -> Result<Erasure> {
        let admin = Some(self.principal.clone());
        let mut erasure = self.ops.app.erase(request, admin).await?;
        erasure.backups.iter_mut().for_each(|it| it.path.clear());
        if erasure.erased {
            tracing::info!(admin = self.principal.id(), "asked for an erasure");
        }
        Ok(erasure)
    }

    /// Revokes every credential that has this subject or these pins.
    pub async fn remove_customer(
        &self,
        subject: Option<String>,
        arguments: JsonObject,
    ) -> Result<RemovedCustomer> {
        let AdminOps { app, gateway } = &self.ops;
        let (auth, catalog) = (&gateway.auth, &app.live().catalog);
        let customer = app.customer(subject, arguments);

        // Count first, since ended subscriptions leave the store a moment later.
        auth.tokens.renew_lease().await?;
        let ending = |owners: Vec<Principal>| {
            let has_ended = |it| matches!(auth.access_status(it), AccessStatus::Revoked);
            let theirs = owners.iter().filter(|owner| customer.is(owner));
            theirs.filter(|owner| !has_ended(*owner)).count()
        };
        let subscriptions = ending(subscription_owners(&app.store).await?);
        let streams = ending(gateway.stream_owners());

        let revoked = app.token_store.remove(&customer).await?;
        let (admin, whom) = (self.principal.id(), serde_json::json!(customer));
        tracing::info!(admin, %whom, tokens = revoked.len(), "removed a customer");
        gateway.enforce_access().await?;

        let mut warnings = catalog.warnings(&Rights {
            arguments: customer.arguments.clone(),
            ..Rights::default()
        });
        warnings.extend(auth.tokens.configured_for(&customer).iter().map(|name| {
            format!("[tokens.{name}] has lost its subscriptions, but works until it leaves the configuration")
        }));
        Ok(RemovedCustomer {
            revoked,
            subscriptions,
            streams,
            warnings,
        })
    }
}
