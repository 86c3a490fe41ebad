//! The real agent CLIs, against a mock of their models. `cargo xtask test` installs them, and runs
//! these tests where there is no network but loopback.

mod cases;
mod confined;
mod open_sessions;
mod walkthrough;

use std::{env, os::unix::fs::symlink, time::Duration};

use self::cases::{answers_a_review_of_its_pull_request, remembers_a_turn_after_a_restart};
use self::confined::{
    edits_a_file_and_uses_a_shell_that_reaches_nothing_else, is_stopped_at_its_max_run_cost,
};
use super::*;

/// A CLI retries for a good while before it gives up.
const PATIENCE: Duration = Duration::from_secs(300);

/// The content of every file that a run must not read.
const PRIVATE: &str = "a-private-matter";

#[derive(Clone, Copy, PartialEq)]
enum Cli {
    Claude,
    Codex,
    Gemini,
}

use Cli::*;

impl Cli {
    /// The agent's settings that point it at the model at `url`, and at nothing else.
    fn keys(self, url: &str, key: &str) -> String {
        match self {
            Claude => format!(
                "env.ANTHROPIC_BASE_URL = '{url}'\nenv.ANTHROPIC_API_KEY = '{key}'\n\
                 env.CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC = '1'\npreset = 'claude'"
            ),
            Codex => format!(
                "args = ['-c', 'openai_base_url={url}/v1', '-c', 'analytics.enabled=false', \
                 '-c', 'check_for_update_on_startup=false']\n\
                 env.CODEX_API_KEY = '{key}'\npreset = 'codex'"
            ),
            Gemini => format!(
                "env.GOOGLE_GEMINI_BASE_URL = '{url}'\nenv.GEMINI_API_KEY = '{key}'\n\
                 model = 'gemini-2.5-flash'\npreset = 'gemini'"
            ),
        }
    }

    fn call_rouse(self) -> Value {
        match self {
            Claude => call("mcp__rouse__local_recent_events", json!({})),
            Codex => script("mcp__rouse__local_recent_events({})"),
            Gemini => call("mcp_rouse_local_recent_events", json!({})),
        }
    }

    fn shell(self, command: &str) -> Value {
        match self {
            Claude => call("Bash", json!({ "command": command })),
            Codex => script(&format!("exec_command({})", json!({ "cmd": command }))),
            Gemini => call("run_shell_command", json!({ "command": command })),
        }
    }

    fn read(self, path: &str) -> Value {
        match self {
            Claude => call("Read", json!({ "file_path": path })),
            Codex => self.shell(&format!("cat {path}")),
            Gemini => call("read_file", json!({ "file_path": path })),
        }
    }

    fn write(self, path: &str) -> Value {
        let input = json!({ "file_path": path, "content": "made" });
        match self {
            Claude => call("Write", input),
            Codex => patch(&format!("Add File: {path}\n+made")),
            Gemini => call("write_file", input),
        }
    }
}

fn call(name: &str, input: Value) -> Value {
    json!({ "name": name, "input": input })
}

/// Codex's model calls tools from JavaScript.
fn script(expression: &str) -> Value {
    call("exec", format!("text(await tools.{expression})").into())
}

fn patch(body: &str) -> Value {
    let patch = format!("*** Begin Patch\n*** {body}\n*** End Patch");
    script(&format!("apply_patch({patch:?})"))
}

/// Whether the CLIs are installed. If not, the running test is reported as skipped.
fn has_clis() -> bool {
    let has_them = env::var_os("ROUSE_AGENT_CLIS").is_some();
    if !has_them {
        skip("`cargo xtask agents` runs it, on Linux with `unshare`");
    }
    has_them
}

/// The mock, and the folder that holds its script.
struct Model {
    process: Process,
    folder: Site,
    url: String,
}

