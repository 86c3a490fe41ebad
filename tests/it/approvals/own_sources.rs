//! An agent asks for a schedule, or for a URL to be watched.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::{Router, http::StatusCode};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::*;
use crate::triggers::results;

const OFTEN: &str = "limits.asked_interval = '10ms'";

/// A site with one page, which counts its requests.
#[derive(Clone)]
struct Page {
    url: String,
    answer: Arc<Mutex<(u16, &'static str, String)>>,
    requests: Arc<AtomicUsize>,
}

impl Page {
    async fn start(kind: &'static str, body: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let page = Self {
            url: format!("http://{}/page", listener.local_addr().unwrap()),
            answer: Arc::new(Mutex::new((200, kind, body.into()))),
            requests: Arc::default(),
        };
        let served = page.clone();
        let answer = async move || {
            let (status, kind, body) = served.answer.lock().clone();
            served.requests.fetch_add(1, Relaxed);
            (
                StatusCode::from_u16(status).unwrap(),
                [("content-type", kind)],
                body,
            )
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        page
    }

    /// Changes the page, and waits until Rouse has dealt with that.
    async fn show(&self, status: u16, body: &str) {
        let kind = self.answer.lock().1;
        *self.answer.lock() = (status, kind, body.into());
        let goal = self.requests.load(Relaxed) + 3;
        wait_until("two fetches", async || self.requests.load(Relaxed) >= goal).await;
    }
}

fn wish(name: &str, arguments: Value) -> Value {
    json!({ "server": "local", "name": name, "arguments": arguments, "agent": "none", "deliver": "results" })
}

async fn approve(site: &Site, id: &str) {
    site.run(["approve", id, "--yes"]).await.success();
}

async fn outputs(site: &Site, count: usize) -> Vec<Value> {
    let data = |result: &Value| serde_json::from_str(result["output"].as_str().unwrap()).unwrap();
    results(site, count).await.iter().map(data).collect()
}

#[tokio::test]
async fn the_owner_is_shown_when_a_schedule_ticks_and_how_often_it_would_have() {
    let rouse = Rouse::start(&config("", "")).await;
    let agent = Agent::of(&rouse).await;
    let offer = agent.call("list_event_types", json!({})).await;
    assert_eq!(offer["ownEvents"][0]["name"], "rouse.schedule.tick");
    let daily = json!({ "cron": "0 8 * * *", "time_zone": "UTC" });
    agent.ask(wish("rouse.schedule.tick", daily)).await;
    let shown = rouse.run(["approve"]).await.success();
    assert_has(
        &shown,
        &[
            "it ticks at `0 8 * * *` in UTC",
            "7 events would have started 7 runs",
        ],
    );
}

#[tokio::test]
async fn an_approved_schedule_ticks_across_a_crash_until_its_agent_ends_it() {
    let mut rouse = Rouse::start(&config(OFTEN, "")).await;
    let agent = Agent::of(&rouse).await;
    let mut often = wish("rouse.schedule.tick", json!({ "interval": "300ms" }));
    often["max_concurrent"] = 1.into();
    often["max_runs"] = "1000/m".into();
    let id = agent.ask(often.clone()).await;
    assert_eq!(listed(&rouse, &["trigger", "list"]).await.len(), 0);
    approve(&rouse, &id).await;
    let before = outputs(&rouse, 2).await.len();
    rouse.restart().await;
    let ticks = outputs(&rouse, before + 3).await;
    for pair in ticks.windows(2) {
        assert_eq!(pair[1]["previous"], pair[0]["time"]);
    }
    // No other subscriber can read them.
    assert_eq!(listed(&rouse, &["why"]).await.len(), 0);

    let selection =
        json!({ "server": "local", "name": often["name"], "arguments": often["arguments"] });
    agent.call("unsubscribe_event", selection).await;
    assert_nothing_exists(&rouse).await;
}

#[tokio::test]
async fn a_url_is_fetched_only_once_approved_and_a_falling_price_wakes_its_trigger_once() {
    let page = Page::start("application/json", r#"{"price": 120, "views": 1}"#).await;
    let mut rouse = Rouse::start(&config(OFTEN, "")).await;
    let arguments = json!({ "url": page.url, "interval": "20ms", "select": "$.price" });
    let mut cheap = wish("rouse.url.changed", arguments);
    cheap["where"] = "data.content < 100 && data.previous >= 100".into();
    let id = Agent::of(&rouse).await.ask(cheap).await;
    let shown = rouse.run(["approve"]).await.success();
    assert_has(
        &shown,
        &[
            &page.url,
            "Rouse fetches this address at 127.0.0.1 every 20ms",
        ],
    );
    assert_eq!(page.requests.load(Relaxed), 0);
    approve(&rouse, &id).await;

    page.show(200, r#"{"price": 120, "views": 2}"#).await;
    page.show(503, "").await;
    let [trigger] = listed(&rouse, &["trigger", "list"])
        .await
        .try_into()
        .unwrap();
    assert_has(trigger["fault"].as_str().unwrap(), &["answered 503"]);
    assert_eq!(trigger["accepted"], 0);
    rouse.kill().await;
    *page.answer.lock() = (200, "application/json", r#"{"price": 99}"#.into());
    rouse.restart().await;
    let changes = outputs(&rouse, 1).await;
    assert_eq!(
        changes,
        [json!({ "url": page.url, "content": 99, "previous": 120 })]
    );
    page.show(200, r#"{"price": 98}"#).await;
    let [trigger] = listed(&rouse, &["trigger", "list"])
        .await
        .try_into()
        .unwrap();
    assert_eq!(
        json!([trigger["accepted"], trigger["fault"]]),
        json!([2, null])
    );
}

#[tokio::test]
async fn a_new_interval_loses_no_change_and_a_new_selection_starts_anew() {
    let page = Page::start("application/json", r#"{"price": 120, "views": 1}"#).await;
    let rouse = Rouse::start(&config("", "")).await;
    let arguments = json!({ "url": page.url, "interval": "1h", "select": "$.price" });
    let trigger = async |words: &str| {
        let words = ["trigger"].into_iter().chain(words.split(' '));
        rouse.run(words).await.success();
    };
    let add = "add cheap --event rouse.url.changed --agent none --deliver results";
    trigger(&format!("{add} --args {arguments}")).await;
    let is_fetched =
        async || listed(&rouse, &["trigger", "list"]).await[0]["connectedBy"] == "poll";
    wait_until("the first fetch", is_fetched).await;

    page.answer.lock().2 = r#"{"price": 99, "views": 2}"#.into();
    trigger("edit cheap --set arguments.interval=20ms").await;
    let [change] = outputs(&rouse, 1).await.try_into().unwrap();
    assert_eq!(
        json!([change["previous"], change["content"]]),
        json!([120, 99])
    );

    trigger("edit cheap --set arguments.select=$.views").await;
    page.show(200, r#"{"price": 99, "views": 2}"#).await;
    assert_eq!(listed(&rouse, &["trigger", "list"]).await[0]["accepted"], 1);
}

#[tokio::test]
async fn a_page_counts_by_its_text_and_its_event_has_the_lines_that_changed() {
    let html = |token: u8, state: &str| {
        format!("<script>t={token}</script><h1>Tickets</h1><p>{state}</p>")
    };
    let page = Page::start("text/html", &html(1, "Sold out")).await;
    let rouse = Rouse::start(&config(OFTEN, "")).await;
    let watch = wish(
        "rouse.url.changed",
        json!({ "url": page.url, "interval": "20ms" }),
    );
    approve(&rouse, &Agent::of(&rouse).await.ask(watch).await).await;
    page.show(200, &html(2, "Sold out")).await;
    page.show(200, &html(3, "On sale")).await;
    let [change] = outputs(&rouse, 1).await.try_into().unwrap();
    assert_eq!(
        json!([change["added"], change["removed"]]),
        json!([["On sale"], ["Sold out"]])
    );
}

#[tokio::test]
async fn a_private_url_or_a_wrong_schedule_never_reaches_the_owner() {
    let page = Page::start("text/plain", "private").await;
    let rouse = Rouse::start(&config("", "").replace("allow_loopback = true", "")).await;
    let agent = Agent::of(&rouse).await;
    let (url, tick) = ("rouse.url.changed", "rouse.schedule.tick");
    for (name, arguments, expected) in [
        (url, json!({ "url": page.url }), "no public address"),
        (
            url,
            json!({ "url": page.url.replace("127.0.0.1", "localhost") }),
            "no public address",
        ),
        (
            url,
            json!({ "url": page.url.replace("http:", "ftp:") }),
            "a web address",
        ),
        (
            url,
            json!({ "url": page.url.replace("//", "//me:key@") }),
            "a password",
        ),
        (
            url,
            json!({ "url": page.url, "select": "price" }),
            "no JSONPath",
        ),
        (
            url,
            json!({ "url": page.url, "headers": {} }),
            "unknown field `headers`",
        ),
        (
            url,
            json!({ "url": page.url, "interval": "1s" }),
            "`limits.asked_interval`",
        ),
        (tick, json!({}), "either `cron` or `interval`"),
        (tick, json!({ "cron": "at nine" }), "write minute, hour"),
        (
            tick,
            json!({ "cron": "0,1 0 8 * * *" }),
            "`limits.asked_interval`",
        ),
    ] {
        assert_has(
            &agent
                .refused("subscribe_event", wish(name, arguments))
                .await,
            &[expected],
        );
    }
    assert_nothing_exists(&rouse).await;
    assert_eq!(page.requests.load(Relaxed), 0);
}
