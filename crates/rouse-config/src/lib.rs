//! Reading Rouse's configuration file. Internal to Rouse: nothing here is a stable API.
//!
//! This crate knows no section of the file. Each part of Rouse declares its own with serde, from
//! the value types here ([`Duration`], [`ByteSize`], [`Secret`], [`ConfigPath`], [`OneOrMany`]).
//! A [`Document`] is the file with its `${NAME}` references filled in. It deserializes into those
//! sections, and gives a line to any [`Problem`] that is found in them later.
//!
//! Any string may be a secret, so an [`Error`] shows keys and lines, but no line's text.
//!
//! ```
//! use rouse_config::{Document, Duration};
//!
//! #[derive(Debug, serde::Deserialize)]
//! #[serde(deny_unknown_fields)]
//! struct Config {
//!     retention: Duration,
//! }
//!
//! let document = Document::parse("rouse.toml".as_ref(), "retension = \"7d\"", &|_| None)?;
//! assert_eq!(
//!     document.deserialize::<Config>().unwrap_err().to_string(),
//!     "rouse.toml:1: retension: unknown key; did you mean `retention`?",
//! );
//! # Ok::<(), rouse_config::Error>(())
//! ```

mod de;
mod de_error;
mod document;
mod env_file;
mod error;
mod expand;
mod json_path;
pub mod limits;
mod problem;
mod program;
mod references;
pub mod schema;
mod text;
mod tree;
mod values;

/// What a command takes for a `url` whose variable its shell lacks. Every kind of URL accepts it.
pub const UNSET_URL: &str = "https://not-set.invalid/v1";

pub use document::Document;
pub use env_file::EnvFile;
pub use error::Error;
pub use expand::{Expansion, Fallback};
pub use json_path::check_json_path;
pub use problem::Problem;
pub use program::{EnvValue, Program, check_program};
pub use references::{Piece, is_variable_name, parse_references};
pub use text::{decode_text, read_text};
pub use values::{ByteSize, ConfigPath, Duration, InvalidValue, OneOrMany, Per, Secret, SizeLimit};
