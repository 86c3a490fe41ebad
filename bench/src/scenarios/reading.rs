//! Push and poll.

use std::{ops::Range, sync::Arc};

use anyhow::Context;
use arc_swap::ArcSwap;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::json;
use tokio::task::JoinSet;

use crate::{
    Options,
    client::Client,
    event, load,
    report::{Samples, Target, heading, ratio},
    server::{Contender, Server, Site},
    tally::Tally,
};

const STREAMS: usize = 1_000;
const SDK_BUFFER: usize = 10_000;

/// Opens a stream, and waits until the server reports it as active.
pub(super) async fn open_stream(client: &mut Client) -> anyhow::Result<Incoming> {
    let mut stream = client
        .open("events/stream", json!({ "arguments": { "shop": "acme" } }))
        .await?;
    let first = stream
        .frame()
        .await
        .context("a stream ended")??
        .into_data()
        .unwrap_or_default();
    let first = String::from_utf8_lossy(&first);
    anyhow::ensure!(
        first.contains("events/active"),
        "a stream began with {first}"
    );
    Ok(stream)
}

async fn count(mut stream: Incoming, subscriber: usize, tally: Arc<ArcSwap<Tally>>) {
    let mut unread = Vec::new();
    while let Some(Ok(frame)) = stream.frame().await {
        unread.extend_from_slice(&frame.into_data().unwrap_or_default());
        let whole = memchr::memrchr(b'\n', &unread).unwrap_or(0);
        event::serials(&unread[..whole]).for_each(|serial| tally.load().record(subscriber, serial));
        unread.drain(..whole);
    }
}

async fn push_turn(options: &Options, who: Contender, events: usize) -> anyhow::Result<f64> {
    let site = Site::new(options, "")?;
    let (server, streams) = (site.start(who, "").await?, options.size(STREAMS));
    let (current, mut readers) = (Arc::new(ArcSwap::new(Tally::new(0, 0))), JoinSet::new());
    for subscriber in 0..streams {
        readers.spawn(count(
            open_stream(&mut Client::connect(server.address).await?).await?,
            subscriber,
            Arc::clone(&current),
        ));
    }
    let mut rate = 0.0;
    for events in [events / 10, events] {
        let tally = Tally::new(events, streams);
        current.store(Arc::clone(&tally));
        (_, rate) = tokio::try_join!(load::publish(options, &server, &tally), tally.rate())?;
    }
    server.stop().await?;
    Ok(rate)
}

pub(super) async fn push(options: &Options) -> anyhow::Result<()> {
    const EVENTS: usize = 60;
    heading("Pushed events a second, over 1,000 streams");
    let [mut rouse, mut sdk]: [Samples; 2] = Default::default();
    for _ in 0..options.rounds {
        rouse.push(push_turn(options, Contender::Rouse, EVENTS).await?);
        sdk.push(push_turn(options, Contender::Sdk, EVENTS).await?);
    }
    rouse.print("Rouse", "/s");
    sdk.print("SDK", "/s");
    ratio("Rouse : SDK", &rouse, &sdk, Target::AtLeast(3.0));
    Ok(())
}

#[derive(Deserialize)]
struct Reply {
    result: Page,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    cursor: String,
    #[serde(default)]
    has_more: bool,
}

async fn page(client: &mut Client, cursor: Option<&str>, tally: &Tally) -> anyhow::Result<Page> {
    let params = json!({ "arguments": { "shop": "acme" }, "cursor": cursor, "maxEvents": 1000 });
    let reply = client.call("events/poll", params).await?;
    event::serials(&reply).for_each(|serial| tally.record(0, serial));
    Ok(serde_json::from_slice::<Reply>(&reply)?.result)
}

/// Published events that a polling client has yet to read.
pub(super) struct Backlog {
    cursor: String,
    serials: Range<usize>,
}

impl Backlog {
    pub(super) async fn publish(
        options: &Options,
        server: &Server,
        events: usize,
    ) -> anyhow::Result<Self> {
        let mut backlog = Self::expect(server, 0..0).await?;
        backlog.serials = load::fill(options, server, events).await?;
        Ok(backlog)
    }

    /// Starts at the end of the log, before these events come.
    pub(super) async fn expect(server: &Server, serials: Range<usize>) -> anyhow::Result<Self> {
        let mut client = Client::connect(server.address).await?;
        let cursor = page(&mut client, None, &Tally::new(0, 0)).await?.cursor;
        Ok(Self { cursor, serials })
    }

    /// Measures the events a second that one client polls. It may stop before the end of the log.
    pub(super) async fn rate(&self, server: &Server) -> anyhow::Result<f64> {
        let mut client = Client::connect(server.address).await?;
        let tally = Tally::of(self.serials.clone(), 1);
        let mut last = page(&mut client, Some(&self.cursor), &tally).await?;
        while last.has_more && tally.arrived() < self.serials.len() {
            last = page(&mut client, Some(&last.cursor), &tally).await?;
        }
        tally.rate().await
    }
}

pub(super) async fn poll(options: &Options) -> anyhow::Result<()> {
    heading("Polled events a second, for one client that catches up");
    let (ours, theirs) = (Site::new(options, "")?, Site::new(options, "")?);
    let (server, other) = (ours.up().await?, theirs.start(Contender::Sdk, "").await?);
    let backlog = Backlog::publish(options, &server, options.size(100_000)).await?;
    let held = Backlog::publish(options, &other, options.size(SDK_BUFFER)).await?;
    let [mut rouse, mut sdk]: [Samples; 2] = Default::default();
    // Warms up Node's JIT compiler.
    held.rate(&other).await?;
    for _ in 0..options.rounds {
        rouse.push(backlog.rate(&server).await?);
        sdk.push(held.rate(&other).await?);
    }
    rouse.print("Rouse, on 100,000 from its store", "/s");
    sdk.print("SDK, on the 10,000 that it holds", "/s");
    ratio("Rouse : SDK", &rouse, &sdk, Target::AtLeast(4.0));
    server.stop().await
}
