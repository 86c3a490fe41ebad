//! The tokens that commands and admins make. Only a hash of each secret is kept.

use jiff::Timestamp;
use rouse_ids::{random_hex, sha256_hex};
use rouse_store::{Error, Store, Tx, params};

use super::config::check_name;
use super::removals::{Customer, Removals};
use super::rights::Rights;
use super::{LEASE, PREFIX};

/// A removal is kept for a year, which no access token should outlast.
const REMOVAL_KEPT_MS: i64 = 366 * 24 * 60 * 60 * 1000;

/// The bytes of memory that count as one token towards `limits.tokens`. Each value in a token's
/// rights is estimated at its text plus 32 bytes.
const MEMORY_OF_ONE: u64 = 1024;
const ALL_MEMORY: &str = "SELECT COALESCE(SUM(33 * LENGTH(rights) - 32 * LENGTH(REPLACE(rights, ',', ''))), 0) FROM tokens";

/// Why a token was not created or revoked.
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("{0}")]
    Invalid(String),
    #[error("there is already a token named {0:?}: choose another name, or revoke that one first")]
    Exists(String),
    #[error("the configuration already has a token named {0:?}: choose another name")]
    Configured(String),
    #[error(
        "this token could do nothing: name the event types that it may subscribe to or publish"
    )]
    NoRights,
    #[error("an admin token gives only rights that it has itself, and it lacks {0:?}")]
    BeyondAdmin(String),
    #[error("there is no token named {0:?}: `rouse token list` shows them all")]
    Unknown(String),
    #[error(
        "there are {0} tokens (limits.tokens), of which one with long lists counts as several: revoke some, or raise that limit"
    )]
    TooMany(u64),
    #[error(transparent)]
    Store(#[from] Error),
}

/// A token in the store, without its secret.
#[derive(Debug)]
pub struct StoredToken {
    pub name: String,
    pub rights: Rights,
    pub created: Timestamp,
    pub(super) hash: String,
}

/// The changes to the stored tokens since the version that a cache has.
pub(super) struct TokenUpdate {
    pub version: i64,
    pub tokens: Vec<StoredToken>,
    /// Present after a revocation or removal. `tokens` then holds all tokens, not only new ones.
    pub removals: Option<Removals>,
}

/// Creates, lists and revokes the tokens in the store. It needs no running server.
#[derive(Debug, Clone)]
pub struct TokenStore(pub Store);

/// Writes the one row of `token_state`, unless it is there.
pub(crate) fn create_state(tx: &Tx<'_>) -> Result<(), Error> {
    let sql = "INSERT INTO token_state (id, version, withdrawn, salt) VALUES (1, 0, 0, ?1)
               ON CONFLICT DO NOTHING";
    tx.execute(sql, params![random_hex::<32>()]).map(drop)
}

impl TokenStore {
    /// Makes a token and returns its secret, which is not stored. `is_configured` says that the
    /// configuration has a token of this name. `most` limits the number of stored tokens.
    pub async fn create(
        &self,
        name: &str,
        rights: &Rights,
        is_configured: bool,
        most: Option<u64>,
    ) -> Result<String, TokenError> {
        if rights.is_empty() {
            return Err(TokenError::NoRights);
        }
        rights
            .check()
            .map_err(|(_, reason)| TokenError::Invalid(reason))?;
        let secret = format!("{PREFIX}{}", random_hex::<32>());
        let (key, hash) = (name.to_owned(), sha256_hex(&secret));
        let rights = serde_json::to_string(rights).map_err(Error::corrupt)?;
        let create = self.0.write(move |tx| {
            if let Err(taken) = check_new_name(tx, &key, is_configured)? {
                return Ok(Err(taken));
            }
            let count = |sql: &str| tx.query_one(sql, &[], |row| row.get::<u64>(0));
            if let Some(most) = most
                && (count("SELECT COUNT(*) FROM tokens")? >= most
                    || (is_large(&rights) && count(ALL_MEMORY)? / MEMORY_OF_ONE >= most))
            {
                return Ok(Err(TokenError::TooMany(most)));
            }
            insert_token(tx, &key, &hash, &rights).map(Ok)
        });
        create.await?.map(|()| secret)
    }

    /// Once this returns, no server accepts the token for a new request. With `only_pinned`, a token
    /// that has no pins counts as unknown.
    pub async fn revoke(&self, name: &str, only_pinned: bool) -> Result<(), TokenError> {
        let allowed = move |rights: &Rights| !(only_pinned && rights.arguments.is_empty());
        let name = name.to_owned();
        let revoke = self.0.write(move |tx| {
            let select = "SELECT rights FROM tokens WHERE name = ?1";
            let rights = tx.query_opt(select, params![name], |row| row.json(0))?;
            match rights.as_ref().is_some_and(allowed) {
                true => withdraw(tx, &[name]).map(Ok),
                false => Ok(Err(TokenError::Unknown(name))),
            }
        });
        revoke.await??;
        tokio::time::sleep(LEASE).await;
        Ok(())
    }

