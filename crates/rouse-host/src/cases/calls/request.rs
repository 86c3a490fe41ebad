//! A call that waits for the owner, and the words in which the owner and the agent hear of it.

use jiff::Timestamp;
use rouse_connect::{CallToolResult, text_of};
use rouse_protocol::JsonObject;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::requests::{ApprovalState, quoted, row, visible};

/// A run's request to call a tool in its trigger's `ask`.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CallRequest {
    pub id: String,
    pub state: ApprovalState,
    /// Why it was denied or withdrawn, or lapsed.
    pub reason: Option<String>,
    /// Where the owner decided it, such as "in the console".
    pub decided_by: Option<String>,
    pub asked_at: Timestamp,
    pub lapses_at: Timestamp,
    pub trigger: String,
    pub case_id: String,
    pub run_id: String,
    /// `SERVER/TOOL`.
    pub tool: String,
    pub arguments: JsonObject,
    /// Once the call has been made: `succeeded`, `failed`, or `unknown` if no answer came.
    pub outcome: Option<&'static str>,
    #[serde(skip)]
    pub(super) result: Option<CallOutcome>,
}

/// The one call that a verdict is for. Its JSON is stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ExactCall {
    pub(crate) server: String,
    /// Tells the server from a later one of the same name. `local` has none.
    pub(crate) fingerprint: Option<String>,
    pub(crate) tool: String,
    pub(crate) arguments: JsonObject,
}

/// What came of making an approved call. Its JSON is stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CallOutcome {
    Answered(CallToolResult),
    /// No answer came, for this reason. The call may have taken effect.
    Unknown(String),
}

impl CallOutcome {
    pub(crate) fn word(&self) -> &'static str {
        match self {
            Self::Answered(result) if result.is_error == Some(true) => "failed",
            Self::Answered(_) => "succeeded",
            Self::Unknown(_) => "unknown",
        }
    }

    /// The tool's own words, or the reason why there are none.
    pub(crate) fn text(&self) -> String {
        match self {
            Self::Answered(result) => match (text_of(result), &result.structured_content) {
                (text, Some(data)) if text.is_empty() => data.to_string(),
                (text, _) => text,
            },
            Self::Unknown(cause) => cause.clone(),
        }
    }
}

impl CallRequest {
    /// The text that the owner approves. It is never shortened, and is safe for a terminal.
    pub fn agreement(&self) -> String {
        let opening =
            "A run asks to call a tool. If you approve, Rouse makes exactly this call, once.";
        let mut lines = vec![opening.into(), String::new()];
        // The arguments come first, so that long ones cannot push the tool off the screen.
        lines.extend(quoted("arguments", &format!("{:#}", json!(self.arguments))));
        let request = format!("{}, open until {:.0}", self.id, self.lapses_at);
        lines.extend([
            row("tool", &self.tool),
            String::new(),
            row("trigger", &self.trigger),
            row("case", &self.case_id),
            row("request", &request),
        ]);
        Vec::from_iter(lines.iter().map(|line| visible(line))).join("\n")
    }

    /// Its state as a clause, such as "it was denied".
    pub fn describe_state(&self) -> String {
        self.state.describe(self.reason.as_deref())
    }

    /// Tells the agent what became of the call. It holds no text from outside.
    fn explanation(&self) -> String {
        let explanation = match (self.state, &self.result) {
            (_, Some(CallOutcome::Answered(_))) => {
                "The owner approved your call, and Rouse made it. Do not make it again."
            }
            (_, Some(CallOutcome::Unknown(_))) => {
                "The owner approved your call, and Rouse made it, but got no answer. It may have \
                 taken effect, so do not make it again unless you find that it did not."
            }
            (ApprovalState::Denied, _) => {
                "The owner denied your call, so it was not made. Do not look for another way to do \
                 the same."
            }
            _ => "Your call lapsed, and was not made.",
        };
        match (self.state, &self.reason) {
            (_, None) => explanation.into(),
            (ApprovalState::Denied, Some(reason)) => {
                format!("{explanation} The owner's reason: {reason}")
            }
            (_, Some(reason)) => format!("{explanation} The cause: {reason}."),
        }
    }

    /// What the call returns to a run that still waits for it.
    pub(crate) fn into_result(self) -> Result<CallToolResult, String> {
        let explanation = self.explanation();
        match self.result {
            Some(CallOutcome::Answered(result)) => Ok(result),
            Some(CallOutcome::Unknown(cause)) => Err(format!("{explanation} The cause: {cause}")),
            None => Err(explanation),
        }
    }

    /// The data of the event that tells a later run.
    pub(super) fn verdict(&self) -> Value {
        json!({
            "requestId": self.id,
            "verdict": self.state,
            "reason": self.reason,
            "explanation": self.explanation(),
            "tool": self.tool,
            "arguments": self.arguments,
            "outcome": self.outcome,
            "result": self.result.as_ref().map(CallOutcome::text),
        })
    }
}
