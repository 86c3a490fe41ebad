//! Erasing a customer's events, or one event, with all that was made from them.

use std::{fs, path::Path};

use super::*;
use crate::triggers::{ECHO, edit, notices, results, run_in_state, site};

const ERASE_ACME: &str = r#"erase --args {"shop":"acme"}"#;

/// Keeps its prompt in its folder, and answers with it.
const KEEPER: &str = "[agents.keeper]\ncommand = ['sh', '-c', 'tee -a notes']\n";

fn any_file_holds(path: &Path, words: &str) -> bool {
    // The data folder has a link to each `workdir`.
    if path.is_symlink() {
        return false;
    }
    let mut entries = fs::read_dir(path).into_iter().flatten().flatten();
    entries.any(|it| any_file_holds(&it.path(), words))
        || (path.is_file()
            && String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(words))
}

/// Whether `words` are anywhere in the store or in the data folder.
fn is_kept(site: &Site, words: &str) -> bool {
    site.stored_text().contains(words) || any_file_holds(&site.path("data"), words)
}

fn counts(erasure: &Value, keys: &str) -> Value {
    keys.split(' ').map(|key| erasure[key].clone()).collect()
}

async fn poll(rouse: &Rouse, cursor: &Value) -> Value {
    let params = json!({ "name": "order.paid", "cursor": cursor });
    rouse.mcp(TOKEN).result("events/poll", params).await
}

