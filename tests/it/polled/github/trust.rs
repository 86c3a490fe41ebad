//! Polling tells strangers from members, as a webhook does.

use super::*;
use crate::triggers::listed;

#[tokio::test]
async fn a_strangers_polled_comment_starts_no_agent_that_has_tools() {
    let Some(github) = Github::start(10).await else {
        return;
    };
    let trigger = "[agents.script]\ncommand = ['cat']
                   [triggers.answers]\nevent = 'polled.issue_comment.created'\nagent = 'script'";
    let rouse = Rouse::start(&github.config(trigger)).await;
    settle(&rouse, 6).await;
    let deeds = json!([
        ["openIssue", { "number": 1 }],
        ["comment", { "id": 1, "number": 1, "by": "eve", "association": "NONE" }],
        ["comment", { "id": 2, "number": 1 }],
    ]);
    github.act(deeds).await;

    let both = async || {
        let mut fates = listed(&rouse, "events").await;
        fates.retain(|it| it["fate"] != "waiting");
        fates.sort_by_key(|it| it["eventId"].to_string());
        (fates.len() == 2).then_some(fates)
    };
    let fates = wait_for("two verdicts", both).await;
    assert_eq!([&fates[0]["fate"], &fates[1]["fate"]], ["filtered", "run"]);
    assert!(fates[0]["reason"].as_str().unwrap().contains(r#""eve""#));
}
