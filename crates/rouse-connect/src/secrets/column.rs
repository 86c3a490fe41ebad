//! The columns of the store that hold sealed values.

use rouse_store::{Result, Tx, Value};

/// A column whose values are sealed with the context `kind`, followed by their row's `keys`.
pub(crate) struct SealedColumn {
    pub(crate) table: &'static str,
    pub(crate) name: &'static str,
    pub(crate) kind: &'static str,
    /// The columns of the primary key. The first is a server's name.
    pub(crate) keys: &'static [&'static str],
}

/// One value of a [`SealedColumn`].
pub(crate) struct SealedValue {
    column: &'static SealedColumn,
    keys: Vec<String>,
    pub(crate) sealed: Vec<u8>,
}

impl SealedColumn {
    pub(crate) fn values(&'static self, tx: &Tx<'_>) -> Result<Vec<SealedValue>> {
        let (table, name, keys) = (self.table, self.name, self.keys.join(", "));
        let sql = format!("SELECT {name}, {keys} FROM {table} WHERE {name} IS NOT NULL");
        tx.query(&sql, &[], |row| {
            let keys = (1..=self.keys.len()).map(|at| row.get(at));
            Ok(SealedValue {
                column: self,
                keys: keys.collect::<Result<_>>()?,
                sealed: row.get(0)?,
            })
        })
    }
}

impl SealedValue {
    pub(crate) fn server(&self) -> &str {
        &self.keys[0]
    }

    pub(crate) fn context(&self) -> Vec<&str> {
        let keys = self.keys.iter().map(String::as_str);
        [self.column.kind].into_iter().chain(keys).collect()
    }

    /// Leaves the row's revision as it is, so that no work under way takes it for a change.
    pub(crate) fn replace(&self, tx: &Tx<'_>, sealed: &[u8]) -> Result<()> {
        let (table, name) = (self.column.table, self.column.name);
        let tests = (self.column.keys.iter().zip(2..)).map(|(key, n)| format!("{key} = ?{n}"));
        let tests = Vec::from_iter(tests).join(" AND ");
        let mut values = vec![Value::Bytes(sealed)];
        values.extend(self.keys.iter().map(|key| Value::Text(key)));
        let sql = format!("UPDATE {table} SET {name} = ?1 WHERE {tests}");
        tx.execute(&sql, &values).map(drop)
    }
}
