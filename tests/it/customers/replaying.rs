//! Sending events again, by time and by id.

use jiff::Timestamp;

use super::*;

/// A time after every event so far, and before every later one.
async fn time_between_events() -> Timestamp {
    let next = Timestamp::now().as_millisecond() + 1;
    wait_until("the clock", async || {
        Timestamp::now().as_millisecond() > next
    })
    .await;
    Timestamp::from_millisecond(next).unwrap()
}

#[tokio::test]
async fn each_front_replays_a_period_or_one_event_within_the_clients_pins() {
    let rouse = start("").await;
    order(&rouse, "acme", "early").await;
    let acme = Shop::new(&rouse, "acme").await;
    let since = time_between_events().await;
    order(&rouse, "acme", "a1").await;
    order(&rouse, "globex", "g1").await;
    let until = time_between_events().await;
    order(&rouse, "acme", "a2").await;
    assert_eq!(acme.took(2).await, ["a1", "a2"]);

    let (id, owner) = (&acme.id, Owner::sign_in(&rouse).await);
    let period = run(
        &rouse,
        &format!("subscription replay {id} --since {since} --until {until}"),
    )
    .await;
    assert_has(&period.stderr, "send 1 event again");
    assert_eq!(acme.took(3).await, ["a1", "a1", "a2"]);
    let one = owner
        .post(
            &format!("/api/subscriptions/{id}/replay?event=a2"),
            json!({}),
        )
        .await;
    assert_eq!(one.json()["replayed"], 1);
    assert_eq!(acme.took(4).await, ["a1", "a1", "a2", "a2"]);
    let path = format!("subscriptions/{id}/replay");
    assert_eq!(
        admin_post(&rouse, &path, json!({ "since": "1d" }))
            .await
            .json()["replayed"],
        3
    );
    assert_eq!(
        acme.took(7).await,
        ["a1", "a1", "a1", "a2", "a2", "a2", "early"]
    );
    let is_done = async || {
        printed(&rouse, "why early").await[0]["events"][0]["subscriptions"][0]["verdict"] == "done"
    };
    wait_until("the trail to know of the replay", is_done).await;

    for (choice, status, words) in [
        (json!({ "event": "g1" }), 404, "no event with that id"),
        (json!({ "since": "yesterday" }), 400, "such as 90m"),
        (json!({ "since": "2026-03-02T09:00" }), 400, "with its zone"),
        (
            json!({ "since": "1h", "until": "2h" }),
            400,
            "before `until`",
        ),
        (json!({ "until": "1h" }), 400, "needs `since`"),
        (json!({ "event": "a1", "since": "1h" }), 400, "not both"),
    ] {
        let reply = admin_post(&rouse, &path, choice).await;
        assert_eq!(reply.status, status, "{reply:?}");
        assert_has(&reply.body, words);
    }
}

#[tokio::test]
async fn a_long_replay_outlasts_a_stop_and_a_crash_and_takes_in_what_was_given_up() {
    const EVENTS: usize = 400;
    let mut rouse = start("[delivery]\nretry = ['10ms']\nwindow = 16").await;
    let acme = Shop::new(&rouse, "acme").await;
    acme.receiver.answer_with(|_| 410);
    let ids = Vec::from_iter((0..EVENTS).map(|number| format!("e{number:03}")));
    crate::triggers::publish(&rouse, &Vec::from_iter(ids.iter().map(String::as_str))).await;
    shown_with(&rouse, &acme.id, "givenUp", json!(EVENTS)).await;

    rouse.terminate().await.success();
    for since in ["1h", "2h"] {
        let replay = run(
            &rouse,
            &format!("subscription replay {} --since {since}", acme.id),
        )
        .await;
        assert_has(&replay.stderr, "send 400 events again");
    }
    acme.receiver.answer_with(|_| 429);
    rouse.restart().await;
    shown_with(&rouse, &acme.id, "givenUp", json!(0)).await;
    rouse.kill().await;
    acme.receiver.answer_with(|_| 200);
    rouse.restart().await;
    assert_eq!(acme.took(EVENTS).await, ids);
    shown_with(&rouse, &acme.id, "health", json!("ok")).await;
}
