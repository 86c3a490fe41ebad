//! How long a run's processes and its stand-in key last, and a machine with no sandbox.

use std::fs::{self, File};

use super::*;
use crate::triggers::notices;

/// Leaves an orphan with no environment in a session of its own, which holds a lock while it lives.
const ORPHAN: &str = "command = ['sh', '-c', '''
(env -i setsid flock work/lock sh -c ': > work/started; exec sleep 600' > /dev/null 2>&1 &)
until [ -e work/started ]; do sleep 0.01; done
grep -q stay \"$ROUSE_EVENT_FILE\" && exec sleep 600
echo done''']
workdir = '.'";

#[tokio::test]
async fn every_process_ends_with_its_run_however_that_ends() {
    for namespaces in [true, false] {
        let mut site = site(ORPHAN, "");
        site.write("work/lock", "");
        site.run_on(
            Kernel {
                namespaces,
                landlock: None,
            },
            User::Ordinary,
            &[],
        );
        let rouse = site.up().await;
        let is_over = async || {
            File::open(rouse.path("work/lock"))
                .unwrap()
                .try_lock()
                .is_ok()
        };
        let start_one_that_stays = async || {
            fs::remove_file(rouse.path("work/started")).unwrap();
            publish(&rouse, json!({ "stay": true })).await;
            wait_until("the orphan", async || rouse.path("work/started").exists()).await;
            assert!(!is_over().await);
        };

        assert_eq!(result(&rouse, 1, json!({})).await["output"], "done");
        assert!(is_over().await);

        start_one_that_stays().await;
        let running = rouse
            .run(["run", "list", "--json", "--state", "running"])
            .await;
        let running: Value = serde_json::from_str(&running.success()).unwrap();
        (rouse
            .run(["run", "cancel", running["id"].as_str().unwrap()])
            .await)
            .success();
        wait_until("the orphan's end after a cancel", is_over).await;

        start_one_that_stays().await;
        rouse.kill().await;
        wait_until("the orphan's end after a crash", is_over).await;
    }
}

#[tokio::test]
async fn a_stand_in_key_is_good_only_in_its_own_run() {
    let model = Server::start("127.0.0.1:0").await;
    let site = site(&format!("command = ['sh']\n{}", model.as_model()), "");
    let earlier = inside(&site, "printf %s $ANTHROPIC_API_KEY")
        .await
        .success();
    let ask =
        |key: &str| format!("curl -fsd 1 -H \"x-api-key: {key}\" $ANTHROPIC_BASE_URL/v1/messages");
    inside(&site, &ask(&earlier)).await.failure(22);
    assert!(model.requests.lock().is_empty());
    inside(&site, &ask("$ANTHROPIC_API_KEY")).await.success();
}

#[tokio::test]
async fn the_configuration_stays_closed_when_an_editor_replaces_it_during_a_run() {
    for namespaces in [true, false] {
        let mut site = site("command = ['sh']\nworkdir = '.'", "");
        site.write("work/old", "");
        site.run_on(
            Kernel {
                namespaces,
                landlock: None,
            },
            User::Root,
            &[],
        );
        let script = "echo ready; until [ -e work/saved ]; do sleep 0.01; done; \
                      while cat rouse.toml > /dev/null; do sleep 0.01; done";
        let run = site.spawn(["sandbox", "it", "--", "sh", "-c", script]);
        run.stdout_line(0).await;
        site.write("new.toml", site.read("rouse.toml"));
        fs::rename(site.path("new.toml"), site.path("rouse.toml")).unwrap();
        site.write("work/saved", "");
        assert_has(run.finish().await.stderr, "Permission denied");
    }
}

#[tokio::test]
async fn with_no_sandbox_only_an_agent_with_no_tools_runs_and_the_events_wait() {
    let nothing = Kernel {
        namespaces: false,
        landlock: Some(1),
    };
    let mut site = site("command = ['echo', 'ran']", "");
    site.run_on(nothing, User::Ordinary, &[]);
    let rouse = site.up().await;
    publish(&rouse, json!({})).await;
    let [notice] = notices(&rouse, "unavailable").await.try_into().unwrap();
    for words in [
        "cannot be confined",
        "Allow user namespaces",
        "`sandbox = false`",
    ] {
        assert_has(&notice, words);
    }
    let doctor = rouse.run(["doctor"]).await;
    assert_eq!(doctor.code, 1);
    assert_has(doctor.stdout, "no sandbox works here");

    let answer = json!({ "type": "result", "is_error": false, "result": "no tools" });
    let command = json!(["sh", "-c", format!("echo '{answer}'")]);
    configure(
        &rouse,
        &format!("preset = 'claude'\ncommand = {command}"),
        "",
    );
    assert_eq!(results(&rouse, 1).await[0]["output"], "no tools");
    assert_has(rouse.run(["sandbox", "it"]).await.success(), "NOT CONFINED");

    configure(&rouse, "command = ['echo', 'ran']\nsandbox = false", "");
    let is_applied = async || rouse.counter("rouse_reloads_total", &[]).await >= 2;
    wait_until("the second reload", is_applied).await;
    assert_eq!(result(&rouse, 2, json!({})).await["output"], "ran");
    assert_has(
        rouse.run(["demo", "--once"]).await.success(),
        "I am only a script",
    );
}
