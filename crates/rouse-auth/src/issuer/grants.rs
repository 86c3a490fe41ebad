//! The token and revocation endpoints.
//!
//! Each refresh gives a new refresh token. The one that was used stays good until a newer one is
//! used, so a client whose reply was lost can ask again. After that, using it shows that two parties
//! hold the grant, and revokes it. A refresh token starts with a secret of its grant, so an old one
//! is recognized without being stored. So is one that is newer than a restored backup.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::HeaderMap;
use jiff::Timestamp;
use rouse_ids::{random_hex, sha256_hex};
use rouse_notices::{Notice, notify};
use rouse_store::{Result, Tx, now_millis, params};
use serde_json::{Value, json};

use super::{Issuer, OAuthError, Parameters, RequestState, SignInRequest, refuse};
use crate::tokens::{LEASE, Rights, insert_token, withdraw};

pub(crate) const ACCESS_PREFIX: &str = "rouse_access_";
const REFRESH_PREFIX: &str = "rouse_refresh_";

/// A grant keeps the tokens of this many refreshes, for a client with several processes.
const KEPT_REFRESHES: i64 = 32;

/// A client counts a token's life from when the reply arrives, and some ask for a new sign-in if it
/// ends sooner. So it lasts up to this much longer than they are told.
const GRACE_MS: i64 = 30_000;

const NO_CODE: &str = "the code is unknown, has expired or was used before";
const NO_GRANT: &str = "the refresh token is unknown, or its grant was revoked; sign in again";

/// A grant that has not been revoked.
struct StoredGrant {
    id: String,
    name: String,
    rights: Rights,
    resource: String,
    is_restored: bool,
}

/// The id of the grant that an access token for `resource` stands for, and the token's expiry.
pub(crate) fn find_access(
    tx: &Tx<'_>,
    hash: &str,
    resource: &str,
) -> Result<Option<(String, Timestamp)>> {
    let sql = "SELECT grant_id, expires_ms FROM issuer_tokens
               JOIN issuer_grants ON issuer_grants.id = grant_id
               WHERE hash = ?1 AND kind = 'access' AND resource = ?2";
    tx.query_opt(sql, params![hash, resource], |row| {
        let expires = Timestamp::from_millisecond(row.get(1)?);
        Ok((row.get(0)?, expires.unwrap_or_default()))
    })
}

/// Prepares a backup to become the store. Its requests may have been answered since, and its clients
/// may have refreshed, so each grant takes one refresh token that the backup does not know.
pub fn prepare_restore(tx: &Tx<'_>) -> Result<()> {
    tx.execute("DELETE FROM issuer_requests", &[])?;
    let sql = "UPDATE issuer_grants SET restored = 1";
    tx.execute(sql, &[]).map(drop)
}

impl Issuer {
    /// Answers the token endpoint.
    pub async fn token(&self, headers: &HeaderMap, form: &Parameters) -> Result<Value, OAuthError> {
        let is_code = match form.require("grant_type")? {
            "authorization_code" => true,
            "refresh_token" => false,
            _ => {
                let rule = "grant_type must be authorization_code or refresh_token";
                return refuse("unsupported_grant_type", rule);
            }
        };
        let client = self.authenticate(headers, form).await?;
        self.check_resource(form)?;
        match is_code {
            true => self.trade_code(client, form).await,
            false => self.refresh(client, form.require("refresh_token")?).await,
        }
    }

