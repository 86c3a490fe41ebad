//! What an agent says during its turn, and what it is permitted. No I/O.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
};

use agent_client_protocol::v1::schema::{
    ContentBlock, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    SelectedPermissionOutcome, SessionUpdate, ToolCallId, ToolKind,
};
use tokio_util::sync::CancellationToken;

use crate::{agents::MCP_SERVER, config::agent::Ability};

/// An agent asks about a call soon after it has announced it.
const CALLS_REMEMBERED: usize = 256;

pub(super) struct Turn {
    allow: BTreeSet<Ability>,
    longest_answer: usize,
    overflow: CancellationToken,
    answer: String,
    /// Whether a tool call has come since `answer`, which then was only a remark on the way.
    answer_is_stale: bool,
    calls: VecDeque<(ToolCallId, Call)>,
    pub(super) dollars: Option<f64>,
}

#[derive(Clone, Copy)]
struct Call {
    kind: ToolKind,
    is_to_rouse: bool,
}

impl Turn {
    pub(super) fn new(allow: BTreeSet<Ability>, longest_answer: usize) -> Self {
        Self {
            allow,
            longest_answer,
            overflow: CancellationToken::new(),
            answer: String::new(),
            answer_is_stale: false,
            calls: VecDeque::new(),
            dollars: None,
        }
    }

    /// Cancelled when the agent has said too much.
    pub(super) fn overflow(&self) -> CancellationToken {
        self.overflow.clone()
    }

    pub(super) fn take_answer(&mut self) -> String {
        mem::take(&mut self.answer)
    }

    pub(super) fn hear(&mut self, update: SessionUpdate) {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => {
                if let ContentBlock::Text(content) = chunk.content {
                    self.add_to_answer(&content.text);
                }
            }
            SessionUpdate::ToolCall(call) => {
                self.answer_is_stale = true;
                let is_to_rouse = names_rouse(call.name.as_ref().unwrap_or(&call.title));
                let kind = call.kind;
                self.calls.truncate(CALLS_REMEMBERED);
                self.calls
                    .push_front((call.tool_call_id, Call { kind, is_to_rouse }));
            }
            SessionUpdate::UsageUpdate(usage) => {
                let cost = usage.cost.filter(|cost| cost.currency == "USD");
                self.dollars = cost.map(|cost| cost.amount).or(self.dollars);
            }
            _ => {}
        }
    }

    fn add_to_answer(&mut self, text: &str) {
        if mem::take(&mut self.answer_is_stale) {
            self.answer.clear();
        }
        match self.answer.len() + text.len() > self.longest_answer {
            true => self.overflow.cancel(),
            false => self.answer.push_str(text),
        }
    }

    /// Never chooses "always", which the agent might keep for its owner's own sessions.
    pub(super) fn decide(
        &mut self,
        request: &RequestPermissionRequest,
    ) -> RequestPermissionOutcome {
        self.answer_is_stale = true;
        let choose = |kind| request.options.iter().find(|option| option.kind == kind);
        let allow = choose(PermissionOptionKind::AllowOnce).filter(|_| self.permits(request));
        match allow.or_else(|| choose(PermissionOptionKind::RejectOnce)) {
            Some(option) => RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(
                option.option_id.clone(),
            )),
            None => RequestPermissionOutcome::Cancelled,
        }
    }

    fn permits(&self, request: &RequestPermissionRequest) -> bool {
        // The request need only hold what has changed since the call was announced.
        let (id, fields) = (&request.tool_call.tool_call_id, &request.tool_call.fields);
        let announced = self.calls.iter().find(|(known, _)| known == id);
        let announced = announced.map(|(_, call)| *call);
        let needed = match fields.kind.or(announced.map(|call| call.kind)) {
            Some(ToolKind::Read | ToolKind::Search) => Ability::Read,
            Some(ToolKind::Edit | ToolKind::Delete | ToolKind::Move) => Ability::Write,
            Some(ToolKind::Execute) => Ability::Shell,
            Some(ToolKind::Fetch) => Ability::Web,
            Some(ToolKind::Other) | None => {
                let label = fields.name.as_ref().or(fields.title.as_ref());
                return label.is_some_and(|label| names_rouse(label))
                    || announced.is_some_and(|call| call.is_to_rouse);
            }
            Some(_) => return false,
        };
        self.allow.contains(&needed)
    }
}

/// The protocol has no field for a call's MCP server, so this goes by how agents label one.
fn names_rouse(label: &str) -> bool {
    let is_tool =
        |name: &str| (name.chars()).all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    let prefixes = [
        format!("mcp__{MCP_SERVER}__"),
        format!("mcp_{MCP_SERVER}_"),
        format!("{MCP_SERVER}/"),
    ];
    (prefixes
        .iter()
        .find_map(|prefix| label.strip_prefix(prefix)))
    .or_else(|| label.strip_suffix(&format!(" ({MCP_SERVER} MCP Server)")))
    .is_some_and(is_tool)
}
