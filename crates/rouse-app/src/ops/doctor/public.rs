//! `public_url` as a client meets it: its name, its certificate, the sign-in, and streams.

use std::{net::IpAddr, time::Duration};

use jiff::Timestamp;
use reqwest::{Client, Response, StatusCode, header::WWW_AUTHENTICATE, tls::TlsInfo};
use rouse_auth::route_url;
use rouse_net::{client_for, failure_cause, may_be_loopback};
use serde_json::{Value, json};
use tokio::{net::lookup_host, time::timeout};
use url::{Host, Url};

use super::{Finding, Severity};
use crate::{
    config::Config,
    ops::{certificate, health},
};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Whether the name has an address that hosted clients can reach. A loopback one is not judged.
pub(super) async fn check_name(public: &Url) -> Option<Finding> {
    let addresses = match public.host().filter(|_| !may_be_loopback(public))? {
        Host::Ipv4(address) => vec![address.into()],
        Host::Ipv6(address) => vec![address.into()],
        Host::Domain(name) => match timeout(TIMEOUT, lookup_host((name, 0))).await {
            Ok(Ok(found)) => found.map(|it| it.ip()).collect(),
            _ => Vec::new(),
        },
    };
    Some(judge_addresses(public.host_str()?, &addresses))
}

fn judge_addresses(name: &str, addresses: &[IpAddr]) -> Finding {
    let private = addresses.iter().find(|it| !rouse_net::is_public(**it));
    let (verdict, detail) = match (addresses.iter().find(|it| it.is_ipv4()), private) {
        _ if addresses.is_empty() => (
            Severity::Fail,
            "has no address; add an A record for it, or correct `public_url`".into(),
        ),
        (_, Some(private)) => (
            Severity::Warn,
            format!(
                "has the private address {private}. Unless only this network sees that, ChatGPT, \
                 Claude and webhook senders cannot connect; use a public address or a tunnel"
            ),
        ),
        (None, None) => (
            Severity::Warn,
            "has only IPv6 addresses, which Claude and GitHub do not use; add an A record".into(),
        ),
        (Some(address), None) => (Severity::Ok, format!("is at {address}")),
    };
    verdict.on("name", format!("{name} {detail}"))
}

/// The checks for a `public_url` that is known to lead here.
pub(super) async fn check(config: &Config, public: &Url) -> Vec<Finding> {
    let Ok(client) = client_for(public).timeout(TIMEOUT).tls_info(true).build() else {
        return Vec::new();
    };
    let (streams, certificate) = check_streams(&client, public).await;
    let mut findings = Vec::from_iter(certificate.into_iter().chain([streams]));
    if config.gateway.oauth.is_some() && config.appwrite.is_none() {
        findings.push(check_discovery(&client, public).await);
    }
    findings
}

/// Also judges the certificate that the stream came with.
async fn check_streams(client: &Client, public: &Url) -> (Finding, Option<Finding>) {
    let mut certificate = None;
    // The stream's second event comes only after this wait, so a proxy that holds the first back
    // until the end cannot pass.
    let first_event = timeout(health::STREAM_PAUSE / 2, async {
        let reply = client
            .post(route_url(public, health::STREAM_PATH))
            .send()
            .await;
        let mut reply = reply.ok()?.error_for_status().ok()?;
        certificate = check_certificate(&reply);
        reply.chunk().await.ok()?
    });
    let streams = match first_event.await {
        Ok(Some(_)) => Severity::Ok.on("streams", "they pass at once"),
        _ => Severity::Warn.on(
            "streams",
            "your proxy or tunnel holds a stream back, so push delivery and progress do not work, \
             though webhooks and polling do. Turn its buffering off, or use another tunnel",
        ),
    };
    (streams, certificate)
}

/// The client has already refused a certificate that is untrusted, expired or for another name.
fn check_certificate(reply: &Response) -> Option<Finding> {
    let der = reply.extensions().get::<TlsInfo>()?.peer_certificate()?;
    let (starts, expires) = certificate::validity(der)?;
    let is_overdue = Timestamp::now() > expires - starts.duration_until(expires) / 6;
    Some(match is_overdue {
        true => Severity::Warn.on(
            "certificate",
            format!(
                "it expires at {expires:.0}, and should have been renewed; check what renews it"
            ),
        ),
        false => Severity::Ok.on(
            "certificate",
            format!("it is trusted, and lasts until {expires:.0}"),
        ),
    })
}

