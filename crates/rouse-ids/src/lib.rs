//! Random ids and secrets, and hashes. Internal to Rouse: nothing here is a stable API.
//!
//! The hashes are stored, so their derivation never changes.

use std::time::SystemTime;

use aws_lc_rs::digest::{SHA256, digest};

/// Fills `bytes` with values that cannot be guessed.
pub fn fill_random(bytes: &mut [u8]) {
    aws_lc_rs::rand::fill(bytes).expect("the operating system gives no randomness");
}

/// Bytes that cannot be guessed.
pub fn random_bytes<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    fill_random(&mut bytes);
    bytes
}

/// An id or a secret that cannot be guessed, with two digits for each byte.
pub fn random_hex<const BYTES: usize>() -> String {
    hex::encode(random_bytes::<BYTES>())
}

/// An id of 24 digits that begins with the time, and is no secret. New ones are neighbours in an
/// index, so a commit that adds many writes few of its pages.
pub fn ordered_hex() -> String {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let ticks = ((elapsed.as_millis() / 64) as u64).to_be_bytes();
    hex::encode(&ticks[3..]) + &random_hex::<7>()
}

/// What is stored in a token's place. A fast hash is enough for a long random secret, and the time
/// that comparing two hashes takes gives no secret away.
pub fn sha256_hex(data: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, data.as_ref()))
}

/// A hash of 32 digits of data of any length: the first half of [`sha256_hex`].
pub fn short_hash(data: impl AsRef<[u8]>) -> String {
    hex::encode(&digest(&SHA256, data.as_ref()).as_ref()[..16])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_hashes_keep_their_form() {
        let whole = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(sha256_hex("abc"), whole);
        assert_eq!(short_hash("abc"), whole[..32]);
    }
}