    /// Revokes the customer's stored tokens and returns their names. The customer's earlier access
    /// tokens and subscriptions become invalid too.
    pub async fn remove(&self, customer: &Customer) -> Result<Vec<String>, TokenError> {
        customer.check().map_err(TokenError::Invalid)?;
        let key = serde_json::to_string(customer).map_err(Error::corrupt)?;
        let customer = customer.clone();
        let remove = self.0.write(move |tx| {
            let now = rouse_store::now_millis();
            let prune = "DELETE FROM removals WHERE removed_ms < ?1";
            tx.execute(prune, params![now - REMOVAL_KEPT_MS])?;
            let record = "INSERT INTO removals (customer, removed_ms) VALUES (?1, ?2) \
                          ON CONFLICT (customer) DO UPDATE SET removed_ms = excluded.removed_ms";
            tx.execute(record, params![key, now])?;

            let tokens = added_after(tx, 0)?.into_iter();
            let held = tokens.filter(|token| customer.holds(&token.rights.arguments));
            let names: Vec<_> = held.map(|token| token.name).collect();
            withdraw(tx, &names).map(|()| names)
        });
        let names = remove.await?;
        tokio::time::sleep(LEASE).await;
        Ok(names)
    }

    pub async fn list(&self) -> Result<Vec<StoredToken>, Error> {
        self.0.read(|tx| added_after(tx, 0)).await
    }

    /// The changes since version `known`, or `None` if there are none.
    pub(super) async fn update_since(
        &self,
        known: Option<i64>,
    ) -> Result<Option<TokenUpdate>, Error> {
        let read = move |tx: &Tx<'_>| {
            let state = "SELECT version, withdrawn FROM token_state";
            let (version, withdrawn) =
                tx.query_one(state, &[], |row| Ok((row.get(0)?, row.get(1)?)))?;
            let (tokens, removals) = match known {
                Some(known) if known == version => return Ok(None),
                Some(known) if (withdrawn..version).contains(&known) => {
                    (added_after(tx, known)?, None)
                }
                _ => (added_after(tx, 0)?, Some(removals(tx)?)),
            };
            Ok(Some(TokenUpdate {
                version,
                tokens,
                removals,
            }))
        };
        self.0.read(read).await
    }

    pub(super) async fn salt(&self) -> Result<String, Error> {
        let read =
            |tx: &Tx<'_>| tx.query_one("SELECT salt FROM token_state", &[], |row| row.get(0));
        self.0.read(read).await
    }
}

/// Tokens of all kinds share their names, so that revoking a name has one meaning.
pub(super) fn check_new_name(
    tx: &Tx<'_>,
    name: &str,
    is_configured: bool,
) -> Result<Result<(), TokenError>, Error> {
    let sql = "SELECT 1 FROM tokens WHERE name = ?1
               UNION SELECT 1 FROM agent_tokens WHERE name = ?1";
    let is_stored = tx.query_opt(sql, params![name], |_| Ok(()))?.is_some();
    Ok(match check_name(name) {
        Err(rule) => Err(TokenError::Invalid(format!("{name:?}: {rule}"))),
        Ok(()) if is_configured => Err(TokenError::Configured(name.into())),
        Ok(()) if is_stored => Err(TokenError::Exists(name.into())),
        Ok(()) => Ok(()),
    })
}

fn is_large(rights: &str) -> bool {
    (rights.len() + 32 * rights.matches(',').count()) as u64 > MEMORY_OF_ONE
}

/// Adds a token. `rights` is JSON.
pub(crate) fn insert_token(tx: &Tx<'_>, name: &str, hash: &str, rights: &str) -> Result<(), Error> {
    let insert = "INSERT INTO tokens (name, hash, rights, created_ms, version) \
                  VALUES (?1, ?2, ?3, ?4, (SELECT version + 1 FROM token_state))";
    tx.execute(
        insert,
        params![name, hash, rights, rouse_store::now_millis()],
    )?;
    tx.execute("UPDATE token_state SET version = version + 1", &[])?;
    tx.announce_change()
}

pub(crate) fn withdraw(tx: &Tx<'_>, names: &[String]) -> Result<(), Error> {
    for name in names {
        tx.execute("DELETE FROM tokens WHERE name = ?1", params![name])?;
    }
    let raise = "UPDATE token_state SET version = version + 1, withdrawn = version + 1";
    tx.execute(raise, &[])?;
    tx.announce_change()
}

/// The tokens that were added after `version`, sorted by name.
fn added_after(tx: &Tx<'_>, version: i64) -> Result<Vec<StoredToken>, Error> {
    let select = "SELECT name, hash, rights, created_ms FROM tokens WHERE version > ?1";
    let mut tokens = tx.query(select, params![version], |row| {
        Ok(StoredToken {
            name: row.get(0)?,
            hash: row.get(1)?,
            rights: row.json(2)?,
            created: Timestamp::from_millisecond(row.get(3)?).map_err(Error::corrupt)?,
        })
    })?;
    // With ORDER BY, SQLite would scan the index of names and not that of versions.
    tokens.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(tokens)
}

fn removals(tx: &Tx<'_>) -> Result<Removals, Error> {
    let mut removals = Removals::default();
    let select = "SELECT customer, removed_ms FROM removals";
    for (customer, at) in tx.query(select, &[], |row| Ok((row.json(0)?, row.get(1)?)))? {
        removals.add(&customer, at);
    }
    Ok(removals)
}
