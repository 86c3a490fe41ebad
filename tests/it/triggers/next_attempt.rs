//! Whatever waits says until when.

use jiff::Timestamp;

use super::{run_now::*, *};

#[track_caller]
fn minutes_until(time: &Value) -> i64 {
    let time: Timestamp = time.as_str().unwrap().parse().unwrap();
    time.duration_since(Timestamp::now()).as_mins()
}

async fn next_run(site: &Site) -> Value {
    let look =
        async || Some(shown(site, "orders").await["nextRunAt"].take()).filter(Value::is_string);
    wait_for("the time of the next run", look).await
}

#[tokio::test]
async fn events_that_wait_for_a_batch_or_a_limit_say_when_they_run() {
    for (rest, minutes) in [("batch.quiet = '2h'", 120), ("max_runs = '1/h'", 60)] {
        let rouse = site(ECHO, rest).up().await;
        publish(&rouse, &["a", "b"]).await;
        let left = minutes_until(&next_run(&rouse).await);
        assert!((minutes - 5..=minutes).contains(&left), "{left}");
        let trail = rouse.run(["why", "b"]).await.success();
        assert!(trail.contains("next run at 2"), "{trail}");
        trigger(&rouse, "pause orders").await.success();
        assert_eq!(shown(&rouse, "orders").await["nextRunAt"], Value::Null);
    }
}

#[tokio::test]
async fn a_failed_run_says_when_it_is_tried_again() {
    let rouse = site("exit 1", "retry = ['3h']").up().await;
    publish(&rouse, &["a"]).await;
    assert!((175..=180).contains(&minutes_until(&next_run(&rouse).await)));
    assert!(
        rouse
            .run(["run", "list"])
            .await
            .success()
            .contains("waiting until 2")
    );
}

#[tokio::test]
async fn every_result_in_a_paused_queue_says_when_that_is_tried_again() {
    let hook = Receiver::start().await;
    let rouse = with_a_paused_queue(&hook).await;
    for delivery in deliveries(&rouse).await {
        assert!(
            (30..=90).contains(&minutes_until(&delivery["retryAt"])),
            "{delivery}"
        );
        if let Some(run) = delivery["runId"].as_str() {
            assert!(
                rouse
                    .run(["run", "show", run])
                    .await
                    .success()
                    .contains("Due again")
            );
        }
    }
}
