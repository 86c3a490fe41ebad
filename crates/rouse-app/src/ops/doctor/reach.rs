//! Whether Rouse is up, and whether `public_url` reaches it.

use std::{net::SocketAddr, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::Response;
use rouse_net::{client_for, failure_cause, http_date};
use rouse_store::Store;
use tokio::{net::TcpStream, time::timeout};
use url::Url;

use super::{Finding, Severity, clock::Skew, public};
use crate::{
    config::{Acme, Config, Tls, reachable},
    ops::{
        certificate::{self, Failure},
        health,
    },
};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Makes requests, and notes what time each server thinks it is.
#[derive(Default)]
pub(super) struct Prober {
    skews: Mutex<Vec<Skew>>,
}

impl Prober {
    /// Succeeds on a response with any status.
    pub(super) async fn get(&self, url: &Url) -> Result<Response, String> {
        let client = client_for(url).timeout(TIMEOUT).build();
        let client = client
            .map_err(|_| "this machine has no root certificates; install `ca-certificates`")?;
        let host = url.host_str().unwrap_or_default().to_owned();
        let reply = client.get(url.clone()).send().await;
        let reply = reply
            .map_err(|error| format!("{host} cannot be reached ({})", failure_cause(error)))?;
        if let Some(theirs) = header(&reply, "date").and_then(http_date) {
            let ahead = Timestamp::now().duration_since(theirs);
            let skew = Skew { host, ahead };
            // Rouse's own clock proves nothing, but a large skew means that a proxy set the date.
            if skew.is_large() || !reply.headers().contains_key(health::INSTANCE) {
                self.skews.lock().push(skew);
            }
        }
        Ok(reply)
    }

    pub(super) fn skews(self) -> Vec<Skew> {
        self.skews.into_inner()
    }
}

pub(super) async fn check(config: &Config, store: Option<&Store>, prober: &Prober) -> Vec<Finding> {
    let listen = config.listen;
    let connected = timeout(TIMEOUT, TcpStream::connect(reachable(listen))).await;
    let up = connected.is_ok_and(|it| it.is_ok());
    let mut findings = vec![match up {
        true => Severity::Ok.on("listen", format!("{listen} takes connections")),
        false => Severity::Warn.on(
            "listen",
            format!("nothing listens on {listen}; start `rouse up`"),
        ),
    }];
    match (&config.tls, store) {
        (Some(Tls::Files(files)), _) => findings.push(match files.load() {
            Ok(_) => Severity::Ok.on("tls", "the certificate and its key belong together"),
            Err(problem) => Severity::Fail.on("tls", problem.to_string()),
        }),
        (Some(Tls::Acme(acme)), Some(store)) => findings.push(check_acme(acme, store).await),
        _ => {}
    }
    match &config.public_url {
        Some(_) if !up => {
            findings.push(
                Severity::Warn.on("public_url", "not tried; start `rouse up`, and ask again"),
            );
        }
        Some(url) if store.is_some() || config.storage.is_stateless => {
            findings.extend(public::check_name(url).await);
            let reached = leads_here(url, listen, store, prober).await;
            let is_reached = reached.is_ok();
            findings.push(Severity::of("public_url", reached));
            if is_reached {
                findings.extend(public::check(config, url).await);
            }
        }
        _ => {}
    }
    findings
}

async fn check_acme(acme: &Acme, store: &Store) -> Finding {
    let (current, failure) = (
        certificate::current(store, acme).await,
        store.read(Failure::get).await,
    );
    let (verdict, detail) = match (current, failure) {
        (Err(error), _) | (_, Err(error)) => (Severity::Fail, error.to_string()),
        (Ok(Some(it)), Ok(Some(failure))) if it.expires > Timestamp::now() => {
            (Severity::Warn, failure.text)
        }
        (_, Ok(Some(failure))) => (Severity::Fail, failure.text),
        (Ok(Some(it)), _) => {
            let (authority, renewal) = (acme.authority(), it.renewal());
            (
                Severity::Ok,
                format!("the certificate is from {authority}, and is renewed at {renewal:.0}"),
            )
        }
        (Ok(None), _) => (
            Severity::Warn,
            "there is no certificate yet; `rouse up` gets one".into(),
        ),
    };
    verdict.on("tls", detail)
}

fn header<'a>(reply: &'a Response, name: &str) -> Option<&'a str> {
    reply.headers().get(name)?.to_str().ok()
}

async fn leads_here(
    public: &Url,
    listen: SocketAddr,
    store: Option<&Store>,
    prober: &Prober,
) -> Result<String, String> {
    let base = public.as_str().trim_end_matches('/');
    let url = Url::parse(&format!("{base}/healthz")).map_err(|error| error.to_string())?;
    let fix =
        format!("check its DNS and certificate, and that your proxy or tunnel leads to {listen}");
    let reply = prober.get(&url).await.map_err(|fault| match fault.contains("certificate") {
        true => format!(
            "{fault}; clients refuse that certificate too. Serve a current one for this name, with \
             its whole chain and from a public authority, as `acme` under [tls] does"
        ),
        false => format!("{fault}; {fix}"),
    })?;
    let ours = match store {
        Some(store) => health::instance(store).await.map_err(|it| it.to_string())?,
        None => health::NO_STORE.to_owned(),
    };
    let status = reply.status();
    let arrived = header(&reply, health::HOST_SEEN).unwrap_or_default();
    let is_accepted = Url::parse(&format!("http://{arrived}")).is_ok_and(|seen| {
        seen.host() == public.host()
            || matches!(seen.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
    });
    Err(match header(&reply, health::INSTANCE) {
        None if status.is_redirection() => format!(
            "{url} redirects, which webhook senders do not follow; set `public_url` to where it leads"
        ),
        None => format!(
            "{url} was answered with {status}, and not by Rouse; have your proxy or tunnel pass \
             requests to {listen}, without a sign-in and without the path of `public_url`"
        ),
        Some(instance) if instance != ours => {
            format!("{base} leads to another Rouse, with another store; point it at {listen}")
        }
        Some(_) if !is_accepted => format!(
            "requests arrive with `Host: {arrived}`, which /mcp refuses; have your proxy pass the original on"
        ),
        Some(_) => return Ok(format!("{base} leads here")),
    })
}
