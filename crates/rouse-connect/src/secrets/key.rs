//! One key, and the values that it encrypts.
//!
//! A sealed value is a version byte, the id of its key, a random nonce, and AES-256-GCM's output.

use std::{fmt, sync::Arc};

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey},
    hkdf::{HKDF_SHA256, Salt},
};

use super::known;

const VERSION: u8 = 1;
const ID_LEN: usize = 8;
/// No slow key derivation is used, so the key must be too long to guess.
const SHORTEST_KEY: usize = 32;

/// Why a secret cannot be sealed or opened, with the fix. It shows neither a key nor a value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SecretError(pub(super) String);

impl SecretError {
    pub(super) fn damaged() -> Self {
        Self("a stored secret is damaged; enter it again".into())
    }
}

pub(crate) struct Key {
    pub(crate) text: String,
    id: [u8; ID_LEN],
    cipher: RandomizedNonceKey,
}

impl Key {
    /// The key that `source` holds, which is redacted from then on.
    pub(super) fn read(text: &str, source: &dyn fmt::Display) -> Result<Arc<Self>, SecretError> {
        let text = text.trim();
        if text.len() < SHORTEST_KEY {
            return Err(SecretError(format!(
                "the key in {source} has fewer than {SHORTEST_KEY} characters; make one with \
                 `openssl rand -hex 32`"
            )));
        }
        known::remember([text.into()]);
        Self::derive(text.into())
    }

    /// A random key. It is not redacted, so that it can be shown.
    pub(crate) fn generate() -> Result<Arc<Self>, SecretError> {
        Self::derive(rouse_ids::random_hex::<32>())
    }

    fn derive(text: String) -> Result<Arc<Self>, SecretError> {
        let root = Salt::new(HKDF_SHA256, b"rouse secrets").extract(text.as_bytes());
        let expand = |info: &[&[u8]]| {
            let mut bytes = [0; 32];
            let output = root.expand(info, HKDF_SHA256).ok()?;
            output.fill(&mut bytes).ok()?;
            Some(bytes)
        };
        let key = || {
            Some(Arc::new(Self {
                text,
                id: *expand(&[b"id"])?.first_chunk()?,
                cipher: RandomizedNonceKey::new(&AES_256_GCM, &expand(&[b"key"])?).ok()?,
            }))
        };
        key().ok_or_else(|| SecretError("cannot derive the encryption key".into()))
    }

    pub(crate) fn id(&self) -> String {
        hex::encode(self.id)
    }

    /// The id of the key that sealed a value. `None` if the value is damaged.
    pub(crate) fn id_in(sealed: &[u8]) -> Option<String> {
        let id = sealed.strip_prefix(&[VERSION])?.first_chunk::<ID_LEN>()?;
        Some(hex::encode(id))
    }

    pub(crate) fn seal(&self, context: &[&str], plain: &[u8]) -> Result<Vec<u8>, SecretError> {
        let mut sealed = plain.to_vec();
        let nonce = (self.cipher).seal_in_place_append_tag(aad(context), &mut sealed);
        let nonce = nonce.map_err(|_| SecretError("the secret cannot be encrypted".into()))?;
        Ok([&[VERSION], &self.id[..], nonce.as_ref(), &sealed].concat())
    }

    /// `None` if the value is damaged, or is not this key's.
    pub(super) fn open(&self, context: &[&str], sealed: &[u8]) -> Option<Vec<u8>> {
        let rest = sealed.strip_prefix(&[VERSION])?.strip_prefix(&self.id)?;
        let (nonce, body) = rest.split_first_chunk::<NONCE_LEN>()?;
        let mut body = body.to_vec();
        let plain = (self.cipher).open_in_place(Nonce::from(nonce), aad(context), &mut body);
        Some(plain.ok()?.to_vec())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Key").field(&self.id()).finish()
    }
}

/// Each part follows its length, so that no two contexts give the same bytes.
fn aad(context: &[&str]) -> Aad<String> {
    let parts = context.iter().map(|part| format!("{}:{part}", part.len()));
    Aad::from(parts.collect::<String>())
}
