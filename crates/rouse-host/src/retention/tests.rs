use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;

use crate::{cases, db::tests::*};

#[tokio::test(start_paused = true)]
async fn only_runs_that_are_old_finished_and_delivered_are_pruned() {
    let f = Fixture::new().await;
    let trigger = f.trigger("t").await;
    let ids = ["delivered", "undelivered", "waiting"];
    f.accept(&trigger, &ids, "c").await.unwrap();
    f.deliver(f.run(&trigger).await).await;
    let undelivered = f.run(&trigger).await;
    for hour in 1..=11 {
        f.an_hour_passes(&["t"]).await;
        assert_eq!(f.count("host_events").await, if hour <= 10 { 3 } else { 2 });
    }
    assert_eq!(f.undelivered().await, [undelivered]);
}

#[tokio::test(start_paused = true)]
async fn a_jump_of_the_clock_prunes_nothing_at_once() {
    let f = Fixture::new().await;
    let trigger = f.trigger("t").await;
    f.accept(&trigger, &["a"], "c").await.unwrap();
    f.deliver(f.run(&trigger).await).await;
    f.wall.fetch_add(YEAR, Relaxed);
    f.an_hour_passes(&["t"]).await;
    assert_eq!(f.count("host_runs").await, 1);
    assert_eq!(f.count("host_keys").await, 1);
    f.an_hour_passes(&["t"]).await;
    assert_eq!(f.count("host_runs").await, 0);
}

#[tokio::test(start_paused = true)]
async fn only_a_case_in_which_nothing_waits_is_closed_for_being_idle() {
    let f = Fixture::new().await;
    let mut ids = Vec::new();
    for name in ["idle", "answered"] {
        let (trigger, _) = f.adopt(name, json!({ "case": "eventId" })).await;
        f.accept(&trigger, &["a"], "c").await.unwrap();
        let report = f.run(&trigger).await;
        ids.push(report.case_id.clone().unwrap());
        f.deliver(report).await;
    }
    let id = ids[1].clone();
    let reply =
        f.db.store
            .write(move |tx| cases::reply(tx, &id, "Go on.", None));
    assert_eq!(reply.await.unwrap(), Ok(true));
    for hour in 1..=5 {
        f.an_hour_passes(&[]).await;
        f.db.close_idle_cases(HOUR * 7 / 2).await.unwrap();
        let open = f.count("host_cases WHERE closed_at IS NULL").await;
        assert_eq!(open, if hour <= 3 { 2 } else { 1 });
    }
    let idle = f.db.store.read(move |tx| cases::get(tx, &ids[0])).await;
    assert!(
        idle.unwrap()
            .unwrap()
            .reason
            .unwrap()
            .contains("limits.case_idle")
    );
}
