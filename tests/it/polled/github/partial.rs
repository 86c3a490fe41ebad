//! Repositories of which GitHub gives only a part.

use super::*;

async fn ids(rouse: &Rouse) -> Vec<String> {
    let all = events(rouse, "polled").await;
    all.into_iter().map(|event| event.id).collect()
}

#[tokio::test]
async fn a_new_release_is_reported_though_github_refuses_the_oldest_pages() {
    let Some(github) = Github::start(2).await else {
        return;
    };
    let mut past = Vec::from_iter((1..=5).map(|id| json!(["release", { "id": id }])));
    past.push(json!(["limitLists", { "most": 4 }]));
    github.act(past.into()).await;
    let rouse = Rouse::start(&github.config("watch = 'releases'")).await;
    settle(&rouse, 1).await;

    (github.act_on(&rouse, json!([["release", { "id": 6 }]]))).await;
    settle(&rouse, 1).await;
    let hooked = events(&rouse, "hooked").await;
    assert_eq!(hooked.len(), 3);
    assert_eq!(beyond(events(&rouse, "polled").await, &hooked), []);
}

#[tokio::test]
async fn new_items_beyond_the_pages_that_github_gives_are_a_gap() {
    let Some(github) = Github::start(2).await else {
        return;
    };
    let rouse = Rouse::start(&github.config("watch = 'issues'")).await;
    settle(&rouse, 1).await;
    let mut deeds =
        Vec::from_iter((1..=5).map(|number| json!(["openIssue", { "number": number }])));
    deeds.push(json!(["limitLists", { "most": 4 }]));
    github.act(deeds.into()).await;

    let told = notices(&rouse, "source_gap").await[0].to_string();
    assert!(told.contains("more pages than GitHub gives"), "{told}");
    settle(&rouse, 1).await;
    assert_eq!(ids(&rouse).await.len(), 4);
}

#[tokio::test]
async fn pull_requests_that_are_switched_off_are_an_empty_list_until_they_are_on() {
    let Some(github) = Github::start(100).await else {
        return;
    };
    let switch = |on| json!(["configure", { "has_pull_requests": on }]);
    (github.act(json!([switch(false), ["openIssue", { "number": 1 }]]))).await;
    let rouse = Rouse::start(&github.config("")).await;
    settle(&rouse, 6).await;
    (github.act(json!([["comment", { "id": 1, "number": 1 }]]))).await;
    settle(&rouse, 6).await;

    github.requests().await;
    settle(&rouse, 1).await;
    let idle = github.requests().await;
    assert!(idle.iter().all(|it| it["status"] == 304), "{idle:#?}");

    (github.act(json!([switch(true), ["openPull", { "number": 2 }]]))).await;
    settle(&rouse, 6).await;
    let all = events(&rouse, "polled").await;
    assert_eq!(
        Vec::from_iter(all.iter().map(|event| &event.name)),
        ["issue_comment.created", "pull_request.opened"]
    );
    let failed = rouse.counter("rouse_source_passes_total", &[("reason", "failed")]);
    assert_eq!(failed.await, 0);
}

#[tokio::test]
async fn an_object_that_keeps_failing_holds_up_no_other_and_is_a_gap_after_a_day() {
    let Some(github) = Github::start(100).await else {
        return;
    };
    (github.act(json!([["openIssue", { "number": 1 }], ["openIssue", { "number": 2 }]]))).await;
    let rouse = Rouse::start(&github.config("watch = 'comments'")).await;
    settle(&rouse, 1).await;
    let after = async |deeds| {
        github.act(deeds).await;
        settle(&rouse, 1).await;
        ids(&rouse)
            .await
            .join(" ")
            .replace("issue_comment.created-", "")
    };
    let comment = |id, number| json!(["comment", { "id": id, "number": number }]);
    let wait = |hours| json!(["wait", { "hours": hours }]);
    let trouble = json!(["trouble", { "at": "/issues/1", "status": 502 }]);

    assert_eq!(
        after(json!([trouble, comment(1, 1), wait(1), comment(2, 2)])).await,
        "2"
    );
    listed_by_status(&rouse, "answered 502").await;
    assert_eq!(after(json!([wait(20), ["trouble", {}]])).await, "2 1");

    assert_eq!(
        after(json!([wait(20), trouble, comment(3, 1)])).await,
        "2 1"
    );
    assert_eq!(rouse.read("notices.jsonl"), "");
    assert_eq!(after(json!([wait(25), comment(4, 2)])).await, "2 1 4");
    assert_eq!(notices(&rouse, "source_gap").await.len(), 1);
    health_when(&rouse, "polled", |health| health.warning.is_none()).await;
}
