//! `rouse doctor`.

use axum::{Router, http::StatusCode, routing::get};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::harness::*;

/// The exit code, and each finding as "verdict subject: detail".
async fn examine(site: &Site) -> (i32, Vec<String>) {
    let finished = site.run(["doctor", "--json"]).await;
    let line = |line| {
        let finding: Value = serde_json::from_str(line).unwrap();
        let [verdict, subject, detail] =
            ["verdict", "subject", "detail"].map(|key| finding[key].as_str().unwrap());
        format!("{verdict} {subject}: {detail}")
    };
    (finished.code, finished.stdout.lines().map(line).collect())
}

#[track_caller]
fn assert_found(findings: &[String], start: &str, words: &str) {
    let found = |finding: &String| finding.starts_with(start) && finding.contains(words);
    assert!(
        findings.iter().any(found),
        "no {start:?} with {words:?} in {findings:#?}"
    );
}

async fn serve(routes: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    origin
}

#[tokio::test]
async fn a_working_set_up_passes_and_nothing_is_sent() {
    let slack = serve(Router::new().route(
        "/secret",
        get(async || -> () { panic!("the secret URL was called") }),
    ))
    .await;
    let rouse = Rouse::start(&format!(
        r#"public_url = "http://${{LISTEN}}"
        servers.self = {{ url = "http://${{LISTEN}}/mcp", headers.Authorization = "Bearer {TOKEN}" }}
        agents.echo.command = ["cat"]
        destinations.file = {{ kind = "file", path = "new/results.jsonl" }}
        destinations.slack = {{ kind = "slack", url = "{slack}/secret" }}
        triggers.orders = {{ event = "order.paid", agent = "echo" }}
        {PUBLISHER}"#
    ))
    .await;
    assert_found(&examine(&rouse).await.1, "warn source app", "rouse publish");
    rouse
        .publish(TOKEN, json!({ "name": "order.paid", "data": {} }))
        .await;

    let (code, findings) = examine(&rouse).await;
    assert!(
        code == 0 && findings.iter().all(|finding| finding.starts_with("ok ")),
        "{findings:#?}"
    );
    assert_found(&findings, "ok public_url", "leads here");
    assert_found(&findings, "ok server self", "2 tools, 1 event types");
    for subject in [
        "store",
        "clock",
        "source app",
        "agent echo",
        "destination slack",
        "trigger orders",
    ] {
        assert_found(&findings, &format!("ok {subject}"), "");
    }
    assert!(!rouse.path("new").exists());
}

#[tokio::test]
async fn each_problem_is_named_with_its_fix_and_without_secrets() {
    let closed = Port::reserve();
    let nowhere = format!("http://{}", closed.address());
    let wrong_time =
        serve(Router::new().fallback(async || [("date", "Sun, 06 Nov 1994 08:49:37 GMT")])).await;
    let site = Site::new(&format!(
        r#"limits.disk_reserve = "1000000TB"
        tls = {{ certificate = "cert.pem", key = "key.pem" }}
        sources.github = {{ kind = "github", secret = "planted" }}
        tokens.typo = {{ secret = "planted-token", subscribe = "gihub.*" }}
        public_url = "{nowhere}"
        egress.allow_loopback = true
        oauth = {{ issuer = "{nowhere}", unpinned = true, scopes.read.subscribe = "*" }}
        servers.down = {{ url = "{nowhere}/planted" }}
        agents.gone.command = ["no-such-agent"]
        destinations.folder = {{ kind = "file", path = "." }}
        destinations.slack = {{ kind = "slack", url = "{nowhere}/planted" }}
        destinations.discord = {{ kind = "discord", url = "{wrong_time}/planted" }}
        destinations.script = {{ kind = "command", command = ["no-such-script"] }}
        destinations.tool = {{ kind = "tool", server = "local", tool = "nope" }}
        triggers.typo = {{ event = "github.pish", agent = "gone" }}"#
    ));
    let (code, findings) = examine(&site).await;
    assert_eq!(code, 1);
    for (start, words) in [
        ("fail store", "free some space"),
        ("warn listen", "rouse up"),
        ("fail tls", "cert.pem"),
        ("warn source github", "/ingest/github"),
        ("fail oauth", "[oauth]"),
        ("warn token typo", "gihub"),
        ("fail server down", "[servers.down]"),
        ("fail agent gone", "no-such-agent"),
        ("fail destination folder", "is a folder"),
        ("fail destination slack", "cannot be reached"),
        ("fail destination script", "no-such-script"),
        ("fail destination tool", "nope"),
        ("fail trigger typo", "github.push"),
        ("fail clock", "ahead of"),
    ] {
        assert_found(&findings, start, words);
    }
    assert!(!findings.concat().contains("planted"), "{findings:#?}");
}

