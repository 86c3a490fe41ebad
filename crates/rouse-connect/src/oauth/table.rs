//! Finished and pending sign-ins in the store. Nothing here needs the encryption key.

use std::collections::BTreeMap;

use rouse_store::{Result, Tx, params};
use url::Url;

use crate::secrets::SealedColumn;

pub(crate) static SEALED: SealedColumn = SealedColumn {
    table: "oauth_grants",
    name: "sealed",
    kind: "oauth",
    keys: &["server", "address"],
};

/// More would not fit in a link.
const MAX_WANTED_SCOPES_BYTES: usize = 2048;
const MAX_CHALLENGE_BYTES: usize = 4096;

/// The primary key of a sign-in: a server's name, and the hash of its URL.
#[derive(Clone)]
pub(super) struct SignInKey {
    pub(super) server: String,
    pub(super) address: String,
}

impl SignInKey {
    pub(super) fn new(server: &str, url: &Url) -> Self {
        Self {
            server: server.into(),
            address: rouse_ids::sha256_hex(url.as_str()),
        }
    }
}

/// Why the owner has to sign in. The store and the code call this a "need".
#[derive(Debug, Clone, Copy, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(super) enum SignInReason {
    /// The server refuses a request, and there is no sign-in yet.
    First,
    /// The server refuses even a fresh token. This may be temporary.
    Refused,
    /// The issuer refuses to refresh, but not with `invalid_grant`. This may be temporary.
    Rejected,
    /// The sign-in is valid, but lacks a scope that some request needs.
    Scope,
    /// The sign-in has expired or was revoked.
    Dead,
}

/// What is stored for one server at one address.
#[derive(Default)]
pub(super) struct SignInRow {
    pub(super) version: String,
    pub(super) sealed: Option<Vec<u8>>,
    pub(super) need: Option<SignInReason>,
    pub(super) need_reason: String,
    pub(super) need_method: String,
    pub(super) need_at: i64,
    pub(super) challenge: Option<String>,
    pub(super) wanted_scopes: String,
}

pub(super) fn read(tx: &Tx<'_>, key: &SignInKey) -> Result<SignInRow> {
    let record = tx.query_opt(
        "SELECT version, sealed, need, need_reason, need_method, need_at, challenge, wanted_scopes
         FROM oauth_grants WHERE server = ?1 AND address = ?2",
        params![key.server, key.address],
        |row| {
            let need: Option<String> = row.get(2)?;
            Ok(SignInRow {
                version: row.get(0)?,
                sealed: row.get(1)?,
                need: need.and_then(|it| it.parse().ok()),
                need_reason: row.get(3)?,
                need_method: row.get(4)?,
                need_at: row.get(5)?,
                challenge: row.get(6)?,
                wanted_scopes: row.get(7)?,
            })
        },
    )?;
    Ok(record.unwrap_or_default())
}

/// A reason to sign in, with details of the request that revealed it.
pub(super) struct TokenProblem {
    pub(super) need: SignInReason,
    pub(super) reason: String,
    pub(super) method: String,
    pub(super) challenge: Option<String>,
    pub(super) scopes: String,
}

impl TokenProblem {
    pub(super) fn new(need: SignInReason, reason: String) -> Self {
        Self {
            need,
            reason,
            method: String::new(),
            challenge: None,
            scopes: String::new(),
        }
    }
}

/// Records a problem with the tokens of `version`, unless newer tokens have replaced them.
pub(super) fn note(
    tx: &Tx<'_>,
    key: &SignInKey,
    version: &str,
    found: &TokenProblem,
    now: i64,
) -> Result<()> {
    let record = read(tx, key)?;
    if record.version != version || record.need == Some(SignInReason::Dead) {
        return Ok(());
    }
    let mut scopes = record.wanted_scopes;
    for scope in found.scopes.split_whitespace() {
        let is_new = !scopes.split_whitespace().any(|it| it == scope);
        if is_new && scopes.len() + scope.len() < MAX_WANTED_SCOPES_BYTES {
            scopes = format!("{scopes} {scope}");
        }
    }
    let challenge = (found.challenge.as_ref()).filter(|it| it.len() <= MAX_CHALLENGE_BYTES);
    tx.execute(
        "INSERT INTO oauth_grants
             (server, address, need, need_reason, need_method, need_at, challenge, wanted_scopes)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
         ON CONFLICT (server, address) DO UPDATE SET need = ?3, need_reason = ?4, need_method = ?5,
             need_at = ?6, challenge = ?7, wanted_scopes = ?8",
        params![
            key.server,
            key.address,
            found.need.to_string(),
            found.reason,
            found.method,
            now,
            challenge.or(record.challenge.as_ref()),
            scopes
        ],
    )?;
    match record.need == Some(found.need) {
        true => Ok(()),
        false => tx.announce_change(),
    }
}

