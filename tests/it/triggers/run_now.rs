//! `rouse trigger run`, and deliveries that are sent at once.

use super::*;
use crate::console::Owner;

async fn taken_in(site: &Site, count: usize) {
    let are_in = async || listed(site, "events").await.len() == count;
    wait_until("the events to be in the inbox", are_in).await;
}

#[tokio::test]
async fn a_past_event_gets_a_real_run_each_time_even_if_rouse_is_down() {
    let mut rouse = site(ECHO, "").up().await;
    publish(&rouse, &["a", "b"]).await;
    results(&rouse, 2).await;
    trigger(&rouse, "run orders a").await.success();
    results(&rouse, 3).await;
    let owner = Owner::sign_in(&rouse).await;
    let asked = owner
        .post("/api/triggers/orders/run", json!({ "eventId": "b" }))
        .await;
    assert_eq!(asked.json()["subject"], "the event b");
    results(&rouse, 4).await;

    rouse.terminate().await.success();
    trigger(&rouse, "add late --event order.paid --deliver results")
        .await
        .success();
    let asked = trigger(&rouse, "run late").await;
    assert!(asked.stderr.contains("waits for `rouse up`"), "{asked:?}");
    rouse.restart().await;
    assert_results(&rouse, &["a", "a", "b", "b", "b"]).await;
    assert_eq!(runs(&rouse).len(), 5);
}

#[tokio::test]
async fn the_terms_and_limits_hold_for_a_run_that_the_owner_asks_for() {
    let rest = "arguments.shop = 'acme'\nwhere = 'eventId != \"dull\"'\nmax_runs = '1/h'";
    let rouse = site(ECHO, rest).up().await;
    let refusal = async |words| trigger(&rouse, words).await.failure(1);
    assert!(refusal("run orders").await.contains("nothing to run on"));
    let other = json!({ "name": "order.paid", "eventId": "other", "data": { "shop": "globex" } });
    rouse.publish(TOKEN, other).await;
    publish(&rouse, &["dull", "a"]).await;
    results(&rouse, 1).await;
    assert!(
        refusal("run orders dull")
            .await
            .contains("`where` is false")
    );
    assert!(
        refusal("run orders other")
            .await
            .contains("fails the filter `shop`")
    );
    assert!(refusal("run orders x").await.contains(r#"the id "x""#));
    assert!(refusal("run nobody").await.contains("no trigger"));
    assert!(
        trigger(&rouse, "run orders --fetch")
            .await
            .failure(2)
            .contains("cannot be fetched")
    );

    trigger(&rouse, "run orders a").await.success();
    notice(&rouse, "max_runs").await;
    trigger(&rouse, "pause orders").await.success();
    assert!(refusal("run orders a").await.contains("is paused"));
    assert_eq!(runs(&rouse).len(), 1);
}

#[tokio::test]
async fn a_schedule_ticks_at_once_for_that_trigger_only() {
    let never = "cron = '0 0 29 2 *', time_zone = 'Asia/Tokyo'";
    let rest = format!(
        "[sources]\nleap = {{ kind = 'schedule', {never} }}
         [triggers]
         shared = {{ event = 'leap.tick', agent = 'none', deliver = 'results' }}
         other = {{ event = 'leap.tick', agent = 'none', deliver = 'results' }}
         own = {{ event = 'rouse.schedule.tick', arguments = {{ {never} }}, agent = 'none', deliver = 'results', batch.keep = 'latest' }}"
    );
    let rouse = site(ECHO, &rest).up().await;
    for (name, count) in [("own", 1), ("shared", 2), ("shared", 3)] {
        trigger(&rouse, &format!("run {name}")).await.success();
        assert_eq!(results(&rouse, count).await[count - 1]["trigger"], name);
    }
    let data = |it: &Value| serde_json::from_str::<Value>(it["output"].as_str().unwrap()).unwrap();
    let ticks = Vec::from_iter(results(&rouse, 3).await.iter().map(data));
    assert!(
        ticks
            .iter()
            .all(|it| it["time"].as_str().unwrap().ends_with("+09:00"))
    );
    assert_eq!(ticks[2]["previous"], ticks[1]["time"]);
    assert_eq!(shown(&rouse, "other").await["accepted"], 0);
}

#[tokio::test]
async fn a_digest_closes_at_once_and_a_named_event_leaves_it_open() {
    let rouse = site(ECHO, "batch.at = '0 0 29 2 *'").up().await;
    assert!(
        trigger(&rouse, "run orders")
            .await
            .failure(1)
            .contains("no event waits")
    );
    publish(&rouse, &["a", "b"]).await;
    taken_in(&rouse, 2).await;
    trigger(&rouse, "run orders a").await.success();
    assert_eq!(results(&rouse, 1).await[0]["eventIds"], json!(["a"]));
    let closed = trigger(&rouse, "run orders").await;
    assert!(
        closed.stderr.contains("the 2 events in its inbox"),
        "{closed:?}"
    );
    assert_eq!(results(&rouse, 2).await[1]["eventIds"], json!(["a", "b"]));

    // The next batch waits for the clock again.
    publish(&rouse, &["c"]).await;
    taken_in(&rouse, 4).await;
    trigger(&rouse, "run orders b").await.success();
    assert_eq!(results(&rouse, 3).await[2]["eventIds"], json!(["b"]));
    assert_eq!(shown(&rouse, "orders").await["waiting"], 1);
}

/// What `rouse delivery list` prints.
pub(super) async fn deliveries(site: &Site) -> Vec<Value> {
    let lines = site.run(["delivery", "list", "--json"]).await.success();
    lines
        .lines()
        .map(|it| serde_json::from_str(it).unwrap())
        .collect()
}

/// Rouse with two results for a webhook, which it tries again only in an hour.
pub(super) async fn with_a_paused_queue(hook: &Receiver) -> Rouse {
    hook.answer_with(|_| 410);
    let rest = format!(
        "[destinations.hook]\nkind = 'webhook'\nurl = '{}'\nsecret = '{WEBHOOK_SECRET}'",
        hook.url()
    );
    let site = site(ECHO, &rest);
    edit(&site, r#"deliver = "results""#, "deliver = 'hook'");
    let rouse = site.up().await;
    publish(&rouse, &["a", "b"]).await;
    wait_until("a paused queue", async || {
        let all = deliveries(&rouse).await;
        all.iter().filter(|it| it["runId"].is_string()).count() == 2 && all[0]["attempts"] == 1
    })
    .await;
    rouse
}

#[tokio::test]
async fn a_delivery_behind_a_paused_one_goes_at_once_and_so_do_all_of_a_destination() {
    for is_console in [false, true] {
        let hook = Receiver::start().await;
        let rouse = with_a_paused_queue(&hook).await;
        hook.answer_with(|_| 200);
        if is_console {
            let owner = Owner::sign_in(&rouse).await;
            assert_eq!(
                owner
                    .post("/api/backlogs/hook/retry", json!({}))
                    .await
                    .status,
                200
            );
        } else {
            let last = deliveries(&rouse).await.pop().unwrap();
            rouse
                .run(["delivery", "retry", last["id"].as_str().unwrap()])
                .await
                .success();
        }
        wait_until("an empty queue", async || {
            deliveries(&rouse).await.is_empty()
        })
        .await;
    }
}
