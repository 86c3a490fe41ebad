//! Attempts, what follows from each, and what the owner is told.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use rouse_agents::Cost;
use serde_json::json;

use super::{AttemptResult, NextStep, Run, RunDetail, RunError, RunState, Runs};
use crate::{
    clock::millis,
    db::tests::*,
    gate::{AttemptEnd, FilterOutcome},
    run_tools::NewCall,
    trigger_edits,
    triggers::{Agreement, AlertKind, registry},
};

impl Fixture {
    fn runs(&self) -> Runs {
        Runs::new(self.db.clone())
    }

    async fn show(&self, run: &Run) -> RunDetail {
        self.runs().show(run.id()).await.unwrap().unwrap()
    }

    async fn with_events(&self, name: &str, ids: &[&str]) -> Arc<Agreement> {
        let trigger = self.trigger(name).await;
        self.accept(&trigger, ids, "c").await.unwrap();
        trigger
    }

    async fn call(&self, run: &Run, writes: bool) {
        let call = NewCall {
            tool: "far/tool".into(),
            arguments: json!({}),
            written: writes.then(|| json!({})),
            refusal: None,
        };
        self.db.start_call(run.id(), call).await.unwrap();
    }

    async fn notices(&self) -> u64 {
        self.count("host_notices").await
    }

