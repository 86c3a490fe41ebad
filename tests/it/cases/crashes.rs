//! `kill -9` while a call is asked for, approved and made.

use std::{env, time::Duration};

use super::{asking::asking, *};

#[tokio::test]
async fn a_call_that_a_kill_cuts_short_is_not_made_again_and_both_are_told() {
    let Some(mut rouse) = asking(BY_TICKET, "1ms", "lease = '4s'").await else {
        return;
    };
    publish(&rouse, "a", json!({ "ticket": 1, "note": "hang" })).await;
    result(&rouse, 0).await;
    approve(&rouse, &request(&rouse).await).await;
    wait_until("the call", async || rouse.read("notes.txt") == "hanging\n").await;
    rouse.restart().await;
    assert_has(
        &notices(&rouse, "call_unanswered").await[0],
        &["may or may not"],
    );
    assert_answers(&result(&rouse, 1).await, &["got no answer"]);
    assert_eq!(rouse.read("notes.txt").matches("hanging").count(), 1);
}

/// Kills Rouse once after the event and once after the approval, at moments that `seed` chooses.
async fn kill_at_each_step(wait: &str, mut seed: u64) {
    let Some(mut rouse) = asking(BY_TICKET, wait, "lease = '4s'").await else {
        return;
    };
    let mut moment = || {
        seed = (seed.wrapping_mul(6364136223846793005)).wrapping_add(1442695040888963407);
        tokio::time::sleep(Duration::from_millis((seed >> 33) % 300))
    };
    let mut outcomes = Vec::new();
    for ticket in 0..2 {
        let note = format!("note {ticket}");
        publish(&rouse, &note, json!({ "ticket": ticket, "note": note })).await;
        moment().await;
        rouse.restart().await;
        let asked = request(&rouse).await;
        approve(&rouse, &asked).await;
        moment().await;
        rouse.restart().await;

        let at_rest = async || {
            let case = shown_case(&rouse, text(&asked["caseId"])).await;
            // A run that was cut short after its call waits for the owner, like any that has written.
            if case["state"] == "held" {
                let run = text(&case["runs"][0]["id"]);
                rouse.run(["run", "retry", run]).await.success();
            }
            assert_ne!(case["state"], "asking", "it has asked again: {case}");
            (case["state"] == "waiting").then_some(case)
        };
        let case = wait_for("the case to come to rest", at_rest).await;
        let runs = case["runs"].as_array().unwrap();
        let requests = Vec::from_iter(
            runs.iter()
                .flat_map(|it| it["requests"].as_array().unwrap()),
        );
        assert_eq!(requests.len(), 1, "{case}");
        let outcome = text(&requests[0]["outcome"]).to_owned();
        let told = if outcome == "unknown" {
            "got no answer"
        } else {
            "noted"
        };
        assert!(
            runs.iter().any(|it| text(&it["output"]).contains(told)),
            "{case}"
        );
        outcomes.push((note, outcome));
    }
    for (note, outcome) in outcomes {
        let calls = rouse.read("notes.txt").matches(&note).count();
        assert!(
            calls == 1 || (calls == 0 && outcome == "unknown"),
            "{calls} calls for {note}"
        );
    }
}

/// `ROUSE_SEED` chooses other moments.
#[tokio::test]
async fn no_call_is_asked_for_twice_or_made_twice_whenever_rouse_is_killed() {
    let seed = env::var("ROUSE_SEED").map_or(1, |seed| seed.parse().unwrap());
    tokio::join!(
        kill_at_each_step("1ms", seed),
        kill_at_each_step("10m", seed + 1)
    );
}
