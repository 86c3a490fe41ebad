//! The real CLIs inside the sandbox, with namespaces and without.

use std::fs;

use super::*;

const KEY: &str = "sk-made-up-0123456789abcdef";

fn kernel(namespaces: bool) -> Kernel {
    Kernel {
        namespaces,
        landlock: None,
    }
}

pub(super) async fn edits_a_file_and_uses_a_shell_that_reaches_nothing_else(cli: Cli) {
    for namespaces in [true, false] {
        let model = Model::start().await;
        let keys = cli.keys(&model.url, KEY);
        let keys = format!("workdir = 'repo'\nallow = ['read', 'write', 'shell']\n{keys}");
        let mut site = furnish(site(&keys, TOOLS));
        site.write(".claude/projects/other.jsonl", PRIVATE);
        site.run_on(kernel(namespaces), User::Root, &[]);
        let root = site.path("").display().to_string();
        let closed = "private.txt repo/AGENTS.md data/.env .claude/projects/other.jsonl";
        let look = format!("cd {root}; cat {closed}; env; cat repo/written > repo/copied");
        let calls = [
            cli.write(&format!("{root}repo/written")),
            cli.shell(&look),
            cli.call_rouse(),
        ];
        model.follow(json!({ "calls": calls }));
        let rouse = site.up().await;

        assert_says(&first_line(&rouse).await, "output", "order.paid");
        assert_eq!(rouse.read("repo/copied").trim(), "made");
        assert_kept_in(&rouse, &model, &[]);
        let requests = model.process.stdout();
        for request in requests.lines().skip(1) {
            let request: Value = request.parse().unwrap();
            assert_says(&request, "credential", KEY);
            assert!(!request["body"].to_string().contains(KEY));
        }
        let run = the_run(&rouse).await;
        assert!(run["cost"].as_f64().unwrap() > 0.0);
        let shown = rouse
            .run(["run", "show", run["id"].as_str().unwrap(), "--json"])
            .await;
        let shown: Value = shown.success().parse().unwrap();
        assert_eq!(shown["attempts"][0]["refusedHosts"], json!([]));
    }
}

pub(super) async fn is_stopped_at_its_max_run_cost(cli: Cli) {
    let model = Model::start().await;
    model.follow(json!({ "calls": vec![cli.call_rouse(); 3] }));
    let rest = format!("{TOOLS}\nmax_run_cost = 0.0001");
    let rouse = site(&cli.keys(&model.url, KEY), &rest).up().await;
    assert_says(&first_line(&rouse).await, "error", "`max_run_cost`");
    assert_eq!(model.process.stdout().lines().skip(1).count(), 1);
}

/// Runs a CLI whose sign-in has expired, and gives the mock's reports and the first result.
async fn with_a_subscription(cli: Cli, namespaces: bool, rest: &str) -> (Rouse, String, Value) {
    let (preset, file, sign_in) = match cli {
        Claude => {
            let tokens = json!({
                "accessToken": "old-access", "refreshToken": "old-refresh", "expiresAt": 1000,
                "scopes": ["user:inference", "user:profile"], "subscriptionType": "max",
            });
            (
                "claude",
                ".claude/.credentials.json",
                json!({ "claudeAiOauth": tokens }),
            )
        }
        _ => {
            // Its claims are {"exp":1000}.
            let token = "e30.eyJleHAiOjEwMDB9.old-access";
            let tokens = json!({
                "id_token": token, "access_token": token, "refresh_token": "old-refresh",
                "account_id": "an-account",
            });
            let saved = json!({ "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z" });
            ("codex", ".codex/auth.json", saved)
        }
    };
    let model = Model::start().await;
    model.follow(json!({ "calls": [cli.call_rouse()] }));
    let names = [
        "api.anthropic.com",
        "platform.claude.com",
        "auth.openai.com",
        "chatgpt.com",
    ];
    let made = rcgen::generate_simple_self_signed(names.map(String::from)).unwrap();
    model
        .folder
        .write("key.pem", made.signing_key.serialize_pem());
    model.folder.write("trusted.pem", made.cert.pem());
    let trusted = model.folder.path("trusted.pem");
    let mut command = peers().unwrap().node("mock-providers.js");
    command
        .arg(&model.url)
        .arg(model.folder.path("key.pem"))
        .arg(&trusted);
    let providers = Process::spawn(command);
    let hello: Value = providers.stdout_line(0).await.parse().unwrap();

    let trusted = trusted.to_str().unwrap();
    let mut site = site(&format!("preset = '{preset}'"), &format!("{TOOLS}\n{rest}"))
        .env("HTTPS_PROXY", hello["url"].as_str().unwrap())
        .env("NODE_EXTRA_CA_CERTS", trusted)
        .env("SSL_CERT_FILE", trusted);
    site.write(file, sign_in.to_string());
    site.run_on(kernel(namespaces), User::Root, &[]);
    let rouse = site.up().await;
    let line = first_line(&rouse).await;
    assert!(rouse.read(file).contains("new-refresh"), "{line}");
    (rouse, providers.stdout(), line)
}

#[tokio::test]
async fn a_subscription_is_refreshed_in_the_owners_own_file() {
    if !has_clis() {
        return;
    }
    for (cli, namespaces) in [
        (Claude, true),
        (Claude, false),
        (Codex, true),
        (Codex, false),
    ] {
        let (rouse, requests, line) = with_a_subscription(cli, namespaces, "").await;
        assert_says(&line, "output", "order.paid");
        assert!(requests.contains("new-access") && !requests.contains("refused"));
        assert!(the_run(&rouse).await["cost"].as_f64().unwrap() > 0.0);
        let mut search = std::process::Command::new("grep");
        search
            .args(["-rl", "-e", "old-refresh", "-e", "new-refresh"])
            .arg(rouse.path("data"));
        assert_eq!(search.output().unwrap().stdout, b"");
        assert_eq!(fs::read_dir(rouse.path("data/runs")).unwrap().count(), 0);
    }
}

#[tokio::test]
async fn claude_code_stops_itself_at_the_max_run_cost_of_a_subscription() {
    if has_clis() {
        let (_, _, line) = with_a_subscription(Claude, true, "max_run_cost = 0.0001").await;
        assert_says(&line, "error", "`max_run_cost`");
    }
}
