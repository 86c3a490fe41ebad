//! How long one event takes, in milliseconds.

use std::{
    fs,
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

use anyhow::Context;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::{
    Options,
    client::Client,
    event,
    load::{Endpoints, subscribe, webhook_rate},
    receiver::Receiver,
    report::{Samples, Target, heading, judge},
    server::{Contender, Site},
};

const PACE: Duration = Duration::from_millis(10);
const EVENTS: usize = 500;

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// Times appending and syncing a page on the stores' disk, at the same pace as the events.
fn synced_writes(options: &Options, count: usize) -> anyhow::Result<Samples> {
    let file = tempfile::tempfile_in(options.folder()?)?;
    let write = |page| {
        std::thread::sleep(PACE);
        let started = Instant::now();
        file.write_all_at(&[1; 4096], page * 4096)?;
        file.sync_data()?;
        Ok(millis(started.elapsed()))
    };
    (0..count as u64).map(write).collect()
}

async fn webhook_turn(options: &Options, who: Contender) -> anyhow::Result<Samples> {
    let (site, receiver) = (Site::new(options, "")?, Receiver::start()?);
    let server = site.start(who, &receiver.origin()).await?;
    subscribe(&server, &receiver, Endpoints::Answering, 1).await?;
    webhook_rate(options, &server, &receiver, 20, 1).await?;

    let mut client = Client::connect(server.address).await?;
    let (tally, mut sent) = (receiver.expect(options.size(EVENTS), 1), Vec::new());
    let mut ticks = interval(PACE);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for serial in tally.serials.clone() {
        ticks.tick().await;
        sent.push(tally.started.elapsed());
        client.publish(event::body(serial, options.ids)).await?;
    }
    tally.rate().await?;
    server.stop().await?;
    Ok(tally
        .arrivals()
        .zip(sent)
        .map(|(arrived, sent)| millis(arrived - sent))
        .collect())
}

pub(super) async fn webhook(options: &Options) -> anyhow::Result<()> {
    heading("Publish to receipt, at 100 events a second");
    let [mut median, mut rouse, mut relay, mut disk]: [Samples; 4] = Default::default();
    for _ in 0..options.rounds {
        let ours = webhook_turn(options, Contender::Rouse).await?;
        median.push(ours.median());
        rouse.push(ours.quantile(0.99));
        relay.push(
            webhook_turn(options, Contender::Relay)
                .await?
                .quantile(0.99),
        );
        disk.push(synced_writes(options, options.size(EVENTS))?.quantile(0.99));
    }
    median.print("Rouse, median", "ms");
    rouse.print("Rouse, p99", "ms");
    relay.print("Relay, p99", "ms");
    disk.print("One synced write, p99", "ms");
    let figure = rouse.median() / (relay.median() + disk.median());
    judge("Rouse : (relay + write)", figure, Target::Under(2.0));
    Ok(())
}

/// A trigger whose agent is this program, which answers with the time of its start.
/// `more` is more of its keys, each after a comma.
pub(super) fn trigger(more: &str) -> anyhow::Result<String> {
    let (program, name) = (
        Value::from(std::env::current_exe()?.to_string_lossy()),
        event::NAME,
    );
    Ok(format!(
        r#"agents.stamp = {{ command = [{program}, "stamp"] }}
        destinations.results = {{ kind = "file", path = "results.jsonl" }}
        triggers.orders = {{ event = "{name}", agent = "stamp", deliver = "results", max_runs = "100000/h"{more} }}"#
    ))
}

/// When the agent of the run with this index started.
pub(super) async fn stamp(site: &Site, index: usize) -> anyhow::Result<Timestamp> {
    let result = async {
        loop {
            // Polls rarely, to leave the CPU to the processes being measured.
            sleep(5 * PACE).await;
            let results = fs::read_to_string(site.path().join("results.jsonl")).unwrap_or_default();
            if let Some(Ok(result)) = results
                .lines()
                .nth(index)
                .map(serde_json::from_str::<Value>)
            {
                return result;
            }
        }
    };
    let result = timeout(Duration::from_secs(30), result)
        .await
        .context("no run ended")?;
    Ok(result["output"]
        .as_str()
        .with_context(|| format!("a run failed: {result}"))?
        .trim()
        .parse()?)
}

pub(super) async fn agent(options: &Options) -> anyhow::Result<()> {
    heading("Publish to the start of a command agent");
    let count = options.size(100);
    let confined = starts(options, &trigger("")?, count).await?;
    let as_owner = trigger("")?.replacen(" }", ", sandbox = false }", 1);
    let unconfined = starts(options, &as_owner, count).await?;
    let disk = synced_writes(options, count)?;
    confined.print("Rouse, confined", "ms");
    unconfined.print("Rouse, with no sandbox", "ms");
    disk.print("One synced write", "ms");
    let more = unconfined.median() - disk.median();
    judge("Milliseconds more than a write", more, Target::Under(20.0));
    let more = confined.median() - unconfined.median();
    judge("Milliseconds for the sandbox", more, Target::Under(25.0));
    Ok(())
}

async fn starts(options: &Options, trigger: &str, count: usize) -> anyhow::Result<Samples> {
    let site = Site::new(options, trigger)?;
    let server = site.up().await?;
    let (mut client, mut starts) = (Client::connect(server.address).await?, Samples::default());
    for index in 0..count {
        let sent = Timestamp::now();
        client.publish(event::body(index, options.ids)).await?;
        let started = stamp(&site, index).await?;
        starts.push(started.duration_since(sent).as_millis_f64());
    }
    server.stop().await?;
    Ok(starts)
}
