//! What NATS and Kafka share: their common keys, and the way from a message to an event.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::Timestamp;
use rouse_config::{ConfigPath, OneOrMany, Problem, Secret};
use rouse_net::tls::{Tls, client_config};
use serde_json::Value;

use crate::event_types::Short;
use crate::formats::json;
use crate::ingest::locator::{EventLocator, Header, Location, can_date_an_event, name_part};
use crate::ingest::{JsonBody, RawEvent, SourceContext, WebhookOutcome};
use crate::polling::{FailureKind, PollError};

/// The wait before the first retry. Passes that work follow each other at once.
pub(super) const FIRST_RETRY: Duration = Duration::from_millis(500);
/// About the most bytes of messages that one pass takes.
pub(super) const BYTES_IN_A_PASS: usize = 16 << 20;

/// Declares a source's table: its own keys, then those of [`Common`]. Serde's `flatten` would let
/// unknown keys through.
macro_rules! queue_table {
    ($(#[$meta:meta])* $visibility:vis struct $name:ident { $($own:tt)* }) => {
        $(#[$meta])*
        #[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        $visibility struct $name {
            $($own)*
            /// With `earliest`, a new source also reads the messages that are already there.
            #[serde(default)]
            start: $crate::polling::Start,
            /// The name to sign in with.
            user: Option<String>,
            /// The password of `user`.
            password: Option<rouse_config::Secret>,
            /// Whether to use TLS. By default, only a server on this machine goes without it.
            tls: Option<bool>,
            /// A PEM file of the certificates to trust, in place of the system's.
            ca: Option<rouse_config::ConfigPath>,
            /// A PEM file of Rouse's own certificate, for a server that asks for one.
            certificate: Option<rouse_config::ConfigPath>,
            /// A PEM file of that certificate's private key.
            key: Option<rouse_config::ConfigPath>,
            /// Where the event's name is. The parts of a list are joined with dots, after the
            /// source's name. The default is the message's subject or topic.
            #[serde(default)]
            name: rouse_config::OneOrMany<$crate::event_types::Short<$crate::ingest::locator::Location>>,
            /// Where the event's time is. The default is the message's own.
            time: Option<$crate::event_types::Short<$crate::ingest::locator::Location>>,
            /// Headers to add to the body, for `payload` to read: `{ shop = "X-Shop" }` makes `$.shop`.
            #[serde(default)]
            headers: std::collections::BTreeMap<String, $crate::ingest::locator::Header>,
        }

        impl $name {
            fn common(&self) -> $crate::sources::queue::Common<'_> {
                $crate::sources::queue::Common {
                    user: self.user.as_deref(),
                    password: self.password.as_ref(),
                    tls: self.tls,
                    files: [&self.ca, &self.certificate, &self.key].map(Option::as_ref),
                    name: &self.name,
                    time: self.time.as_deref(),
                    headers: &self.headers,
                }
            }
        }
    };
}
pub(super) use queue_table;

/// The keys that both kinds have.
pub(super) struct Common<'a> {
    pub user: Option<&'a str>,
    pub password: Option<&'a Secret>,
    pub tls: Option<bool>,
    /// `ca`, `certificate` and `key`.
    pub files: [Option<&'a ConfigPath>; 3],
    pub name: &'a OneOrMany<Short<Location>>,
    pub time: Option<&'a Location>,
    pub headers: &'a BTreeMap<String, Header>,
}

/// One message of a queue.
pub(super) struct Message {
    /// Its position and its time, since a stream or topic that is made again has the same positions.
    pub id: String,
    /// Its subject or topic.
    pub name: String,
    pub time: Option<Timestamp>,
    pub headers: HeaderMap,
    pub payload: Bytes,
    /// What `payload` finds under `$._meta`.
    pub meta: Value,
}

/// Leaves out the headers that HTTP could not have, since the configuration cannot name them.
pub(super) fn header_map<'a>(all: impl Iterator<Item = (&'a str, &'a [u8])>) -> HeaderMap {
    let valid = |(name, value): (&str, &[u8])| {
        Some((
            HeaderName::try_from(name).ok()?,
            HeaderValue::from_bytes(value).ok()?,
        ))
    };
    // A map with far more would panic.
    all.filter_map(valid).take(1000).collect()
}

impl Common<'_> {
    pub(super) fn check(&self) -> Result<(), Problem> {
        let (key, message) = match self.files {
            _ if self.user.is_some() != self.password.is_some() => {
                ("user", "`user` and `password` go together")
            }
            [_, Some(_), None] | [_, None, Some(_)] => {
                ("certificate", "`certificate` and `key` go together")
            }
            [Some(_), ..] | [_, Some(_), _] if self.tls == Some(false) => (
                "tls",
                "`ca` and `certificate` need TLS, so remove them or this key",
            ),
            _ => return Ok(()),
        };
        Err(Problem::new([key], message))
    }

    pub(super) fn login(&self) -> Option<(String, String)> {
        Some((self.user?.to_owned(), self.password?.expose().to_owned()))
    }

    /// `None` if the connection goes without TLS.
    pub(super) fn tls_config(
        &self,
        is_local: bool,
        base_dir: &Path,
    ) -> Result<Option<rustls::ClientConfig>, PollError> {
        if !self
            .tls
            .unwrap_or(!is_local || self.files.iter().any(Option::is_some))
        {
            return Ok(None);
        }
        let [roots, certificate, key] = self.files.map(|file| file.map(|it| it.resolve(base_dir)));
        let tls = Tls {
            roots,
            certificate,
            key,
            ..Tls::default()
        };
        let config = client_config(&tls, base_dir).map(Some);
        config
            .map_err(|error| FailureKind::Permanent.because(format!("cannot set up TLS: {error}")))
    }

    /// The error says why the message makes no event.
    pub(super) fn event(
        &self,
        context: &SourceContext,
        message: Message,
    ) -> Result<RawEvent, String> {
        let unfit = |why: &str| format!("the message {} was passed over: {why}", message.id);
        // A message without a body still says that something happened, such as a key's deletion.
        let text = match json::without_bom(&message.payload) {
            [] => b"{}",
            text => text,
        };
        let limit = context.pipeline.limits.ingest_body;
        if text.len() as u64 > limit {
            return Err(unfit("it is larger than limits.ingest_body"));
        }
        json::check_ingested(text, limit).map_err(|error| unfit(&error.to_string()))?;
        let (mut value, mended) = json::parse_repairing(text).map_err(|why| unfit(&why))?;
        let Value::Object(members) = &mut value else {
            return Err(unfit(&format!(
                "it must be a JSON object, but is {}",
                json::type_name(&value)
            )));
        };
        for (member, name) in self.headers {
            if let Some(value) = name.find(&message.headers) {
                members.entry(member).or_insert_with(|| value.into());
            }
        }
        members.insert("_meta".into(), message.meta);
        let locator = EventLocator {
            name: self.name.as_slice(),
            id: &[],
            time: self.time,
        };
        let mut event = match locator.read_message(
            &context.source,
            &message.headers,
            JsonBody { value, mended },
        ) {
            Ok(event) => event,
            Err(WebhookOutcome::Unfit { message, .. }) => return Err(unfit(&message)),
            Err(_) => return Err(unfit("it has no name")),
        };
        if locator.name.is_empty() {
            event.name = format!("{}.{}", event.name, name_part(&message.name));
        }
        event.timestamp = event.timestamp.or(message.time.filter(can_date_an_event));
        Ok(event.id(message.id))
    }
}
