//! The tools of the server behind, beside Rouse's own.

use std::collections::HashMap;

use parking_lot::Mutex;
use rmcp::ErrorData;
use rouse_protocol::header;
use rouse_protocol::mirror::Mark;
use serde_json::{Value, json};

use super::reroute::LIST_TOOLS;
use super::upstream::{Outgoing, Upstream};
use crate::mcp::tools as own;

/// If the server has a tool with the name of one of Rouse's own, Rouse's gets this prefix.
pub(super) const OWN_PREFIX: &str = "rouse_";

const MAX_KNOWN: usize = 10_000;
const MAX_PAGES: usize = 100;

/// The tools that the server has listed, with the arguments that each wants repeated in headers.
/// No list is ever answered from this.
#[derive(Default)]
pub(super) struct KnownTools(Mutex<HashMap<String, Vec<Mark>>>);

impl KnownTools {
    pub(super) fn has(&self, name: &str) -> bool {
        self.0.lock().contains_key(name)
    }

    pub(super) fn forget(&self, name: &str) {
        self.0.lock().remove(name);
    }

    pub(super) fn learn(&self, page: &Value, is_first: bool) {
        let mut known = self.0.lock();
        if known.len() > MAX_KNOWN {
            known.clear();
        }
        if is_first {
            known.retain(|name, _| !own::is_own(name));
        }
        for tool in page["tools"].as_array().into_iter().flatten() {
            let marks = tool["inputSchema"].as_object().map(Mark::all_in);
            if let Some(name) = tool["name"].as_str() {
                known.insert(name.into(), marks.and_then(Result::ok).unwrap_or_default());
            }
        }
    }

    /// Lists the server's tools, unless `name` is known already.
    pub(super) async fn look_up(
        &self,
        name: &str,
        upstream: &Upstream<'_>,
    ) -> Result<(), ErrorData> {
        let mut params = json!({});
        for number in 0..MAX_PAGES {
            if self.has(name) || upstream.server.capabilities.tools.is_none() {
                break;
            }
            let page = upstream.send(Outgoing::new(LIST_TOOLS, params)).await?;
            self.learn(&page, number == 0);
            match next_cursor(&page) {
                Some(cursor) => params = json!({ "cursor": cursor }),
                None => break,
            }
        }
        Ok(())
    }

    /// The `Mcp-Param-*` headers of a call.
    pub(super) fn headers(&self, name: &str, arguments: &Value) -> Vec<(String, String)> {
        let known = self.0.lock();
        let header = |mark: &Mark| {
            let value = mark.value(arguments.as_object()?)?;
            Some((
                mark.header().to_owned(),
                header::encode(&value).into_owned(),
            ))
        };
        known
            .get(name)
            .into_iter()
            .flatten()
            .filter_map(header)
            .collect()
    }

    /// Leaves in `page` the tools that `may_call` allows, and adds Rouse's own to the last page.
    pub(super) fn edit(
        &self,
        page: &mut Value,
        may_call: impl Fn(&str) -> bool,
        scopes: Option<&[String]>,
    ) {
        let mut tools = match page["tools"].take() {
            Value::Array(tools) => tools,
            _ => Vec::new(),
        };
        tools.retain(|it| {
            it["name"]
                .as_str()
                .is_some_and(|it| may_call(it) && !is_renamed(it))
        });
        if next_cursor(page).is_none() {
            tools.extend(own::list().into_iter().map(|mut tool| {
                if may_call(&tool.name) && self.has(&tool.name) {
                    tool.name = format!("{OWN_PREFIX}{}", tool.name).into();
                }
                let mut tool = json!(tool);
                scopes.inspect(|scopes| own::declare_scopes(&mut tool, scopes));
                tool
            }));
        }
        page["tools"] = tools.into();
    }
}

/// Whether this is the other name of one of Rouse's own tools.
pub(super) fn is_renamed(name: &str) -> bool {
    name.strip_prefix(OWN_PREFIX).is_some_and(own::is_own)
}

fn next_cursor(page: &Value) -> Option<&str> {
    page["nextCursor"].as_str().filter(|it| !it.is_empty())
}
