//! An attempt that may have changed something is not made again unless the owner asks.

use std::process::Command;

use rustix::process::Signal;

use super::*;
use crate::triggers::{edit, notices, results};

/// A script that has a side effect, and then waits until there is a file called `go`.
const ACT: &str = "echo once >> acts; until [ -e go ] || [ ! -e agent.sh ]; do sleep 0.02; done";

/// A site whose agent is `script`, and whose trigger has the default `retry`.
fn scripted(script: &str, keys: &str, rest: &str) -> Site {
    let agent = format!("command = ['sh', 'agent.sh']\nworkdir = '.'\n{keys}");
    let site = site(&agent, rest);
    edit(&site, "retry   = []", "");
    site.write("agent.sh", script);
    site
}

async fn acting(site: Site) -> Rouse {
    let rouse = site.up().await;
    publish(&rouse, json!({})).await;
    wait_until("the act", async || rouse.read("acts") == "once\n").await;
    rouse
}

#[tokio::test]
async fn a_stop_or_a_closed_terminal_lets_a_run_end() {
    let_hangup_through();
    for signal in [Signal::TERM, Signal::HUP] {
        let mut rouse = acting(scripted(&format!("{ACT}; echo done"), "", "")).await;
        rouse.process.signal(signal);
        rouse.process.wait_for_stderr("have 30s to end").await;
        // The shell passes on its own SIGHUP too.
        rouse.process.signal(Signal::HUP);
        rouse.write("go", "");
        rouse.process.finish().await.success();
        rouse.restart().await;
        assert_eq!(results(&rouse, 1).await[0]["output"], "done");
        assert_eq!(rouse.read("acts"), "once\n");
    }
}

#[tokio::test]
async fn under_nohup_a_closed_terminal_stops_nothing() {
    let site = site("command = ['cat']", "");
    let mut command = Command::new("nohup");
    command.args([env!("CARGO_BIN_EXE_rouse"), "up"]);
    command
        .current_dir(site.path(""))
        .env("HOME", site.path(""));
    let process = Process::spawn(command);
    let url = url_once_up(&process).await;
    process.signal(Signal::HUP);
    let request = http().post(format!("{url}/publish")).bearer_auth(TOKEN);
    Reply::of(request.json(&json!({ "name": "order.paid", "data": {} }))).await;
    results(&site, 1).await;
    assert!(!process.stderr().contains("stopping"));
}

#[tokio::test]
async fn a_command_that_a_stop_or_a_crash_cut_short_waits_for_the_owner() {
    for is_crash in [false, true] {
        let mut rouse = acting(scripted(ACT, "", "")).await;
        if !is_crash {
            rouse.process.signal(Signal::TERM);
            rouse.process.wait_for_stderr("stopping").await;
            rouse.terminate().await.success();
        }
        rouse.restart().await;
        let id = run_in_state(&rouse, "held").await;
        assert!(notices(&rouse, "run_held").await[0].contains("`repeatable`"));
        assert_eq!(rouse.read("acts"), "once\n");

        rouse.write("go", "");
        rouse.run(["run", "retry", &id]).await.success();
        assert_eq!(results(&rouse, 1).await[0]["status"], "succeeded");
    }
}

#[tokio::test]
async fn a_run_that_could_only_read_starts_again_after_a_crash() {
    let script = format!(r#"{ACT}; echo '{{"type":"result","is_error":false,"result":"done"}}'"#);
    // The script stands in for the CLI, and writes only to say that it has started.
    let keys = "preset = 'claude'\nallow = ['read']\nsandbox.write = ['.']";
    let mut rouse = acting(scripted(&script, keys, "")).await;
    rouse.restart().await;
    rouse.write("go", "");
    assert_eq!(results(&rouse, 1).await[0]["output"], "done");
}

#[tokio::test]
async fn a_command_that_fails_or_times_out_is_not_retried() {
    for (script, keys) in [("echo once >> acts; exit 1", ""), (ACT, "timeout = '1s'")] {
        let rouse = acting(scripted(script, keys, "")).await;
        assert_says(&results(&rouse, 1).await[0], "error", "not retried");
        assert_eq!(rouse.read("acts"), "once\n");
    }
}

#[tokio::test]
async fn a_command_is_tried_again_when_its_owner_or_its_exit_code_asks_for_that() {
    for (code, keys, rest) in [
        (1, "repeatable = true", ""),
        (1, "", "retry = ['1h']"),
        (75, "", ""),
    ] {
        let rouse = scripted(&format!("exit {code}"), keys, rest).up().await;
        publish(&rouse, json!({})).await;
        run_in_state(&rouse, "waiting").await;
    }
}

#[tokio::test]
async fn after_an_outage_an_attempt_is_repeated_only_if_it_did_not_act() {
    for (tool, reason) in [("Bash", "run_held"), ("Read", "unavailable")] {
        let call = json!({ "type": "tool_use", "name": tool });
        let call = json!({ "type": "assistant", "message": { "content": [call] } });
        let end =
            json!({ "type": "result", "is_error": true, "result": "", "api_error_status": 529 });
        let script = format!("echo '{call}'; echo '{end}'; exit 1");
        let keys = "preset = 'claude'\nallow = ['read', 'shell']";
        let rouse = scripted(&script, keys, "").up().await;
        publish(&rouse, json!({})).await;
        assert!(notices(&rouse, reason).await[0].contains("cannot reach its model"));
    }
}

#[tokio::test]
async fn an_answer_that_comes_while_rouse_is_suspended_past_the_timeout_is_taken() {
    // The answer is more than a pipe holds, so the agent cannot even end before Rouse goes on.
    let script = format!("{ACT}; sleep 3.5; touch late; head -c 200000 /dev/zero | tr '\\0' x");
    let rouse = acting(scripted(&script, "timeout = '3s'", "")).await;
    rouse.process.signal(Signal::STOP);
    rouse.write("go", "");
    wait_until("the timeout", async || rouse.path("late").exists()).await;
    rouse.process.signal(Signal::CONT);
    assert_eq!(results(&rouse, 1).await[0]["status"], "succeeded");
}
