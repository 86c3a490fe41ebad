//! Triggers that take the ends of runs.

use super::*;

const ECHO: &str = "command = ['cat']";

fn follower(name: &str, arguments: &str) -> String {
    format!(
        "[triggers.{name}]\nevent = 'rouse.run.finished'\narguments = {{ {arguments} }}
         agent = 'it'\ndeliver = 'results'\n"
    )
}

#[tokio::test]
async fn a_chain_passes_each_answer_on_and_stops_at_its_depth() {
    let review = follower("review", "trigger = ['tickets', 'review']");
    let on_failure = follower("alarm", "trigger = 'tickets', status = 'failed'");
    let agent =
        r#"command = ['sh', '-c', 'echo "The mug of $ROUSE_RUN_ID is blue, and it is in stock."']"#;
    let rest = format!("{review}{on_failure}[limits]\nchain_depth = 2");
    let rouse = site(agent, &rest).up().await;
    publish(&rouse, "a", json!({ "wish": "a mug" })).await;
    assert_has(
        &notices(&rouse, "chain_depth").await[0],
        &["review", "limits.chain_depth"],
    );
    let all = results(&rouse, 3).await;
    let triggers = Vec::from_iter(all.iter().map(|it| text(&it["trigger"])));
    assert_eq!(triggers, ["tickets", "review", "review"]);
    let second = printed(&rouse, &format!("run show {}", text(&all[1]["runId"]))).await;
    let data = &second[0]["events"][0]["data"];
    let given = json!([data["output"], data["depth"], data["event"]["data"]]);
    assert_eq!(given, json!([all[0]["output"], 1, { "wish": "a mug" }]));
    assert_eq!(printed(&rouse, "run list").await.len(), 3);

    let rehearsed = async |name| {
        printed(&rouse, &format!("trigger rehearse {name}"))
            .await
            .remove(0)
    };
    assert_eq!(rehearsed("alarm").await["runs"], 0);
    assert_eq!(rehearsed("review").await["runs"], 2);
}

#[tokio::test]
async fn a_failure_is_passed_on_and_waits_for_a_paused_trigger() {
    let agent = "command = ['sh', '-c', 'grep rouse.run.finished || { echo no tea >&2; exit 1; }']";
    let rouse = site(
        agent,
        &follower("alarm", "trigger = 'tickets', status = 'failed'"),
    )
    .up()
    .await;
    rouse.run(["trigger", "pause", "alarm"]).await.success();
    publish(&rouse, "a", json!({})).await;
    assert_eq!(result(&rouse, 0).await["status"], "failed");
    rouse.run(["trigger", "resume", "alarm"]).await.success();
    let alarm = result(&rouse, 1).await;
    assert_eq!(
        json!([alarm["trigger"], alarm["status"]]),
        json!(["alarm", "succeeded"])
    );
}

#[tokio::test]
async fn the_end_of_a_run_cannot_be_published() {
    let rouse = site(ECHO, &follower("review", "trigger = 'tickets'"))
        .up()
        .await;
    let forged = json!({ "name": "rouse.run.finished", "data": { "trigger": "tickets" } });
    assert!(rouse.publish(TOKEN, forged).await.status >= 400);
}

#[tokio::test]
async fn a_chain_that_follows_no_trigger_is_reported() {
    let site = site(ECHO, &follower("review", "trigger = 'tikets'"));
    assert_has(
        &site.run(["doctor"]).await.stdout,
        &[r#"no trigger "tikets" to follow"#],
    );
    let add = r#"trigger add other --event rouse.run.finished --args {"trigger":"nobody"}"#;
    let refused = site.run(add.split(' ')).await;
    assert_ne!(refused.code, 0);
    assert_has(&refused.stderr, &[r#"no trigger "nobody" to follow"#]);
}
