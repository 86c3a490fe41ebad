use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::claims::{Claims, Form, Invalid};
use super::introspection::{Introspection, Introspector};
use super::issuer::{Issuer, Unavailable};

/// Whose tokens to accept, and for which audiences.
#[derive(Debug, Clone, PartialEq)]
pub struct Trust {
    /// Exactly as in a token's `iss`.
    pub issuer: String,
    /// A token must name one of these.
    pub audiences: Vec<String>,
    /// Without it, only JWTs are accepted.
    pub introspection: Option<Introspection>,
    /// How long the issuer's keys are used before they are fetched again.
    pub key_cache: Duration,
    /// How long a token counts as good before it is checked again.
    pub recheck: Duration,
    /// For one request to the issuer.
    pub timeout: Duration,
}

impl Trust {
    pub fn new(issuer: &str, audiences: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            issuer: issuer.to_owned(),
            audiences: audiences.into_iter().map(Into::into).collect(),
            introspection: None,
            key_cache: Duration::from_secs(5 * 60),
            recheck: Duration::from_secs(30),
            timeout: Duration::from_secs(10),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum VerifyError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The token may well be good.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

/// Checks access tokens: a JWT against the issuer's keys, and any other by introspection.
pub struct Verifier {
    trust: Trust,
    issuer: Issuer,
    introspector: Option<Introspector>,
}

impl Verifier {
    /// Sends nothing until it is used.
    pub fn new(trust: Trust) -> Result<Self, Unavailable> {
        let introspector = |client| Introspector::new(client, trust.recheck, trust.timeout);
        Ok(Self {
            issuer: Issuer::new(&trust)?,
            introspector: trust.introspection.clone().map(introspector),
            trust,
        })
    }

    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    /// Fetches the issuer's keys and tries introspection, to find what would stop any token.
    pub async fn check(&self) -> Result<(), Unavailable> {
        let published = self.issuer.latest().await?;
        match &self.introspector {
            Some(introspector) => introspector.claims(&self.issuer, "probe").await.map(drop),
            None if published.keys.is_empty() => {
                let fault =
                    "it publishes no signing key; for opaque tokens, set oauth.introspection";
                self.issuer.noted("keys", Err(Unavailable(fault.into())))
            }
            None => Ok(()),
        }
    }

    pub async fn verify(&self, token: &str) -> Result<Claims, VerifyError> {
        match self.verify_familiar(token).await {
            Some(verdict) => verdict,
            None => self.verify_strange(token).await,
        }
    }

    /// Judges a token that a known key signed, or that the issuer has vouched for before. Made-up
    /// tokens get `None`, and cost the issuer nothing.
    pub async fn verify_familiar(&self, token: &str) -> Option<Result<Claims, VerifyError>> {
        let Ok(header) = jsonwebtoken::decode_header(token) else {
            self.introspector.as_ref()?.remembers(token).then_some(())?;
            return Some(self.introspect(token).await);
        };
        let claims = self.issuer.cached().await?.keys.open(token, &header)?;
        Some(self.judge(claims, Form::Jwt))
    }

    /// Asks the issuer, which may have a new key.
    pub async fn verify_strange(&self, token: &str) -> Result<Claims, VerifyError> {
        let Ok(header) = jsonwebtoken::decode_header(token) else {
            return self.introspect(token).await;
        };
        let claims = self.issuer.latest().await?.keys.open(token, &header);
        self.judge(claims.ok_or(Invalid::Signature)?, Form::Jwt)
    }

    async fn introspect(&self, token: &str) -> Result<Claims, VerifyError> {
        let introspector = self.introspector.as_ref().ok_or(Invalid::Opaque)?;
        let claims = introspector.claims(&self.issuer, token).await?;
        self.judge(claims.ok_or(Invalid::Inactive)?, Form::Introspected)
    }

    fn judge(&self, claims: Value, form: Form) -> Result<Claims, VerifyError> {
        Ok(Claims::check(claims, form, &self.trust, Timestamp::now())?)
    }
}
