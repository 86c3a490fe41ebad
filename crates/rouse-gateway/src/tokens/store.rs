//! The tokens that commands make. Only a hash of each secret is kept.

use jiff::Timestamp;
use rouse_store::{Error, Row, Store, Tx, params};

use super::{LEASE, PREFIX, Rights, hash};
use crate::config::check_name;

const MIGRATIONS: &[&str] = &[include_str!("../../migrations/0001_tokens.sql")];

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("{0}")]
    Invalid(String),
    #[error("there is already a token named {0:?}: choose another name, or revoke that one first")]
    Exists(String),
    #[error("there is no token named {0:?}: `rouse token list` shows them all")]
    Unknown(String),
    #[error(transparent)]
    Store(#[from] Error),
}

#[derive(Debug)]
pub struct StoredToken {
    pub name: String,
    pub rights: Rights,
    pub created: Timestamp,
    pub(super) hash: String,
}

#[derive(Debug, Clone)]
pub struct TokenStore(Store);

impl TokenStore {
    pub async fn open(store: Store) -> Result<Self, Error> {
        store.migrate("gateway", MIGRATIONS).await?;
        let salt = random_hex();
        let first =
            "INSERT INTO token_state (id, version, salt) VALUES (1, 0, ?1) ON CONFLICT DO NOTHING";
        store
            .write(move |tx| tx.execute(first, params![salt]))
            .await?;
        Ok(Self(store))
    }

    /// Makes a token and returns its secret, which cannot be had again.
    pub async fn create(&self, name: &str, rights: &Rights) -> Result<String, TokenError> {
        check_name(name).map_err(|rule| TokenError::Invalid(format!("{name:?}: {rule}")))?;
        rights
            .check()
            .map_err(|(_, fault)| TokenError::Invalid(fault))?;
        let secret = format!("{PREFIX}{}", random_hex());
        let (key, hash) = (name.to_owned(), hash(&secret));
        let rights = serde_json::to_string(rights).map_err(Error::corrupt)?;
        let now = Timestamp::now().as_millisecond();
        let insert = "INSERT INTO tokens (name, hash, rights, created_ms) VALUES (?1, ?2, ?3, ?4) \
                      ON CONFLICT (name) DO NOTHING";
        let created = self.change(move |tx| tx.execute(insert, params![key, hash, rights, now]));
        if !created.await? {
            return Err(TokenError::Exists(name.to_owned()));
        }
        Ok(secret)
    }

    /// Once this returns, no server accepts the token for a new request.
    pub async fn revoke(&self, name: &str) -> Result<(), TokenError> {
        let key = name.to_owned();
        let delete = "DELETE FROM tokens WHERE name = ?1";
        if !self
            .change(move |tx| tx.execute(delete, params![key]))
            .await?
        {
            return Err(TokenError::Unknown(name.to_owned()));
        }
        tokio::time::sleep(LEASE).await;
        Ok(())
    }

    pub async fn list(&self) -> Result<Vec<StoredToken>, Error> {
        self.0.read(all).await
    }

    /// The current version and all tokens, unless `known` is still the version.
    pub(super) async fn changed_since(
        &self,
        known: Option<i64>,
    ) -> Result<Option<(i64, Vec<StoredToken>)>, Error> {
        let read = move |tx: &Tx<'_>| {
            let version = tx.query_one("SELECT version FROM token_state", &[], |row| row.get(0))?;
            (known != Some(version))
                .then(|| Ok((version, all(tx)?)))
                .transpose()
        };
        self.0.read(read).await
    }

    pub(super) async fn salt(&self) -> Result<String, Error> {
        let read =
            |tx: &Tx<'_>| tx.query_one("SELECT salt FROM token_state", &[], |row| row.get(0));
        self.0.read(read).await
    }

    /// Runs a statement, and tells servers if it changed a row.
    async fn change(
        &self,
        statement: impl FnOnce(&Tx<'_>) -> Result<usize, Error> + Send + 'static,
    ) -> Result<bool, Error> {
        let write = |tx: &Tx<'_>| {
            let changed = statement(tx)? > 0;
            if changed {
                tx.execute("UPDATE token_state SET version = version + 1", &[])?;
                tx.announce_change()?;
            }
            Ok(changed)
        };
        self.0.write(write).await
    }
}

fn all(tx: &Tx<'_>) -> Result<Vec<StoredToken>, Error> {
    let token = |row: &Row<'_>| {
        Ok(StoredToken {
            name: row.get(0)?,
            hash: row.get(1)?,
            rights: serde_json::from_str(&row.get::<String>(2)?).map_err(Error::corrupt)?,
            created: Timestamp::from_millisecond(row.get(3)?).map_err(Error::corrupt)?,
        })
    };
    tx.query(
        "SELECT name, hash, rights, created_ms FROM tokens ORDER BY name",
        &[],
        token,
    )
}

fn random_hex() -> String {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    hex::encode(bytes)
}
