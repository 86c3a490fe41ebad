//! The kinds of source, one to a folder.
//!
//! To add a kind, write its settings, implement [`SourceKind`](crate::ingest::SourceKind) for them,
//! and give them a line in [`source_kinds!`](crate::source_kinds). The folder may be in another
//! crate. `tests/it/source_contract` fails until the kind has an example there, and
//! `cargo xtask generate` puts the settings' doc comments in the schema and the manual.

pub mod gitea;
pub mod github;
pub mod http;
pub mod publish;
pub mod schedule;
pub mod slack;
pub mod standard_webhooks;
pub mod stripe;
pub mod tool;
pub mod webhook;

use crate::ingest::Source;

/// Defines the enum that reads one entry of `[sources]`, and turns into a [`Source`]. It has the
/// gateway's own kinds, and those between the braces: `"kafka" => Kafka(rouse_kafka::Config)`.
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
            $($kind => $variant($config),)*
        }
    };
    (@all $visibility:vis $table:ident, $($kind:literal => $variant:ident($config:ty),)*) => {
        #[derive(::serde::Deserialize, ::schemars::JsonSchema)]
        #[serde(tag = "kind")]
        $visibility enum $table {
            $(#[serde(rename = $kind)] $variant(Box<$config>),)*
        }

        impl From<$table> for $crate::Source {
            fn from(table: $table) -> Self {
                match table {
                    $($table::$variant(config) => Self::new($kind, *config),)*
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
