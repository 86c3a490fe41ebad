//! Claude Code and Codex, idle in a terminal, wake on a trigger that they asked for.

use std::{
    io::Write,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::Command,
};

use super::*;

/// Gives `command` the site's home and folder, and nothing else of the developer's but `PATH`.
fn at_home(mut command: Command, site: &Site) -> Command {
    command
        .env_clear()
        .env("PATH", env::var_os("PATH").unwrap());
    command
        .env("HOME", site.path(""))
        .current_dir(site.path("repo"));
    command
}

/// The owner's settings: signed in, with Rouse's tools, and with no question left to ask.
fn furnish_for_terminal(site: &Site, url: &str) {
    let (rouse, repo) = (
        env!("CARGO_BIN_EXE_rouse"),
        site.path("repo").display().to_string(),
    );
    let args = json!(["mcp", "--config", site.path("rouse.toml")]);
    let state = json!({
        "hasCompletedOnboarding": true,
        "projects": { &repo: { "hasTrustDialogAccepted": true } },
        "mcpServers": { "rouse": { "command": rouse, "args": args, "alwaysLoad": true } },
    });
    let settings = json!({
        "apiKeyHelper": "echo a-key",
        "env": { "ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1" },
        "permissions": { "allow": ["mcp__rouse"], "defaultMode": "default" },
    });
    let codex = format!(
        "openai_base_url = '{url}/v1'\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n\
         projects.{repo:?}.trust_level = 'trusted'\n\
         [mcp_servers.rouse]\ncommand = {rouse:?}\nargs = {args}\nrequired = true\n\
         default_tools_approval_mode = 'approve'\n"
    );
    site.write("repo/README.md", "");
    site.write(".claude.json", state.to_string());
    site.write(".claude/settings.json", settings.to_string());
    site.write(".codex/config.toml", codex);
    site.write(
        ".codex/auth.json",
        r#"{"auth_mode": "apikey", "OPENAI_API_KEY": "a-key"}"#,
    );
}

async fn wakes_on_the_trigger_that_it_asked_for(cli: Cli, name: &str) {
    let (model, mut terminal) = (Model::start().await, python_peer("keyboard.py").unwrap());
    let rouse = Rouse::start(&format!("elicitation = false\n{PUBLISHER}")).await;
    furnish_for_terminal(&rouse, &model.url);
    rouse.run(["hook", "install", name]).await.success();
    let terms = json!({ "server": "local", "name": "order.paid", "session": true });
    let subscribe = match cli {
        Codex => script(&format!("mcp__rouse__subscribe_event({terms})")),
        _ => call("mcp__rouse__subscribe_event", terms),
    };
    model.follow(json!({ "calls": [subscribe] }));

    // Codex would start this server by itself, and leave it running after the test.
    let mut server = at_home(Command::new("codex"), &rouse);
    server.args(["app-server", "--listen", "unix://"]);
    let _server = (cli == Codex).then(|| Process::spawn(server));
    let socket = rouse.path(".codex/app-server-control/app-server-control.sock");
    wait_until("Codex's server", async || cli != Codex || socket.exists()).await;

    let (mut keyboard, stdin) = UnixStream::pair().unwrap();
    terminal.args([name, "Tell me of new orders."]);
    let terminal =
        Process::spawn_with_stdin(at_home(terminal, &rouse), OwnedFd::from(stdin).into());
    if cli == Codex {
        wait_until("Codex's question", async || {
            terminal.stdout().contains("Trust")
        })
        .await;
        // Codex drops keys that come too early. The backspace makes late ones an empty prompt.
        wait_until("Codex to trust the hooks", async || {
            keyboard.write_all(b"2\x7f\r").unwrap();
            tokio::time::sleep(Duration::from_millis(200)).await;
            rouse.read(".codex/config.toml").contains("trusted_hash")
        })
        .await;
    }

    // A waiter shows that the first turn has ended.
    let (store, sql) = (
        rouse.store().await,
        "SELECT COUNT(waiter) FROM session_hooks",
    );
    let waiters = async || {
        store
            .read(|tx| tx.query_one(sql, &[], |row| row.get::<u64>(0)))
            .await
    };
    wait_until("a waiter", async || waiters().await.unwrap() == 1).await;
    let request: Value = rouse
        .run(["approve", "--json"])
        .await
        .success()
        .parse()
        .unwrap();
    rouse
        .run(["approve", request["id"].as_str().unwrap(), "--yes"])
        .await
        .success();

    for shop in ["the-first-shop", "the-second-shop"] {
        publish(&rouse, json!({ "shop": shop })).await;
        wait_until("a turn", async || model.process.stdout().contains(shop)).await;
    }
    wait_until("both acknowledgements", async || {
        let runs = rouse.run(["run", "list", "--json"]).await.success();
        runs.matches("it was handed to a session").count() == 2
    })
    .await;
}

#[tokio::test]
async fn claude_code_wakes() {
    if has_clis() {
        wakes_on_the_trigger_that_it_asked_for(Claude, "claude").await;
    }
}

#[tokio::test]
async fn codex_wakes() {
    if has_clis() {
        wakes_on_the_trigger_that_it_asked_for(Codex, "codex").await;
    }
}
