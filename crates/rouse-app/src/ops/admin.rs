//! What an admin token may do: give its application's customers access, and take it away.

use std::sync::Arc;

use axum::http::request::Parts;
use rouse_auth::{
    AuthError, Purpose,
    tokens::{Customer, Rights},
};
use rouse_gateway::{
    Gateway,
    requests::{Buffered, Rejection, Upload},
};
use rouse_protocol::{JsonObject, json_limit};
use rouse_server::{AccessStatus, Principal, internal::admin::subscription_owners};

use super::{App, tokens::CreatedToken};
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

    /// Revokes a pinned token. Its streams and subscriptions have ended when this returns.
    pub async fn revoke_token(&self, name: &str) -> Result<()> {
        let (app, admin) = (&self.ops.app, &self.principal);
        app.revoke_token(name, Some(admin)).await?;
        tracing::info!(admin = admin.id(), token = name, "revoked a token");
        Ok(self.ops.gateway.enforce_access().await?)
    }

    /// Revokes every credential that has this subject or these pins.
    pub async fn remove_customer(
        &self,
        subject: Option<String>,
        arguments: JsonObject,
    ) -> Result<RemovedCustomer> {
        let AdminOps { app, gateway } = &self.ops;
        let (auth, catalog) = (&gateway.auth, &app.live().catalog);
        let any_case = arguments.keys().filter(|it| catalog.ignores_case(it));
        let customer = Customer {
            any_case: any_case.cloned().collect(),
            subject,
            arguments,
        };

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
