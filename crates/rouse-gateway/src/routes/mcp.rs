//! `POST /mcp`.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CustomRequest, CustomResult, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::StreamableHttpService;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use rouse_server::{Events, Principal, listen};
use url::Url;

use super::{Shared, require_post};
use crate::body::Upload;
use crate::rejection::{Cause, Rejection};
use crate::tools;

/// The gateway as an MCP server.
#[derive(Clone)]
pub struct Server {
    pub(crate) events: Events,
    /// Its requests come through [`serve`], without which it cannot tell of changed types.
    pub(crate) on_http: bool,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let tools = ServerCapabilities::builder().enable_tools().build();
        let capabilities = match self.on_http {
            true => listen::advertise(tools),
            false => Events::advertise(tools),
        };
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("rouse", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        tools::call(&self.events, request, &context)
            .await
            .map(Into::into)
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        context: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        self.events.handle(request, context).await
    }
}

pub(crate) struct Endpoint(StreamableHttpService<Server, NeverSessionManager>);

impl Endpoint {
    pub(crate) fn new(server: Server, public_url: Option<&Url>) -> Self {
        let mut config = rouse_server::http_config();
        // The body is already read, within `limits.mcp_body`.
        config.max_request_body_bytes = usize::MAX;
        if let Some(url) = public_url
            && let (Some(host), Some(port)) = (url.host_str(), url.port_or_known_default())
        {
            config.allowed_hosts.push(host.to_owned());
            config
                .allowed_origins
                .push(format!("{}://{host}:{port}", url.scheme()));
        }
        Self(StreamableHttpService::new(
            move || Ok(server.clone()),
            Arc::default(),
            config,
        ))
    }
}

pub(super) async fn handle(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let outcome = serve(&shared, request).await;
    outcome.unwrap_or_else(|rejection| rejection.respond("mcp"))
}

async fn serve(shared: &Shared, request: Request) -> Result<Response, Rejection> {
    let (mut request, upload) = Upload::split(request);
    let principal = shared.authenticate(&request).await?;
    require_post(&request)?;
    let limit = shared.limits.mcp_body;
    let mut body = shared.buffers.read(upload, limit, "mcp_body").await?;

    request.extensions.insert(Principal::clone(&principal));
    listen::reroute(&mut request, &mut body.bytes);
    let request = Request::from_parts(request, Body::from(std::mem::take(&mut body.bytes)));
    let response = shared.mcp.0.handle(request).await;
    // rmcp answers 403 for these two headers alone, and cannot know which setting allows them.
    if response.status() == StatusCode::FORBIDDEN {
        return Err(Cause::Forbidden.because(
            "the Host or Origin of this request is not allowed: set `public_url` to the address \
             that clients use",
        ));
    }
    Ok(response.into_response())
}
