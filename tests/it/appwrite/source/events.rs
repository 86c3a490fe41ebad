//! What subscribers get.

use super::*;

const EXECUTION: &str = "functions.fn_billing.executions.68e7a1b2c3d4e5f6a7b8";
const DEPLOYMENT: &str = "functions.fn_billing.deployments.68e79f00aa11bb22cc33.update";

async fn gives_the_six_events_with_ids_only(profile: Profile) -> Option<()> {
    sample("row_created")?;
    let pair = Pair::start(profile, "").await?;
    let cursor = pair.cursor().await;
    for (file, name, outcome) in [
        (
            "execution_async_waiting",
            &*format!("{EXECUTION}.create"),
            "status",
        ),
        ("execution_sync_failed", &format!("{EXECUTION}.create"), ""),
        ("execution_async_failed", &format!("{EXECUTION}.update"), ""),
        ("deployment_function_ready", DEPLOYMENT, ""),
        ("deployment_function_failed", DEPLOYMENT, ""),
        ("deployment_function_duplicate", DEPLOYMENT, "status"),
        ("function_activation", DEPLOYMENT, "shape"),
        (
            "deployment_site_ready",
            "sites.site_docs.deployments.d.update",
            "",
        ),
        (
            "row_created",
            "tablesdb.main.tables.support_tickets.rows.row_8f2a.create",
            "",
        ),
        (
            "file_created",
            "buckets.uploads.files.file_invoice.create",
            "",
        ),
        ("user_created", "users.user_jane.create", ""),
    ] {
        let sent = pair.fire((name.to_owned(), sample(file)?)).await;
        let (status, ignored) = (sent.status.unwrap(), sent.json()["ignored"].take());
        match outcome {
            "" => assert_eq!(status, 202, "{file}: {sent:?}"),
            reason => assert_eq!((status, ignored), (200, json!(reason)), "{file}"),
        }
    }

    let listed = pair.rouse.mcp(TOKEN).result("events/list", json!({})).await;
    let mut seen = pair.rouse.logs();
    for (name, arguments, count, timestamp, mut data) in [
        (
            "functions.execution.failed",
            json!({ "project_id": PROJECT, "function_id": "fn_billing" }),
            2,
            "2026-10-09T09:38:31.95Z",
            json!({ "function_id": "fn_billing", "execution_id": "68e7a1b2c3d4e5f6a7b8",
                    "status": "failed", "trigger": "schedule", "response_status_code": 500 }),
        ),
        (
            "functions.deployment.completed",
            json!({ "status": "ready" }),
            1,
            "2026-10-09T09:31:12.5Z",
            json!({ "function_id": "fn_billing", "deployment_id": "68e79f00aa11bb22cc33",
                    "status": "ready", "updated_at": "2026-10-09T09:31:12.500Z" }),
        ),
        (
            "sites.deployment.completed",
            json!({ "site_id": "site_docs" }),
            1,
            "2026-10-09T09:31:12.5Z",
            json!({ "site_id": "site_docs", "deployment_id": "68e7c000aa11bb22cc55",
                    "status": "ready", "updated_at": "2026-10-09T09:31:12.500Z" }),
        ),
        (
            "tablesdb.row.created",
            json!({ "database_id": "main", "table_id": "support_tickets" }),
            1,
            "2026-10-09T10:00:00.25Z",
            json!({ "database_id": "main", "table_id": "support_tickets", "row_id": "row_8f2a",
                    "created_at": "2026-10-09T10:00:00.250Z" }),
        ),
        (
            "storage.file.created",
            json!({ "bucket_id": "uploads" }),
            1,
            "2026-10-09T10:05:00Z",
            json!({ "bucket_id": "uploads", "file_id": "file_invoice", "size": 248_113,
                    "mime_type": "application/pdf", "created_at": "2026-10-09T10:05:00.000Z" }),
        ),
        (
            "users.user.created",
            json!({}),
            1,
            "2026-10-09T10:10:00Z",
            json!({ "user_id": "user_jane", "created_at": "2026-10-09T10:10:00.000Z" }),
        ),
    ] {
        let name = format!("appwrite.{name}");
        let page = pair.poll(&name, &cursor, arguments).await;
        let events = page["events"].as_array().unwrap();
        assert_eq!(
            (events.len(), &page["truncated"]),
            (count, &json!(false)),
            "{name}"
        );
        data["project_id"] = PROJECT.into();
        let last = &events[count - 1];
        assert_eq!(
            (&last["data"], &last["timestamp"]),
            (&data, &json!(timestamp))
        );

        let mut types = listed["events"].as_array().unwrap().iter();
        let schema = &types.find(|it| it["name"] == name).unwrap()["payloadSchema"];
        jsonschema::validate(schema, &data).unwrap();
        seen += &page.to_string();
    }

    seen += &pair.rouse.stored_text();
    assert!(seen.contains("appwrite_webhooks"), "the store was not read");
    let secret = pair.webhook().await["secret"].as_str().unwrap().to_owned();
    for private in PLANTED.into_iter().chain([API_KEY, &secret]) {
        assert!(!seen.contains(private), "{private}");
    }
    Some(())
}