#[tokio::test]
async fn the_clock_is_compared_with_the_issuers_and_not_with_itself() {
    let config = "public_url = 'http://${LISTEN}'\negress.allow_loopback = true";
    let rouse = Rouse::start(config).await;
    assert_found(&examine(&rouse).await.1, "ok clock", "no server to compare");

    let issuer =
        serve(Router::new().fallback(async || [("date", "Sun, 06 Nov 1994 08:49:37 GMT")])).await;
    rouse.configure(&format!(
        "{config}\noauth = {{ issuer = '{issuer}', unpinned = true, scopes.read.subscribe = '*' }}"
    ));
    assert_found(&examine(&rouse).await.1, "fail clock", "ahead of");
}

#[tokio::test]
async fn a_public_url_that_leads_elsewhere_is_explained() {
    let (rouse, other, closed) = (
        Rouse::start("").await,
        Rouse::start("").await,
        Port::reserve(),
    );
    let redirect = Router::new().fallback(async || (StatusCode::FOUND, [("location", "/login")]));
    let renaming_proxy = |host: &'static str| {
        let health = rouse.url("/healthz");
        serve(Router::new().fallback(async move || {
            Reply::of(http().get(&health).header("host", host))
                .await
                .headers
        }))
    };
    for (url, words) in [
        (format!("http://{}", closed.address()), "cannot be reached"),
        (other.url(""), "another Rouse"),
        (rouse.url("/prefix"), "not by Rouse"),
        (serve(redirect).await, "redirects"),
        (renaming_proxy("rouse:7411").await, "Host: rouse:7411"),
        (renaming_proxy("127.0.1.1").await, "Host: 127.0.1.1"),
    ] {
        rouse.configure(&format!(
            "public_url = '{url}'\negress.allow_loopback = true"
        ));
        assert_found(&examine(&rouse).await.1, "fail public_url", words);
    }
}

#[tokio::test]
async fn a_proxy_that_holds_streams_back_or_hides_the_sign_in_is_found() {
    let site = Site::empty();
    let behind = format!("http://{}", site.listen.address());
    // It reads each reply to its end, and passes on none of its challenge.
    let buffering = serve(
        Router::new().fallback(move |request: axum::extract::Request| {
            let passed = http().request(
                request.method().clone(),
                format!("{behind}{}", request.uri()),
            );
            async move {
                let mut reply = Reply::of(passed).await;
                reply.headers.remove("www-authenticate");
                reply.headers.remove("transfer-encoding");
                (
                    StatusCode::from_u16(reply.status).unwrap(),
                    reply.headers,
                    reply.body,
                )
            }
        }),
    )
    .await;
    let config =
        |url: &str| format!("public_url = '{url}'\n{PUBLISHER}\n[oauth]\nissuer = 'builtin'");
    site.configure(&config("http://${LISTEN}"));
    let rouse = site.up().await;
    let (_, findings) = examine(&rouse).await;
    assert_found(&findings, "ok streams", "pass at once");

    rouse.configure(&config(&buffering));
    let (code, findings) = examine(&rouse).await;
    assert_found(&findings, "warn streams", "Turn its buffering off");
    assert_found(&findings, "fail discovery", "WWW-Authenticate");
    assert_eq!(code, 1);
}
