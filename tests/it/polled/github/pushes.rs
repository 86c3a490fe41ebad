//! Pushes to branches.

use super::*;

fn push(branch: &str, before: Option<char>, after: Option<char>, forced: bool) -> Value {
    let mut details = json!({ "ref": format!("refs/heads/{branch}"), "forced": forced });
    for (key, digit) in [("before", before), ("after", after)] {
        if let Some(digit) = digit {
            details[key] = digit.to_string().repeat(40).into();
        }
    }
    json!(["moveBranch", details])
}

#[tokio::test]
async fn each_push_arrives_once_as_by_webhook_and_a_tag_is_left_to_the_webhook() {
    let Some(github) = Github::start(2).await else {
        return;
    };
    (github.act(json!([push("main", Some('1'), Some('2'), false)]))).await;
    let config = github.config(&format!("watch = 'pushes'\nsecret = '{HOOK_SECRET}'"));
    let mut rouse = Rouse::start(&config).await;
    settle(&rouse, 1).await;

    rouse.kill().await;
    let unheard = github.act(json!([
        push("main", Some('2'), Some('3'), false),
        push("topic", None, Some('4'), false),
        push("topic", Some('4'), Some('5'), true),
        push("topic", Some('5'), None, false),
    ]));
    let unheard = unheard.await;
    rouse.restart().await;
    deliver(&rouse, "hooked", &unheard).await;
    assert_eq!(deliver(&rouse, "polled", &unheard).await, [200; 4]);
    settle(&rouse, 1).await;
    github.requests().await;

    let hooked = events(&rouse, "hooked").await;
    assert_eq!(beyond(events(&rouse, "polled").await, &hooked), []);
    assert_eq!(hooked.len(), 4);

    let mut tag = unheard["webhooks"][0].clone();
    tag["body"]["ref"] = "refs/tags/v1".into();
    let tagged = json!({ "webhooks": [tag] });
    assert_eq!(deliver(&rouse, "polled", &tagged).await, [202]);
}
