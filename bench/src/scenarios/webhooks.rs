//! Publish to webhook, as fast as it goes.

use std::{fs, time::Duration};

use crate::{
    Options,
    event::Ids,
    load::{Endpoints, subscribe, webhook_rate},
    receiver::Receiver,
    report::{Samples, Target, heading, ratio},
    server::{Contender, Site},
};

/// The SDK verifies at most this many callbacks on one host in a minute.
const SDK_SUBSCRIBERS: usize = 10;

/// The turns of one server.
struct Turns {
    who: Contender,
    rates: Samples,
    /// The server's processor time for each delivery, in microseconds.
    costs: Samples,
}

impl Turns {
    fn of(who: Contender) -> Self {
        let [rates, costs]: [Samples; 2] = Default::default();
        Self { who, rates, costs }
    }

    async fn take(
        &mut self,
        options: &Options,
        events: usize,
        endpoints: [usize; 2],
    ) -> anyhow::Result<()> {
        let (site, receiver) = (Site::new(options, "")?, Receiver::start()?);
        self.take_at(options, &site, &receiver, events, endpoints)
            .await
    }

    async fn take_at(
        &mut self,
        options: &Options,
        site: &Site,
        receiver: &Receiver,
        events: usize,
        [answering, hanging]: [usize; 2],
    ) -> anyhow::Result<()> {
        let server = site.start(self.who, &receiver.origin()).await?;
        subscribe(&server, receiver, Endpoints::Hanging, hanging).await?;
        subscribe(&server, receiver, Endpoints::Answering, answering).await?;
        let events = options.size(events);
        // With many hosts, the handshakes that a first burst starts can outlast one warm-up.
        if receiver.origins.len() > 1 {
            webhook_rate(options, &server, receiver, events.div_ceil(10), answering).await?;
        }
        let before = server.usage()?.1;
        let rate = webhook_rate(options, &server, receiver, events, answering).await?;
        let used = (server.usage()?.1 - before).as_micros() as f64;
        let with_warm_up = (events + events.div_ceil(10)) * answering;
        self.rates.push(rate);
        self.costs.push(used / with_warm_up as f64);
        server.stop().await
    }

    fn print(&self, label: &str) {
        self.rates.print(label, "/s");
        self.costs.print("  its processor time for each", "µs");
    }
}

pub(super) async fn fan_out(
    options: &Options,
    subscribers: usize,
    events: usize,
    target: f64,
) -> anyhow::Result<()> {
    heading(&format!(
        "Webhook deliveries a second, with {subscribers} subscribed"
    ));
    let [mut rouse, mut random] = [Contender::Rouse; 2].map(Turns::of);
    let [mut relay, mut sdk] = [Contender::Relay, Contender::Sdk].map(Turns::of);
    let (with_sdk, endpoints) = (subscribers <= SDK_SUBSCRIBERS, [subscribers, 0]);
    // Ids cost nothing for each delivery, so their kind shows most with one subscriber.
    let with_random_ids = (subscribers == 1).then(|| Options {
        ids: Ids::Random,
        ..options.clone()
    });
    for _ in 0..options.rounds {
        rouse.take(options, events, endpoints).await?;
        relay.take(options, events, endpoints).await?;
        if with_sdk {
            sdk.take(options, events / 10, endpoints).await?;
        }
        if let Some(options) = &with_random_ids {
            random.take(options, events, endpoints).await?;
        }
    }
    rouse.print("Rouse");
    relay.print("Relay");
    if with_sdk {
        sdk.print("SDK");
        let target = Target::AtLeast(8.0);
        ratio("Relay : SDK", &relay.rates, &sdk.rates, target);
    }
    let target = Target::AtLeast(target);
    ratio("Rouse : relay", &rouse.rates, &relay.rates, target);
    if with_random_ids.is_some() {
        random.print("Rouse, with random ids");
        ratio("That : relay", &random.rates, &relay.rates, Target::None);
    }
    Ok(())
}

pub(super) async fn over_tls(options: &Options) -> anyhow::Result<()> {
    const HOSTS: u8 = 100;
    const DELAY: Duration = Duration::from_millis(50);
    /// Enough for the warm-up to open every connection.
    const EVENTS: usize = 1_500;
    /// As many as Rouse may have by default: `delivery.concurrency` for each subscriber.
    const IN_FLIGHT: usize = 64 * HOSTS as usize;

    heading("Webhook deliveries a second over TLS, to 100 hosts that answer in 50 ms");
    if !cfg!(target_os = "linux") {
        println!("  Skipped: it needs Linux's loopback addresses.");
        return Ok(());
    }
    let [mut rouse, mut relay] = [Contender::Rouse, Contender::Relay].map(Turns::of);
    for _ in 0..options.rounds {
        for turns in [&mut rouse, &mut relay] {
            let (receiver, certificate) = Receiver::distant(HOSTS, DELAY)?;
            let mut site = Site::new(options, "")?;
            let roots = std::path::absolute(site.path().join("roots.pem"))?;
            fs::write(&roots, certificate)?;
            site.env = vec![
                ("SSL_CERT_FILE", roots.display().to_string()),
                ("RELAY_ROOTS", roots.display().to_string()),
                ("RELAY_IN_FLIGHT", IN_FLIGHT.to_string()),
            ];
            let turn = turns.take_at(options, &site, &receiver, EVENTS, [HOSTS.into(), 0]);
            turn.await?;
        }
    }
    rouse.print("Rouse");
    relay.print("Relay");
    let target = Target::AtLeast(0.9);
    ratio("Rouse : relay", &rouse.rates, &relay.rates, target);
    Ok(())
}

pub(super) async fn hanging(options: &Options) -> anyhow::Result<()> {
    // Enough to outlast the first attempts' timeout.
    const EVENTS: usize = 3_000;
    heading("Webhook deliveries a second to 90 endpoints, all on one host");
    let [mut alone, mut beside] = [Contender::Rouse; 2].map(Turns::of);
    for _ in 0..options.rounds {
        alone.take(options, EVENTS, [90, 0]).await?;
        beside.take(options, EVENTS, [90, 10]).await?;
    }
    alone.rates.print("Alone", "/s");
    beside.rates.print("While 10 more hang", "/s");
    ratio("Ratio", &beside.rates, &alone.rates, Target::AtLeast(0.9));
    Ok(())
}
