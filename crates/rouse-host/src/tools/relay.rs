//! `rouse mcp`: the same tools on stdio, relayed to `/agent`.

use std::{path::PathBuf, time::Duration};

use rmcp::{
    ErrorData, RoleClient, RoleServer, ServerHandler, ServiceError, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ListToolsResult,
        PaginatedRequestParams, ProtocolVersion, ServerConfig,
    },
    service::{
        ClientLifecycleMode, RequestContext, RunningService, ServerInitializeError,
        serve_client_with_lifecycle,
    },
    transport::{
        StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};

use super::{
    Failure, MAY_ELICIT, OwnerCommands, elicitation::Elicitations, manual, pass::Pass, reply,
};
use crate::{consent::Consent, outbound::client_for};

/// How long a `rouse up` that is still starting gets to answer.
const PATIENCE: Duration = Duration::from_secs(30);

/// Looks for `rouse up` at each request, so either of the two may start or restart first.
pub struct Relay {
    data_dir: PathBuf,
    commands: OwnerCommands,
    elicitations: Elicitations,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot speak MCP on stdin and stdout: {0}")]
pub struct RelayError(String);

impl Relay {
    pub fn new(data_dir: PathBuf, consent: Consent, commands: OwnerCommands) -> Self {
        Self {
            data_dir,
            elicitations: Elicitations::new(consent, commands.clone()),
            commands,
        }
    }

    /// Returns when the client has gone.
    pub async fn serve_stdio(self) -> Result<(), RelayError> {
        let failed = |error: &dyn std::error::Error| RelayError(error.to_string());
        match self.serve(rmcp::transport::stdio()).await {
            Ok(service) => service.waiting().await.map(drop).map_err(|e| failed(&e)),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(failed(&error)),
        }
    }

    async fn connect(&self) -> Option<RunningService<RoleClient, ()>> {
        let Pass { url, secret } = Pass::read(&self.data_dir).ok()?;
        let http = client_for(&url.parse().ok()?).no_proxy();
        let transport = StreamableHttpClientTransport::with_client(
            http.build().ok()?,
            StreamableHttpClientTransportConfig::with_uri(url).auth_header(secret),
        );
        let lifecycle = ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        };
        let handshake = serve_client_with_lifecycle((), transport, lifecycle);
        tokio::time::timeout(PATIENCE, handshake).await.ok()?.ok()
    }

    async fn forward(&self, request: CallToolRequestParams) -> Result<CallToolResult, ErrorData> {
        let Some(up) = self.connect().await else {
            return Ok(reply(Err(Failure::new(format!(
                "Rouse is not running, so nothing was done, and no trigger gets its events. Tell \
                 the user to start it with `{}` and to leave it running; then call this again. \
                 (It was looked for in the data folder {}.)",
                self.commands.spell("up"),
                self.data_dir.display(),
            )))));
        };
        // The rest of the request belongs to the conversation with our own client.
        let mut call = CallToolRequestParams::new(request.name);
        call.arguments = request.arguments;
        match up.call_tool(call).await {
            Ok(result) => Ok(result),
            Err(ServiceError::McpError(error)) => Err(error),
            Err(error) => Ok(reply(Err(Failure::new(format!(
                "`rouse up` did not complete the call ({error}). See with list_triggers whether \
                 it took effect."
            ))))),
        }
    }
}

impl ServerHandler for Relay {
    fn get_info(&self) -> ServerConfig {
        manual::server_info()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        // Clients list once, so they get the tools even if a call could only say what to start.
        let current = async { self.connect().await?.list_all_tools().await.ok() };
        let tools = current.await.unwrap_or_else(manual::tools);
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if request.request_state.is_some() {
            return Ok(reply(self.elicitations.resume(request).await).into());
        }
        let Some(result) = context.ct.run_until_cancelled(self.forward(request)).await else {
            return Err(ErrorData::internal_error("the call was cancelled", None));
        };
        let mut result = result?;
        let waiting = (result.meta.as_mut()).and_then(|meta| meta.remove(MAY_ELICIT));
        match waiting.as_ref().and_then(|id| id.as_str()) {
            Some(id) if Elicitations::is_offered(&context) => {
                let asked = self.elicitations.ask(id, &context).await;
                Ok(asked.unwrap_or_else(|failure| reply(Err(failure)).into()))
            }
            _ => Ok(result.into()),
        }
    }
}
