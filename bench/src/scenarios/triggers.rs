//! Events to a trigger without an agent, and through its outbox to a webhook.

use std::time::Instant;

use anyhow::ensure;
use rouse_store::{Store, now_millis, params};
use tokio::time::{Duration, sleep};

use crate::{
    Options, event,
    load::{Endpoints, SECRET, subscribe, webhook_rate},
    receiver::Receiver,
    report::{Samples, Target, heading, ratio},
    server::{Contender, Site},
};

const EVENTS: usize = 10_000;
const PATIENCE: Duration = Duration::from_secs(120);

/// The trigger `forward`, which sends each event of the load to `receiver`.
pub(super) fn forwarding(receiver: &Receiver) -> String {
    let (name, origin) = (event::NAME, receiver.origin());
    format!(
        "destinations.hook = {{ kind = 'webhook', url = '{origin}/hook/0', secret = '{SECRET}' }}
         triggers.forward = {{ event = '{name}', arguments.shop = 'acme', agent = 'none', \
                               deliver = 'hook', max_runs = '1000000/s' }}\n"
    )
}

/// Starts Rouse, waits until all of its triggers listen, and measures deliveries a second.
pub(super) async fn rate(options: &Options, site: &Site, to: &Receiver) -> anyhow::Result<f64> {
    let (since, started) = (now_millis(), Instant::now());
    let server = site.up().await?;
    let store = Store::open(site.path().join("data/rouse.db"))?;
    let sql = "SELECT COUNT(*) FROM host_triggers WHERE COALESCE(caught_up_at, 0) < ?1";
    let missing =
        || store.read(move |tx| tx.query_one(sql, params![since], |row| row.get::<u64>(0)));
    while let missing @ 1.. = missing().await? {
        ensure!(
            started.elapsed() < PATIENCE,
            "{missing} triggers do not listen"
        );
        sleep(Duration::from_millis(100)).await;
    }
    let rate = webhook_rate(options, &server, to, options.size(EVENTS), 1).await?;
    server.stop().await?;
    Ok(rate)
}

pub(super) async fn beside_relay(options: &Options) -> anyhow::Result<()> {
    heading("Deliveries a second, through a trigger without an agent to a webhook");
    let [mut rouse, mut relay]: [Samples; 2] = Default::default();
    for _ in 0..options.rounds {
        let receiver = Receiver::start()?;
        let site = Site::new(options, &forwarding(&receiver))?;
        rouse.push(rate(options, &site, &receiver).await?);

        let server = site.start(Contender::Relay, &receiver.origin()).await?;
        subscribe(&server, &receiver, Endpoints::Answering, 1).await?;
        relay.push(webhook_rate(options, &server, &receiver, options.size(3 * EVENTS), 1).await?);
        server.stop().await?;
    }
    rouse.print("Rouse", "/s");
    relay.print("Relay", "/s");
    ratio("Rouse : relay", &rouse, &relay, Target::AtLeast(0.3));
    Ok(())
}
