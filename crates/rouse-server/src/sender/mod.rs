//! Posts one signed message to one callback. It knows no log and no subscription.

pub(crate) mod challenge;
mod connector;
mod egress;
mod http1;
mod limits;
mod network;
mod pool;
mod retry;
#[cfg(feature = "internal")]
pub(crate) mod standalone;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use rouse_protocol::signing::Message;
use rouse_protocol::wire::{Control, DeliveryError};
use rouse_protocol::{SigningSecret, header};
use tokio::time::{Instant, timeout_at};

use self::connector::{ConnectError, Connector};
pub use self::egress::CallbackUrl;
use self::egress::EgressGuard;
use self::http1::Request;
use self::limits::HostLimits;
pub(crate) use self::limits::{AttemptPermit, HostQueue};
#[cfg(test)]
pub(crate) use self::network::Io;
pub(crate) use self::network::{Network, SystemNetwork};
use self::pool::Pool;
pub(crate) use self::retry::Schedule;
use crate::Settings;
use crate::clock::Clock;

/// Signs and posts messages, within the limits on hosts and connections.
pub(crate) struct Sender {
    pool: Pool,
    pub(crate) guard: Arc<EgressGuard>,
    hosts: HostLimits,
    timeout: Duration,
    clock: Clock,
}

/// A message to post, with the secrets to sign it with.
#[derive(Clone)]
pub(crate) struct WebhookMessage {
    pub(crate) webhook_id: String,
    pub(crate) body: Bytes,
    pub(crate) secrets: Vec<SigningSecret>,
}

/// The raw result of one request.
pub(crate) enum PostResult {
    Answered {
        status: StatusCode,
        /// Empty if the body was too long or too slow.
        body: Bytes,
        retry_after: Option<Duration>,
    },
    Unanswered(DeliveryError),
    /// The callback has no address that may be dialled.
    Blocked,
    NotSent,
}

/// How one attempt went.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    /// A 2xx, with the start of its body.
    Accepted(Bytes),
    /// A 410 or 413: this message is not wanted.
    Refused(StatusCode),
    /// A 429, with its `Retry-After`.
    Throttled(Option<Duration>),
    /// With the reply's `Retry-After`.
    Failed(DeliveryError, Option<Duration>),
    /// The message was not sent, or waited too long here. The callback is not to blame.
    NotSent,
}

impl Outcome {
    pub(crate) fn error(&self) -> Option<DeliveryError> {
        match self {
            Self::Accepted(_) | Self::NotSent => None,
            Self::Refused(_) | Self::Throttled(_) => Some(DeliveryError::Http4xx),
            Self::Failed(error, _) => Some(*error),
        }
    }
}

impl From<PostResult> for Outcome {
    fn from(exchange: PostResult) -> Self {
        match exchange {
            PostResult::Answered {
                status,
                body,
                retry_after,
            } => match status {
                _ if status.is_success() => Self::Accepted(body),
                StatusCode::GONE | StatusCode::PAYLOAD_TOO_LARGE => Self::Refused(status),
                StatusCode::TOO_MANY_REQUESTS => Self::Throttled(retry_after),
                _ if status.is_server_error() => Self::Failed(DeliveryError::Http5xx, retry_after),
                _ => Self::Failed(DeliveryError::Http4xx, retry_after),
            },
            PostResult::Unanswered(error) => Self::Failed(error, None),
            PostResult::Blocked => Self::Failed(DeliveryError::ConnectionRefused, None),
            PostResult::NotSent => Self::NotSent,
        }
    }
}

impl Sender {
    pub(crate) fn new(settings: &Settings, network: Arc<dyn Network>, clock: Clock) -> Self {
        let guard = EgressGuard::new(settings.allow_loopback, &settings.allow_networks);
        let guard = Arc::new(guard);
        let connections = network.max_connections();
        Self {
            pool: Pool::new(Connector::new(Arc::clone(&guard), network), connections),
            guard,
            hosts: HostLimits::new(settings.host_concurrency, connections),
            timeout: settings.timeout,
            clock,
        }
    }

