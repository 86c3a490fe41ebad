//! What Rouse costs while nothing happens.

use std::{fs, time::Duration};

use anyhow::ensure;
use tokio::time::sleep;

use super::{KIB, MIB, latency, reading::open_stream};
use crate::{
    Options,
    client::Client,
    event,
    report::{Target, heading, judge},
    server::{Server, Site},
};

const AT_A_TIME: usize = 50;

pub(super) async fn streams(options: &Options) -> anyhow::Result<()> {
    heading("10,000 idle streams");
    let site = Site::new(options, "")?;
    let (server, count) = (site.up().await?, options.size(10_000));
    let (before, _) = server.usage()?;
    let mut streams = Vec::new();
    for _ in 0..count {
        streams.push(open_stream(&server).await?);
    }
    let each = (server.usage()?.0 - before) / count as f64;
    judge(
        "KiB of resident memory for each",
        each / KIB,
        Target::Under(40.0),
    );
    server.stop().await
}

pub(super) async fn idle(options: &Options) -> anyhow::Result<()> {
    heading("Idle, with one trigger that has run once");
    let site = Site::new(options, &latency::trigger("")?)?;
    let server = site.up().await?;
    Client::connect(server.address)
        .await?
        .publish(event::body(0, options.ids))
        .await?;
    latency::stamp(&site, 0).await?;

    let memory = rest(options, &server, 30).await?;
    judge("MiB of resident memory", memory / MIB, Target::Under(30.0));
    server.stop().await
}

pub(super) async fn cases(options: &Options) -> anyhow::Result<()> {
    heading("10,000 waiting cases");
    let site = Site::new(options, &latency::trigger(r#", case = "data.serial""#)?)?;
    let (server, count) = (site.up().await?, options.size(10_000));
    let mut before = None;
    for serial in 0..count {
        (Client::connect(server.address).await?)
            .publish(event::body(serial, options.ids))
            .await?;
        // Events come a few at a time, so that no backlog is measured.
        if serial % AT_A_TIME == 0 || serial + 1 == count {
            latency::stamp(&site, serial).await?;
            before.get_or_insert(server.usage()?.0);
        }
    }
    let folders = fs::read_dir(site.path().join("data/cases"))?.count();
    ensure!(folders == count, "there are {folders} cases, not {count}");

    let before = before.unwrap_or_default();
    // That is long enough for a round of pruning, which comes each minute.
    let added = (rest(options, &server, 65).await? - before) / MIB;
    judge("MiB more than with one case", added, Target::Under(10.0));
    server.stop().await?;
    let server = site.up().await?;
    let added = (server.usage()?.0 - before) / MIB;
    judge("The same after a restart", added, Target::Under(10.0));
    server.stop().await
}

/// Judges the work of a server that is left alone, and gives its resident memory after that.
async fn rest(options: &Options, server: &Server, seconds: u64) -> anyhow::Result<f64> {
    let (span, (_, before)) = (
        Duration::from_secs(seconds) / options.shrink,
        server.usage()?,
    );
    sleep(span).await;
    let (memory, after) = server.usage()?;
    judge(
        "Percent of one core",
        100.0 * (after - before).div_duration_f64(span),
        Target::Under(0.2),
    );
    Ok(memory)
}
