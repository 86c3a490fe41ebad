//! `rouse connect`, and the operation behind it, against servers on the official SDK.

mod agent;
mod install;
mod replaced;
mod rotation;
mod running;
mod terminal;
mod urls;

use std::{fs, path::Path, process::Command};

use serde_json::Value;

use crate::harness::*;

/// Both keys have characters that a URL and JSON must escape, and a part that only Base64 and hex change.
const KEY: &str = "right/\"+&=PLANTED0123456789";
const WRONG_KEY: &str = "wrong/\"+&=PLANTED9876543210";

/// The `command` key that runs a peer's script.
fn command(peers: &Peers, script: &str, argument: &str) -> String {
    format!("command = {:?}", words(&peers.node(script), argument))
}

fn words(node: &Command, argument: &str) -> Vec<String> {
    let words = [node.get_program()].into_iter().chain(node.get_args());
    let words = words.map(|word| word.to_str().unwrap()).chain([argument]);
    words.map(str::to_owned).collect()
}

/// Puts `keyed-server.js` in the site's catalog, as `keyed`.
fn add_keyed(site: &Site, peers: &Peers) {
    let entry = format!(
        r#"
        description  = "Wants a key."
        instructions = "Make a key first."
        {}
        env = {{ KEY = "${{KEYED_KEY}}", FOLDER = "${{KEYED_FOLDER}}" }}
        variables = [
            {{ name = "KEYED_KEY", prompt = "Your key" }},
            {{ name = "KEYED_FOLDER", secret = false, default = "/srv/notes" }},
        ]
        "#,
        command(peers, "keyed-server.js", "--stdio")
    );
    site.write("catalog/keyed.toml", entry);
    site.write("key.txt", KEY);
}

fn keyed_site(peers: &Peers, config: &str) -> Site {
    let site = Site::new(config);
    add_keyed(&site, peers);
    site
}

/// `rouse connect WORDS`, with more variables.
fn start(site: &Site, words: &str, env: &[(&str, &str)]) -> Process {
    let mut command = site.command(["connect"].into_iter().chain(words.split(' ')));
    command.envs(env.iter().copied());
    Process::spawn(command)
}

async fn connect(site: &Site, words: &str) -> Finished {
    start(site, words, &[]).finish().await
}

async fn install_keyed(site: &Site, key: &str) -> Finished {
    let process = start(site, "install keyed --yes", &[("KEYED_KEY", key)]);
    process.finish().await
}

async fn listed(site: &Site) -> Vec<Value> {
    let lines = connect(site, "list --json").await.success();
    Vec::from_iter(lines.lines().map(|it| serde_json::from_str(it).unwrap()))
}

/// Waits until `keyed-server.js` has started this often, and gives its latest process id.
async fn started(site: &Site, count: usize) -> String {
    let pid = async || Some(site.read("starts.txt").lines().nth(count - 1)?.to_owned());
    wait_for("the server to start", pid).await
}

fn is_running(pid: &str) -> bool {
    let pid = rustix::process::Pid::from_raw(pid.parse().unwrap()).unwrap();
    rustix::process::test_kill_process(pid).is_ok()
}

#[track_caller]
fn assert_no_key(place: &str, text: &str) {
    // The last three are that part in hex, and the keys' starts in Base64.
    for form in ["PLANTED", "504c414e544544", "cmlnaHQv", "d3Jvbmcv"] {
        assert!(!text.contains(form), "{form} is in {place}: {text:.2000}");
    }
}

/// Looks in every file but the server's own `key.txt`.
fn assert_no_key_under(path: &Path) {
    if path.is_dir() {
        let files = fs::read_dir(path).unwrap();
        files.for_each(|file| assert_no_key_under(&file.unwrap().path()));
    } else if path.is_file() && !path.ends_with("key.txt") {
        let bytes = fs::read(path).unwrap_or_default();
        assert_no_key(&path.to_string_lossy(), &String::from_utf8_lossy(&bytes));
    }
}