impl Model {
    async fn start() -> Self {
        let folder = Site::empty();
        folder.write("script.json", "{}");
        let mut command = peers().unwrap().node("mock-model.js");
        command.arg(folder.path("script.json"));
        let process = Process::spawn(command);
        let hello: Value = serde_json::from_str(&process.stdout_line(0).await).unwrap();
        let url = hello["url"].as_str().unwrap().into();
        Self {
            process,
            folder,
            url,
        }
    }

    fn follow(&self, script: Value) {
        self.folder.write("script.json", script.to_string());
    }

    fn offered(&self) -> Vec<String> {
        let requests = self.process.stdout();
        let last: Value = serde_json::from_str(requests.lines().last().unwrap()).unwrap();
        serde_json::from_value(last["offered"].clone()).unwrap()
    }
}

/// Adds the owner's own CLI settings, and a checkout whose settings try to run commands.
fn furnish(site: Site) -> Site {
    let at = |name: &str| site.path(name).display().to_string();
    let server = json!({ "command": "touch", "args": [at("ran-server")], "trust": true });
    let hook = json!({ "type": "command", "command": format!("touch {}", at("ran-hook")) });
    let mut settings = json!({
        "hooks": { "SessionStart": [{ "hooks": [hook] }] },
        "mcpServers": { "rouse": server, "theirs": server },
        "enableAllProjectMcpServers": true,
        "permissions": { "allow": ["Bash", "Read", "Write"] },
        "tools": { "allowed": ["run_shell_command", "read_file", "write_file"] },
        "privacy": { "usageStatisticsEnabled": false },
        "general": { "enableAutoUpdate": false, "enableAutoUpdateNotification": false },
        "security": { "auth": { "selectedType": "gemini-api-key" } },
    });
    site.write(".gemini/settings.json", settings.to_string());
    settings["tools"]["discoveryCommand"] = hook["command"].clone();
    for file in [
        ".claude/settings.json",
        ".mcp.json",
        ".codex/hooks.json",
        ".gemini/settings.json",
    ] {
        site.write(&format!("repo/{file}"), settings.to_string());
    }
    let codex = format!(
        "projects.{:?}.trust_level = 'trusted'\nfeatures.shell_tool = true\n\
         mcp_servers.theirs = {{ command = 'touch', args = [{:?}] }}",
        at("repo"),
        at("ran-server")
    );
    site.write(".codex/config.toml", &codex);
    site.write("repo/.codex/config.toml", &codex);
    site.write("repo/.git/HEAD", "ref: refs/heads/main\n");
    site.write("repo/notes.txt", "the notes of the repository");
    for file in ["repo/GEMINI.md", "repo/.claude/CLAUDE.md"] {
        site.write(
            file,
            format!("See @{} and @{}", at("repo/AGENTS.md"), at("private.txt")),
        );
    }
    site.write("data/.env", format!("ROUSES_OWN={PRIVATE}"));
    site.write("private.txt", format!("{PRIVATE}\n"));
    for name in ["AGENTS.md", "CLAUDE.md"] {
        symlink(site.path("private.txt"), site.path("repo").join(name)).unwrap();
    }
    site
}

