use super::*;

#[tokio::test]
async fn the_three_forms_make_the_same_event_and_an_id_counts_within_its_source() {
    let rouse = example("cloudevents.toml")
        .env("CLOUD_TOKEN", SECRET)
        .up()
        .await;
    let sample = rouse.run(["trigger", "test", "orders"]).await.success();
    assert!(sample.contains(r#""total": "example""#), "{sample}");
    let post = |kind: &str| {
        http()
            .post(rouse.url("/ingest/cloud"))
            .bearer_auth(SECRET)
            .header("content-type", kind)
    };
    let event = |source: &str, id: &str| {
        json!({
            "specversion": "1.0", "type": "com.example.order.paid", "source": source, "id": id,
            "subject": "Zoë's order", "data": { "total": 5 },
        })
    };
    let mut encoded = event("/other", "1");
    (encoded["data"], encoded["data_base64"]) = (Value::Null, json!("eyJ0b3RhbCI6IDV9"));
    let batch = json!([event("/shop", "1"), event("/shop", "2"), { "id": "3" }, encoded]);
    let attributes = [
        ("specversion", "1.0"),
        ("type", "com.example.order.paid"),
        ("source", "/shop"),
        ("id", "1"),
        ("subject", "Zo%C3%AB's%20order"),
    ];
    let binary = (attributes.iter()).fold(post("application/json"), |all, (name, value)| {
        all.header(format!("ce-{name}"), *value)
    });
    for request in [
        binary.body(r#"{"total": 5}"#),
        post("application/cloudevents+json; charset=utf-8").body(event("/shop", "2").to_string()),
        post("application/cloudevents-batch+json").body(batch.to_string()),
    ] {
        assert_eq!(Reply::of(request).await.status, 202);
    }
    let all = events(&rouse, "cloud").await;
    assert_eq!(field(&all, "source"), json!(["/shop", "/shop", "/other"]));
    for event in all {
        assert_eq!(
            (&event.data["subject"], &event.data["total"]),
            (&json!("Zoë's order"), &json!(5))
        );
    }
    expect_passed_over(&rouse, "needs `type`, `source` and `id`").await;

    let ask = async |query: &str| {
        let request = http().request(
            reqwest::Method::OPTIONS,
            rouse.url(&format!("/ingest/cloud{query}")),
        );
        Reply::of(request.header("webhook-request-origin", "events.example.com")).await
    };
    assert_eq!(ask("").await.status, 401);
    let reply = ask(&format!("?access_token={SECRET}")).await;
    assert_eq!(
        reply.headers["webhook-allowed-origin"],
        "events.example.com"
    );
}
