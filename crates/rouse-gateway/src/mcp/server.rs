//! The MCP methods that the gateway answers.

use http::request::Parts;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CustomRequest, CustomResult, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use rouse_auth::AccessToken;
use rouse_server::Events;
use rouse_server::internal::listen;

use super::front::Forwarding;
use super::tools;

/// The gateway as an MCP server.
#[derive(Clone)]
pub struct McpServer {
    pub(crate) events: Events,
    /// Whether requests come through `/mcp`. Only then can it announce changed event types.
    pub(crate) on_http: bool,
}

impl McpServer {
    pub(crate) fn in_process(events: Events) -> Self {
        let on_http = false;
        Self { events, on_http }
    }
}

impl ServerHandler for McpServer {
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
        let result = tools::call(&self.events, request, &context).await?;
        Ok(result.into())
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        mut context: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        let http = context.extensions.get::<Parts>();
        if let Some(forwarding) = http.and_then(|http| http.extensions.get::<Forwarding>()) {
            let answer =
                (forwarding.front).answer(forwarding, request.params, &self.events, &context);
            return Box::pin(answer).await.map(CustomResult);
        }
        let Some(token) = http.and_then(|http| http.extensions.get::<AccessToken>().cloned())
        else {
            return self.events.handle(request, context).await;
        };
        // When the token expires, the stream closes without `terminated`, so that the client
        // reconnects with a new token and continues from its cursor.
        context.ct = context.ct.child_token();
        let close = context.ct.clone();
        let mut answer = std::pin::pin!(self.events.handle(request, context));
        tokio::select! {
            answer = &mut answer => return answer,
            () = token.expired() => close.cancel(),
        }
        answer.await
    }
}
