//! A polled event equals the one from GitHub's webhook.

use std::collections::BTreeSet;

use super::*;
use crate::publish::list;

#[tokio::test]
async fn githubs_recorded_webhooks_are_rebuilt_from_its_rest_api() {
    let Some(github) = Github::start(10).await else {
        return;
    };
    let rouse = Rouse::start(&github.config("")).await;
    settle(&rouse, 6).await;

    let shared = [
        "opened",
        "reopened",
        "assigned",
        "unassigned",
        "labeled",
        "unlabeled",
        "locked",
        "unlocked",
    ];
    let recordings = [
        ("workflow_run", vec!["requested", "completed"]),
        (
            "issues",
            [
                &shared[..],
                &["milestoned", "demilestoned", "pinned", "unpinned"],
            ]
            .concat(),
        ),
        (
            "pull_request",
            [
                &shared[..],
                &[
                    "closed",
                    "converted_to_draft",
                    "ready_for_review",
                    "review_requested",
                    "review_request_removed",
                ],
            ]
            .concat(),
        ),
        ("issue_comment", vec!["created"]),
        ("pull_request_review", vec!["submitted"]),
        ("pull_request_review_comment", vec!["created"]),
        (
            "release",
            vec!["created", "published", "prereleased", "released"],
        ),
    ];
    let replay = |(event, actions): &(&str, Vec<&str>)| json!(["replay", { "event": event, "actions": actions }]);
    github
        .act_on(&rouse, recordings.iter().map(replay).collect())
        .await;
    settle(&rouse, 6).await;
    github.requests().await;

    let hooked = events(&rouse, "hooked").await;
    let names = BTreeSet::from_iter(hooked.iter().map(|event| &event.name));
    assert_eq!(
        names.len(),
        recordings
            .iter()
            .map(|(_, actions)| actions.len())
            .sum::<usize>()
    );
    // One webhook of a run or a release was recorded, out of the several that each has.
    for event in beyond(events(&rouse, "polled").await, &hooked) {
        assert!(
            event.name.starts_with("workflow_run.") || event.name.starts_with("release."),
            "{event:#?}"
        );
    }
    println!("{} recordings of {} types", hooked.len(), names.len());
}

#[tokio::test]
async fn what_happens_to_old_and_new_things_arrives_once_as_by_webhook() {
    let Some(github) = Github::start(2).await else {
        return;
    };
    let past = json!([
        ["openIssue", { "number": 1 }], ["comment", { "id": 1, "number": 1 }],
        ["openPull", { "number": 2 }], ["openPull", { "number": 3 }], ["openPull", { "number": 4 }],
        ["release", { "id": 1, "draft": true }], ["release", { "id": 2, "prerelease": true }],
        ["release", { "id": 3 }], ["release", { "id": 4 }],
        ["wait", { "hours": 100 }],
        ["openIssue", { "number": 5 }], ["close", { "number": 5 }], ["review", { "number": 4 }],
    ]);
    github.act(past).await;
    let mut rouse = Rouse::start(&github.config("")).await;
    settle(&rouse, 6).await;
    assert_eq!(events(&rouse, "polled").await, []);

    let change = |id, change, actions: &[&str]| json!(["changeRelease", { "id": id, "change": change, "actions": actions }]);
    let rounds = [
        json!([
            ["openIssue", { "number": 6, "by": "helper[bot]" }], ["close", { "number": 6 }], ["reopen", { "number": 6 }],
            ["openPull", { "number": 7 }], ["comment", { "id": 2, "number": 7 }], ["review", { "number": 7 }],
            ["push", { "number": 2, "sha": "1111" }],
            ["editComment", { "id": 1 }],
            ["release", { "id": 5 }],
            change(1, json!({ "draft": false }), &["published", "released"]),
            change(2, json!({ "prerelease": false }), &["released"]),
        ]),
        json!([
            ["wait", { "hours": 1 }],
            ["rename", { "number": 1 }], ["rename", { "number": 1 }],
            ["close", { "number": 3 }], ["reopen", { "number": 3 }], ["merge", { "number": 3 }],
            ["push", { "number": 7, "sha": "2222" }], ["editComment", { "id": 2 }],
            change(3, json!({ "body": "Fixed." }), &["edited"]),
            change(5, json!({ "draft": true }), &["unpublished"]),
        ]),
    ];
    for deeds in rounds {
        github.act_on(&rouse, deeds).await;
        rouse.restart().await;
        settle(&rouse, 6).await;
    }

    let mut hooked = events(&rouse, "hooked").await;
    for Event { name, data, .. } in &mut hooked {
        // The REST API does not say who did these.
        if name == "issue_comment.edited"
            || (name.starts_with("release.") && data["actor"] == "grace")
        {
            data.as_object_mut()
                .unwrap()
                .retain(|key, _| !key.starts_with("actor"));
        }
    }
    assert_eq!(beyond(events(&rouse, "polled").await, &hooked), []);
    assert_eq!(hooked.len(), 24);

    github.requests().await;
    settle(&rouse, 6).await;
    let idle = github.requests().await;
    assert!(
        idle.len() > 5 && idle.iter().all(|request| request["status"] == 304),
        "{idle:#?}"
    );
}

#[tokio::test]
async fn only_types_that_can_come_are_listed_and_a_webhook_beside_polling_doubles_nothing() {
    let Some(github) = Github::start(100).await else {
        return;
    };
    let token = format!("[tokens.all]\nsecret = '{TOKEN}'\nsubscribe = '*'");
    let mut rouse = Rouse::start(&github.config(&format!("watch = 'issues'\n{token}"))).await;
    let types = list(&rouse, TOKEN).await;
    let find = |name: &str| types.iter().find(|listed| listed["name"] == name);
    let [polled, hooked] =
        ["polled", "hooked"].map(|source| find(&format!("{source}.issues.closed")).unwrap());
    assert_eq!(
        polled.to_string().replace("polled.", "hooked."),
        hooked.to_string()
    );
    assert_eq!(
        find("polled.push").or(find("polled.release.published")),
        None
    );
    let deeds = |number| json!([["openIssue", { "number": number }], ["release", { "id": number, "draft": true }]]);
    assert_eq!(
        deliver(&rouse, "polled", &github.act(deeds(1)).await).await,
        [404, 404]
    );

    rouse.configure(&github.config(&format!("watch = 'issues'\nsecret = '{HOOK_SECRET}'")));
    rouse.restart().await;
    settle(&rouse, 1).await;
    let before = events(&rouse, "polled").await.len();
    assert_eq!(
        deliver(&rouse, "polled", &github.act(deeds(2)).await).await,
        [200, 202]
    );
    settle(&rouse, 1).await;
    assert_eq!(events(&rouse, "polled").await.len(), before + 2);
}
