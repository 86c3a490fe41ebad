//! Reads a URL that an agent may have chosen, so only at a public address.

use std::net::{IpAddr, SocketAddr};

use http::header::{ACCEPT, HeaderMap, HeaderValue};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use rouse_config::ByteSize;
use rouse_net::{is_loopback, is_public, may_be_loopback};
use serde_json::Value;
use url::{Host, Url};

use super::web::{HttpClient, host_of};
use crate::formats::encoding;

const LARGEST_REPLY: ByteSize = ByteSize::new(4 << 20);

/// Refuses a URL that plainly leads to no public address. A name is checked at each connection.
pub fn check(url: &Url, allow_loopback: bool) -> Result<(), String> {
    let is_allowed = match url.host() {
        _ if may_be_loopback(url) => allow_loopback && is_loopback(url),
        Some(Host::Ipv4(address)) => is_public(IpAddr::V4(address)),
        Some(Host::Ipv6(address)) => is_public(IpAddr::V6(address)),
        Some(Host::Domain(name)) => name.trim_end_matches('.').contains('.'),
        None => false,
    };
    is_allowed
        .then_some(())
        .ok_or_else(|| not_public(host_of(url)))
}

fn not_public(host: &str) -> String {
    format!("{host} is no public address; only an `http` source in the configuration may poll it")
}

/// The JSON at `url`, or else its text. It follows a redirect only within the URL's origin.
pub async fn read(url: Url, allow_loopback: bool) -> Result<Value, String> {
    check(&url, allow_loopback)?;
    let accept = HeaderValue::from_static("application/json, text/*;q=0.9, */*;q=0.1");
    let headers = HeaderMap::from_iter([(ACCEPT, accept)]);
    let mut http = HttpClient::new(url.clone(), headers, None, Some(LARGEST_REPLY));
    http.is_public_only = !is_loopback(&url);
    let reply = http.get(&url, None).await.map_err(|it| it.message)?;
    if !reply.status.is_success() {
        return Err(format!("{} answered {}", host_of(&url), reply.status));
    }
    let kind = encoding::media_type(&reply.headers);
    let is =
        |name| (kind.as_ref()).is_some_and(|it| it.subtype() == name || it.suffix() == Some(name));
    if is(mime::JSON) {
        return reply.json().map_err(|it| it.message);
    }
    if reply.body.contains(&0) {
        return Err(format!(
            "the reply of {} is neither text nor JSON",
            host_of(&url)
        ));
    }
    let text = String::from_utf8_lossy(&reply.body);
    #[cfg(any(feature = "feeds", feature = "mail"))]
    if is(mime::HTML) {
        return Ok(crate::formats::html::text(&text).into());
    }
    Ok(text.into())
}

/// Resolves a name to its public addresses only, so that DNS cannot lead to this network.
pub(super) struct PublicResolver;

impl Resolve for PublicResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let found = Vec::from_iter(found.filter(|it: &SocketAddr| is_public(it.ip())));
            match found.is_empty() {
                true => Err(not_public(name.as_str()).into()),
                false => Ok(Box::new(found.into_iter()) as Addrs),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These addresses are only checked. Nothing is sent to them.
    #[tokio::test]
    async fn only_a_public_address_passes() {
        let passes = |host: &str| check(&format!("https://{host}/").parse().unwrap(), true).is_ok();
        assert!(passes("example.com") && passes("127.0.0.1"));
        for host in ["192.0.2.1", "[2001:db8::1]", "intranet", "app.localhost"] {
            assert!(!passes(host), "{host}");
        }
        let resolved = PublicResolver.resolve("localhost".parse().unwrap()).await;
        assert!(
            resolved
                .err()
                .unwrap()
                .to_string()
                .contains("no public address")
        );
    }
}
