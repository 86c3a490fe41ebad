//! The sender, for a server that keeps its subscriptions elsewhere.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rouse_protocol::wire::DeliveryError;
use rouse_protocol::{Error, SigningSecret};
use tokio::time::{Instant, timeout};

use super::challenge::{ChallengeTarget, Challenges};
use super::http1::Request;
use super::{
    CallbackUrl, Network, Outcome, PostResult, Sender, SystemNetwork, WebhookMessage, egress,
};
use crate::Settings;
use crate::clock::Clock;

/// Verifies callbacks and posts to them, under the egress rules and limits of its [`Settings`].
pub struct StandaloneSender {
    sender: Sender,
    network: Arc<dyn Network>,
    challenges: Challenges,
}

/// One message for one subscription.
pub struct OutgoingWebhook {
    /// The value of `X-MCP-Subscription-Id`.
    pub subscription_id: String,
    /// The same on each attempt.
    pub webhook_id: String,
    /// JSON.
    pub body: Bytes,
    /// Signs each attempt anew.
    pub secret: SigningSecret,
}

/// How one attempt went.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AttemptOutcome {
    /// A 2xx.
    Delivered,
    /// Retrying cannot help, for this reason: `http_410`, `http_413` or `forbidden_address`.
    Rejected(&'static str),
    /// With the reply's `Retry-After`.
    Failed(DeliveryError, Option<Duration>),
}

impl StandaloneSender {
    /// Creates a sender. It opens no connection until it is used.
    pub fn new(settings: &Settings) -> Self {
        Self::on(Arc::new(SystemNetwork::default()), settings)
    }

    fn on(network: Arc<dyn Network>, settings: &Settings) -> Self {
        let settings = settings.clone().within_bounds();
        Self {
            sender: Sender::new(&settings, Arc::clone(&network), Clock::system()),
            network,
            challenges: Challenges::new(),
        }
    }

    /// Refuses a callback unless it has addresses, and all are allowed. Each connection checks its
    /// own address again.
    pub async fn check_addresses(&self, url: &CallbackUrl) -> Result<(), Error> {
        let guard = &self.sender.guard;
        guard.check(url)?;
        let host = url.uri().host().unwrap_or_default();
        if egress::literal(host).is_some() {
            return Ok(());
        }
        let found = timeout(self.sender.timeout, self.network.resolve(host)).await;
        let found = found.map_err(|_| {
            let message = "looking up the callback's host took too long";
            Error::callback_endpoint(DeliveryError::Timeout, message)
        })?;
        let allowed =
            |address| guard.allows(embedded_ipv4(address), egress::is_encrypted(url.uri()));
        // One message for both, so that a caller learns nothing of our own network's names.
        match found {
            Ok(addresses) if !addresses.is_empty() && addresses.iter().copied().all(allowed) => {
                Ok(())
            }
            _ => Err(egress::refused(
                "its host must resolve, and only to public addresses (egress.allow_networks)",
            )),
        }
    }

    /// Gets a document of up to 16 KiB from a stranger's URL, and follows no redirect. The error
    /// does not tell a forbidden address from one that is down, which would map our own network.
    pub async fn get(&self, url: &str) -> Result<Bytes, String> {
        let rule = "it must be at a public https address (see [egress]) that answers in time";
        let url = CallbackUrl::parse(url).ok();
        let url = url
            .filter(|it| self.sender.guard.check(it).is_ok())
            .ok_or(rule)?;
        let request = Request::new(&url, &[["accept", "application/json"]], None).ok_or(rule)?;
        let deadline = Instant::now() + self.sender.timeout;
        let reply = self.sender.pool.request(&url, &request, deadline);
        match reply.await.map_err(|_| rule)? {
            reply if reply.status != 200 => Err(format!("its server answered {}", reply.status)),
            reply if reply.body.is_empty() => Err("it is empty, or over 16 KiB".into()),
            reply => Ok(reply.body.into()),
        }
    }

    /// Sends a challenge, even if one passed recently. Failures are limited by `caller` and host.
    pub async fn verify(
        &self,
        caller: &str,
        url: &CallbackUrl,
        subscription_id: &str,
        secret: &SigningSecret,
    ) -> Result<(), Error> {
        self.challenges.forget_old(Instant::now());
        let target = ChallengeTarget {
            identity: caller,
            url,
            subscription_id,
            secret,
        };
        let on_redirect = DeliveryError::ChallengeFailed;
        self.challenges
            .demand(&self.sender, &target, on_redirect)
            .await
    }

