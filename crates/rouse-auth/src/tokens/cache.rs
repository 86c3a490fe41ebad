//! All tokens of Rouse's own that a running gateway accepts.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use aws_lc_rs::hmac;
use parking_lot::RwLock;
use rouse_ids::sha256_hex;
use rouse_server::internal::Proof;
use rouse_server::{AccessStatus, Principal};
use rouse_store::Error;
use tokio::sync::{Mutex, Notify, watch};

use super::config::TokenConfig;
use super::pinned::PinnedFilters;
use super::removals::{Customer, Removals};
use super::rights::Rights;
use super::store::{TokenStore, TokenUpdate};
use super::{LEASE, PREFIX};

const CONFIGURED: &str = "config";
const STORED: &str = "token";

/// A secret shorter than this many bytes counts as guessable.
const UNGUESSABLE: usize = 20;

/// The configured and the stored tokens, in memory. It follows changes in the store.
pub struct TokenCache {
    store: TokenStore,
    salt: hmac::Key,
    configured: ArcSwap<TokenIndex>,
    stored: RwLock<TokenIndex>,
    /// Those of the stored tokens.
    pinned: RwLock<PinnedFilters>,
    removals: ArcSwap<Removals>,
    last_read: Mutex<LastRead>,
    /// Signalled when a stored token has been revoked, or a customer removed.
    withdrawn: Notify,
}

/// A token that a [`TokenCache`] knows.
pub(crate) struct KnownToken {
    principal: Principal,
    pub admin: bool,
    pub in_url: bool,
    pub guessable: bool,
    /// Only for a grant, or a token that reaches `[front]`. Others need no more than `principal`.
    pub rights: Option<Arc<Rights>>,
    /// True for a pinned token in the configuration, which removing a customer cannot delete.
    outlasts_removal: bool,
}

impl KnownToken {
    pub(crate) fn id(&self) -> &str {
        self.principal.id()
    }

    pub(crate) fn name(&self) -> &str {
        self.id().split(':').nth(1).unwrap_or_default()
    }

    /// The principal for a request that is made now.
    pub(crate) fn principal(&self) -> Principal {
        if !self.outlasts_removal {
            return self.principal.clone();
        }
        self.principal.clone().proven_by(Proof {
            since_ms: rouse_store::now_millis(),
            subject: None,
            scopes: Vec::new(),
        })
    }
}

/// The version that the last read of the store found, and when that read began.
#[derive(Default)]
struct LastRead {
    version: Option<i64>,
    began: Option<Instant>,
}

#[derive(Default)]
struct TokenIndex {
    /// Keyed by hash, so the timing of a lookup reveals nothing useful about a secret.
    by_hash: HashMap<String, Arc<KnownToken>>,
    by_name: HashMap<String, Arc<KnownToken>>,
}

impl TokenIndex {
    fn add(&mut self, name: String, hash: String, known: KnownToken) {
        let known = Arc::new(known);
        self.by_hash.insert(hash, Arc::clone(&known));
        self.by_name.insert(name, known);
    }
}

impl TokenCache {
    pub(crate) async fn load(store: TokenStore) -> Result<Self, Error> {
        let salt = hmac::Key::new(hmac::HMAC_SHA256, store.salt().await?.as_bytes());
        let cache = Self {
            store,
            salt,
            configured: ArcSwap::default(),
            stored: RwLock::default(),
            pinned: RwLock::default(),
            removals: ArcSwap::default(),
            last_read: Mutex::default(),
            withdrawn: Notify::new(),
        };

        cache.refresh(Instant::now()).await?;
        Ok(cache)
    }

    /// Replaces the tokens of the configuration.
    pub(crate) fn configure(&self, tokens: &BTreeMap<String, TokenConfig>) {
        let mut configured = TokenIndex::default();
        for (name, token) in tokens {
            let (secret, rights) = (token.secret.expose(), token.rights());
            let hash = sha256_hex(secret);
            let known = KnownToken {
                guessable: secret.len() < UNGUESSABLE,
                outlasts_removal: !rights.arguments.is_empty(),
                ..self.known_token(CONFIGURED, name, &hash, &rights)
            };
            configured.add(name.clone(), hash, known);
        }
        self.configured.store(Arc::new(configured));
    }

    /// The principal's id depends on the secret, so a new secret inherits no subscriptions.
    fn known_token(&self, place: &str, name: &str, hash: &str, rights: &Rights) -> KnownToken {
        let fingerprint = hex::encode(&hmac::sign(&self.salt, hash.as_bytes()).as_ref()[..8]);
        KnownToken {
            principal: rights.principal(&format!("{place}:{name}:{fingerprint}")),
            admin: rights.admin,
            in_url: rights.url,
            guessable: false,
            rights: (rights.grant.is_some() || rights.reaches_front())
                .then(|| rights.clone().into()),
            outlasts_removal: false,
        }
    }

    /// The names of the customer's tokens in the configuration.
    pub fn configured_for(&self, customer: &Customer) -> Vec<String> {
        let configured = self.configured.load();
        let all = configured.by_name.iter();
        let held = all.filter(|(_, known)| customer.holds(known.principal.pins()));
        held.map(|(name, _)| name.clone()).collect()
    }

    /// Whether a stored token that may subscribe to the type `event` is pinned on `filter`.
    pub fn is_pinned(&self, event: &str, filter: &str) -> bool {
        self.pinned.read().has(event, filter)
    }

    fn note_pins(&self, update: &TokenUpdate) {
        let mut pinned = self.pinned.write();
        if update.removals.is_some() {
            *pinned = PinnedFilters::default();
        }
        update.tokens.iter().for_each(|it| pinned.add(&it.rights));
    }

