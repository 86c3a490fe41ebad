//! What a caller may use of the server behind `[front]`, and the signed token that tells that
//! server who is calling.

use std::sync::Arc;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use jiff::Timestamp;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rouse_ids::{random_hex, short_hash};
use rouse_store::{Error, Store};
use serde_json::{Value, json};

use crate::keys::ServerKey;
use crate::tokens::{Rights, covers};

/// Long enough for clocks that disagree. The token is checked once, when its request arrives.
const TOKEN_SECONDS: i64 = 120;

/// A caller who may use something of the server behind `[front]`.
#[derive(Debug, Clone)]
pub struct FrontCaller {
    /// `token:NAME` for one of Rouse's own tokens or grants, and `user:SUBJECT` for an outside login.
    pub subject: String,
    pub rights: Arc<Rights>,
}

impl FrontCaller {
    pub(crate) fn new(subject: String, rights: Arc<Rights>) -> Option<Self> {
        rights.reaches_front().then_some(Self { subject, rights })
    }

    pub fn may_call(&self, tool: &str) -> bool {
        covers(&self.rights.tools, tool)
    }
}

/// Signs the tokens that go with each request to the server behind. All replicas have the same key.
pub struct CallerSigner {
    key: EncodingKey,
    id: String,
    public: Value,
}

impl CallerSigner {
    /// Loads the key, which is made at the first call.
    pub async fn open(store: &Store) -> Result<Self, Error> {
        let random = SystemRandom::new();
        let fresh = EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &random);
        let fresh = hex::encode(fresh.map_err(Error::corrupt)?);
        let stored = store.write(move |tx| {
            let (kind, name) = ("caller_signing", "ES256".into());
            let place = ServerKey { kind, name };
            match place.get(tx)? {
                Some(stored) => Ok(stored),
                None => place.set(tx, &fresh).map(|()| fresh),
            }
        });
        let der = hex::decode(stored.await?).map_err(Error::corrupt)?;
        let key = EncodingKey::from_ec_der(&der);
        let public = Jwk::from_encoding_key(&key, Algorithm::ES256).map_err(Error::corrupt)?;
        let mut public = json!(public);
        let id = short_hash(public["x"].to_string());
        (public["kid"], public["use"]) = (json!(id), json!("sig"));
        Ok(Self { key, id, public })
    }

    /// The JWK set with which the tokens can be verified.
    pub fn key_set(&self) -> Value {
        json!({ "keys": [self.public] })
    }

    /// A JWT from `issuer` that tells the server `audience` who is calling now.
    pub fn sign(
        &self,
        caller: &FrontCaller,
        issuer: &str,
        audience: &str,
    ) -> Result<String, jsonwebtoken::errors::Error> {
        let now = Timestamp::now().as_second();
        let mut claims = json!({
            "iss": issuer,
            "aud": audience,
            "sub": caller.subject,
            "iat": now,
            "exp": now + TOKEN_SECONDS,
            "jti": random_hex::<16>(),
            "arguments": caller.rights.arguments,
        });
        if let Some(grant) = &caller.rights.grant {
            claims["client"] = json!(grant.client);
            claims["scope"] = json!(grant.scopes.join(" "));
        }
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(self.id.clone());
        jsonwebtoken::encode(&header, &claims, &self.key)
    }
}
