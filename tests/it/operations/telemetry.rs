//! Metrics and logs, as other people's parsers read them.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use serde_json::{Value, json};

use super::{fed, parsed, subscribe};
use crate::{
    harness::*,
    triggers::{ECHO, publish, results, site},
};

/// Runs `promtool check metrics` on `page`. `None` skips the test.
async fn linted(page: &str) -> Option<Finished> {
    let mut command = Command::new(system_program("promtool")?);
    command.args(["check", "metrics"]);
    Some(fed(command, page).await)
}

/// Adds each text in the product's code that looks like the name of a metric.
fn add_metric_names(path: &Path, names: &mut BTreeSet<String>) {
    if path.ends_with("tests") || path.ends_with("tests.rs") {
        return;
    }
    for entry in fs::read_dir(path).into_iter().flatten() {
        add_metric_names(&entry.unwrap().path(), names);
    }
    if path.extension().is_some_and(|it| it == "rs") {
        let code = fs::read_to_string(path).unwrap();
        let is_name = |it: &&str| {
            it.starts_with("rouse_")
                && !it.ends_with('_')
                && it.bytes().all(|it| it.is_ascii_lowercase() || it == b'_')
        };
        if code.contains("counter!") || code.contains("gauge!") {
            names.extend(code.split('"').filter(is_name).map(str::to_owned));
        }
    }
}

#[tokio::test]
async fn every_metric_in_the_code_has_help_text_and_a_name_that_promtool_accepts() {
    let help =
        fs::read_to_string(repository("crates/rouse-app/src/serve/metrics/help.txt")).unwrap();
    let help = Vec::from_iter(help.lines().map(|line| line.split_once(' ').unwrap()));
    let mut in_code = BTreeSet::new();
    add_metric_names(&repository("crates"), &mut in_code);
    let described = BTreeSet::from_iter(help.iter().map(|(name, _)| name.to_string()));
    let differing = Vec::from_iter(in_code.symmetric_difference(&described));
    assert!(
        differing.is_empty(),
        "help.txt and the code differ in {differing:?}"
    );

    let page = String::from_iter(help.iter().map(|(name, text)| {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        format!("# HELP {name} {text}\n# TYPE {name} {kind}\n{name} 1\n")
    }));
    let Some(whole) = linted(&page).await else {
        return;
    };
    whole.success();
    let bare = linted("# TYPE rouse_runs gauge\nrouse_runs 1\n")
        .await
        .unwrap();
    assert!(bare.stderr.contains("no help text"), "{bare:?}");
}

#[tokio::test]
async fn prometheus_reads_counters_and_gauges_with_no_id_in_a_label() {
    let rouse = site(ECHO, "[delivery]\nretry = ['10ms']").up().await;
    let receiver = Receiver::start().await;
    receiver.answer_with(|_| 500);
    subscribe(&rouse, &receiver, json!({})).await;
    publish(&rouse, &["planted"]).await;
    results(&rouse, 1).await;
    wait_until("lag", async || {
        rouse.counter("rouse_webhook_lag_seconds", &[]).await > 0
    })
    .await;

    let url = format!("http://{}/metrics", rouse.console.address());
    let page = Reply::of(http().get(url)).await.body;
    assert!(
        !page.contains("planted") && !page.contains("sub_"),
        "{page}"
    );
    if let Some(outcome) = linted(&page).await {
        outcome.success();
    }
    let Some(samples) = parsed("prometheus", &page).await else {
        return;
    };
    for (name, kind, labels) in [
        (
            "rouse_intake_accepted_total",
            "counter",
            json!({ "source": "app", "reason": "stored" }),
        ),
        ("rouse_runs_succeeded_total", "counter", json!({})),
        ("rouse_log_events", "gauge", json!({})),
        (
            "rouse_subscriptions",
            "gauge",
            json!({ "state": "failing" }),
        ),
        ("rouse_triggers", "gauge", json!({ "state": "on" })),
    ] {
        let sample = json!({ "name": name, "type": kind, "labels": labels, "value": 1 });
        assert!(
            samples.as_array().unwrap().contains(&sample),
            "no {sample} in {samples}"
        );
    }
}

#[tokio::test]
async fn otlp_is_pushed_with_its_headers_through_an_outage_and_once_more_at_the_end() {
    let collector = Receiver::start().await;
    collector.answer_with(|_| 503);
    let otlp = |interval: &str| {
        format!(
            "{PUBLISHER}\n[otlp]\nendpoint = '{}'\ninterval = '{interval}'\n\
             headers = {{ x-api-key = 'planted' }}\nattributes = {{ 'service.name' = 'mine' }}",
            collector.url()
        )
    };
    let mut rouse = Rouse::start(&otlp("50ms")).await;
    assert_eq!(
        collector.wait_for(3).await[0].header("x-api-key"),
        "planted"
    );
    collector.answer_with(|_| 200);
    rouse.process.wait_for_stderr("pushed again").await;
    assert_eq!(rouse.logs().matches("cannot push").count(), 1);
    assert!(!rouse.logs().contains("planted"));

    rouse.kill().await;
    rouse.configure(&otlp("1h"));
    rouse.restart().await;
    publish(&rouse, &["a", "b"]).await;
    rouse.terminate().await.success();
    let Some(pushed) = parsed("otlp", &collector.deliveries().pop().unwrap().body).await else {
        return;
    };
    let pushed = &pushed["resourceMetrics"][0];
    let [instance, name] = [0, 1].map(|at| &pushed["resource"]["attributes"][at]);
    assert_eq!(name["value"]["stringValue"], "mine");
    assert_eq!(instance["key"], "service.instance.id");
    let earlier = &collector.deliveries()[0].json()["resourceMetrics"][0];
    assert_ne!(earlier["resource"]["attributes"][0], *instance);
    let metrics = pushed["scopeMetrics"][0]["metrics"].as_array().unwrap();
    let metric = |name: &str| metrics.iter().find(|it| it["name"] == name).unwrap();
    let stored = &metric("rouse_events_stored_total")["sum"];
    assert_eq!(
        stored["aggregationTemporality"],
        "AGGREGATION_TEMPORALITY_CUMULATIVE"
    );
    assert_eq!(stored["dataPoints"][0]["asInt"], "2");
    assert_eq!(
        metric("rouse_log_events")["description"],
        "The number of events in the log."
    );
    assert_eq!(
        metric("rouse_log_events")["gauge"]["dataPoints"][0]["asDouble"].as_f64(),
        Some(2.0)
    );
}

#[tokio::test]
async fn with_json_logs_every_line_on_stderr_is_an_object() {
    let site = site(
        r"printf 'odd \302\233 text\nnext' >&2; exit 1",
        "retry = []",
    );
    let rouse = site.env("ROUSE_LOG_FORMAT", "json").up().await;
    publish(&rouse, &["a"]).await;
    rouse.process.wait_for_stderr("odd").await;
    let second = rouse.run(["up"]).await.failure(1);
    let logs = rouse.terminate().await.stderr + &second;

    let lines = Vec::from_iter(
        logs.lines()
            .map(|line| serde_json::from_str::<Value>(line).expect(line)),
    );
    assert!(!logs.contains('\u{9b}'), "{logs}");
    assert!(
        lines
            .iter()
            .all(|line| line["timestamp"].is_string() && line["message"].is_string())
    );
    assert!(
        lines.iter().any(|line| line["trigger"] == "orders"),
        "{logs}"
    );
    assert_eq!(lines.last().unwrap()["level"], "ERROR");
}
