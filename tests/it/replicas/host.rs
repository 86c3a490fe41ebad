use rustix::process::Signal;

use super::*;
use crate::triggers::{ECHO, config, publish, runs};

/// It ends by itself once its folder has gone, since a killed replica cannot end it.
const HANG: &str = r#"echo "$ROUSE_RUN_ID" >> runs.txt
until [ -e go ] || [ ! -e agent.sh ]; do sleep 0.05; done; echo done"#;

const SHORT_LEASE: &str = "[limits]\nlease = '4s'";

#[tokio::test]
async fn an_event_from_any_replica_gets_one_run_also_after_a_handover() {
    let Some(sites) = sites(ECHO, &config("")) else {
        return;
    };
    let replicas = up(sites).await;
    publish(&replicas[0], &["a"]).await;
    publish(&replicas[1], &["b", "a"]).await;
    assert_eq!(result_ids(&replicas, 2).await, ["a", "b"]);
    replicas[0].terminate().await.success();
    publish(&replicas[1], &["c"]).await;
    assert_eq!(result_ids(&replicas, 3).await, ["a", "b", "c"]);
    assert_eq!(replicas.each_ref().map(|it| runs(it).len()), [2, 1]);
}

#[tokio::test]
async fn a_run_of_a_replica_that_is_paused_past_its_lease_has_one_result() {
    let Some(sites) = sites(HANG, &config(SHORT_LEASE)) else {
        return;
    };
    let [first, second] = &up(sites).await;
    publish(second, &["a"]).await;
    wait_until("the run", async || runs(first).len() == 1).await;
    first.process.signal(Signal::STOP);
    wait_until("its repeat", async || runs(second).len() == 1).await;
    assert_eq!(runs(first), runs(second));

    // The paused replica's agent finishes first.
    first.write("go", "");
    first.process.signal(Signal::CONT);
    first
        .process
        .wait_for_stderr("has taken over trigger orders")
        .await;
    second.write("go", "");
    let shown = async || {
        second
            .run(["run", "show", &runs(second)[0], "--json"])
            .await
            .success()
    };
    wait_until("the result", async || shown().await.contains("succeeded")).await;
    let run: Value = serde_json::from_str(&shown().await).unwrap();
    let attempts = run["attempts"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(attempts.map(|it| &it["outcome"])),
        ["interrupted", "answered"]
    );
}

#[tokio::test]
async fn any_replica_takes_a_triggers_webhooks() {
    let far = Rouse::start(PUBLISHER).await;
    let Some([holder, front]) = sites(ECHO, "") else {
        return;
    };
    let config = config(&triggers::listen_to(&far, "webhook"));
    for site in [&holder, &front] {
        site.configure(&config.replace("${LISTEN}", &front.listen.address().to_string()));
    }
    let replicas = up([holder, front]).await;
    let [holder, front] = &replicas;
    holder
        .process
        .wait_for_stderr("listening for order.paid")
        .await;
    publish(&far, &["a", "b"]).await;
    assert_eq!(result_ids(&replicas, 2).await, ["a", "b"]);
    assert_eq!(
        (
            runs(holder).len(),
            front.counter("rouse_inbox_accepted_total", &[]).await
        ),
        (2, 2)
    );
    let forged = Reply::of(http().post(front.url("/hooks/orders")).body("{}")).await;
    assert_eq!(forged.status, 401);

    let listed = far.run(["subscription", "list", "--json"]).await.success();
    let listed: Value = serde_json::from_str(&listed).unwrap();
    far.run(["subscription", "remove", listed["id"].as_str().unwrap()])
        .await
        .success();
    let state = async || {
        holder
            .run(["trigger", "show", "orders", "--json"])
            .await
            .success()
    };
    wait_until("its end", async || {
        state().await.contains(r#""state":"ended""#)
    })
    .await;
}

#[tokio::test]
async fn a_replica_with_an_older_configuration_removes_no_trigger() {
    let Some([old, new]) = sites(ECHO, &config("")) else {
        return;
    };
    old.configure(PUBLISHER);
    let mut replicas = [old.up().await, new.up().await];
    replicas[0]
        .process
        .wait_for_stderr("only answers requests")
        .await;
    replicas[1].terminate().await.success();
    replicas[0].restart().await;
    replicas[0]
        .process
        .wait_for_stderr("removes no trigger")
        .await;
    publish(&replicas[0], &["a"]).await;
    let (store, sql) = (
        replicas[0].store().await,
        "SELECT removed FROM host_triggers",
    );
    let is_removed = async || {
        store
            .read(|tx| tx.query_one(sql, &[], |row| row.get::<bool>(0)))
            .await
    };
    assert!(!is_removed().await.unwrap());

    replicas[1].restart().await;
    assert_eq!(result_ids(&replicas, 1).await, ["a"]);

    // An edit is the owner's word, even if it goes back.
    replicas[1].configure(PUBLISHER);
    wait_until("the removal", async || is_removed().await.unwrap()).await;
}
