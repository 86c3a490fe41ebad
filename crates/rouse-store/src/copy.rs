//! Moving all rows between an SQLite file and PostgreSQL, in either direction.

use std::ops::ControlFlow;

use crate::driver::Access;
use crate::{Error, FromValue, Result, Row, Store, Tx, Value, params};

/// Tables that describe the database and its replicas, and are not copied.
const OWN_TABLES: &[&str] = &[
    "migrations",
    "changes",
    "replicas",
    "replica_commits",
    "leases",
    "configurations",
];

const BATCH_ROWS: usize = 2000;
const BATCH_BYTES: usize = 4 << 20;

struct Table {
    name: String,
    /// Each column's name, and its type in SQLite.
    columns: Vec<(String, String)>,
}

enum Cell {
    Null,
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Store {
    /// Replaces all that `target` holds with one snapshot of this store, in one transaction. One of
    /// the two is an SQLite file, and both have the same tables. Gives the number of rows.
    pub async fn copy_to(&self, target: &Self) -> Result<u64> {
        let (from, to) = (self.clone(), target.clone());
        let copy = tokio::task::spawn_blocking(move || {
            let source = from.inner.database.connect(Access::Read)?;
            let target = to.inner.database.connect(Access::Write)?;
            source.begin(Access::Read)?;
            target.begin(Access::Write)?;
            let (source, target) = (Tx::new(&*source), Tx::new(&*target));
            let (file, server) = match from.is_shared() {
                true => (&target, &source),
                false => (&source, &target),
            };
            // Each transaction is idle while the other database works.
            server.execute_batch("SET LOCAL idle_in_transaction_session_timeout = 0")?;
            let tables = tables(file)?;
            for table in tables.iter().rev() {
                target.execute(&format!("DELETE FROM {}", table.name), &[])?;
            }
            let copy = |table: &Table| table.copy(&source, &target, to.is_shared());
            let rows = tables.iter().map(copy).sum::<Result<u64>>()?;
            target.announce_change()?;
            target.connection.commit().map(|()| rows)
        });
        copy.await.map_err(Error::database)?
    }
}

/// The tables in the order of their creation, so that each follows those that it refers to.
fn tables(file: &Tx<'_>) -> Result<Vec<Table>> {
    let sql = "SELECT name FROM sqlite_schema
               WHERE type = 'table' AND name NOT LIKE 'sqlite_%' ORDER BY rowid";
    let mut names: Vec<String> = file.query(sql, &[], |row| row.get(0))?;
    names.retain(|name| !OWN_TABLES.contains(&name.as_str()));
    let table = |name: String| {
        let sql = "SELECT name, type FROM pragma_table_info(?1)";
        let columns = file.query(sql, params![name], |row| {
            Ok((quoted(&row.get::<String>(0)?), row.get(1)?))
        })?;
        let name = quoted(&name);
        Ok(Table { name, columns })
    };
    names.into_iter().map(table).collect()
}

/// Reads from PostgreSQL through a cursor, to keep few rows in memory.
fn fetch_in_batches(
    server: &Tx<'_>,
    select: &str,
    mut visit: impl FnMut(&Row<'_>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    server.execute_batch(&format!("DECLARE copied NO SCROLL CURSOR FOR {select}"))?;
    // Prepared statements are cached with their columns, so each table needs a distinct text.
    let fetch = format!(
        "FETCH 500 FROM copied /* {} */",
        select.replace(['*', '/', '?'], "")
    );
    while !server.query(&fetch, &[], &mut visit)?.is_empty() {}
    server.execute_batch("CLOSE copied")
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Table {
    fn copy(&self, source: &Tx<'_>, target: &Tx<'_>, to_server: bool) -> Result<u64> {
        let select = format!(
            "SELECT {} FROM {}",
            self.list(|_, it| it.0.clone()),
            self.name
        );
        let (mut batch, mut bytes, mut rows) = (Vec::new(), 0, 0);
        let visit = |row: &Row<'_>| {
            let cells = (0..self.columns.len()).map(|column| row.get(column));
            let cells: Vec<Cell> = cells.collect::<Result<_>>()?;
            bytes += cells.iter().map(Cell::size).sum::<usize>();
            rows += 1;
            batch.push(cells);
            if batch.len() >= BATCH_ROWS || bytes >= BATCH_BYTES {
                self.insert(target, &std::mem::take(&mut batch), to_server)?;
                bytes = 0;
            }
            Ok(ControlFlow::Continue(()))
        };
        match to_server {
            true => source.for_each(&select, &[], visit)?,
            false => fetch_in_batches(source, &select, visit)?,
        }
        self.insert(target, &batch, to_server).map(|()| rows)
    }

    fn insert(&self, target: &Tx<'_>, rows: &[Vec<Cell>], to_server: bool) -> Result<()> {
        let into = format!(
            "INSERT INTO {} ({})",
            self.name,
            self.list(|_, it| it.0.clone())
        );
        if !to_server {
            let sql = format!("{into} VALUES ({})", self.list(|n, _| format!("?{n}")));
            let insert = |row: &Vec<Cell>| {
                let values = Vec::from_iter(row.iter().map(Cell::value));
                target.execute(&sql, &values).map(drop)
            };
            return rows.iter().try_for_each(insert);
        }
        let arrays = self.list(|n, (_, kind)| match kind.as_str() {
            "TEXT" => format!("?{n}::text[]"),
            "BLOB" => format!("?{n}::bytea[]"),
            _ => format!("?{n}::bigint[]"),
        });
        let column = |index: usize| Vec::from_iter(rows.iter().map(|row| row[index].value()));
        let columns = Vec::from_iter((0..self.columns.len()).map(column));
        let lists = Vec::from_iter(columns.iter().map(|column| Value::List(column)));
        let sql = format!("{into} SELECT * FROM unnest({arrays})");
        target.execute(&sql, &lists).map(drop)
    }

    /// Joins the results of `word`, which gets each column and its number, counted from 1.
    fn list(&self, word: impl Fn(usize, &(String, String)) -> String) -> String {
        let words = (1..).zip(&self.columns).map(|(n, column)| word(n, column));
        Vec::from_iter(words).join(", ")
    }
}

impl Cell {
    fn value(&self) -> Value<'_> {
        match self {
            Self::Null => Value::Null,
            Self::Integer(integer) => Value::Integer(*integer),
            Self::Text(text) => Value::Text(text),
            Self::Bytes(bytes) => Value::Bytes(bytes),
        }
    }

    fn size(&self) -> usize {
        match self {
            Self::Null | Self::Integer(_) => 8,
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
        }
    }
}

impl FromValue for Cell {
    fn from_value(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Null => Some(Self::Null),
            Value::Integer(integer) => Some(Self::Integer(integer)),
            Value::Text(text) => Some(Self::Text(text.to_owned())),
            Value::Bytes(bytes) => Some(Self::Bytes(bytes.to_vec())),
            Value::List(_) => None,
        }
    }
}
