//! The machine loses power, and with it every write that was not synced.

use std::{cell::RefCell, collections::BTreeSet, fs, process::Command};

use futures_util::future::join_all;
use serde_json::{Value, json};
use test_disk::Disk;

use crate::{
    harness::*,
    triggers::{config, edit, order, publish, results},
};

/// `None` skips the test.
pub(crate) fn disk() -> Option<Disk> {
    let mounted = Disk::mount();
    mounted.inspect_err(|error| skip(&error.to_string())).ok()
}

/// A site whose data folder, `new/data` on `disk`, does not exist yet. `sync_fault.c` says what the
/// file `sync-fault` does to its commands.
fn site_on(disk: &Disk, config: &str) -> Site {
    let site = Site::on_sqlite(config);
    let data_dir = format!("data_dir = {:?}", disk.path().join("new/data"));
    edit(&site, "data_dir = 'data'", &data_dir);
    let library = site.path("sync_fault.so");
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-o"]).arg(&library);
    compile.arg(repository("tests/it/power/sync_fault.c"));
    assert!(compile.status().unwrap().success());
    site.env("LD_PRELOAD", library.to_str().unwrap())
}

/// Runs a command until its sync number `sync`, or until it has ended or serves, and then cuts the
/// power. Returns whether the command got that far.
async fn cut_power_at(sync: usize, site: &Site, disk: &Disk, args: &[&str]) -> bool {
    disk.sync().unwrap();
    site.write("sync-fault", sync.to_string());
    let process = site.spawn(args);
    let is_up = async || process.stdout().contains("Rouse is up");
    let is_done = tokio::select! {
        finished = process.finish() => {
            assert!([0, -1].contains(&finished.code), "{finished:#?}");
            finished.code == 0
        }
        () = wait_until("Rouse to serve", is_up) => true,
    };
    process.kill().await;
    site.write("sync-fault", "");
    // The worst case is to keep names without contents, or to lose names once all is said to be done.
    if !is_done {
        disk.sync_names().unwrap();
    }
    disk.cut_power().unwrap();
    assert!(sync > 1 || !is_done, "the library has no effect");
    is_done
}

/// Publishes from several connections, kills Rouse in mid-stream, and gives the accepted events.
async fn kill_under_load(rouse: &Rouse, prefix: &str) -> BTreeSet<String> {
    let accepted = RefCell::new(BTreeSet::new());
    let send = async |sender: usize| {
        for number in 0.. {
            let id = format!("{prefix}-{sender}-{number}");
            let request = http().post(rouse.url("/publish")).bearer_auth(TOKEN);
            let Ok(reply) = request.json(&order(&id)).send().await else {
                return;
            };
            assert_eq!(reply.status(), 202);
            accepted.borrow_mut().insert(id);
        }
    };
    let kill = async {
        wait_until("load", async || accepted.borrow().len() >= 50).await;
        rouse.kill().await;
    };
    tokio::join!(join_all((0..4).map(&send)), kill);
    accepted.into_inner()
}

async fn poll(rouse: &Rouse, cursor: &Value) -> Value {
    let params = json!({ "name": "order.paid", "cursor": cursor, "maxEvents": 1000 });
    rouse.mcp(TOKEN).result("events/poll", params).await
}

fn ids(events: &[Value]) -> BTreeSet<String> {
    let id = |event: &Value| event["eventId"].as_str().unwrap().to_owned();
    events.iter().map(id).collect()
}

/// The events that the log has after `cursor`.
async fn logged(rouse: &Rouse, cursor: &Value) -> BTreeSet<String> {
    let mut page = poll(rouse, cursor).await;
    let mut all = ids(page["events"].as_array().unwrap());
    while page["hasMore"] == true {
        page = poll(rouse, &page["cursor"]).await;
        all.extend(ids(page["events"].as_array().unwrap()));
    }
    all
}

