//! Turns PostgreSQL's text for a value into JSON.

use serde_json::Value;
use tokio_postgres::types::{Kind, Type};

use crate::formats::json;

/// A value beyond `limit` stays text, since parsing it would take many times its size in memory.
pub(super) fn column(type_id: u32, bytes: &[u8], limit: u64) -> Value {
    let text = String::from_utf8_lossy(bytes);
    match bytes.len() as u64 <= limit && json::check_ingested(bytes, limit).is_ok() {
        true => read(type_id, &text),
        false => text.into(),
    }
}

/// A value of a type that JSON has no form for stays text.
fn read(type_id: u32, text: &str) -> Value {
    Type::from_oid(type_id)
        .and_then(|kind| convert(&kind, text))
        .unwrap_or_else(|| text.into())
}

fn convert(kind: &Type, text: &str) -> Option<Value> {
    match *kind {
        Type::BOOL => Some((text == "t").into()),
        Type::INT2
        | Type::INT4
        | Type::INT8
        | Type::OID
        | Type::FLOAT4
        | Type::FLOAT8
        | Type::NUMERIC => text.parse().ok().map(Value::Number),
        Type::JSON | Type::JSONB => json::parse_repairing(text.as_bytes())
            .ok()
            .map(|(value, _)| value),
        Type::TIMESTAMPTZ => {
            Some(format!("{}Z", text.strip_suffix("+00")?.replacen(' ', "T", 1)).into())
        }
        Type::TIMESTAMP => Some(text.replacen(' ', "T", 1).into()),
        _ => match kind.kind() {
            Kind::Array(item) => list(item.oid(), &mut text.chars().peekable()),
            _ => None,
        },
    }
}

/// Reads `{1,NULL,"a b",{2}}`. PostgreSQL nests at most six levels.
fn list(item_type: u32, text: &mut std::iter::Peekable<std::str::Chars<'_>>) -> Option<Value> {
    text.next_if_eq(&'{')?;
    let mut items = Vec::new();
    while text.next_if_eq(&'}').is_none() {
        let mut item = String::new();
        items.push(if *text.peek()? == '{' {
            list(item_type, text)?
        } else if text.next_if_eq(&'"').is_some() {
            while text.next_if_eq(&'"').is_none() {
                text.next_if_eq(&'\\');
                item.push(text.next()?);
            }
            read(item_type, &item)
        } else {
            item.extend(std::iter::from_fn(|| {
                text.next_if(|c| !matches!(c, ',' | '}'))
            }));
            if item == "NULL" {
                Value::Null
            } else {
                read(item_type, &item)
            }
        });
        text.next_if_eq(&',');
    }
    Some(items.into())
}
