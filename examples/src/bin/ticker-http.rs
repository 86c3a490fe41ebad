//! Events on HTTP, with the log on disk: `ticker-http 127.0.0.1:8000 ticker.db`.

use std::sync::Arc;

use axum::{Extension, Router};
use rmcp::transport::streamable_http_server::StreamableHttpService;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rouse_examples::Ticker;
use rouse_server::{Log, Principal, http_config};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, address, file] = Vec::from_iter(std::env::args())
        .try_into()
        .map_err(|_| "usage: ticker-http ADDRESS FILE")?;
    let ticker = Ticker::start(Log::sqlite(file)).await?;

    let sessions = Arc::new(NeverSessionManager::default());
    let mcp = StreamableHttpService::new(move || Ok(ticker.clone()), sessions, http_config());
    // Webhooks need to know who is asking. Here everyone is one caller; on a real server, your
    // authentication layer inserts each request's own.
    let caller = Extension(Principal::new("everyone").subscribe(["*"]));
    let app = Router::new().route_service("/mcp", mcp).layer(caller);

    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("http://{}/mcp", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
