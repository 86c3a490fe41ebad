//! Translates SQLite's SQL and values to PostgreSQL's.

use std::borrow::Cow;
use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::Value;

/// PostgreSQL's text cannot hold NUL, so NUL is stored as `ESCAPE` and `0`. `ESCAPE` is doubled.
const ESCAPE: char = '\u{ffff}';

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Translates a schema's types. Text gets the "C" collation, to sort by bytes as in SQLite.
pub(super) fn definition(sql: &str) -> String {
    let is_break = |c: char| !c.is_alphanumeric() && c != '_';
    let translate = |piece: &str| {
        let word = piece.trim_end_matches(is_break);
        let translated = match word {
            "BLOB" => "BYTEA",
            "INTEGER" => "BIGINT",
            "TEXT" => "TEXT COLLATE \"C\"",
            word => word,
        };
        [translated, &piece[word.len()..]].concat()
    };
    sql.split_inclusive(is_break).map(translate).collect()
}

/// Turns `?1` into `$1`. A null has no type, so it becomes a literal `NULL`, which fits any.
pub(super) fn statement(sql: &str, params: &[Value<'_>]) -> String {
    let mut pieces = sql.split('?');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = piece[..piece.len() - rest.len()].parse::<usize>();
        text += &match number {
            Ok(n) if params.get(n.wrapping_sub(1)) == Some(&Value::Null) => "NULL".to_owned(),
            Ok(n) => format!("${n}"),
            Err(_) => "?".to_owned(),
        };
        text += rest;
    }
    text
}

/// The type of each parameter. A list may be empty, so its cast in the query gives its type.
pub(super) fn types(sql: &str, params: &[Value<'_>]) -> Vec<Type> {
    let type_of = |(number, value): (usize, &Value<'_>)| match value {
        Value::Null => Type::BOOL,
        Value::Integer(_) => Type::INT8,
        Value::Text(_) => Type::TEXT,
        Value::Bytes(_) => Type::BYTEA,
        Value::List(_) if sql.contains(&format!("?{number}::text[]")) => Type::TEXT_ARRAY,
        Value::List(_) if sql.contains(&format!("?{number}::bytea[]")) => Type::BYTEA_ARRAY,
        Value::List(_) => Type::INT8_ARRAY,
    };
    (1..).zip(params).map(type_of).collect()
}

impl ToSql for Value<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Outcome<IsNull> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(integer) => integer.to_sql_checked(kind, out),
            Self::Text(text) => escape(text).to_sql_checked(kind, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(kind, out),
            Self::List(values) => values.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// A column's value, with its text still escaped. `None` if no [`Value`] has its type.
pub(super) struct Stored<'a>(pub(super) Option<Value<'a>>);

impl<'a> FromSql<'a> for Stored<'a> {
    fn from_sql(kind: &Type, raw: &'a [u8]) -> Outcome<Self> {
        Ok(Self(match *kind {
            Type::INT8 => Some(Value::Integer(i64::from_sql(kind, raw)?)),
            Type::INT4 => Some(Value::Integer(i32::from_sql(kind, raw)?.into())),
            Type::BOOL => Some(Value::Integer(bool::from_sql(kind, raw)?.into())),
            Type::TEXT => Some(Value::Text(std::str::from_utf8(raw)?)),
            Type::BYTEA => Some(Value::Bytes(raw)),
            _ => None,
        }))
    }

    fn from_sql_null(_: &Type) -> Outcome<Self> {
        Ok(Self(Some(Value::Null)))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains('\0') && !text.contains(ESCAPE) {
        return text.into();
    }
    let doubled = text.replace(ESCAPE, &format!("{ESCAPE}{ESCAPE}"));
    doubled.replace('\0', &format!("{ESCAPE}0")).into()
}

pub(super) fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains(ESCAPE) {
        return text.into();
    }
    let mut rest = text.chars();
    let next = || match rest.next()? {
        ESCAPE if rest.next() == Some('0') => Some('\0'),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}
