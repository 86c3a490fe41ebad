//! Facing the internet: TLS, proxies, slow and greedy clients, and subscribers that go away.

use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
use reqwest::{Certificate, Version};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::*;

const TLS: &str = "tls = { certificate = 'cert.pem', key = 'key.pem' }";

fn certificate() -> CertifiedKey<KeyPair> {
    generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap()
}

/// The HTTP version of a request that trusts only `made`, if it works.
async fn reach(rouse: &Rouse, made: &CertifiedKey<KeyPair>) -> Option<Version> {
    let trusted = Certificate::from_der(made.cert.der()).unwrap();
    let client = http_builder().tls_certs_only([trusted]).build();
    let reply = client.unwrap().get(rouse.url("/healthz")).send().await;
    Some(reply.ok()?.error_for_status().unwrap().version())
}

/// All that the server says before it closes the connection.
async fn last_words(mut stream: TcpStream) -> String {
    let mut words = Vec::new();
    let _ = within_deadline("the connection to close", stream.read_to_end(&mut words)).await;
    String::from_utf8_lossy(&words).into_owned()
}

#[tokio::test]
async fn a_renewed_certificate_is_served_once_both_of_its_files_are_there() {
    let (first, second, site) = (certificate(), certificate(), Site::new(TLS));
    site.write(
        "cert.pem",
        format!("\u{feff}{}", first.cert.pem().replace('\n', "\r\n")),
    );
    site.write("key.pem", first.signing_key.serialize_pem());
    let rouse = site.up().await;
    assert_eq!(reach(&rouse, &first).await, Some(Version::HTTP_2));
    let plain = Reply::of(http().get(rouse.url("/healthz").replace("https", "http"))).await;
    assert!(
        plain.status == 400 && plain.body.contains("https://"),
        "{plain:?}"
    );

    rouse.write("cert.pem", second.cert.pem());
    rouse
        .process
        .wait_for_stderr("keeping the old TLS certificate")
        .await;
    assert!(reach(&rouse, &first).await.is_some());
    rouse.write("key.pem", second.signing_key.serialize_pem());
    wait_for("the new certificate", async || reach(&rouse, &second).await).await;
    assert!(reach(&rouse, &first).await.is_none());
}

#[tokio::test]
async fn a_stream_over_tls_sends_a_large_event_whole_on_either_version_of_http() {
    let (made, site) = (certificate(), Site::new(&format!("{TLS}\n{PUBLISHER}")));
    site.write("cert.pem", made.cert.pem());
    site.write("key.pem", made.signing_key.serialize_pem());
    let rouse = site.up().await;
    let trusting =
        || http_builder().tls_certs_only([Certificate::from_der(made.cert.der()).unwrap()]);
    for (client, version) in [
        (trusting().http1_only(), Version::HTTP_11),
        (trusting(), Version::HTTP_2),
    ] {
        let (client, params) = (client.build().unwrap(), json!({ "name": "order.paid" }));
        let request = rouse.mcp(TOKEN).request("events/stream", params);
        let mut stream = client.execute(request.build().unwrap()).await.unwrap();
        assert_eq!(stream.version(), version);

        let note = "n".repeat(200_000);
        let event = json!({ "name": "order.paid", "data": { "note": note } });
        let publish = client.post(rouse.url("/publish")).bearer_auth(TOKEN);
        assert_eq!(Reply::of(publish.json(&event)).await.status, 202);
        let mut text = Vec::new();
        while text.len() < note.len() || !text.ends_with(b"\n\n") {
            let chunk = within_deadline("the event", stream.chunk()).await;
            text.extend(chunk.unwrap().unwrap());
        }
        assert!(String::from_utf8(text).unwrap().contains(&note));
    }
}

#[tokio::test]
async fn tls_files_that_cannot_work_are_named_and_the_key_is_not_shown() {
    let (made, site) = (certificate(), Site::new(TLS));
    let key = made.signing_key.serialize_pem();
    assert!(
        site.run(["up"])
            .await
            .failure(2)
            .contains("cert.pem cannot be read")
    );
    for (certificate_file, key_file, fault) in [
        (key.clone(), key.clone(), "no whole PEM certificate"),
        (made.cert.pem(), key[..100].to_owned(), "no PEM private key"),
        (certificate().cert.pem(), key.clone(), "cannot be used with"),
    ] {
        site.write("cert.pem", certificate_file);
        site.write("key.pem", key_file);
        let error = site.run(["up"]).await.failure(2);
        assert!(
            error.contains(fault) && !error.contains(&key[40..80]),
            "{error}"
        );
    }
}

#[tokio::test]
async fn only_public_url_decides_the_allowed_host() {
    let rouse = Rouse::start(&format!(
        "public_url = 'https://events.example/rouse'\n{PUBLISHER}"
    ))
    .await;
    for (host, forwarded, status) in [
        ("events.example", "other.example", 200),
        ("other.example", "events.example", 403),
    ] {
        let request = rouse.mcp(TOKEN).request("events/list", json!({}));
        let request = request
            .header("host", host)
            .header("x-forwarded-host", forwarded);
        assert_eq!(Reply::of(request).await.status, status, "{host}");
    }
}

#[tokio::test]
async fn a_request_that_never_finishes_its_head_is_cut_off() {
    let rouse = Rouse::start("limits = { first_request = '100ms', idle_connection = '1h' }").await;
    let mut slow = TcpStream::connect(rouse.listen.address()).await.unwrap();
    slow.write_all(b"POST /publish HTTP/1.1\r\nhost: x\r\n")
        .await
        .unwrap();
    assert_eq!(last_words(slow).await, "");
}

#[tokio::test]
async fn one_address_cannot_take_every_connection_unless_it_is_a_proxy() {
    let limit = "limits.connections_per_address = 1";
    let rouse = Rouse::start(&format!("trusted_proxies = []\n{limit}")).await;
    let _held = TcpStream::connect(rouse.listen.address()).await.unwrap();
    let second = TcpStream::connect(rouse.listen.address()).await.unwrap();
    assert!(
        last_words(second)
            .await
            .contains("limits.connections_per_address")
    );

    let rouse = Rouse::start(limit).await;
    let _held = TcpStream::connect(rouse.listen.address()).await.unwrap();
    assert_eq!(rouse.get("/healthz").await.status, 200);
}

#[tokio::test]
async fn a_suspended_or_expired_subscription_sends_a_notice_to_notify() {
    let owner = "notify = 'owner'\ndestinations.owner = { kind = 'file', path = 'owner.jsonl' }";
    for (ttl, reason) in [
        (600_000, "subscription_suspended"),
        (1, "subscription_lapsed"),
    ] {
        let rouse = Rouse::start(&format!("{owner}\ndelivery.retry = []\n{PUBLISHER}")).await;
        let receiver = Receiver::start().await;
        receiver.answer_with(|_| 500);
        let mut params =
            json!({ "name": "order.paid", "delivery": receiver.delivery(), "ttlMs": ttl });
        params["delivery"]["url"] = format!("{}/private-path", receiver.url()).into();
        let id = rouse.mcp(TOKEN).result("events/subscribe", params).await["id"].clone();
        if ttl > 1 {
            rouse
                .publish(TOKEN, json!({ "name": "order.paid", "data": {} }))
                .await;
        }
        let notice = wait_for("a notice", async || rouse.json_lines("owner.jsonl").pop()).await;
        let text = notice["notice"].as_str().unwrap();
        assert_eq!(notice["reason"], reason);
        assert!(
            text.contains(id.as_str().unwrap()) && !text.contains("private-path"),
            "{text}"
        );
    }
}
