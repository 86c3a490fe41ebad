use std::fs;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::catalog::{EntryTransport, Template};

const SECRET: &str = "q7Xv2LmN9pRt4Kd8Wz3B";

/// Reads `text` as the file at `path` under a folder that is called `/top` in the result.
fn read_as(path: &str, text: &str, env: &[(&str, &str)]) -> Result<Value, String> {
    let top = tempfile::tempdir().unwrap();
    let file = top.path().join(path);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(&file, text).unwrap();
    fs::write(file.with_file_name(".env"), "SAVED=from-the-file-1x").unwrap();
    let context = ImportContext {
        home: Some(top.path().join("home")),
        env: env.iter().map(|&(k, v)| (k.into(), v.into())).collect(),
        ..ImportContext::default()
    };
    let file = read(&file, &context).map_err(|error| error.to_string())?;
    let mut all = json!({ "warnings": file.warnings });
    for found in file.servers {
        all[&found.name] = match found.server {
            Err(reason) => reason.into(),
            Ok(server) => {
                let mut shown = json!(server.entry);
                shown["missing"] = json!(server.missing());
                shown["values"] = json!(server.values);
                shown["enabled"] =
                    (!server.notes.iter().any(|it| it.contains("switched off"))).into();
                shown["notes"] = server.notes.join("; ").into();
                shown
            }
        };
    }
    let all = all
        .to_string()
        .replace(top.path().to_str().unwrap(), "/top");
    Ok(all.parse().unwrap())
}

#[track_caller]
fn assert_fits(found: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&found[key], value, "{key} of {found:#}");
    }
}

#[track_caller]
fn assert_says(found: &Value, part: &str) {
    assert!(
        found.as_str().is_some_and(|it| it.contains(part)),
        "{found:#}"
    );
}

#[test]
fn claude_code_fills_in_braces_only_and_keeps_each_project_apart() {
    let all = read_as(
        "home/.claude.json",
        r#"{
          "mcpServers": {
            "Docs Site": {
              "type": "http", "url": "${BASE:-https://docs.example.com}/mcp",
              "headers": { "Authorization": "Bearer ${TOKEN}", "X-Raw": "$TOKEN", "X-Org": "${ORG}" },
              "oauth": { "clientId": "mine", "callbackPort": 8080 }
            },
            "db": { "command": "db-server", "args": ["${HOME}/a.db", 1.50] }
          },
          "projects": {
            "/src/shop": { "mcpServers": { "db": { "command": "./db" } }, "disabledMcpServers": ["db"] },
            "/src/none": { "mcpServers": {} }
          }
        }"#,
        &[("TOKEN", SECRET), ("HOME", "/home/me")],
    );
    let all = all.unwrap();
    let expected = json!({
        "url": "https://docs.example.com/mcp",
        "headers": { "Authorization": "Bearer ${TOKEN}", "X-Org": "${ORG}", "X-Raw": "${X_RAW}" },
        "values": { "TOKEN": SECRET, "X_RAW": "$TOKEN" },
        "missing": ["ORG"],
        "oauth": { "client_id": "mine", "redirect_uri": "http://localhost:8080/callback" },
    });
    assert_fits(&all["docs-site"], expected);
    assert_says(&all["docs-site"]["notes"], "taken as written");
    let expected = json!({ "command": ["db-server", "/home/me/a.db", "1.50"], "enabled": true });
    assert_fits(&all["db"], expected);
    assert_fits(
        &all["db-shop"],
        json!({ "cwd": "/src/shop", "enabled": false }),
    );
}

#[test]
fn claude_desktop_leaves_a_programs_own_references_to_it() {
    let text = r#"{ "mcpServers": {
        "bridge": {
          "command": "cmd", "args": ["/c", "npx", "mcp-remote", "--header", "Authorization:${AUTH}"],
          "env": { "AUTH": "Bearer abc", "DEBUG": true, "PORT": 80, "UNSET": null }
        },
        "local": { "command": "uvx a-server --quiet" },
        "rouse": { "command": "/usr/bin/rouse", "args": ["mcp"] },
        "mangled": { "command": "C:\tools\new.exe" }
    } }"#;
    let all = read_as("claude_desktop_config.json", text, &[("AUTH", "other")]).unwrap();
    let expected = json!({
        "command": ["npx", "mcp-remote", "--header", "Authorization:$${AUTH}"],
        "env": { "AUTH": "Bearer ${AUTH}", "DEBUG": "true", "PORT": "80" },
        "values": { "AUTH": "abc" },
    });
    assert_fits(&all["bridge"], expected);
    assert_eq!(
        all["local-server"]["command"],
        json!(["uvx", "a-server", "--quiet"])
    );
    assert_says(&all["rouse"], "Rouse itself");
    assert_says(&all["mangled"], "each backslash twice");
}

