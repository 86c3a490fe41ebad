//! Whether many subscriptions or a large log slow Rouse down. Each turn starts a new process, so
//! only one runs at a time.

use anyhow::ensure;
use rouse_store::{Store, params};

use super::{KIB, MIB, reading::Backlog};
use crate::{
    Options,
    load::{self, Endpoints, subscribe, webhook_rate},
    receiver::Receiver,
    report::{Samples, Target, heading, judge, ratio},
    server::Site,
};

/// Enough events for the measurement to include Rouse's periodic check of subscriptions.
const EVENTS: usize = 70_000;

pub(super) async fn unmatched(options: &Options) -> anyhow::Result<()> {
    heading("Webhook deliveries a second to 1 subscriber, among a million that do not match");
    let receiver = Receiver::start()?;
    let mut sides = Vec::new();
    for unmatched in [0, options.size(1_000_000)] {
        let site = Site::new(options, "")?;
        let server = site.up().await?;
        subscribe(&server, &receiver, Endpoints::Answering, 1).await?;
        server.stop().await?;
        copy_subscription(&site, unmatched).await?;
        sides.push((site, <[Samples; 3]>::default()));
    }
    for _ in 0..options.rounds {
        for (site, [rates, start_up, memory]) in &mut sides {
            let server = site.up().await?;
            start_up.push(server.start_up.as_secs_f64());
            let at_start = server.usage()?.0;
            rates.push(webhook_rate(options, &server, &receiver, options.size(EVENTS), 1).await?);
            memory.push(server.usage()?.0.max(at_start) / (MIB * KIB));
            server.stop().await?;
        }
    }
    let ([alone, ..], [among, start_up, memory]) = (&sides[0].1, &sides[1].1);
    alone.print("Alone", "/s");
    among.print("Among them", "/s");
    ratio("Ratio", among, alone, Target::AtLeast(0.9));
    judge(
        "GiB of resident memory",
        memory.median(),
        Target::Under(1.5),
    );
    judge(
        "Seconds until ready",
        start_up.median(),
        Target::Under(10.0),
    );
    Ok(())
}

/// Copies the store's one subscription, since a million requests would take minutes. Each copy has
/// its own URL, and filters on a shop of its own that has no events.
async fn copy_subscription(site: &Site, count: usize) -> anyhow::Result<()> {
    const AT_A_TIME: usize = 50_000;
    const COPY: &str = "
        WITH RECURSIVE numbers (n) AS (SELECT ?1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?2)
        INSERT INTO subscriptions (id, incarnation, principal, name, arguments, payload, url, terms,
                                   gap, subscriber)
        SELECT printf('sub_%032x', n), n, principal, name, replace(arguments, 'acme', 'shop-' || n),
               payload, url || n, terms, gap, subscriber
        FROM numbers, (SELECT * FROM subscriptions ORDER BY rowid LIMIT 1)";
    let store = Store::open(site.path().join("data/rouse.db"))?;
    let mut copied = 0;
    while copied < count {
        let (first, last) = (copied + 1, count.min(copied + AT_A_TIME));
        let added = store.write(move |tx| tx.execute(COPY, params![first, last]));
        copied += added.await?;
        ensure!(
            copied == last,
            "{copied} subscriptions were copied, not {last}"
        );
    }
    Ok(())
}

struct Log {
    site: Site,
    oldest: Backlog,
    webhooks: Samples,
    polls: Samples,
    start_up: Samples,
    memory: Samples,
}

impl Log {
    async fn fill(options: &Options, receiver: &Receiver, events: usize) -> anyhow::Result<Self> {
        let (site, polled) = (Site::new(options, "")?, options.size(100_000));
        let server = site.up().await?;
        let oldest = Backlog::publish(options, &server, polled).await?;
        load::fill(options, &server, options.size(events) - polled).await?;
        subscribe(&server, receiver, Endpoints::Answering, 1).await?;
        server.stop().await?;
        // Otherwise the system would still be writing the log to disk during the first turns.
        rustix::fs::sync();
        let [webhooks, polls, start_up, memory] = Default::default();
        Ok(Self {
            site,
            oldest,
            webhooks,
            polls,
            start_up,
            memory,
        })
    }

    async fn turn(&mut self, options: &Options, receiver: &Receiver) -> anyhow::Result<()> {
        let server = self.site.up().await?;
        self.start_up.push(server.start_up.as_secs_f64() * 1e3);
        self.webhooks
            .push(webhook_rate(options, &server, receiver, options.size(30_000), 1).await?);
        self.polls.push(self.oldest.rate(&server).await?);
        self.memory.push(server.usage()?.0 / MIB);
        server.stop().await
    }
}

pub(super) async fn long_log(options: &Options) -> anyhow::Result<()> {
    heading("5 million stored events against 500,000");
    let receiver = Receiver::start()?;
    let mut short = Log::fill(options, &receiver, 500_000).await?;
    let mut long = Log::fill(options, &receiver, 5_000_000).await?;
    for _ in 0..options.rounds {
        short.turn(options, &receiver).await?;
        long.turn(options, &receiver).await?;
    }
    for (what, unit, short, long, target) in [
        (
            "Publish to webhook",
            "/s",
            short.webhooks,
            long.webhooks,
            Target::AtLeast(0.8),
        ),
        (
            "Poll of the oldest",
            "/s",
            short.polls,
            long.polls,
            Target::AtLeast(0.8),
        ),
        (
            "Start-up",
            "ms",
            short.start_up,
            long.start_up,
            Target::None,
        ),
        (
            "Memory after the load",
            "MiB",
            short.memory,
            long.memory,
            Target::None,
        ),
    ] {
        short.print(&format!("{what}, at 500,000"), unit);
        long.print(&format!("{what}, at 5 million"), unit);
        ratio("Ratio", &long, &short, target);
    }
    Ok(())
}
