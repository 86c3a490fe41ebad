//! Wakes Codex. No hook of Codex can start a turn, so the hook leaves a process behind. That process
//! asks Codex's background server for a turn, with the event as the output of a tool.

use std::{
    env,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use futures_util::{SinkExt, StreamExt};
use rouse_app::{
    ops::wait::{Offer, Waiter},
    store::Store,
};
use serde_json::{Value, json};
use tokio::{
    net::UnixStream,
    time::{sleep, timeout},
};
use tokio_tungstenite::{WebSocketStream, client_async, tungstenite::Message};

use super::Cli;

/// How often an idle waiter checks that its session is still there.
const CHECK_EVERY: Duration = Duration::from_secs(30);
/// How often a waiter with an event checks whether the session's turn has ended.
const WHILE_BUSY: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_secs(30);

fn socket() -> anyhow::Result<PathBuf> {
    Ok(Cli::Codex
        .home()?
        .join("app-server-control/app-server-control.sock"))
}

/// Starts this command again, for [`wait`], in a process that outlives the hook.
pub(super) fn start_waiter(session: &str) -> anyhow::Result<()> {
    ensure!(
        socket()?.exists(),
        "events cannot wake this session, since Codex runs without its background server; start it \
         without --no-daemon and without -c"
    );
    Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .arg(format!("--session={session}"))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .context("cannot start the process that waits for events")?;
    Ok(())
}

pub(super) async fn wait(
    store: &Store,
    session: &str,
    triggers: Vec<String>,
) -> anyhow::Result<()> {
    let waiter = Waiter::for_session(store, session, triggers).await?;
    let mut server = Server::connect().await?;
    loop {
        let has_event = match timeout(CHECK_EVERY, waiter.ready()).await {
            Ok(Ok(false)) => return Ok(()),
            Ok(Ok(true)) => true,
            // The store may be back soon, and no later hook comes while the session is idle.
            Ok(Err(_)) | Err(_) => false,
        };
        let read = server
            .call("thread/read", json!({ "threadId": session }))
            .await?;
        match read["thread"]["status"]["type"].as_str() {
            Some("notLoaded") | None => return Ok(()),
            Some("idle") if has_event => {
                let give = async |offer: Offer| {
                    let output =
                        json!({ "namespace": "rouse", "name": "event", "output": offer.text });
                    let turn = json!({ "threadId": session, "input": [], "toolOutput": output });
                    server.call("turn/start", turn).await.map(drop)
                };
                waiter.hand_over("a session of Codex", give).await?;
            }
            Some(_) => {}
        }
        sleep(WHILE_BUSY).await;
    }
}

/// A client of Codex's app server, which speaks JSON-RPC over a WebSocket.
struct Server {
    socket: WebSocketStream<UnixStream>,
    last_id: u64,
}

impl Server {
    async fn connect() -> anyhow::Result<Self> {
        let stream = UnixStream::connect(socket()?).await?;
        let (socket, _) = timeout(TIMEOUT, client_async("ws://localhost/", stream)).await??;
        let mut server = Self { socket, last_id: 0 };
        let client = json!({ "name": "rouse", "version": env!("CARGO_PKG_VERSION") });
        let hello = json!({ "clientInfo": client, "capabilities": { "experimentalApi": true } });
        server.call("initialize", hello).await?;
        server.send(json!({ "method": "initialized" })).await?;
        Ok(server)
    }

    async fn send(&mut self, message: Value) -> anyhow::Result<()> {
        Ok(self.socket.send(Message::text(message.to_string())).await?)
    }

    async fn call(&mut self, method: &str, params: Value) -> anyhow::Result<Value> {
        self.last_id += 1;
        self.send(json!({ "id": self.last_id, "method": method, "params": params }))
            .await?;
        while let Some(frame) = timeout(TIMEOUT, self.socket.next()).await? {
            let mut message: Value =
                serde_json::from_slice(&frame?.into_data()).unwrap_or_default();
            // The server's own requests have ids too, and are for the terminal to answer.
            if message["id"] == self.last_id && message.get("method").is_none() {
                ensure!(
                    message["error"].is_null(),
                    "Codex refused {method}: {}",
                    message["error"]
                );
                return Ok(message["result"].take());
            }
        }
        bail!("Codex's background server has stopped")
    }
}