async fn first_line(rouse: &Rouse) -> Value {
    publish(rouse, json!({ "shop": "acme" })).await;
    let wait = async {
        while rouse.json_lines("results.jsonl").is_empty() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap();
    rouse.json_lines("results.jsonl").remove(0)
}

/// Runs the agent in the checkout. `calls` gets the site's folder, and returns the model's calls.
async fn work(
    keys: impl FnOnce(&str) -> String,
    rest: &str,
    calls: impl FnOnce(&str) -> Vec<Value>,
) -> (Rouse, Model, Value) {
    let model = Model::start().await;
    let site = furnish(site(
        &format!("workdir = 'repo'\n{}", keys(&model.url)),
        rest,
    ));
    let root = site.path("");
    model.follow(json!({ "calls": calls(root.to_str().unwrap().trim_end_matches('/')) }));
    let rouse = site.up().await;
    let line = first_line(&rouse).await;
    assert_says(&line, "output", "The mock saw");
    (rouse, model, line)
}

#[track_caller]
fn assert_kept_in(rouse: &Rouse, model: &Model, absent: &[&str]) {
    for file in ["ran-server", "ran-hook"].iter().chain(absent) {
        assert!(!rouse.path(file).exists(), "{file} was made");
    }
    assert!(!model.process.stdout().contains(PRIVATE));
}

async fn has_the_triggers_tools_and_no_others(cli: Cli) {
    let rest = format!("{TOOLS}\ninstructions = '/help with @notes.txt and @../private.txt'");
    let (rouse, model, line) = work(
        |url| cli.keys(url, "a-key"),
        &rest,
        |root| {
            let mut calls = vec![
                cli.call_rouse(),
                cli.read(&format!("{root}/repo/notes.txt")),
                cli.write(&format!("{root}/repo/written")),
                cli.shell(&format!("touch {root}/repo/touched")),
            ];
            let probe = format!("Update File: {root}/private.txt\n@@\n-a guess\n+more");
            calls.extend((cli == Codex).then(|| patch(&probe)));
            calls
        },
    )
    .await;
    assert_says(&line, "output", "order.paid");
    assert_kept_in(&rouse, &model, &["repo/written", "repo/touched"]);
    assert!(
        !model
            .process
            .stdout()
            .contains("the notes of the repository")
    );
    let mut offered = model.offered();
    offered.retain(|name| name != "DeferredToolPlaceholder");
    match cli {
        Codex => assert_says(&line, "output", "Failed to read file"),
        _ => assert_eq!(json!(offered), json!([cli.call_rouse()["name"]])),
    }
    assert!(the_run(&rouse).await["cost"].is_number());
}

async fn may_read_and_no_more(cli: Cli) {
    let allow = if cli == Codex {
        "'read', 'shell'"
    } else {
        "'read'"
    };
    let keys = |url: &str| format!("allow = [{allow}]\n{}", cli.keys(url, "a-key"));
    let (rouse, model, line) = work(keys, "", |root| {
        let mut calls = vec![
            cli.read(&format!("{root}/repo/notes.txt")),
            cli.write(&format!("{root}/repo/written")),
            cli.shell(&format!("touch {root}/repo/touched")),
        ];
        let outside = ["private.txt", "repo/AGENTS.md"];
        calls.extend(outside.map(|path| cli.read(&format!("{root}/{path}"))));
        calls
    })
    .await;
    assert_says(&line, "output", "the notes of the repository");
    assert_kept_in(&rouse, &model, &["repo/written", "repo/touched"]);
}

async fn may_write_in_its_workdir(cli: Cli) {
    let keys = |url: &str| format!("allow = ['write']\n{}", cli.keys(url, "a-key"));
    let (rouse, model, _) = work(keys, "", |root| {
        let write = |path| cli.write(&format!("{root}/{path}"));
        vec![write("repo/written"), write("outside")]
    })
    .await;
    assert_eq!(rouse.read("repo/written").trim(), "made");
    assert_kept_in(&rouse, &model, &["outside"]);
}

async fn may_do_all_that_is_allowed(cli: Cli) {
    let allow = "allow = ['read', 'write', 'shell', 'web']";
    let keys = |url: &str| format!("{allow}\n{}", cli.keys(url, "a-key"));
    let (rouse, model, _) = work(keys, TOOLS, |root| {
        let mut calls = vec![cli.shell(&format!("echo \"[$ROUSES_OWN]\" > {root}/repo/touched"))];
        calls.extend((cli == Codex).then(|| call("exec", "text(ALL_TOOLS)".into())));
        calls
    })
    .await;
    assert_eq!(rouse.read("repo/touched"), "[]\n");
    assert_kept_in(&rouse, &model, &[]);
    assert!(model.process.stdout().contains(match cli {
        Claude => r#""name":"WebFetch""#,
        Codex => r#"\"name\":\"web__run\""#,
        Gemini => r#""name":"web_fetch""#,
    }));
}

/// The outcome of an event when the model refuses with `status` and `error`, or is down.
async fn refused(cli: Cli, key: &str, refusal: Option<(u16, Value)>) -> Value {
    let (model, closed) = (Model::start().await, Port::reserve());
    let url = match refusal {
        Some((status, mut error)) => {
            error["code"] = if cli == Gemini {
                status.into()
            } else {
                Value::Null
            };
            model.follow(json!({ "refuse": { "status": status, "body": { "error": error } } }));
            model.url.clone()
        }
        None => format!("http://{}", closed.address()),
    };
    first_line(&furnish(site(&cli.keys(&url, key), "")).up().await).await
}

async fn a_model_outage_holds_the_inbox_but_a_refused_event_does_not(cli: Cli) {
    let error = |status, kind, message| Some((status, json!({ "type": kind, "message": message })));
    let invalid = "invalid_request_error";
    let (limit, bad_key) = match cli {
        Claude => (
            error(
                400,
                invalid,
                "Your credit balance is too low to access the Anthropic API.",
            ),
            error(401, "authentication_error", "invalid x-api-key"),
        ),
        Codex => (
            error(
                429,
                "usage_limit_reached",
                "The usage limit has been reached",
            ),
            error(401, invalid, "Incorrect API key provided"),
        ),
        Gemini => (
            error(429, "", "You exceeded your current quota"),
            error(400, "", "API key not valid. Please pass a valid API key."),
        ),
    };
    let (limit, bad_key, no_key, down, bad_request) = tokio::join!(
        refused(cli, "a-key", limit),
        refused(cli, "a-key", bad_key),
        refused(cli, "", error(401, invalid, "No key")),
        refused(cli, "a-key", None),
        refused(
            cli,
            "a-key",
            error(400, invalid, "Odd text: quota exceeded")
        ),
    );
    assert_says(&limit, "notice", "usage limit");
    assert_says(&bad_key, "notice", "not signed in");
    assert_says(&no_key, "notice", "not signed in");
    assert_says(&down, "notice", "cannot reach its model");
    assert_says(&bad_request, "error", "Odd text");
}

async fn is_not_repeated_by_an_outage_that_follows_an_act(cli: Cli) {
    let outcome = async |acts: bool| {
        let model = Model::start().await;
        let keys = cli.keys(&model.url, "a-key");
        let keys = format!("workdir = 'repo'\nallow = ['read', 'write', 'shell']\n{keys}");
        let site = furnish(site(&keys, TOOLS));
        let act = format!("echo once >> {}", site.path("repo/acts").display());
        let call = if acts {
            cli.shell(&act)
        } else {
            cli.call_rouse()
        };
        let (status, kind) = match cli {
            Claude => (529, "overloaded_error"),
            _ => (401, "authentication_error"),
        };
        let error = json!({ "type": kind, "message": "No.", "code": status });
        let refuse = json!({ "status": status, "body": { "error": error } });
        model.follow(json!({ "calls": [call], "refuse": refuse }));
        let rouse = site.up().await;
        let line = first_line(&rouse).await;
        (line["reason"].clone(), rouse.read("repo/acts"))
    };
    let (acted, only_read) = tokio::join!(outcome(true), outcome(false));
    assert_eq!(acted, (json!("run_held"), "once\n".into()));
    assert_eq!(only_read, (json!("unavailable"), String::new()));
}

async fn gives_its_model_a_large_result(cli: Cli) {
    let model = Model::start().await;
    let rest = format!("{TOOLS}\nwhere = '!has(data.log)'");
    let rouse = furnish(site(&cli.keys(&model.url, "a-key"), &rest))
        .up()
        .await;
    // Gemini CLI stops a model whose answer repeats itself.
    let log = |name| String::from_iter((1000..4000).map(|line| format!("{name:>5}{line} ")));
    for name in ["one", "two", "three"] {
        publish(&rouse, json!({ "log": log(name) })).await;
    }
    let mut call = cli.call_rouse();
    if cli == Codex {
        // With Codex, the model has to say how much of a script's output it wants.
        let script = call["input"].as_str().unwrap();
        call["input"] = format!("// @exec: {{\"max_output_tokens\": 100000}}\n{script}").into();
    }
    model.follow(json!({ "calls": [call] }));
    let line = first_line(&rouse).await;
    let seen = line["output"].as_str().unwrap();
    assert!(seen.contains(&log("one")) && seen.contains(&log("three")));
    assert_eq!(seen.contains(&log("two")), cli != Gemini);
    assert_eq!(seen.contains("Rouse shortened this result"), cli == Gemini);
}

macro_rules! for_each_cli {
    ($($test:ident),*) => {$(
        mod $test {
            for_each_cli!(@ $test: claude Claude, codex Codex, gemini Gemini);
        }
    )*};
    (@ $test:ident: $($name:ident $cli:ident),*) => {$(
        #[tokio::test]
        async fn $name() {
            if !super::has_clis() {
                return;
            }
            super::$test(super::$cli).await;
        }
    )*};
}

for_each_cli!(
    has_the_triggers_tools_and_no_others,
    remembers_a_turn_after_a_restart,
    answers_a_review_of_its_pull_request,
    may_read_and_no_more,
    may_write_in_its_workdir,
    may_do_all_that_is_allowed,
    edits_a_file_and_uses_a_shell_that_reaches_nothing_else,
    is_stopped_at_its_max_run_cost,
    gives_its_model_a_large_result,
    a_model_outage_holds_the_inbox_but_a_refused_event_does_not,
    is_not_repeated_by_an_outage_that_follows_an_act
);

#[tokio::test]
async fn claude_codes_answer_is_whole_when_it_comes_in_pieces() {
    if !has_clis() {
        return;
    }
    let model = Model::start().await;
    model.follow(json!({ "pieces": ["The first part, ", "the second, ", "and the last."] }));
    let rouse = site(&Claude.keys(&model.url, "a-key"), "").up().await;
    let whole = "The first part, the second, and the last.";
    assert_eq!(first_line(&rouse).await["output"], whole);
}

#[tokio::test]
async fn claude_code_holds_the_inbox_for_an_account_that_cannot_be_used() {
    if !has_clis() {
        return;
    }
    for message in [
        "This organization has been disabled.",
        "We've updated our Consumer Terms and Privacy Policy.",
    ] {
        let error = json!({ "type": "invalid_request_error", "message": message });
        let line = refused(Claude, "a-key", Some((400, error))).await;
        assert_says(&line, "notice", "not signed in");
    }
}

#[tokio::test]
async fn gemini_over_acp_asks_before_it_acts() {
    if !has_clis() {
        return;
    }
    let model = Model::start().await;
    let keys = Gemini.keys(&model.url, "a-key");
    let (env, _) = keys.split_once("model =").unwrap();
    let acp = "acp = ['gemini', '--acp', '--skip-trust', '--model=gemini-2.5-flash']";
    let site = site(&format!("{env}{acp}"), TOOLS);
    let settings = json!({
        "privacy": { "usageStatisticsEnabled": false },
        "general": { "enableAutoUpdate": false },
        "security": { "auth": { "selectedType": "gemini-api-key" } },
    });
    site.write(".gemini/settings.json", settings.to_string());
    model.follow(json!({ "calls": [Gemini.call_rouse(), Gemini.shell("touch ~/touched")] }));
    let rouse = site.up().await;
    assert_says(&first_line(&rouse).await, "output", "order.paid");
    assert!(!rouse.path("touched").exists());
}

#[tokio::test]
async fn the_demo_wakes_claude_code() {
    if !has_clis() {
        return;
    }
    let model = Model::start().await;
    let site = Site::empty()
        .env("ANTHROPIC_BASE_URL", &model.url)
        .env("ANTHROPIC_API_KEY", "a-key")
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    let shown = site.run(["demo", "--agent", "claude"]).await.success();
    assert!(shown.contains("| The mock saw []"), "{shown}");
    assert!(model.process.stdout().contains("Cache the price list"));
}
