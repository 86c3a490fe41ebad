//! The kinds of source, one to a folder.
//!
//! To add a kind, write its settings, implement [`SourceKind`](crate::ingest::SourceKind) for them,
//! and give them a line in [`source_kinds!`](crate::source_kinds). The folder may be in another
//! crate. `tests/it/source_contract` fails until the kind has an example there, and
//! `cargo xtask generate` puts the settings' doc comments in the schema and the manual.

pub mod alertmanager;
pub mod cloudevents;
#[cfg(feature = "feeds")]
pub mod feed;
pub mod files;
pub mod gitea;
pub mod github;
pub mod grafana;
pub mod http;
#[cfg(feature = "mail")]
pub mod imap;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "nats")]
pub mod nats;
pub mod pagerduty;
pub mod postgres;
pub mod publish;
#[cfg(any(feature = "kafka", feature = "nats"))]
mod queue;
pub mod schedule;
pub mod slack;
pub mod standard_webhooks;
pub mod stripe;
pub mod tool;
pub mod webhook;

use crate::ingest::Source;

/// Defines the enum that reads one entry of `[sources]`, and turns into a [`Source`]. It has the
/// gateway's own kinds, and those between the braces: `"sqs" => Sqs(rouse_sqs::Config)`.
/// The crate that calls it needs the gateway's Cargo features under the same names.
#[macro_export]
macro_rules! source_kinds {
    ($visibility:vis $table:ident { $($kind:literal => $variant:ident($config:ty)),* $(,)? }) => {
        $crate::source_kinds! { @all $visibility $table,
            "publish" => Publish($crate::sources::publish::Config),
            "github" => Github($crate::sources::github::Config),
            "gitea" => Gitea($crate::sources::gitea::Config),
            "stripe" => Stripe($crate::sources::stripe::Config),
            "slack" => Slack($crate::sources::slack::Config),
            "standard-webhooks" => StandardWebhooks($crate::sources::standard_webhooks::Config),
            "webhook" => Webhook($crate::sources::webhook::Config),
            "tool" => Tool($crate::sources::tool::Config),
            "http" => Http($crate::sources::http::Config),
            "schedule" => Schedule($crate::sources::schedule::Config),
            "alertmanager" => Alertmanager($crate::sources::alertmanager::Config),
            "grafana" => Grafana($crate::sources::grafana::Config),
            "pagerduty" => Pagerduty($crate::sources::pagerduty::Config),
            "cloudevents" => Cloudevents($crate::sources::cloudevents::Config),
            "files" => Files($crate::sources::files::Config),
            "postgres" => Postgres($crate::sources::postgres::Config),
            #[cfg(feature = "feeds")] "feed" => Feed($crate::sources::feed::Config),
            #[cfg(feature = "mail")] "imap" => Imap($crate::sources::imap::Config),
            #[cfg(feature = "nats")] "nats" => Nats($crate::sources::nats::Config),
            #[cfg(feature = "kafka")] "kafka" => Kafka($crate::sources::kafka::Config),
            $($kind => $variant($config),)*
        }
    };
    (@all $visibility:vis $table:ident, $($(#[$only:meta])? $kind:literal => $variant:ident($config:ty),)*) => {
        #[derive(::serde::Deserialize, ::schemars::JsonSchema)]
        #[serde(tag = "kind")]
        $visibility enum $table {
            $($(#[$only])? #[serde(rename = $kind)] $variant(Box<$config>),)*
        }

        impl From<$table> for $crate::Source {
            fn from(table: $table) -> Self {
                match table {
                    $($(#[$only])? $table::$variant(config) => Self::new($kind, *config),)*
                }
            }
        }
    };
}

source_kinds!(OwnKinds {});

impl<'de> serde::Deserialize<'de> for Source {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        OwnKinds::deserialize(deserializer).map(Self::from)
    }
}