    async fn unfinished(&self) -> u64 {
        self.db.unfinished("t").await.unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_run_is_retried_as_often_as_retry_says_and_delivered_only_then() {
    let f = Fixture::new().await;
    let trigger = f.with_events("t", &["a"]).await;
    for seconds in [10, 60] {
        let run = f.start(&trigger).await;
        f.call(&run, false).await;
        let pause = Duration::from_secs(seconds);
        assert_eq!(
            f.end(&run, AttemptEnd::Failed).await,
            Some(NextStep::Retry(pause))
        );
        let due = f.show(&run).await.summary.retry_at.unwrap();
        assert_eq!(due.as_millisecond(), f.db.now() + millis(pause));
        assert_eq!((f.undelivered().await.len(), f.unfinished().await), (0, 1));
    }
    let run = f.start(&trigger).await;
    assert_eq!(
        f.end(&run, AttemptEnd::Failed).await,
        Some(NextStep::Finish)
    );
    assert_eq!((f.undelivered().await.len(), f.unfinished().await), (1, 0));
    assert_eq!(f.show(&run).await.attempts.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn after_a_call_that_writes_only_the_owner_starts_a_run_again() {
    for (end, state) in [
        (Some(AttemptEnd::Failed), RunState::Failed),
        (Some(AttemptEnd::Unavailable), RunState::Held),
        (Some(AttemptEnd::CutShort), RunState::Held),
        (None, RunState::Held),
    ] {
        let f = Fixture::new().await;
        let trigger = f.with_events("t", &["a"]).await;
        let run = f.start(&trigger).await;
        f.call(&run, true).await;
        match end {
            Some(end) => drop(f.end(&run, end).await),
            None => assert_eq!(f.db.recover(None).await.unwrap(), [""; 0]),
        }
        let summary = f.show(&run).await.summary;
        assert_eq!(summary.state, state, "{end:?}");
        assert!(summary.reason.unwrap().contains("a tool that writes"));
        assert!(f.notices().await + f.undelivered().await.len() as u64 > 0);

        f.wall.fetch_add(1, Relaxed);
        f.runs().retry(run.id()).await.unwrap().unwrap();
        assert_eq!(f.unfinished().await, 1);
        let again = f.start(&trigger).await;
        assert_eq!(again.id(), run.id());
        assert!(matches!(
            f.end(&again, AttemptEnd::Failed).await,
            Some(NextStep::Retry(_))
        ));
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_spends_an_attempt_and_a_clean_stop_does_not() {
    let f = Fixture::new().await;
    let trigger = f.with_events("t", &["a", "b"]).await;
    f.run(&trigger).await;
    let first = f.start(&trigger).await;
    assert_eq!(f.db.recover(None).await.unwrap(), [first.id()]);

    f.end(&f.start(&trigger).await, AttemptEnd::CutShort).await;
    let third = f.start(&trigger).await;
    assert_eq!((third.id(), third.crashes), (first.id(), 1));
    assert_eq!(f.db.open_gate(&trigger).await.unwrap().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_outage_uses_no_retry_delivers_nothing_and_causes_one_notice_per_agent() {
    let f = Fixture::new().await;
    let triggers = [
        f.with_events("t", &["a", "b"]).await,
        f.with_events("u", &["a"]).await,
    ];
    for trigger in triggers.iter().cycle().take(20) {
        let run = f.start(trigger).await;
        assert_eq!(
            f.end(&run, AttemptEnd::Unavailable).await,
            Some(NextStep::Requeue)
        );
        assert_eq!(f.show(&run).await.attempts.len(), 1);
    }
    assert_eq!((f.notices().await, f.undelivered().await.len()), (1, 0));

    f.run(&triggers[1]).await;
    let run = f.start(&triggers[0]).await;
    let first_retry = NextStep::Retry(Duration::from_secs(10));
    assert_eq!(f.end(&run, AttemptEnd::Failed).await, Some(first_retry));
    assert!(f.runs().alerts(None).await.unwrap().is_empty());
    f.end(&f.start(&triggers[0]).await, AttemptEnd::Unavailable)
        .await;
    assert_eq!(f.notices().await, 2);
}

#[tokio::test(start_paused = true)]
async fn runs_that_keep_failing_cause_one_notice_until_one_succeeds() {
    let f = Fixture::new().await;
    let (trigger, _) = f.adopt("t", json!({"retry": []})).await;
    let mut told = Vec::new();
    for (id, outcome) in "FFAFFFFAFFF".chars().enumerate() {
        f.accept(&trigger, &[&id.to_string()], "c").await.unwrap();
        let end = if outcome == 'F' {
            AttemptEnd::Failed
        } else {
            AttemptEnd::Answered
        };
        f.end(&f.start(&trigger).await, end).await;
        told.push(f.notices().await);
    }
    assert_eq!(told, [0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_is_hit_repeatedly_causes_one_notice_a_day() {
    let f = Fixture::new().await;
    let trigger = f.trigger("t").await;
    for (hours, told) in [(0, 1), (23, 1), (2, 2)] {
        f.wall.fetch_add(hours * millis(HOUR), Relaxed);
        f.db.note_hold(&trigger, AlertKind::MaxRuns, "")
            .await
            .unwrap();
        assert_eq!(f.runs().alerts(Some("t")).await.unwrap().len(), 1);
        f.db.clear_alerts("t", AlertKind::LIMITS).await.unwrap();
        assert_eq!(f.notices().await, told);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_run_has_no_result_and_starts_again_only_once_its_agent_has_ended() {
    let f = Fixture::new().await;
    let trigger = f.with_events("t", &["a"]).await;
    let run = f.start(&trigger).await;
    assert_eq!(
        f.runs().retry(run.id()).await.unwrap(),
        Err(RunError::Running)
    );
    f.runs().cancel(run.id()).await.unwrap().unwrap();
    assert_eq!(f.unfinished().await, 0);
    f.runs().retry(run.id()).await.unwrap().unwrap();
    assert!(f.db.is_cancelled(run.id()).await.unwrap());
    let load = f.db.load(&trigger).await.unwrap().unwrap();
    assert_eq!((load.running.len(), load.repeats.len()), (1, 0));

    assert_eq!(f.end(&run, AttemptEnd::Answered).await, None);
    assert_eq!(f.undelivered().await, []);
    assert_eq!(f.run(&trigger).await.run_id, run.id());
    assert_eq!(f.unfinished().await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_tried_twice_counts_once() {
    let f = Fixture::new().await;
    let trigger = f.with_events("t", &["a"]).await;
    let run = f.start(&trigger).await;
    let twice = f.db.start_attempt(&trigger, &run.plan).await.unwrap();
    assert_eq!(twice.unwrap().id(), run.id());
    f.end(&run, AttemptEnd::Answered).await;
    f.end(&run, AttemptEnd::Answered).await;
    assert_eq!(f.show(&run).await.attempts.len(), 1);
    assert_eq!((f.undelivered().await.len(), f.unfinished().await), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_removed_trigger_leaves_no_work_for_the_next_of_its_name() {
    let f = Fixture::new().await;
    let trigger = f.with_events("t", &["held", "running", "waiting"]).await;
    let held = f.start(&trigger).await;
    f.call(&held, true).await;
    f.end(&held, AttemptEnd::CutShort).await;
    let running = f.start(&trigger).await;
    let remove = f.db.store.write(|tx| {
        registry::unconfigure(tx, "t")?;
        trigger_edits::remove(tx, "t")
    });
    remove.await.unwrap().unwrap();
    assert_eq!(f.end(&running, AttemptEnd::Failed).await, None);

    f.trigger("t").await;
    assert!(
        f.db.load(&trigger)
            .await
            .unwrap()
            .unwrap()
            .repeats
            .is_empty()
    );
    assert!(f.db.waiting("t", 0).await.unwrap().0.is_empty());
    assert_eq!(f.unfinished().await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_outlasts_its_trigger_is_not_repeated_by_the_next_of_its_name() {
    for end in [
        Some(AttemptEnd::Failed),
        Some(AttemptEnd::Unavailable),
        None,
    ] {
        let f = Fixture::new().await;
        let run = f.start(&f.with_events("t", &["a"]).await).await;
        let remove = f.db.store.write(|tx| {
            registry::unconfigure(tx, "t")?;
            trigger_edits::remove(tx, "t")
        });
        remove.await.unwrap().unwrap();
        f.adopt("t", json!({"agent": "other"})).await;
        match end {
            Some(end) => assert_eq!(f.end(&run, end).await, None),
            None => assert_eq!(f.db.recover(None).await.unwrap(), [""; 0]),
        }
        assert_eq!(f.show(&run).await.summary.state, RunState::Cancelled);
        assert_eq!(f.unfinished().await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_for_which_nothing_waits_does_not_hide_the_next() {
    for is_held in [false, true] {
        let f = Fixture::new().await;
        let trigger = f.with_events("t", &["a"]).await;
        let run = f.start(&trigger).await;
        f.end(&run, AttemptEnd::Unavailable).await;
        if is_held {
            let run = f.start(&trigger).await;
            f.call(&run, true).await;
            assert_eq!(
                f.end(&run, AttemptEnd::Unavailable).await,
                Some(NextStep::Hold)
            );
        } else {
            f.runs().cancel(run.id()).await.unwrap().unwrap();
        }
        assert!(f.runs().alerts(None).await.unwrap().is_empty());

        let told = f.notices().await;
        let other = f.start(&f.with_events("u", &["a"]).await).await;
        f.end(&other, AttemptEnd::Unavailable).await;
        assert_eq!(f.notices().await, told + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cost_counts_for_a_day_even_if_runs_are_kept_for_less() {
    let f = Fixture::new().await;
    let trigger = f.with_events("t", &["a"]).await;
    let ending = AttemptResult {
        cost: Some(Cost(1_250_000)),
        ..AttemptResult::new(AttemptEnd::Answered, "test", "[SILENT]")
    };
    let run = f.start(&trigger).await;
    f.db.end_attempt(&run, &ending, &Default::default())
        .await
        .unwrap();
    assert_eq!(f.show(&run).await.summary.cost, Some(1.25));
    for hour in 1..=24 {
        f.an_hour_passes(&[]).await;
        let load = f.db.load(&trigger).await.unwrap().unwrap();
        assert_eq!(load.spent.len(), usize::from(hour < 24));
    }
    assert_eq!(f.count("host_attempts").await, 0);
}

#[tokio::test(start_paused = true)]
async fn filtered_events_are_pruned_sooner_than_undecided_ones() {
    let f = Fixture::new().await;
    let trigger = f.with_events("t", &["a", "b"]).await;
    let reason = String::new;
    let outcomes = [
        (1, FilterOutcome::Filtered { reason: reason() }),
        (2, FilterOutcome::Undecided { reason: reason() }),
    ];
    f.db.set_aside(&trigger, &outcomes).await.unwrap();
    let mut kept = Vec::new();
    for _ in 0..11 {
        assert_eq!(f.runs().alerts(None).await.unwrap().len(), 1);
        f.an_hour_passes(&[]).await;
        kept.push(f.count("host_events").await);
    }
    assert_eq!(kept, [2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 0]);
    assert!(f.runs().alerts(None).await.unwrap().is_empty());
}
