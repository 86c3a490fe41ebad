//! The kinds of destination, one file each.

mod file;
mod log;

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::{config, report::Report};

pub(crate) enum Destination {
    File(PathBuf),
    Log,
}

impl Destination {
    pub(crate) fn new(config: &config::Destination, base_dir: &Path) -> Self {
        match config {
            config::Destination::File { path } => Self::File(path.resolve(base_dir)),
            config::Destination::Log {} => Self::Log,
        }
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::File(_) => "file",
            Self::Log => "log",
        }
    }

    /// After an error or a crash, this is called again with the same reports at the front.
    pub(crate) async fn deliver(&self, reports: Vec<Report>) -> io::Result<()> {
        match self {
            Self::File(path) => {
                let path = path.clone();
                tokio::task::spawn_blocking(move || file::append(&path, &reports)).await?
            }
            Self::Log => {
                reports.iter().for_each(log::write);
                Ok(())
            }
        }
    }
}
