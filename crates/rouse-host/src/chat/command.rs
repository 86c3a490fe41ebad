//! The commands that an owner can write in a chat.

use serde_json::{Map, Value};

/// A command for [`Operations`](super::Operations).
#[derive(Debug, PartialEq)]
pub enum Command {
    Status,
    /// Pauses the trigger of this name.
    Pause(String),
    Resume(String),
    /// Cancels the run with this id.
    Stop(String),
    /// Approves a sign-in with these pins, and for only these patterns if there are any.
    Approve {
        id: String,
        events: Vec<String>,
        pins: Map<String, Value>,
    },
}

/// `None` if `text` is no command. The error is the help, for a text that needs it. A command starts
/// with `/` or with `!`, since Slack keeps the first for itself.
pub(super) fn parse(text: &str) -> Option<Result<Command, String>> {
    let words = Vec::from_iter(text.strip_prefix(['/', '!'])?.split_whitespace());
    let (verb, arguments) = words.split_first()?;
    Some(Ok(match (&*verb.to_lowercase(), arguments) {
        ("status", []) => Command::Status,
        ("pause", [trigger]) => Command::Pause(trigger.to_string()),
        ("resume", [trigger]) => Command::Resume(trigger.to_string()),
        ("stop", [run]) => Command::Stop(run.to_string()),
        ("approve", [id, terms @ ..]) if !terms.iter().any(|it| is_half_a_pin(it)) => {
            approve(id, terms)
        }
        ("help" | "start" | "approve" | "status" | "pause" | "resume" | "stop", _) => {
            return Some(Err(help(&text[..1])));
        }
        _ => return None,
    }))
}

fn is_half_a_pin(word: &str) -> bool {
    word.starts_with('=') || word.ends_with('=')
}

/// A term is a pattern of events, or `NAME=VALUE`. A name that is repeated is pinned to a list.
fn approve(id: &str, terms: &[&str]) -> Command {
    let (mut events, mut pins) = (Vec::new(), Map::new());
    for term in terms {
        let Some((name, value)) = term.split_once('=') else {
            events.push(term.to_string());
            continue;
        };
        match pins.entry(name).or_insert(Value::Null) {
            slot @ Value::Null => *slot = value.into(),
            Value::Array(values) => values.push(value.into()),
            first => *first = vec![first.take(), value.into()].into(),
        }
    }
    let id = id.into();
    Command::Approve { id, events, pins }
}

fn help(sign: &str) -> String {
    format!(
        "Reply to a result to go on with its case. There are also these commands:\n\
         {sign}status shows what runs and what needs you.\n\
         {sign}pause TRIGGER and {sign}resume TRIGGER turn a trigger off and on.\n\
         {sign}stop RUN cancels a run.\n\
         {sign}approve REQUEST order.* shop=acme approves a sign-in for only those events."
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_word_after_a_sign_is_a_command() {
        assert_eq!(parse("/Pause  a"), Some(Ok(Command::Pause("a".into()))));
        assert_eq!(parse("!status"), Some(Ok(Command::Status)));
        assert!(parse("!stop").unwrap().unwrap_err().contains("!stop RUN"));
        for text in ["/etc/hosts is wrong", "!important", "stop a", "/", ""] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