#[tokio::test]
async fn a_customer_goes_with_its_runs_cases_chains_and_deliveries_and_others_stay() {
    let (_down, table) = down().await;
    let rest = format!(
        "{SHOPS}{KEEPER}{table}

        [triggers.tickets]
        event   = 'order.paid'
        agent   = 'keeper'
        case    = 'data.note'
        deliver = ['results', 'down']

        [triggers.review]
        event     = 'rouse.run.finished'
        arguments = {{ trigger = 'orders' }}
        agent     = 'script'
        deliver   = 'results'

        [triggers.picky]
        event = 'order.paid'
        where = 'data.shop == \"other\"'
        agent = 'script'"
    );
    let rouse = site(ECHO, &rest).up().await;
    run(&rouse, "backup before.db").await.success();
    order(&rouse, "acme", "a1").await;
    order(&rouse, "globex", "g1").await;
    publish(&rouse, "stock.low", "s1", json!({})).await;
    let all = results(&rouse, 6).await;
    let theirs = all
        .iter()
        .find(|it| it["eventId"] == "a1" && it["caseId"].is_string())
        .unwrap();
    let case = text(&theirs["caseId"]);
    run(&rouse, &format!("case reply {case} private-acme-reply"))
        .await
        .success();
    results(&rouse, 7).await;
    run(&rouse, "backup after.db").await.success();
    let owner = Owner::sign_in(&rouse).await;
    let waiting = async || {
        each(
            &json!(printed(&rouse, "delivery list").await),
            "destination",
        )
    };
    wait_until("the file to have them", async || {
        waiting().await == json!(["down", "down", "down"])
    })
    .await;

    let previews = [
        printed(&rouse, ERASE_ACME).await.remove(0),
        owner
            .post("/api/erasures", json!({ "pins": r#"{"shop": "acme"}"# }))
            .await
            .json(),
        admin_post(
            &rouse,
            "erasures",
            json!({ "arguments": { "shop": "acme" } }),
        )
        .await
        .json(),
    ];
    for preview in &previews {
        let keys = "erased events triggerEvents runs sharedRuns cases deliveries";
        assert_eq!(
            counts(preview, keys),
            json!([false, 1, 5, 4, 0, 1, 2]),
            "{preview}"
        );
    }
    assert_eq!(each(&previews[2]["backups"], "path"), json!([null]));
    let unasked = run(&rouse, ERASE_ACME).await;
    assert!(
        unasked.stdout.contains("after.db") && !unasked.stdout.contains("before.db"),
        "{unasked:?}"
    );
    let said = unasked.failure(2);
    assert_has(&said, "add --yes");
    assert_has(&said, "not searched: stock.low");
    assert!(
        rouse
            .read(&format!("data/cases/{case}/work/notes"))
            .contains("private-acme")
    );

    let erased = run(&rouse, &format!("{ERASE_ACME} --yes")).await;
    assert_has(&erased.stderr, "Erased 1 event and 4 runs.");
    assert!(!is_kept(&rouse, "private-acme") && is_kept(&rouse, "private-globex"));
    assert!(!rouse.path(format!("data/cases/{case}")).exists());
    assert_eq!(waiting().await, json!(["down"]));
    assert_has(&run(&rouse, "why a1").await.failure(1), "No event");
    assert_has(
        &run(&rouse, &format!("case show {case}")).await.success(),
        "it was erased",
    );
    let id = text(&theirs["runId"]);
    assert_has(
        &run(&rouse, &format!("run show {id}")).await.success(),
        "it was erased",
    );
    assert_has(
        &run(&rouse, &format!("run retry {id}")).await.failure(1),
        "erased",
    );
    let again = printed(&rouse, ERASE_ACME).await.remove(0);
    assert_eq!(
        counts(&again, "events triggerEvents runs cases"),
        json!([0, 0, 0, 0])
    );

    order(&rouse, "acme", "a2").await;
    assert_eq!(results(&rouse, 10).await.len(), 10);
}

#[tokio::test]
async fn cursors_and_subscribers_pass_over_erased_events_with_no_gap() {
    let mut rouse = start("[delivery]\nretry = ['1h']").await;
    let acme = Shop::new(&rouse, "acme").await;
    acme.receiver.answer_with(|_| 500);
    let start = poll(&rouse, &Value::Null).await["cursor"].take();
    order(&rouse, "globex", "g1").await;
    order(&rouse, "acme", "a1").await;
    let at_erased = poll(&rouse, &start).await["cursor"].take();
    order(&rouse, "globex", "g2").await;
    publish(&rouse, "audit.logged", "x1", json!({ "shop": "acme" })).await;
    shown_with(&rouse, &acme.id, "health", json!("failing")).await;

    let request = json!({ "arguments": { "shop": "acme" }, "confirm": true });
    let erased = admin_post(&rouse, "erasures", request).await.json();
    assert_eq!(
        counts(&erased, "erased types"),
        json!([true, { "order.paid": 1 }])
    );
    let beyond = admin_post(
        &rouse,
        "erasures",
        json!({ "event": "x1", "confirm": true }),
    )
    .await;
    assert_eq!(beyond.json()["events"], 0);
    run(&rouse, "why x1").await.success();
    shown_with(&rouse, &acme.id, "unsettled", json!(0)).await;

    // First from the server's memory, and then from the store.
    for _ in 0..2 {
        for (cursor, expected) in [(&start, json!(["g1", "g2"])), (&at_erased, json!(["g2"]))] {
            let page = poll(&rouse, cursor).await;
            assert_eq!(
                json!([each(&page["events"], "eventId"), page["truncated"]]),
                json!([expected, false])
            );
        }
        rouse.restart().await;
    }
    acme.receiver.answer_with(|_| 200);
    order(&rouse, "acme", "a2").await;
    run(
        &rouse,
        &format!("subscription replay {} --event a1", acme.id),
    )
    .await
    .failure(1);
    assert_eq!(acme.took(1).await, ["a2"]);
    assert_eq!(printed(&rouse, "status").await[0]["log"]["events"], 4);
}

#[tokio::test]
async fn a_batch_at_work_is_stopped_and_keeps_its_other_events_for_a_retry() {
    let script = "cat > prompt; touch started; until [ -e go ]; do sleep 0.05; done; cat prompt";
    let rouse = site(script, "batch = { quiet = '1h', max_events = 2 }")
        .up()
        .await;
    order(&rouse, "acme", "a1").await;
    order(&rouse, "globex", "g1").await;
    wait_until("the agent", async || rouse.path("started").exists()).await;

    let erased = printed(&rouse, "erase --event a1 --yes").await.remove(0);
    assert_eq!(counts(&erased, "events runs sharedRuns"), json!([1, 1, 1]));
    assert!(!is_kept(&rouse, "private-acme"));
    let id = run_in_state(&rouse, "held").await;
    assert_has(&notices(&rouse, "run_held").await[0], "were erased");
    rouse.write("go", "");
    run(&rouse, &format!("run retry {id}")).await.success();
    let [result] = results(&rouse, 1).await.try_into().unwrap();
    assert_eq!(result["eventIds"], json!(["g1"]));
    assert!(!result.to_string().contains("acme"), "{result}");

    // One that waits for its batch leaves it, and the batch fills without it.
    order(&rouse, "acme", "a2").await;
    let is_waiting = async || printed(&rouse, "run events --fate waiting").await.len() == 1;
    wait_until("the inbox to have it", is_waiting).await;
    run(&rouse, "erase --event a2 --yes").await.success();
    order(&rouse, "globex", "g2").await;
    order(&rouse, "globex", "g3").await;
    assert_eq!(results(&rouse, 2).await[1]["eventIds"], json!(["g2", "g3"]));
    assert_eq!(
        printed(&rouse, "trigger show orders").await[0]["waiting"],
        0
    );
}

/// A destination that is down, as the table `down`.
async fn down() -> (Receiver, String) {
    let down = Receiver::start().await;
    down.answer_with(|_| 503);
    let url = down.url();
    let table = format!(
        "[destinations.down]\nkind = 'webhook'\nurl = '{url}'\nsecret = '{WEBHOOK_SECRET}'"
    );
    (down, table)
}

async fn deliveries(site: &Site, count: usize) {
    let are_queued = async || printed(site, "delivery list").await.len() == count;
    wait_until(&format!("{count} deliveries"), are_queued).await;
}

#[tokio::test]
async fn a_digest_that_has_not_arrived_can_be_made_again_from_the_events_that_stay() {
    let (down, table) = down().await;
    let batch = format!("batch = {{ quiet = '1h', max_events = 60 }}\n{table}");
    let site = site("cat", &batch);
    edit(&site, r#"deliver = "results""#, "deliver = 'down'");
    let rouse = site.up().await;
    // The first digest is all acme's, and longer than what one transaction starts from.
    let event = |number: usize| {
        let shop = if number == 100 { "globex" } else { "acme" };
        json!({ "name": "order.paid", "eventId": format!("private-{shop}-{number}"), "data": { "shop": shop } })
    };
    let events = Value::from_iter((0..120).map(event));
    assert_eq!(rouse.publish(TOKEN, events).await.status, 202);
    deliveries(&rouse, 2).await;

    let erased = printed(&rouse, &format!("{ERASE_ACME} --yes")).await;
    assert_eq!(counts(&erased[0], "runs sharedRuns"), json!([2, 1]));
    assert!(!is_kept(&rouse, "private-acme"));
    let runs = json!(printed(&rouse, "run list").await);
    assert_eq!(each(&runs, "state"), json!(["held", "succeeded"]));
    assert_eq!(runs[0]["eventId"], "private-globex-100");
    let waiting = async || printed(&rouse, "trigger show orders").await[0]["waiting"].clone();
    assert_eq!(waiting().await, 1);

    down.answer_with(|_| 200);
    let retry = format!("run retry {}", text(&runs[0]["id"]));
    run(&rouse, &retry).await.success();
    let arrived = wait_for("the notice and the digest", async || {
        run(&rouse, "delivery retry --destination down").await;
        let taken = down.deliveries().into_iter().filter(|it| it.status == 200);
        Some(String::from_iter(taken.map(|it| it.body)))
            .filter(|all| all.contains("run_held") && all.contains(r#"["private-globex-100"]"#))
    })
    .await;
    assert!(!arrived.contains("acme"), "{arrived}");
    assert_eq!(waiting().await, 0);
}

#[tokio::test]
async fn alerts_and_notices_stop_quoting_an_event_and_are_still_sent() {
    let (_down, table) = down().await;
    let rest = format!(
        "[triggers.picky]
        event   = 'order.paid'
        where   = 'data.note + 1 > 0'
        agent   = 'script'
        deliver = 'down'
        {table}"
    );
    let site = site("grep private >&2; exit 75", &rest);
    edit(&site, r#"deliver = "results""#, "deliver = 'down'");
    let rouse = site.up().await;
    order(&rouse, "acme", "a1").await;
    deliveries(&rouse, 2).await;
    for name in ["orders", "picky"] {
        let shown = printed(&rouse, &format!("trigger show {name}")).await;
        assert_has(&shown[0]["warnings"].to_string(), "private-acme");
    }

    run(&rouse, "erase --event a1 --yes").await.success();
    assert!(!is_kept(&rouse, "private-acme"));
    deliveries(&rouse, 2).await;
    let id = run_in_state(&rouse, "cancelled").await;
    let shown = Owner::sign_in(&rouse)
        .await
        .get(&format!("/api/runs/{id}"))
        .await;
    assert_eq!(shown.json()["canRetry"], false);
}

#[tokio::test]
async fn the_events_of_another_server_are_named_as_not_searched() {
    let far = start("").await;
    let rest = format!(
        "[servers.far]
        url     = '{}'
        headers = {{ Authorization = 'Bearer {TOKEN}' }}

        [triggers.audit]
        server  = 'far'
        event   = 'audit.logged'
        agent   = 'none'
        deliver = 'results'",
        far.url("/mcp")
    );
    let rouse = site(ECHO, &rest).up().await;
    let is_connected =
        async || printed(&rouse, "trigger show audit").await[0]["connectedBy"].is_string();
    wait_until("the subscription", is_connected).await;
    publish(&far, "audit.logged", "x1", json!({ "shop": "acme" })).await;
    results(&rouse, 1).await;
    let found = printed(&rouse, ERASE_ACME).await.remove(0);
    assert_has(&found["notes"].to_string(), "not searched: audit.logged");
}

#[tokio::test]
async fn a_large_file_is_rewritten_only_once_rouse_has_stopped() {
    let rouse = start("").await;
    if rouse.store_url.is_some() {
        return;
    }
    order(&rouse, "acme", "a1").await;
    // SQLite goes by the number of pages in its header, so this takes no time and no space.
    let path = rouse.path("data/rouse.db");
    let enlarge = || {
        let file = fs::File::options().write(true).open(&path).unwrap();
        file.set_len(257 << 20).unwrap();
    };
    let erase = format!("{ERASE_ACME} --yes");

    enlarge();
    let first = run(&rouse, &erase).await;
    assert_has(&first.stderr, "Erased 1 event");
    assert_has(&first.stderr, "too large to rewrite while Rouse runs");
    assert_has(&run(&rouse, "why a1").await.failure(1), "No event");

    rouse.terminate().await.success();
    enlarge();
    let second = run(&rouse, &erase).await;
    assert_has(&second.stderr, "has now finished");
    second.success();
    assert!(fs::metadata(&path).unwrap().len() < 10 << 20);
    assert!(!is_kept(&rouse, "private-acme"));
}

#[tokio::test]
async fn a_call_that_waits_for_the_owner_is_withdrawn_and_loses_its_arguments() {
    let Some(rouse) = crate::cases::asking("", "1ms", "").await else {
        return;
    };
    order(&rouse, "acme", "a1").await;
    results(&rouse, 1).await;
    let [asked] = printed(&rouse, "approve").await.try_into().unwrap();
    assert_eq!(asked["arguments"]["text"], "private-acme-a1");

    run(&rouse, "erase --event a1 --yes").await.success();
    assert!(!is_kept(&rouse, "private-acme"));
    run(&rouse, &format!("approve {} --yes", text(&asked["id"])))
        .await
        .failure(1);
    assert_eq!(rouse.read("notes.txt"), "");
}

#[tokio::test]
async fn no_copy_of_a_row_stays_in_the_files_of_a_store_that_has_been_busy() {
    let rouse = site(ECHO, "where = 'data.shop == \"other\"'").up().await;
    // It takes many rows to make SQLite leave a copy of one behind.
    let count: usize = if rouse.store_url.is_none() { 3000 } else { 200 };
    let event = |number: usize| {
        let shop = ["acme", "globex", "initech"][number * number % 7 % 3];
        let note = format!("private-{shop}-{}", "x".repeat(number * 37 % 600));
        json!({ "name": "order.paid", "eventId": format!("private-{shop}-{number}"), "data": { "shop": shop, "note": note } })
    };
    for first in (0..count).step_by(100) {
        let batch = Value::from_iter((first..first + 100).map(event));
        assert_eq!(rouse.publish(TOKEN, batch).await.status, 202);
    }
    let is_judged = async || {
        let shown = printed(&rouse, "trigger show orders").await.remove(0);
        shown["accepted"] == count && shown["waiting"] == 0
    };
    wait_until("the trigger to judge them all", is_judged).await;
    rouse.terminate().await.success();

    let erased = printed(&rouse, r#"erase --args {"shop":"globex"} --yes"#)
        .await
        .remove(0);
    let expected = (0..count)
        .filter(|&it| event(it)["data"]["shop"] == "globex")
        .count();
    assert_eq!(
        counts(&erased, "events triggerEvents"),
        json!([expected, expected])
    );
    assert!(!is_kept(&rouse, "private-globex") && is_kept(&rouse, "private-acme"));
}

#[tokio::test]
async fn a_request_that_names_no_one_customer_erases_nothing() {
    let rouse = start("").await;
    order(&rouse, "acme", "a1").await;
    for (mut request, words) in [
        (json!({}), "say what to erase"),
        (json!({ "arguments": {} }), "say what to erase"),
        (
            json!({ "arguments": { "shop": "acme" }, "event": "a1" }),
            "either",
        ),
        (json!({ "arguments": { "shop": "" } }), "one value"),
        (json!({ "arguments": { "shop": null } }), "one value"),
        (
            json!({ "arguments": { "shpo": "acme" } }),
            "no event type has",
        ),
        (json!({ "shop": "acme" }), "unknown field"),
    ] {
        request["confirm"] = true.into();
        let reply = admin_post(&rouse, "erasures", request).await;
        assert_eq!(reply.status, 400, "{reply:?}");
        assert_has(&reply.body, words);
    }
    let request = http().post(rouse.url("/admin/erasures")).bearer_auth(TOKEN);
    let request = request.json(&json!({ "event": "a1", "confirm": true }));
    assert_eq!(Reply::of(request).await.status, 403);
    run(&rouse, "erase --yes").await.failure(2);
    assert_has(
        &run(&rouse, "erase --event a --yes").await.failure(1),
        "no event has exactly",
    );
    run(&rouse, "why a1").await.success();
}

#[tokio::test]
async fn a_restore_still_knows_the_backups_and_names_the_store_that_it_replaced() {
    let rouse = start("").await;
    order(&rouse, "acme", "a1").await;
    rouse.terminate().await.success();
    for words in ["backup first.db", "backup second.db", "restore first.db"] {
        run(&rouse, words).await.success();
    }
    let said = run(&rouse, "erase --event a1 --yes").await.success();
    for copy in ["first.db", "second.db", "replaced-"] {
        assert_has(&said, copy);
    }
}
