//! The kinds of destination, one file each.

#[expect(dead_code, reason = "only local destinations exist so far")]
mod attempt;
mod file;
mod log;

use std::path::PathBuf;

pub(crate) use self::attempt::{Attempt, Failure, Fault, Progress};
use crate::{
    config::{self, Limits},
    journal::Delivery,
};

/// What destinations need from the host around them.
pub(crate) struct Surroundings {
    /// The configuration's folder.
    pub(crate) base_dir: PathBuf,
    pub(crate) limits: Limits,
}

pub(crate) enum Destination {
    File(PathBuf),
    Log,
}

impl Destination {
    pub(crate) fn new(config: &config::Destination, surroundings: &Surroundings) -> Self {
        match config {
            config::Destination::File { path } => Self::File(path.resolve(&surroundings.base_dir)),
            config::Destination::Log {} => Self::Log,
        }
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::File(_) => "file",
            Self::Log => "log",
        }
    }

    /// How many deliveries one attempt takes.
    pub(crate) fn batch_size(&self) -> usize {
        usize::MAX
    }

    pub(crate) async fn send(&self, _first: &Delivery, batch: &[Delivery]) -> Attempt {
        match self {
            Self::File(path) => file::append(path, batch).await.into(),
            Self::Log => log::write(batch).into(),
        }
    }
}