#[tokio::test]
async fn cloud_gives_the_six_events_with_ids_only() {
    gives_the_six_events_with_ids_only(Profile::Cloud).await;
}

#[tokio::test]
async fn version_1_9_6_gives_the_six_events_with_ids_only() {
    gives_the_six_events_with_ids_only(Profile::V1_9_6).await;
}

#[tokio::test]
async fn a_row_reaches_every_mode_once_and_can_be_replayed_after_a_crash() {
    let Some(mut pair) = Pair::start(Profile::V1_9_6, "").await else {
        return;
    };
    let (mcp, receiver) = (pair.rouse.mcp(TOKEN), Receiver::start().await);
    let cursor = pair.cursor().await;
    let mut stream = mcp.stream(json!({ "name": ROWS })).await;
    let subscription = json!({ "name": ROWS, "delivery": receiver.delivery() });
    mcp.result("events/subscribe", subscription).await;

    let sent = pair.fire(row("tickets", "a")).await;
    assert_eq!(pair.appwrite.resend(&sent).await.json()["duplicate"], true);
    pair.add_row("tickets", "b").await;
    for id in ["a", "b"] {
        assert_eq!(stream.next_event().await["data"]["row_id"], id);
    }
    let delivered = receiver.wait_for(2).await;
    assert!(
        delivered
            .iter()
            .any(|it| it.json()["eventId"] == sent.json()["eventId"])
    );

    pair.rouse.restart().await;
    pair.looked().await;
    let page = pair.rows_since(&cursor).await;
    assert_eq!(row_ids(&page), ["a", "b"]);
    assert_eq!([&page["truncated"], &page["hasMore"]], [false, false]);
    let mut replay = mcp.stream(json!({ "name": ROWS, "cursor": cursor })).await;
    assert_eq!(replay.next_event().await["data"]["row_id"], "a");

    let calls = pair.appwrite.calls().await;
    assert_eq!(calls.iter().filter(|call| call.method != "GET").count(), 1);
}

#[tokio::test]
async fn no_argument_and_no_odd_id_widens_a_subscription() {
    let Some(pair) = Pair::start(Profile::Cloud, "").await else {
        return;
    };
    let cursor = pair.cursor().await;
    let long = "x".repeat(36);
    let tables = [
        "tickets",
        "Tickets",
        "tickets.old",
        "tickets.rows.r.create",
        &long,
    ];
    let ids = ["a", "b", "c.create", "d", &long];
    for (table, id) in tables.into_iter().zip(ids) {
        pair.add_row(table, id).await;
    }
    for (table, id) in tables.into_iter().zip(ids) {
        let page = pair.poll(ROWS, &cursor, json!({ "table_id": table })).await;
        assert_eq!(row_ids(&page), [id]);
    }
    for table in [
        "*",
        "tickets.*",
        "tickets.rows.*.create",
        "tickets,Tickets",
        "",
    ] {
        let page = pair.poll(ROWS, &cursor, json!({ "table_id": table })).await;
        assert!(row_ids(&page).is_empty(), "{table}");
    }
    for arguments in [
        json!({ "project_id": "other" }),
        json!({ "table_id": null }),
        json!({ "table_id": [] }),
        json!({ "table": "tickets" }),
    ] {
        let params = json!({ "name": ROWS, "arguments": arguments });
        let reply = pair.rouse.mcp(TOKEN).call("events/poll", params).await;
        assert_eq!(reply["error"]["code"], -32602, "{arguments}");
    }
}

