//! Finding events, with `rouse why` and through the console.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{printed, subscribe};
use crate::{
    console::Owner,
    harness::*,
    triggers::{ECHO, site},
};

async fn send(rouse: &Rouse, name: &str, id: &str, data: Value) {
    let event = json!({ "name": name, "eventId": id, "data": data });
    assert_eq!(rouse.publish(TOKEN, event).await.status, 202);
}

fn ids(rows: impl IntoIterator<Item = Value>) -> String {
    let id = |row: Value| row["eventId"].as_str().unwrap().to_owned();
    Vec::from_iter(rows.into_iter().map(id)).join(" ")
}

/// The ids that `rouse why` lists. It fails exactly if there are none.
async fn listed(site: &Site, words: &[&str]) -> String {
    let done = site
        .run(["why", "--list", "--json"].iter().chain(words))
        .await;
    assert_eq!(done.code, i32::from(done.stdout.is_empty()), "{done:?}");
    ids(done.stdout.lines().map(|line| line.parse().unwrap()))
}

async fn shown(owner: &Owner, query: &[(&str, &str)]) -> Reply {
    let url = reqwest::Url::parse_with_params("http://localhost", query).unwrap();
    owner
        .get(&format!("/api/events?{}", url.query().unwrap()))
        .await
}

async fn shown_ids(owner: &Owner, query: &[(&str, &str)]) -> String {
    let mut found = shown(owner, query).await.json();
    ids(serde_json::from_value::<Vec<Value>>(found["events"].take()).unwrap())
}

#[tokio::test]
async fn both_fronts_find_an_event_by_its_text_a_filter_or_its_time() {
    let stock = "[events.'stock.low']\nsource = 'app'
        filters = [{ name = 'count', type = 'integer' }, { name = 'shop', ignore_case = true }]";
    let rouse = Rouse::start(&format!("{PUBLISHER}{stock}")).await;
    let long = format!("{} the needle", "hay ".repeat(500));
    for (id, data) in [
        (
            "inv-7731-a",
            json!({ "shop": "acme", "who": "ÖZIL Müller", "note": long }),
        ),
        (
            "b",
            json!({ "shop": "globex", "note": "not acme: 100% \"sure\" of C:\\tmp" }),
        ),
        (
            "c",
            json!({ "shop": ["acme", "initech"], "note": "注文\u{0}1000 a_b" }),
        ),
    ] {
        send(&rouse, "order.paid", id, data).await;
    }
    send(
        &rouse,
        "stock.low",
        "d",
        json!({ "shop": "ACME", "count": 42, "note": "axb" }),
    )
    .await;
    let start = Timestamp::now().as_second() - 3 * 3600;
    let stored_at = |seq: i64| Timestamp::from_second(start + seq * 60).unwrap();
    let spread = format!("UPDATE events SET stored_at = ({start} + seq * 60) * 1000");
    rouse.run_sql(spread).await;
    let owner = Owner::sign_in(&rouse).await;

    for (text, expected) in [
        ("7731", "inv-7731-a"),
        ("needle", "inv-7731-a"),
        ("ACME", "d c b inv-7731-a"),
        (" müller  özil ", "inv-7731-a"),
        ("müller globex", ""),
        ("100%", "b"),
        ("a_b", "c"),
        ("\"sure\" c:\\tmp", "b"),
        ("\"shop\":\"globex\"", "b"),
        ("注文", "c"),
        ("stock", "d"),
        ("' OR 1=1 --", ""),
    ] {
        assert_eq!(listed(&rouse, &[text]).await, expected, "{text}");
        assert_eq!(shown_ids(&owner, &[("q", text)]).await, expected, "{text}");
    }
    for (filter, value, expected) in [
        ("shop", "acme", "d c inv-7731-a"),
        ("shop", "Acme", "d"),
        ("shop", "acm", ""),
        ("count", "42", "d"),
    ] {
        assert_eq!(
            listed(&rouse, &["--filter", &format!("{filter}={value}")]).await,
            expected
        );
        assert_eq!(
            shown_ids(&owner, &[("filter", filter), ("value", value)]).await,
            expected
        );
    }
    let both = ["--type", "order.paid", "--filter", "shop=acme", "note"];
    assert_eq!(listed(&rouse, &both).await, "c inv-7731-a");

    let [since, until] = [2, 4].map(|seq| stored_at(seq).to_string());
    assert_eq!(
        listed(&rouse, &["--since", &since, "--until", &until]).await,
        "c b"
    );
    assert_eq!(
        shown_ids(&owner, &[("since", &since), ("until", &until)]).await,
        "c b"
    );
    assert_eq!(listed(&rouse, &["--since", "2h"]).await, "");
    assert_eq!(
        listed(&rouse, &["--until", "2h", "--limit", "1"]).await,
        "d"
    );
    let in_tokyo = stored_at(4)
        .in_tz("Asia/Tokyo")
        .unwrap()
        .datetime()
        .to_string();
    let mut local = rouse.command(["why", "--json", "--since", &in_tokyo.replace('T', " ")]);
    local.env("TZ", "Asia/Tokyo");
    let local = Process::spawn(local).finish().await.success();
    assert_eq!(ids(local.lines().map(|line| line.parse().unwrap())), "d");

    let table = rouse.run(["why", "needle"]).await.success();
    assert!(
        table.contains("inv-7731-a") && table.contains("the needle"),
        "{table}"
    );
    assert!(rouse.run(["why", "b"]).await.success().starts_with("Event"));
    assert_eq!(shown(&owner, &[("q", "b")]).await.json()["isId"], true);

    for (words, code, cause) in [
        ("--filter shpo=acme", 2, "did you mean \"shop\""),
        ("--filter acme", 2, "NAME=VALUE"),
        ("--since yesterday", 2, "like 2h"),
        ("--since 1h --until 2h", 2, "earlier than"),
        ("--outcome lost", 2, "failed"),
        ("--trigger nobody", 1, "no trigger"),
    ] {
        let refused = rouse.run(["why"].into_iter().chain(words.split(' '))).await;
        assert!(refused.failure(code).contains(cause), "{words}");
    }
    assert_eq!(shown(&owner, &[("q", &long)]).await.status, 400);
}

