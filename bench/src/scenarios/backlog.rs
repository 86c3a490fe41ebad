//! Taking in what NATS or PostgreSQL has kept while Rouse was off, beside `/publish`.

use std::{
    net::TcpListener,
    ops::Range,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::ensure;
use rouse_store::Store;
use tokio::time::sleep;

use super::reading::Backlog;
use crate::{
    Options, event, load,
    report::{Samples, Target, heading, ratio},
    server::Site,
    tally::Tally,
};

const EVENTS: usize = 100_000;
const PATIENCE: Duration = Duration::from_secs(120);

/// Every member of the event's data, and its type as a column.
const COLUMNS: [(&str, &str); 11] = [
    ("serial", "bigint PRIMARY KEY"),
    ("shop", "text"),
    ("currency", "text"),
    ("total", "numeric"),
    ("gift", "boolean"),
    ("coupon", "text"),
    ("customer", "jsonb"),
    ("address", "jsonb"),
    ("items", "jsonb"),
    ("tags", "jsonb"),
    ("note", "text"),
];

/// Waits until the number that `sql` reads from the store is at least `goal`.
async fn wait_for(store: &Store, sql: &'static str, goal: usize) -> anyhow::Result<()> {
    let started = Instant::now();
    loop {
        let read = store.read(move |tx| tx.query_one(sql, &[], |row| row.get::<u64>(0)));
        let found = read.await?;
        if found >= goal as u64 {
            return Ok(());
        }
        ensure!(
            started.elapsed() < PATIENCE,
            "`{sql}` gives only {found} of {goal}"
        );
        sleep(Duration::from_millis(10)).await;
    }
}

/// Stops Rouse while `fill` adds the events on the other side. The time includes Rouse's start.
async fn catch_up(
    options: &Options,
    source: &str,
    fill: impl FnOnce(Range<usize>) -> anyhow::Result<()>,
) -> anyhow::Result<f64> {
    let payload = COLUMNS.map(|(name, _)| format!("{name} = {{}}")).join(", ");
    let site = Site::with_source(options, source, &payload, "")?;
    let server = site.up().await?;
    let store = Store::open(site.path().join("data/rouse.db"))?;
    wait_for(&store, "SELECT COUNT(*) FROM polled_memory", 1).await?;
    let serials = Tally::new(options.size(EVENTS), 0).serials.clone();
    let (events, backlog) = (
        serials.len(),
        Backlog::expect(&server, serials.clone()).await?,
    );
    server.stop().await?;
    fill(serials)?;

    let started = Instant::now();
    let server = site.up().await?;
    wait_for(&store, "SELECT COALESCE(MAX(seq), 0) FROM events", events).await?;
    let rate = events as f64 / started.elapsed().as_secs_f64();
    // This fails unless a subscriber gets every one of them.
    backlog.rate(&server).await?;
    server.stop().await?;
    Ok(rate)
}

async fn nats_turn(options: &Options, folder: &Path) -> anyhow::Result<f64> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let nats = test_nats::Server::start(folder, address)?;
    let stream = r#"{"name": "ORDERS", "subjects": ["paid"]}"#;
    nats.api("STREAM.CREATE.ORDERS", stream)?;
    let source = format!("kind = 'nats', url = 'nats://{address}', stream = 'ORDERS'");
    let fill = |serials: Range<usize>| {
        nats.publish(serials.map(|serial| ("paid".into(), event::data(serial))))?;
        Ok(())
    };
    catch_up(options, &source, fill).await
}

async fn postgres_turn(options: &Options, folder: &Path) -> anyhow::Result<f64> {
    // Only the filling waits for the database's disk.
    let settings = "wal_level = logical\nsynchronous_commit = off";
    let database = test_postgres::Server::start(folder, settings)?;
    let (url, order) = (database.url(), event::data(0));
    let columns = COLUMNS.map(|(name, kind)| format!("{name} {kind}"));
    database.sql(&url, &format!("CREATE TABLE paid ({})", columns.join(", ")))?;
    let source = format!("kind = 'postgres', url = '{url}', tables = 'paid'");
    let fill = |Range { start, end }| {
        let one_transaction_each = format!(
            "DO $$ DECLARE one paid := jsonb_populate_record(NULL::paid, '{order}'); BEGIN
                 FOR n IN {start}..{end} - 1 LOOP
                     one.serial := n; INSERT INTO paid SELECT (one).*; COMMIT;
                 END LOOP;
             END $$"
        );
        database.sql(&url, &one_transaction_each)?;
        database.sql(&url, "CHECKPOINT")?;
        Ok(())
    };
    catch_up(options, &source, fill).await
}

/// One event in each request, as in the other scenarios, and then in large batches.
async fn publish_turn(options: &Options, in_batches: bool) -> anyhow::Result<f64> {
    let (site, events) = (Site::new(options, "")?, options.size(EVENTS));
    let server = site.up().await?;
    let started = Instant::now();
    match in_batches {
        true => _ = load::fill(options, &server, events).await?,
        false => load::publish(options, &server, &Tally::new(events, 0)).await?,
    }
    let rate = events as f64 / started.elapsed().as_secs_f64();
    server.stop().await?;
    Ok(rate)
}

pub(super) async fn rates(options: &Options) -> anyhow::Result<()> {
    heading("Stored events a second, from a backlog of 100,000");
    // PostgreSQL may run as another user, who cannot reach this program's folder.
    let folder = options.folder.clone().unwrap_or("/var/tmp".into());
    let [mut single, mut batched, mut nats, mut postgres]: [Samples; 4] = Default::default();
    for _ in 0..options.rounds {
        single.push(publish_turn(options, false).await?);
        nats.push(nats_turn(options, &folder).await?);
        postgres.push(postgres_turn(options, &folder).await?);
        batched.push(publish_turn(options, true).await?);
    }
    single.print("/publish, one event in a request", "/s");
    batched.print("/publish, 1,000 events in a request", "/s");
    nats.print("NATS", "/s");
    postgres.print("PostgreSQL, one row in a transaction", "/s");
    ratio("NATS : /publish", &nats, &single, Target::AtLeast(1.0));
    let target = Target::AtLeast(1.0);
    ratio("PostgreSQL : /publish", &postgres, &single, target);
    Ok(())
}
