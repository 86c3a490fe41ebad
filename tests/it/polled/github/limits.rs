//! Rate limits, refusals and bounds.

use jiff::{SignedDuration, Timestamp};
use rouse_gateway::polling::FeedState;

use super::*;

/// A schedule whose passes show a test that time has gone by.
const METRONOME: &str = "[sources.metronome]\nkind = 'schedule'\ninterval = '50ms'";

#[tokio::test]
async fn each_kind_of_rate_limit_silences_the_whole_source_for_as_long_as_github_asks() {
    let Some(github) = Github::start(100).await else {
        return;
    };
    let mut rouse = Rouse::start(&github.config(METRONOME)).await;
    settle(&rouse, 6).await;

    let secondary = "You have exceeded a secondary rate limit.";
    for (mut trouble, seconds) in [
        (
            json!({ "status": 403, "message": "API rate limit exceeded", "resetIn": 3000 }),
            3001,
        ),
        // The reply that uses the quota up is still a good one.
        (json!({ "resetIn": 2000 }), 2001),
        (
            json!({ "status": 429, "message": secondary, "retryAfter": 1000 }),
            1000,
        ),
        (json!({ "status": 403, "message": secondary }), 60),
    ] {
        rouse.kill().await;
        trouble["at"] = "".into();
        github.act(json!([["trouble", trouble]])).await;
        let started = Timestamp::now();
        rouse.restart().await;
        let is_held =
            |health: &SourceHealth| says("rate limit")(health) && health.last_pass > Some(started);
        health_when(&rouse, "polled", is_held).await;
        passes(&rouse, "metronome", "ok", 3).await;
        assert_eq!(github.requests().await.len(), 1, "{trouble}");

        let until = health_when(&rouse, "polled", is_held)
            .await
            .next_pass
            .unwrap();
        let wait = SignedDuration::from_secs(seconds);
        assert!(
            (started + wait..=Timestamp::now() + wait).contains(&until),
            "{trouble}"
        );
    }

    let brief = json!({ "at": "", "status": 403, "message": secondary, "retryAfter": 1 });
    github
        .act(json!([["trouble", brief], ["openIssue", { "number": 1 }]]))
        .await;
    rouse.restart().await;
    let refusals = async || {
        rouse
            .counter("rouse_source_passes_total", &[("reason", "throttled")])
            .await
    };
    wait_until("a refusal", async || refusals().await > 0).await;
    github.act(json!([["trouble", {}]])).await;
    settle(&rouse, 6).await;
    assert_eq!(events(&rouse, "polled").await.len(), 1);
}

#[tokio::test]
async fn a_wrong_token_is_one_notice_and_a_missing_right_stops_only_its_own_part() {
    let Some(github) = Github::start(100).await else {
        return;
    };
    let rouse = Rouse::start(
        &github
            .config("")
            .replace(GITHUB_TOKEN, "github_pat_expired"),
    )
    .await;
    let told = notices(&rouse, "source_failing").await[0].to_string();
    assert!(
        told.contains("6 of its 6") && told.contains("`token` is wrong or has expired"),
        "{told}"
    );

    let forbidden =
        json!({ "at": "/actions", "status": 403, "message": format!("Not for {GITHUB_TOKEN}") });
    github.act(json!([["trouble", forbidden]])).await;
    rouse.configure(&github.config(""));
    health_when(&rouse, "polled", says("let the token read Actions")).await;
    settle(&rouse, 5).await;
    github.act(json!([["openIssue", { "number": 1 }]])).await;
    settle(&rouse, 5).await;
    assert_eq!(events(&rouse, "polled").await.len(), 1);

    let health = health_when(&rouse, "polled", |_| true).await;
    let failing = health
        .feeds
        .iter()
        .filter(|feed| feed.state != FeedState::Working);
    assert_eq!(
        Vec::from_iter(failing.map(|feed| &feed.name)),
        ["acme/api workflow_runs"]
    );
    assert_eq!(rouse.json_lines("notices.jsonl").len(), 1);
    assert!(!rouse.logs().contains("github_pat_"));
}

#[tokio::test]
async fn a_pass_that_fails_half_way_is_finished_by_a_later_one() {
    let Some(github) = Github::start(2).await else {
        return;
    };
    let past = json!([["openIssue", { "number": 1 }], ["openIssue", { "number": 2 }]]);
    github.act(past).await;
    // A renamed repository is followed to its new name.
    let config = github
        .config("watch = 'comments'")
        .replace("acme/api", "acme/old-name");
    let rouse = Rouse::start(&config).await;
    settle(&rouse, 1).await;

    let mut deeds = vec![json!(["trouble", { "at": "/issues/1", "status": 403 }])];
    deeds.extend((1..=5).map(|id| json!(["comment", { "id": id, "number": 1 + id / 3 }])));
    github.act_on(&rouse, deeds.into()).await;
    health_when(&rouse, "polled", says("answered 403")).await;
    github
        .act(json!([["wait", { "hours": 5 }], ["trouble", {}]]))
        .await;
    settle(&rouse, 1).await;

    let hooked = events(&rouse, "hooked").await;
    assert_eq!(
        (
            hooked.len(),
            beyond(events(&rouse, "polled").await, &hooked)
        ),
        (5, vec![])
    );
    listed_by_status(&rouse, "acme/old-name is now acme/api").await;
}

