//! The result of a sign-in, which is stored encrypted.

use rmcp::transport::auth::{AuthorizationMetadata, OAuthTokenResponse};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{OAuthConfig, OAuthServer, Result, error::failed, table::SignInKey};
use crate::secrets::{Redactor, Secrets};

/// A token is refreshed this many milliseconds before it expires, or halfway if that is later.
const MARGIN: i64 = 60_000;

pub(super) const AUTH_METHODS: &str = "token_endpoint_auth_methods_supported";

/// A sign-in as it is stored: all that a refresh needs, so that it depends on no discovery.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OAuthTokens {
    pub(super) client: OAuthClient,
    pub(super) issued: IssuedTokens,
}

/// Rouse's OAuth client at an issuer, and what it asked for there.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OAuthClient {
    pub(super) id: String,
    pub(super) secret: Option<String>,
    /// Whether the secret goes in a request's body, and not in a header.
    pub(super) posts_secret: bool,
    pub(super) is_registered_by_hand: bool,
    pub(super) issuer: Option<String>,
    pub(super) token_endpoint: String,
    /// Kept so that a sign-in can be revoked after its server has gone.
    #[serde(default)]
    pub(super) revocation_endpoint: Option<String>,
    /// Exactly as the server spells it.
    pub(super) resource: String,
    /// `oauth.scope` and `oauth.issuer` at the time of the sign-in.
    pub(super) settings: (Option<String>, Option<String>),
}

/// The tokens that an issuer gave, and when they expire.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct IssuedTokens {
    pub(super) access_token: String,
    pub(super) refresh_token: Option<String>,
    /// In seconds.
    expires_in: Option<u32>,
    #[serde(default)]
    asked_at: i64,
}

impl OAuthClient {
    /// Prefers the configured secret, since the owner may have rotated it after the sign-in.
    pub(super) fn current_secret(&self, config: &OAuthConfig) -> Option<String> {
        match config.client_id.as_ref() == Some(&self.id) {
            true => (config.client_secret.as_ref()).map(|secret| secret.expose().into()),
            false => self.secret.clone(),
        }
    }

    /// Tells rmcp how to present the secret.
    pub(super) fn describe_in(&self, metadata: &mut AuthorizationMetadata) {
        let method = match self.posts_secret {
            true => "client_secret_post",
            false => "client_secret_basic",
        };
        (metadata.additional_fields).insert(AUTH_METHODS.into(), json!([method]));
    }
}

impl IssuedTokens {
    pub(super) fn new(response: &OAuthTokenResponse, asked_at: i64) -> Result<Self> {
        let issued = serde_json::to_value(response).and_then(serde_json::from_value::<Self>);
        let is_usable = |token: &str| !token.is_empty() && !token.contains(char::is_control);
        match issued {
            Ok(issued) if is_usable(&issued.access_token) => Ok(Self { asked_at, ..issued }),
            _ => Err(failed("the issuer gave no usable token")),
        }
    }

    fn lifetime(&self) -> Option<i64> {
        self.expires_in.map(|seconds| i64::from(seconds) * 1000)
    }

    pub(super) fn is_due(&self, now: i64) -> bool {
        (self.lifetime()).is_some_and(|life| now - self.asked_at >= life - MARGIN.min(life / 2))
    }

    pub(super) fn has_expired(&self, now: i64) -> bool {
        (self.lifetime()).is_some_and(|life| now - self.asked_at >= life)
    }
}

impl OAuthTokens {
    pub(super) fn seal(&self, secrets: &Secrets, key: &SignInKey) -> Result<Vec<u8>> {
        let plain = serde_json::to_vec(self).map_err(failed)?;
        let sealed = secrets.seal(&[super::SEALED.kind, &key.server, &key.address], &plain);
        sealed.map_err(failed)
    }

    pub(super) fn open(secrets: &Secrets, key: &SignInKey, sealed: &[u8]) -> Result<Self, String> {
        let plain = secrets.open(&[super::SEALED.kind, &key.server, &key.address], sealed);
        let plain = plain.map_err(|error| error.to_string())?;
        serde_json::from_slice(&plain).map_err(|_| "it is in an unknown form".into())
    }

    /// Whether `config` has the same client, scope and issuer as this sign-in had.
    pub(super) fn was_given_for(&self, config: &OAuthConfig) -> bool {
        let client = &self.client;
        config.client_id.as_ref() == client.is_registered_by_hand.then_some(&client.id)
            && client.settings == (config.scope.clone(), config.issuer.clone())
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &String> {
        let Self { client, issued } = self;
        let others = issued.refresh_token.iter().chain(&client.secret);
        others.chain([&issued.access_token])
    }

    /// Hides these tokens and the server's own secrets.
    pub(super) fn redactor(&self, remote: &OAuthServer) -> Redactor {
        let mut redactor = remote.redactor();
        self.secrets().for_each(|secret| redactor.add(secret));
        redactor
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lasting(seconds: Option<u32>) -> IssuedTokens {
        let response =
            json!({ "access_token": "a", "token_type": "Bearer", "expires_in": seconds });
        IssuedTokens::new(&serde_json::from_value(response).unwrap(), 1000).unwrap()
    }

    #[test]
    fn a_token_is_due_a_minute_early_but_not_in_the_first_half_of_its_life() {
        for (seconds, due, expired) in [(3600, 3_541_000, 3_601_000), (10, 6000, 11_000)] {
            let issued = lasting(Some(seconds));
            assert!(!issued.is_due(due - 1) && issued.is_due(due));
            assert!(!issued.has_expired(expired - 1) && issued.has_expired(expired));
        }
        assert!(!lasting(None).is_due(i64::MAX));
    }
}