    async fn trade_code(&self, client: String, form: &Parameters) -> Result<Value, OAuthError> {
        let code = sha256_hex(form.require("code")?);
        let find = move |tx: &Tx<'_>| {
            let sql = "SELECT request FROM issuer_requests WHERE code_hash = ?1";
            tx.query_opt(sql, params![code], |row| row.json::<SignInRequest>(0))
        };
        // Read first, so that a wrong guess causes no write.
        let Some(SignInRequest { asked, .. }) = self.store.read(find.clone()).await? else {
            return refuse("invalid_grant", NO_CODE);
        };
        let verifier = form.require("code_verifier")?.as_bytes();
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, verifier);
        let is_same = |named: &str| named.parse().as_ref() == Ok(&asked.redirect);
        if asked.client_id != client || asked.issuer != self.url("") {
            return refuse("invalid_grant", "the code is for another client or issuer");
        } else if !form.get("redirect_uri").is_none_or(is_same) {
            return refuse("invalid_grant", "the code is for another redirect_uri");
        } else if BASE64_URL_SAFE_NO_PAD.encode(digest) != asked.challenge {
            return refuse("invalid_grant", "code_verifier does not fit the challenge");
        }

        let (resource, lifetime) = (self.url("/mcp"), self.resource.token_lifetime_ms());
        let traded = self.store.write(move |tx| {
            let Some(mut request) = find(tx)? else {
                return Ok(None);
            };
            if let Some(id) = &request.grant {
                let grant = find_grant(tx, id, &client)?;
                return grant
                    .map_or(Ok(()), |it| end_misused(tx, &it, "code"))
                    .map(|()| None);
            }
            if request.state != RequestState::Approved || request.lapses_ms <= now_millis() {
                return Ok(None);
            }
            let secret = random_hex::<16>();
            let (id, rights) = (grant_id(&secret), request.asked.rights.clone());
            forget_revoked(tx)?;
            insert_token(tx, &request.token_name(), &id, &json!(rights).to_string())?;
            let sql = "INSERT INTO issuer_grants (id, client_id, resource) VALUES (?1, ?2, ?3)";
            tx.execute(sql, params![id, client, resource])?;
            request.grant = Some(id);
            request.save(tx)?;
            issue(tx, &secret, &rights, lifetime).map(Some)
        });
        traded
            .await?
            .map_or_else(|| refuse("invalid_grant", NO_CODE), Ok)
    }

    async fn refresh(&self, client: String, token: &str) -> Result<Value, OAuthError> {
        let (secret, hash) = (secret_in(token).to_owned(), sha256_hex(token));
        let (id, resource) = (grant_id(&secret), self.url("/mcp"));
        let find = move |tx: &Tx<'_>| {
            Ok(find_grant(tx, &id, &client)?.filter(|it| it.resource == resource))
        };
        if self.store.read(find.clone()).await?.is_none() {
            return refuse("invalid_grant", NO_GRANT);
        }
        let lifetime = self.resource.token_lifetime_ms();
        let refreshed = self.store.write(move |tx| {
            let Some(grant) = find(tx)? else {
                return Ok(None);
            };
            let sql = "SELECT kind FROM issuer_tokens WHERE hash = ?1";
            let kind = tx.query_opt(sql, params![hash], |row| row.get::<String>(0))?;
            match kind.as_deref() {
                Some("used") => {}
                None if !grant.is_restored => {
                    return end_misused(tx, &grant, "refresh token").map(|()| None);
                }
                _ => {
                    let sql = "DELETE FROM issuer_tokens WHERE grant_id = ?1 AND kind <> 'access'";
                    tx.execute(sql, params![grant.id])?;
                    let sql = "INSERT INTO issuer_tokens (hash, grant_id, kind, serial)
                               VALUES (?1, ?2, 'used', 0)";
                    tx.execute(sql, params![hash, grant.id])?;
                }
            }
            let sql = "UPDATE issuer_grants SET restored = 0 WHERE id = ?1";
            tx.execute(sql, params![grant.id])?;
            issue(tx, &secret, &grant.rights, lifetime).map(Some)
        });
        refreshed
            .await?
            .map_or_else(|| refuse("invalid_grant", NO_GRANT), Ok)
    }

    /// Answers the revocation endpoint (RFC 7009). A refresh token takes its whole grant with it.
    pub async fn revoke(&self, headers: &HeaderMap, form: &Parameters) -> Result<(), OAuthError> {
        let client = self.authenticate(headers, form).await?;
        let token = form.require("token")?;
        let (id, hash) = (grant_id(secret_in(token)), sha256_hex(token));
        let (is_access, resource) = (token.starts_with(ACCESS_PREFIX), self.url("/mcp"));
        let wanted = hash.clone();
        let found = self.store.read(move |tx| {
            let of_access = find_access(tx, &wanted, &resource)?;
            find_grant(tx, &of_access.map_or(id, |it| it.0), &client)
        });
        let Some(grant) = found.await? else {
            return Ok(());
        };
        let revoked = self.store.write(move |tx| match is_access {
            true => {
                (tx.execute("DELETE FROM issuer_tokens WHERE hash = ?1", params![hash])).map(drop)
            }
            false => withdraw(tx, &[grant.name]),
        });
        revoked.await?;
        tokio::time::sleep(LEASE).await;
        Ok(())
    }
}

