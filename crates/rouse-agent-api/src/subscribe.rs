//! `subscribe_event` and `unsubscribe_event`, and how a request is reported to its agent.

use rmcp::model::{CallToolResult, JsonObject};
use rouse_app::{
    ops::agents::{AgentAccess, DO_NOT_ASK_AGAIN, Proposed, Selection, Unsubscribed},
    store::OwnerCommands,
};
use rouse_host::approvals::{ApprovalRequest, ApprovalState, Proposal};
use serde_json::{Value, json};

use crate::{
    manual,
    tool_result::{ToolError, parse, reply},
};

/// The `_meta` key for the id of a request that `rouse mcp` may ask the owner to approve.
pub(crate) const MAY_ELICIT: &str = "rouse/mayElicit";

pub(crate) async fn call(
    access: &AgentAccess,
    mut arguments: JsonObject,
) -> Result<CallToolResult, ToolError> {
    let Selection { name, .. } = parse(arguments.clone())?;
    let known = manual::arguments_of("subscribe_event");
    if let Some(unknown) = arguments.keys().find(|key| !known.contains(&key.as_str())) {
        let known = known.join(", ");
        return Err(ToolError::new(format!(
            "`{unknown}`: no such argument; there are {known}"
        )));
    }
    // The arguments are a trigger's keys, except that its `event` is called `name`.
    let is_blank = |value: &Value| value.as_str().is_some_and(|text| text.trim().is_empty());
    arguments.retain(|key, value| key != "name" && !(key == "instructions" && is_blank(value)));
    arguments.insert("event".into(), json!(name));

    let request = match access.subscribe(arguments).await? {
        Proposed::Waiting(request) => request,
        Proposed::InForce(same, not_started) => {
            let message = "This subscription is already on, with exactly these terms.";
            let value = subscribed(&same, not_started.as_deref(), message);
            return Ok(reply(Ok(value)));
        }
    };
    let mut result = reply(outcome(&request, &access.commands));
    if access.is_relay() && access.may_elicit() {
        let meta = result.meta.get_or_insert_default();
        meta.insert(MAY_ELICIT.into(), request.id.into());
    }
    Ok(result)
}

pub(crate) async fn unsubscribe(
    access: &AgentAccess,
    arguments: JsonObject,
) -> Result<Value, ToolError> {
    let (trigger, ended) = access.unsubscribe(parse(arguments)?).await?;
    let message = match ended {
        Unsubscribed::Removed => {
            "The trigger is removed, and starts no more runs. To have it back takes a new approval."
        }
        Unsubscribed::Withdrawn => "It was not approved yet, and the request is now withdrawn.",
    };
    Ok(json!({ "status": ended.status(), "message": message, "trigger": trigger }))
}

/// Reports a request's state to the agent that made it.
pub(crate) fn outcome(
    request: &ApprovalRequest,
    commands: &OwnerCommands,
) -> Result<Value, ToolError> {
    let ApprovalRequest { id, proposal, .. } = request;
    match request.state {
        ApprovalState::Pending => {
            let command = commands.spell(&format!("approve {id}"));
            Ok(json!({
                "status": request.state,
                "id": id,
                "command": command,
                "message": format!(
                    "Nothing has changed yet. Ask the user to run `{command}` in their own \
                     terminal: it shows the terms and takes their answer. Never run it yourself. \
                     list_triggers shows the answer; none by `lapsesAt` is a no. {DO_NOT_ASK_AGAIN}"
                ),
                "lapsesAt": request.lapses_at,
                "trigger": proposal.trigger,
                "terms": proposal.terms,
            }))
        }
        ApprovalState::Approved => Ok(subscribed(
            proposal,
            request.not_started.as_deref(),
            "The user approved. The trigger acts on each event from now on, for as long as \
             `rouse up` runs, also after this conversation has ended.",
        )),
        state => Err(ToolError(
            json!({ "status": state, "id": id, "error": refusal(request) }),
        )),
    }
}

pub(crate) fn refusal(request: &ApprovalRequest) -> String {
    let state = request.describe_state();
    format!("The request changed nothing: {state}. {DO_NOT_ASK_AGAIN}")
}

/// The status of a trigger that is approved, but is not yet sure to get the next event.
pub(crate) const STARTING: &str = "starting";

pub(crate) fn starting(cause: &str) -> String {
    format!(
        "The user said yes, but the trigger gets no events yet: {cause}. It starts once `rouse up` \
         has subscribed at its server, and misses what happens before that. Tell the user."
    )
}

fn subscribed(proposal: &Proposal, not_started: Option<&str>, message: &str) -> Value {
    json!({
        "status": not_started.map_or("subscribed", |_| STARTING),
        "message": not_started.map_or(message.into(), starting),
        "trigger": proposal.trigger,
        "terms": proposal.terms,
    })
}
