//! SQLite files.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, params_from_iter};
use tempfile::NamedTempFile;

use crate::driver::{self, Access, Columns, Database, Visit};
use crate::{Error, Result, Row, Tx, Value, migrate};

/// How long a write waits for another process's write before it fails.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

const RESTORE: &str = "Put a backup in its place with `rouse restore FILE`";

/// The path of a store's file, which [`prepare`] has checked.
pub(crate) struct Sqlite(pub(crate) PathBuf);

impl Database for Sqlite {
    fn connect(&self, access: Access) -> Result<Box<dyn driver::Connection>> {
        let connection = open(&self.0).map_err(failure)?;
        let ready = match access {
            Access::Read => connection.execute_batch("PRAGMA query_only = ON"),
            Access::Write => make_durable(&connection),
        };
        ready.map_err(failure)?;
        Ok(Box::new(connection))
    }
}

/// Creates the store, or checks its format. Gives a connection to write with.
pub(crate) fn prepare(path: &Path) -> Result<Box<dyn driver::Connection>> {
    ensure_exists(path)?;
    let cannot_open = |error| match error {
        Error::Database(cause) => Error::open(path.display(), cause),
        newer => newer,
    };
    let connection = open(path).map_err(failure).map_err(cannot_open)?;
    let tx = Tx::new(&connection);
    migrate::check_format(&tx, false, path.display()).map_err(cannot_open)?;
    (make_durable(&connection).map_err(failure)).map_err(cannot_open)?;
    tx.connection.begin(Access::Write)?;
    migrate::prepare(&tx, false, path.display())?;
    tx.connection.commit()?;
    Ok(Box::new(connection))
}

/// A new store gets its name only once it has a header, so an empty file is one that was damaged.
fn ensure_exists(path: &Path) -> Result<()> {
    let size = |path: &Path| fs::metadata(path).map(|file| file.len()).ok();
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    // Look at the log first, since another process may be creating both files.
    let cause = match (size(log.as_ref()), size(path)) {
        (_, Some(1..)) => return Ok(()),
        (_, Some(0)) => format!("its file is empty. {RESTORE}, or delete the file to start anew"),
        (Some(1..), None) => format!(
            "its file is gone, but {} is still there. {RESTORE}, or delete that too to start anew",
            log.display()
        ),
        (_, None) => return create(path).map_err(|cause| Error::open(path.display(), cause)),
    };
    Err(Error::open(path.display(), cause))
}

fn create(path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    private_folder(folder)?;
    // The temporary file is private, and SQLite gives its logs the same permissions. Close it
    // first, since closing any handle to a file drops this process's locks on that file.
    let new = NamedTempFile::with_prefix_in(".rouse-new-", folder)?.into_temp_path();
    // Larger pages speed up reading events, but each event with its own id rewrites an index page.
    let header = "PRAGMA page_size = 8192; PRAGMA journal_mode = WAL";
    let written = Connection::open(&new).and_then(|it| it.execute_batch(header));
    written.map_err(io::Error::other)?;
    match new.persist_noclobber(path) {
        Err(it) if it.error.kind() != io::ErrorKind::AlreadyExists => Err(it.error),
        _ => File::open(folder)?.sync_all(),
    }
}

/// Reads every page.
pub(crate) fn check_integrity(tx: &Tx<'_>) -> Result<()> {
    match tx.query_one("PRAGMA quick_check(1)", &[], |row| row.get::<String>(0))? {
        verdict if verdict == "ok" => Ok(()),
        verdict => Err(damaged(verdict.lines().last().unwrap_or_default())),
    }
}

fn failure(cause: rusqlite::Error) -> Error {
    match cause.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => damaged(cause),
        _ => Error::database(cause),
    }
}

fn damaged(cause: impl Display) -> Error {
    Error::database(format!("its file is damaged ({cause}). {RESTORE}"))
}

