//! What Rouse costs while nothing happens.

use std::{fs, time::Duration};

use anyhow::ensure;
use tokio::time::sleep;

use super::{MIB, latency};
use crate::{
    Options,
    client::Client,
    event,
    report::{Target, heading, judge},
    server::{Server, Site},
};

const AT_A_TIME: usize = 50;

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
    // Any burst of runs leaves memory with the allocator, so the first cases are a warm-up.
    let (server, warm_up) = (site.up().await?, options.size(2_000));
    let (count, (empty, _)) = (warm_up + options.size(10_000), server.usage()?);
    let mut warm = empty;
    for serial in 0..count {
        (Client::connect(server.address).await?)
            .publish(event::body(serial, options.ids))
            .await?;
        // Events come a few at a time, so that no backlog is measured.
        if serial % AT_A_TIME == 0 || [warm_up, count].contains(&(serial + 1)) {
            latency::stamp(&site, serial).await?;
        }
        if serial + 1 == warm_up {
            warm = server.usage()?.0;
        }
    }
    let folders = fs::read_dir(site.path().join("data/cases"))?.count();
    ensure!(folders == count, "there are {folders} cases, not {count}");

    // That is long enough for a round of pruning, which comes each minute.
    let added = (rest(options, &server, 65).await? - warm) / MIB;
    judge(
        "MiB more than after the warm-up",
        added,
        Target::Under(10.0),
    );
    server.stop().await?;
    let server = site.up().await?;
    let added = (server.usage()?.0 - empty) / MIB;
    judge(
        "MiB more at a start than with none",
        added,
        Target::Under(10.0),
    );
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
