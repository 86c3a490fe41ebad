//! Reads the encodings, JSON and times that come from outside.

pub(crate) mod encoding;
#[cfg(any(feature = "feeds", feature = "mail"))]
pub(crate) mod html;
pub(crate) mod json;
pub(crate) mod time;
