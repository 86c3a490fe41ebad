//! One HTTP connection to a server under test.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{Request, Version, request::Builder};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::event;

pub(crate) const TOKEN: &str = "bench-0123456789abcdef0123456789abcdef";
const VERSION: &str = "2026-07-28";

pub(crate) struct Client {
    sender: Sender,
    authorization: String,
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Client {
    pub(crate) async fn connect(address: SocketAddr) -> anyhow::Result<Self> {
        let stream = TcpStream::connect(address).await;
        Self::over(stream.context("cannot connect")?, Version::HTTP_11).await
    }

    pub(crate) async fn over(stream: TcpStream, version: Version) -> anyhow::Result<Self> {
        stream.set_nodelay(true)?;
        let stream = TokioIo::new(stream);
        let sender = if version == Version::HTTP_2 {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
            tokio::spawn(connection);
            Sender::Http2(sender)
        } else {
            let (sender, connection) = http1::handshake(stream).await?;
            tokio::spawn(connection);
            Sender::Http1(sender)
        };
        let authorization = String::new();
        Ok(Self {
            sender,
            authorization,
        }
        .with_token(TOKEN))
    }

    pub(crate) fn with_token(mut self, token: &str) -> Self {
        self.authorization = format!("Bearer {token}");
        self
    }

    async fn send(&mut self, request: Builder, body: String) -> anyhow::Result<Incoming> {
        let request = request
            .header("host", "127.0.0.1")
            .header("authorization", &self.authorization)
            .header("content-type", "application/json");
        let request = request.body(body.into())?;
        let response = match &mut self.sender {
            Sender::Http1(sender) => {
                sender.ready().await?;
                sender.send_request(request).await?
            }
            Sender::Http2(sender) => sender.send_request(request).await?,
        };
        let (head, body) = response.into_parts();
        if !head.status.is_success() {
            let said = body.collect().await?.to_bytes();
            anyhow::bail!(
                "it answered {}: {}",
                head.status,
                String::from_utf8_lossy(&said)
            );
        }
        Ok(body)
    }

    pub(crate) async fn publish(&mut self, body: String) -> anyhow::Result<()> {
        self.send(Request::post("/publish"), body)
            .await?
            .collect()
            .await?;
        Ok(())
    }

    /// Asks the console's API, with a POST if there is a body.
    pub(crate) async fn api(&mut self, path: &str, body: Option<Value>) -> anyhow::Result<Value> {
        let request = Request::builder().uri(format!("/api/{path}"));
        let reply = match body {
            Some(body) => self.send(request.method("POST"), body.to_string()).await?,
            None => self.send(request, String::new()).await?,
        };
        Ok(serde_json::from_slice(&reply.collect().await?.to_bytes())?)
    }

    /// Sends an MCP request about the event type, and returns the reply's body as a stream.
    pub(crate) async fn open(
        &mut self,
        method: &str,
        mut params: Value,
    ) -> anyhow::Result<Incoming> {
        params["name"] = event::NAME.into();
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": VERSION,
            "io.modelcontextprotocol/clientInfo": { "name": "bench", "version": "1" },
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let request = Request::post("/mcp")
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", VERSION)
            .header("mcp-method", method)
            .header("mcp-name", event::NAME);
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        self.send(request, message.to_string()).await
    }

    /// Returns the JSON-RPC reply, or fails if the reply is an error.
    pub(crate) async fn call(&mut self, method: &str, params: Value) -> anyhow::Result<Bytes> {
        let reply = self.open(method, params).await?.collect().await?.to_bytes();
        let succeeded = memchr::memmem::find(&reply, br#""result":"#).is_some();
        ensure!(
            succeeded,
            "{method} failed: {}",
            String::from_utf8_lossy(&reply)
        );
        Ok(reply)
    }
}
