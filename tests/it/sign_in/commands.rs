//! The owner signs in with `rouse connect`, and an agent uses the server.

use std::{fs, io::Write, path::Path};

use super::*;
use crate::triggers::notices;

/// A running Rouse with the server `shop` in its file, and an agent that may use it.
async fn configured(provider: &Provider, keys: &str) -> (Rouse, Agent) {
    let site = Site::new(&format!(
        "notify = 'results'
        [destinations.results]
        kind = 'file'
        path = 'results.jsonl'
        [servers.shop]
        url = '{}'
        {keys}",
        provider.url
    ));
    let rouse = site.env("ROUSE_LOG", "trace").up().await;
    let agent = Agent::new(&rouse).await;
    agent.grant(&rouse, "shop").await;
    (rouse, agent)
}

async fn whoami(agent: &Agent) -> Result<String, String> {
    agent.call("shop/whoami", json!({})).await
}

fn install(provider: &Provider) -> String {
    format!("install shop --yes --url {}", provider.url)
}

#[track_caller]
fn assert_asks_to_authorize(answer: Result<String, String>) {
    let error = answer.unwrap_err();
    assert!(error.contains("`rouse connect authorize shop`"), "{error}");
}

fn everything_in(folder: &Path) -> String {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let texts = paths.map(|path| match path.is_dir() {
        true => everything_in(&path),
        false => String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned(),
    });
    texts.collect()
}

#[tokio::test]
async fn a_sign_in_is_refreshed_rotated_revoked_and_made_again_with_no_token_in_the_clear() {
    let Some(provider) = Provider::start(&[]).await else {
        return;
    };
    let (mut rouse, agent) = configured(&provider, "").await;
    let mut shown = format!("{:?}", sign_in(&rouse, "authorize shop").await);
    assert!(
        shown.contains("code: 0") && shown.contains("whoami"),
        "{shown}"
    );
    assert_eq!(whoami(&agent).await.unwrap(), "owner");

    // Saved tokens come first.
    let again = connect(&rouse, "authorize shop").finish().await;
    assert!(
        again.code == 0 && !again.stderr.contains("Sign in"),
        "{again:?}"
    );

    // Each refresh takes the token that the last one gave, whichever process made it.
    provider.control("expire").await;
    let commands = [(); 3].map(|()| connect(&rouse, "tools shop"));
    assert_eq!(whoami(&agent).await.unwrap(), "owner");
    for command in commands {
        shown += &command.finish().await.success();
    }
    rouse.restart().await;
    provider.control("expire").await;
    shown += &agent.call("shop/echo_token", json!({})).await.unwrap();
    let refreshes = provider.answers("refresh_token");
    assert!(refreshes.len() == 2 && refreshes[0]["refresh"] != refreshes[1]["refresh"]);

    provider.control("revoke").await;
    assert_asks_to_authorize(whoami(&agent).await);
    assert_eq!(state(&rouse).await, "sign_in_again");
    assert!(notices(&rouse, "sign_in").await[0].contains("expired or was revoked"));

    // With a dead grant and no browser, nothing waits: neither a start nor a call.
    provider.control("server?do=hang").await;
    rouse.restart().await;
    assert_asks_to_authorize(whoami(&agent).await);
    assert_eq!(provider.answers("refresh_token").len(), 3);

    provider.control("server?do=work").await;
    shown += &format!("{:?}", sign_in(&rouse, "authorize shop").await);
    assert_eq!(whoami(&agent).await.unwrap(), "owner");
    assert_eq!(state(&rouse).await, "enabled");
    assert_eq!(notices(&rouse, "sign_in").await.len(), 1);

    shown += &(rouse.logs() + &everything_in(&rouse.path("")));
    assert_eq!(provider.secrets().len(), 8);
    assert!(!provider.secrets().iter().any(|token| shown.contains(token)));
}

