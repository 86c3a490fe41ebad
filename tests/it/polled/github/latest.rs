//! Trying a first trigger on what happened before Rouse knew the repository.

use super::*;

#[tokio::test]
async fn a_new_trigger_is_tested_and_run_on_the_last_failed_build_and_nothing_is_stored() {
    let Some(github) = Github::start(100).await else {
        return;
    };
    for (id, conclusion) in [(1, "failure"), (2, "failure"), (3, "success")] {
        let run = json!({ "id": id, "conclusion": conclusion });
        let deeds = json!([["requestRun", run], ["startRun", run], ["finishRun", run], ["wait", { "hours": 1 }]]);
        github.act(deeds).await;
    }
    let site = example("poll-github.toml").env("GITHUB_TOKEN", GITHUB_TOKEN);
    let rouse = site.env("GITHUB_API_URL", &github.api_url()).up().await;
    let sample = rouse.run(["trigger", "test", "failed-builds"]).await;
    assert!(
        sample.stderr.contains("`--fetch` gets a real one"),
        "{sample:?}"
    );

    let tested = rouse
        .run(["trigger", "test", "failed-builds", "--fetch", "--json"])
        .await;
    let tested: Value = serde_json::from_str(&tested.success()).unwrap();
    assert_eq!(tested["event"]["eventId"], "workflow_run.completed-2-1");
    assert_eq!(
        [&tested["verdict"], &tested["event"]["data"]["conclusion"]],
        ["passed", "failure"]
    );

    let run = async |id| {
        rouse
            .run(["trigger", "run", "failed-builds", id, "--fetch"])
            .await
    };
    assert!(
        run("workflow_run.completed-3-1")
            .await
            .failure(1)
            .contains("the filter `conclusion`")
    );
    assert!(run("none").await.failure(1).contains("none of the latest"));
    run("workflow_run.completed-1-1").await.success();
    assert_eq!(
        first_result(&rouse).await["eventId"],
        "workflow_run.completed-1-1"
    );
    assert_eq!(events(&rouse, "github").await, []);
}

#[tokio::test]
async fn a_fetched_event_of_each_topic_is_what_its_webhook_brought() {
    let Some(github) = Github::start(100).await else {
        return;
    };
    let recorded = [
        ("issues", "labeled"),
        ("pull_request", "opened"),
        ("issue_comment", "created"),
        ("release", "published"),
    ];
    // The source `hooked` has no token, and the source `polled` is never started.
    let hooked = Rouse::start(&format!(
        "[sources.hooked]\nkind = 'github'\nsecret = '{HOOK_SECRET}'"
    ))
    .await;
    let replay = |(event, action)| json!(["replay", { "event": event, "actions": [action] }]);
    let push = json!(["moveBranch", { "ref": "refs/heads/main", "before": "1".repeat(40), "after": "2".repeat(40) }]);
    let deeds = recorded.map(replay).into_iter().chain([push]);
    github.act_on(&hooked, deeds.collect()).await;

    let (site, hooked) = (
        Site::new(&github.config("")),
        events(&hooked, "hooked").await,
    );
    let names = recorded.map(|(event, action)| format!("{event}.{action}"));
    for name in names.iter().map(String::as_str).chain(["push"]) {
        let add = format!("trigger add {name} --event polled.{name} --agent none");
        site.run(add.split(' ')).await.success();
        let tested = site
            .run(["trigger", "test", name, "--fetch", "--json"])
            .await;
        let tested: Value = serde_json::from_str(&tested.success()).unwrap();
        let is_same = |it: &Event| it.name == name && it.data == tested["event"]["data"];
        assert!(hooked.iter().any(is_same), "{tested:#}\n{hooked:#?}");
    }
}
