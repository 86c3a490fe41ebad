//! Runs each example program.

use std::process::Stdio;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::HeaderMap;
use rmcp::model::object;
use rouse_client::{Connection, DeliveryMode, Http, Receiver, Update, Webhook};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_secs(60);

/// Starts a program, and gives its first line.
async fn first_line(command: &mut Command) -> (Child, String) {
    let mut child = command
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let line = timeout(DEADLINE, lines.next_line()).await.unwrap();
    (child, line.unwrap().unwrap())
}

async fn webhook() -> Webhook {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let callback = format!("http://{}/", listener.local_addr().unwrap());
    let receiver = Receiver::default();
    let webhook = Webhook::new(&receiver, "hook", callback.parse().unwrap());
    let hook =
        async move |headers: HeaderMap, body: Bytes| receiver.handle("hook", &headers, &body).await;
    let app = axum::Router::new().route("/", axum::routing::post(hook));
    tokio::spawn(axum::serve(listener, app).into_future());
    webhook
}

async fn assert_every_mode_delivers(server: Connection) {
    for mode in [
        DeliveryMode::Poll,
        DeliveryMode::Push,
        DeliveryMode::Webhook,
    ] {
        let tocks = object(json!({ "sound": "tock" }));
        let subscription = server.subscribe("clock.beat").arguments(tocks.clone());
        let mut subscription = subscription.mode(mode).webhook(webhook().await).start();
        let first_event = async {
            loop {
                let batch = subscription.next_batch(1).await.unwrap();
                match batch.updates()[0].clone() {
                    Update::Event(event) => return event,
                    Update::Fault { error, .. } | Update::Ended(error) => panic!("{mode}: {error}"),
                    _ => batch.ack(),
                }
            }
        };
        assert_eq!(timeout(DEADLINE, first_event).await.unwrap().data, tocks);
        subscription.unsubscribe().await.unwrap();
    }
    server.close().await;
}

#[tokio::test]
async fn u9_the_stdio_server_delivers_in_every_mode() {
    let command = || std::process::Command::new(env!("CARGO_BIN_EXE_ticker-stdio"));
    assert_every_mode_delivers(Connection::child(command)).await;
}

#[tokio::test]
async fn the_http_server_delivers_in_every_mode_and_to_the_example_client() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = Command::new(env!("CARGO_BIN_EXE_ticker-http"));
    let (_server, url) = first_line(
        server
            .args(["127.0.0.1:0", "ticker.db"])
            .current_dir(&folder),
    )
    .await;
    assert_every_mode_delivers(Connection::http(Http::new(url.parse().unwrap())).unwrap()).await;

    let mut client = Command::new(env!("CARGO_BIN_EXE_print-events"));
    let (_client, line) = first_line(client.args([&url, "clock.beat"])).await;
    assert!(
        [r#"{"sound":"tick"}"#, r#"{"sound":"tock"}"#].contains(&line.as_str()),
        "{line}"
    );
}
