//! Chromium, driven by Playwright, on the real binary. The flows are in `tests/peers/console/`.

use std::{env, path::PathBuf, process::Command};

use serde_json::json;
use tokio::sync::Mutex;

use crate::{
    harness::{Process, Receiver, Site, peers, python_peer, skip},
    polled::github::{GITHUB_TOKEN, Github},
    sign_in::Provider,
};

/// A browser takes much memory.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

fn chromium() -> Option<PathBuf> {
    let folders = Vec::from_iter(env::split_paths(&env::var_os("PATH")?));
    let names = ["chromium", "chromium-browser", "google-chrome"].into_iter();
    let mut paths = names.flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
    paths.find(|path| path.is_file())
}

/// `config` adds to `site.toml`. `server` is the address of a server that the flow needs, if any.
async fn browse(flow: &str, config: &str, server: &str) {
    let Some(peers) = peers() else { return };
    let Some(chromium) = chromium() else {
        return skip("there is no `chromium` on PATH");
    };
    let _turn = ONE_AT_A_TIME.lock().await;
    let mut script = peers.node("console/main.js");
    let config = format!("\n{config}");
    let (keys, tables) = config.split_at(config.find("\n[").unwrap_or(0));
    let site = Site::new(&format!("{keys}\n{}{tables}", include_str!("site.toml")))
        .env("SERVER", server)
        .env("NODE", script.get_program().to_str().unwrap())
        .env("PEERS", peers.path("").to_str().unwrap());
    let rouse = site.up().await;
    let as_owner = rouse.command(["open"]);
    script
        .arg(flow)
        .current_dir(rouse.path(""))
        .envs((as_owner.get_envs()).filter_map(|(name, value)| Some((name, value?))))
        .env("ROUSE", as_owner.get_program())
        .env("CONSOLE", rouse.console.address().to_string())
        .env("CHROMIUM", chromium)
        .env("SERVER", server);
    let browser = Process::spawn(script);
    // Each step has the whole deadline, since a browser is slow on a busy machine.
    let mut steps = 0;
    while browser.stdout_line(steps).await != "done" {
        steps += 1;
    }
    browser.finish().await.success();
}

#[tokio::test]
async fn only_the_owner_gets_in_and_other_sites_change_nothing() {
    browse("access", "", "").await;
}

#[tokio::test]
async fn events_are_sent_explained_and_replayed_and_every_page_fits() {
    browse("events", "", "").await;
}

#[tokio::test]
async fn requests_are_approved_and_servers_are_connected() {
    if let Some(provider) = Provider::start(&[]).await {
        browse("connections", "", &provider.url).await;
    }
}

#[tokio::test]
async fn what_is_dropped_waits_or_is_broken_is_shown_as_such() {
    let down = Receiver::start().await;
    down.answer_with(|_| 503);
    browse("troubles", include_str!("troubles.toml"), &down.url()).await;
}

#[tokio::test]
async fn forms_submit_the_values_that_they_show() {
    browse("forms", include_str!("forms.toml"), "").await;
}

#[tokio::test]
async fn a_case_reads_as_a_conversation_and_its_calls_are_decided() {
    browse("cases", include_str!("cases.toml"), "").await;
}

#[tokio::test]
async fn a_trigger_is_edited_and_run_at_once_and_what_waits_says_until_when() {
    let gone = Receiver::start().await;
    gone.answer_with(|_| 410);
    browse("editing", include_str!("editing.toml"), &gone.url()).await;
}

#[tokio::test]
async fn a_first_trigger_is_tested_and_run_on_the_latest_failed_build_at_github() {
    let Some(github) = Github::start(100).await else {
        return;
    };
    for (id, conclusion) in [(1, "failure"), (2, "success")] {
        let run = json!({ "id": id, "conclusion": conclusion });
        let deeds = json!([["requestRun", run], ["startRun", run], ["finishRun", run], ["wait", { "hours": 1 }]]);
        github.act(deeds).await;
    }
    let source = format!(
        "[sources.ci]\nkind = 'github'\npoll = 'acme/api'\ntoken = '{GITHUB_TOKEN}'\napi_url = '${{SERVER}}'"
    );
    browse("fetching", &source, &github.api_url()).await;
}

#[tokio::test]
async fn a_customer_is_found_replayed_to_and_erased() {
    browse("customers", "", "").await;
}

#[tokio::test]
async fn among_thousands_of_events_one_is_found_and_long_names_fit_every_width() {
    let down = Receiver::start().await;
    down.answer_with(|_| 503);
    browse("crowded", include_str!("crowded.toml"), &down.url()).await;
}

/// The client knows only the URL of `/mcp`. Its tokens are short, so that it has to refresh them.
async fn sign_in(client: Command) {
    let words = [client.get_program()].into_iter().chain(client.get_args());
    let words = Vec::from_iter(words.map(|word| word.to_str().unwrap()));
    let oauth =
        "public_url = 'http://${LISTEN}'\n[oauth]\nissuer = 'builtin'\ntoken_lifetime = '3s'";
    browse("signInOfAClient", oauth, &json!(words).to_string()).await;
}

#[tokio::test]
async fn the_typescript_sdk_signs_in_and_gets_events_until_it_is_revoked() {
    if let Some(peers) = peers() {
        sign_in(peers.node("signing-in-client.js")).await;
    }
}

#[tokio::test]
async fn the_python_sdk_signs_in_and_gets_events_until_it_is_revoked() {
    if let Some(client) = python_peer("client.py") {
        sign_in(client).await;
    }
}
