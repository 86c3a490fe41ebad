//! Opens a connection for a run, if its rules allow that, and remembers the hosts that they do not.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{IpAddr, SocketAddr, UdpSocket},
    time::Duration,
};

use http::Uri;
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::{Intercept, Matcher},
};
use parking_lot::Mutex;
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tower_service::Service;
use url::Host;

use super::hosts::{HostRule, Scope};

const CONNECT: Duration = Duration::from_secs(30);

/// The most refused hosts that a run's record lists.
const MOST_REFUSED: usize = 20;

pub(super) struct Router {
    pub(super) rules: Vec<HostRule>,
    pub(super) console_port: Option<u16>,
    /// The owner's own proxy, if the machine needs one.
    upstream: Matcher,
    pub(super) refused: Mutex<BTreeSet<String>>,
}

/// Why a run got no connection.
pub(super) enum NoRoute {
    Refused(String),
    Failed(io::Error),
}

impl Router {
    /// `env` is what the agent would get with no sandbox, and may name a proxy.
    pub(super) fn new(
        rules: Vec<HostRule>,
        console_port: Option<u16>,
        env: &BTreeMap<String, String>,
    ) -> Self {
        let variable = |name: &str| {
            let names = [name.to_owned(), name.to_lowercase()];
            let own = names.iter().find_map(|name| env.get(name).cloned());
            let inherited = || names.iter().find_map(|name| std::env::var(name).ok());
            own.or_else(inherited).unwrap_or_default()
        };
        let upstream = Matcher::builder()
            .http(variable("HTTP_PROXY"))
            .https(variable("HTTPS_PROXY"))
            .no(variable("NO_PROXY"));
        Self {
            rules,
            console_port,
            upstream: upstream.build(),
            refused: Mutex::default(),
        }
    }

    /// The owner's proxy for this URL. It could not reach this machine's loopback.
    pub(super) fn upstream(&self, url: &str) -> Option<Intercept> {
        let is_loopback = rouse_net::may_be_loopback(&url.parse().ok()?);
        (self.upstream.intercept(&url.parse().ok()?)).filter(|_| !is_loopback)
    }

    /// Connects to `host`. If the connection is instead to the owner's proxy, which is to get a
    /// plain request, this returns that proxy too.
    pub(super) async fn connect(
        &self,
        host: &Host,
        port: u16,
        is_tunnel: bool,
    ) -> Result<(TcpStream, Option<Intercept>), NoRoute> {
        let url = format!(
            "{}://{host}:{port}",
            ["http", "https"][usize::from(is_tunnel)]
        );
        let upstream = self.upstream(&url);
        let addresses = self.check(host, port, upstream.is_some()).await?;
        let connecting = async {
            let Some(upstream) = upstream else {
                return Ok((TcpStream::connect(&addresses[..]).await?, None));
            };
            let (mut connector, proxy) = (HttpConnector::new(), upstream.uri().clone());
            if !is_tunnel {
                let stream = connector.call(proxy).await.map_err(io::Error::other)?;
                return Ok((stream.into_inner(), Some(upstream)));
            }
            let mut tunnel = Tunnel::new(proxy, connector);
            if let Some(credentials) = upstream.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            let target = url.parse::<Uri>().map_err(io::Error::other)?;
            let stream = tunnel.call(target).await.map_err(io::Error::other)?;
            Ok((stream.into_inner(), None))
        };
        let connected = async { timeout(CONNECT, connecting).await? };
        connected.await.map_err(NoRoute::Failed)
    }

    /// Resolves `host` once, and returns those of its addresses that the run may reach.
    async fn check(
        &self,
        host: &Host,
        port: u16,
        has_upstream: bool,
    ) -> Result<Vec<SocketAddr>, NoRoute> {
        // A name that no rule allows is not even resolved, since a look-up can carry data out.
        let scopes = self.rules.iter().filter_map(|rule| rule.scope(host, port));
        let Some(widest) = scopes.max() else {
            let is_web = matches!((host, port), (Host::Domain(_), 80 | 443));
            return Err(self.refuse(match is_web {
                true => host.to_string(),
                false => format!("{host}:{port}"),
            }));
        };
        let found = match lookup_host(format!("{host}:{port}")).await {
            Ok(found) => Vec::from_iter(found),
            // Behind a proxy, a machine often resolves only its own network's names.
            Err(_) if has_upstream => return Ok(Vec::new()),
            Err(error) => return Err(NoRoute::Failed(error)),
        };
        let scope = |address: &SocketAddr| Scope::of(address.ip(), is_own(address.ip()));
        if self.console_port == Some(port) && found.iter().any(|it| is_own(it.ip())) {
            return Err(NoRoute::Refused("no run can reach Rouse's console".into()));
        }
        let allowed = Vec::from_iter(found.iter().copied().filter(|it| scope(it) <= widest));
        // The owner's proxy would resolve the name again, and might take any of its addresses.
        let has_choice = !has_upstream && !allowed.is_empty();
        match found.iter().find(|it| !allowed.contains(it) && !has_choice) {
            Some(local) if scope(local) == Scope::Local => Err(self.refuse(local.to_string())),
            Some(_) => Err(self.refuse(format!("{host}:{port}"))),
            None => Ok(allowed),
        }
    }

    /// `rule` is what the owner would have to add.
    fn refuse(&self, rule: String) -> NoRoute {
        let advice = format!("the sandbox refuses this host; add {rule:?} to `sandbox.hosts`");
        let mut refused = self.refused.lock();
        if refused.len() < MOST_REFUSED {
            refused.insert(rule);
        }
        NoRoute::Refused(advice)
    }
}

/// Only an address of this machine can be bound. Binding sends nothing.
fn is_own(address: IpAddr) -> bool {
    address.to_canonical().is_loopback() || UdpSocket::bind((address, 0)).is_ok()
}
