//! Serving HTTP on one port. `axum::serve` would bound neither connections nor their idle time.

use std::{
    io::{self, Write},
    net::SocketAddr,
    time::Duration,
};

use anyhow::anyhow;
use axum::{
    Router,
    body::Body,
    extract::ConnectInfo,
    response::{IntoResponse, Response},
};
use hyper::{
    Request, StatusCode, Version, body::Incoming, header::RETRY_AFTER, service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use ipnet::IpNet;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Notify,
    task::{JoinHandle, JoinSet},
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower_service::Service as _;

use super::{
    long_reply::Socket,
    peers::{ConnectionSlot, Peers},
};
use crate::config::ListenerLimits;

/// Room for every client to reconnect at once after a restart.
const BACKLOG: u32 = 4096;

/// The limit on a request's headers, and on the data queued for one slow reader. hyper's default of
/// 400 KiB for every connection could exhaust the machine's memory.
const BUFFER: usize = 32 * 1024;

const CONNECTIONS_REFUSED: &str = "rouse_connections_refused_total";

/// A bound port, where connections wait until [`Listener::serve`].
pub(super) struct Listener {
    socket: TcpListener,
    pub(super) address: SocketAddr,
    peers: Peers,
    pub(super) tls: Option<TlsAcceptor>,
}

/// A port that is being served.
pub(super) struct Serving {
    service: Service,
    task: JoinHandle<()>,
}

/// What the connections of one port share.
#[derive(Clone)]
struct Service {
    routes: Router,
    limits: ListenerLimits,
    peers: Peers,
    tls: Option<TlsAcceptor>,
    /// Requests that have no reply yet. An open stream has begun its reply.
    unanswered: TaskTracker,
    closing: CancellationToken,
}

impl Listener {
    /// `key` names the address in the configuration. `proxies` may set `X-Forwarded-For`.
    pub(super) fn bind(key: &str, address: SocketAddr, proxies: &[IpNet]) -> anyhow::Result<Self> {
        Self::try_bind(address, proxies).map_err(|error| {
            let cause = match error.kind() {
                io::ErrorKind::AddrInUse => "another program is using that port".to_owned(),
                io::ErrorKind::AddrNotAvailable => "this machine has no such address".to_owned(),
                io::ErrorKind::PermissionDenied => {
                    "you may not use that port (on Linux, `sudo sysctl \
                    net.ipv4.ip_unprivileged_port_start=443` frees the ports from 443 up)"
                        .to_owned()
                }
                _ => error.to_string(),
            };
            anyhow!("cannot listen on {address}: {cause}; set `{key}` to another address")
        })
    }

    fn try_bind(address: SocketAddr, proxies: &[IpNet]) -> io::Result<Self> {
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
            peers: Peers::new(proxies),
            tls: None,
        })
    }

    pub(super) fn serve(self, routes: Router, limits: ListenerLimits) -> Serving {
        let service = Service {
            routes,
            limits,
            peers: self.peers.clone(),
            tls: self.tls.clone(),
            unanswered: TaskTracker::new(),
            closing: CancellationToken::new(),
        };
        Serving {
            task: tokio::spawn(self.accept_all(service.clone())),
            service,
        }
    }

    async fn accept_all(self, service: Service) {
        let mut open = JoinSet::new();
        while let Some((stream, peer)) = service.closing.run_until_cancelled(self.accept()).await {
            while open.try_join_next().is_some() {}
            let most = service.limits.connections_per_address;
            match service.peers.slot(peer.ip(), most) {
                _ if open.len() >= service.limits.connections => {
                    refuse(stream, "limit", "connections")
                }
                None => refuse(stream, "address_limit", "connections_per_address"),
                Some(slot) => {
                    drop(open.spawn(serve_connection(stream, peer, slot, service.clone())))
                }
            }
        }
        drop(self);
        while open.join_next().await.is_some() {}
    }

    async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self.socket.accept().await {
                Ok(accepted) => return accepted,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // Usually file descriptors have run out, so an immediate retry would fail too.
                    tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

impl Serving {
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

async fn serve_connection(
    mut stream: TcpStream,
    peer: SocketAddr,
    _slot: ConnectionSlot,
    service: Service,
) {
    // Otherwise a small event on a stream waits for the acknowledgement of the one before it.
    let _ = stream.set_nodelay(true);
    let deadline = Instant::now() + service.limits.first_request;
    let Some(tls) = &service.tls else {
        return serve_socket(Socket::new(stream), peer, deadline, &service).await;
    };
    let handshake = async {
        let mut start = [0; 1024];
        stream.peek(&mut start).await.ok()?;
        if start[0].is_ascii_uppercase() {
            // Closing with the request unread would reset the connection under the reply.
            let _ = stream.read(&mut start).await;
            let text = "this port speaks TLS; use https://";
            answer_early(stream, "400 Bad Request", text);
            return None;
        }
        tls.accept(stream).await.ok().map(Socket::new)
    };
    let handshake = timeout_at(deadline, Box::pin(handshake));
    if let Some(Ok(Some(socket))) = service.closing.run_until_cancelled(handshake).await {
        serve_socket(socket, peer, deadline, &service).await;
    }
}

/// `deadline` is for the head of the first request.
async fn serve_socket(
    socket: Socket<impl AsyncRead + AsyncWrite + Unpin + Send + 'static>,
    peer: SocketAddr,
    deadline: Instant,
    service: &Service,
) {
    // Boxed, so that its memory is freed while the body is sent.
    let requests = Box::pin(serve_http(socket.clone(), peer, deadline, service));
    if let Some(body) = requests.await {
        let _ = socket.send(body).await;
    }
}

/// Answers requests until the connection ends, or a long reply is left with only its body to send.
async fn serve_http(
    socket: Socket<impl AsyncRead + AsyncWrite + Unpin + Send + 'static>,
    peer: SocketAddr,
    deadline: Instant,
    service: &Service,
) -> Option<Body> {
    let handover = socket.handover();
    let idle = service.limits.idle_connection;
    let requested = Notify::new();
    let answer = service_fn(|mut request: Request<Incoming>| {
        requested.notify_one();
        let client = service.peers.client(peer.ip(), request.headers());
        let client = ConnectInfo(SocketAddr::new(client, peer.port()));
        request.extensions_mut().insert(client);
        // One HTTP/2 connection carries thousands of requests.
        let is_full = service.unanswered.len() >= service.limits.connections;
        let handover = (request.version() == Version::HTTP_11).then(|| handover.clone());
        let answer = (!is_full).then(|| service.routes.clone().call(request));
        service.unanswered.track_future(async {
            match (answer, handover) {
                (Some(answer), Some(handover)) => answer.await.map(|it| handover.prepare(it)),
                (Some(answer), None) => answer.await,
                (None, _) => Ok(too_many_requests()),
            }
        })
    });
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1()
        .timer(TokioTimer::new())
        .max_buf_size(BUFFER)
        .header_read_timeout(idle);
    // `limits.streams` bounds streams and says so, where HTTP/2's default of 200 would stall them.
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(idle)
        .max_send_buf_size(BUFFER)
        .max_concurrent_streams(10_000);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(socket), answer));

    tokio::select! {
        body = handover.drive(connection.as_mut()) => body,
        // hyper's timers start only once the first bytes have told it the version of HTTP.
        Err(_) = timeout_at(deadline.min(Instant::now() + idle), requested.notified()) => None,
        () = service.closing.cancelled() => {
            connection.as_mut().graceful_shutdown();
            handover.drive(connection).await
        }
    }
}

fn refuse(stream: TcpStream, reason: &'static str, limit: &str) {
    metrics::counter!(CONNECTIONS_REFUSED, "reason" => reason).increment(1);
    let text = format!("too many connections; raise `limits.{limit}`");
    answer_early(stream, "503 Service Unavailable\r\nretry-after: 5", &text);
}

fn too_many_requests() -> Response {
    metrics::counter!(CONNECTIONS_REFUSED, "reason" => "limit").increment(1);
    let text = "too many requests wait for an answer; raise `limits.connections`";
    (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "5")], text).into_response()
}

/// Replies without hyper. A new socket's buffer has room, so this does not block.
fn answer_early(stream: TcpStream, status: &str, text: &str) {
    let length = text.len();
    let reply =
        format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{text}");
    if let Ok(mut stream) = stream.into_std() {
        let _ = stream.write_all(reply.as_bytes());
    }
}