impl driver::Connection for Connection {
    fn execute(&self, sql: &str, params: &[Value<'_>]) -> Result<usize> {
        self.prepare_cached(sql)
            .and_then(|mut statement| statement.execute(bind(params)))
            .map_err(failure)
    }

    fn execute_batch(&self, sql: &str) -> Result<()> {
        Connection::execute_batch(self, sql).map_err(failure)
    }

    fn for_each(&self, sql: &str, params: &[Value<'_>], visit: Visit<'_>) -> Result<()> {
        let mut statement = self.prepare_cached(sql).map_err(failure)?;
        let mut rows = statement.query(bind(params)).map_err(failure)?;
        while let Some(row) = rows.next().map_err(failure)? {
            if visit(&Row(row))?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn define(&self, sql: &str) -> Result<()> {
        driver::Connection::execute_batch(self, sql)
    }

    fn begin(&self, access: Access) -> Result<()> {
        let sql = match access {
            Access::Read => "BEGIN",
            Access::Write => "BEGIN IMMEDIATE",
        };
        driver::Connection::execute(self, sql, &[]).map(drop)
    }

    fn commit(&self) -> Result<()> {
        driver::Connection::execute(self, "COMMIT", &[]).map(drop)
    }

    fn roll_back(&self) -> Result<()> {
        match self.is_autocommit() {
            true => Ok(()),
            false => driver::Connection::execute(self, "ROLLBACK", &[]).map(drop),
        }
    }

    fn empty_write_log(&self) -> Result<bool> {
        // Do not wait for a long read, such as a backup, since that would block every write.
        self.busy_timeout(Duration::ZERO).map_err(failure)?;
        let sql = "PRAGMA wal_checkpoint(TRUNCATE)";
        let is_busy = self.query_row(sql, [], |row| row.get::<_, bool>(0));
        self.busy_timeout(BUSY_TIMEOUT).map_err(failure)?;
        Ok(!is_busy.map_err(failure)?)
    }

    fn rewrite(&self) -> Result<()> {
        // The temporary copy may be larger than the memory.
        let rewritten = Connection::execute_batch(self, "PRAGMA temp_store = FILE; VACUUM");
        let restored = Connection::execute_batch(self, "PRAGMA temp_store = MEMORY");
        rewritten.and(restored).map_err(failure)
    }

    fn reusable_bytes(&self) -> Result<u64> {
        let read = |pragma| Tx::new(self).query_one(pragma, &[], |row| row.get::<u64>(0));
        Ok(read("PRAGMA freelist_count")? * read("PRAGMA page_size")?)
    }
}

impl Columns for rusqlite::Row<'_> {
    fn read(&self, column: usize, take: &mut dyn FnMut(Value<'_>)) -> Result<()> {
        let value = match self.get_ref(column).map_err(failure)? {
            ValueRef::Null => Some(Value::Null),
            ValueRef::Integer(integer) => Some(Value::Integer(integer)),
            ValueRef::Text(text) => std::str::from_utf8(text).ok().map(Value::Text),
            ValueRef::Blob(bytes) => Some(Value::Bytes(bytes)),
            ValueRef::Real(_) => None,
        };
        value.into_iter().for_each(take);
        Ok(())
    }

    fn name(&self, column: usize) -> &str {
        self.as_ref().column_name(column).unwrap_or("?")
    }
}

fn bind(params: &[Value<'_>]) -> impl rusqlite::Params {
    params_from_iter(params.iter().map(|value| match *value {
        // Lists are for PostgreSQL. SQLite refuses such a query before it reads any value.
        Value::Null | Value::List(_) => ValueRef::Null,
        Value::Integer(integer) => ValueRef::Integer(integer),
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
    }))
}

/// Opens a file, creating it and its folder so that only their user can read them.
pub(crate) fn private_file(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        private_folder(folder)?;
    }
    let mut options = OpenOptions::new();
    options.create(true).append(true).mode(0o600).open(path)
}

fn private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// This is the first step that changes the file, so check the format before it.
fn make_durable(connection: &Connection) -> rusqlite::Result<()> {
    enter_wal_mode(connection)?;
    // `fullfsync` is what makes a commit durable on macOS; elsewhere it does nothing.
    // A checkpoint holds up every write, and fewer of them write the same pages less often.
    connection.execute_batch(
        "PRAGMA synchronous = FULL;
         PRAGMA fullfsync = ON;
         PRAGMA foreign_keys = ON;
         PRAGMA secure_delete = ON;
         PRAGMA wal_autocheckpoint = 4000;
         PRAGMA journal_size_limit = 67108864;",
    )
}

fn open(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(128);
    connection.execute_batch("PRAGMA temp_store = MEMORY")?;
    Ok(connection)
}

/// Retries, since SQLite ignores the busy timeout when two processes switch modes at once.
fn enter_wal_mode(connection: &Connection) -> rusqlite::Result<()> {
    let deadline = Instant::now() + BUSY_TIMEOUT;
    loop {
        match connection.execute_batch("PRAGMA journal_mode = WAL") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return result,
        }
    }
}
