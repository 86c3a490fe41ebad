//! Runs, deliveries and webhook subscriptions.

use super::*;

/// Waits until the first row of `rouse NOUN list` has this state, and gives its id.
async fn first_in(all: &Fronts, noun: &str, state: &str) -> String {
    wait_for(state, async || {
        let first = all
            .listed(&format!("{noun} list"))
            .await
            .into_iter()
            .next()?;
        (first["state"] == state).then(|| first["id"].as_str().unwrap().to_owned())
    })
    .await
}

#[tokio::test]
async fn a_run_is_stopped_and_retried_alike() {
    let slow = "[agents.slow]\ncommand = ['sleep', '600']\n[triggers.t]\nevent = 'order.paid'\nagent = 'slow'";
    for front in [Cli, Console] {
        let all = Fronts::start(slow).await;
        all.publish("one", "acme").await;
        for (state, verb, expected) in [
            ("running", "retry", Err("still going")),
            ("running", "cancel", Ok("")),
            ("cancelled", "cancel", Err("over already")),
            ("cancelled", "retry", Ok("")),
            ("running", "cancel", Ok("")),
        ] {
            let id = first_in(&all, "run", state).await;
            check(front, all.act(front, "run", verb, &id).await, expected);
            check(
                front,
                all.act(front, "run", verb, "none").await,
                Err("there is no run"),
            );
        }
        all.rouse.terminate().await.success();
    }
}

#[tokio::test]
async fn a_delivery_is_retried_and_dropped_alike() {
    let stuck =
        "[destinations.stuck]\nkind = 'command'\ncommand = ['sh', '-c', 'cat >>tried; exit 65']
        [triggers.t]\nevent = 'order.paid'\nagent = 'none'\ndeliver = 'stuck'";
    for front in [Cli, Console] {
        let all = Fronts::start(stuck).await;
        all.publish("one", "acme").await;
        let mut id = String::new();
        for verb in ["retry", "drop"] {
            id = first_in(&all, "delivery", "refused").await;
            check(front, all.act(front, "delivery", verb, &id).await, Ok(""));
        }
        for verb in ["retry", "drop"] {
            check(
                front,
                all.act(front, "delivery", verb, &id).await,
                Err("no longer waits"),
            );
        }
    }
}

#[tokio::test]
async fn a_subscription_is_replayed_and_removed_alike() {
    for front in [Cli, Console] {
        let (all, receiver) = (Fronts::start("").await, Receiver::start().await);
        let params = json!({ "name": "order.paid", "delivery": receiver.delivery() });
        let subscribed = all
            .rouse
            .mcp(TOKEN)
            .result("events/subscribe", params)
            .await;
        let id = subscribed["id"].as_str().unwrap();
        let one_event = match front {
            Cli => {
                all.cli(&format!("subscription replay {id} --event x"))
                    .await
            }
            _ => {
                all.console(
                    Method::POST,
                    &format!("subscriptions/{id}/replay?event=x"),
                    json!({}),
                )
                .await
            }
        };
        check(front, one_event, Err("no event with that id"));
        for verb in ["show", "replay", "remove"] {
            check(
                front,
                all.act(front, "subscription", verb, id).await,
                Ok(""),
            );
            check(
                front,
                all.act(front, "subscription", verb, "none").await,
                Err("no subscription"),
            );
        }
    }
}
