//! How each chat shows an answer in Markdown.

use super::{services::*, *};

const ANSWER: &str = "## 😀 Cause\nA **stale** `cache`: [log](https://ci.example/1)\n\
                      ```python\n@cached\n# a **b** < c\n```\nSee __init__.py";

async fn sent_by(service: &Service, keys: &str) -> Value {
    let rouse = site(keys, "").up().await;
    ask(&rouse, "a", Some(ANSWER)).await;
    service.taken(1).await.remove(0).json
}

#[tokio::test]
async fn slack_gets_its_own_markup_and_the_code_unchanged() {
    let service = Service::start(slack).await;
    let expected = "orders · order.paid a\n*😀 Cause*\nA *stale* `cache`: log (https://ci.example/1)\n\
                    ```\n@cached\n# a **b** &lt; c\n```\nSee __init__.py";
    assert_eq!(
        sent_by(&service, &slack_at(&service)).await["text"],
        expected
    );
}

#[tokio::test]
async fn telegram_gets_entities_in_the_topic_of_its_own_chat_only() {
    let service = Service::start(telegram).await;
    let origin = &service.origin;
    let keys = format!(
        "kind = 'telegram'\nurl = '{origin}'\ntoken = '42:{SECRET}'\nchat_id = 9\nthread_id = 17"
    );
    let sent = sent_by(&service, &keys).await;
    assert_eq!(sent["message_thread_id"], 17);
    let units = Vec::from_iter(text(&sent["text"]).encode_utf16());
    let styled = sent["entities"].as_array().unwrap().iter().map(|entity| {
        let [offset, length] =
            ["offset", "length"].map(|key| entity[key].as_u64().unwrap() as usize);
        let words = String::from_utf16(&units[offset..offset + length]).unwrap();
        format!("{}: {words}", text(&entity["type"]))
    });
    let expected = [
        "bold: 😀 Cause",
        "bold: stale",
        "code: cache",
        "pre: @cached\n# a **b** < c",
    ];
    assert_eq!(Vec::from_iter(styled), expected);

    let rouse = site(&keys, "deliver_chat_id = 8").up().await;
    ask(&rouse, "a", Some("Hello")).await;
    let elsewhere = service.taken(2).await.remove(1).json;
    assert!(elsewhere["chat_id"] == 8 && elsewhere.get("message_thread_id").is_none());
}

#[tokio::test]
async fn ntfy_gets_no_markup() {
    let service = Service::start(ntfy).await;
    let origin = &service.origin;
    let keys = format!("kind = 'ntfy'\nurl = '{origin}'\ntoken = '{SECRET}'\ntopic = 'builds'");
    let expected = "😀 Cause\nA stale cache: log (https://ci.example/1)\n\
                    @cached\n# a **b** < c\nSee __init__.py";
    assert_eq!(sent_by(&service, &keys).await["message"], expected);
}

#[tokio::test]
async fn discord_gets_the_markdown_under_a_named_version_of_its_api() {
    for api in ["api", "api/v6"] {
        let service = Service::start(discord).await;
        let keys = format!(
            "kind = 'discord'\nurl = '{}/{api}/webhooks/1/{SECRET}'",
            service.origin
        );
        assert_eq!(
            sent_by(&service, &keys).await["content"],
            format!("orders · order.paid a\n{ANSWER}")
        );
        assert!(service.requests()[0].uri.path().starts_with("/api/v10/"));
    }
}
