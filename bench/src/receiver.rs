//! Every subscriber's endpoint: `/hook/N` answers, and `/hang/N` never does.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{ServerConfig, crypto::aws_lc_rs::default_provider, pki_types::PrivatePkcs8KeyDer};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpSocket},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use crate::{event, tally::Tally};

pub(crate) struct Receiver {
    /// One for each host.
    pub(crate) origins: Arc<[String]>,
    tally: Arc<ArcSwap<Tally>>,
    _hosts: JoinSet<()>,
}

/// Listens on loopback, with a backlog large enough for every delivery to connect at once.
pub(crate) fn listen() -> std::io::Result<TcpListener> {
    listen_on(Ipv4Addr::LOCALHOST)
}

fn listen_on(address: Ipv4Addr) -> std::io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((address, 0).into())?;
    socket.listen(4096)
}

impl Receiver {
    pub(crate) fn start() -> anyhow::Result<Self> {
        Self::serve(vec![listen()?], None, Duration::ZERO)
    }

    /// Serves TLS on `hosts` loopback addresses, which only Linux has, and answers each event after
    /// `delay`. Also gives the certificate to trust, as PEM.
    pub(crate) fn distant(hosts: u8, delay: Duration) -> anyhow::Result<(Self, String)> {
        let addresses = (1..=hosts).map(|host| Ipv4Addr::new(127, 0, 0, host));
        let names = Vec::from_iter(addresses.clone().map(|it| it.to_string()));
        let made = rcgen::generate_simple_self_signed(names)?;
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key.into())?;
        let listeners = addresses.map(listen_on).collect::<Result<_, _>>()?;
        let receiver = Self::serve(listeners, Some(Arc::new(config).into()), delay)?;
        Ok((receiver, made.cert.pem()))
    }

    fn serve(
        listeners: Vec<TcpListener>,
        tls: Option<TlsAcceptor>,
        delay: Duration,
    ) -> anyhow::Result<Self> {
        let scheme = if tls.is_some() { "https" } else { "http" };
        let tally = Arc::new(ArcSwap::new(Tally::new(0, 0)));
        let (mut origins, mut hosts) = (Vec::new(), JoinSet::new());
        for listener in listeners {
            origins.push(format!("{scheme}://{}", listener.local_addr()?));
            hosts.spawn(accept(listener, tls.clone(), Arc::clone(&tally), delay));
        }
        Ok(Self {
            origins: origins.into(),
            tally,
            _hosts: hosts,
        })
    }

    /// The origin of the first host.
    pub(crate) fn origin(&self) -> String {
        self.origins[0].clone()
    }

    /// Replaces the current tally with a new one.
    pub(crate) fn expect(&self, events: usize, subscribers: usize) -> Arc<Tally> {
        let tally = Tally::new(events, subscribers);
        self.tally.store(Arc::clone(&tally));
        tally
    }
}

async fn accept(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    tally: Arc<ArcSwap<Tally>>,
    delay: Duration,
) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let _ = stream.set_nodelay(true);
        let (tls, tally) = (tls.clone(), Arc::clone(&tally));
        connections.spawn(async move {
            let stream = match tls {
                Some(tls) => Either::Left(tls.accept(stream).await?),
                None => Either::Right(stream),
            };
            let service = service_fn(|request| receive(request, &tally, delay));
            let served = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
            anyhow::Ok(served.await?)
        });
    }
}

async fn receive(
    request: Request<Incoming>,
    tally: &ArcSwap<Tally>,
    delay: Duration,
) -> hyper::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let Some(serial) = event::serials(&body).next() else {
        let message: Value = serde_json::from_slice(&body).unwrap_or_default();
        let echo = json!({ "challenge": message["challenge"] });
        return Ok(Response::new(echo.to_string().into()));
    };
    match head.uri.path().strip_prefix("/hook/").map(str::parse) {
        Some(Ok(subscriber)) if head.headers.contains_key("webhook-signature") => {
            tally.load().record(subscriber, serial);
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            Ok(Response::default())
        }
        _ => std::future::pending().await,
    }
}
