//! Which addresses a callback may have. A subscriber must not be able to reach our own network.

use std::fmt::Display;
use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;
use rouse_protocol::Error;
use url::{Host, Url};

const MAX_URL_BYTES: usize = 2048;

/// Decides which addresses may be dialled.
pub(crate) struct EgressGuard {
    allow_loopback: bool,
    allow_networks: Vec<IpNet>,
}

/// A well-formed callback. Its path may be a credential, so only its host is ever shown.
#[derive(Clone)]
pub struct CallbackUrl {
    /// As the subscriber spelled it, which is part of the subscription's key.
    text: String,
    uri: Uri,
}

impl CallbackUrl {
    /// Parses as browsers do, which gives every spelling of an IP address its one usual form.
    pub fn parse(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_URL_BYTES || text.contains(char::is_control) {
            let cause = format!("it is over {MAX_URL_BYTES} bytes, or has a control character");
            return Err(refused(cause));
        }
        let no_url = |cause: &dyn Display| refused(format!("it is no URL ({cause})"));
        let mut url = Url::parse(text).map_err(|cause| no_url(&cause))?;
        if !matches!(url.scheme(), "https" | "http") {
            return Err(refused("it must start with https://"));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(refused("it must not hold a user name or password"));
        }
        url.set_fragment(None);
        let uri = url.as_str().parse::<Uri>().map_err(|it| no_url(&it))?;
        Ok(Self {
            text: text.to_owned(),
            uri,
        })
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn uri(&self) -> &Uri {
        &self.uri
    }

    /// Whether it has the origin of one of `prefixes`, and starts with the same whole path segments.
    pub(crate) fn is_under_any(&self, prefixes: &[Url]) -> bool {
        let Ok(url) = Url::parse(&self.text) else {
            return false;
        };
        // A server may decode these into a path outside the prefix.
        let path = url.path().to_ascii_lowercase();
        let escapes = ["%2f", "%5c", "%2e", ".."];
        !escapes.iter().any(|it| path.contains(it))
            && prefixes.iter().any(|prefix| {
                let rest = url.path().strip_prefix(prefix.path().trim_end_matches('/'));
                url.origin() == prefix.origin()
                    && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            })
    }

    /// The host, with the port if that is not the usual one.
    pub(crate) fn host(&self) -> &str {
        self.uri
            .authority()
            .map_or("", |authority| authority.as_str())
    }
}

impl EgressGuard {
    pub(crate) fn new(allow_loopback: bool, allow_networks: &[IpNet]) -> Self {
        Self {
            allow_loopback,
            allow_networks: allow_networks.to_vec(),
        }
    }

    /// Refuses a URL that is forbidden without a DNS look-up. Names are checked on each connection
    /// instead, since their addresses can change.
    pub(crate) fn check(&self, url: &CallbackUrl) -> Result<(), Error> {
        let (host, encrypted) = (url.uri.host().unwrap_or_default(), is_encrypted(&url.uri));
        let name = host.trim_end_matches('.');
        let localhost = name == "localhost" || name.ends_with(".localhost");
        let known = literal(host).or(localhost.then_some(IpAddr::from([127, 0, 0, 1])));
        let problem = match known {
            Some(address) if self.allows(address, encrypted) => return Ok(()),
            None if encrypted => return Ok(()),
            Some(address) if address.is_loopback() => {
                "it is on loopback, which this server does not allow (egress.allow_loopback)"
            }
            Some(_) if encrypted => "its address is not public (egress.allow_networks)",
            _ => "it must start with https://",
        };
        Err(refused(problem))
    }

    pub(super) fn allows(&self, address: IpAddr, encrypted: bool) -> bool {
        if address.is_loopback() && self.allow_loopback {
            return true;
        }
        let listed = self.allow_networks.iter().any(|it| it.contains(&address));
        encrypted && (listed || rouse_net::is_public(address))
    }
}

pub(super) fn is_encrypted(uri: &Uri) -> bool {
    uri.scheme_str() == Some("https")
}

/// The host as an IP address, or `None` if it is a name.
pub(super) fn literal(host: &str) -> Option<IpAddr> {
    match Host::parse(host).ok()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

pub(super) fn refused(cause: impl Display) -> Error {
    Error::invalid_params(format!("`delivery.url` is refused: {cause}"))
}
