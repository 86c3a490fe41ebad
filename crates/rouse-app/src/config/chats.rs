//! Makes each two-way chat a source too, whose events are its owners' messages.

use std::collections::BTreeMap;

use rouse_config::Problem;
use rouse_gateway::{
    Source,
    event_types::{Declarations, built_in},
    ingest::SourceKind,
};
use rouse_host::Destination;

const EVENTS: &str = r#"
[events.message]
description = "An owner mentioned Rouse in this chat, or wrote to it directly. The answer of a trigger's agent goes back there."
filters     = ["chat", "user"]

[events.message.payload]
text      = { type = "string", description = "What they wrote, without the mention." }
user      = { type = "string", description = "Their id." }
user_name = { type = "string", description = "Their name, if the service gives one." }
chat      = { type = "string", description = "The id of the chat or the channel." }
thread    = { type = "string", description = "The id of the thread's first message, within that chat." }
"#;

/// The host reads the chat, so this source has no task.
#[derive(Debug, PartialEq)]
struct ChatSource;

impl SourceKind for ChatSource {
    fn declarations(&self, source: &str) -> Result<Declarations, Problem> {
        built_in(source, EVENTS)
    }

    fn activity(&self) -> Option<String> {
        Some("takes its owners' messages".into())
    }
}

pub(super) fn add_sources(
    destinations: &BTreeMap<String, Destination>,
    sources: &mut BTreeMap<String, Source>,
) -> Result<(), Problem> {
    for (name, _) in destinations.iter().filter(|(_, it)| it.takes_messages()) {
        let problem = |message: String| Problem::new(["destinations", name], message);
        let role = "a chat with `owners` is also a source of this name";
        rouse_auth::tokens::check_name(name).map_err(|rule| problem(format!("{role}: {rule}")))?;
        if sources
            .insert(name.clone(), Source::new("chat", ChatSource))
            .is_some()
        {
            return Err(problem(format!(
                "{role}, and [sources.{name}] has it already; rename one"
            )));
        }
    }
    Ok(())
}
