//! Identifies the caller of a request, and checks later that a subscriber still has access.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwapOption;
use hashlink::LruCache;
use http::request::Parts;
use jiff::Timestamp;
use parking_lot::Mutex;
use rouse_config::Per;
use rouse_ids::sha256_hex;
use rouse_server::{AccessStatus, Principal};
use rouse_store::Store;
use tokio::sync::Notify;

use crate::address::ClientAddress;
use crate::error::AuthError;
use crate::front::FrontCaller;
use crate::issuer::{ACCESS_PREFIX, Issuer, find_access};
use crate::oauth::{Claims, InvalidToken, IssuerError, Resource, Verifier, VerifyError};
use crate::throttle::{OverLimit, Throttle};
use crate::tokens::{KnownToken, PREFIX, TokenCache, TokenConfig, TokenStore};

const PROVEN_PAIRS: usize = 10_000;

/// The kind of route that a token is presented to.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Mcp,
    /// `/mcp` with the secret in the path.
    SecretUrl,
    Publish,
    Admin,
}

/// The sender of a request, with their rights.
pub struct Caller {
    pub principal: Principal,
    /// Present if the credential is from an OAuth issuer.
    pub access_token: Option<AccessToken>,
    /// Present if the caller may use the server behind `[front]`.
    pub front: Option<FrontCaller>,
}

/// An access token from the OAuth issuer, kept so that a stream can check it again.
#[derive(Clone)]
pub struct AccessToken {
    /// `None` for a token of the built-in issuer, whose grant is revoked through the store.
    verifier: Option<Arc<Verifier>>,
    oauth: Arc<ArcSwapOption<Resource>>,
    token: Arc<str>,
    expires: Option<Timestamp>,
}

impl AccessToken {
    /// Returns when the token has expired or been revoked, or its key or audience has been removed.
    /// An unreachable issuer does not end the token early.
    pub async fn expired(&self) {
        let rechecks = async {
            let Some(first) = &self.verifier else {
                return std::future::pending().await;
            };
            loop {
                tokio::time::sleep(self.current_verifier(first).trust().recheck).await;
                if let Err(VerifyError::Invalid(_)) =
                    self.current_verifier(first).verify(&self.token).await
                {
                    return;
                }
            }
        };
        let expires = self.expires.unwrap_or(Timestamp::MAX);
        let left = expires.duration_since(Timestamp::now());
        let _ = tokio::time::timeout(left.try_into().unwrap_or_default(), rechecks).await;
    }

    /// Follows reloads of `[oauth]`, except a change of issuer, which the owner may still undo.
    fn current_verifier(&self, first: &Arc<Verifier>) -> Arc<Verifier> {
        let current = self.oauth.load();
        let current = current.as_ref().and_then(|oauth| oauth.verifier.as_ref());
        let same_issuer = current.filter(|it| it.trust().issuer == first.trust().issuer);
        Arc::clone(same_issuer.unwrap_or(first))
    }
}

/// Checks the credentials of requests, and limits the wrong guesses of each address.
pub struct Authenticator {
    pub tokens: TokenCache,
    store: Store,
    oauth: Arc<ArcSwapOption<Resource>>,
    reconfigured: Notify,
    failure_limit: Per<u64>,
    failures: Throttle<ClientAddress>,
    /// Each address that has sent a short but correct secret, with the id of its principal.
    proven: Mutex<LruCache<(ClientAddress, String), ()>>,
}

enum Credential {
    Own(Arc<KnownToken>),
    Issued(Arc<Resource>, Claims),
    /// An access token of the built-in issuer: its grant, and its expiry.
    Granted(Arc<Resource>, Arc<KnownToken>, Timestamp),
}

impl Authenticator {
    /// Loads the stored tokens. It accepts no others until [`configure`](Self::configure) is
    /// called.
    pub async fn open(store: Store, failure_limit: Per<u64>) -> rouse_store::Result<Self> {
        Ok(Self {
            tokens: TokenCache::load(TokenStore(store.clone())).await?,
            store,
            oauth: Arc::default(),
            reconfigured: Notify::new(),
            failure_limit,
            failures: Throttle::new(failure_limit),
            proven: Mutex::new(LruCache::new(PROVEN_PAIRS)),
        })
    }