/// Clears a recorded need to sign in that no longer applies.
pub(super) fn withdraw(tx: &Tx<'_>, key: &SignInKey, need: SignInReason) -> Result<()> {
    let sql =
        "UPDATE oauth_grants SET need = NULL WHERE server = ?1 AND address = ?2 AND need = ?3";
    match tx.execute(sql, params![key.server, key.address, need.to_string()])? {
        0 => Ok(()),
        _ => tx.announce_change(),
    }
}

pub(super) fn forget_wanted_scopes(tx: &Tx<'_>, key: &SignInKey) -> Result<()> {
    let sql = "UPDATE oauth_grants SET wanted_scopes = '' WHERE server = ?1 AND address = ?2";
    tx.execute(sql, params![key.server, key.address]).map(drop)
}

/// Takes the sole right to refresh `version`, for `length` milliseconds.
pub(super) fn lease(
    tx: &Tx<'_>,
    key: &SignInKey,
    version: &str,
    now: i64,
    length: i64,
) -> Result<bool> {
    // A lease that ends too far ahead dates from before the clock was set back.
    let (until, too_far) = (now + length, now + 2 * length);
    let changed = tx.execute(
        "UPDATE oauth_grants SET lease_until = ?5
         WHERE server = ?1 AND address = ?2 AND version = ?3 AND COALESCE(need, '') <> 'dead'
             AND (lease_until <= ?4 OR lease_until > ?6)",
        params![key.server, key.address, version, now, until, too_far],
    )?;
    Ok(changed == 1)
}

/// Whether `version` has a lease that was not released, even an expired one.
pub(super) fn is_leased(tx: &Tx<'_>, key: &SignInKey, version: &str) -> Result<bool> {
    let sql = "SELECT 1 FROM oauth_grants
               WHERE server = ?1 AND address = ?2 AND version = ?3 AND lease_until <> 0";
    let found = tx.query_opt(sql, params![key.server, key.address, version], |_| Ok(()));
    Ok(found?.is_some())
}

pub(super) fn release(tx: &Tx<'_>, key: &SignInKey, version: &str) -> Result<()> {
    let sql = "UPDATE oauth_grants SET lease_until = 0
               WHERE server = ?1 AND address = ?2 AND version = ?3";
    (tx.execute(sql, params![key.server, key.address, version])).map(drop)
}

/// Saves refreshed tokens, unless the owner has signed in or removed the server meanwhile.
pub(super) fn renew(
    tx: &Tx<'_>,
    key: &SignInKey,
    old: &str,
    new: &str,
    sealed: &[u8],
) -> Result<()> {
    let changed = tx.execute(
        "UPDATE oauth_grants SET version = ?4, sealed = ?5, lease_until = 0
         WHERE server = ?1 AND address = ?2 AND version = ?3",
        params![key.server, key.address, old, new, sealed],
    )?;
    match changed {
        0 => Ok(()),
        _ => withdraw(tx, key, SignInReason::Rejected),
    }
}

/// Saves a new sign-in, replacing all of the server's rows.
pub(super) fn save(
    tx: &Tx<'_>,
    key: &SignInKey,
    version: &str,
    sealed: &[u8],
    now: i64,
) -> Result<()> {
    let old = read(tx, key)?;
    forget(tx, &key.server)?;
    let SignInKey { server, address } = key;
    let sql = "INSERT INTO oauth_grants
                   (server, address, version, sealed, signed_in_at, challenge, wanted_scopes)
               VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)";
    let (challenge, scopes) = (old.challenge, old.wanted_scopes);
    let values = params![server, address, version, sealed, now, challenge, scopes];
    tx.execute(sql, values).map(drop)
}

