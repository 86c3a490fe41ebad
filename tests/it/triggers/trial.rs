//! `rouse trigger test`.

use super::*;

async fn test(site: &Site, args: &[&str]) -> Value {
    let args = [&["trigger", "test", "orders", "--json"], args].concat();
    serde_json::from_str(&site.run(args).await.success()).unwrap()
}

#[tokio::test]
async fn trigger_test_shows_the_verdict_on_a_sample_and_runs_nothing() {
    let site = site(ECHO, "where = 'data.total > 100'");
    for (sample, verdict) in [
        (r#"{"total": 100.5}"#, "passed"),
        (r#"{"total": 1e2}"#, "filtered"),
        ("{}", "undecided"),
    ] {
        assert_eq!(test(&site, &[sample]).await["verdict"], verdict);
    }
    let args = ["trigger", "test", "orders", "-"];
    let shown = site.run_with_input(args, r#"{"total": 1}"#).await.success();
    assert!(shown.contains("filtered: `where` is false") && shown.contains("\"total\": 1"));
    assert_eq!(runs(&site).len(), 0);

    site.run(["trigger", "test", "orders", "[1]"])
        .await
        .failure(2);
    let unknown = ["trigger", "test", "orders", "--event", "x"];
    assert!(site.run(unknown).await.failure(1).contains(r#"the id "x""#));
}

#[tokio::test]
async fn the_prompt_for_a_stored_event_is_exactly_the_one_that_its_run_got() {
    let rouse = site("cat > prompt.txt; echo done", "").up().await;
    publish(&rouse, &["a"]).await;
    results(&rouse, 1).await;
    assert_eq!(test(&rouse, &[]).await["prompt"], rouse.read("prompt.txt"));

    // One that the trigger never took in is found in the log.
    rouse.run(["trigger", "pause", "orders"]).await.success();
    publish(&rouse, &["b"]).await;
    assert_eq!(
        test(&rouse, &["--event", "b"]).await["event"]["eventId"],
        "b"
    );
}

#[tokio::test]
async fn trigger_test_with_run_starts_the_agent_once_and_leaves_no_trace() {
    let site = site(ECHO, "");
    let tested = test(&site, &[r#"{"shop": "acme"}"#, "--run"]).await;
    let prompt = tested["prompt"].as_str().unwrap();
    assert_eq!(tested["run"]["output"], prompt.trim());
    assert_eq!(listed(&site, "list").await.len(), 0);
    assert_eq!(site.read("results.jsonl"), "");

    site.write("agent.sh", format!("{ECHO}; exit 3"));
    site.run(["trigger", "test", "orders", "{}", "--run"])
        .await
        .failure(1);
    assert_eq!(runs(&site).len(), 2);
}

#[tokio::test]
async fn a_test_with_no_event_starts_no_agent() {
    let site = site(ECHO, "");
    let refusal = trigger(&site, "test orders --run").await.failure(2);
    assert!(refusal.contains("no event to run on"), "{refusal}");
    assert_eq!(runs(&site).len(), 0);
}
