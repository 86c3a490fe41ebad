//! Sends the body of a push stream on HTTP/1.1 without hyper, whose buffers and state would be two
//! thirds of an idle stream's memory.
//!
//! hyper reads the request and writes the reply's head. Once the head is flushed, hyper's connection
//! is dropped and [`Socket::send`] writes the chunks. The connection ends with the stream.

use std::{
    convert::Infallible,
    future::poll_fn,
    io::{self, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use axum::{
    body::{Body, Bytes},
    response::Response,
};
use futures_util::{StreamExt, stream};
use hyper::{
    body::Buf,
    header::{CONNECTION, HeaderValue},
};
use parking_lot::Mutex;
use rouse_server::internal::LongLived;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

/// Passes the body of a connection's long reply from hyper to [`Socket::send`].
#[derive(Clone, Default)]
pub(super) struct Handover(Arc<Mutex<Bodies>>);

#[derive(Default)]
struct Bodies {
    /// Its head is in hyper's buffer.
    queued: Option<Body>,
    /// Its head has been sent.
    due: Option<Body>,
}

impl Handover {
    /// Replaces the body of a long reply with one that gives hyper nothing to send.
    pub(super) fn prepare(self, mut response: Response) -> Response {
        if response.extensions().get::<LongLived>().is_none() {
            return response;
        }
        (response.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
        response.map(|body| {
            let mut body = Some(body);
            // hyper asks for the body only after it has written the head to its buffer.
            Body::from_stream(stream::poll_fn(move |task| {
                if let Some(body) = body.take() {
                    self.0.lock().queued = Some(body);
                    // A flush must follow, even if hyper has already sent the head.
                    task.waker().wake_by_ref();
                }
                Poll::<Option<Result<Bytes, Infallible>>>::Pending
            }))
        })
    }

    /// Runs hyper's connection until it ends, or a body is due.
    pub(super) async fn drive(&self, mut connection: Pin<&mut impl Future>) -> Option<Body> {
        // Only this poll can make a body due, so that needs no waker.
        poll_fn(|task| match connection.as_mut().poll(task) {
            Poll::Ready(_) => Poll::Ready(None),
            Poll::Pending => match self.0.lock().due.take() {
                Some(body) => Poll::Ready(Some(body)),
                None => Poll::Pending,
            },
        })
        .await
    }
}

/// A connection's socket. hyper gets a clone, so that the socket outlasts hyper's connection.
pub(super) struct Socket<S> {
    stream: Arc<Mutex<S>>,
    handover: Handover,
}

impl<S> Clone for Socket<S> {
    fn clone(&self) -> Self {
        Self {
            stream: Arc::clone(&self.stream),
            handover: self.handover.clone(),
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Socket<S> {
    pub(super) fn new(stream: S) -> Self {
        Self {
            stream: Arc::new(Mutex::new(stream)),
            handover: Handover::default(),
        }
    }

    pub(super) fn handover(&self) -> Handover {
        self.handover.clone()
    }

    /// Sends `body` in chunks, until it ends or the client closes the connection.
    pub(super) async fn send(mut self, body: Body) -> io::Result<()> {
        let (mut body, mut ignored) = (body.into_data_stream(), [0; 64]);
        loop {
            let next = tokio::select! {
                next = body.next() => next,
                read = self.read(&mut ignored) => match read? {
                    0 => return Ok(()),
                    _ => continue,
                },
            };
            match next.transpose().map_err(io::Error::other)? {
                // An empty chunk would end the body.
                Some(data) if data.is_empty() => {}
                Some(data) => self.send_chunk(data).await?,
                None => break,
            }
        }
        self.send_chunk(Bytes::new()).await?;
        self.shutdown().await
    }

    async fn send_chunk(&mut self, data: Bytes) -> io::Result<()> {
        let size = format!("{:X}\r\n", data.len());
        let mut chunk = Buf::chain(size.as_bytes(), data).chain(&b"\r\n"[..]);
        self.write_all_buf(&mut chunk).await?;
        self.flush().await
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.lock()).poll_read(task, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream.lock()).poll_write(task, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream.lock()).poll_write_vectored(task, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.lock().is_write_vectored()
    }

    /// hyper flushes the socket only once it has written all of its own buffer.
    fn poll_flush(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut *self.stream.lock()).poll_flush(task))?;
        let mut bodies = self.handover.0.lock();
        if let Some(body) = bodies.queued.take() {
            bodies.due = Some(body);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.lock()).poll_shutdown(task)
    }
}
