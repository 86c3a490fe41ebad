//! Replicas on PostgreSQL. The database shares its cores with everything else.

use std::time::Duration;

use super::reading::Backlog;
use crate::{
    Options,
    load::{Endpoints, subscribe, webhook_rate},
    receiver::Receiver,
    report::{Samples, Target, heading, ratio},
    server::{Server, Site},
};

/// The subscribers, and the events that each gets.
const WEBHOOKS: [(usize, usize); 2] = [(1, 20_000), (10, 5_000)];

/// What the turns of one side have measured.
#[derive(Default)]
struct Side {
    poll: Samples,
    /// For each of [`WEBHOOKS`], the deliveries a second.
    rates: [Samples; 2],
    /// The same for each second of processor time that the replicas use.
    yields: [Samples; 2],
}

/// The processor time of all replicas.
fn processor_time(first: &Server, others: &[(Server, Site)]) -> anyhow::Result<Duration> {
    let servers = [first].into_iter().chain(others.iter().map(|it| &it.0));
    servers.map(|server| Ok(server.usage()?.1)).sum()
}

/// Publishers spread evenly over the replicas.
async fn turn(
    options: &Options,
    store: Option<String>,
    replicas: usize,
    side: &mut Side,
) -> anyhow::Result<()> {
    let store = store.map_or_else(String::new, |url| format!("store = '{url}'"));
    let (site, receiver) = (Site::new(options, &store)?, Receiver::start()?);
    let (mut server, mut others) = (site.up().await?, Vec::new());
    for _ in 1..replicas {
        let site = Site::new(options, &store)?;
        let other = site.up().await?;
        server.replicas.push(other.address);
        others.push((other, site));
    }
    let polled = Backlog::publish(options, &server, options.size(20_000)).await?;
    side.poll.push(polled.rate(&server).await?);
    for (index, (subscribers, events)) in WEBHOOKS.into_iter().enumerate() {
        subscribe(&server, &receiver, Endpoints::Answering, subscribers).await?;
        let (events, before) = (options.size(events), processor_time(&server, &others)?);
        let rate = webhook_rate(options, &server, &receiver, events, subscribers).await?;
        let used = (processor_time(&server, &others)? - before).max(Duration::from_millis(1));
        // That time includes the warm-up.
        let deliveries = (events + events.div_ceil(10)) * subscribers;
        side.rates[index].push(rate);
        side.yields[index].push(deliveries as f64 / used.as_secs_f64());
    }
    for (other, _site) in others {
        other.stop().await?;
    }
    server.stop().await
}

/// Prints the figures of SQLite and of one and two replicas. `target` is for one replica.
fn compare(work: &str, [sqlite, one, two]: [&Samples; 3], target: Target) {
    sqlite.print(&format!("{work}, on SQLite"), "/s");
    one.print(&format!("{work}, 1 replica"), "/s");
    two.print(&format!("{work}, 2 replicas"), "/s");
    ratio("1 replica : SQLite", one, sqlite, target);
    ratio("2 replicas : SQLite", two, sqlite, Target::None);
}

pub(super) async fn rates(options: &Options) -> anyhow::Result<()> {
    heading("Deliveries a second on PostgreSQL");
    // The server may run as another user, who cannot reach this program's folder.
    let folder = options.folder.clone().unwrap_or("/var/tmp".into());
    let database = test_postgres::Server::start(&folder, "")?;
    let mut sides: [Side; 3] = Default::default();
    for _ in 0..options.rounds {
        for (replicas, side) in sides.iter_mut().enumerate() {
            let store = (replicas > 0).then(|| database.new_store());
            turn(options, store, replicas, side).await?;
        }
    }
    let works = ["Webhook, 1 subscriber", "Webhook, 10 subscribers"];
    for (index, work) in works.into_iter().enumerate() {
        let rates = sides.each_ref().map(|side| &side.rates[index]);
        compare(work, rates, Target::None);
    }
    let polls = sides.each_ref().map(|side| &side.poll);
    compare("Poll", polls, Target::AtLeast(0.7));

    heading("Deliveries for each second of the replicas' processor time");
    for (index, work) in works.into_iter().enumerate() {
        let [_, one, two] = sides.each_ref().map(|side| &side.yields[index]);
        one.print(&format!("{work}, 1 replica"), "/s");
        two.print(&format!("{work}, 2 replicas"), "/s");
        ratio("2 replicas : 1 replica", two, one, Target::AtLeast(0.9));
    }
    Ok(())
}
