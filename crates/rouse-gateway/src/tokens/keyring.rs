//! All tokens that a running gateway accepts.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use aws_lc_rs::hmac;
use rouse_server::{Principal, Standing};
use rouse_store::Error;
use tokio::sync::{Mutex, Notify};

use super::{LEASE, PREFIX, Rights, TokenStore, hash};
use crate::config::Token;

const CONFIGURED: &str = "config";
const STORED: &str = "token";

pub(crate) struct Keyring {
    store: TokenStore,
    salt: hmac::Key,
    configured: ArcSwap<Table>,
    stored: ArcSwap<Table>,
    reading: Mutex<Reading>,
    /// Signalled when the stored tokens have changed.
    pub changed: Notify,
}

/// The last look at the store.
struct Reading {
    version: Option<i64>,
    began: Option<Instant>,
}

#[derive(Default)]
struct Table {
    /// A lookup's timing can only tell about the hash of a guess, which does not help the next one.
    by_hash: HashMap<String, Arc<Principal>>,
    by_id: HashMap<String, Arc<Principal>>,
    names: HashSet<String>,
}

impl Table {
    /// A principal's id depends on the secret, so a replaced secret's subscriptions are not inherited.
    fn add(&mut self, salt: &hmac::Key, place: &str, name: &str, hash: String, rights: &Rights) {
        let fingerprint = hex::encode(&hmac::sign(salt, hash.as_bytes()).as_ref()[..8]);
        let id = format!("{place}:{name}:{fingerprint}");
        let principal = Arc::new(rights.principal(&id));
        self.by_hash.insert(hash, Arc::clone(&principal));
        self.by_id.insert(id, principal);
        self.names.insert(name.to_owned());
    }
}

impl Keyring {
    pub(crate) async fn load(
        tokens: &BTreeMap<String, Token>,
        store: TokenStore,
    ) -> Result<Self, Error> {
        let salt = hmac::Key::new(hmac::HMAC_SHA256, store.salt().await?.as_bytes());
        let keyring = Self {
            store,
            salt,
            configured: ArcSwap::default(),
            stored: ArcSwap::default(),
            reading: Mutex::new(Reading {
                version: None,
                began: None,
            }),
            changed: Notify::new(),
        };
        keyring.configure(tokens);
        keyring.refresh(Instant::now()).await?;
        Ok(keyring)
    }

    /// Replaces the tokens of the configuration.
    pub(crate) fn configure(&self, tokens: &BTreeMap<String, Token>) {
        let mut configured = Table::default();
        for (name, token) in tokens {
            let hash = hash(token.secret().expose());
            configured.add(&self.salt, CONFIGURED, name, hash, &token.rights());
        }
        self.configured.store(Arc::new(configured));
    }

    /// Whose secret this is, if anybody's.
    pub(crate) async fn authenticate(&self, secret: &str) -> Result<Option<Arc<Principal>>, Error> {
        let hash = hash(secret);
        if let Some(principal) = self.configured.load().by_hash.get(&hash) {
            return Ok(Some(Arc::clone(principal)));
        }
        if !secret.starts_with(PREFIX) {
            return Ok(None);
        }
        let find = || self.stored.load().by_hash.get(&hash).cloned();
        // An unknown token may have been made a moment ago. Revoking a known one waits out the lease.
        let now = Instant::now();
        let leased = find().and_then(|_| now.checked_sub(LEASE));
        self.refresh(leased.unwrap_or(now)).await?;
        Ok(find())
    }

    /// Whether the owner of a stream or subscription may still have it.
    pub(crate) fn standing(&self, principal: &Principal) -> Standing {
        let id = principal.id();
        let (configured, stored) = (self.configured.load(), self.stored.load());
        if let Some(current) = configured.by_id.get(id).or_else(|| stored.by_id.get(id)) {
            return Standing::Current(Principal::clone(current));
        }
        let mut parts = id.split(':');
        match (parts.next(), parts.next()) {
            // The file may be only half saved. A token that is there with a new secret is not that.
            (Some(CONFIGURED), Some(name)) if !configured.names.contains(name) => Standing::Missing,
            _ => Standing::Revoked,
        }
    }

    /// Makes the copy of the stored tokens at least as new as `as_of`. Callers share a reading.
    pub(crate) async fn refresh(&self, as_of: Instant) -> Result<(), Error> {
        let mut reading = self.reading.lock().await;
        if reading.began.is_some_and(|began| began > as_of) {
            return Ok(());
        }
        let began = Instant::now();
        if let Some((version, tokens)) = self.store.changed_since(reading.version).await? {
            let mut table = Table::default();
            for token in tokens {
                table.add(&self.salt, STORED, &token.name, token.hash, &token.rights);
            }
            self.stored.store(Arc::new(table));
            reading.version = Some(version);
            self.changed.notify_one();
        }
        reading.began = Some(began);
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
        let store = TokenStore::open(store).await.unwrap();
        let load = async |text| {
            let tokens = toml::from_str(text).unwrap();
            Keyring::load(&tokens, store.clone()).await.unwrap()
        };
        let first = load("ci.secret = 'one'").await;
        let ci = first.authenticate("one").await.unwrap().unwrap();

        let widened = load("ci = { secret = 'one', publish = '*' }")
            .await
            .standing(&ci);
        assert!(matches!(widened, Standing::Current(now) if now.may_publish("x")));
        assert!(matches!(load("").await.standing(&ci), Standing::Missing));
        let replaced = load("ci.secret = 'two'").await.standing(&ci);
        assert!(matches!(replaced, Standing::Revoked));
    }
}