#[test]
fn cursor_knows_the_workspace_only_in_a_project() {
    let text = r#"{ "mcpServers": {
        "files": { "command": "node", "args": ["${workspaceFolder}${/}s.js", "${userHome}"] },
        "far": { "url": "https://a.example/mcp", "auth": { "CLIENT_ID": "${env:ID}", "CLIENT_SECRET": "shh", "scopes": ["a", "b"] } }
    } }"#;
    let all = read_as("shop/.cursor/mcp.json", text, &[("ID", "mine")]).unwrap();
    let expected =
        json!({ "command": ["node", "/top/shop/s.js", "/top/home"], "cwd": "/top/shop" });
    assert_fits(&all["files"], expected);
    let expected = json!({
        "oauth": { "client_id": "${ID}", "client_secret": "${CLIENT_SECRET}", "scopes": ["a", "b"] },
        "values": { "ID": "mine", "CLIENT_SECRET": "shh" },
    });
    assert_fits(&all["far"], expected);
    let all = read_as("home/.cursor/mcp.json", text, &[]).unwrap();
    assert_says(
        &all["files"],
        "${workspaceFolder}, and this file is in no project",
    );
}

#[test]
fn vs_code_inputs_become_variables_and_unsupported_settings_are_reported() {
    let text = r#"{
        "inputs": [
          { "type": "promptString", "id": "my-key", "description": "Your key", "password": true },
          { "type": "promptString", "id": "region", "default": "eu" },
        ],
        "servers": {
          "a": { "type": "stdio", "command": "a", "args": ["${input:region}"], "dev": { "watch": "*" },
                 "env": { "K": "${input:my-key}" }, "envFile": "${workspaceFolder}/.vscode/.env" },
          "boxed": { "command": "b", "sandboxEnabled": true },
          "old": { "type": "sse", "url": "https://a.example/sse" },
          "socket": { "type": "http", "url": "unix:///run/a.sock" },
          "setting": { "command": "${config:python.path}" },
          "lost": { "command": "a", "envFile": "gone.env" },
        },
    }"#;
    for text in [text, &format!(r#"{{ "mcp": {text} }}"#)] {
        let all = read_as("shop/.vscode/mcp.json", text, &[]).unwrap();
        let expected = json!({
            "env": { "K": "${MY_KEY}", "SAVED": "from-the-file-1x" },
            "values": { "REGION": "eu" },
            "missing": ["MY_KEY"],
        });
        assert_fits(&all["a"], expected);
        assert_fits(
            &all["a"]["variables"][0],
            json!({ "prompt": "Your key", "secret": true }),
        );
        assert_says(&all["a"]["notes"], "no such setting: `dev`");
        assert_says(&all["boxed"]["notes"], "sandbox");
        assert_fits(&all["old"], json!({ "url": "https://a.example/sse" }));
        assert_says(&all["socket"], "a socket");
        assert_says(&all["setting"], "${config:…}");
        assert_says(&all["lost"], "/top/shop/gone.env, is missing");
    }
}

#[test]
fn geminis_three_variable_syntaxes_and_its_url_keys_are_converted() {
    let text = r#"{ "mcp": { "excluded": ["b"] }, "mcpServers": {
        "a": { "command": "a", "cwd": "tools", "timeout": 1500, "includeTools": ["x", "y"], "excludeTools": ["y"],
               "env": { "A": "$ONE", "B": "${SAVED}", "C": "%TWO%", "PASSWORD": "pa$sword%41%" } },
        "b": { "httpUrl": "https://a.example/%E2%80%A6/mcp", "includeTools": [] },
        "c": { "url": "https://a.example/sse" }
    } }"#;
    let all = read_as("shop/.gemini/settings.json", text, &[("ONE", "first")]).unwrap();
    let expected = json!({
        "env": { "A": "${ONE}", "B": "${SAVED}", "C": "${TWO}", "PASSWORD": "${PASSWORD}" },
        "values": { "ONE": "first", "SAVED": "from-the-file-1x", "PASSWORD": "pa$sword%41%" },
        "missing": ["TWO"],
        "cwd": "/top/shop/tools",
        "tool_timeout": "1500ms",
        "tools": { "include": ["x", "y"], "exclude": ["y"], "direct": false },
    });
    assert_fits(&all["a"], expected);
    let expected = json!({ "url": "https://a.example/%E2%80%A6/mcp", "enabled": false });
    assert_fits(&all["b"], expected);
    assert_eq!(all["b"]["tools"]["exclude"], json!(["*"]));
    assert_fits(&all["c"], json!({ "url": "https://a.example/sse" }));
}