/// A sign-in that was deleted from the store, and can still be revoked at its issuer.
pub(crate) struct RemovedSignIn {
    pub(super) key: SignInKey,
    pub(super) sealed: Vec<u8>,
}

/// Like [`forget`], but returns the sign-in, if there was one.
pub(crate) fn take(tx: &Tx<'_>, name: &str) -> Result<Option<RemovedSignIn>> {
    let sql = "SELECT address, sealed FROM oauth_grants WHERE server = ?1 AND sealed IS NOT NULL";
    let removed = tx.query_opt(sql, params![name], |row| {
        let (server, address) = (name.into(), row.get(0)?);
        Ok(RemovedSignIn {
            key: SignInKey { server, address },
            sealed: row.get(1)?,
        })
    })?;
    forget(tx, name).map(|()| removed)
}

/// Deletes a server's saved and pending sign-ins.
fn forget(tx: &Tx<'_>, name: &str) -> Result<()> {
    tx.execute("DELETE FROM oauth_grants WHERE server = ?1", params![name])?;
    let sql = "DELETE FROM oauth_pending_sign_ins WHERE server = ?1";
    tx.execute(sql, params![name])?;
    tx.announce_change()
}

pub(super) fn open_attempt(tx: &Tx<'_>, server: &str, id: &str) -> Result<()> {
    let sql = "INSERT INTO oauth_pending_sign_ins (server, id) VALUES (?1, ?2)
               ON CONFLICT (server) DO UPDATE SET id = ?2";
    tx.execute(sql, params![server, id])?;
    tx.announce_change()
}

pub(super) fn is_latest_attempt(tx: &Tx<'_>, id: &str) -> Result<bool> {
    let sql = "SELECT 1 FROM oauth_pending_sign_ins WHERE id = ?1";
    Ok(tx.query_opt(sql, params![id], |_| Ok(()))?.is_some())
}

pub(super) fn close_attempt(tx: &Tx<'_>, id: &str) -> Result<()> {
    let sql = "DELETE FROM oauth_pending_sign_ins WHERE id = ?1";
    tx.execute(sql, params![id]).map(drop)
}

/// The status of a server's sign-in, as far as the store knows it.
#[derive(Debug, Clone, PartialEq)]
pub enum SignInStatus {
    /// There is no sign-in, and the server has not asked for one.
    NotSignedIn,
    SignedIn,
    /// The text says what happened, and what to do about it.
    SignInNeeded(String),
}

pub fn status(tx: &Tx<'_>, name: &str, url: &Url) -> Result<SignInStatus> {
    let record = read(tx, &SignInKey::new(name, url))?;
    Ok(match (record.need, record.sealed) {
        (Some(_), _) => SignInStatus::SignInNeeded(record.need_reason),
        (None, Some(_)) => SignInStatus::SignedIn,
        (None, None) => SignInStatus::NotSignedIn,
    })
}

/// A notice for the owner that a server needs a sign-in.
#[derive(Debug, Clone, PartialEq)]
pub struct SignInNotice {
    pub server: String,
    /// What happened, and what to do about it.
    pub reason: String,
}

/// Returns the unsent notices, and the time of each server's last sign-in.
pub fn sign_ins(tx: &Tx<'_>) -> Result<(Vec<SignInNotice>, BTreeMap<String, i64>)> {
    let sql = "SELECT server, signed_in_at FROM oauth_grants WHERE signed_in_at IS NOT NULL";
    let times = tx.query(sql, params![], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok((unsent_notices(tx)?, times.into_iter().collect()))
}

/// Returns each notice only once, so queue it for the owner in the same transaction.
pub fn take_notices(tx: &Tx<'_>) -> Result<Vec<SignInNotice>> {
    let notices = unsent_notices(tx)?;
    let sql = "UPDATE oauth_grants SET told = need WHERE need <> told";
    tx.execute(sql, params![])?;
    Ok(notices)
}

fn unsent_notices(tx: &Tx<'_>) -> Result<Vec<SignInNotice>> {
    let sql = "SELECT server, need_reason FROM oauth_grants WHERE need <> told ORDER BY server";
    tx.query(sql, params![], |row| {
        let (server, reason) = (row.get(0)?, row.get(1)?);
        Ok(SignInNotice { server, reason })
    })
}
