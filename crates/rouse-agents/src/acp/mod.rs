//! Any agent that speaks the Agent Client Protocol on stdio: one session, and one prompt.
//! The runs of a case share a session, if the agent can resume or load one.
//!
//! Rouse offers the agent no files and no terminal. The agent brings its own tools, and when it
//! asks for permission to use one, the `allow` setting decides.

mod bridge;
mod turn;

use std::{io, process::Stdio, sync::Arc};

use agent_client_protocol::{
    self as acp, Lines,
    schema::ProtocolVersion,
    v1::{
        ConnectionTo,
        schema::{
            ContentBlock, EnvVariable, ErrorCode, HttpHeader, Implementation, InitializeRequest,
            LoadSessionRequest, McpServer, McpServerHttp, McpServerStdio, NewSessionRequest,
            PromptRequest, RequestPermissionRequest, RequestPermissionResponse,
            ResumeSessionRequest, SessionConfigOptionCategory, SessionId, SessionNotification,
            SetSessionConfigOptionRequest, StopReason, TextContent,
        },
    },
};
use futures_util::{SinkExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::process::{ChildStdin, ChildStdout};
use tokio_util::codec::{FramedRead, FramedWrite, LinesCodec, LinesCodecError};

pub use self::bridge::{BRIDGE_COMMAND, bridge_run_tools};
use self::turn::Turn;
use crate::{
    attempt::{MCP_SERVER, ToolAccess},
    cost::Cost,
    model_error,
    outcome::{NoAnswer, RunFailure, Unavailable},
    process::{Start, TOKEN_VARIABLE, URL_VARIABLE, Workspace},
    sandbox::own_program,
};

/// Why a conversation did not get to the end of the turn.
enum ConversationError {
    /// The agent cannot do what the configuration asks.
    Unsupported(String),
    /// The agent cannot resume the case's session.
    Gone,
    BeforePrompt(acp::Error),
    InTurn(acp::Error),
}

pub(crate) async fn run(workspace: &Workspace<'_>) -> Result<String, NoAnswer> {
    let attempt = workspace.attempt;
    let start = Start::agent("acp", workspace.agent_command(&[]), Stdio::piped());
    let mut process = workspace.spawn(start).await?;
    let turn = Turn::new(workspace.settings.allow.clone(), attempt.longest_answer());
    let (overflow, turn) = (turn.overflow(), Arc::new(Mutex::new(turn)));
    let pipes = process.child.stdin.take().zip(process.child.stdout.take());
    let talk = overflow.run_until_cancelled(connect(workspace, pipes, &turn));
    let ended = attempt.within(talk).await;
    let stderr = workspace.quote(&process.end().await);

    let mut turn = turn.lock();
    // The list of tool calls is known to be complete only if the agent ended the turn itself.
    let is_whole = match &ended {
        Ok(Some(Err(ConversationError::InTurn(error)))) => {
            !acp::is_incoming_transport_closed(error)
        }
        ended => matches!(ended, Ok(Some(_))),
    };
    if is_whole && !overflow.is_cancelled() {
        attempt.may_have_acted(turn.has_acted());
    }
    let no_answer = |why: &str| Err(RunFailure::Reported(why.into()).into());
    match ended {
        Err(interruption) => Err(attempt.explain(interruption, stderr)),
        Ok(Some(ended)) if !overflow.is_cancelled() => match ended {
            Ok(StopReason::EndTurn) => Ok(turn.take_answer()),
            Ok(StopReason::MaxTokens) => no_answer("the model ran out of tokens"),
            Ok(StopReason::MaxTurnRequests) => no_answer("it reached its limit on requests"),
            Ok(StopReason::Refusal) => no_answer("the model refused"),
            Ok(_) => no_answer("it cancelled its turn"),
            Err(error) => Err(explain(workspace, error, &stderr)),
        },
        Ok(_) => Err(attempt.too_long()),
    }
}

async fn connect(
    workspace: &Workspace<'_>,
    pipes: Option<(ChildStdin, ChildStdout)>,
    turn: &Arc<Mutex<Turn>>,
) -> Result<StopReason, ConversationError> {
    let (stdin, stdout) =
        pipes.ok_or(ConversationError::BeforePrompt(acp::Error::internal_error()))?;
    let overflow = turn.lock().overflow();
    let bounded = LinesCodec::new_with_max_length(workspace.attempt.longest_message());
    let incoming = FramedRead::new(stdout, bounded).map_err(move |error| {
        if matches!(error, LinesCodecError::MaxLineLengthExceeded) {
            overflow.cancel();
        }
        io::Error::other(error)
    });
    let outgoing = FramedWrite::new(stdin, LinesCodec::new());
    let outgoing = SinkExt::<String>::sink_map_err(outgoing, io::Error::other);

    let (listener, approver) = (Arc::clone(turn), Arc::clone(turn));
    let meter = Arc::clone(&workspace.attempt.meter);
    let mut prompted = false;
    let ended = (acp::Client.v1())
        .on_receive_notification(
            async move |notification: SessionNotification, _| {
                let mut turn = listener.lock();
                turn.handle_update(notification.update);
                if let Some(dollars) = turn.dollars.take() {
                    meter.report_total(Cost::of(dollars));
                }
                Ok(())
            },
            acp::on_receive_notification!(),
        )
        .on_receive_request(
            async move |request: RequestPermissionRequest, responder, _| {
                let outcome = approver.lock().decide(&request);
                responder.respond(RequestPermissionResponse::new(outcome))
            },
            acp::on_receive_request!(),
        )
        .connect_with(Lines::new(outgoing, incoming), async |agent| {
            let session = match open_session(workspace, &agent).await? {
                Ok(session) => session,
                Err(why) => return Ok(Err(why)),
            };
            // Loading a session replays its earlier turns, which are no part of this one.
            turn.lock().begin();
            workspace.attempt.keep_id(&session.0);
            prompted = true;
            workspace.attempt.may_have_acted(true);
            let prompt = ContentBlock::Text(TextContent::new(&workspace.attempt.job.prompt));
            let request = PromptRequest::new(session, vec![prompt]);
            let reply = agent.send_request(request).block_task().await?;
            Ok(Ok(reply.stop_reason))
        })
        .await;
    ended.map_err(match prompted {
        true => ConversationError::InTurn,
        false => ConversationError::BeforePrompt,
    })?
}

/// Resumes the case's session, or else opens a new one. The inner error is what the agent lacks.
async fn open_session(
    workspace: &Workspace<'_>,
    agent: &ConnectionTo<acp::Agent>,
) -> acp::Result<Result<SessionId, ConversationError>> {
    let hello = InitializeRequest::new(ProtocolVersion::V1)
        .client_info(Implementation::new("rouse", env!("CARGO_PKG_VERSION")));
    let hello = agent.send_request(hello).block_task().await?;
    let can = hello.agent_capabilities;
    let takes_http = can.mcp_capabilities.http;
    let tools = workspace.attempt.job.tools.as_ref();
    let servers = Vec::from_iter(tools.map(|access| mcp_server(access, takes_http)));
    let workdir = &workspace.workdir;
    let (session_id, options) = match workspace.attempt.resumed_id() {
        None => {
            let request = NewSessionRequest::new(workdir).mcp_servers(servers);
            let session = agent.send_request(request).block_task().await?;
            (session.session_id, session.config_options)
        }
        Some(id) => {
            let id = SessionId::new(id.to_owned());
            let options = if can.session_capabilities.resume.is_some() {
                let request = ResumeSessionRequest::new(id.clone(), workdir).mcp_servers(servers);
                let session = agent.send_request(request).block_task().await;
                session.map(|it| it.config_options)
            } else if can.load_session {
                let request = LoadSessionRequest::new(id.clone(), workdir).mcp_servers(servers);
                let session = agent.send_request(request).block_task().await;
                session.map(|it| it.config_options)
            } else {
                return Ok(Err(ConversationError::Gone));
            };
            // ACP has no error for an unknown session. Any other cause stops a new one too.
            match options {
                Ok(options) => (id, options),
                Err(_) => return Ok(Err(ConversationError::Gone)),
            }
        }
    };
    if let Some(model) = &workspace.settings.model {
        let mut options = options.iter().flatten();
        let Some(option) = options.find(|o| o.category == Some(SessionConfigOptionCategory::Model))
        else {
            let setting = workspace.attempt.setting("model");
            return Ok(Err(ConversationError::Unsupported(format!(
                "it offers no choice of model, so move {setting} to `args`"
            ))));
        };
        let (session_id, option_id) = (session_id.clone(), option.id.clone());
        let choice = SetSessionConfigOptionRequest::new(session_id, option_id, model.as_str());
        agent.send_request(choice).block_task().await?;
    }
    Ok(Ok(session_id))
}

fn mcp_server(access: &ToolAccess, takes_http: bool) -> McpServer {
    if takes_http {
        let bearer = HttpHeader::new("Authorization", format!("Bearer {}", access.token));
        return McpServer::Http(McpServerHttp::new(MCP_SERVER, &access.url).headers(vec![bearer]));
    }
    let bridge = McpServerStdio::new(MCP_SERVER, own_program().unwrap_or_else(|_| "rouse".into()));
    McpServer::Stdio(bridge.args(vec![BRIDGE_COMMAND.into()]).env(vec![
        EnvVariable::new(URL_VARIABLE, &access.url),
        EnvVariable::new(TOKEN_VARIABLE, &access.token),
    ]))
}

fn explain(workspace: &Workspace<'_>, error: ConversationError, stderr: &str) -> NoAnswer {
    let (error, prompted) = match error {
        ConversationError::Unsupported(why) => return Unavailable::CannotStart(why).into(),
        ConversationError::Gone => return RunFailure::ConversationGone.into(),
        ConversationError::BeforePrompt(error) => (error, false),
        ConversationError::InTurn(error) => (error, true),
    };
    // The SDKs turn what a handler throws into "Internal error", with the text in the data.
    let data = error.data.as_ref();
    let details = data.and_then(|data| data["details"].as_str().or(data.as_str()));
    let message = details.unwrap_or(&error.message);
    let said = match acp::is_incoming_transport_closed(&error) {
        true => format!("it closed its output. {stderr}").trim_end().into(),
        false => workspace.quote(message),
    };
    let status = match i32::from(error.code).into() {
        ErrorCode::AuthRequired => Some(401),
        // Some agents pass the model's HTTP status on as the code.
        code => i32::from(code).try_into().ok(),
    };
    match model_error::classify(status, message, said) {
        // The agent has not seen the event, so any other event would fail too.
        NoAnswer::Failed(RunFailure::Reported(said)) if !prompted => {
            Unavailable::CannotStart(format!("it opened no ACP session: {said}")).into()
        }
        NoAnswer::Refused(cause) if !prompted => cause.into(),
        other => other,
    }
}
