//! What runs as the owner never meets what a run has written.

use std::os::unix::fs::symlink;

use super::*;
use crate::triggers::notices;

/// Says whether it can read the owner's key.
const PREPARE: &str = "prepare = ['sh', '-c', '(cat ${HOME}/key || echo confined) > seen']";

/// A preset that may only read, and that answers with what `prepare` has seen.
const READER: &str = r#"
preset = 'claude'
allow = ['read']
command = ['sh', '-c', 'echo "{\"type\":\"result\",\"is_error\":false,\"result\":\"$(cat seen)\"}"']
"#;

#[tokio::test]
async fn prepare_runs_as_the_owner_only_where_no_run_has_written() {
    let site = site("", "");
    site.write("key", "as the owner");
    site.write("repo/old", "");
    let writer = "command = ['cat', 'seen']";
    for (number, (agent, workdir, expected)) in (1..).zip([
        (writer, "", "as the owner"),
        (READER, "workdir = 'repo'", "as the owner"),
        (writer, "workdir = 'repo'", "confined"),
        // The folder may still hold the hooks of the agent before.
        (READER, "workdir = 'repo'", "confined"),
    ]) {
        configure(&site, &format!("{agent}\n{workdir}\n{PREPARE}"), "");
        let up = site.spawn(["up"]);
        let event = json!({ "name": "order.paid", "data": {} });
        let request = http().post(format!("{}/publish", url_once_up(&up).await));
        Reply::of(request.bearer_auth(TOKEN).json(&event)).await;
        assert_eq!(results(&site, number).await[number - 1]["output"], expected);
    }
}

#[tokio::test]
async fn a_link_that_a_run_has_made_opens_nothing_to_the_next() {
    let agent = "command = ['cat', 'notes.txt']\nworkdir = 'repo'\nsandbox.read = ['repo/docs']";
    let site = site(agent, "");
    site.write("private/key", "a-made-up-secret");
    site.write("repo/docs/old", "");
    let private = site.path("private").display().to_string();
    let plant = format!("ln -s {private}/key notes.txt");
    inside(&site, &plant).await.success();
    let rouse = site.up().await;
    assert_has(&result(&rouse, 1, json!({})).await["error"], "No such file");

    std::fs::remove_dir_all(rouse.path("repo/docs")).unwrap();
    symlink(&private, rouse.path("repo/docs")).unwrap();
    publish(&rouse, json!({})).await;
    let told = notices(&rouse, "unavailable").await;
    assert_has(&told[0], "repo/docs is a link that a run may have made");
}

#[tokio::test]
async fn the_clean_up_follows_no_link() {
    let site = site("command = ['sh']", "");
    site.write("private/key", "kept");
    let private = site.path("private").display().to_string();
    let plant = format!("mkdir a; ln -s {private} a/b; ln -s {private} ~/c; chmod 0 a");
    inside(&site, &plant).await.success();
    assert_eq!(site.read("private/key"), "kept");
}

#[tokio::test]
async fn a_run_cannot_make_a_missing_env_file() {
    let site = site("command = ['sh']\nworkdir = '.'", "");
    inside(&site, "echo A=b > .env").await.failure(2);
    inside(&site, "echo A=b > other").await.success();
    assert_eq!(site.read(".env") + &site.read("other"), "A=b\n");
}