#[tokio::test]
async fn an_event_is_found_by_what_became_of_it_as_its_trail_tells() {
    let mut config = "arguments = { shop = 'done' }
        [delivery]
        retry = ['1h']
        [events.'stock.low']
        source = 'app'
        [agents.broken]
        command = ['false']
        [destinations.stuck]
        kind = 'command'
        command = ['false']
        "
    .to_owned();
    let triggers = [
        ("broken", "agent = 'broken'\nretry = []", "failed"),
        (
            "picky",
            "agent = 'none'\nwhere = 'data.shop == \"\"'",
            "skipped",
        ),
        (
            "doubtful",
            "agent = 'none'\nwhere = 'data.total > 1'",
            "failed",
        ),
        ("patient", "agent = 'none'\nbatch.quiet = '1h'", "waiting"),
        ("dropped", "agent = 'none'\ndeliver = 'stuck'", "failed"),
        ("resting", "agent = 'none'", "waiting"),
    ];
    for (name, keys, _) in triggers {
        config += &format!(
            "[triggers.{name}]\nevent = 'order.paid'\narguments.shop = '{name}'\n{keys}\n"
        );
    }
    let rouse = site(ECHO, &config).up().await;
    rouse.run(["trigger", "pause", "resting"]).await.success();
    let receiver = Receiver::start().await;
    receiver.answer_with(|post| match post.json()["eventId"].as_str() {
        Some("gone") => 410,
        Some("late") => 500,
        _ => 200,
    });
    for shop in ["gone", "late"] {
        subscribe(&rouse, &receiver, json!({ "shop": shop })).await;
    }
    let others = [
        ("done", "", "done"),
        ("gone", "", "failed"),
        ("late", "", "waiting"),
    ];
    send(&rouse, "order.paid", "unheard", json!({})).await;
    for (name, ..) in triggers.iter().chain(&others) {
        send(&rouse, "order.paid", name, json!({ "shop": name })).await;
    }
    // The same id in another type is another event.
    send(&rouse, "stock.low", "broken", json!({})).await;

    let owner = Owner::sign_in(&rouse).await;
    let delivery = wait_for("a delivery that waits", async || {
        let all = owner.get("/api/deliveries").await.json();
        let own = all
            .as_array()?
            .iter()
            .find(|it| it["destination"] == "stuck")?;
        Some(own["id"].as_str()?.to_owned())
    });
    let delivery = delivery.await;
    rouse.run(["delivery", "drop", &delivery]).await.success();

    let outcomes = [
        ("failed", "gone dropped doubtful broken"),
        ("waiting", "late resting patient"),
        ("done", "done"),
        ("skipped", "picky"),
        ("none", "broken unheard"),
    ];
    for (outcome, expected) in outcomes {
        wait_until(expected, async || {
            shown_ids(&owner, &[("outcome", outcome)]).await == expected
        })
        .await;
        assert_eq!(listed(&rouse, &["--outcome", outcome]).await, expected);
    }
    for (id, _, outcome) in triggers.iter().chain(&others) {
        let trail = printed(&rouse, &["why", id]).await;
        let mut events = trail["events"].as_array().unwrap().iter();
        let event = events.find(|it| it["name"] == "order.paid").unwrap();
        let lines = ["triggers", "subscriptions"].map(|key| event[key].as_array().unwrap());
        let verdicts = lines.into_iter().flatten().map(|it| &it["verdict"]);
        assert_eq!(
            Vec::from_iter(verdicts.filter(|it| *it != "unmatched")),
            [outcome],
            "{id}"
        );
    }

    // Behind more than one step's worth of other events, they are found through a shortlist.
    let others = vec![json!({ "name": "stock.low", "data": {} }); 250];
    assert_eq!(rouse.publish(TOKEN, others.into()).await.status, 202);
    for (outcome, expected) in &outcomes[..4] {
        assert_eq!(listed(&rouse, &["--outcome", outcome]).await, *expected);
    }
    let page = shown(&owner, &[("outcome", "failed"), ("limit", "3")]).await;
    let next = page.json()["next"].to_string();
    let rest = [("outcome", "failed"), ("before", next.as_str())];
    assert_eq!(shown_ids(&owner, &rest).await, "broken");
    let with_text = [("outcome", "failed"), ("q", "doubt")];
    assert_eq!(shown_ids(&owner, &with_text).await, "doubtful");
    assert_eq!(listed(&rouse, &["--trigger", "resting"]).await, "resting");
    let of_one = ["--trigger", "broken", "--outcome", "failed"];
    assert_eq!(listed(&rouse, &of_one).await, "broken");
}

