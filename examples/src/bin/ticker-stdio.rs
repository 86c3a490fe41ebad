//! Events on stdio, with the log in memory. The process that starts it may use every mode.

use rmcp::ServiceExt;
use rouse_examples::Ticker;
use rouse_server::Log;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let ticker = Ticker::start(Log::memory()).await?;
    ticker
        .serve(rmcp::transport::stdio())
        .await?
        .waiting()
        .await?;
    Ok(())
}
