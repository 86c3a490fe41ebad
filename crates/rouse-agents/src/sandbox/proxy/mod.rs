//! A run's only way out: an HTTP proxy on loopback, which lives as long as the attempt.
//!
//! It takes three kinds of request. `CONNECT` and a request for a whole URL go to a host that the
//! rules allow. A request for a path goes to a model, with the owner's key in place of the run's.

mod hosts;
mod keys;
mod models;
mod route;

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    io,
    net::Ipv4Addr,
    sync::Arc,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Empty, Full, combinators::BoxBody};
use hyper::{body::Incoming, client, server, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinHandle,
};
use tokio_util::sync::{CancellationToken, DropGuard};

pub(crate) use self::{
    hosts::HostRule,
    keys::{ModelApi, OPENAI_URL},
};
use self::{
    models::Model,
    route::{NoRoute, Router},
};
use crate::cost::Meter;

/// The most connections that a run may have open on one port. Further ones wait.
const MOST_CONNECTIONS: usize = 128;

type Body = BoxBody<Bytes, io::Error>;

/// What a proxy is to let through.
pub(super) struct Permits<'a> {
    pub(super) hosts: Vec<HostRule>,
    pub(super) apis: Vec<ModelApi>,
    /// The agent's own variables, which may name the owner's proxy.
    pub(super) env: &'a BTreeMap<String, String>,
    /// The agent's `model`.
    pub(super) model: Option<String>,
    pub(super) console_port: Option<u16>,
}

/// Dropping it ends all of its connections.
pub(super) struct Proxy {
    port: u16,
    password: String,
    shared: Arc<Shared>,
    _stop: DropGuard,
}

struct Shared {
    router: Router,
    models: Vec<Model>,
    model: Option<String>,
    meter: Arc<Meter>,
    /// A hash of the right `Proxy-Authorization`. Any user of the machine can reach the port.
    authorization: String,
    stop: CancellationToken,
}

impl Proxy {
    pub(super) async fn start(mut permits: Permits<'_>, meter: Arc<Meter>) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (port, password) = (listener.local_addr()?.port(), rouse_ids::random_hex::<24>());
        permits.hosts.push(HostRule::of_local_port(port));
        let credentials = BASE64_STANDARD.encode(format!("rouse:{password}"));
        let shared = Arc::new(Shared {
            router: Router::new(permits.hosts, permits.console_port, permits.env),
            models: permits.apis.into_iter().map(Model::new).collect(),
            model: permits.model,
            meter,
            authorization: rouse_ids::sha256_hex(format!("Basic {credentials}")),
            stop: CancellationToken::new(),
        });
        let server = Arc::clone(&shared);
        shared.accept(listener, move |stream, place| {
            serve(Arc::clone(&server), stream, place)
        });
        Ok(Self {
            port,
            password,
            _stop: shared.stop.clone().drop_guard(),
            shared,
        })
    }

    /// The ports of 127.0.0.1 that a run reaches with no proxy, this one's among them.
    pub(super) fn ports(&self) -> Vec<u16> {
        let Router {
            rules,
            console_port,
            ..
        } = &self.shared.router;
        let named = BTreeSet::from_iter(rules.iter().filter_map(|it| it.on_localhost().flatten()));
        Vec::from_iter(
            named
                .into_iter()
                .filter(|&port| *console_port != Some(port)),
        )
    }

    /// The variables that send a run's programs here, and its stand-in keys.
    pub(super) fn variables(&self) -> BTreeMap<String, String> {
        let address = format!("127.0.0.1:{}", self.port);
        let url = format!("http://rouse:{}@{address}", self.password);
        // A run's own servers are on its own loopback, unless the owner has opened the machine's.
        let mut rules = self.shared.router.rules.iter();
        let is_open = rules.any(|rule| rule.on_localhost() == Some(None));
        let direct = if is_open { "" } else { "127.0.0.1,localhost" };
        let mut variables = BTreeMap::from([("NODE_USE_ENV_PROXY".into(), "1".into())]);
        for (name, value) in [
            ("HTTP", &*url),
            ("HTTPS", &url),
            ("ALL", &url),
            ("NO", direct),
        ] {
            let name = format!("{name}_PROXY");
            variables.extend([name.to_lowercase(), name].map(|name| (name, value.into())));
        }
        for (number, Model { api, .. }) in self.shared.models.iter().enumerate() {
            variables.insert(
                api.url_variable.into(),
                format!("http://{address}/{number}"),
            );
            let keys = api.keys.iter();
            variables.extend(keys.map(|key| (key.variable.clone(), key.stand_in.clone())));
        }
        variables
    }

    /// Carries the connections to a port inside the sandbox to the same port outside.
    pub(super) fn forward(&self, inside: std::net::TcpListener) -> io::Result<()> {
        let address = inside.local_addr()?;
        inside.set_nonblocking(true)?;
        let carry = move |mut inside: TcpStream, place| async move {
            if let Ok(mut outside) = TcpStream::connect(address).await {
                let _ = outside.set_nodelay(true);
                let _ = copy_bidirectional(&mut inside, &mut outside).await;
            }
            drop(place);
        };
        self.shared.accept(TcpListener::from_std(inside)?, carry);
        Ok(())
    }

    /// The items that `sandbox.hosts` would have needed.
    pub(super) fn refused(&self) -> Vec<String> {
        self.shared.router.refused.lock().iter().cloned().collect()
    }
}

