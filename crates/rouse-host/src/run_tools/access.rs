//! What one run may call. Each call is checked, then logged, and only then made.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use metrics::counter;
use rmcp::model::ContentBlock;
use rouse_connect::{CallToolResult, Redactor, is_read_only, redact, text_of};
use rouse_protocol::JsonObject;
use rouse_text::truncate_bytes;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{CallState, NewCall, OfferedTool, OfferedTools, RunTools};

// How many bytes of each part of a call the log keeps.
const LOGGED_NAME: usize = 200;
const LOGGED_ARGUMENTS: usize = 4096;
const LOGGED_ERROR: usize = 1000;

/// One attempt's tools, its credential and its count of calls.
pub(super) struct RunToolAccess {
    pub(super) tools: RunTools,
    pub(super) offers: OfferedTools,
    pub(super) longest_result: Option<usize>,
    pub(super) ended: CancellationToken,
    pub(super) run_id: String,
    token_digest: String,
    redactor: Redactor,
    /// Each server's fingerprint when its tools were listed.
    pub(super) fingerprints: BTreeMap<String, String>,
    calls: AtomicU64,
    /// Whether the owner has let a call wait in vain. Later calls then do not wait at all.
    pub(super) is_unattended: AtomicBool,
}

impl RunToolAccess {
    pub(super) fn new(
        tools: RunTools,
        run_id: &str,
        offers: OfferedTools,
        longest_result: Option<usize>,
        token: &str,
    ) -> Self {
        let mut redactor = tools.pool.redactor();
        redactor.add(token);
        Self {
            fingerprints: tools.pool.fingerprints(),
            tools,
            offers,
            longest_result,
            ended: CancellationToken::new(),
            run_id: run_id.into(),
            token_digest: rouse_ids::short_hash(token),
            redactor,
            calls: AtomicU64::new(0),
            is_unattended: AtomicBool::new(false),
        }
    }

    /// Checks a bearer token. It compares digests, so that its timing reveals nothing of the token.
    pub(super) fn admits(&self, token: &str) -> bool {
        !self.ended.is_cancelled() && rouse_ids::short_hash(token) == self.token_digest
    }

    /// Whether calls to this tool are only logged.
    pub(super) fn withholds(&self, offer: &OfferedTool) -> bool {
        !self.tools.makes_writes && (!is_read_only(&offer.tool) || self.asking(offer).is_some())
    }

    /// Checks, logs and makes one call. The error is for the agent to read.
    pub(super) async fn call(
        &self,
        name: &str,
        arguments: JsonObject,
        given_up: &CancellationToken,
    ) -> Result<CallToolResult, String> {
        // A call with a secret is refused, since redacting it would change what the call writes.
        let has_secret = serde_json::to_string(&arguments).is_ok_and(|it| redact(&it) != it);
        let earlier = self.calls.fetch_add(1, Relaxed);
        let limit = self.tools.limits.tool_calls;
        let offer = self.offers.get(name);
        let allowed = match offer {
            _ if earlier >= limit => Err(format!(
                "this run has made all {limit} tool calls that `limits.tool_calls` allows"
            )),
            Some(offer) if self.is_replaced(&offer.server) => {
                Err("another server has taken this one's name since the run began".to_owned())
            }
            Some(_) if has_secret => Err(
                "the arguments hold one of the owner's secrets, so the call was not made".into(),
            ),
            Some(offer) => Ok(offer),
            None => Err("this run has no such tool; its trigger's `tools` decide".to_owned()),
        };
        let tool = offer.map_or_else(|| name.to_owned(), OfferedTool::path);
        let tool = truncate_bytes(self.redactor.text(&tool), LOGGED_NAME);
        let entry = |writes: bool, refusal| NewCall {
            tool: tool.clone(),
            arguments: self.loggable(&arguments),
            written: writes.then(|| arguments.clone().into()),
            refusal,
        };
        let offer = match allowed {
            Ok(offer) => offer,
            Err(refusal) => {
                counter!("rouse_tool_calls_total", "reason" => CallState::Refused.as_str())
                    .increment(1);
                // The limit bounds the log too, which shows the first call beyond it and no other.
                if earlier <= limit {
                    tracing::warn!(run = %self.run_id, ?tool, "tool call refused: {refusal}");
                    self.log(entry(false, Some(refusal.clone()))).await?;
                }
                return Err(refusal);
            }
        };
        if self.withholds(offer) {
            let refusal = match self.asking(offer) {
                Some(_) => "not made, as this is a test; it would wait for your approval",
                None => "not made, as this is a test",
            };
            let writes = !is_read_only(&offer.tool);
            self.log(entry(writes, Some(refusal.into()))).await?;
            let text = "This run is a test, so the call was noted and not made. Go on as if it had worked.";
            return Ok(CallToolResult::success(vec![ContentBlock::text(text)]));
        }
        if let Some(asking) = self.asking(offer) {
            let entry = entry(false, None);
            return self.ask(asking, offer, entry, arguments, given_up).await;
        }
        let position = self.log(entry(!is_read_only(&offer.tool), None)).await?;

        let outcome = tokio::select! {
            // Cancellation comes first: whoever closed the endpoint may have already read the log.
            biased;
            () = self.ended.cancelled() => None,
            () = given_up.cancelled() => None,
            outcome = self.tools.pool.call(&offer.server, &offer.tool, arguments) => {
                Some(outcome.map_err(|error| error.to_string()))
            }
        };
        let (state, error) = match &outcome {
            Some(Ok(result)) if result.is_error != Some(true) => (CallState::Succeeded, None),
            Some(Ok(result)) => (CallState::Failed, Some(text_of(result))),
            Some(Err(error)) => (CallState::Failed, Some(error.clone())),
            None => (CallState::Cancelled, None),
        };
        counter!("rouse_tool_calls_total", "reason" => state.as_str()).increment(1);
        tracing::info!(run = %self.run_id, ?tool, "tool call {}", state.as_str());
        let error = error.map(|error| truncate_bytes(self.redactor.text(&error), LOGGED_ERROR));
        let finish = (self.tools.db).finish_call(&self.run_id, position, state, error);
        if let Err(error) = finish.await {
            tracing::error!(run = %self.run_id, "cannot log how a tool call ended: {error}");
        }
        outcome.unwrap_or_else(|| Err("the call was cancelled".into()))
    }

    fn is_replaced(&self, server: &str) -> bool {
        let config = self.tools.pool.config(server);
        let now = config.map(|config| config.fingerprint());
        now.is_some() && now.as_ref() != self.fingerprints.get(server)
    }

    async fn log(&self, call: NewCall) -> Result<i64, String> {
        let logged = self.tools.db.start_call(&self.run_id, call).await;
        logged.map_err(|error| {
            tracing::error!(run = %self.run_id, "cannot log a tool call, so it is not made: {error}");
            "Rouse cannot log this call, so it was not made; try again".into()
        })
    }

    fn loggable(&self, arguments: &JsonObject) -> Value {
        let arguments = self.redactor.json(&arguments.clone().into());
        match arguments.to_string() {
            text if text.len() > LOGGED_ARGUMENTS => truncate_bytes(text, LOGGED_ARGUMENTS).into(),
            _ => arguments,
        }
    }
}
