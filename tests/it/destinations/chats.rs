//! Slack, Discord, Telegram and ntfy.

use serde_json::{Value, json};

use super::{services::*, *};

/// The text that these messages make up, without their headings.
fn joined(messages: &[Request], field: &str) -> String {
    let body = |message: &Request| {
        text(&message.json[field])
            .split_once('\n')
            .unwrap()
            .1
            .to_owned()
    };
    messages.iter().map(body).collect()
}

#[tokio::test]
async fn slack_gets_a_long_answer_whole_and_can_ping_nobody() {
    let service = Service::start(slack).await;
    let rouse = site(&slack_at(&service), "").up().await;
    let answer = "<!channel> & <@U1>. ".repeat(150) + "End";
    ask(&rouse, "a", Some(&answer)).await;

    let messages = service.taken(2).await;
    let escaped = "&lt;!channel&gt; &amp; &lt;@U1&gt;. ".repeat(150) + "End";
    assert_eq!(joined(&messages, "text"), escaped);
    for (message, heading) in messages
        .iter()
        .zip(["orders (1/2) · order.paid a\n", "orders (2/2)\n"])
    {
        let sent = text(&message.json["text"]);
        assert!(sent.starts_with(heading) && sent.len() <= 4000, "{sent}");
        assert_eq!(message.json["unfurl_links"], false);
        assert!(message.json.get("link_names").is_none());
    }
}

#[tokio::test]
async fn a_silent_answer_is_not_sent_and_a_failed_run_says_that_it_failed() {
    let service = Service::start(slack).await;
    let rest = "instructions = 'If nothing is new, say NO_REPLY.'";
    let rouse = site(&slack_at(&service), rest).up().await;
    ask(&rouse, "a", Some(" [SILENT]\n")).await;
    ask(&rouse, "b", Some("Nothing is new.\nNO_REPLY")).await;
    ask(&rouse, "c", Some("I could say [SILENT] here")).await;
    ask(&rouse, "d", None).await;

    let messages = service.taken(2).await;
    assert_eq!(
        messages[0].json["text"],
        "orders · order.paid c\nI could say [SILENT] here"
    );
    let failure = text(&messages[1].json["text"]);
    let start = "orders: the run failed · order.paid d\nThere is no answer: the agent failed";
    assert!(failure.starts_with(start), "{failure}");
}

#[tokio::test]
async fn discord_gets_the_triggers_thread_no_mentions_and_a_note_of_where_the_rest_is() {
    let service = Service::start(discord).await;
    let url = format!("{}/api/webhooks/1/{SECRET}?thread_id=5", service.origin);
    let keys = format!("kind = 'discord'\nurl = '{url}'");
    let rouse = site(&keys, "deliver_chat_id = 77").up().await;
    let answer = "@everyone 😀😀 ".repeat(2000);
    ask(&rouse, "a", Some(&answer)).await;

    let messages = service.taken(3).await;
    outbox(&rouse, &[]).await;
    assert_eq!(service.requests().len(), 3);
    for message in &messages {
        assert_eq!(message.uri.query(), Some("wait=true&thread_id=77"));
        assert_eq!(message.json["allowed_mentions"], json!({ "parse": [] }));
    }
    let sent = joined(&messages, "content");
    let (start, rest) = sent.split_once("\n[Cut at limits.result_parts.").unwrap();
    assert!(answer.starts_with(start) && start.len() > 5000);
    assert!(rest.contains("rouse run show run_"), "{rest}");
}

#[tokio::test]
async fn telegram_gets_plain_text_in_the_triggers_chat_even_if_that_has_moved() {
    let service = Service::start(telegram).await;
    let origin = &service.origin;
    let keys = format!("kind = 'telegram'\nurl = '{origin}'\ntoken = '42:{SECRET}'\nchat_id = 9");
    let moved = "[triggers.moved]\nevent = 'order.paid'\narguments = { shop = 'b' }\n\
                 agent = 'script'\ndeliver = 'out'\ndeliver_chat_id = '-5'";
    let rest = format!("arguments = {{ shop = 'acme' }}\n{moved}");
    let rouse = site(&keys, &rest).up().await;
    let faces = "😀".repeat(2100);
    ask(&rouse, "a", Some(&format!("*Ask* @ann_lee:{faces}"))).await;

    let messages = service.taken(2).await;
    let defused = format!("*Ask* @\u{200b}ann_lee:{faces}");
    assert_eq!(joined(&messages, "text"), defused);
    assert_eq!(messages[0].json["chat_id"], 9);
    assert_eq!(messages[0].json["parse_mode"], Value::Null);

    ask_about(&rouse, "b", Some("Hello"), json!({ "shop": "b" })).await;
    assert_eq!(service.taken(3).await[2].json["chat_id"], -1005);
    assert!(!rouse.logs().contains(SECRET));
}

#[tokio::test]
async fn ntfy_gets_the_triggers_topic_within_both_of_its_limits() {
    let service = Service::start(ntfy).await;
    let origin = &service.origin;
    let keys = format!("kind = 'ntfy'\nurl = '{origin}'\ntoken = '{SECRET}'");
    let rouse = site(&keys, "deliver_chat_id = 'builds'").up().await;
    // Too many bytes for one message, and then too many for one request once they are JSON.
    let answer = "é".repeat(2100) + &"\u{1b}".repeat(1300);
    ask(&rouse, "a", Some(&answer)).await;

    let messages = service.taken(3).await;
    let sent = String::from_iter(messages.iter().map(|one| text(&one.json["message"])));
    assert_eq!(sent, answer);
    assert_eq!(messages[2].json["topic"], "builds");
    assert_eq!(messages[2].json["title"], "orders (3/3)");
}

#[tokio::test]
async fn a_faulty_destination_is_refused_at_the_start_without_showing_its_secret() {
    let telegram = "kind = 'telegram'\ntoken = '42:SECRET'";
    let tool = "kind = 'tool'\nserver = 'local'\ntool = 't'";
    for (keys, rest, expected) in [
        ("kind = 'slack'\nurl = 'hooks/SECRET'", "", "whole address"),
        (
            "kind = 'webhook'\nurl = 'http://[::1]'\nsecret = 'SECRET'",
            "",
            "whsec_",
        ),
        (
            "kind = 'telegram'\ntoken = 'SECRET/'",
            "",
            "out.token: a bot's",
        ),
        ("kind = 'ntfy'\ntopic = 'SECRET/'", "", "out.topic: an ntfy"),
        (telegram, "", "set this, or `destinations.out.chat_id`"),
        (
            telegram,
            "deliver_chat_id = 'ann'",
            "a Telegram chat is like",
        ),
        (telegram, "deliver_chat_id = 5", "notices need"),
        ("kind = 'log'", "deliver_chat_id = 5", "no such destination"),
        (&tool.replace("local", "far"), "", "there is no server"),
        (
            &format!("{tool}\narguments.n = '$.n'"),
            "",
            "must start with",
        ),
        (tool, "", "takes only answers"),
    ] {
        let of_notify = expected.contains("notices") || expected.contains("only answers");
        let site = site(&keys.replace("SECRET", SECRET), rest)
            .env("NOTIFY", if of_notify { "out" } else { "" });
        let error = site.run(["delivery", "list"]).await.failure(2);
        assert!(error.contains(expected), "{expected}: {error}");
        assert!(!error.contains(SECRET), "{error}");
    }
}
