//! A run's MCP endpoint: Streamable HTTP without sessions, for clients of any revision.

use std::sync::Arc;

use axum::{
    Router,
    body::{Body, HttpBody, to_bytes},
    extract::Request,
    response::{IntoResponse, Response},
    routing::any,
};
use http::{StatusCode, header::WWW_AUTHENTICATE};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
        JsonObject, ListToolsResult, PaginatedRequestParams, ProtocolVersion, ServerCapabilities,
        ServerConfig, Tool,
    },
    service::RequestContext,
    transport::{
        StreamableHttpServerConfig, StreamableHttpService,
        streamable_http_server::session::never::NeverSessionManager,
    },
};
use rouse_protocol::json_limit;
use tokio::{net::TcpListener, sync::Mutex};

use super::{access::RunToolAccess, shorten::shorten};

pub(super) const PATH: &str = "/mcp";

/// Claude Code gives its model only a preview of a result over 50,000 characters, and the path of a
/// file that a run may not read, unless the tool raises that limit. This is the most that it takes.
const WHOLE_RESULTS: (&str, u32) = ("anthropic/maxResultSizeChars", 500_000);

const ASKS: &str =
    "Each call waits for the owner, who sees its arguments and approves or denies it.";

/// Requests of up to this many bytes are served concurrently.
const SMALL: u64 = 128 * 1024;

/// Locked while serving a request with very many JSON values. Each takes so much memory once parsed
/// that only one is served at a time, across all runs.
static MANY_VALUES: Mutex<()> = Mutex::const_new(());

type Service = StreamableHttpService<Handler, NeverSessionManager>;

/// Returns when the attempt has ended.
pub(super) async fn serve(listener: TcpListener, access: Arc<RunToolAccess>) {
    let ended = access.ended.clone();
    let mut config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .enforce_origin_validation();
    config.max_request_body_bytes = max_request(&access);
    let handler = Handler(Arc::clone(&access));
    let service = Service::new(move || Ok(handler.clone()), Arc::default(), config);
    let large = Arc::new(Mutex::new(()));
    let handle = async move |request| respond(&service, &access, &large, request).await;
    let server = axum::serve(listener, Router::new().route(PATH, any(handle)));
    // It never fails: an error in accepting a connection is retried.
    let _ = server.with_graceful_shutdown(ended.cancelled_owned()).await;
}

fn max_request(access: &RunToolAccess) -> usize {
    usize::try_from(access.tools.limits.tool_request).unwrap_or(usize::MAX)
}

async fn respond(
    service: &Service,
    access: &RunToolAccess,
    large: &Mutex<()>,
    request: Request,
) -> Response {
    if !rouse_net::bearer_token(request.headers()).is_some_and(|token| access.admits(token)) {
        let challenge = [(WWW_AUTHENTICATE, "Bearer")];
        let text = "send this run's ROUSE_MCP_TOKEN as the bearer token";
        return (StatusCode::UNAUTHORIZED, challenge, text).into_response();
    }
    let (limit, (head, body)) = (max_request(access), request.into_parts());
    let too_large = |text: String| (StatusCode::PAYLOAD_TOO_LARGE, text).into_response();
    // A large request waits until no other of this run's is in memory.
    let is_small = body.size_hint().upper().is_some_and(|size| size <= SMALL);
    let _turn = match is_small {
        true => None,
        false => Some(large.lock().await),
    };
    let Ok(body) = to_bytes(body, limit).await else {
        return too_large(format!(
            "the request is over `limits.tool_request` ({limit} bytes)"
        ));
    };
    if let Err(fault) = json_limit::check(&body, limit as u64, "`limits.tool_request`") {
        return too_large(format!("the request holds {fault}"));
    }
    let _turn_of_all = match json_limit::count(&body) as u64 > SMALL / 2 {
        true => Some(MANY_VALUES.lock().await),
        false => None,
    };
    let request = Request::from_parts(head, Body::from(body));
    service.handle(request).await.into_response()
}

#[derive(Clone)]
struct Handler(Arc<RunToolAccess>);

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("rouse", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.0.offers.iter().map(|(name, offer)| {
            let mut tool = described(name, offer.tool.clone());
            // A client would refuse a result that is only text.
            if self.0.longest_result.is_some() || self.0.withholds(offer) {
                tool.output_schema = None;
            }
            if self.0.asking(offer).is_some() {
                let own = tool.description.as_deref().unwrap_or_default();
                tool.description = Some(format!("{ASKS} {own}").trim_end().to_owned().into());
            }
            tool
        });
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    /// A refusal is a result too, since only a result is sure to reach the model.
    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = request.arguments.unwrap_or_default();
        let result = match self.0.call(&request.name, arguments, &context.ct).await {
            Ok(result) => {
                let result = for_revision(result, context.protocol_version());
                shorten(result, self.0.longest_result.unwrap_or(usize::MAX))
            }
            Err(reason) => CallToolResult::error(vec![ContentBlock::text(reason)]),
        };
        Ok(result.into())
    }
}

pub fn described(name: &str, mut tool: Tool) -> Tool {
    tool.name = name.to_owned().into();
    // Replace the server's `_meta`, which points to resources and apps that this endpoint lacks.
    let (key, most) = WHOLE_RESULTS;
    tool.meta = Some(JsonObject::from_iter([(key.into(), most.into())]).into());
    // Clients refuse the whole list of tools if one schema has no `type`.
    let schema = Arc::make_mut(&mut tool.input_schema);
    schema.entry("type").or_insert_with(|| "object".into());
    tool
}

/// Converts to text any content that the client's revision of MCP cannot represent.
pub fn for_revision(
    mut result: CallToolResult,
    revision: Option<ProtocolVersion>,
) -> CallToolResult {
    result.meta = None;
    if let (Some(data), true) = (&result.structured_content, result.content.is_empty()) {
        result.content.push(ContentBlock::text(data.to_string()));
    }
    let lacks = |since| revision.as_ref().is_none_or(|revision| *revision < since);
    for block in &mut result.content {
        *block = ContentBlock::text(match &*block {
            ContentBlock::ResourceLink(link) if lacks(ProtocolVersion::V_2025_06_18) => {
                format!("{}: {}", link.name, link.uri)
            }
            ContentBlock::Audio(_) if lacks(ProtocolVersion::V_2025_03_26) => {
                "(audio, which this client's revision of MCP cannot carry)".into()
            }
            _ => continue,
        });
    }
    result
}
