//! `rouse run show`, `rouse why` and `rouse status` say what was recorded, and no more.

use serde_json::{Value, json};

use super::Owner;
use crate::{
    harness::*,
    triggers::{ECHO, edit, listed, order, publish, results, site},
};

async fn printed(site: &Site, words: &[&str]) -> Value {
    let finished = site.run(words.iter().chain(&["--json"])).await;
    serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:#?}"))
}

/// Waits for the only run's deliveries to be in these states, and gives what `run show` prints.
async fn shown_with(site: &Site, states: &[&str]) -> String {
    wait_for(&format!("deliveries that are {states:?}"), async || {
        let run = listed(site, "list").await.pop()?;
        let show = ["run", "show", run["id"].as_str()?];
        let deliveries = printed(site, &show).await["deliveries"].take();
        match deliveries
            .as_array()?
            .iter()
            .map(|it| &it["state"])
            .eq(states)
        {
            true => Some(site.run(show).await.success()),
            false => None,
        }
    })
    .await
}

/// The verdict of the first trigger or subscription, and its sentence.
async fn why(site: &Site, id: &str, readers: &str) -> String {
    let line = &printed(site, &["why", id]).await["events"][0][readers][0];
    let [verdict, summary] = ["verdict", "summary"].map(|key| line[key].as_str().unwrap());
    format!("{verdict}: {summary}")
}

async fn needs(site: &Site) -> Vec<String> {
    let items = printed(site, &["status"]).await["attention"].take();
    let texts = items.as_array().unwrap().iter().map(|it| &it["text"]);
    texts.map(|text| text.as_str().unwrap().into()).collect()
}

