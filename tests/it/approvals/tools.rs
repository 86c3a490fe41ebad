//! What the tools tell a model.

use super::*;

const OWN_TRIGGER: &str = "
    [triggers.own]
    event     = 'order.paid'
    arguments = { shop = 'acme' }
    agent     = 'echo'
    deliver   = 'results'
";

#[tokio::test]
async fn invalid_terms_are_refused_with_the_fix_and_the_owner_is_not_asked() {
    let more = "
        [agents.second]
        command = ['cat']
        [servers.muted]
        command = ['false']
        events  = false
        [servers.broken]
        command = ['false']
    ";
    let rouse = Rouse::start(&config("", more)).await;
    let agent = Agent::of(&rouse).await;
    grant(&rouse, "muted,broken").await;
    for (key, value, expected) in [
        ("agent", json!(null), r#""echo" or "second""#),
        ("agent", json!("third"), r#"no agent "third""#),
        ("server", json!("far"), r#"no server "far""#),
        ("server", json!("muted"), "events = false"),
        ("server", json!("broken"), "cannot list the events"),
        (
            "name",
            json!("order.payed"),
            r#"the nearest is "order.paid""#,
        ),
        ("name", json!(7), "expected one value or a list"),
        ("arguments", json!({ "shoe": 1 }), "it takes shop"),
        ("arguments", json!("shop"), "expected a map"),
        ("instructions", json!("x".repeat(2001)), "2000"),
        ("deliver", json!("slack"), r#""log" or "results""#),
        ("mode", json!("webhook"), "public_url"),
        ("max_runs", json!("often"), "60/h"),
        ("where", json!("total >"), "CEL"),
        ("tools", json!(["far/*"]), "far"),
        ("command", json!(["sh"]), "no such argument"),
        ("event", json!("other"), "no such argument"),
    ] {
        let mut terms = orders(json!({ "agent": "echo" }));
        terms[key] = value;
        let error = agent.refused("subscribe_event", terms).await;
        assert_has(&error, &[&format!("`{key}"), expected]);
    }
    assert_nothing_exists(&rouse).await;

    let listing = agent.call("list_event_types", json!({})).await;
    assert_eq!(listing["total"], 1);
    assert_has(
        &listing["servers"].to_string(),
        &["events = false", "cannot list the events"],
    );
}

#[tokio::test]
async fn absent_terms_take_their_defaults() {
    let second = "[agents.second]\ncommand = ['cat']";
    let rouse = Rouse::start(&config("default_agent = 'second'", second)).await;
    let agent = Agent::of(&rouse).await;
    let blank = orders(json!({ "instructions": " ", "deliver": null }));
    let terms = &agent.call("subscribe_event", blank).await["terms"];
    assert_eq!(
        (&terms["agent"], &terms["deliver"]),
        (&json!("second"), &json!(["log"]))
    );
    assert_has(terms["instructions"].as_str().unwrap(), &["Summarize"]);

    let wrong = Site::new(&config("default_agent = 'third'", ""))
        .run(["up"])
        .await;
    assert_has(&wrong.failure(2), &["default_agent", r#"no agent "third""#]);
}

#[tokio::test]
async fn a_long_list_comes_in_pages_that_name_their_cap() {
    let event = |n| format!("[events.'e{n:03}']\nsource = 'app'\ndescription = 'Number {n}.'\n");
    let rest = String::from_iter((0..220).map(event));
    let rouse = Rouse::start(&config("", &rest)).await;
    let agent = Agent::of(&rouse).await;

    let first = agent
        .call("list_event_types", json!({ "server": "local" }))
        .await;
    assert_has(first["truncated"].as_str().unwrap(), &["200 of the 221"]);
    assert_eq!(first["defaultAgent"], "echo");
    assert!(first["destinations"]["results"].is_string());
    let last = agent
        .call("list_event_types", json!({ "cursor": first["nextCursor"] }))
        .await;
    assert_eq!(
        (&last["events"][0]["name"], &last["nextCursor"]),
        (&json!("e200"), &json!(null))
    );

    let found = agent
        .call("list_event_types", json!({ "search": "was PAID" }))
        .await;
    assert_eq!(
        (&found["total"], &found["events"][0]["name"]),
        (&json!(1), &json!("order.paid"))
    );
    assert!(found["events"][0]["payloadSchema"].is_object());
    let error = agent
        .refused("list_event_types", json!({ "server": "far" }))
        .await;
    assert_has(&error, &["local"]);
}

#[tokio::test]
async fn an_agent_removes_what_it_asked_for_and_nothing_of_the_owners() {
    let rouse = Rouse::start(&config("", OWN_TRIGGER)).await;
    let agent = Agent::of(&rouse).await;
    let selection = || orders(json!({}));
    assert_has(
        &agent.refused("unsubscribe_event", selection()).await,
        &["no such subscription"],
    );

    let id = agent.ask(selection()).await;
    assert_eq!(
        agent.call("unsubscribe_event", selection()).await["status"],
        "withdrawn"
    );
    assert_has(
        &rouse.run(["approve", &id]).await.failure(1),
        &["withdrawn"],
    );

    rouse
        .run(["approve", "--yes", &agent.ask(selection()).await])
        .await
        .success();
    let error = agent
        .refused("unsubscribe_event", orders(json!({ "arguments": {} })))
        .await;
    assert_has(&error, &[r#"{"shop":"acme"}"#]);
    assert_eq!(
        agent.call("unsubscribe_event", selection()).await["status"],
        "unsubscribed"
    );
    let triggers = listed(&rouse, &["trigger", "list"]).await;
    assert_eq!(
        (triggers.len(), &triggers[0]["terms"]["deliver"]),
        (1, &json!(["results"]))
    );
    assert_has(
        &agent.refused("get_run", json!({ "id": "run_0" })).await,
        &["list_runs"],
    );
}

#[tokio::test]
async fn all_of_github_fits_on_one_page_and_a_search_gives_the_schemas() {
    let rouse =
        Rouse::start("[sources.github]\nkind = 'github'\nsecret = '0123456789abcdef'").await;
    let agent = Agent::of(&rouse).await;
    let all = agent.call("list_event_types", json!({})).await;
    assert_eq!(all["total"], all["events"].as_array().unwrap().len());
    assert_has(all["abridged"].as_str().unwrap(), &["`search`"]);

    let search = json!({ "search": "github.workflow_run.completed" });
    let found = agent.call("list_event_types", search).await;
    assert!(found["events"][0]["inputSchema"]["properties"]["conclusion"].is_object());
}
