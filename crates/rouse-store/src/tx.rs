use std::cell::Cell;
use std::ops::ControlFlow;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, params_from_iter};

use crate::{Error, FromValue, Result, Value};

/// An open transaction.
pub struct Tx<'a> {
    connection: &'a Connection,
    announced: Cell<bool>,
}

/// One row of a query's result.
pub struct Row<'a>(&'a rusqlite::Row<'a>);

impl<'a> Tx<'a> {
    pub(crate) fn new(connection: &'a Connection) -> Self {
        Self {
            connection,
            announced: Cell::new(false),
        }
    }

    /// Runs one statement, and returns how many rows it changed.
    pub fn execute(&self, sql: &str, params: &[Value<'_>]) -> Result<usize> {
        self.connection
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(bind(params)))
            .map_err(Error::database)
    }

    /// Runs several statements that have no parameters.
    pub fn execute_batch(&self, sql: &str) -> Result<()> {
        self.connection.execute_batch(sql).map_err(Error::database)
    }

    /// Visits rows until there are no more, or `visit` breaks.
    pub fn for_each(
        &self,
        sql: &str,
        params: &[Value<'_>],
        mut visit: impl FnMut(&Row<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let statement = self.connection.prepare_cached(sql);
        let mut statement = statement.map_err(Error::database)?;
        let mut rows = statement.query(bind(params)).map_err(Error::database)?;
        while let Some(row) = rows.next().map_err(Error::database)? {
            if visit(&Row(row))?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Every row.
    pub fn query<T>(
        &self,
        sql: &str,
        params: &[Value<'_>],
        mut read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.for_each(sql, params, |row| {
            items.push(read(row)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(items)
    }

    /// The first row, if there is one.
    pub fn query_opt<T>(
        &self,
        sql: &str,
        params: &[Value<'_>],
        mut read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut first = None;
        self.for_each(sql, params, |row| {
            first = Some(read(row)?);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(first)
    }

    /// The first row of a query that always has one.
    pub fn query_one<T>(
        &self,
        sql: &str,
        params: &[Value<'_>],
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<T> {
        self.query_opt(sql, params, read)?
            .ok_or_else(|| Error::corrupt(format_args!("no row for `{sql}`")))
    }

    /// Tells every process that follows [`Store::changes`](crate::Store::changes) to look again,
    /// once this transaction commits.
    pub fn announce_change(&self) -> Result<()> {
        self.announced.set(true);
        self.execute_batch("UPDATE changes SET counter = counter + 1")
    }

    pub(crate) fn announced(&self) -> bool {
        self.announced.get()
    }
}

impl Row<'_> {
    /// The value in a column, counted from 0.
    pub fn get<T: FromValue>(&self, column: usize) -> Result<T> {
        let value = match self.0.get_ref(column).map_err(Error::database)? {
            ValueRef::Null => Some(Value::Null),
            ValueRef::Integer(integer) => Some(Value::Integer(integer)),
            ValueRef::Text(text) => std::str::from_utf8(text).ok().map(Value::Text),
            ValueRef::Blob(bytes) => Some(Value::Bytes(bytes)),
            ValueRef::Real(_) => None,
        };
        value.and_then(T::from_value).ok_or_else(|| {
            let name = self.0.as_ref().column_name(column).unwrap_or("?");
            let expected = std::any::type_name::<T>();
            Error::corrupt(format_args!("column `{name}` is no {expected}"))
        })
    }
}

fn bind(params: &[Value<'_>]) -> impl rusqlite::Params {
    params_from_iter(params.iter().map(|value| match *value {
        Value::Null => ValueRef::Null,
        Value::Integer(integer) => ValueRef::Integer(integer),
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
    }))
}