    /// Makes one attempt, under one deadline for the wait and the request.
    ///
    /// `write` is called only once there is a slot, so that the message has the newest secrets and
    /// time. It returns `None` to send nothing.
    pub(crate) async fn exchange(
        &self,
        url: &CallbackUrl,
        subscription_id: &str,
        write: impl FnOnce() -> Option<WebhookMessage>,
    ) -> PostResult {
        let started = Instant::now();
        let deadline = started + self.timeout;
        let Ok(_slot) = timeout_at(deadline, self.hosts.slot(url.host())).await else {
            return PostResult::NotSent;
        };
        let waited_long = started.elapsed() > self.timeout / 2;
        match self.post(url, subscription_id, write(), deadline).await {
            PostResult::Unanswered(DeliveryError::Timeout) if waited_long => PostResult::NotSent,
            exchange => exchange,
        }
    }

    pub(crate) fn queue(&self, url: &CallbackUrl) -> HostQueue {
        self.hosts.queue(url.host())
    }

    /// Makes one attempt, for a caller who has an [`AttemptPermit`].
    pub(crate) async fn send(
        &self,
        url: &CallbackUrl,
        subscription_id: &str,
        message: Option<WebhookMessage>,
    ) -> Outcome {
        let deadline = Instant::now() + self.timeout;
        self.post(url, subscription_id, message, deadline)
            .await
            .into()
    }

    async fn post(
        &self,
        url: &CallbackUrl,
        subscription_id: &str,
        message: Option<WebhookMessage>,
        deadline: Instant,
    ) -> PostResult {
        let Some(request) = message.and_then(|message| self.sign(url, subscription_id, message))
        else {
            return PostResult::NotSent;
        };
        match self.pool.request(url, &request, deadline).await {
            Ok(reply) => PostResult::Answered {
                status: reply.status,
                body: reply.body.into(),
                retry_after: (reply.retry_after).and_then(|it| retry::after(&it, self.clock.now())),
            },
            Err(error) => classify(&error, url),
        }
    }

    fn sign(
        &self,
        url: &CallbackUrl,
        subscription_id: &str,
        message: WebhookMessage,
    ) -> Option<Request> {
        let timestamp = self.clock.now().unix_seconds();
        let signed = Message::new(&message.webhook_id, timestamp, &message.body);
        let signatures = message.secrets.iter().map(|key| key.sign(&signed));
        let signatures = signatures.reduce(|first, second| format!("{first} {second}"))?;

        let timestamp = timestamp.to_string();
        let headers = [
            ["content-type", "application/json"],
            ["accept-encoding", "identity"],
            [header::WEBHOOK_ID, message.webhook_id.as_str()],
            [header::WEBHOOK_TIMESTAMP, timestamp.as_str()],
            [header::WEBHOOK_SIGNATURE, signatures.as_str()],
            [header::SUBSCRIPTION_ID, subscription_id],
        ];
        Request::new(url, &headers, Some(&message.body[..]))
    }
}

fn classify(error: &ConnectError, url: &CallbackUrl) -> PostResult {
    tracing::debug!(host = url.host(), "cannot reach a callback: {error}");
    match error {
        ConnectError::Blocked => PostResult::Blocked,
        ConnectError::Tls(_) => PostResult::Unanswered(DeliveryError::TlsError),
        ConnectError::Timeout => PostResult::Unanswered(DeliveryError::Timeout),
        _ => PostResult::Unanswered(DeliveryError::ConnectionRefused),
    }
}

/// A new `webhook-id` for a control message.
pub(crate) fn control_id(kind: &str) -> String {
    format!("msg_{kind}_{}", rouse_ids::random_hex::<16>())
}

pub(crate) fn control_body(control: &Control) -> Bytes {
    serde_json::to_vec(control)
        .expect("a control envelope is plain JSON")
        .into()
}
