//! A run's call to a tool in `ask`. The run waits a short while for the verdict, and no longer.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use metrics::counter;
use rouse_config::ByteSize;
use rouse_connect::CallToolResult;
use rouse_protocol::JsonObject;
use rouse_store::{Result, Tx};
use serde_json::json;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{CallState, NewCall, OfferedTool, access::RunToolAccess, call_log};
use crate::{
    cases::{
        self,
        calls::{self, CallRequest, ExactCall, NewRequest},
    },
    clock::Millis,
    limits::Limits,
    retry::retry_forever,
    triggers::{Agreement, registry},
};

const WAITS: &str = "\
This call waits for the owner's approval, and has not been made. Do not call it again, and do not \
look for another way to do the same. End your turn now, and say what you have asked for. Once the \
owner has decided, Rouse makes the call if it was approved, and wakes you with the outcome.";

/// The terms and the case of a run that may ask for calls.
#[derive(Clone)]
pub(crate) struct Asking {
    pub(crate) agreement: Arc<Agreement>,
    pub(crate) case_id: String,
}

impl RunToolAccess {
    /// `None` unless calls to this tool wait for the owner.
    pub(super) fn asking(&self, offer: &OfferedTool) -> Option<&Asking> {
        let asking = self.tools.asking.as_ref()?;
        let mut patterns = asking.agreement.terms.ask.iter();
        (patterns.any(|it| it.matches(&offer.server, &offer.tool.name))).then_some(asking)
    }

    /// Asks the owner for a call. The error is for the agent to read.
    pub(super) async fn ask(
        &self,
        asking: &Asking,
        offer: &OfferedTool,
        entry: NewCall,
        arguments: JsonObject,
        given_up: &CancellationToken,
    ) -> Result<CallToolResult, String> {
        let call = ExactCall {
            server: offer.server.clone(),
            fingerprint: self.fingerprints.get(&offer.server).cloned(),
            tool: offer.tool.name.to_string(),
            arguments,
        };
        let (owned, run_id, limits) = (
            asking.clone(),
            self.run_id.clone(),
            self.tools.limits.clone(),
        );
        let asked = self.tools.db.write(move |tx, now| {
            let new = NewRequest {
                agreement: &owned.agreement,
                case_id: &owned.case_id,
                run_id: &run_id,
                call: &call,
            };
            record(tx, now, &new, entry, &limits)
        });
        let id = asked.await.map_err(|error| {
            tracing::error!(run = %self.run_id, "cannot store a request for a call: {error}");
            "Rouse cannot store this call, so it was not made; try again".to_owned()
        })??;
        let settled = tokio::select! {
            biased;
            () = self.ended.cancelled() => false,
            () = given_up.cancelled() => false,
            settled = self.wait_for(&asking.agreement.name, &id) => settled,
        };
        // If this fails, the inbox tells the agent instead.
        let taken = match settled {
            true => self
                .tools
                .db
                .store
                .write(move |tx| calls::take(tx, &id))
                .await
                .ok(),
            false => None,
        };
        taken.map_or(Err(WAITS.into()), CallRequest::into_result)
    }

    /// Returns false if the request is not settled in time. A call that is being made is waited for.
    async fn wait_for(&self, trigger: &str, id: &str) -> bool {
        let (store, mut deadline) = (&self.tools.db.store, Instant::now());
        if !self.is_unattended.load(Relaxed) {
            deadline += self.tools.limits.ask_wait;
        }
        let mut changes = store.changes();
        loop {
            let read = || {
                let trigger = trigger.to_owned();
                store.read(move |tx| calls::untold(tx, &trigger))
            };
            let mut untold = retry_forever("read a request", read).await.into_iter();
            let Some(request) = untold.find(|it| it.id == id && !it.is_settled) else {
                return true;
            };
            if !request.is_calling && Instant::now() >= deadline {
                self.is_unattended.store(true, Relaxed);
                return false;
            }
            tokio::select! {
                Ok(()) = changes.changed() => {}
                () = sleep_until(deadline), if !request.is_calling => {}
                else => return false,
            }
        }
    }
}

/// Logs the call, and gives the id of its request or else the reason why it gets none.
fn record(
    tx: &Tx<'_>,
    now: Millis,
    new: &NewRequest<'_>,
    mut entry: NewCall,
    limits: &Limits,
) -> Result<Result<String, String>> {
    if let Some(id) = calls::earlier(tx, new)? {
        return Ok(Ok(id));
    }
    let refusal = refusal(tx, new, limits)?;
    entry.refusal.clone_from(&refusal);
    let position = call_log::start(tx, now, new.run_id, entry, CallState::Waiting)?;
    match refusal {
        Some(refusal) => Ok(Err(refusal)),
        None => {
            counter!("rouse_calls_asked_total").increment(1);
            calls::ask(tx, now, new, position, limits.ask_timeout).map(Ok)
        }
    }
}

fn refusal(tx: &Tx<'_>, new: &NewRequest<'_>, limits: &Limits) -> Result<Option<String>> {
    let Agreement { id, name, .. } = new.agreement;
    let is_current =
        registry::status(tx, name)?.is_some_and(|it| !it.removed && it.agreement_id == *id);
    let cause = if !is_current || cases::require_open(tx, new.case_id)?.is_err() {
        "the trigger has changed or the case has been closed since this run began".into()
    } else if json!(new.call.arguments).to_string().len() as u64 > limits.ask_size {
        let limit = ByteSize::new(limits.ask_size);
        format!(
            "the owner has to read the arguments, and they are over `limits.ask_size` ({limit})"
        )
    } else if calls::untold(tx, name)?.len() as u64 >= limits.pending_approvals {
        let limit = limits.pending_approvals;
        format!("{limit} calls of this trigger wait already, which is `limits.pending_approvals`")
    } else {
        return Ok(None);
    };
    Ok(Some(format!("the call was not made: {cause}")))
}
