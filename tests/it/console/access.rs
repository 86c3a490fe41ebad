//! Only the owner gets in.

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Owner,
    owner::{code, origin, spend},
};
use crate::harness::*;

async fn status_with(site: &Site, token: &str) -> u16 {
    let request = http().get(format!("{}/api/session", origin(site)));
    Reply::of(request.bearer_auth(token)).await.status
}

#[tokio::test]
async fn a_link_works_once_and_a_second_use_ends_the_first() {
    let rouse = Rouse::start("").await;
    let code = code(&rouse).await;
    let first = Reply::of(spend(&rouse, &code)).await;
    assert!(!first.headers.contains_key("set-cookie"));
    let token = first.json()["token"].as_str().unwrap().to_owned();

    let same_browser = Reply::of(spend(&rouse, &code).bearer_auth(&token)).await;
    assert_eq!(same_browser.json()["token"], token);
    assert_eq!(status_with(&rouse, &token).await, 200);

    let other_browser = Reply::of(spend(&rouse, &code)).await;
    assert_eq!(other_browser.status, 401);
    assert!(other_browser.body.contains("already been used"));
    assert_eq!(status_with(&rouse, &token).await, 401);
    assert_eq!(Reply::of(spend(&rouse, "guess")).await.status, 401);
}

#[tokio::test]
async fn a_session_outlasts_a_restart_but_not_signing_out() {
    let mut rouse = Rouse::start("").await;
    let (first, second) = (Owner::sign_in(&rouse).await, Owner::sign_in(&rouse).await);
    rouse.restart().await;
    Reply::of(first.request(Method::DELETE, "/api/session")).await;
    assert_eq!(first.get("/api/session").await.status, 401);
    assert_eq!(second.get("/api/session").await.status, 200);

    let unused = code(&rouse).await;
    rouse.run(["open", "--sign-out"]).await.success();
    assert_eq!(second.get("/api/session").await.status, 401);
    assert_eq!(Reply::of(spend(&rouse, &unused)).await.status, 401);
}

#[tokio::test]
async fn no_other_credential_opens_the_console_and_a_session_opens_nothing_else() {
    let rouse = Rouse::start(PUBLISHER).await;
    let agent = rouse.run(["token", "create", "--agent"]).await.success();
    let pass: Value = serde_json::from_str(&rouse.read("data/agent.json")).unwrap();
    let unspent = code(&rouse).await;
    let relay = pass["secret"].as_str().unwrap();
    for token in ["", TOKEN, agent.trim(), relay, &unspent] {
        assert_eq!(status_with(&rouse, token).await, 401, "{token}");
    }
    let owner = Owner::sign_in(&rouse).await;
    assert_eq!(owner.post("/agent", json!({})).await.status, 401);
    assert_eq!(rouse.publish(&owner.token, json!({})).await.status, 401);

    let mut in_a_run = rouse.command(["open"]);
    let refused = in_a_run.env("ROUSE_RUN_ID", "run_1").output().unwrap();
    assert!(!refused.status.success() && refused.stdout.is_empty());
}

#[tokio::test]
async fn links_and_sessions_are_in_no_log_and_no_file() {
    let rouse = Rouse::start("").await;
    let (owner, code) = (Owner::sign_in(&rouse).await, code(&rouse).await);
    rouse.process.wait_for_stderr("`rouse open` signs").await;
    let kept = rouse.stored_text() + &rouse.logs() + &rouse.process.stdout();
    for secret in [&*owner.token, &code, "#sign-in="] {
        assert!(!kept.contains(secret), "{secret}");
    }
}

#[tokio::test]
async fn other_hosts_and_sites_are_refused_even_with_a_session() {
    let rouse = Rouse::start("console_url = 'https://console.test'").await;
    let owner = Owner::sign_in(&rouse).await;
    let (own, other_port) = (origin(&rouse), rouse.url(""));
    for (header, value, status) in [
        ("host", "localhost:9000", 200),
        ("host", "[::1]:9000", 200),
        ("host", "console.test", 200),
        ("host", "rebound.test", 403),
        ("host", "localhost.rebound.test", 403),
        ("origin", &own, 200),
        ("origin", "https://console.test", 200),
        ("origin", "http://console.test", 403),
        ("origin", &other_port, 403),
        ("origin", "null", 403),
        ("sec-fetch-site", "same-origin", 200),
        ("sec-fetch-site", "same-site", 403),
        ("sec-fetch-site", "cross-site", 403),
    ] {
        let request = owner.request(Method::GET, "/api/session");
        let reply = Reply::of(request.header(header, value)).await;
        assert_eq!(reply.status, status, "{header}: {value}");
        let policy = reply.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
        assert!(!reply.headers.contains_key("access-control-allow-origin"));
    }
    let refused = rouse.counter("rouse_console_refused_total", &[("reason", "host")]);
    assert_eq!(refused.await, 2);
}

#[tokio::test]
async fn open_links_only_to_a_console_that_is_being_served() {
    let site = Site::new("");
    assert!(site.run(["open"]).await.failure(1).contains("`rouse up"));
    let rouse = site.up().await;
    let card = format!("{}/cards/0a1b", origin(&rouse));
    for page in ["cards/0a1b", "/cards/0a1b", &card] {
        let link = rouse.run(["open", page]).await.success();
        assert!(link.starts_with(&format!("{card}#sign-in=")), "{link}");
    }
    for page in ["//elsewhere.test/", "javascript:1", &rouse.url("/")] {
        let refused = rouse.run(["open", page]).await.failure(2);
        assert!(refused.contains("is not a page"), "{refused}");
    }
    rouse.terminate().await;
    let _squatter = tokio::net::TcpListener::bind(rouse.console.address())
        .await
        .unwrap();
    assert!(rouse.run(["open"]).await.failure(1).contains("`rouse up"));
}

#[tokio::test]
async fn on_a_terminal_up_prints_a_link_that_signs_in() {
    let Some(mut command) = python_peer("terminal.py") else {
        return;
    };
    let site = Site::new("");
    command.arg(env!("CARGO_BIN_EXE_rouse")).arg("up");
    command.current_dir(site.path(""));
    let terminal = Process::spawn(command);
    let code = wait_for("a link", async || {
        let shown = terminal.stdout();
        Some(
            shown
                .split_once("#sign-in=")?
                .1
                .split_once('\r')?
                .0
                .to_owned(),
        )
    });
    assert_eq!(Reply::of(spend(&site, &code.await)).await.status, 200);
}
