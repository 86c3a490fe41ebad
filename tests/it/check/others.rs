//! Servers that are not a strict Rouse: the draft dialect, and the official SDK.

use super::{proxy::*, *};

const DRAFT: &str = "dialect = 'draft'";

#[tokio::test]
async fn the_draft_dialect_is_detected_and_held_to_its_own_rules() {
    let rouse = Rouse::start(&config(false, DRAFT)).await;

    let outcome = Checker::on_rouse(&rouse, &rouse.url("/mcp"), own_callback(), &[])
        .finish()
        .await;

    assert_eq!(
        (outcome.code, outcome.rules("warning")),
        (0, vec![]),
        "{outcome:#?}"
    );
    assert_eq!(outcome.row("D1")["dialect"], "draft");
    assert_eq!(outcome.row("B4")["reason"], "the draft has no such rule");
    for rule in ["P4", "W12", "H3", "H9"] {
        assert_eq!(outcome.row(rule)["verdict"], "pass", "{rule}");
    }
}

#[tokio::test]
async fn a_server_that_has_only_initialize_is_checked_through_it() {
    let rouse = Rouse::start(&config(false, DRAFT)).await;
    let no_discover = Change::Reply(|request, reply| {
        if request["method"] == "server/discover" {
            let error = json!({ "code": -32601, "message": "Method not found" });
            *reply = json!({ "jsonrpc": "2.0", "id": request["id"], "error": error });
        }
    });
    let proxy = Proxy::start(rouse.url(""), no_discover).await;
    let url = format!("{}/mcp", proxy.origin);

    let outcome = Checker::on_rouse(&rouse, &url, own_callback(), &[])
        .finish()
        .await;

    assert_eq!(outcome.code, 0, "{outcome:#?}");
    assert_eq!(outcome.row("B3")["verdict"], "not_tested");
    for rule in ["D1", "O9", "U5", "H2"] {
        assert_eq!(outcome.row(rule)["verdict"], "pass", "{rule}");
    }
}

/// Checks one of the SDK server's types. `cause` is given that server's origin.
async fn check_the_sdk(peers: &Peers, event: &str, cause: impl Fn(&str) -> String) -> Outcome {
    let (site, (port, callback)) = (Site::empty(), own_callback());
    site.write("orders.jsonl", "");
    let mut command = peers.node("sdk-server.js");
    command
        .current_dir(site.path(""))
        .args(["--token", TOKEN, "--grant-ms", "600000"]);
    command.args(["--trust", &format!("http://{}", port.address())]);
    let server = Process::spawn(command);
    let report: Value = serde_json::from_str(&server.stdout_line(0).await).unwrap();
    let origin = report["origin"].as_str().unwrap();

    let (url, flags) = (
        format!("{origin}/mcp"),
        ["--event", event, "--cause", &cause(origin)],
    );
    let outcome = Checker::start(&site, &url, (port, callback), &flags)
        .finish()
        .await;
    // The SDK leaves `Origin` to the application, and this one does not look at it.
    assert_eq!(outcome.rules("fail"), ["B3"], "{outcome:#?}");
    outcome
}

#[tokio::test]
async fn the_official_sdk_is_checked() {
    let Some(peers) = peers() else { return };
    let append = r#"printf '{"eventId":"%s","timestamp":"%s","data":{"shop":"acme"}}\n' \
        "$ROUSE_CHECK_ID" "$(date -u +%Y-%m-%dT%H:%M:%SZ)" >> orders.jsonl"#;

    let outcome = check_the_sdk(&peers, "order.paid", |_| append.into()).await;

    for rule in ["B4", "O1", "O7", "P2", "U5", "W3", "H2", "H6"] {
        assert_eq!(outcome.row(rule)["verdict"], "pass", "{rule}");
    }
}

#[tokio::test]
async fn o5_a_type_without_replay_is_not_held_to_the_rules_of_cursors() {
    let Some(peers) = peers() else { return };
    let node = peers.node("").get_program().to_owned();
    let ring = |origin: &str| {
        format!(r#"{node:?} -e 'fetch("{origin}/ring", {{ method: "POST", body: "{{}}" }})'"#)
    };

    let outcome = check_the_sdk(&peers, "door.rang", ring).await;

    assert_eq!(outcome.row("O5")["verdict"], "pass");
    assert_eq!(outcome.row("O9")["verdict"], "pass");
    assert_eq!(outcome.row("O7")["reason"], "the event type has no replay");
}
