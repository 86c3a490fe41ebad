//! Collects an ACP agent's answer, and decides its permission requests. No I/O.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
};

use agent_client_protocol::v1::schema::{
    ContentBlock, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    SelectedPermissionOutcome, SessionUpdate, ToolCallId, ToolKind,
};
use tokio_util::sync::CancellationToken;

use crate::{attempt::MCP_SERVER, process::Ability};

/// Only recent calls are kept: an agent asks for permission soon after it announces a call.
const CALLS_REMEMBERED: usize = 256;

/// The state of one prompt: the answer so far, and the tool calls that the agent has reported.
#[derive(Default)]
pub(super) struct Turn {
    allow: BTreeSet<Ability>,
    longest_answer: usize,
    overflow: CancellationToken,
    answer: String,
    /// Whether a tool call followed `answer`. If so, that text was commentary, not the answer.
    answer_is_stale: bool,
    calls: VecDeque<(ToolCallId, Call)>,
    /// The calls that may change something, except those that Rouse refused.
    changes: Vec<ToolCallId>,
    /// False while the agent may still be replaying a session that it loads.
    has_begun: bool,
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
            ..Self::default()
        }
    }

    /// Cancelled when the agent's output exceeds its limit.
    pub(super) fn overflow(&self) -> CancellationToken {
        self.overflow.clone()
    }

    pub(super) fn begin(&mut self) {
        self.has_begun = true;
    }

    pub(super) fn has_acted(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Records a call that may change something. Rouse logs calls to the trigger's tools elsewhere.
    fn record_change(&mut self, id: &ToolCallId, call: Call) {
        let may_write = match call.kind {
            ToolKind::Read | ToolKind::Search | ToolKind::Fetch | ToolKind::Think => false,
            ToolKind::Other => !call.is_to_rouse,
            _ => true,
        };
        if may_write && self.changes.len() < CALLS_REMEMBERED {
            self.changes.push(id.clone());
        }
    }

    pub(super) fn take_answer(&mut self) -> String {
        mem::take(&mut self.answer)
    }

    pub(super) fn handle_update(&mut self, update: SessionUpdate) {
        match update {
            _ if !self.has_begun => {}
            SessionUpdate::AgentMessageChunk(chunk) => {
                if let ContentBlock::Text(content) = chunk.content {
                    self.add_to_answer(&content.text);
                }
            }
            SessionUpdate::ToolCall(call) => {
                self.answer_is_stale = true;
                let is_to_rouse = is_rouse_tool(call.name.as_ref().unwrap_or(&call.title));
                let (id, kind) = (call.tool_call_id, call.kind);
                let call = Call { kind, is_to_rouse };
                self.record_change(&id, call);
                self.calls.truncate(CALLS_REMEMBERED);
                self.calls.push_front((id, call));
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

    /// Never chooses "always allow", which the agent might also apply to the owner's own sessions.
    pub(super) fn decide(
        &mut self,
        request: &RequestPermissionRequest,
    ) -> RequestPermissionOutcome {
        self.answer_is_stale = true;
        let choose = |kind| request.options.iter().find(|option| option.kind == kind);
        let (id, call) = (&request.tool_call.tool_call_id, self.call_in(request));
        let allow = choose(PermissionOptionKind::AllowOnce).filter(|_| self.permits(call));
        match allow {
            Some(_) => self.record_change(id, call),
            None => self.changes.retain(|it| it != id),
        }
        match allow.or_else(|| choose(PermissionOptionKind::RejectOnce)) {
            Some(option) => RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(
                option.option_id.clone(),
            )),
            None => RequestPermissionOutcome::Cancelled,
        }
    }

    /// Merges a request with the announced call, since a request may hold only changed fields.
    fn call_in(&self, request: &RequestPermissionRequest) -> Call {
        let (id, fields) = (&request.tool_call.tool_call_id, &request.tool_call.fields);
        let announced = self.calls.iter().find(|(known, _)| known == id);
        let announced = announced.map(|(_, call)| *call);
        let label = fields.name.as_ref().or(fields.title.as_ref());
        Call {
            kind: (fields.kind.or(announced.map(|call| call.kind))).unwrap_or(ToolKind::Other),
            is_to_rouse: label.is_some_and(|label| is_rouse_tool(label))
                || announced.is_some_and(|call| call.is_to_rouse),
        }
    }

    fn permits(&self, call: Call) -> bool {
        let needed = match call.kind {
            ToolKind::Read | ToolKind::Search => Ability::Read,
            ToolKind::Edit | ToolKind::Delete | ToolKind::Move => Ability::Write,
            ToolKind::Execute => Ability::Shell,
            ToolKind::Fetch => Ability::Web,
            ToolKind::Other => return call.is_to_rouse,
            _ => return false,
        };
        self.allow.contains(&needed)
    }
}

/// Whether a call's label names Rouse's MCP server. ACP has no field for a call's server.
fn is_rouse_tool(label: &str) -> bool {
    let is_tool =
        |name: &str| (name.chars()).all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    let prefixes = [
        format!("mcp__{MCP_SERVER}__"),
        format!("mcp_{MCP_SERVER}_"),
        format!("{MCP_SERVER}/"),
    ];
    let tool = prefixes.iter().find_map(|it| label.strip_prefix(it));
    tool.or_else(|| label.strip_suffix(&format!(" ({MCP_SERVER} MCP Server)")))
        .is_some_and(is_tool)
}
