//! Reading a tool's description and its result.

use rmcp::model::{CallToolResult, Tool};

/// A tool writes unless it says that it does not.
pub fn is_read_only(tool: &Tool) -> bool {
    let hint = tool.annotations.as_ref().and_then(|it| it.read_only_hint);
    hint == Some(true)
}

/// The text blocks of a result, each on its own line.
pub fn text_of(result: &CallToolResult) -> String {
    let texts = result.content.iter().filter_map(|block| block.as_text());
    Vec::from_iter(texts.map(|block| block.text.as_str())).join("\n")
}
