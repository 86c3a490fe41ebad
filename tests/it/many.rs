//! Many idle subscriptions, and the connections of streams.

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::*;

fn order(shop: &str) -> Value {
    json!({ "name": "order.paid", "eventId": shop, "data": { "shop": shop } })
}

/// Copy `n` filters on the shop `shop-n`. Every hundredth has expired.
const COPIES: &str = r#"
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 26000)
    INSERT INTO subscriptions (id, incarnation, principal, name, arguments, payload, url, terms, gap)
    SELECT 'sub_' || n, n, principal, name, replace(arguments, 'acme', 'shop-' || n), payload, url,
           CASE n % 100 WHEN 0 THEN replace(terms, '"expires_at":', '"expires_at":-') ELSE terms END, 0
    FROM numbers, subscriptions"#;

#[tokio::test]
async fn more_subscriptions_than_one_sweep_checks_all_get_their_events_and_expire() {
    let (mut rouse, receiver) = (Rouse::start(PUBLISHER).await, Receiver::start().await);
    let (arguments, delivery) = (json!({ "shop": "acme" }), receiver.delivery());
    let params = json!({ "name": "order.paid", "arguments": arguments, "delivery": delivery });
    rouse.mcp(TOKEN).result("events/subscribe", params).await;
    rouse.terminate().await.success();
    rouse.run_sql(COPIES).await;
    rouse.restart().await;

    for shop in ["shop-100", "shop-1", "shop-25999"] {
        rouse.publish(TOKEN, order(shop)).await;
    }
    receiver.wait_for(2).await;
    let lapsed = || rouse.counter("rouse_subscriptions_ended_total", &[("reason", "lapsed")]);
    wait_until("all that expired have ended", async || {
        lapsed().await == 260
    })
    .await;
    let deliveries = receiver.deliveries();
    let mut ids = Vec::from_iter(deliveries.iter().map(|it| it.json()["eventId"].clone()));
    ids.sort_by_key(Value::to_string);
    assert_eq!(ids, ["shop-1", "shop-25999"]);

    // The first failure of one that was loaded as idle is saved like any other.
    receiver.answer_with(|_| 500);
    rouse.publish(TOKEN, order("shop-777")).await;
    receiver.wait_for(3).await;
    rouse.terminate().await.success();
    let report = rouse.run(["doctor"]).await;
    assert!(
        report.stdout.contains("1 of 25741 are failing"),
        "{}",
        report.stdout
    );
}

/// An `events/stream` request as it goes over the wire.
fn stream_request(rouse: &Rouse, version: &str) -> String {
    let params = json!({ "name": "order.paid" });
    let request = rouse.mcp(TOKEN).request("events/stream", params);
    let request = request.build().unwrap();
    let body = str::from_utf8(request.body().unwrap().as_bytes().unwrap()).unwrap();
    let mut head = format!("POST /mcp {version}\r\nhost: localhost\r\n");
    for (name, value) in request.headers() {
        head += &format!("{name}: {}\r\n", value.to_str().unwrap());
    }
    format!("{head}content-length: {}\r\n\r\n{body}", body.len())
}

async fn send(rouse: &Rouse, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(rouse.listen.address()).await.unwrap();
    socket.write_all(text.as_bytes()).await.unwrap();
    socket
}

async fn read_until(socket: &mut TcpStream, wanted: &str) -> String {
    let mut text = Vec::new();
    while !String::from_utf8_lossy(&text).contains(wanted) {
        let read = within_deadline(wanted, socket.read_buf(&mut text)).await;
        assert!(read.unwrap() > 0, "{}", String::from_utf8_lossy(&text));
    }
    String::from_utf8(text).unwrap()
}

#[tokio::test]
async fn a_stream_follows_earlier_replies_on_its_connection_and_ends_with_the_last_chunk() {
    let rouse = Rouse::start(PUBLISHER).await;
    let earlier = "GET /nothing HTTP/1.1\r\nhost: localhost\r\n\r\n".repeat(20);
    let mut socket = send(&rouse, &(earlier + &stream_request(&rouse, "HTTP/1.1"))).await;
    let mut text = read_until(&mut socket, "events/active").await;
    // Some clients send an empty line after a body.
    socket.write_all(b"\r\n").await.unwrap();
    rouse.publish(TOKEN, order("acme")).await;
    text += &read_until(&mut socket, "acme").await;
    rouse.terminate().await.success();
    socket.read_to_string(&mut text).await.unwrap();

    let (before, reply) = text.split_once("HTTP/1.1 200 OK").unwrap();
    assert_eq!(before.matches("HTTP/1.1 404").count(), 20, "{before}");
    let (head, mut chunks) = reply.split_once("\r\n\r\n").unwrap();
    assert!(head.contains("connection: close") && head.contains("chunked"));
    let mut messages = Vec::<Value>::new();
    while chunks != "0\r\n\r\n" {
        let (size, rest) = chunks.split_once("\r\n").unwrap();
        let (data, rest) = rest.split_at(usize::from_str_radix(size, 16).unwrap());
        messages.push(serde_json::from_str(data.strip_prefix("data: ").unwrap()).unwrap());
        chunks = rest.strip_prefix("\r\n").unwrap();
    }
    assert_eq!(messages[1]["params"]["eventId"], "acme");
    assert_eq!(messages.last().unwrap()["result"]["resultType"], "complete");
}

#[tokio::test]
async fn a_client_that_closes_its_connection_frees_its_stream_without_waiting_for_a_write() {
    let rouse = Rouse::start(&format!("{PUBLISHER}\n[limits]\nstreams = 1")).await;
    for version in ["HTTP/1.1", "HTTP/1.0", "HTTP/1.1"] {
        let request = stream_request(&rouse, version);
        let mut socket = wait_for("the one stream to be free", async || {
            let mut socket = send(&rouse, &request).await;
            let reply = read_until(&mut socket, "jsonrpc").await;
            (reply.contains("text/event-stream")).then_some(socket)
        })
        .await;
        socket.shutdown().await.unwrap();
        let mut rest = String::new();
        let closed = within_deadline("the end", socket.read_to_string(&mut rest)).await;
        assert!(closed.is_ok() && !rest.contains("heartbeat\""), "{rest}");
    }
}