/// Follows a client from its first refusal to the issuer's metadata.
async fn check_discovery(client: &Client, public: &Url) -> Finding {
    let metadata = match discover(client, public).await {
        Ok(metadata) => metadata,
        Err(fault) => return Severity::Fail.on("discovery", fault),
    };
    let issuer = metadata["issuer"].as_str().unwrap_or_default();
    let methods = metadata["code_challenge_methods_supported"].as_array();
    let takes_documents = metadata["client_id_metadata_document_supported"] == true;
    let (verdict, detail) = if !methods.is_some_and(|it| it.contains(&json!("S256"))) {
        let fix = "lists no S256 in `code_challenge_methods_supported`, so clients refuse it; turn on PKCE there";
        (Severity::Warn, fix)
    } else if !takes_documents && !metadata["registration_endpoint"].is_string() {
        let fix = "takes neither registrations nor metadata documents, so register each client there by hand";
        (Severity::Warn, fix)
    } else {
        (
            Severity::Ok,
            "is found from the URL of /mcp alone, and takes new clients",
        )
    };
    verdict.on("discovery", format!("the issuer {issuer} {detail}"))
}

async fn discover(client: &Client, public: &Url) -> Result<Value, String> {
    const PASS: &str = "have your proxy or tunnel pass it on unchanged";
    let mcp = route_url(public, "/mcp");
    let reply = client.post(&mcp).json(&json!({})).send().await;
    let reply = reply.map_err(|it| format!("{mcp} cannot be reached ({})", failure_cause(it)))?;
    let challenge = reply.headers().get(WWW_AUTHENTICATE);
    let named = challenge.and_then(|it| {
        it.to_str()
            .ok()?
            .split("resource_metadata=\"")
            .nth(1)?
            .split('"')
            .next()
    });
    let Some(named) = named.filter(|_| reply.status() == StatusCode::UNAUTHORIZED) else {
        return Err(format!(
            "{mcp} answered {} and did not say where to sign in. Rouse does that in the header \
             WWW-Authenticate of a 401; {PASS}",
            reply.status()
        ));
    };
    let resource = get_json(named).await;
    let resource = resource.ok_or_else(|| format!("{named} gives no metadata; {PASS}"))?;
    if resource["resource"] != mcp {
        return Err(format!(
            "the running Rouse calls itself {}; restart it, so that it takes `public_url`",
            resource["resource"]
        ));
    }
    let issuer = resource["authorization_servers"][0]
        .as_str()
        .unwrap_or_default();
    let url = Url::parse(issuer).map_err(|_| format!("{named} names no issuer; {PASS}"))?;
    let (origin, path) = (
        url.origin().ascii_serialization(),
        url.path().trim_end_matches('/'),
    );
    let places = [
        format!("{origin}/.well-known/oauth-authorization-server{path}"),
        format!("{origin}/.well-known/openid-configuration{path}"),
        format!("{origin}{path}/.well-known/openid-configuration"),
    ];
    for place in &places {
        if let Some(metadata) = get_json(place).await.filter(|it| it["issuer"] == issuer) {
            return Ok(metadata);
        }
    }
    let place = &places[0];
    Err(format!(
        "the issuer {issuer} has no metadata at {place}; if it is Rouse's own, {PASS}"
    ))
}

async fn get_json(url: &str) -> Option<Value> {
    let url = Url::parse(url).ok()?;
    let client = client_for(&url).timeout(TIMEOUT).build().ok()?;
    let reply = client.get(url).send().await.ok()?.error_for_status().ok()?;
    let body = axum::http::Response::from(reply)
        .map(axum::body::Body::new)
        .into_body();
    serde_json::from_slice(&axum::body::to_bytes(body, 1 << 20).await.ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_needs_a_public_ipv4_address_and_no_private_one() {
        for (addresses, verdict, said) in [
            (
                &["93.184.216.34", "2606:2800::1"][..],
                Severity::Ok,
                "is at 93.",
            ),
            (&[], Severity::Fail, "add an A record"),
            (&["2606:2800::1"], Severity::Warn, "only IPv6"),
            (&["93.184.216.34", "10.0.0.1"], Severity::Warn, "10.0.0.1"),
            (&["100.64.0.1"], Severity::Warn, "private address"),
        ] {
            let addresses = Vec::from_iter(addresses.iter().map(|it| it.parse().unwrap()));
            let found = judge_addresses("a.example", &addresses);
            assert!(
                found.verdict == verdict && found.detail.contains(said),
                "{}",
                found.detail
            );
        }
    }
}
