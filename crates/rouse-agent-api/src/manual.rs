//! All that a model is told about the tools.

use std::sync::LazyLock;

use rmcp::model::{Implementation, ServerCapabilities, ServerConfig, Tool};
use rouse_host::chat_nouns;
use serde::Deserialize;

#[derive(Deserialize)]
struct Manual {
    instructions: String,
    tools: Vec<Tool>,
}

static MANUAL: LazyLock<Manual> = LazyLock::new(|| {
    let text = include_str!("manual.toml").replace("{chats}", &chat_nouns());
    toml::from_str(&text).expect("the tools' manual is well formed")
});

pub(crate) fn server_info() -> ServerConfig {
    let capabilities = ServerCapabilities::builder().enable_tools();
    ServerConfig::new(capabilities.enable_tool_list_changed().build())
        .with_server_info(Implementation::new("rouse", env!("CARGO_PKG_VERSION")))
        .with_instructions(&MANUAL.instructions)
}

pub(crate) fn tools() -> Vec<Tool> {
    MANUAL.tools.clone()
}

/// The tools, with `servers` named in a description, or the agent would not think to try them.
pub(crate) fn tools_for(servers: &[&str]) -> Vec<Tool> {
    const MOST_NAMED: usize = 40;
    let mut tools = tools();
    let describe = tools.iter_mut().find(|tool| tool.name == "tool_describe");
    if let Some(text) = describe.and_then(|tool| tool.description.as_mut())
        && !servers.is_empty()
    {
        let names = servers[..servers.len().min(MOST_NAMED)].join(", ");
        *text = format!("{text} Your servers include: {names}.").into();
    }
    tools
}

pub(crate) fn has(tool: &str) -> bool {
    MANUAL.tools.iter().any(|known| known.name == tool)
}

pub(crate) fn arguments_of(tool: &str) -> Vec<&'static str> {
    let tool = MANUAL.tools.iter().find(|known| known.name == tool);
    let schemas = tool.and_then(|tool| tool.input_schema.get("properties")?.as_object());
    let names = schemas.into_iter().flat_map(|all| all.keys());
    names.map(String::as_str).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::{Value, json};

    use super::*;
    use rouse_host::Trigger;

    /// The keys that serde names when it meets an unknown one.
    fn expected_keys(terms: Value) -> BTreeSet<String> {
        let error = serde_json::from_value::<Trigger>(terms).unwrap_err();
        let error = error.to_string();
        (error.split('`').skip(3).step_by(2))
            .map(Into::into)
            .collect()
    }

    #[test]
    fn subscribe_event_offers_each_key_of_a_trigger() {
        let offered = arguments_of("subscribe_event").into_iter();
        let offered = offered.map(|key| if key == "name" { "event" } else { key }.to_owned());
        let mut expected = expected_keys(json!({"?": 0}));
        assert!(expected.remove("instructions_file"));
        assert_eq!(BTreeSet::from_iter(offered), expected);

        let batch = &tools()[1].input_schema["properties"]["batch"]["properties"];
        let offered = batch.as_object().unwrap().keys().cloned();
        assert_eq!(
            BTreeSet::from_iter(offered),
            expected_keys(json!({"batch": {"?": 0}}))
        );
    }

    #[test]
    fn each_schema_is_valid_and_no_description_is_so_long_that_apps_cut_it() {
        for tool in tools() {
            jsonschema::meta::validate(&tool.schema_as_json_value()).unwrap();
            assert!(tool.description.unwrap().len() <= 2048, "{}", tool.name);
        }
    }
}
