//! Outages, refusals, and the notices that report them to the owner.

use axum::response::IntoResponse;
use rouse_notices::Notice;

use super::{services::*, *};

fn texts(messages: &[Request]) -> Vec<&str> {
    messages.iter().map(|one| text(&one.json["text"])).collect()
}

#[tokio::test]
async fn a_retry_goes_on_after_the_parts_that_arrived_even_over_a_crash() {
    let service = Service::start(slack).await;
    let mut limited = false;
    service.interfere(move |request| match request.body.contains("(2/2)") {
        true => Some(reply(503, "")),
        false if std::mem::replace(&mut limited, true) => None,
        false => Some(([("retry-after", "1")], reply(429, "rate_limited")).into_response()),
    });
    let mut rouse = site(&slack_at(&service), "").up().await;
    ask(&rouse, "a", Some(&"word ".repeat(1000))).await;
    rouse.process.wait_for_stderr("it answered 503").await;
    rouse.kill().await;

    service.interfere(|_| None);
    rouse.restart().await;
    outbox(&rouse, &[]).await;
    let messages = service.taken(2).await;
    let headings = Vec::from_iter(texts(&messages).into_iter().map(|text| &text[..12]));
    assert_eq!(headings, ["orders (1/2)", "orders (2/2)"]);
    assert_eq!(rouse.read("runs.txt"), "a\n");
}

#[tokio::test]
async fn a_refused_result_blocks_nothing_and_can_be_seen_and_sent_again() {
    let service = Service::start(slack).await;
    service
        .interfere(|request| (request.body.contains("bad")).then(|| reply(400, "invalid_payload")));
    let rouse = site(&slack_at(&service), "").up().await;
    for id in ["bad-1", "bad-2", "good"] {
        ask(&rouse, id, Some(id)).await;
    }
    assert_eq!(
        texts(&service.taken(1).await),
        ["orders · order.paid good\ngood"]
    );

    let refused = outbox(&rouse, &["refused", "refused"]).await;
    let [first, second] = [0, 1].map(|at| text(&refused[at]["id"]));
    let told = notice(&rouse, "delivery_refused").await;
    assert!(told.contains(&format!("rouse delivery retry {first}")));
    let table = rouse.run(["delivery", "list"]).await.success();
    assert!(
        table.contains("400 Bad Request: invalid_payload"),
        "{table}"
    );
    let shown = rouse.run(["delivery", "show", first]).await.success();
    assert_eq!(shown, "bad-1\n");

    service.interfere(|_| None);
    rouse.run(["delivery", "drop", second]).await.success();
    rouse.run(["delivery", "retry", second]).await.failure(1);
    rouse.run(["delivery", "retry", first]).await.success();
    outbox(&rouse, &[]).await;
    let expected = [
        "orders · order.paid good\ngood",
        "orders · order.paid bad-1\nbad-1",
    ];
    assert_eq!(texts(&service.taken(2).await), expected);
    assert_eq!(rouse.read("runs.txt").lines().count(), 3);
    assert_eq!(rouse.json_lines("notices.jsonl").len(), 1);
}

#[tokio::test]
async fn a_dead_address_holds_its_results_tells_the_owner_and_is_never_shown() {
    let service = Service::start(slack).await;
    service.interfere(|request| Some(reply(404, format!("Cannot POST {}", request.uri))));
    let rouse = site(&slack_at(&service), "").up().await;
    ask(&rouse, "a", Some("one")).await;
    let told = notice(&rouse, "destination_failing").await;
    assert!(told.contains("404 Not Found: Cannot POST"), "{told}");
    ask(&rouse, "b", Some("two")).await;
    let waiting = outbox(&rouse, &["waiting", "waiting"]).await;
    assert_eq!(service.requests().len(), 1);
    let shown = format!("{told} {waiting:?} {}", rouse.logs());
    assert!(!shown.contains(SECRET), "{shown}");

    service.interfere(|_| None);
    let retry = ["delivery", "retry", "--destination", "out"];
    rouse.run(retry).await.success();
    let expected = ["orders · order.paid a\none", "orders · order.paid b\ntwo"];
    assert_eq!(texts(&service.taken(2).await), expected);
}

#[tokio::test]
async fn fixing_the_configuration_sends_waiting_results_at_once() {
    let service = Service::start(slack).await;
    let keys = slack_at(&service);
    let rouse = site(&keys.replace("T1", "typo"), "").up().await;
    ask(&rouse, "a", Some("one")).await;
    notice(&rouse, "destination_failing").await;
    rouse.configure(&config(&keys, ""));
    assert_eq!(
        texts(&service.taken(1).await),
        ["orders · order.paid a\none"]
    );
}

#[tokio::test]
async fn an_address_that_cannot_be_reached_is_never_shown() {
    let closed = Port::reserve();
    let url = format!("http://{}/{SECRET}?key={SECRET}", closed.address());
    let rouse = site(&format!("kind = 'slack'\nurl = '{url}'"), "")
        .up()
        .await;
    ask(&rouse, "a", Some("one")).await;
    rouse.process.wait_for_stderr("cannot connect").await;
    rouse.terminate().await.success();
    outbox(&rouse, &["waiting"]).await;
    assert!(!rouse.logs().contains(SECRET));
}

#[tokio::test]
async fn a_notice_goes_to_notify_else_to_the_triggers_destinations_and_always_to_the_log() {
    let mut rouse = site("kind = 'file'\npath = 'out.jsonl'", "").up().await;
    let store = rouse.store().await;
    let terms = json!({ "event": "order.paid", "agent": "script", "deliver": "out" });
    let terms: rouse_host::Trigger = serde_json::from_value(terms).unwrap();
    let about = |text| Notice::new("gap", text).about("orders", terms.audience());
    let send = |notice| store.write(move |tx| rouse_notices::notify(tx, &notice));

    send(about("first")).await.unwrap();
    send(Notice::new("gap", "second")).await.unwrap();
    let notices = lines(&rouse, "notices.jsonl", 2).await;
    let triggers = notices.iter().map(|notice| notice["trigger"].as_str());
    assert_eq!(Vec::from_iter(triggers), [Some("orders"), None]);

    rouse.terminate().await.success();
    let config = rouse.read("rouse.toml");
    rouse.write("rouse.toml", config.replace("notify =", "# notify ="));
    send(Notice::new("gap", "third")).await.unwrap();
    send(about("fourth")).await.unwrap();
    rouse.restart().await;
    let line = &lines(&rouse, "out.jsonl", 1).await[0];
    assert_eq!(line["notice"], "fourth");
    assert_eq!(
        (text(&line["status"]), &line["output"]),
        ("notice", &Value::Null)
    );
    rouse.process.wait_for_stderr("fourth").await;
    for text in ["first", "second", "third"] {
        assert!(rouse.logs().contains(&format!(": {text} ")), "{text}");
    }
}

#[tokio::test]
async fn a_stored_delivery_that_cannot_be_read_is_set_aside() {
    let rouse = site("kind = 'file'\npath = 'out.jsonl'", "").up().await;
    let store = rouse.store().await;
    let sql = "INSERT INTO host_deliveries (id, destination, position, created_at, parcel)
               VALUES ('msg_1', 'out', 1, 0, '{')";
    store.write(|tx| tx.execute_batch(sql)).await.unwrap();
    ask(&rouse, "a", Some("fine")).await;
    assert_eq!(lines(&rouse, "out.jsonl", 1).await[0]["output"], "fine");
    assert!(notice(&rouse, "delivery_refused").await.contains("msg_1"));
}