#[test]
fn codex_names_its_variables_by_keys() {
    let text = r#"
        model = "any"
        [projects."/src/shop"]
        trust_level = "trusted"
        [mcp_servers.far]
        url = "https://a.example/mcp"
        bearer_token_env_var = "TOKEN"
        env_http_headers = { X-Team = "TEAM" }
        startup_timeout_sec = 2.5
        enabled = false
        [mcp_servers.near]
        command = 'C:\Program Files\a.exe'
        args = ["-c", "echo ${f}"]
        env_vars = ["TOKEN"]
    "#;
    for path in ["home/.codex/config.toml", "config.toml.bak"] {
        let all = read_as(path, text, &[("TOKEN", SECRET)]).unwrap();
        let expected = json!({
            "headers": { "Authorization": "Bearer ${TOKEN}", "X-Team": "${TEAM}" },
            "values": { "TOKEN": SECRET }, "missing": [], "timeout": "2500ms", "enabled": false,
        });
        assert_fits(&all["far"], expected);
        let expected = json!({
            "command": [r"C:\Program Files\a.exe", "-c", "echo $${f}"],
            "env": { "TOKEN": "${TOKEN}" },
        });
        assert_fits(&all["near"], expected);
    }
}

#[test]
fn hermes_reads_yaml_and_the_env_file_beside_it() {
    let text = "
mcp_servers:
  far:
    url: https://a.example/mcp  # ours
    auth: OAuth
    headers: { Authorization: \"Bearer\u{a0}shh\" }
    enabled: no
    events: false
    connect_timeout: 10
    timeout: 120
    tools: { exclude: [delete_*] }
  near:
    command: a
    args: [-y, y, NO, 8]
    env:
      KEY: ${SAVED}
";
    let all = read_as("home/.hermes/config.yaml", text, &[]).unwrap();
    let expected = json!({
        "oauth": {}, "enabled": false, "events": false, "timeout": "10s", "tool_timeout": "2m",
        "tools": { "include": [], "exclude": ["delete_*"], "direct": false }, "notes": "it is switched off in this file",
    });
    assert_fits(&all["far"], expected);
    assert_eq!(all["far"]["values"], json!({ "AUTHORIZATION": "shh" }));
    assert_eq!(all["near"]["variables"][0]["secret"], true);
    let expected = json!({
        "command": ["a", "-y", "y", "NO", "8"], "values": { "SAVED": "from-the-file-1x" },
    });
    assert_fits(&all["near"], expected);
}

#[test]
fn a_json_fragment_is_read_and_clashing_names_are_numbered_or_warned_of() {
    let text = r#""A": {"command": "one"}, "a": {"command": "two"},
                  "b": {"command": "old"}, "b": {"command": "new"}"#;
    let all = read_as("part.json", text, &[]).unwrap();
    let programs = ["a", "a-2", "b"].map(|name| all[name]["command"][0].clone());
    assert_eq!(programs, ["one", "two", "new"]);
    assert_says(&all["warnings"][0], "line 2 repeats a key");
}

#[test]
fn a_broken_file_is_explained_without_its_text() {
    for (path, text, explanation) in [
        ("a.json", "{\n\"a\": SECRET }", "a.json:2: not valid JSON"),
        ("a.json", "{\n\"a\": “SECRET” }", "curly quotes"),
        (
            "a.json",
            r#"{"a": "C:\Users\SECRET"}"#,
            "each backslash twice",
        ),
        ("a.json", "", "no MCP servers"),
        ("a.json", r#"{"mcpServers": ["SECRET"]}"#, "by their names"),
        ("a.toml", "\nkey = SECRET", "a.toml:2: not valid TOML"),
        ("a.yaml", "a: 1\nb: *SECRET", "a.yaml:2: not valid YAML"),
        ("a.yaml", "a:\n  b:\u{a0}SECRET\n  c: 1", "no-break space"),
        ("a.json", &"[".repeat(100_000), "not valid JSON"),
    ] {
        let error = read_as(path, &text.replace("SECRET", SECRET), &[]).unwrap_err();
        assert!(error.contains(explanation), "{error}");
        assert!(
            !error.to_lowercase().contains(&SECRET.to_lowercase()),
            "{error}"
        );
    }
}

fn templates(entry: &Entry) -> Vec<Template> {
    match entry.transport.clone() {
        EntryTransport::Http { url, headers, .. } => {
            [url].into_iter().chain(headers.into_values()).collect()
        }
        EntryTransport::Stdio { command, env, .. } => {
            command.into_iter().chain(env.into_values()).collect()
        }
    }
}

/// Extracts the secrets, checks that the server would get the same as before, and gives what is left in view.
fn extracted(keys: Value) -> String {
    let before: Entry = serde_json::from_value(keys).unwrap();
    let mut after = before.clone();
    let values = extract_secrets(&mut after);
    assert!(after.variables.iter().all(|it| it.secret));
    let stored = serde_json::to_string(&after).unwrap();
    let filled = |entry: &Entry| {
        let value = |name: &str| Some(values.get(name).cloned().unwrap_or("given".into()));
        Vec::from_iter(templates(entry).iter().map(|it| it.fill(&value)))
    };
    assert_eq!(
        filled(&serde_json::from_str(&stored).unwrap()),
        filled(&before)
    );
    Vec::from_iter(templates(&after).iter().map(ToString::to_string)).join(" ")
}

#[test]
fn a_secret_is_extracted_wherever_it_was_written() {
    let with_args = |args: &[&str]| json!({ "command": ([&["a"], args].concat()) });
    let with_env = |name: &str, value: &str| json!({ "command": ["a"], "env": { name: value } });
    for (keys, shown) in [
        (
            json!({ "url": "https://h/mcp?key=shh&v=2" }),
            "https://h/mcp?key=${KEY}&v=2",
        ),
        (
            json!({ "url": "https://${H}/s/RANDOM/mcp" }),
            "https://${H}/s/${URL_KEY}/mcp",
        ),
        (
            json!({ "url": "https://RANDOM@h/" }),
            "https://${USER_INFO}@h/",
        ),
        (
            json!({ "url": "http://h", "headers": { "Authorization": "Bearer shh", "X-Id": "a1b2c3" } }),
            "http://h Bearer ${AUTHORIZATION} ${X_ID}",
        ),
        (with_env("DB_PASS", "shh"), "a ${DB_PASS}"),
        (with_env("WHATEVER", "RANDOM"), "a ${WHATEVER}"),
        (
            with_env("DATABASE_URL", "postgres://me:shh@db/a"),
            "a ${DATABASE_URL}",
        ),
        (
            with_env("HEADERS", r#"{"Authorization":"Bearer shh"}"#),
            "a ${HEADERS}",
        ),
        (with_env("KEY", "${USER_ID}:RANDOM"), "a ${USER_ID}${KEY}"),
        (
            with_args(&["--api-key", "shh", "--token=other"]),
            "a --api-key ${API_KEY} --token=${TOKEN}",
        ),
        (
            with_args(&["-e", "SITE=a1b2c3", "image"]),
            "a -e SITE=${SITE} image",
        ),
        (
            with_args(&["postgres://me:s/h@h@db/a"]),
            "a postgres://me:${PASSWORD}@db/a",
        ),
        (
            with_args(&["--header", "X-Api-Key: shh"]),
            "a --header X-Api-Key: ${X_API_KEY}",
        ),
        (
            with_args(&["--config", r#"{"apiKey":"shh"}"#]),
            "a --config ${CONFIG}",
        ),
        (with_args(&["Server=db;Password=shh"]), "a Server=${SERVER}"),
        (
            with_args(&["-c", "TOKEN=shh run --now"]),
            "a -c ${ARGUMENT}",
        ),
        (
            with_args(&["RANDOM==", "sk-short-and-plain"]),
            "a ${ARGUMENT} ${SECRET_2_ARGUMENT}",
        ),
    ] {
        let keys = keys.to_string().replace("RANDOM", SECRET);
        assert_eq!(extracted(keys.parse().unwrap()), shown);
    }
}

#[test]
fn plain_settings_and_arguments_are_not_extracted_as_secrets() {
    let command = [
        "npx",
        "-y",
        "@modelcontextprotocol/server-sequential-thinking@2026.8.31",
        "--no-auth",
        "serve",
        "--max-tokens",
        "4096",
        "--key-file",
        "/etc/a.pem",
        "-e",
        "GITHUB_TOKEN",
        "https://a.example/@team/mcp?codemode=false",
        "image@sha256:0123456789abcdef0123456789abcdef",
    ];
    let env = json!({
        "LOG_LEVEL": "debug", "REGION": "eu-west-1", "PATH": "/usr/bin:/bin", "USE_AUTH": "false",
        "SITE": "https://a.example/v1", "DIR": r"C:\Users\me", "EMPTY_TOKEN": "", "PYTHONPATH": "src:lib",
    });
    let shown = extracted(json!({ "command": command, "env": env }));
    assert!(!shown.contains("${"), "{shown}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::with_cases(500)
    })]

    #[test]
    fn extracting_changes_nothing_that_the_server_gets(
        words in prop::collection::vec(
            r"(https://|--key|-e|--header|Bearer |token|q7Xv2LmN9pRt4Kd8Wz3B|\$\{A\}|x\$y|[aé:/@?&;= ]){0,8}",
            3,
        ),
    ) {
        extracted(json!({ "command": words, "env": { "A": words[0], "KEY": words[1] } }));
        extracted(json!({ "url": words[0], "headers": { "B": words[2] } }));
    }
}
