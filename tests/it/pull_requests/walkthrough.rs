//! The walk-through, with its own configuration. A script stands in for the agent.

use super::*;

async fn follow(forge: Forge) {
    let site = site(&forge);
    agent(&site, FIXER);
    let rouse = up(site).await;

    let ticket = forge.ticket().await;
    let (number, branch) = pull_request(&forge, ticket).await;
    let pull = forge.get(&format!("pulls/{number}")).await;
    assert_eq!(
        (&pull["draft"], &pull["base"]["ref"]),
        (&json!(true), &json!("main"))
    );
    assert!(pull["title"].as_str().unwrap().ends_with("Found a bug"));

    forge
        .fail_job(&branch, "assertion failed: expected 2")
        .await;
    answers(&forge, number, 1).await;
    forge.review(number, "Spell it out.").await;
    answers(&forge, number, 2).await;
    let prompt = rouse.read("prompt");
    for part in [
        r#""state": "changes_requested""#,
        r#""author": "grace""#,
        r#""path": ""#,
    ] {
        assert!(prompt.contains(part), "{prompt}");
    }

    let [case] = json_lines(&rouse, "case list").await.try_into().unwrap();
    assert_eq!(case["key"], json!(["acme/api", ticket]));
    let folder = rouse.path("data/cases").join(case["id"].as_str().unwrap());
    assert!(folder.join("work/.git").exists());
    let mut search = std::process::Command::new("grep");
    search
        .args(["-r", &forge.token])
        .arg(&folder)
        .arg(rouse.path("data/mirrors"));
    assert_eq!(Process::spawn(search).finish().await.code, 1);

    forge.merge(number).await;
    wait_until("the case to close", async || has_closed_case(&rouse).await).await;
    wait_until("its folder to go", async || !folder.exists()).await;
    assert_history(&forge, ticket, number, &branch).await;
    assert_eq!(listed(&rouse, "list").await.len(), 3);
    assert!(!(rouse.logs() + &rouse.stored_text()).contains(&forge.token));
    // A busy mock may close a connection that Rouse is about to use again.
    let is_warning = |line: &str| line.contains("WARN") && !line.contains("connection closed");
    assert!(!rouse.logs().lines().any(is_warning), "{}", rouse.logs());
}

#[test]
fn the_configuration_is_short_and_has_no_public_url() {
    assert!(documented().lines().count() < 25);
    assert!(!documented().contains("public_url"));
}

#[tokio::test]
async fn on_gitea_a_ticket_in_a_private_repository_ends_as_a_merged_pull_request() {
    if let Some(forge) = Forge::gitea(true).await {
        follow(forge).await;
    }
}

#[tokio::test]
async fn on_github_a_ticket_ends_as_a_merged_pull_request() {
    if let Some(forge) = Forge::github().await {
        follow(forge).await;
    }
}