#[tokio::test]
async fn every_accepted_event_is_kept_and_has_one_result() {
    let Some(disk) = disk() else { return };
    let site = site_on(&disk, &config("max_runs = '100000/h'"));
    edit(&site, r#"agent   = "script""#, "agent = 'none'");
    std::os::unix::fs::symlink(disk.path(), site.path("disk")).unwrap();
    edit(&site, "results.jsonl", "disk/out/results.jsonl");
    let mut rouse = site.up().await;
    let start = poll(&rouse, &Value::Null).await["cursor"].take();

    let mut accepted = BTreeSet::new();
    for round in ["a", "b", "c"] {
        accepted.extend(kill_under_load(&rouse, round).await);
        disk.cut_power().unwrap();
        rouse.restart().await;
        let kept = logged(&rouse, &start).await;
        assert_eq!(&accepted - &kept, BTreeSet::new());
    }
    let lines = || rouse.json_lines("disk/out/results.jsonl");
    wait_until("every result", async || accepted.is_subset(&ids(&lines()))).await;
    let lines = lines();
    assert_eq!(ids(&lines).len(), lines.len());
}

#[tokio::test]
async fn without_syncs_a_kill_loses_no_event_but_a_power_cut_does() {
    let Some(disk) = disk() else { return };
    let mut rouse = site_on(&disk, PUBLISHER).up().await;
    let start = poll(&rouse, &Value::Null).await["cursor"].take();
    rouse.write("sync-fault", "0");
    let accepted = kill_under_load(&rouse, "killed").await;
    rouse.restart().await;
    assert!(accepted.is_subset(&logged(&rouse, &start).await));

    // Linux writes a file back by itself once it has been changed for 30 seconds.
    disk.sync().unwrap();
    let accepted = kill_under_load(&rouse, "cut").await;
    disk.cut_power().unwrap();
    rouse.restart().await;
    assert!(!accepted.is_subset(&logged(&rouse, &start).await));
}

#[tokio::test]
async fn a_first_start_can_be_cut_at_any_sync() {
    let Some(disk) = disk() else { return };
    let (site, folder) = (site_on(&disk, PUBLISHER), disk.path().join("new"));
    for sync in 1.. {
        let is_done = cut_power_at(sync, &site, &disk, &["up"]).await;
        let again = site.spawn(["up"]);
        let request = http().post(url_once_up(&again).await + "/publish");
        let reply = Reply::of(request.bearer_auth(TOKEN).json(&order("a"))).await;
        assert_eq!(reply.status, 202, "sync {sync}");
        again.kill().await;
        let ignored = fs::read_to_string(folder.join("data/.gitignore")).unwrap();
        assert_eq!(ignored, "*\n", "sync {sync}");
        if is_done {
            return;
        }
        fs::remove_dir_all(&folder).unwrap();
    }
}

#[tokio::test]
async fn what_init_has_written_is_kept() {
    let Some(disk) = disk() else { return };
    let (site, folder) = (Site::empty(), disk.path().join("project"));
    let path = folder.join("rouse.toml");
    site.run(["init", "--config", path.to_str().unwrap()])
        .await
        .success();
    let read = || ["rouse.toml", ".env", ".gitignore"].map(|it| fs::read(folder.join(it)).unwrap());
    let written = read();
    disk.cut_power().unwrap();
    assert_eq!(read(), written);
}

#[tokio::test]
async fn a_backup_that_is_cut_at_any_sync_is_absent_or_whole_with_its_key() {
    let Some(disk) = disk() else { return };
    let rouse = site_on(&disk, PUBLISHER).up().await;
    // The subscription's secret makes the backup need a key.
    let receiver = Receiver::start().await;
    let subscription = json!({ "name": "order.paid", "delivery": receiver.delivery() });
    (rouse.mcp(TOKEN).result("events/subscribe", subscription)).await;
    publish(&rouse, &["kept"]).await;
    rouse.terminate().await.success();

    let [backup, key] = ["backup.db", "new/data/secret.key"].map(|it| disk.path().join(it));
    let name = backup.to_str().unwrap();
    for sync in 1.. {
        let is_done = cut_power_at(sync, &rouse, &disk, &["backup", name]).await;
        if is_done || backup.exists() {
            let secret = fs::read_to_string(&key).unwrap();
            let other = Site::on_sqlite(PUBLISHER).env("ROUSE_SECRET_KEY", secret.trim());
            other.run(["restore", name]).await.success();
            other.run(["why", "kept"]).await.success();
            let listed = other.run(["subscription", "list", "--json"]).await;
            assert_eq!(listed.success().lines().count(), 1, "sync {sync}");
            fs::remove_file(&backup).unwrap();
        }
        if is_done {
            return;
        }
        if key.exists() {
            assert_ne!(fs::metadata(&key).unwrap().len(), 0, "sync {sync}");
            fs::remove_file(&key).unwrap();
        }
    }
}

#[tokio::test]
async fn a_restore_that_is_cut_at_any_sync_leaves_the_old_store_or_the_restored_one() {
    let Some(disk) = disk() else { return };
    let rouse = site_on(&disk, PUBLISHER).up().await;
    publish(&rouse, &["kept"]).await;
    rouse.run(["backup", "backup.db"]).await.success();
    publish(&rouse, &["undone"]).await;
    rouse.terminate().await.success();

    for sync in 1.. {
        let is_done = cut_power_at(sync, &rouse, &disk, &["restore", "backup.db"]).await;
        rouse.run(["why", "kept"]).await.success();
        if is_done {
            break;
        }
    }
    rouse.run(["why", "undone"]).await.failure(1);
}

#[tokio::test]
async fn a_case_keeps_what_prepare_and_its_finished_runs_have_written() {
    let Some(disk) = disk() else { return };
    let site = site_on(&disk, &config("case = 'data.shop'"));
    edit(
        &site,
        r#"workdir = ".""#,
        "prepare = ['sh', '-c', 'echo prepared >> notes']",
    );
    edit(
        &site,
        r#"["sh", "agent.sh"]"#,
        "['sh', '-c', 'echo ran >> notes; cat notes']",
    );
    let mut rouse = site.up().await;
    publish(&rouse, &["a"]).await;
    results(&rouse, 1).await;
    rouse.kill().await;
    disk.cut_power().unwrap();
    rouse.restart().await;
    publish(&rouse, &["b"]).await;
    assert_eq!(results(&rouse, 2).await[1]["output"], "prepared\nran\nran");
}