impl Shared {
    fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(task))
    }

    fn accept<F: Future<Output = ()> + Send + 'static>(
        &self,
        listener: TcpListener,
        serve: impl Fn(TcpStream, OwnedSemaphorePermit) -> F + Send + 'static,
    ) {
        let (places, stop) = (
            Arc::new(Semaphore::new(MOST_CONNECTIONS)),
            self.stop.clone(),
        );
        self.spawn(async move {
            while let Ok(place) = Arc::clone(&places).acquire_owned().await {
                // The usual cause is a lack of descriptors, which passes.
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let _ = stream.set_nodelay(true);
                tokio::spawn(stop.clone().run_until_cancelled_owned(serve(stream, place)));
            }
        });
    }
}

async fn serve(shared: Arc<Shared>, stream: TcpStream, place: OwnedSemaphorePermit) {
    let place = Arc::new(place);
    let service = service_fn(move |request| {
        let answer = answer(Arc::clone(&shared), request, Arc::clone(&place));
        async { Ok::<_, Infallible>(answer.await) }
    });
    let connection =
        server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
    let _ = connection.with_upgrades().await;
}

async fn answer(
    shared: Arc<Shared>,
    mut request: Request<Incoming>,
    place: Arc<OwnedSemaphorePermit>,
) -> Response<Body> {
    let Some(host) = request.uri().host().map(hosts::parse_host) else {
        return models::forward(shared, request).await;
    };
    let offered = request.headers().get(header::PROXY_AUTHORIZATION);
    if offered.is_none_or(|it| rouse_ids::sha256_hex(it) != shared.authorization) {
        let advice = "send the password that is in HTTPS_PROXY";
        let mut response = reply(StatusCode::PROXY_AUTHENTICATION_REQUIRED, advice);
        let challenge = HeaderValue::from_static("Basic realm=\"rouse\"");
        (response.headers_mut()).insert(header::PROXY_AUTHENTICATE, challenge);
        return response;
    }
    let is_tunnel = request.method() == Method::CONNECT;
    let is_plain = request.uri().scheme_str() == Some("http");
    let Some(host) = host.filter(|_| is_tunnel || is_plain) else {
        return reply(
            StatusCode::BAD_REQUEST,
            "name a host, and use CONNECT for TLS",
        );
    };
    let port = request.uri().port_u16().unwrap_or(80);
    let passed = async {
        let (mut stream, upstream) = shared.router.connect(&host, port, is_tunnel).await?;
        let _ = stream.set_nodelay(true);
        if is_tunnel {
            shared.spawn(async move {
                if let Ok(inside) = hyper::upgrade::on(request).await {
                    let _ = copy_bidirectional(&mut TokioIo::new(inside), &mut stream).await;
                }
                drop(place);
            });
            return Ok(Response::new(
                Empty::new().map_err(io::Error::other).boxed(),
            ));
        }
        remove_hop_headers(request.headers_mut());
        // Another `Host` could reach another site at the same address.
        let authority = request.uri().authority().map(|it| it.as_str().parse());
        (request.headers_mut()).extend(authority.and_then(Result::ok).map(|it| (header::HOST, it)));
        match upstream {
            Some(proxy) => {
                let credentials = proxy.basic_auth().cloned();
                (request.headers_mut())
                    .extend(credentials.map(|it| (header::PROXY_AUTHORIZATION, it)));
            }
            None => {
                let path = request.uri().path_and_query().cloned();
                *request.uri_mut() = path.map(Into::into).unwrap_or_default();
            }
        }
        let sent = send(&shared, stream, request).await;
        sent.map_err(|error| NoRoute::Failed(io::Error::other(error)))
    };
    passed.await.unwrap_or_else(|why| match why {
        NoRoute::Refused(advice) => reply(StatusCode::FORBIDDEN, &advice),
        NoRoute::Failed(error) => reply(StatusCode::BAD_GATEWAY, &format!("{host}: {error}")),
    })
}

async fn send(
    shared: &Shared,
    stream: TcpStream,
    request: Request<Incoming>,
) -> hyper::Result<Response<Body>> {
    let (mut sender, connection) = client::conn::http1::handshake(TokioIo::new(stream)).await?;
    shared.spawn(connection);
    let mut response = sender.send_request(request).await?;
    remove_hop_headers(response.headers_mut());
    Ok(response.map(|body| body.map_err(io::Error::other).boxed()))
}

/// These are about one connection, and not about the message.
fn remove_hop_headers(headers: &mut HeaderMap) {
    let names = [
        "connection",
        "keep-alive",
        "te",
        "transfer-encoding",
        "upgrade",
    ];
    for name in names
        .into_iter()
        .chain(["proxy-authorization", "proxy-connection"])
    {
        headers.remove(name);
    }
}

/// The proxy's own answer, in the form in which the models' APIs give an error.
fn reply(status: StatusCode, text: &str) -> Response<Body> {
    let error = json!({ "code": status.as_u16(), "message": format!("Rouse's proxy: {text}") });
    let body = Full::from(json!({ "error": error }).to_string());
    let mut response = Response::new(body.map_err(io::Error::other).boxed());
    *response.status_mut() = status;
    let json = HeaderValue::from_static("application/json");
    response.headers_mut().insert(header::CONTENT_TYPE, json);
    response
}