    /// Finds the token that has this secret.
    pub(crate) async fn authenticate(
        &self,
        secret: &str,
    ) -> Result<Option<Arc<KnownToken>>, Error> {
        let hash = sha256_hex(secret);
        if let Some(known) = self.configured.load().by_hash.get(&hash) {
            return Ok(Some(Arc::clone(known)));
        }
        if !secret.starts_with(PREFIX) {
            return Ok(None);
        }
        self.find_stored(&hash).await
    }

    pub(crate) async fn find_stored(&self, hash: &str) -> Result<Option<Arc<KnownToken>>, Error> {
        let find = || self.stored.read().by_hash.get(hash).cloned();
        match find() {
            Some(_) => self.renew_lease().await?,
            // It may have been made a moment ago.
            None => self.refresh(Instant::now()).await?,
        }
        Ok(find())
    }

    /// The rights that the owner approved, if the principal is a grant.
    pub(crate) fn granted(&self, principal: &Principal) -> Option<Arc<Rights>> {
        let name = principal.id().strip_prefix(STORED)?.split(':').nth(1)?;
        let rights = self.stored.read().by_name.get(name)?.rights.clone();
        rights.filter(|rights| rights.grant.is_some())
    }

    /// Whether the owner of a stream or subscription still has its token.
    pub(crate) fn access_status(&self, principal: &Principal) -> AccessStatus {
        let mut parts = principal.id().split(':');
        let (place, name) = (parts.next(), parts.next().unwrap_or_default());
        let known = match place {
            Some(CONFIGURED) => self.configured.load().by_name.get(name).cloned(),
            _ => self.stored.read().by_name.get(name).cloned(),
        };
        match known {
            Some(known) if known.id() == principal.id() => {
                let current = known.principal.clone();
                AccessStatus::Current(match principal.proof() {
                    Some(proof) => current.proven_by(proof.clone()),
                    None => current,
                })
            }
            // The file may be only half saved, so an absent token does not count as revoked.
            None if place == Some(CONFIGURED) => AccessStatus::Missing,
            _ => AccessStatus::Revoked,
        }
    }

    /// Whether the principal's customer was removed after the credential was issued or last used.
    pub(crate) fn is_removed(&self, principal: &Principal) -> bool {
        principal.proof().is_some_and(|proof| {
            let removals = self.removals.load();
            removals.cover(proof.subject.as_deref(), principal.pins(), proof.since_ms)
        })
    }

    /// Refreshes the cache if it is older than `LEASE`. A revocation or removal waits that long
    /// before it returns, so the cache then includes every one that has returned.
    pub async fn renew_lease(&self) -> Result<(), Error> {
        let now = Instant::now();
        self.refresh(now.checked_sub(LEASE).unwrap_or(now)).await
    }

    /// Follows the store's `changes`, and never returns. It calls `on_withdrawal` when a token has
    /// been revoked or a customer removed.
    pub async fn follow(&self, mut changes: watch::Receiver<u64>, on_withdrawal: impl Fn()) {
        loop {
            tokio::select! {
                () = self.withdrawn.notified() => on_withdrawal(),
                Ok(()) = changes.changed() => {
                    if let Err(error) = self.refresh(Instant::now()).await {
                        tracing::error!("cannot read the tokens, and will try again: {error}");
                        tokio::time::sleep(Duration::from_secs(1)).await;
                        changes.mark_changed();
                    }
                }
            }
        }
    }

    /// Makes the copy of the store at least as new as `as_of`. Callers share a reading.
    pub async fn refresh(&self, as_of: Instant) -> Result<(), Error> {
        let mut last_read = self.last_read.lock().await;
        if last_read.began.is_some_and(|began| began > as_of) {
            return Ok(());
        }
        let began = Instant::now();
        if let Some(update) = self.store.update_since(last_read.version).await? {
            self.note_pins(&update);
            let mut table = TokenIndex::default();
            for token in update.tokens {
                let known = self.known_token(STORED, &token.name, &token.hash, &token.rights);
                table.add(token.name, token.hash, known);
            }
            if let Some(removals) = update.removals {
                *self.stored.write() = table;
                self.removals.store(Arc::new(removals));
                self.withdrawn.notify_one();
            } else {
                let mut stored = self.stored.write();
                stored.by_hash.extend(table.by_hash);
                stored.by_name.extend(table.by_name);
            }
            last_read.version = Some(update.version);
        }
        last_read.began = Some(began);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rouse_store::Store;

    use super::*;

    #[tokio::test]
    async fn w13_a_configured_token_that_is_gone_is_missing_and_a_replaced_one_is_revoked() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path().join("db")).unwrap();
        store.migrate(crate::COMPONENTS, &[]).await.unwrap();
        let store = TokenStore(store);
        let load = async |text| {
            let cache = TokenCache::load(store.clone()).await.unwrap();
            cache.configure(&toml::from_str(text).unwrap());
            cache
        };
        let first = load("ci.secret = 'one'").await;
        let ci = first
            .authenticate("one")
            .await
            .unwrap()
            .unwrap()
            .principal();

        let widened = load("ci = { secret = 'one', publish = '*' }")
            .await
            .access_status(&ci);
        assert!(matches!(widened, AccessStatus::Current(now) if now.may_publish("x")));
        assert!(matches!(
            load("").await.access_status(&ci),
            AccessStatus::Missing
        ));
        let replaced = load("ci.secret = 'two'").await.access_status(&ci);
        assert!(matches!(replaced, AccessStatus::Revoked));
    }
}
