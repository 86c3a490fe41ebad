//! Values that cannot be guessed.

pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the operating system gives no randomness");
    bytes
}

pub(crate) fn nonce() -> i64 {
    i64::from_be_bytes(bytes())
}

pub(crate) fn nonces(count: usize) -> Vec<i64> {
    let mut bytes = vec![[0; 8]; count];
    aws_lc_rs::rand::fill(bytes.as_flattened_mut())
        .expect("the operating system gives no randomness");
    bytes.into_iter().map(i64::from_be_bytes).collect()
}

/// 128 bits, in hexadecimal.
pub(crate) fn token() -> String {
    hex::encode(bytes::<16>())
}