#[tokio::test]
async fn a_long_log_is_searched_in_parts_that_skip_and_repeat_nothing() {
    const EVENTS: u64 = 104_000;
    let mut rouse = Rouse::start(PUBLISHER).await;
    send(&rouse, "order.paid", "first", json!({ "note": "needle" })).await;
    rouse.terminate().await.success();
    // Publishing this many takes too long. The word is on both sides of each edge of a step.
    let fill = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < {EVENTS})
         INSERT INTO events (seq, nonce, stored_at, size, name, event_id, timestamp, data)
         SELECT n, nonce, stored_at, size, name, 'e' || n, timestamp,
                CASE WHEN n % 1000 < 2 THEN data ELSE '{{}}' END
         FROM numbers, events WHERE seq = 1;
         UPDATE event_log SET head = REPLACE(head, '\"seq\":1,', '\"seq\":{EVENTS},')"
    );
    rouse.run_sql(fill).await;
    rouse.restart().await;

    let owner = Owner::sign_in(&rouse).await;
    let part = shown(&owner, &[("q", "firs")]).await.json();
    let [searched, left] = ["searched", "left"].map(|key| part[key].as_u64().unwrap());
    assert!(searched <= 100_000 && searched + left == EVENTS, "{part}");
    assert!(
        part["events"] == json!([]) && part["reached"].is_string(),
        "{part}"
    );
    assert_eq!(listed(&rouse, &["firs"]).await, "first");
    let failed = shown(&owner, &[("outcome", "failed")]).await.json();
    assert_eq!(failed["searched"], EVENTS, "{failed}");

    let page = rouse.run(["why", "needle", "--limit", "3"]).await;
    assert!(
        page.stderr.contains("Searched 1001 events") && page.stderr.contains("--before 103000"),
        "{page:?}"
    );
    let rest = listed(&rouse, &["needle", "--before", "103000", "--limit", "999"]).await;
    let expected = (2..103_000)
        .rev()
        .filter(|n| n % 1000 < 2)
        .map(|n| format!("e{n} "));
    assert_eq!(rest, String::from_iter(expected) + "first");
}