/// A site whose trigger `orders` delivers only to `out`, which has these keys.
fn delivering_to(script: &str, out: &str) -> Site {
    let site = site(script, &format!("retry = []\n[destinations.out]\n{out}"));
    edit(&site, r#"deliver = "results""#, r#"deliver = "out""#);
    site
}

#[tokio::test]
async fn a_dropped_result_is_shown_as_dropped() {
    let down = Receiver::start().await;
    down.answer_with(|_| 503);
    let out = format!("kind = 'slack'\nurl = '{}'", down.url());
    let rouse = delivering_to(ECHO, &out).up().await;
    publish(&rouse, &["a"]).await;
    rouse.process.wait_for_stderr("it answered 503").await;
    assert!(why(&rouse, "a", "triggers").await.starts_with("waiting"));
    let triggers = rouse.run(["trigger", "list"]).await.success();
    assert!(triggers.contains("on, in trouble"), "{triggers}");
    let orders = rouse.run(["trigger", "show", "orders"]).await.success();
    assert!(orders.contains("out has not taken 1 message"), "{orders}");

    let drop = ["delivery", "drop", "--destination", "out"];
    rouse.run(drop).await.success();
    let shown = shown_with(&rouse, &["dropped"]).await;
    assert!(
        shown.contains("out, dropped: ") && shown.contains("503"),
        "{shown}"
    );
    let verdict = why(&rouse, "a", "triggers").await;
    assert!(
        verdict.starts_with("failed") && verdict.contains("dropped"),
        "{verdict}"
    );
}

#[tokio::test]
async fn a_result_that_arrives_after_it_was_dropped_is_shown_as_delivered() {
    let slow = "kind = 'command'
        command = ['sh', '-c', 'touch begun; until test -e go; do sleep 0.02; done']";
    let rouse = delivering_to(ECHO, slow).up().await;
    publish(&rouse, &["a"]).await;
    wait_until("it is on its way", async || rouse.path("begun").exists()).await;
    let drop = ["delivery", "drop", "--destination", "out"];
    rouse.run(drop).await.success();
    shown_with(&rouse, &["dropped"]).await;
    rouse.write("go", "");
    assert!(
        shown_with(&rouse, &["delivered"])
            .await
            .contains("out, delivered")
    );
}

#[tokio::test]
async fn a_failure_and_an_empty_answer_are_not_shown_as_sent_where_only_answers_go() {
    let out = "kind = 'command'\ncommand = ['touch', 'sent']\ninput = 'answer'";
    let rouse = delivering_to("exit 1", out).up().await;
    publish(&rouse, &["a"]).await;
    let shown = shown_with(&rouse, &["skipped"]).await;
    assert!(shown.contains("out, skipped: nothing was sent"), "{shown}");

    rouse.write("agent.sh", "true");
    let run = listed(&rouse, "list").await.remove(0);
    let retry = ["run", "retry", run["id"].as_str().unwrap()];
    rouse.run(retry).await.success();
    let shown = shown_with(&rouse, &["skipped", "skipped"]).await;
    assert_eq!(shown.matches("before its retry").count(), 1, "{shown}");
    let verdict = why(&rouse, "a", "triggers").await;
    assert!(verdict.contains("nothing was sent to out"), "{verdict}");
    assert!(!rouse.path("sent").exists());
}

#[tokio::test]
async fn a_delivery_with_no_recorded_outcome_is_shown_as_unknown() {
    let rouse = site(ECHO, "").up().await;
    publish(&rouse, &["a"]).await;
    shown_with(&rouse, &["delivered"]).await;
    // A store of format 20 has no recorded outcomes.
    rouse.run_sql("DELETE FROM host_delivery_outcomes").await;
    let shown = shown_with(&rouse, &["unknown"]).await;
    assert!(shown.contains("did not record the outcome"), "{shown}");
    assert!(why(&rouse, "a", "triggers").await.starts_with("unknown"));
}

#[tokio::test]
async fn the_events_that_wait_in_the_log_for_a_paused_trigger_are_counted() {
    let rouse = site(ECHO, "arguments = { shop = 'acme' }").up().await;
    publish(&rouse, &["before"]).await;
    results(&rouse, 1).await;
    rouse.run(["trigger", "pause", "orders"]).await.success();
    publish(&rouse, &["1", "2", "3", "4", "5"]).await;
    let other = json!({ "name": "order.paid", "data": { "shop": "globex" } });
    assert_eq!(rouse.publish(TOKEN, other).await.status, 202);

    let status = rouse.run(["status"]).await.success();
    assert!(status.contains("orders, with 5 events waiting"), "{status}");
    let totals = &printed(&rouse, &["status"]).await["triggers"];
    assert_eq!(totals["waitingEvents"], 5);
    assert_eq!(printed(&rouse, &["trigger", "list"]).await["waiting"], 5);
    let shown = rouse.run(["trigger", "show", "orders"]).await.success();
    assert!(shown.contains("1 taken in, 5 waiting"), "{shown}");
}

#[tokio::test]
async fn disabling_a_server_names_the_triggers_that_need_it() {
    let site = site(ECHO, "");
    site.write(
        "servers.json",
        r#"{"mcpServers": {"notes": {"command": "true"}}}"#,
    );
    site.run(["connect", "import", "servers.json"])
        .await
        .success();
    edit(
        &site,
        "[triggers.orders]",
        "[triggers.orders]\ntools = ['notes/*']",
    );
    let said = site.run(["connect", "disable", "notes"]).await.stderr;
    assert!(said.contains("wait until then: orders."), "{said}");
    let listed = needs(&site).await.join("\n");
    assert!(
        listed.contains("notes is disabled. These triggers need it: orders."),
        "{listed}"
    );
}

#[tokio::test]
async fn one_refusal_does_not_hide_another() {
    let hub = "[sources.hub]\nkind = 'github'\nsecret = 'right'";
    let rouse = Rouse::start(&format!("{PUBLISHER}\n{hub}")).await;
    assert_eq!(
        rouse.github("hub", "wrong", "push", "1", "{}").await.status,
        401
    );
    wait_until("it is listed", async || needs(&rouse).await.len() == 1).await;
    let unknown = json!({ "name": "order.lost", "data": {} });
    assert_eq!(rouse.publish(TOKEN, unknown).await.status / 100, 4);
    wait_until("both are listed", async || needs(&rouse).await.len() == 2).await;
    let both = needs(&rouse).await.join("\n");
    assert!(
        both.contains("refused at hub") && both.contains("order.lost"),
        "{both}"
    );
}

#[tokio::test]
async fn a_result_for_a_destination_that_was_removed_needs_the_owner() {
    let rouse = delivering_to(ECHO, "kind = 'command'\ncommand = ['false']")
        .up()
        .await;
    publish(&rouse, &["a"]).await;
    shown_with(&rouse, &["waiting"]).await;
    rouse.terminate().await.success();
    let retry = ["delivery", "retry", "--destination", "out"];
    rouse.run(retry).await.success();
    rouse.configure(PUBLISHER);
    let listed = needs(&rouse).await.join("\n");
    assert!(
        listed.contains("out has left the configuration"),
        "{listed}"
    );
}

#[tokio::test]
async fn an_event_is_not_shown_as_delivered_because_a_filter_was_fixed_after_it() {
    let (right, wrong) = (r#"["shop"]"#, r#"[{ name = "shop", field = "shpo" }]"#);
    let rouse = Rouse::start(&PUBLISHER.replace(right, wrong)).await;
    let receiver = Receiver::start().await;
    let (shop, delivery) = (json!({ "shop": "acme" }), receiver.delivery());
    let params = json!({ "name": "order.paid", "arguments": shop, "delivery": delivery });
    rouse.mcp(TOKEN).result("events/subscribe", params).await;
    let misspelt = json!({ "name": "order.paid", "data": { "shpo": "acme" } });
    rouse
        .publish(TOKEN, json!([order("missed"), misspelt]))
        .await;
    receiver.wait_for(1).await;
    assert!(
        why(&rouse, "missed", "subscriptions")
            .await
            .starts_with("unmatched")
    );

    edit(&rouse, wrong, right);
    rouse.process.wait_for_stderr("reloaded").await;
    let settled = async |id: &str| {
        let verdict = async || Some(why(&rouse, id, "subscriptions").await);
        wait_for(id, async || {
            verdict().await.filter(|it| !it.starts_with("waiting"))
        })
        .await
    };
    let verdict = settled("missed").await;
    assert!(
        verdict.starts_with("unknown") && verdict.contains("`shop`"),
        "{verdict}"
    );

    publish(&rouse, &["later"]).await;
    assert_eq!(receiver.wait_for(2).await[1].json()["eventId"], "later");
    assert!(settled("later").await.starts_with("done"));
}

#[tokio::test]
async fn an_event_is_found_by_the_id_that_its_sender_knows() {
    const PINNED: &str = "pinned-token-0123456789abcdef0123456789";
    let rouse = Rouse::start(&format!(
        "{PUBLISHER}
        [tokens.acme]
        secret    = '{PINNED}'
        publish   = ['*']
        arguments = {{ shop = 'acme' }}
        [sources.hub]
        kind   = 'github'
        secret = 's'"
    ))
    .await;
    let orders = json!([order("order-77%"), order("other-order-77%")]);
    assert_eq!(rouse.publish(PINNED, orders).await.status, 202);
    for (delivery, id) in [("first", 30433642), ("second", 304336420)] {
        let body = json!({ "action": "completed", "workflow_run": { "id": id } });
        let sent = rouse.github("hub", "s", "workflow_run", delivery, body.to_string());
        assert_eq!(sent.await.status / 100, 2);
    }

    let found = async |id| printed(&rouse, &["why", id]).await["events"].take();
    let (orders, runs) = (found("order-77%").await, found("30433642").await);
    let stored = orders[0]["eventId"].as_str().unwrap();
    assert!(
        stored.ends_with("-order-77%") && orders[1].is_null(),
        "{orders}"
    );
    assert!(runs[0]["eventId"] == "first" && runs[1].is_null(), "{runs}");
    let unknown = rouse.run(["why", "order-7", "--json"]).await.failure(1);
    assert!(unknown.contains("No event with this id"), "{unknown}");
}

#[tokio::test]
async fn the_sample_of_each_type_is_accepted_and_loses_no_value() {
    let rouse = Rouse::start(
        r#"
        sources.app.kind = "publish"

        [events.whole]
        source  = "app"
        filters = [
            { name = "country", field = "customer.address.country" },
            { name = "level", choices = ["low", "high"] },
            { name = "count", type = "integer" },
        ]

        [events.picked]
        source  = "app"
        filters = [{ name = "sku", field = "items.sku" }, { name = "city", field = "user.city" }]
        [events.picked.payload]
        email  = { path = "$.user.email", required = true }
        user   = "$.user"
        id     = { path = "$['order-id']", type = "integer" }
        branch = { path = "$.ref", strip_prefix = "refs/heads/" }
        tags   = { path = "$.labels[*].name" }
        second = { path = "$.pair[1]", type = "boolean" }
        failed = { path = "$.steps[?@.state == 'failed'].name" }
        gift   = { exists = true }
        due    = { type = "time" }
        items  = { list = true, fields = { sku = "$.product.code" } }
        "#,
    )
    .await;
    let owner = Owner::sign_in(&rouse).await;
    let text = "example";
    let picked = json!({
        "email": text, "user": { "email": text, "city": text }, "id": 1, "branch": text,
        "tags": [text], "second": true, "failed": [text], "gift": true,
        "due": "2030-01-01T00:00:00Z", "items": [{ "sku": text }],
    });
    let whole =
        json!({ "customer": { "address": { "country": text } }, "level": "low", "count": 1 });
    let types = owner.get("/api/event-types").await.json()["types"].take();
    for (name, expected) in [("picked", picked), ("whole", whole)] {
        let kind = types
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == name);
        let event = json!({ "name": name, "data": kind.unwrap()["sample"].to_string() });
        let sent = owner.post("/api/events", event).await;
        let id = sent.json()["eventId"]
            .as_str()
            .expect(&sent.body)
            .to_owned();
        let data = printed(&rouse, &["why", &id]).await["events"][0]["data"].take();
        assert_eq!(data.as_str().unwrap().parse::<Value>().unwrap(), expected);
    }
}
