//! What publishers and subscribers do.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use serde_json::json;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    Options,
    client::Client,
    event,
    receiver::Receiver,
    server::{Contender, Server},
    tally::Tally,
};

const CONNECTIONS: usize = 64;
pub(crate) const SECRET: &str = "whsec_YSBzZWNyZXQgZm9yIHRoZSBiZW5jaG1hcmsgYWxvbmU=";

/// The SDK drops messages once 10,000 are queued, so publishers keep its backlog below this.
const SDK_BACKLOG: usize = 5_000;

/// Runs `work` for each number in `range`, spread over up to `connections` clients.
async fn in_turns<F, Work>(
    server: &Server,
    connections: usize,
    range: Range<usize>,
    work: F,
) -> anyhow::Result<()>
where
    F: Fn(Client, usize) -> Work + Clone + Send + 'static,
    Work: Future<Output = anyhow::Result<Client>> + Send,
{
    let (next, mut clients) = (Arc::new(AtomicUsize::new(range.start)), JoinSet::new());
    let addresses = [server.address].into_iter().chain(server.replicas.clone());
    for address in addresses.cycle().take(connections.min(range.len())) {
        let (next, work, end) = (Arc::clone(&next), work.clone(), range.end);
        clients.spawn(async move {
            let mut client = Client::connect(address).await?;
            loop {
                match next.fetch_add(1, Ordering::Relaxed) {
                    number if number < end => client = work(client, number).await?,
                    _ => return anyhow::Ok(()),
                }
            }
        });
    }
    clients.join_all().await.into_iter().collect()
}

/// Publishes the tally's events, one to a request.
pub(crate) async fn publish(
    options: &Options,
    server: &Server,
    tally: &Arc<Tally>,
) -> anyhow::Result<()> {
    let (ids, paced, counted) = (
        options.ids,
        server.contender == Contender::Sdk,
        Arc::clone(tally),
    );
    let work = move |mut client: Client, serial: usize| {
        let tally = Arc::clone(&counted);
        async move {
            let due = (serial - tally.serials.start) * tally.subscribers;
            while paced && due > tally.arrived() + SDK_BACKLOG {
                sleep(Duration::from_millis(5)).await;
            }
            client.publish(event::body(serial, ids)).await?;
            Ok(client)
        }
    };
    in_turns(server, CONNECTIONS, tally.serials.clone(), work).await
}

/// Publishes in large batches, and gives the serial numbers.
pub(crate) async fn fill(
    options: &Options,
    server: &Server,
    events: usize,
) -> anyhow::Result<Range<usize>> {
    const BATCH: usize = 1000;
    let (ids, serials) = (options.ids, Tally::new(events, 0).serials.clone());
    let Range { start, end } = serials;
    let work = move |mut client: Client, batch: usize| async move {
        let serials = (start + batch * BATCH..end).take(BATCH);
        let bodies = Vec::from_iter(serials.map(|serial| event::body(serial, ids)));
        client.publish(format!("[{}]", bodies.join(","))).await?;
        Ok(client)
    };
    in_turns(server, 4, 0..events.div_ceil(BATCH), work).await?;
    Ok(serials)
}

#[derive(Clone, Copy)]
pub(crate) enum Endpoints {
    Answering,
    Hanging,
}

pub(crate) async fn subscribe(
    server: &Server,
    receiver: &Receiver,
    kind: Endpoints,
    count: usize,
) -> anyhow::Result<()> {
    let origins = Arc::clone(&receiver.origins);
    let work = move |mut client: Client, number: usize| {
        let origin = &origins[number % origins.len()];
        let url = match kind {
            Endpoints::Answering => format!("{origin}/hook/{number}"),
            Endpoints::Hanging => format!("{origin}/hang/{number}"),
        };
        let arguments = json!({ "shop": "acme" });
        let delivery = json!({ "mode": "webhook", "url": url, "secret": SECRET });
        async move {
            client
                .call(
                    "events/subscribe",
                    json!({ "arguments": arguments, "delivery": delivery }),
                )
                .await?;
            Ok(client)
        }
    };
    // The SDK verifies three callbacks at a time.
    let connections = if server.contender == Contender::Sdk {
        1
    } else {
        CONNECTIONS
    };
    in_turns(server, connections, 0..count, work).await
}

/// Measures webhook deliveries a second, after warming up with a tenth as many events.
pub(crate) async fn webhook_rate(
    options: &Options,
    server: &Server,
    receiver: &Receiver,
    events: usize,
    subscribers: usize,
) -> anyhow::Result<f64> {
    let mut rate = 0.0;
    for events in [events.div_ceil(10), events] {
        let tally = receiver.expect(events, subscribers);
        (_, rate) = tokio::try_join!(publish(options, server, &tally), tally.rate())?;
    }
    Ok(rate)
}
