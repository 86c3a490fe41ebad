//! Replies to `events/poll` and `events/stream` over HTTP, written from the stored text.
//!
//! rmcp still takes, checks and refuses each request. But it can send only parsed values, one to a
//! write, and keeps a service of its own for each open stream. So once a request is granted, its
//! handler leaves the reply here, and the route sends that in the place of rmcp's.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::poll_fn;
use http::Response;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::request::Parts;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use parking_lot::Mutex;
use rmcp::model::RequestId;
use rouse_protocol::{Error, SUBSCRIPTION_ID_META, method};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{stream_result, to_json};
use crate::delivery::Core;
use crate::delivery::poll::Polled;
use crate::delivery::push::{Closed, GrantedStream, NotificationSink};
use crate::record::Record;

/// Events that wait together go out in one write, of about this size at most.
const WRITE_BYTES: usize = 32 << 10;

/// Where the handler of one request may leave its reply.
#[derive(Clone, Default)]
pub struct RawReply(Arc<Mutex<Option<Reply>>>);

/// An extension of a response whose body is an `events/stream`, and so may stay open for days.
#[derive(Clone)]
pub struct LongLived;

enum Reply {
    Json(Vec<u8>),
    Stream(Arc<Core>, Box<GrantedStream>, RequestId),
}

impl RawReply {
    /// Attaches an empty `RawReply` to `request`, for its handler to fill.
    pub fn offer(request: &mut Parts) -> Self {
        let raw_reply = Self::default();
        request.extensions.insert(raw_reply.clone());
        raw_reply
    }

    /// The reply that the handler left, if any. Call this once rmcp has answered. A stream is
    /// closed, without `terminated`, when `close` completes.
    pub fn reply(
        self,
        close: impl Future<Output = ()> + Send + 'static,
    ) -> Option<Response<BoxBody<Bytes, Infallible>>> {
        let reply = self.0.lock().take()?;
        let response = match reply {
            Reply::Json(json) => Response::builder()
                .header(CONTENT_TYPE, "application/json")
                .body(Full::from(json).boxed()),
            Reply::Stream(core, granted, id) => {
                let (sender, mut writes) = mpsc::channel(1);
                let pipe = SseSink::new(core, Arc::clone(&granted.caller), sender, id);
                tokio::spawn(pipe.serve(granted, close));
                let frame = |bytes| Ok(Frame::data(bytes));
                let frames = poll_fn(move |task| writes.poll_recv(task).map(|it| it.map(frame)));
                Response::builder()
                    .header(CONTENT_TYPE, "text/event-stream")
                    .header(CACHE_CONTROL, "no-cache")
                    .header("x-accel-buffering", "no")
                    .extension(LongLived)
                    .body(StreamBody::new(frames).boxed())
            }
        };
        Some(response.expect("these headers are valid"))
    }

    /// Every record must be intact.
    pub(crate) fn set_page(&self, id: &RequestId, polled: &Polled) -> Result<(), Error> {
        let mut rest = to_json(&polled.result)?;
        rest["resultType"] = "complete".into();
        rest.as_object_mut().map(|rest| rest.remove("events"));

        let mut json = format!(
            r#"{{"jsonrpc":"2.0","id":{},"result":{{"events":["#,
            json!(id)
        )
        .into_bytes();
        json.reserve(
            polled
                .records
                .iter()
                .map(|record| record.event.size())
                .sum(),
        );
        for (index, record) in polled.records.iter().enumerate() {
            json.extend_from_slice(if index == 0 { b"{" } else { b",{" });
            record.write_members(&mut json, None);
            json.push(b'}');
        }
        json.extend_from_slice(format!("],{}}}", &rest.to_string()[1..]).as_bytes());
        *self.0.lock() = Some(Reply::Json(json));
        Ok(())
    }

    pub(crate) fn set_stream(&self, core: Arc<Core>, id: RequestId, granted: GrantedStream) {
        *self.0.lock() = Some(Reply::Stream(core, Box::new(granted), id));
    }
}

/// Writes a stream's notifications to its response body, as server-sent events.
struct SseSink {
    core: Arc<Core>,
    caller: Arc<str>,
    writes: mpsc::Sender<Bytes>,
    id: RequestId,
    /// The start of each event's message, before the event's own members.
    opening: String,
}

impl SseSink {
    fn new(core: Arc<Core>, caller: Arc<str>, writes: mpsc::Sender<Bytes>, id: RequestId) -> Self {
        let (method, meta) = (method::EVENT, json!({ SUBSCRIPTION_ID_META: id }));
        let opening =
            format!(r#"data: {{"jsonrpc":"2.0","method":"{method}","params":{{"_meta":{meta},"#);
        Self {
            core,
            caller,
            writes,
            id,
            opening,
        }
    }

    async fn serve(self, granted: Box<GrantedStream>, close: impl Future<Output = ()>) {
        tokio::select! {
            () = granted.serve(&self.core, &self) => {}
            () = close => {}
            () = self.writes.closed() => return,
        }
        let mut result = stream_result(&self.id);
        result["resultType"] = "complete".into();
        let _ = self
            .write(json!({ "jsonrpc": "2.0", "id": self.id, "result": result }))
            .await;
    }

    async fn write(&self, message: Value) -> Result<(), Closed> {
        let frame = format!("data: {message}\n\n");
        self.writes.send(frame.into()).await.map_err(|_| Closed)
    }
}

impl NotificationSink for SseSink {
    async fn send(&self, method: &str, mut params: Value) -> Result<(), Closed> {
        params["_meta"] = json!({ SUBSCRIPTION_ID_META: self.id });
        self.write(json!({ "jsonrpc": "2.0", "method": method, "params": params }))
            .await
    }

    async fn send_as_stored(&self, records: &[Arc<Record>]) -> Result<usize, Closed> {
        // Reserve first, so that no copy is held for a stalled client.
        let room = self.writes.reserve().await.map_err(|_| Closed)?;
        let (mut count, mut size) = (0, 0);
        while size < WRITE_BYTES
            && let Some(record) = records.get(count).filter(|it| it.is_intact())
        {
            (count, size) = (count + 1, size + self.opening.len() + record.event.size());
        }
        let write = || {
            let mut frames = Vec::with_capacity(size);
            for record in &records[..count] {
                frames.extend_from_slice(self.opening.as_bytes());
                record.write_members(&mut frames, Some(&record.position.cursor()));
                frames.extend_from_slice(b"}}\n\n");
            }
            frames
        };
        if count > 0 {
            room.send(
                self.core
                    .slow_readers
                    .write(&self.caller, size, write)
                    .await,
            );
        }
        Ok(count)
    }
}
