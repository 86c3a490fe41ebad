//! Backups of an SQLite file. A copy gets its name only when it is whole and on disk.

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use rusqlite::{Connection, OpenFlags};
use tempfile::NamedTempFile;

use crate::{Error, Result, Tx, migrate, params};

pub(crate) fn back_up(
    from: &Path,
    to: &Path,
    prepare: impl FnOnce(&Tx<'_>) -> Result<()>,
) -> Result<()> {
    let failed = |cause: &dyn Display| cannot_copy(from, to, cause);
    if to.symlink_metadata().is_ok() {
        return Err(failed(&"that exists already; name a new file"));
    }
    let copy = snapshot(from, to)?;
    let connection = Connection::open(&copy).map_err(|cause| failed(&cause))?;
    let tx = Tx::new(&connection);
    tx.execute_batch("BEGIN")?;
    prepare(&tx)?;
    tx.execute_batch("COMMIT")?;
    drop(connection);
    // What `prepare` replaced would still be in the unused parts of the first copy's pages.
    let copy = snapshot(copy.path(), to)?;
    let synced = copy.as_file().sync_all();
    (synced.and_then(|()| publish(copy, to))).map_err(|cause| failed(&cause))
}

pub(crate) fn restore(backup: &Path, path: &Path, aside: &Path) -> Result<bool> {
    let copy = snapshot(backup, path)?;
    let replace = || {
        // This takes long, and a crash while there is no store would lead to a new, empty one.
        copy.as_file().sync_all()?;
        let mut moved = false;
        // Move the log files too, or SQLite would apply them to the restored store.
        for suffix in ["", "-wal", "-shm"] {
            let mut name = path.file_name().unwrap_or_default().to_owned();
            name.push(suffix);
            let old = path.with_file_name(&name);
            if old.exists() {
                if !std::mem::replace(&mut moved, true) {
                    fs::create_dir(aside)?;
                }
                fs::rename(old, aside.join(name))?;
            }
        }
        publish(copy, path).map(|()| moved)
    };
    replace().map_err(|cause| cannot_copy(backup, path, &cause))
}

/// Copies `from` to a private file beside `to`. That reads every row, so damage shows here.
fn snapshot(from: &Path, to: &Path) -> Result<NamedTempFile> {
    let failed = |cause: &dyn Display| cannot_copy(from, to, cause);
    if !from.is_file() {
        return Err(failed(&"there is no such file"));
    }
    let source = Connection::open_with_flags(from, OpenFlags::SQLITE_OPEN_READ_ONLY);
    let source = source.map_err(|cause| failed(&cause))?;
    let tx = Tx::new(&source);
    if let Err(cause) = source.prepare("SELECT version FROM migrations") {
        return Err(failed(&format!("it is not a store of Rouse's ({cause})")));
    }
    migrate::check_format(&tx, false, from.display())?;
    let copy = NamedTempFile::with_prefix_in(".rouse-copy-", folder_of(to));
    let copy = copy.map_err(|cause| failed(&cause.kind()))?;
    let name = (copy.path().to_str()).ok_or_else(|| failed(&"its folder's name is not UTF-8"))?;
    (tx.execute("VACUUM INTO ?1", params![name])).map_err(|cause| failed(&cause))?;
    Ok(copy)
}

/// Names a copy that has been synced.
fn publish(copy: NamedTempFile, to: &Path) -> io::Result<()> {
    copy.persist_noclobber(to)?;
    File::open(folder_of(to))?.sync_all()
}

fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|it| !it.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}

fn cannot_copy(from: &Path, to: &Path, cause: &dyn Display) -> Error {
    Error::Copy {
        from: from.to_owned(),
        to: to.to_owned(),
        cause: cause.to_string(),
    }
}
