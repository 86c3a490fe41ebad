//! What is measured.

mod backlog;
mod history;
mod latency;
mod reading;
mod replicas;
mod resting;
mod scale;
mod streams;
mod triggers;
mod webhooks;

use crate::Options;

const KIB: f64 = 1024.0;
const MIB: f64 = KIB * KIB;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Scenario {
    /// Publish to webhook, with 1 subscriber
    One,
    /// With 10
    Ten,
    /// With 1,000
    Thousand,
    /// Over TLS, to 100 hosts that answer in 50 ms
    Tls,
    /// While a tenth of the endpoints hang
    Hanging,
    /// Push to 1,000 streams
    Push,
    /// Poll, catching up
    Poll,
    /// Taking in a backlog from NATS and from PostgreSQL, beside /publish
    Backlog,
    /// Publish to receipt, at 100 events a second
    Latency,
    /// Event to the start of a command agent
    Agent,
    /// Events through a trigger without an agent, to a webhook
    Trigger,
    /// With a million subscriptions that do not match
    Unmatched,
    /// 50,000 idle streams
    Streams,
    /// Idle, with one trigger
    Idle,
    /// 10,000 waiting cases
    Cases,
    /// 5 million stored events against 500,000. It needs 8 GB of disk
    Log,
    /// One and two replicas on PostgreSQL
    Postgres,
    /// The console and a trigger, after a million runs and among 10,000 triggers. It needs 5 GB of disk
    History,
}

impl Scenario {
    pub(crate) async fn run(self, options: &Options) -> anyhow::Result<()> {
        match self {
            Self::One => webhooks::fan_out(options, 1, 50_000, 0.75).await,
            Self::Ten => webhooks::fan_out(options, 10, 10_000, 1.25).await,
            Self::Thousand => webhooks::fan_out(options, 1_000, 120, 1.0).await,
            Self::Tls => webhooks::over_tls(options).await,
            Self::Hanging => webhooks::hanging(options).await,
            Self::Push => reading::push(options).await,
            Self::Poll => reading::poll(options).await,
            Self::Backlog => backlog::rates(options).await,
            Self::Latency => latency::webhook(options).await,
            Self::Agent => latency::agent(options).await,
            Self::Trigger => triggers::beside_relay(options).await,
            Self::History => history::long_history(options).await,
            Self::Unmatched => scale::unmatched(options).await,
            Self::Streams => streams::idle(options).await,
            Self::Idle => resting::idle(options).await,
            Self::Cases => resting::cases(options).await,
            Self::Postgres => replicas::rates(options).await,
            Self::Log => scale::long_log(options).await,
        }
    }
}
