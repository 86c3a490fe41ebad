//! Serving HTTP on one port. `axum::serve` would bound neither connections nor their idle time.

use std::{
    io::{self, Write},
    net::SocketAddr,
    time::Duration,
};

use anyhow::anyhow;
use axum::Router;
use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Notify,
    task::{JoinHandle, JoinSet},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower_service::Service as _;

use crate::config::ListenerLimits;

/// Room for every client to reconnect at once after a restart.
const BACKLOG: u32 = 4096;

const CONNECTIONS_REFUSED: &str = "rouse_connections_refused_total";

/// A port that is ours, where connections wait until [`Listener::serve`].
pub(super) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

pub(super) struct Serving {
    address: SocketAddr,
    service: Service,
    task: JoinHandle<()>,
}

/// What the connections of one port share.
#[derive(Clone)]
struct Service {
    routes: Router,
    limits: ListenerLimits,
    /// Requests that have no reply yet. An open stream has begun its reply.
    unanswered: TaskTracker,
    closing: CancellationToken,
}

impl Listener {
    /// `key` names the address in the configuration.
    pub(super) fn bind(key: &str, address: SocketAddr) -> anyhow::Result<Self> {
        Self::try_bind(address).map_err(|error| {
            let cause = match error.kind() {
                io::ErrorKind::AddrInUse => "another program is using that port".to_owned(),
                io::ErrorKind::AddrNotAvailable => "this machine has no such address".to_owned(),
                io::ErrorKind::PermissionDenied => "you may not use that port".to_owned(),
                _ => error.to_string(),
            };
            anyhow!("cannot listen on {address}: {cause}; set `{key}` to another address")
        })
    }

    fn try_bind(address: SocketAddr) -> io::Result<Self> {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        // Without this, a restart must wait for the old process's connections to time out.
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self {
            address: socket.local_addr()?,
            socket: socket.listen(BACKLOG)?,
        })
    }

    pub(super) fn serve(self, routes: Router, limits: ListenerLimits) -> Serving {
        let service = Service {
            routes,
            limits,
            unanswered: TaskTracker::new(),
            closing: CancellationToken::new(),
        };
        Serving {
            address: self.address,
            task: tokio::spawn(self.accept_all(service.clone())),
            service,
        }
    }

    async fn accept_all(self, service: Service) {
        let mut open = JoinSet::new();
        while let Some(stream) = service.closing.run_until_cancelled(self.accept()).await {
            while open.try_join_next().is_some() {}
            if open.len() < service.limits.connections {
                open.spawn(converse(stream, service.clone()));
            } else {
                refuse(stream);
            }
        }
        drop(self);
        while open.join_next().await.is_some() {}
    }

    async fn accept(&self) -> TcpStream {
        loop {
            match self.socket.accept().await {
                Ok((stream, _)) => return stream,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // Usually there are no files left, which trying again at once will not change.
                    tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

impl Serving {
    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Takes no more requests, and gives those in progress up to `grace` to be answered.
    pub(super) async fn drain(&self, grace: Duration) {
        self.service.closing.cancel();
        self.service.unanswered.close();
        let _ = timeout(grace, self.service.unanswered.wait()).await;
    }

    /// Gives replies up to `grace` to go out, then drops every connection.
    pub(super) async fn close(mut self, grace: Duration) {
        self.service.closing.cancel();
        if timeout(grace, &mut self.task).await.is_err() {
            self.task.abort();
        }
    }
}

async fn converse(stream: TcpStream, service: Service) {
    // Otherwise a small event on a stream waits for the acknowledgement of the one before it.
    let _ = stream.set_nodelay(true);

    let idle = service.limits.idle_connection;
    let requested = Notify::new();
    let answer = service_fn(|request| {
        requested.notify_one();
        service
            .unanswered
            .track_future(service.routes.clone().call(request))
    });
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1()
        .timer(TokioTimer::new())
        .header_read_timeout(idle);
    // `limits.streams` bounds streams and says so, where HTTP/2's default of 200 would stall them.
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(idle)
        .max_concurrent_streams(10_000);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), answer));

    tokio::select! {
        _ = connection.as_mut() => {}
        // hyper's timers start only once the first bytes have told it the version of HTTP.
        Err(_) = timeout(idle, requested.notified()) => {}
        () = service.closing.cancelled() => {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}

fn refuse(stream: TcpStream) {
    const REPLY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\n\
        retry-after: 5\r\nconnection: close\r\ncontent-length: 48\r\n\r\n\
        too many connections; raise `limits.connections`";

    metrics::counter!(CONNECTIONS_REFUSED, "reason" => "limit").increment(1);
    // A new socket's buffer has room, so this does not wait on the client.
    let _ = stream
        .into_std()
        .and_then(|mut stream| stream.write_all(REPLY));
}
