//! The table of the gateway's HTTP routes.

use std::sync::Arc;

use axum::Router;
use axum::routing::{any, get};
use rouse_auth::Authenticator;
use rouse_auth::oauth::METADATA_PATH;
use rouse_server::internal::stateless::StandaloneSender;

use crate::ingest::{self, Pipeline};
use crate::mcp::endpoint::Endpoint;
use crate::mcp::route::McpRoute;
use crate::mcp::{self, Front, McpServer, OpenStreams};
use crate::sources;
use crate::sources::publish::route::PublishRoute;

pub(crate) fn router(
    pipeline: &Arc<Pipeline>,
    auth: &Arc<Authenticator>,
    streams: &Arc<OpenStreams>,
    front: &Arc<Front>,
    fetcher: &Arc<StandaloneSender>,
) -> Router {
    let buffers = Arc::clone(&pipeline.buffers);
    let sign_in = mcp::sign_in::router(
        Arc::clone(auth),
        Arc::clone(&buffers),
        &pipeline.limits,
        Arc::clone(fetcher),
    );
    let keys = get(mcp::front::handle_keys).with_state(Arc::clone(front));
    let public_url = pipeline.public_url.as_ref();
    let server = McpServer {
        events: pipeline.events.clone(),
        on_http: true,
    };
    let mcp = Arc::new(McpRoute {
        endpoint: Endpoint::sharing(buffers, server, public_url, &pipeline.limits),
        auth: Arc::clone(auth),
        rollout: pipeline.rollout.clone(),
        streams: Arc::clone(streams),
        front: Arc::clone(front),
    });
    let publish = Arc::new(PublishRoute::new(Arc::clone(pipeline), Arc::clone(auth)));
    let publish = any(sources::publish::route::handle).with_state(publish);
    let ingest = any(ingest::route::handle).with_state(Arc::clone(pipeline));
    let secret_url = any(mcp::route::handle_secret_url).with_state(Arc::clone(&mcp));
    let metadata = get(mcp::metadata::handle).with_state(Arc::clone(auth));
    let routes = [
        ("/mcp", any(mcp::route::handle).with_state(mcp)),
        ("/mcp/{secret}", secret_url),
        ("/publish", publish),
        ("/ingest/{source}", ingest),
        (METADATA_PATH, metadata.clone()),
        (mcp::front::KEYS_PATH, keys),
    ];
    let mut router = sign_in.route(&format!("{METADATA_PATH}/{{*path}}"), metadata);
    // Providers follow no redirect, so a pasted URL works with or without its last slash.
    for (path, handler) in routes {
        router = (router.route(&format!("{path}/"), handler.clone())).route(path, handler);
    }
    router
}
