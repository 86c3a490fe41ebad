//! With `kill -9` on either side in mid-stream, every message is stored once.

use super::*;
use crate::source_contract::check_event_types;

const SEED: u64 = 19;
const ROUNDS: usize = 4;

/// The other side of a source.
pub(super) trait Peer {
    /// About how many messages it takes for a crash to come in their midst.
    const BURST: usize;
    /// The field of an event that holds its message's serial number, as a number or as text.
    const SERIAL: &str = "serial";
    /// Whether the source keeps a position in the store.
    const HAS_POSITION: bool = true;

    /// Adds a message for each number.
    async fn add(&mut self, serials: Range<usize>);

    /// Kills it, and starts it again.
    async fn crash(&mut self);
}

pub(super) async fn check<P: Peer>(peer: &mut P, rouse: &mut Rouse) {
    let (mut random, mut added) = (fastrand::Rng::with_seed(SEED), 0);
    for round in 0..ROUNDS {
        let (before, burst) = (added, random.usize(P::BURST / 2..=P::BURST));
        added += burst;
        peer.add(before..added).await;
        let (sql, store) = ("SELECT COUNT(*) FROM events", rouse.store().await);
        let (goal, count) = (before + random.usize(0..burst), async || {
            store
                .read(|tx| tx.query_one(sql, &[], |row| row.get::<u64>(0)))
                .await
                .unwrap()
        });
        wait_until("a part of the messages", async || {
            count().await >= goal as u64
        })
        .await;
        match round % 2 {
            0 => peer.crash().await,
            _ => rouse.restart().await,
        }
    }
    arrived(rouse, added).await;

    // The narrowest window is held open: messages have been read, and their position is not stored.
    if P::HAS_POSITION {
        rouse.break_store("INSERT ON polled_memory").await;
        peer.add(added..added + 3).await;
        added += 3;
        rouse
            .process
            .wait_for_stderr("polling waits for the store")
            .await;
    }
    rouse.kill().await;
    if P::HAS_POSITION {
        rouse.repair_store().await;
    }
    peer.add(added..added + 3).await;
    rouse.restart().await;
    arrived(rouse, added + 3).await;
    peer.add(added + 3..added + 4).await;

    let serial = |event: &Event| {
        event.data[P::SERIAL]
            .to_string()
            .trim_matches('"')
            .parse::<usize>()
            .unwrap()
    };
    let has_last = async || {
        Some(events(rouse, "it").await).filter(|all| all.iter().any(|it| serial(it) == added + 3))
    };
    let mut serials = Vec::from_iter(
        wait_for("the last message", has_last)
            .await
            .iter()
            .map(serial),
    );
    serials.sort_unstable();
    assert_eq!(serials, Vec::from_iter(0..added + 4));
    assert_eq!(
        gap_marks(rouse).await,
        0,
        "{:?}",
        rouse.read("notices.jsonl")
    );
    check_event_types(rouse).await;
    assert!(!rouse.logs().contains(SECRET) && !rouse.stored_text().contains(SECRET));
}
