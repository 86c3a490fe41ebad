//! `list_event_types`: all that an agent needs to write a subscription.

use futures_util::future::join_all;
use rmcp::model::JsonObject;
use rouse_app::ops::{agents::AgentAccess, triggers::Entry};
use rouse_connect::LOCAL;
use rouse_host::triggers::own_source::own_event_types;
use rouse_protocol::EventDescriptor;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::tool_result::{ToolError, parse};

// A page ends at whichever of these comes first. Clients refuse or cut much larger results.
const PAGE_TYPES: usize = 200;
const PAGE_BYTES: usize = 48 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    server: Option<String>,
    search: Option<String>,
    cursor: Option<String>,
}

pub(crate) async fn list(access: &AgentAccess, arguments: JsonObject) -> Result<Value, ToolError> {
    let Arguments {
        server,
        search,
        cursor,
    } = parse(arguments)?;
    let mut names = access.servers().to_vec();
    if let Some(wanted) = &server {
        access.require("server", wanted)?;
        names = vec![wanted.clone()];
    }
    let search = search.map(|word| word.trim().to_lowercase());
    let fits = |event: &&EventDescriptor| {
        let texts = [&event.name, &event.description];
        let has = |word| texts.iter().any(|text| text.to_lowercase().contains(word));
        search.as_deref().is_none_or(has)
    };

    let ask = async |name| tokio::join!(access.event_types(name), access.tool_names(name));
    let answers = join_all(names.iter().map(|name| ask(name))).await;
    let (mut servers, mut events) = (Vec::new(), Vec::new());
    for (name, (offered, tools)) in names.iter().zip(answers) {
        let tools = tools.iter().flatten().map(|tool| format!("{name}/{tool}"));
        let mut summary = json!({ "name": name, "tools": Vec::from_iter(tools) });
        match offered {
            Ok(all) => events.extend(all.iter().filter(fits).map(|event| {
                let key = format!("{name}/{}", event.name);
                (key, describe(name, event))
            })),
            Err(fault) => summary["noEvents"] = fault.to_string().into(),
        }
        servers.push(summary);
    }

    let abridged = search.is_none() && abridge_if_long(&mut events);
    let mut result = page(events, cursor.as_deref());
    if abridged {
        result["abridged"] = "Schemas are left out. Call again with a type's name as `search` \
                              to get the `inputSchema` of its arguments."
            .into();
    }
    if cursor.is_none() {
        result["servers"] = servers.into();
        let own = own_event_types();
        result["ownEvents"] = own.iter().map(|it| describe(LOCAL, it)).collect();
        result["subscriptions"] = subscriptions(access, server.as_deref()).await?;
        for (key, choice) in access.trigger_choices().as_object().into_iter().flatten() {
            result[key] = choice.clone();
        }
    }
    Ok(result)
}

fn describe(server: &str, event: &EventDescriptor) -> Value {
    json!({
        "server": server,
        "name": event.name,
        "description": event.description,
        "delivery": event.delivery,
        "inputSchema": event.input_schema,
        "payloadSchema": event.payload_schema,
    })
}

/// All of GitHub's types fit on one page without their schemas, but only a tenth with them.
fn abridge_if_long(events: &mut [(String, Value)]) -> bool {
    let bytes: usize = events.iter().map(|(_, it)| it.to_string().len()).sum();
    let is_long = bytes > PAGE_BYTES;
    if is_long {
        for event in events.iter_mut().filter_map(|(_, it)| it.as_object_mut()) {
            event.retain(|key, _| ["server", "name", "description"].contains(&key.as_str()));
        }
    }
    is_long
}

/// The cursor is the last key of the page before, so a list that changes meanwhile skips nothing.
fn page(mut events: Vec<(String, Value)>, cursor: Option<&str>) -> Value {
    let total = events.len();
    events.retain(|(key, _)| cursor.is_none_or(|cursor| key.as_str() > cursor));
    events.sort_by(|a, b| a.0.cmp(&b.0));
    let mut bytes = 0;
    let fitting = events.iter().take(PAGE_TYPES).take_while(|(_, event)| {
        let has_room = bytes < PAGE_BYTES;
        bytes += event.to_string().len();
        has_room
    });
    let (keys, shown): (Vec<_>, Vec<_>) = fitting.map(|(key, event)| (key, event)).unzip();
    let mut page = json!({ "events": shown, "total": total });
    if shown.len() < events.len() {
        page["nextCursor"] = json!(keys.last());
        page["truncated"] = json!(format!(
            "This page has {} of the {total} event types, as a page ends at {PAGE_TYPES} types or \
             {} KiB. Call again with `nextCursor` as `cursor`, or narrow the list with `search`.",
            shown.len(),
            PAGE_BYTES >> 10,
        ));
    }
    page
}

async fn subscriptions(access: &AgentAccess, server: Option<&str>) -> Result<Value, ToolError> {
    let mut entries = access.triggers().await?;
    entries.retain(|(entry, _)| server.is_none_or(|server| entry.terms.server == server));
    let brief = |(entry, _): (Entry, _)| {
        json!({
            "trigger": entry.name,
            "server": entry.terms.server,
            "name": entry.terms.event,
            "arguments": entry.terms.arguments,
            "deliver": entry.terms.deliver,
            "state": entry.state,
            "origin": entry.origin,
        })
    };
    Ok(entries.into_iter().map(brief).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_hold_each_type_once_whether_count_or_size_ends_them() {
        for (padding, pages) in [(0, 2), (PAGE_BYTES / 10, 25), (PAGE_BYTES * 2, 250)] {
            let event = |n| (format!("{n:03}"), json!([n, " ".repeat(padding)]));
            let (mut seen, mut cursor, mut turned) = (Vec::new(), None::<String>, 0);
            loop {
                let page = page((0..250).rev().map(event).collect(), cursor.as_deref());
                seen.extend(
                    page["events"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(|e| e[0].clone()),
                );
                turned += 1;
                cursor = page["nextCursor"].as_str().map(Into::into);
                assert_eq!(page["truncated"].is_string(), cursor.is_some());
                if cursor.is_none() {
                    break;
                }
            }
            assert_eq!(seen, Vec::from_iter((0..250).map(Value::from)));
            assert_eq!(turned, pages);
        }
    }
}
