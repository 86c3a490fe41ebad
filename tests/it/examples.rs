//! The configurations in `examples/`.

use std::{fs, path::PathBuf};

use serde_json::json;

use crate::{appwrite::emulator, harness::*};

const APP_TOKEN: &str = "the-token-of-the-application";

pub(crate) fn example(name: &str) -> Site {
    let config = fs::read_to_string(repository("examples").join(name)).unwrap();
    Site::new(&config)
        .env("APP_TOKEN", APP_TOKEN)
        .env("ACME_TOKEN", TOKEN)
}

pub(crate) fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(repository(folder)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    paths
}

#[test]
fn every_example_has_a_test() {
    let folders = [
        "",
        "inbound",
        "polled",
        "polled/github",
        "streams",
        "streams/mail",
    ];
    let paths = folders
        .iter()
        .flat_map(|folder| files(&format!("tests/it/{folder}"), "rs"));
    let tests = String::from_iter(paths.map(|path| fs::read_to_string(path).unwrap()));
    for path in files("examples", "toml") {
        let name = path.file_name().unwrap();
        let tested = tests.contains(&format!("example({name:?})"));
        assert!(tested || name == "Cargo.toml", "{name:?}");
    }
}

#[tokio::test]
async fn container_passes_the_images_health_check_and_takes_an_event() {
    let rouse = example("container.toml").up().await;
    rouse.run(["publish", "hello", "{}"]).await.success();
    let status = rouse.run(["status", "--json"]).await.success();
    let status: serde_json::Value = serde_json::from_str(&status).unwrap();
    assert_eq!(status["log"]["events"], 1);
    let link = rouse.run(["open", "--print"]).await.success();
    assert!(link.starts_with("http://127.0.0.1:7412/"), "{link}");
}

#[tokio::test]
async fn failed_builds_runs_the_agent_on_a_failure_only() {
    let site = example("failed-builds.toml").env("GITHUB_WEBHOOK_SECRET", "shared");
    let rouse = site.up().await;
    for conclusion in ["success", "failure"] {
        let body = json!({
            "action": "completed",
            "repository": { "full_name": "acme/api" },
            "workflow_run": { "id": 7, "conclusion": conclusion },
        });
        let sent = rouse.github(
            "github",
            "shared",
            "workflow_run",
            conclusion,
            body.to_string(),
        );
        assert_eq!(sent.await.status, 202);
    }

    let result = wait_for("a result", async || rouse.json_lines("results.jsonl").pop()).await;
    assert_eq!(result["eventId"], "failure");
    assert_eq!(rouse.counter("rouse_runs_started_total", &[]).await, 1);
}

#[tokio::test]
async fn a_remote_host_gets_its_own_shops_orders_from_the_gateway() {
    let gateway = example("gateway.toml").up().await;
    let host = example("remote-server.toml")
        .env("SHOP_URL", &gateway.url("/mcp"))
        .up()
        .await;
    host.process.wait_for_stderr("listening").await;

    let order = |shop| {
        let data = json!({ "id": "o1", "shop": shop, "total": 12, "card": "undeclared" });
        json!({ "name": "order.paid", "eventId": shop, "data": data })
    };
    let published = gateway
        .publish(APP_TOKEN, json!([order("other"), order("acme")]))
        .await;
    assert_eq!(published.status, 202);

    let result = wait_for("a result", async || host.json_lines("results.jsonl").pop()).await;
    assert_eq!(result["eventId"], "acme");
    assert!(!result.to_string().contains("undeclared"), "{result}");
    assert_eq!(host.counter("rouse_runs_started_total", &[]).await, 1);
}

#[tokio::test]
async fn appwrite_rows_gives_the_agent_a_tickets_subject_and_no_more() {
    use emulator::{API_KEY, Appwrite, PROJECT, Profile};
    let (Some(appwrite), Some(row)) = (
        Appwrite::start(Profile::V1_9_6).await,
        emulator::sample("row_created"),
    ) else {
        return;
    };
    let site = example("appwrite-rows.toml")
        .env("APPWRITE_ENDPOINT", &appwrite.endpoint())
        .env("APPWRITE_PROJECT", PROJECT)
        .env("APPWRITE_API_KEY", API_KEY);
    let on_loopback = "'http://${LISTEN}'\negress.allow_loopback = true";
    let config = site.read("rouse.toml");
    site.configure(&config.replace("\"https://events.example.com\"", on_loopback));
    let rouse = site.up().await;
    rouse.process.wait_for_stderr("webhook is in place").await;

    let event = "tablesdb.main.tables.support_tickets.rows.row_8f2a.create";
    appwrite.fire(PROJECT, event, row).await;
    let result = wait_for("a result", async || rouse.json_lines("results.jsonl").pop()).await;
    let result = result.to_string();
    assert!(result.contains("Refund please"), "{result}");
    assert!(!emulator::PLANTED.iter().any(|text| result.contains(text)));
}