/// No bearer token has this hash, since a stored token's secret has another prefix.
fn grant_id(secret: &str) -> String {
    sha256_hex(format!("grant {secret}"))
}

/// The secret of a refresh token's grant. It is empty for any other text.
fn secret_in(token: &str) -> &str {
    let parts = token
        .strip_prefix(REFRESH_PREFIX)
        .and_then(|it| it.split_once('_'));
    parts.unwrap_or_default().0
}

fn find_grant(tx: &Tx<'_>, id: &str, client: &str) -> Result<Option<StoredGrant>> {
    let sql = "SELECT name, rights, resource, restored FROM issuer_grants JOIN tokens ON hash = id
               WHERE id = ?1 AND client_id = ?2";
    tx.query_opt(sql, params![id, client], |row| {
        Ok(StoredGrant {
            id: id.into(),
            name: row.get(0)?,
            rights: row.json(1)?,
            resource: row.get(2)?,
            is_restored: row.get(3)?,
        })
    })
}

/// Stores a new pair of tokens, and returns the token endpoint's reply.
fn issue(tx: &Tx<'_>, secret: &str, rights: &Rights, lifetime_ms: i64) -> Result<Value> {
    let grant = grant_id(secret);
    let access = format!("{ACCESS_PREFIX}{}", random_hex::<32>());
    let refresh = format!("{REFRESH_PREFIX}{secret}_{}", random_hex::<32>());
    let sql = "SELECT COALESCE(MAX(serial), 0) + 1 FROM issuer_tokens WHERE grant_id = ?1";
    let serial: i64 = tx.query_one(sql, params![grant], |row| row.get(0))?;
    let sql = "DELETE FROM issuer_tokens WHERE grant_id = ?1 AND kind <> 'used' AND serial <= ?2";
    tx.execute(sql, params![grant, serial - KEPT_REFRESHES])?;
    let expires = Some(now_millis() + lifetime_ms + GRACE_MS.min(lifetime_ms / 2));
    for (token, kind, expires) in [(&access, "access", expires), (&refresh, "refresh", None)] {
        tx.execute(
            "INSERT INTO issuer_tokens (hash, grant_id, kind, serial, expires_ms)
             VALUES (?1, ?2, ?3, ?4, ?5)",
            params![sha256_hex(token), grant, kind, serial, expires],
        )?;
    }
    Ok(json!({
        "access_token": access,
        "token_type": "Bearer",
        "expires_in": lifetime_ms / 1000,
        "refresh_token": refresh,
        "scope": rights.grant.as_ref().map(|grant| grant.scopes.join(" ")),
    }))
}

fn end_misused(tx: &Tx<'_>, grant: &StoredGrant, what: &str) -> Result<()> {
    withdraw(tx, std::slice::from_ref(&grant.name))?;
    let text = format!(
        "The grant {} is revoked and its subscriptions have ended, because a spent {what} was used \
         again. Somebody may have stolen it. The client must sign in again.",
        grant.name
    );
    notify(tx, &Notice::new("grant_revoked", text))
}

fn forget_revoked(tx: &Tx<'_>) -> Result<()> {
    tx.execute(
        "DELETE FROM issuer_grants WHERE id NOT IN (SELECT hash FROM tokens)",
        &[],
    )?;
    let sql = "DELETE FROM issuer_tokens WHERE grant_id NOT IN (SELECT id FROM issuer_grants)";
    tx.execute(sql, &[]).map(drop)
}
