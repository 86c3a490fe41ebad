//! What faces clients and other servers: the built-in issuer, certificates by ACME, `[front]`, the
//! MCP Registry and HTTP+SSE. The SDKs' sign-ins are among the browser tests, in `console/`.

mod acme;
pub(crate) mod app;
mod consent;
mod everything;
mod front;
mod grants;
mod registry;
mod sse;

use axum::Router;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};

pub(crate) use self::app::ask_to_sign_in;
use crate::harness::*;

/// Serves `routes` on loopback until the test ends, and gives their origin.
async fn serve(routes: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    origin
}

/// The lines of JSON that a command prints. `words` has a space between each two arguments.
async fn listed(site: &Site, words: &str) -> Vec<Value> {
    let printed = site.run(words.split(' ').chain(["--json"])).await.success();
    printed.lines().map(|line| line.parse().unwrap()).collect()
}

/// What `rouse doctor` says of `subject`, as "verdict: detail".
async fn diagnosis(site: &Site, subject: &str) -> String {
    let printed = site.run(["doctor", "--json"]).await.stdout;
    let mut findings = printed.lines().map(|line| line.parse::<Value>().unwrap());
    let found = findings
        .find(|it| it["subject"] == subject)
        .expect(&printed);
    let [verdict, detail] = ["verdict", "detail"].map(|key| found[key].as_str().unwrap());
    format!("{verdict}: {detail}")
}

async fn until_it_listens(port: &Port) {
    let listens = async || TcpStream::connect(port.address()).await.is_ok();
    wait_until("a server to listen", listens).await;
}

/// Starts `server-everything` on `transport`, which is `streamableHttp` or `sse`.
async fn everything_on(peers: &Peers, port: &Port, transport: &str) -> Process {
    let mut command = peers.node("everything-http.js");
    command
        .arg(transport)
        .env("PORT", port.address().port().to_string());
    let process = Process::spawn(command);
    until_it_listens(port).await;
    process
}

#[track_caller]
fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "no {part:?} in {text}");
}