#[tokio::test]
async fn more_new_items_than_max_pages_hold_are_reported_as_a_gap() {
    let Some(github) = Github::start(2).await else {
        return;
    };
    let rouse = Rouse::start(&github.config(&format!(
        "watch = 'issues'\nmax_pages = 2\n[tokens.all]\nsecret = '{TOKEN}'\nsubscribe = '*'"
    )))
    .await;
    let (mcp, mut poll) = (rouse.mcp(TOKEN), json!({ "name": "polled.issues.opened" }));
    poll["cursor"] = mcp.result("events/poll", poll.clone()).await["cursor"].take();
    settle(&rouse, 1).await;
    github
        .act(
            (1..=5)
                .map(|number| json!(["openIssue", { "number": number }]))
                .collect(),
        )
        .await;

    let told = notices(&rouse, "source_gap").await;
    assert!(told[0].to_string().contains("`max_pages` (2)"), "{told:?}");
    settle(&rouse, 1).await;
    let found = events(&rouse, "polled").await;
    assert_eq!(
        Value::from_iter(found.iter().map(|event| event.data["number"].clone())),
        json!([2, 3, 4, 5])
    );
    assert_eq!(mcp.result("events/poll", poll).await["truncated"], true);
}

#[tokio::test]
async fn what_the_lists_fail_to_show_for_an_hour_arrives_once_when_they_do() {
    let Some(github) = Github::start(100).await else {
        return;
    };
    github
        .act(json!([
            ["openIssue", { "number": 1 }], ["comment", { "id": 1, "number": 1 }], ["close", { "number": 1 }],
            ["openPull", { "number": 2 }], ["release", { "id": 1, "draft": true }],
            ["wait", { "hours": 1 }],
        ]))
        .await;
    let rouse = Rouse::start(&github.config("")).await;
    settle(&rouse, 6).await;

    let unseen = json!([
        ["trouble", { "empty": true }],
        ["openIssue", { "number": 3 }], ["comment", { "id": 2, "number": 3 }], ["reopen", { "number": 1 }],
        ["openPull", { "number": 4 }], ["release", { "id": 2 }],
        ["wait", { "hours": 1 }],
    ]);
    github.act_on(&rouse, unseen).await;
    settle(&rouse, 6).await;
    github.act(json!([["trouble", {}]])).await;
    settle(&rouse, 6).await;

    let hooked = events(&rouse, "hooked").await;
    assert_eq!(beyond(events(&rouse, "polled").await, &hooked), []);
    assert_eq!(hooked.len(), 7);
}

#[tokio::test]
async fn a_pull_request_that_github_cannot_give_is_a_gap_and_holds_up_no_other() {
    let Some(github) = Github::start(100).await else {
        return;
    };
    let past = json!([["openPull", { "number": 1 }], ["openPull", { "number": 2 }]]);
    github.act(past).await;
    let rouse = Rouse::start(&github.config("watch = 'comments'")).await;
    settle(&rouse, 1).await;

    github
        .act(json!([
            ["trouble", { "at": "/issues/1", "status": 422, "message": "Too many files changed" }],
            ["comment", { "id": 1, "number": 1 }], ["comment", { "id": 2, "number": 2 }],
        ]))
        .await;
    let told = notices(&rouse, "source_gap").await;
    assert!(told[0].to_string().contains("Too many files"), "{told:?}");
    settle(&rouse, 1).await;
    let [event] = events(&rouse, "polled").await.try_into().unwrap();
    assert_eq!(event.id, "issue_comment.created-2");
}

#[tokio::test]
async fn behind_a_proxy_githubs_links_are_followed_through_the_proxy() {
    let Some(github) = Github::start(2).await else {
        return;
    };
    // The same port, by a name that makes it another origin.
    let name = github.origin.replace("127.0.0.1", "localhost");
    assert_ne!(name, github.origin);
    github
        .act(json!([["hideBehindProxy", { "name": name }], ["openIssue", { "number": 1 }]]))
        .await;
    let rouse = Rouse::start(&github.config("watch = 'comments'")).await;
    settle(&rouse, 1).await;

    let comments = (1..=5).map(|id| json!(["comment", { "id": id, "number": 1 }]));
    github.act(comments.collect()).await;
    settle(&rouse, 1).await;
    assert_eq!(events(&rouse, "polled").await.len(), 5);
}

#[tokio::test]
async fn doctor_tries_the_token_and_each_of_its_rights_while_rouse_is_not_up() {
    let Some(github) = Github::start(100).await else {
        return;
    };
    let site = Site::new(
        &github
            .config("")
            .replace(GITHUB_TOKEN, "github_pat_expired"),
    );
    let (verdict, detail) = diagnosis(&site, "polled").await;
    assert!(
        verdict == "fail" && detail.contains("`token` is wrong"),
        "{detail}"
    );

    site.configure(&github.config(""));
    assert_eq!(diagnosis(&site, "polled").await.0, "ok");
    (github.act(json!([["trouble", { "at": "/releases", "status": 403 }]]))).await;
    let (verdict, detail) = diagnosis(&site, "polled").await;
    assert!(
        verdict == "fail" && detail.contains("read Contents"),
        "{detail}"
    );
}
