//! The ways in which providers sign their webhooks.

use aws_lc_rs::hmac;
use rouse_config::Secret;

/// An HMAC-SHA256 of the body, keyed with the text of a shared secret.
pub(crate) struct HmacSha256([u8; 32]);

impl HmacSha256 {
    pub(crate) fn from_hex(text: &str) -> Option<Self> {
        let mut tag = [0; 32];
        hex::decode_to_slice(text, &mut tag).ok()?;
        Some(Self(tag))
    }

    /// Whether any of `secrets` made this signature. Each comparison takes constant time.
    pub(crate) fn verify(&self, secrets: &[Secret], body: &[u8]) -> bool {
        secrets.iter().any(|secret| {
            let key = hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes());
            hmac::verify(&key, body, &self.0).is_ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Test case 2 of RFC 4231.
    #[test]
    fn a_published_vector_verifies_and_no_changed_bit_does() {
        let secrets = ["other", "Jefe"].map(|secret| secret.parse().unwrap());
        let body = *b"what do ya want for nothing?";
        let hex = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
        let signature = HmacSha256::from_hex(hex).unwrap();
        assert!(signature.verify(&secrets, &body));
        assert!(!signature.verify(&secrets[..1], &body));
        assert!(HmacSha256::from_hex(&hex[..62]).is_none());

        for bit in 0..256 {
            let (mut tag, mut changed) = (signature.0, body);
            tag[bit / 8] ^= 1 << (bit % 8);
            changed[bit / 8 % body.len()] ^= 1 << (bit % 8);
            assert!(!HmacSha256(tag).verify(&secrets, &body));
            assert!(!signature.verify(&secrets, &changed));
        }
    }
}