    /// Applies `[tokens]` and `[oauth]`.
    pub fn configure(&self, tokens: &BTreeMap<String, TokenConfig>, oauth: Option<Resource>) {
        self.tokens.configure(tokens);
        self.oauth.store(oauth.map(Arc::new));
        self.reconfigured.notify_waiters();
    }

    /// The current `[oauth]`, if there is one.
    pub fn oauth(&self) -> Option<Arc<Resource>> {
        self.oauth.load_full()
    }

    /// The built-in issuer, if `[oauth]` asks for it.
    pub fn issuer(&self) -> Option<Issuer> {
        let resource = self.oauth().filter(|it| it.verifier.is_none())?;
        let store = self.store.clone();
        Some(Issuer { store, resource })
    }

    /// Keeps checking the OAuth issuer, and never returns. `report` gets the issuer's current
    /// error, or `None` while there is none.
    pub async fn watch_issuer(&self, report: impl Fn(Option<&IssuerError>)) {
        loop {
            // Subscribe before reading, so that no reload is missed.
            let reconfigured = self.reconfigured.notified();
            let Some(verifier) = self.oauth().and_then(|it| it.verifier.clone()) else {
                report(None);
                reconfigured.await;
                continue;
            };
            tokio::select! {
                () = verifier.watch(&report) => {}
                () = reconfigured => {}
            }
        }
    }

    /// Identifies the caller by the `Authorization` header.
    pub async fn bearer(&self, request: &Parts, purpose: Purpose) -> Result<Caller, AuthError> {
        let secret = rouse_net::bearer_token(&request.headers).ok_or(AuthError::MissingToken)?;
        self.caller(request, secret, purpose).await
    }

    /// Identifies the caller by `secret`, which came from a header or from the URL.
    pub async fn caller(
        &self,
        request: &Parts,
        secret: &str,
        purpose: Purpose,
    ) -> Result<Caller, AuthError> {
        let address = ClientAddress::of(request);
        let access_token = |oauth: &Resource, expires| AccessToken {
            verifier: oauth.verifier.clone(),
            oauth: Arc::clone(&self.oauth),
            token: secret.into(),
            expires,
        };
        let front = |known: &KnownToken, rights| {
            FrontCaller::new(format!("token:{}", known.name()), rights)
        };
        match self.identify(address, secret, purpose).await? {
            Credential::Own(known) if purpose == Purpose::Admin && !known.admin => {
                let message = "this is no admin token; `rouse token create --admin` makes one";
                Err(AuthError::Forbidden(message))
            }
            Credential::Own(known) => Ok(Caller {
                principal: known.principal(),
                access_token: None,
                front: known.rights.clone().and_then(|it| front(&known, it)),
            }),
            Credential::Granted(oauth, known, expires) => {
                let rights = oauth.limit(&known.rights.clone().unwrap_or_default());
                Ok(Caller {
                    principal: rights.principal(known.id()),
                    access_token: Some(access_token(&oauth, Some(expires))),
                    front: front(&known, rights.into()),
                })
            }
            Credential::Issued(oauth, claims) => {
                let principal = oauth.principal(&claims, |rights| match purpose {
                    Purpose::Publish => !rights.publish.is_empty(),
                    _ => rights.reaches_mcp(),
                })?;
                self.tokens.renew_lease().await?;
                if self.tokens.is_removed(&principal) {
                    let message = "this token is from before its holder was removed, or has no iat to show otherwise";
                    return Err(AuthError::WrongToken(message.into()));
                }
                Ok(Caller {
                    front: oauth.front_caller(&claims, &principal),
                    access_token: Some(access_token(&oauth, claims.expires)),
                    principal,
                })
            }
        }
    }

