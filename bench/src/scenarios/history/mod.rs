//! Whether a long history, or many triggers, slow the console or a trigger down.

mod fill;

use std::time::Instant;

use anyhow::Context;
use serde_json::json;

use super::triggers;
use crate::{
    Options,
    client::Client,
    receiver::Receiver,
    report::{Samples, Target, heading, ratio},
    server::{Server, Site},
};

const RUNS: usize = 1_000_000;
const TRIGGERS: usize = 10_000;

/// How often a round loads each page.
const LOADS: usize = 5;

/// Each page, and what it asks of `/api`. RUN and EVENT stand for the ids of the latest run.
const PAGES: [(&str, &str); 12] = [
    (
        "Overview",
        "status activity?hours=1 events?limit=6 runs?limit=6 approvals",
    ),
    ("Overview of a week", "status activity?hours=168"),
    ("Events", "events event-types triggers"),
    ("An event", "trail?id=EVENT triggers"),
    ("Runs", "runs?limit=100 backlogs deliveries triggers"),
    (
        "Failed and held runs",
        "runs?limit=100&state=failed runs?limit=100&state=held&trigger=forward",
    ),
    ("A run", "runs/RUN triggers"),
    (
        "A trigger",
        "triggers/paid runs?trigger=paid&limit=10 costs?trigger=paid",
    ),
    ("Costs", "costs"),
    ("Cases and approvals", "cases?limit=100 approvals decided"),
    (
        "The other pages",
        "subscriptions refusals tokens connections cards",
    ),
    (SEARCH, "events?outcome=failed"),
];

/// It reads the ids of all failed runs, so it has no target.
const SEARCH: &str = "Search for failed events";

/// A running Rouse, and a session in its console.
struct Console {
    server: Server,
    client: Client,
    run: String,
    event: String,
}

impl Console {
    async fn open(site: &Site) -> anyhow::Result<Self> {
        let server = site.up().await?;
        let link = site.run(&["open", "--print"]).await?;
        let parts = link
            .trim()
            .trim_start_matches("http://")
            .split_once("/#sign-in=");
        let (address, code) = parts.context("no link to the console")?;
        let mut client = Client::connect(address.parse()?).await?;
        let session = client.api("session", Some(json!({ "code": code }))).await?;
        let mut client = client.with_token(session["token"].as_str().context("no session")?);
        let latest = client.api("runs?limit=1", None).await?;
        let id = |key: &str| latest[0][key].as_str().map(str::to_owned).context("no run");
        Ok(Self {
            server,
            client,
            run: id("id")?,
            event: id("eventId")?,
        })
    }

    /// In milliseconds.
    async fn load(&mut self, paths: &str) -> anyhow::Result<f64> {
        let paths = paths
            .replace("RUN", &self.run)
            .replace("EVENT", &self.event);
        let started = Instant::now();
        for path in paths.split(' ') {
            self.client.api(path, None).await.context(path.to_owned())?;
        }
        Ok(started.elapsed().as_secs_f64() * 1e3)
    }
}

fn compare(what: &str, [short, long]: &[Samples; 2], target: Target) {
    short.print(&format!("{what}, at a tenth"), "ms");
    long.print(what, "ms");
    ratio("Ratio", long, short, target);
}

async fn consoles(options: &Options, sites: [&Site; 2]) -> anyhow::Result<()> {
    heading("The console at 5 million events and a million runs, against a tenth of that");
    let mut consoles = [
        Console::open(sites[0]).await?,
        Console::open(sites[1]).await?,
    ];
    for (page, paths) in PAGES {
        let mut times: [Samples; 2] = Default::default();
        for _ in 0..LOADS * usize::from(options.rounds) {
            for (console, times) in consoles.iter_mut().zip(&mut times) {
                times.push(console.load(paths).await?);
            }
        }
        let target = if page == SEARCH {
            Target::None
        } else {
            Target::Under(2.0)
        };
        compare(page, &times, target);
    }
    let mut times: [Samples; 2] = Default::default();
    for _ in 0..options.rounds {
        for (site, times) in sites.iter().zip(&mut times) {
            let started = Instant::now();
            site.run(&["status"]).await?;
            times.push(started.elapsed().as_secs_f64() * 1e3);
        }
    }
    compare("rouse status", &times, Target::Under(2.0));
    for console in consoles {
        console.server.stop().await?;
    }
    Ok(())
}

pub(super) async fn long_history(options: &Options) -> anyhow::Result<()> {
    let (receiver, runs) = (Receiver::start()?, options.size(RUNS));
    let (short, long) = tokio::try_join!(
        fill::site(options, &receiver, runs.div_ceil(10)),
        fill::site(options, &receiver, runs),
    )?;
    // Otherwise the system would still be writing the stores to disk during the first turns.
    rustix::fs::sync();
    consoles(options, [&short, &long]).await?;
    drop(short);

    heading("Deliveries a second through a trigger, among 10,000 and after a million runs");
    let others = (2..options.size(TRIGGERS)).map(|it| fill::idle_trigger(&format!("shop-{it}")));
    long.configure(&String::from_iter(others))?;
    let [mut alone, mut among]: [Samples; 2] = Default::default();
    for _ in 0..options.rounds {
        let new = Site::new(options, &triggers::forwarding(&receiver))?;
        alone.push(triggers::rate(options, &new, &receiver).await?);
        among.push(triggers::rate(options, &long, &receiver).await?);
    }
    alone.print("Alone, in a new store", "/s");
    among.print("Among them", "/s");
    ratio("Ratio", &among, &alone, Target::AtLeast(0.9));
    Ok(())
}