#[tokio::test]
async fn only_the_named_columns_of_the_named_table_are_kept() {
    let more = r#"
        row_fields.main.tickets = ["subject", "priority", "absent"]
        [events."appwrite.tablesdb.row.created"]
        filters = [{ name = "priority", field = "row.priority" }]"#;
    let Some(pair) = Pair::start(Profile::V1_9_6, more).await else {
        return;
    };
    let cursor = pair.cursor().await;
    pair.add_row("tickets", "a").await;
    pair.add_row("salaries", "b").await;

    let page = pair.rows_since(&cursor).await;
    let shared = json!({ "subject": "Refund please", "priority": 2 });
    assert_eq!(page["events"][0]["data"]["row"], shared);
    assert_eq!(page["events"][1]["data"]["row_id"], "b");
    assert_eq!(page["events"][1]["data"].get("row"), None);
    let urgent = pair.poll(ROWS, &cursor, json!({ "priority": 2 })).await;
    assert_eq!(row_ids(&urgent), ["a"]);
}

#[tokio::test]
async fn only_a_request_that_is_not_authentic_gets_an_error() {
    let Some(pair) = Pair::start(Profile::Cloud, "").await else {
        return;
    };
    let cursor = pair.cursor().await;
    let (name, body) = row("tickets", "a");
    let signed = pair.appwrite.prepare(PROJECT, &name, &body).await.remove(0);
    let send = async |change: fn(&mut Signed)| {
        let mut request = signed.clone();
        change(&mut request);
        Reply::of(request.post(&request.url)).await
    };
    assert_eq!(send(|it| it.body.push(' ')).await.status, 401);
    assert_eq!(send(|it| it.headers.clear()).await.status, 401);
    assert_eq!(send(|_| {}).await.json()["duplicate"], false);
    let again = send(|it| drop(it.headers.remove("x-appwrite-webhook-delivery-id")));
    assert_eq!(again.await.json()["duplicate"], true);

    let other_table = row("salaries", "b").1.to_string();
    for (body, reason) in [("[", "unfit"), (&other_table, "unfit"), ("{}", "shape")] {
        let sent = pair.appwrite.fire(PROJECT, &name, body).await.remove(0);
        assert_eq!(
            (sent.status, &sent.json()["ignored"]),
            (Some(200), &json!(reason))
        );
    }
    pair.looked().await;
    let page = pair.rows_since(&cursor).await;
    assert_eq!(row_ids(&page), ["a"]);
    assert_eq!([&page["truncated"], &page["hasMore"]], [false, false]);
}

#[tokio::test]
async fn a_url_with_escapes_verifies_however_the_version_signs_it() {
    for profile in [Profile::Cloud, Profile::V1_9_6] {
        let Some(appwrite) = Appwrite::start(profile).await else {
            return;
        };
        let site = Site::new(&config(&appwrite, "").replace("${LISTEN}", "${LISTEN}/my%20rouse"));
        let pair = Pair::up(appwrite, site).await;
        let (name, body) = row("tickets", "a");
        let signed = pair.appwrite.prepare(PROJECT, &name, body).await.remove(0);
        let stripped = pair.rouse.url("/ingest/appwrite");
        assert_eq!(Reply::of(signed.post(&stripped)).await.status, 202);
    }
}
