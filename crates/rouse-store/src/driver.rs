//! What each kind of database has to provide. Every call blocks.

use std::ops::ControlFlow;

use serde::de::DeserializeOwned;

use crate::{Error, FromValue, Result, Value};

/// A callback for each row of a query, which may stop early.
pub(crate) type Visit<'a> = &'a mut dyn FnMut(&Row<'_>) -> Result<ControlFlow<()>>;

/// An SQLite file or a PostgreSQL server.
pub(crate) trait Database: Send + Sync {
    fn connect(&self, access: Access) -> Result<Box<dyn Connection>>;
}

/// Whether a connection or a transaction may write.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// One connection to a [`Database`].
pub(crate) trait Connection: Send {
    fn execute(&self, sql: &str, params: &[Value<'_>]) -> Result<usize>;

    fn execute_batch(&self, sql: &str) -> Result<()>;

    fn for_each(&self, sql: &str, params: &[Value<'_>], visit: Visit<'_>) -> Result<()>;

    /// Runs a schema or an upgrade, which is written with SQLite's types.
    fn define(&self, sql: &str) -> Result<()>;

    /// A read sees one snapshot. A write excludes the writers of all processes.
    fn begin(&self, access: Access) -> Result<()>;

    fn commit(&self) -> Result<()>;

    /// Does nothing if there is no transaction.
    fn roll_back(&self) -> Result<()>;

    /// Wakes the other processes when the transaction commits, if the database can.
    fn notify(&self) -> Result<()> {
        Ok(())
    }

    /// False once the connection is known to be broken.
    fn is_alive(&self) -> bool {
        true
    }

    /// Removes the earlier versions of pages from the database's files. Gives false if another
    /// connection was in the way.
    fn empty_write_log(&self) -> Result<bool> {
        Ok(true)
    }

    /// Writes the database's file anew, without the stale bytes in the unused parts of its pages.
    fn rewrite(&self) -> Result<()> {
        Ok(())
    }

    /// The room inside the database's file that deleted rows have left.
    fn reusable_bytes(&self) -> Result<u64> {
        Ok(0)
    }
}

/// A driver's own row, behind [`Row`].
pub(crate) trait Columns {
    /// Passes a column's value to `take`, unless no [`Value`] has its type.
    fn read(&self, column: usize, take: &mut dyn FnMut(Value<'_>)) -> Result<()>;

    fn name(&self, column: usize) -> &str;
}

/// One row of a query's result.
pub struct Row<'a>(pub(crate) &'a dyn Columns);

impl Row<'_> {
    /// The value in a column, counted from 0.
    pub fn get<T: FromValue>(&self, column: usize) -> Result<T> {
        let mut found = None;
        (self.0).read(column, &mut |value| found = T::from_value(value))?;
        found.ok_or_else(|| self.holds_no::<T>(column))
    }

    /// The JSON text in a column. SQL's NULL counts as JSON's.
    pub fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        let text: Option<String> = self.get(column)?;
        // serde's own message may quote the value, and that may be a secret.
        serde_json::from_str(text.as_deref().unwrap_or("null"))
            .map_err(|_| self.holds_no::<T>(column))
    }

    fn holds_no<T>(&self, column: usize) -> Error {
        let (name, expected) = (self.0.name(column), std::any::type_name::<T>());
        Error::corrupt(format_args!("column `{name}` is no {expected}"))
    }
}