    /// Many callers may share an address, as behind a tunnel. So an address that has failed too
    /// often is only stopped from guessing short secrets and from causing requests to the issuer.
    async fn identify(
        &self,
        address: ClientAddress,
        secret: &str,
        purpose: Purpose,
    ) -> Result<Credential, AuthError> {
        let takes_oauth = matches!(purpose, Purpose::Mcp | Purpose::Publish);
        if takes_oauth
            && secret.starts_with(ACCESS_PREFIX)
            && let Some(issuer) = self.issuer()
        {
            return self.find_granted(address, secret, issuer.resource).await;
        }
        let known = self.tokens.authenticate(secret).await?;
        if let Some(known) = known.filter(|it| it.in_url || purpose != Purpose::SecretUrl) {
            if known.guessable {
                self.admit_guessable(address, &known)?;
            }
            return Ok(Credential::Own(known));
        }

        // One of Rouse's own secrets is never shown to the issuer.
        let oauth = (self.oauth()).filter(|_| takes_oauth && !secret.starts_with(PREFIX));
        let Some((verifier, oauth)) = oauth.and_then(|it| Some((it.verifier.clone()?, it))) else {
            self.count_guess(address)?;
            let fix = match purpose {
                Purpose::SecretUrl => {
                    "this URL is unknown or was revoked; `rouse token create --url`"
                }
                _ => "this token is unknown or was revoked; `rouse token create`",
            };
            return Err(AuthError::WrongToken(format!("{fix} makes a new one")));
        };
        let outcome = match verifier.verify_known(secret).await {
            Some(outcome) => outcome,
            None => {
                // Count the failure first, since a guesser need not wait for the answer.
                self.count_guess(address)?;
                let outcome = verifier.verify_unknown(secret).await;
                if matches!(
                    outcome,
                    Ok(_) | Err(VerifyError::Invalid(InvalidToken::Expired))
                ) {
                    self.failures.give_back(&address, 1);
                }
                outcome
            }
        };
        match outcome {
            Ok(claims) => Ok(Credential::Issued(oauth, claims)),
            Err(VerifyError::Invalid(why)) => Err(AuthError::WrongToken(why.to_string())),
            Err(VerifyError::Unavailable(_)) => Err(AuthError::IssuerUnavailable),
        }
    }

    /// Finds the grant of one of the built-in issuer's access tokens.
    async fn find_granted(
        &self,
        address: ClientAddress,
        secret: &str,
        oauth: Arc<Resource>,
    ) -> Result<Credential, AuthError> {
        let (hash, resource) = (sha256_hex(secret), oauth.url("/mcp"));
        let found = self.store.read(move |tx| find_access(tx, &hash, &resource));
        let refuse = |why: &str| Err(AuthError::WrongToken(why.into()));
        let Some((grant, expires)) = found.await? else {
            self.count_guess(address)?;
            return refuse("this token is unknown, was revoked or is for another address");
        };
        match self.tokens.find_stored(&grant).await? {
            Some(_) if expires <= Timestamp::now() => refuse(&InvalidToken::Expired.to_string()),
            Some(known) => Ok(Credential::Granted(oauth, known, expires)),
            None => refuse("the grant of this token was revoked; sign in again"),
        }
    }

    fn admit_guessable(&self, address: ClientAddress, known: &KnownToken) -> Result<(), AuthError> {
        let pair = (address, known.id().to_owned());
        let mut proven = self.proven.lock();
        if proven.get(&pair).is_none() {
            self.count_guess(address)?;
            self.failures.give_back(&address, 1);
            proven.insert(pair, ());
        }
        Ok(())
    }

    fn count_guess(&self, address: ClientAddress) -> Result<(), AuthError> {
        let limit = self.failure_limit;
        match self.failures.take(address, 1, Instant::now()) {
            Err(OverLimit::For(wait)) => Err(AuthError::Throttled { wait, limit }),
            _ => Ok(()),
        }
    }

    /// Whether the owner of a stream or subscription may still have it.
    pub fn access_status(&self, principal: &Principal) -> AccessStatus {
        if self.tokens.is_removed(principal) {
            return AccessStatus::Revoked;
        }
        let issued = principal.proof().filter(|_| principal.is_issued());
        match (issued, &*self.oauth.load()) {
            (Some(proof), Some(oauth)) => oauth.access_status(principal, proof),
            (Some(_), None) => AccessStatus::Missing,
            (None, oauth) => {
                let status = self.tokens.access_status(principal);
                let (AccessStatus::Current(_), Some(granted)) =
                    (&status, self.tokens.granted(principal))
                else {
                    return status;
                };
                match oauth.as_ref().filter(|it| it.verifier.is_none()) {
                    Some(it) => AccessStatus::Current(it.limit(&granted).principal(principal.id())),
                    None => AccessStatus::Missing,
                }
            }
        }
    }
}