    /// Makes one attempt. Returns `None` if `wanted` is false once there is a slot.
    pub async fn attempt(
        &self,
        url: &CallbackUrl,
        webhook: &OutgoingWebhook,
        wanted: impl Fn() -> bool,
    ) -> Option<AttemptOutcome> {
        let write = || {
            wanted().then(|| WebhookMessage {
                webhook_id: webhook.webhook_id.clone(),
                body: webhook.body.clone(),
                secrets: vec![webhook.secret.clone()],
            })
        };
        let exchange = self.sender.exchange(url, &webhook.subscription_id, write);
        let outcome = match exchange.await {
            PostResult::Blocked => return Some(AttemptOutcome::Rejected("forbidden_address")),
            exchange => exchange.into(),
        };
        Some(match outcome {
            Outcome::Accepted(_) => AttemptOutcome::Delivered,
            Outcome::Refused(http::StatusCode::GONE) => AttemptOutcome::Rejected("http_410"),
            Outcome::Refused(_) => AttemptOutcome::Rejected("http_413"),
            Outcome::Throttled(wait) => AttemptOutcome::Failed(DeliveryError::Http4xx, wait),
            Outcome::Failed(error, wait) => AttemptOutcome::Failed(error, wait),
            Outcome::NotSent if wanted() => AttemptOutcome::Failed(DeliveryError::Timeout, None),
            Outcome::NotSent => return None,
        })
    }
}

/// The IPv4 address inside a mapped or NAT64 one. A resolver may give both forms for one host.
fn embedded_ipv4(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) if matches!(v6.segments(), [0x64, 0xff9b, 0, 0, 0, 0, _, _]) => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        other => other.to_canonical(),
    }
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::net::SocketAddr;

    use async_trait::async_trait;
    use rouse_protocol::ErrorKind;

    use super::*;
    use crate::sender::network::Io;

    /// Resolves every name to these, or never answers. It has no sockets.
    struct Names(Option<&'static [&'static str]>);

    #[async_trait]
    impl Network for Names {
        async fn resolve(&self, _: &str) -> io::Result<Vec<IpAddr>> {
            match self.0 {
                Some(addresses) => Ok(addresses.iter().map(|it| it.parse().unwrap()).collect()),
                None => std::future::pending().await,
            }
        }

        async fn dial(&self, address: SocketAddr) -> io::Result<Box<dyn Io>> {
            panic!("dialled {address}")
        }

        fn tls(&self) -> Result<Arc<rustls::ClientConfig>, rustls::Error> {
            Err(rustls::Error::HandshakeNotComplete)
        }
    }

    fn sender(addresses: Option<&'static [&'static str]>) -> (StandaloneSender, CallbackUrl) {
        let sender = StandaloneSender::on(Arc::new(Names(addresses)), &Settings::default());
        (
            sender,
            CallbackUrl::parse("https://hooks.example/a").unwrap(),
        )
    }

    #[tokio::test(start_paused = true)]
    async fn h11_every_address_of_a_callback_must_be_public() {
        let invalid = Some(ErrorKind::InvalidParams);
        for (addresses, expected) in [
            (Some(&["93.184.216.34", "64:ff9b::5db8:d822"][..]), None),
            (Some(&["93.184.216.34", "10.0.0.1"]), invalid),
            (Some(&["93.184.216.34", "64:ff9b::a00:1"]), invalid),
            (Some(&["::ffff:127.0.0.1"]), invalid),
            (Some(&[]), invalid),
            (None, Some(ErrorKind::CallbackEndpoint)),
        ] {
            let (sender, callback) = sender(addresses);
            let refusal = sender.check_addresses(&callback).await.err();
            assert_eq!(refusal.map(|it| it.kind()), expected, "{addresses:?}");
        }
    }

    #[tokio::test]
    async fn h11_a_private_address_is_rejected_and_an_unwanted_webhook_is_not_sent() {
        let (sender, callback) = sender(Some(&["10.0.0.1"]));
        let webhook = OutgoingWebhook {
            subscription_id: "sub_1".into(),
            webhook_id: "msg_1".into(),
            body: "{}".into(),
            secret: SigningSecret::generate(),
        };
        let attempt = sender.attempt(&callback, &webhook, || true).await;
        assert_eq!(attempt, Some(AttemptOutcome::Rejected("forbidden_address")));
        assert_eq!(sender.attempt(&callback, &webhook, || false).await, None);
    }
}
