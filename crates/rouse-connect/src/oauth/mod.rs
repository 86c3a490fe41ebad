//! Signing in to servers with OAuth, and staying signed in. rmcp speaks the protocol.
//!
//! [`SignIns::begin`] returns a [`PendingSignIn`] with a link for the owner. Once the browser comes
//! back, [`SignedIn`] holds the tokens in memory until it is committed. From then on a
//! [`TokenProvider`] hands them to a connection and refreshes them. If a new sign-in is needed, the
//! provider records that in the store, where [`status`] and [`take_notices`] read it.

mod config;
mod discovery;
mod error;
mod issuer_client;
mod pending;
mod provider;
mod redirect;
mod refresh;
mod revoke;
mod table;
mod tokens;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use rouse_client::{Connection, ErrorKind, Http, TokenSource};
use rouse_config::Secret;
use rouse_store::Store;
use tokio::time::timeout;
use url::Url;

pub(crate) use self::table::{SEALED, take};
pub use self::{
    config::OAuthConfig,
    error::SignInError,
    pending::{PendingSignIn, SignInHandle, SignedIn},
    provider::TokenProvider,
    table::{SignInNotice, SignInStatus, sign_ins, status, take_notices},
};
use self::{
    error::{Result, failed},
    provider::TokenOrigin,
    redirect::Listeners,
    table::{SignInKey, SignInReason, SignInRow},
    tokens::OAuthTokens,
};
use crate::secrets::{Redactor, Secrets};

/// The timeout for one request to a server or its issuer, and for all of discovery.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// An HTTP server, with its values filled in. Its sign-in is for this name and this URL only.
#[derive(Clone)]
pub struct OAuthServer {
    pub name: String,
    pub url: Url,
    pub headers: BTreeMap<String, Secret>,
    pub oauth: OAuthConfig,
}

impl OAuthServer {
    fn key(&self) -> SignInKey {
        SignInKey::new(&self.name, &self.url)
    }

    /// The URL without its query and credentials, which the issuer must not see.
    fn resource(&self) -> Url {
        let mut url = self.url.clone();
        url.set_query(None);
        url.set_fragment(None);
        let _ = (url.set_username(""), url.set_password(None));
        url
    }

    fn redactor(&self) -> Redactor {
        Redactor::for_http(&self.url, &self.headers, self.oauth.client_secret.as_ref())
    }

    async fn list_tools(
        &self,
        tokens: Arc<dyn TokenSource>,
        limit: Duration,
    ) -> Result<(), rouse_client::Error> {
        let http = http_endpoint(&self.url, &self.headers);
        let connection = Connection::http(http.tokens(tokens))?.with_timeout(limit);
        connection.list_tools().await.map(drop)
    }
}

/// A server's address, with the headers that each request to it carries.
pub(crate) fn http_endpoint(url: &Url, headers: &BTreeMap<String, Secret>) -> Http {
    let add = |http: Http, (name, value): (&String, &Secret)| http.header(name, value.expose());
    headers.iter().fold(Http::new(url.clone()), add)
}

/// Rouse's sign-ins to servers. Processes that share the store share them.
#[derive(Clone)]
pub struct SignIns {
    store: Store,
    secrets: Secrets,
    listeners: Listeners,
}

impl SignIns {
    pub fn new(store: Store, secrets: Secrets) -> Self {
        Self {
            store,
            secrets,
            listeners: Listeners::default(),
        }
    }

    /// The token provider for a server's connection. Without a sign-in, requests carry no token.
    pub fn tokens(&self, remote: OAuthServer) -> Arc<TokenProvider> {
        TokenProvider::new(self.clone(), remote, TokenOrigin::Stored)
    }

    /// Like `tokens`, for an unsaved server. Nothing is recorded unless it has a sign-in.
    pub fn trial_tokens(&self, remote: OAuthServer) -> Arc<TokenProvider> {
        TokenProvider::new(self.clone(), remote, TokenOrigin::Trial)
    }

    /// Whether the saved sign-in still works. An error means that the server or its issuer could
    /// not be asked.
    pub async fn works(&self, remote: &OAuthServer) -> Result<bool> {
        let record = self.row(remote).await?;
        let Ok(Some(tokens)) = self.unseal(remote, &record) else {
            return Ok(false);
        };
        if !tokens.was_given_for(&remote.oauth)
            || matches!(record.need, Some(SignInReason::Dead | SignInReason::Scope))
        {
            return Ok(false);
        }
        let provider = self.trial_tokens(remote.clone());
        match remote.list_tools(provider.clone(), REQUEST_TIMEOUT).await {
            Err(error) if error.kind() == ErrorKind::Unauthorized => Ok(false),
            Err(error) if !provider.was_accepted() => Err(failed(provider.redact(&error))),
            // Other errors do not count against the sign-in. A success does not clear a recorded
            // need either, since the list may be public.
            _ => Ok(self.row(remote).await?.need.is_none()),
        }
    }

    /// Starts a sign-in, replacing any pending one. Saved tokens stay until it is committed.
    pub async fn begin(&self, remote: &OAuthServer) -> Result<PendingSignIn> {
        let why = "the server and its issuer did not say how to sign in";
        let late = |_| failed(format!("{why} within {REQUEST_TIMEOUT:?}"));
        let pending = Box::pin(PendingSignIn::begin(self, remote));
        let pending = timeout(REQUEST_TIMEOUT, pending).await.map_err(late)?;
        pending.map_err(|error| error.redacted(&remote.redactor()))
    }

    async fn row(&self, remote: &OAuthServer) -> rouse_store::Result<SignInRow> {
        let key = remote.key();
        self.store.read(move |tx| table::read(tx, &key)).await
    }

    fn unseal(
        &self,
        remote: &OAuthServer,
        record: &SignInRow,
    ) -> Result<Option<OAuthTokens>, String> {
        let open = |sealed| OAuthTokens::open(&self.secrets, &remote.key(), sealed);
        record.sealed.as_deref().map(open).transpose()
    }
}