#[tokio::test]
async fn a_token_is_refreshed_by_its_lifetime_before_the_server_refuses_it() {
    let Some(provider) = Provider::start(&["--lifetime", "5", "--lenient"]).await else {
        return;
    };
    let (rouse, agent) = configured(&provider, "").await;
    sign_in(&rouse, "authorize shop").await.success();
    wait_until("a refresh", async || {
        assert_eq!(whoami(&agent).await.unwrap(), "owner");
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        !provider.answers("refresh_token").is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_401_starts_the_sign_in_even_with_no_challenge_or_after_a_405() {
    for flag in ["--no-challenge", "--405"] {
        let Some(provider) = Provider::start(&[flag]).await else {
            return;
        };
        let site = Site::new("");
        let installed = sign_in(&site, &install(&provider)).await.success();
        assert!(installed.contains("whoami"), "{flag}: {installed}");
        connect(&site, "tools shop").finish().await.success();
    }
}

#[tokio::test]
async fn a_denied_or_interrupted_sign_in_saves_nothing() {
    let Some(provider) = Provider::start(&[]).await else {
        return;
    };
    let site = Site::new("");
    let command = connect(&site, &install(&provider));
    let back = redirect_after(&link(&command).await, "deny").await;
    assert!(
        Reply::of(http().get(back))
            .await
            .body
            .contains("not let in")
    );
    let error = command.finish().await.failure(1);
    assert!(
        error.contains("denied: access_denied (The owner said no)"),
        "{error}"
    );

    let command = connect(&site, &install(&provider));
    link(&command).await;
    assert!(
        command
            .terminate()
            .await
            .failure(1)
            .contains("nothing was saved")
    );
    assert_eq!(connect(&site, "list --json").finish().await.success(), "");
}

#[tokio::test]
async fn with_no_browser_on_the_machine_the_last_address_is_pasted() {
    let Some(provider) = Provider::start(&[]).await else {
        return;
    };
    let site = Site::new("");
    let (stdin, mut keyboard) = std::io::pipe().unwrap();
    let words = format!("connect {}", install(&provider));
    let command = Process::spawn_with_stdin(site.command(words.split(' ')), stdin.into());
    let link = link(&command).await;

    writeln!(keyboard, "{link}").unwrap();
    command
        .wait_for_stderr("that is not where the sign-in ended")
        .await;
    writeln!(keyboard, " '{}'\r", redirect_after(&link, "allow").await).unwrap();
    assert!(command.finish().await.success().contains("whoami"));
}

#[tokio::test]
async fn a_newer_command_ends_the_older_ones_sign_in() {
    let Some(provider) = Provider::start(&[]).await else {
        return;
    };
    let site = Site::new(&format!("[servers.shop]\nurl = '{}'", provider.url));
    let older = connect(&site, "authorize shop");
    link(&older).await;
    sign_in(&site, "authorize shop").await.success();
    assert!(older.finish().await.failure(1).contains("a newer sign-in"));
}

#[tokio::test]
async fn a_server_that_lists_its_tools_to_anyone_is_still_signed_in_to() {
    let Some(provider) = Provider::start(&["--anonymous"]).await else {
        return;
    };
    let (rouse, agent) = configured(&provider, "").await;
    assert_asks_to_authorize(whoami(&agent).await);
    assert_eq!(state(&rouse).await, "sign_in_again");
    notices(&rouse, "sign_in").await;
    sign_in(&rouse, "authorize shop").await.success();
    assert_eq!(whoami(&agent).await.unwrap(), "owner");

    // With `--oauth`, a tool list that anyone can read neither skips the sign-in nor fails it.
    let site = Site::new("");
    sign_in(&site, &format!("{} --oauth", install(&provider)))
        .await
        .success();
    assert_eq!(provider.answers("authorization_code").len(), 2);
    assert_eq!(state(&site).await, "enabled");
}

#[tokio::test]
async fn a_tool_that_needs_a_wider_scope_gets_it_at_the_next_sign_in() {
    let Some(provider) = Provider::start(&[]).await else {
        return;
    };
    let (rouse, agent) = configured(&provider, "").await;
    sign_in(&rouse, "authorize shop").await.success();
    assert_asks_to_authorize(agent.call("shop/refund", json!({})).await);
    assert_eq!(whoami(&agent).await.unwrap(), "owner");
    assert!(notices(&rouse, "sign_in").await[0].contains("orders:write"));

    let widened = sign_in(&rouse, "authorize shop").await.stderr;
    assert!(
        widened.contains("orders%3Aread") && widened.contains("orders%3Awrite"),
        "{widened}"
    );
    assert_eq!(
        agent.call("shop/refund", json!({})).await.unwrap(),
        "refunded"
    );
}

#[tokio::test]
async fn a_client_that_was_registered_by_hand_signs_in_and_refreshes() {
    let (port, secret) = (Port::reserve(), "planted+client/secret=");
    let port = port.address().port();
    let redirect = format!("http://localhost:{port}/callback");
    let flags = [
        "--client",
        "by-hand",
        "--secret",
        secret,
        "--redirect",
        &redirect,
    ];
    let Some(provider) = Provider::start(&flags).await else {
        return;
    };
    let site = Site::new("").env("SECRET", secret);
    let client =
        format!("--client-id by-hand --client-secret ${{SECRET}} --redirect-uri {redirect}");
    let installed = sign_in(&site, &format!("{} {client}", install(&provider))).await;
    assert_eq!(installed.code, 0, "{installed:?}");

    provider.control("expire").await;
    connect(&site, "tools shop").finish().await.success();
    assert_eq!(provider.answers("refresh_token").len(), 1);
    assert!(!format!("{installed:?}{}", everything_in(&site.path(""))).contains("planted"));
}

#[tokio::test]
async fn a_server_with_no_issuer_is_told_to_take_a_token() {
    let far = Rouse::start(PUBLISHER).await;
    let site = Site::new("");
    let command = connect(
        &site,
        &format!("install shop --yes --url {}", far.url("/mcp")),
    );
    let error = command.finish().await.failure(1);
    assert!(
        error.contains("offers no OAuth sign-in") && error.contains("`headers`"),
        "{error}"
    );
}

#[tokio::test]
async fn a_sign_in_is_refreshed_during_a_rotation_of_the_key_and_outlives_the_old_key() {
    let Some(provider) = Provider::start(&[]).await else {
        return;
    };
    let (mut rouse, agent) = configured(&provider, "").await;
    sign_in(&rouse, "authorize shop").await.success();
    let new = rouse.run(["key", "rotate", "--print"]).await.success();
    provider.control("expire").await;
    assert_eq!(whoami(&agent).await.unwrap(), "owner");

    rouse.terminate().await.success();
    rouse.write("data/secret.key", new);
    rouse.run(["key", "rotate"]).await.success();
    rouse.run_sql("DELETE FROM earlier_keys").await;
    rouse.restart().await;
    provider.control("expire").await;
    assert_eq!(whoami(&agent).await.unwrap(), "owner");
    assert_eq!(provider.answers("refresh_token").len(), 2);
}
