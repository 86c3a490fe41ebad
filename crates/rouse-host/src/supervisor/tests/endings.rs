//! What ends a trigger, what does not, and what the owner hears.

use tokio::time::Instant;

use super::*;
use crate::{
    supervisor::subscription_health::{FaultCause, SubscriptionHealth},
    trigger_edits,
};

#[tokio::test(start_paused = true)]
async fn a_terminal_code_of_either_dialect_ends_a_trigger_and_the_owner_is_told_why() {
    for code in [-32023, -32011, -32024, -32012, -32026, -32014, -32602] {
        let world = World::subscribed().await;
        world.refuse(Some(code));
        world.expect_within(30, &[]).await;
        let entry = world.entry().await;
        assert_eq!(
            (entry.state, entry.terms.event.first()),
            (State::Ended, "e"),
            "{code}"
        );
        assert!(entry.reason.unwrap().contains("it says no"));
        let notices = world.notices("ended");
        assert!(
            matches!(&notices[..], [only] if only.contains("it says no")),
            "{notices:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscribe_that_fails_with_a_non_terminal_code_is_retried_with_backoff() {
    for code in [-32025, -32013, -32027, -32015, -32603] {
        let world = World::subscribed().await;
        world.intercept("subscribe").await;
        world.refuse(Some(code));
        world.let_through();
        world.expect_within(60, &[]).await;
        let tries = world.far.state.lock().requests.len();
        assert!((7..=11).contains(&tries), "{code}: {tries} tries");
        assert!(world.entry().await.fault.unwrap().contains("it says no"));

        world.refuse(None);
        world.expect_within(31, &[]).await;
        let entry = world.entry().await;
        assert_eq!((entry.state, entry.fault), (State::On, None));
    }
}

#[tokio::test(start_paused = true)]
async fn h8_after_terminated_only_a_resume_subscribes_again() {
    let mut world = World::subscribed().await;
    let error = json!({"code": -32012, "message": "access withdrawn"});
    world.far.state.lock().live.clear();
    assert_eq!(
        world
            .post(json!({"type": "terminated", "error": error}))
            .await,
        200
    );
    world.expect(&[]).await;
    world.restart_after(HOUR).await;
    world.add("t", "instructions = 'once more'").await;
    world.expect_within(70, &[]).await;
    assert!(
        world
            .entry()
            .await
            .reason
            .unwrap()
            .contains("access withdrawn")
    );
    assert_eq!(world.notices("ended").len(), 1);

    world.command(registry::resume).await;
    world.expect(&["subscribed from c1"]).await;
}

#[tokio::test(start_paused = true)]
async fn an_edit_by_the_owner_turns_an_ended_trigger_back_on_but_not_a_paused_one() {
    let configured = |rest| format!("[triggers.t]\n{TERMS}mode = 'poll'\n{rest}");
    let world = World::new("").await;
    world.refuse(Some(-32024));
    world.reload(&configured("")).await;
    world.expect(&[]).await;
    assert_eq!(world.entry().await.state, State::Ended);
    world.refuse(None);
    world.reload("").await;
    world.reload(&configured("")).await;
    world.expect(&[]).await;
    world.reload(&configured("instructions = 'mended'")).await;
    world.expect(&["polled from now"]).await;

    world
        .command(|tx, name| registry::pause(tx, name, ""))
        .await;
    world.reload(&configured("instructions = 'other'")).await;
    world.expect(&[]).await;
    assert_eq!(world.entry().await.state, State::Paused);
}

#[tokio::test(start_paused = true)]
async fn h8_the_owner_hears_of_gaps_once_an_hour_and_the_trigger_goes_on() {
    let mut world = World::subscribed().await;
    for cursor in ["g1", "g2"] {
        assert_eq!(
            world.post(json!({"type": "gap", "cursor": cursor})).await,
            200
        );
    }
    world.expect(&[]).await;
    assert_eq!(world.notices("gap").len(), 1);

    world.restart_after(HOUR).await;
    world.expect(&["unsubscribed", "subscribed from g2"]).await;
    assert_eq!(world.post(json!({"type": "gap"})).await, 200);
    world.expect(&[]).await;
    assert_eq!(world.notices("gap").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn w12_unsubscribing_outlasts_a_server_that_is_down_and_a_restart() {
    let mut world = World::subscribed().await;
    world.refuse(FAILING);
    world.command(trigger_edits::remove).await;
    world.expect_within(30, &[]).await;
    world.restart_after(HOUR).await;
    world.expect(&[]).await;
    world.refuse(None);
    world.expect_within(61, &["unsubscribed"]).await;

    world.far.state.lock().requests.clear();
    world.restart_after(HOUR).await;
    world.expect(&[]).await;
    assert_eq!(world.far.state.lock().requests, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_stored_trigger_waits_for_what_the_configuration_lacks_and_says_so_once() {
    let mut world = World::new("").await;
    world.add("t", "deliver = ['out', 'spare']").await;
    world.expect_within(50, &[]).await;
    assert!(world.entry().await.fault.unwrap().contains("spare"));
    assert_eq!(world.notices("fault").len(), 0);
    world.expect_within(20, &[]).await;
    world.restart_after(HOUR).await;
    world.expect_within(70, &[]).await;
    assert_eq!(world.notices("fault").len(), 1);

    world.reload("destinations.spare.kind = 'log'").await;
    world.expect(&["subscribed from now"]).await;
    assert_eq!(world.entry().await.fault, None);
}

#[test]
fn a_server_that_stays_down_is_reported_after_an_hour_and_once() {
    let (mut health, start) = (SubscriptionHealth::default(), Instant::now());
    let mut fail = |fault, time| {
        let response = health.failed(fault, FaultCause::Server, start + time);
        if response.notify_owner {
            health.mark_notified();
        }
        (response.is_new, response.notify_owner)
    };
    assert_eq!(fail("refused", Duration::ZERO), (true, false));
    assert_eq!(fail("refused", HOUR / 2), (false, false));
    assert_eq!(fail("refused", HOUR), (false, true));
    assert_eq!(fail("timed out", 2 * HOUR), (true, false));
}
