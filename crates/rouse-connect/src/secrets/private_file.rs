//! Writing a file that holds keys. It appears whole or not at all, and is on disk on return.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, fchown},
    path::Path,
};

use tempfile::NamedTempFile;

/// Of two processes that make the file at once, the first wins.
pub(super) fn create(path: &Path, line: &str) -> io::Result<()> {
    match draft(path, line)?.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => sync_folder(path),
    }
}

/// A link stays a link. The owner and the mode stay too, since the server may be another user.
pub(super) fn replace(path: &Path, line: &str) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let file = draft(&path, line)?;
    if let Ok(old) = fs::metadata(&path) {
        fchown(file.as_file(), Some(old.uid()), Some(old.gid()))?;
        file.as_file().set_permissions(old.permissions())?;
    }
    file.persist(&path)?;
    sync_folder(&path)
}

/// Only its owner can read a temporary file.
fn draft(path: &Path, line: &str) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(path.with_file_name("."))?;
    writeln!(file, "{line}")?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path.with_file_name("."))?.sync_all()
}
