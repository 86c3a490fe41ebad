//! What the owner reads about a sandbox.

use super::*;

async fn request_for(agent: &str) -> String {
    let site = site(agent, "");
    site.write("repo/old", "");
    site.write("docs/old", "");
    let rouse = site.up().await;
    let token = rouse.run(["token", "create", "assistant", "--agent"]).await;
    let url = format!("http://{}/agent", rouse.console.address());
    let terms = json!({ "server": "local", "name": "order.paid", "max_run_cost": "$2" });
    let call = json!({ "name": "subscribe_event", "arguments": terms });
    let asker = Mcp::new(url, token.success().trim());
    assert_eq!(asker.result("tools/call", call).await["isError"], false);
    let waiting: Value =
        serde_json::from_str(&rouse.run(["approve", "--json"]).await.success()).unwrap();
    let shown = rouse
        .run(["approve", waiting["id"].as_str().unwrap()])
        .await;
    let text = shown.stdout + &shown.stderr;
    // The other fronts use the same words.
    let reach = rouse.run(["sandbox", "it"]).await.success();
    let trigger = rouse.run(["trigger", "show", "orders"]).await.success();
    for sentence in reach.lines().filter_map(|line| line.strip_prefix("  It ")) {
        assert_has(&text, sentence.trim_end_matches('.'));
        assert_has(&trigger, sentence);
    }
    assert!(!text.contains(KEY));
    text
}

#[tokio::test]
async fn a_request_shows_the_folders_the_hosts_and_the_dollars() {
    let keys = "preset = 'codex'\ncommand = ['true']\nallow = ['shell']\nworkdir = 'repo'\n\
                sandbox = { read = ['docs'], hosts = ['*.example.com'] }";
    let text = request_for(&format!("{keys}\nenv.CODEX_API_KEY = '{KEY}'")).await;
    for words in [
        "It reads only the system, its own program, repo and docs.",
        "It reads and writes temporary files.",
        "It reaches only its model at api.openai.com and *.example.com.",
        "It never gets the model's API key",
        "max_run_cost     $2",
        "Rouse counts the cost while the agent works",
    ] {
        assert_has(&text, words);
    }
    let text = request_for(keys).await;
    assert_has(&text, "It reaches only chatgpt.com and *.example.com");
    assert_has(&text, "no limit stops a run under way");
    assert_has(
        request_for("command = ['true']").await,
        "only any public host",
    );
    let text = request_for("command = ['true']\nsandbox = false").await;
    assert_has(
        text,
        "NOT CONFINED: it runs as you, since it has `sandbox = false`",
    );
}

#[tokio::test]
async fn doctor_says_what_holds() {
    let mut site = site(
        "command = ['true']",
        "[agents.other]\ncommand = ['true']\nsandbox = false",
    );
    let found = site.run(["doctor"]).await.stdout;
    assert_has(&found, "tried, by namespaces");
    assert_has(&found, "with `sandbox = false` it runs as you");
    site.run_on(CONTAINER, User::Ordinary, &[]);
    assert_has(site.run(["doctor"]).await.stdout, "cannot listen on a port");
}

#[tokio::test]
async fn a_refused_host_comes_with_the_line_that_would_allow_it() {
    // No rule allows the name, so it is not even resolved.
    let site = site("command = ['sh']\nsandbox.hosts = []", "");
    let said = inside(&site, "curl -sf https://docs.invalid/; exit 3")
        .await
        .failure(3);
    assert_has(said, r#"sandbox.hosts = ["docs.invalid"]"#);
    configure(&site, "command = ['sh']\nsandbox.read = ['typo']", "");
    assert_has(
        inside(&site, "true").await.failure(1),
        "`agents.it.sandbox`: there is no",
    );
}
