//! Triggers without an agent, whose runs and deliveries share commits.

use std::{collections::BTreeMap, future::pending};

use axum::{Json, Router, routing::post};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{notice, publish, results, shown};
use crate::harness::*;

/// `keys` are more keys of the trigger.
fn site(destination: &str, keys: &str) -> Site {
    Site::new(&format!(
        "{PUBLISHER}
        [destinations.out]
        {destination}
        [triggers.orders]
        event = 'order.paid'
        agent = 'none'
        deliver = 'out'
        {keys}"
    ))
}

fn webhook(url: &str) -> String {
    format!("kind = 'webhook'\nurl = '{url}'\nsecret = '{WEBHOOK_SECRET}'")
}

const FILE: &str = "kind = 'file'\npath = 'results.jsonl'";

async fn publish_numbers(rouse: &Rouse, count: usize) -> Vec<String> {
    let ids = Vec::from_iter((0..count).map(|number| number.to_string()));
    publish(rouse, &Vec::from_iter(ids.iter().map(String::as_str))).await;
    ids
}

async fn status(site: &Site) -> Value {
    let printed = site.run(["status", "--json"]).await.stdout;
    printed.parse().unwrap()
}

#[tokio::test]
async fn a_flood_gets_one_run_each_and_arrives_in_order_through_a_failure_and_a_crash() {
    let (receiver, mut has_failed) = (Receiver::start().await, false);
    receiver.answer_with(move |post| {
        match post.json()["eventId"] == "300" && !std::mem::replace(&mut has_failed, true) {
            true => 503,
            false => 200,
        }
    });
    let site = site(&webhook(&receiver.url()), "max_runs = '1000/h'");
    let mut rouse = site.up().await;
    let ids = publish_numbers(&rouse, 600).await;
    receiver.wait_for(50).await;
    rouse.kill().await;
    rouse.restart().await;
    wait_until("all to be delivered", async || {
        let status = status(&rouse).await;
        status["runs"]["succeededLastDay"] == 600 && status["results"]["waiting"] == 0
    })
    .await;

    let (mut first, mut order) = (BTreeMap::new(), Vec::new());
    for post in receiver.deliveries().iter().filter(|it| it.status == 200) {
        let id = post.json()["eventId"].as_str().unwrap().to_owned();
        let message = (post.header("webhook-id").to_owned(), post.body.clone());
        match first.insert(id.clone(), message.clone()) {
            Some(earlier) => assert_eq!(earlier, message),
            None => order.push(id),
        }
    }
    assert_eq!(order, ids);
    assert_eq!(shown(&rouse, "orders").await["waiting"], 0);
}

#[tokio::test]
async fn what_has_arrived_is_recorded_while_a_later_request_hangs() {
    let answer = async |Json(result): Json<Value>| {
        if result["eventId"] == "5" {
            pending::<()>().await;
        }
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let server = axum::serve(listener, Router::new().route("/", post(answer)));
    tokio::spawn(server.into_future());
    let rouse = site(&webhook(&url), "").up().await;
    publish_numbers(&rouse, 8).await;
    wait_until("only the last three to wait", async || {
        let status = status(&rouse).await;
        status["runs"]["succeededLastDay"] == 8 && status["results"]["waiting"] == 3
    })
    .await;
    rouse.kill().await;
}

#[tokio::test]
async fn max_runs_cuts_a_flood_short() {
    let rouse = site(FILE, "max_runs = '7/h'").up().await;
    let ids = publish_numbers(&rouse, 20).await;
    notice(&rouse, "max_runs").await;
    let results = results(&rouse, 7).await;
    assert!(results.iter().map(|it| &it["eventId"]).eq(&ids[..7]));
}

#[tokio::test]
async fn echoes_pause_it_and_the_events_before_the_last_echo_still_arrive() {
    let rouse = site(FILE, "max_echoes = 1").up().await;
    publish(&rouse, &["first"]).await;
    let run = results(&rouse, 1).await[0]["runId"].take();
    let event = |id, note| json!({ "name": "order.paid", "eventId": id, "data": { "by": note } });
    let events = [("before", json!("")), ("echo", run), ("after", json!(""))];
    let events = events.map(|(id, note)| event(id, note));
    assert_eq!(rouse.publish(TOKEN, json!(events)).await.status, 202);
    notice(&rouse, "loop").await;
    let results = results(&rouse, 2).await;
    assert!(
        results
            .iter()
            .map(|it| &it["eventId"])
            .eq(["first", "before"])
    );
    assert_eq!(shown(&rouse, "orders").await["waiting"], 2);
}

#[tokio::test]
async fn a_failure_counts_only_until_its_run_is_retried() {
    let rouse = super::site("cat answer", "retry = []").up().await;
    let counts = async || {
        let runs = status(&rouse).await["runs"].take();
        json!([runs["succeededLastDay"], runs["failedLastDay"]])
    };
    publish(&rouse, &["first"]).await;
    let run = results(&rouse, 1).await[0]["runId"].take();
    assert_eq!(counts().await, json!([0, 1]));
    rouse.write("answer", "done");
    (rouse.run(["run", "retry", run.as_str().unwrap()]).await).success();
    results(&rouse, 2).await;
    assert_eq!(counts().await, json!([1, 0]));
}
