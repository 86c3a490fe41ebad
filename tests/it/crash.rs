//! Rouse is killed, or stopped, at the worst times.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    process::Command,
};

use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{
    harness::*,
    triggers::{ECHO, assert_results, edit, order, publish, results, runs, site},
};

/// A script that hangs, with a child process, until there is a file called `go`.
const HANG: &str = r#"
echo "$ROUSE_RUN_ID" >> runs.txt
if [ ! -e go ]; then sleep 120 & echo $$ $! >> pids.txt; wait; fi
echo done"#;

/// Inside a sandbox, the script would not see its processes' real ids. Those end with Rouse anyway.
fn hanging(rest: &str) -> Site {
    let site = site(HANG, rest);
    edit(&site, "repeatable", "sandbox = false\nrepeatable");
    site
}

/// Waits until [`HANG`] has hung `count` times, and gives the processes of the last.
async fn hung(site: &Site, count: usize) -> Vec<Pid> {
    let line = async || Some(site.read("pids.txt").lines().nth(count - 1)?.to_owned());
    let line = wait_for("the agent to hang", line).await;
    let pid = |text: &str| Pid::from_raw(text.parse().unwrap()).unwrap();
    line.split(' ').map(pid).collect()
}

fn is_alive(pid: &Pid) -> bool {
    let pid = pid.as_raw_nonzero().to_string();
    let state = Command::new("ps")
        .args(["-o", "stat=", "-p", &pid])
        .output();
    !matches!(state.unwrap().stdout.trim_ascii(), [] | [b'Z', ..])
}

fn event_id(message: &Value) -> String {
    message["eventId"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn o9_after_sigkill_under_load_every_accepted_event_is_delivered_and_has_one_result() {
    const KILLS: usize = 3;
    const ACCEPTED_PER_LIFE: usize = 80;
    const CONCURRENT_RUNS: usize = 4;

    let keys = format!("max_runs = '100000/h'\n[limits]\nconcurrent_runs = {CONCURRENT_RUNS}");
    let mut rouse = site(ECHO, &keys).up().await;
    let subscriber = Receiver::start().await;
    let subscription = json!({ "name": "order.paid", "delivery": subscriber.delivery() });
    rouse
        .mcp(TOKEN)
        .result("events/subscribe", subscription)
        .await;

    let (accepted, sent) = (RefCell::new(BTreeSet::new()), Cell::new(0));
    let mut saved_at_kills = Vec::new();
    for _ in 0..KILLS {
        let enough = accepted.borrow().len() + ACCEPTED_PER_LIFE;
        let saved_before = rouse.json_lines("results.jsonl").len();
        // Each sender goes on until the kill breaks a request of its own.
        let sender = async || loop {
            let id = format!("e{}", sent.replace(sent.get() + 1));
            let request = http().post(rouse.url("/publish")).bearer_auth(TOKEN);
            let Ok(reply) = request.json(&order(&id)).send().await else {
                return;
            };
            assert_eq!(reply.status(), 202);
            accepted.borrow_mut().insert(id);
        };
        let killer = async {
            wait_until("load", async || accepted.borrow().len() >= enough).await;
            results(&rouse, saved_before + 1).await;
            rouse.kill().await;
        };
        tokio::join!(join_all((0..8).map(|_| sender())), killer);
        saved_at_kills.push((rouse.json_lines("results.jsonl"), runs(&rouse).len()));
        rouse.restart().await;
    }

    let accepted = accepted.into_inner();
    wait_until("every accepted event to reach the subscriber", async || {
        let deliveries = subscriber.deliveries();
        accepted.is_subset(&deliveries.iter().map(|one| event_id(&one.json())).collect())
    })
    .await;
    wait_until("every accepted event to have a result", async || {
        accepted.is_subset(
            &rouse
                .json_lines("results.jsonl")
                .iter()
                .map(event_id)
                .collect(),
        )
    })
    .await;
    rouse.terminate().await.success();

    let (lines, runs) = (rouse.json_lines("results.jsonl"), runs(&rouse));
    assert!(lines.iter().all(|line| line["status"] == "succeeded"));
    assert_eq!(
        BTreeSet::from_iter(lines.iter().map(event_id)).len(),
        lines.len()
    );
    let repeats = runs.len() - BTreeSet::from_iter(&runs).len();
    assert!(
        repeats <= KILLS * CONCURRENT_RUNS,
        "{repeats} runs were repeated"
    );
    for (saved, started) in saved_at_kills {
        let started_later = |line: &Value| runs[started..].iter().any(|run| line["runId"] == **run);
        assert!(
            !saved.iter().any(started_later),
            "a finished run was repeated"
        );
    }
}

#[tokio::test]
async fn a_run_cut_short_by_sigkill_has_its_processes_ended_and_runs_again_under_its_id() {
    let mut rouse = hanging("max_runs = '1/h'").up().await;
    publish(&rouse, &["a"]).await;
    let old = hung(&rouse, 1).await;
    rouse.kill().await;
    assert!(old.iter().all(is_alive));

    rouse.write("go", "");
    rouse.restart().await;
    assert!(!old.iter().any(is_alive));
    let line = results(&rouse, 1).await.remove(0);
    assert_eq!(line["output"], "done");
    assert_eq!(runs(&rouse), [line["runId"].as_str().unwrap(); 2]);
}

#[tokio::test]
async fn a_run_during_which_rouse_keeps_crashing_fails_in_the_end() {
    let mut rouse = hanging("[limits]\nrun_attempts = 2").up().await;
    publish(&rouse, &["a"]).await;
    for attempt in 1..=2 {
        hung(&rouse, attempt).await;
        rouse.restart().await;
    }
    let line = results(&rouse, 1).await.remove(0);
    assert!(
        line["error"]
            .as_str()
            .unwrap()
            .contains("limits.run_attempts")
    );
    assert_eq!(runs(&rouse).len(), 2);
}

#[tokio::test]
async fn a_stop_ends_the_agent_and_costs_its_run_no_attempt() {
    let mut rouse = hanging("[limits]\nrun_attempts = 1\ndrain = '1s'")
        .up()
        .await;
    publish(&rouse, &["a"]).await;
    let processes = hung(&rouse, 1).await;
    rouse.terminate().await.success();
    assert!(!processes.iter().any(is_alive));

    // As systemd does it: the agent gets the signal too, and perhaps first.
    rouse.restart().await;
    let agent = hung(&rouse, 2).await[0];
    kill_process(agent, Signal::TERM).unwrap();
    rouse.terminate().await.success();

    rouse.write("go", "");
    rouse.restart().await;
    assert_results(&rouse, &["a"]).await;
    assert_eq!(results(&rouse, 1).await[0]["output"], "done");
}
