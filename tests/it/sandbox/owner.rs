//! What runs as the owner never meets what a run has written.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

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

    fs::remove_dir_all(rouse.path("repo/docs")).unwrap();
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

#[tokio::test]
async fn a_run_changes_nothing_that_rouse_later_uses_as_the_owner() {
    let rest = "[sources.drop]\nkind = 'files'\npath = 'own/drop'\n\
                [servers.a]\ncommand = ['./start.sh']\ncwd = 'srv'\n\
                [servers.b]\ncommand = ['tool']\nenv.PATH = '${HOME}/tools'\n\
                [servers.c]\ncommand = ['python3', 'py/server.py']\n\
                [servers.d]\ncommand = ['npx', 'a-server']\ncwd = 'js'";
    for namespaces in [true, false] {
        let site = site("", "");
        let path = format!("{}:/usr/bin:/bin", site.path("own/bin").display());
        let mut site = site.env("PATH", &path);
        configure(&site, "command = ['sh']\nworkdir = '.'", rest);
        for name in [
            "own/drop/old",
            "free/old",
            "py/server.py",
            "js/old",
            "srv/start.sh",
            "tools/tool",
        ] {
            site.write(name, "");
            fs::set_permissions(site.path(name), Permissions::from_mode(0o755)).unwrap();
        }
        let landlock = None;
        site.run_on(
            Kernel {
                namespaces,
                landlock,
            },
            User::Root,
            &[],
        );
        let steps = [
            "mv own/drop free/",
            "mv own free/",
            "ln -sf /etc/passwd results.jsonl",
            "cat results.jsonl",
            "mkdir -p catalog && touch catalog/github.toml",
            "mkdir -p own/bin && touch own/bin/git",
            "echo >> srv/start.sh",
            "echo >> tools/tool",
            "touch py/json.py",
            "touch js/.npmrc",
            "touch free/new",
        ];
        let script = steps.map(|step| format!("({step}) 2> /dev/null && echo '{step}'"));
        assert_eq!(
            inside(&site, &script.join("\n")).await.success().trim(),
            "touch free/new"
        );
    }
}

#[tokio::test]
async fn the_key_of_a_database_is_private() {
    let site = site("", "");
    site.write("pg.key", "a-made-up-secret");
    site.write("pg.crt", "public");
    let url = "postgres://rouse@127.0.0.1:1/shop?sslcert=pg.crt&sslkey=pg.key";
    let source = format!("[sources.shop]\nkind = 'postgres'\nurl = '{url}'\ntables = ['orders']");
    configure(&site, "command = ['sh']\nworkdir = '.'", &source);
    assert_eq!(
        inside(&site, "cat pg.key; cat pg.crt").await.success(),
        "public"
    );
}
