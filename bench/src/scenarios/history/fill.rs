//! A store with a long history. The runs are written directly, since making them takes too long.

use std::ops::ControlFlow;

use rouse_ids::{random_hex, short_hash};
use rouse_store::{Store, Tx, now_millis, params};

use crate::{
    Options, client::Client, event, receiver::Receiver, scenarios::triggers, server::Site,
};

const EVENTS_FOR_A_RUN: usize = 5;
const BATCH: usize = 1000;

/// The runs are spread over this long, so that none is old enough to be removed.
const SPAN: i64 = 29 * 24 * 60 * 60 * 1000;

/// A trigger that listens for a shop which has no events.
pub(super) fn idle_trigger(name: &str) -> String {
    let event = event::NAME;
    format!(
        "triggers.{name} = {{ event = '{event}', arguments.shop = '{name}', agent = 'none' }}\n"
    )
}

/// A site with `runs` past runs, and five small events for each. A tenth of the runs are of the
/// trigger `paid` and cost something, and the others are of `forward`. One in a thousand failed.
pub(super) async fn site(options: &Options, to: &Receiver, runs: usize) -> anyhow::Result<Site> {
    let site = Site::new(options, "")?;
    let server = site.up().await?;
    let event = format!(r#"{{"name":"{}","data":{{"shop":"past"}}}}"#, event::NAME);
    let publish = async |count: usize| {
        let mut client = Client::connect(server.address).await?;
        for done in (0..count).step_by(BATCH) {
            let batch = vec![event.as_str(); BATCH.min(count - done)].join(",");
            client.publish(format!("[{batch}]")).await?;
        }
        anyhow::Ok(())
    };
    let events = runs * EVENTS_FOR_A_RUN;
    tokio::try_join!(publish(events / 2), publish(events - events / 2))?;
    server.stop().await?;

    site.configure(&(triggers::forwarding(to) + &idle_trigger("paid")))?;
    site.up().await?.stop().await?;
    let store = Store::open(site.path().join("data/rouse.db"))?;
    store.write(move |tx| add_runs(tx, runs as i64)).await?;
    Ok(site)
}

fn add_runs(tx: &Tx<'_>, runs: i64) -> rouse_store::Result<()> {
    tx.execute_batch(
        "PRAGMA cache_size = -1000000;
         CREATE TEMPORARY TABLE past
             (position INTEGER PRIMARY KEY, seq, trigger_name, state, cost, at, run_id, digest)",
    )?;
    let (start, mut position) = (now_millis() - SPAN, 0);
    let sql = "SELECT seq, event_id FROM events WHERE seq % ?1 = 0 ORDER BY seq";
    tx.for_each(sql, params![EVENTS_FOR_A_RUN], |row| {
        position += 1;
        let (trigger, cost) = match position % 10 {
            0 => ("paid", Some(100)),
            _ => ("forward", None),
        };
        let state = if position % 1000 == 1 {
            "failed"
        } else {
            "succeeded"
        };
        let (seq, digest): (u64, _) = (row.get(0)?, short_hash(row.get::<String>(1)?));
        let at = start + SPAN * position / runs;
        let run_id = format!("run_{:010x}{}", at / 64, random_hex::<7>());
        let sql = "INSERT INTO past VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)";
        tx.execute(
            sql,
            params![position, seq, trigger, state, cost, at, run_id, digest],
        )?;
        Ok(ControlFlow::Continue(()))
    })?;
    tx.execute_batch(include_str!("past.sql"))
}
