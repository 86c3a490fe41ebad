//! Every secret that Rouse knows is redacted from an agent's answer, wherever the answer goes.

use std::fs;

use serde_json::json;

use super::*;

/// An agent that prints its own settings, all of `.env`, and whatever the event asks for.
const AGENT: &str = r#"
echo "mode $MODE, key $API_KEY, argument $2, run $ROUSE_MCP_TOKEN, proxy $HTTPS_PROXY" > said
cat .env token >> said
printf %s "$API_KEY" | base64 >> said
if grep -q fail "$ROUSE_EVENT_FILE"; then cat said >&2; exit 1; fi
cat said
"#;

const DOT_ENV: &str = "AGENT_KEY=PLANTED-agent\nHOOK=PLANTED-source\nSHOP=PLANTED-server\n\
                       CHAT=PLANTED-chat\nUNUSED_TOKEN=PLANTED-unused\nSTAGE=production\n";

#[tokio::test]
async fn no_secret_is_stored_shown_or_sent_and_a_setting_stays() {
    let site = Site::new(&format!(
        r#"
        {PUBLISHER}
        [sources.github]
        kind   = "github"
        secret = "${{HOOK}}"

        [servers.shop]
        url     = "http://127.0.0.1:1/mcp"
        headers = {{ Authorization = "Bearer ${{SHOP}}" }}

        [agents.leaky]
        command = ["sh", "agent.sh", "--token", "PLANTED-argument"]
        env     = {{ MODE = "${{STAGE}}", API_KEY = "${{AGENT_KEY}}" }}
        workdir = "."
        sandbox = false

        [destinations.chat]
        kind = "slack"
        url  = "http://127.0.0.1:1/services/T1/B1/${{CHAT}}"

        [destinations.out]
        kind = "file"
        path = "out.jsonl"

        [triggers.orders]
        event   = "order.paid"
        agent   = "leaky"
        tools   = ["local/*"]
        deliver = ["out", "log"]
        retry   = []
        "#
    ));
    let site = site.env("HTTPS_PROXY", "http://me:PLANTED-proxy@127.0.0.1:1");
    site.write("agent.sh", AGENT);
    site.write(".env", DOT_ENV);
    let token = site
        .run(["token", "create", "helper", "--agent"])
        .await
        .success();
    site.write("token", format!("{token}{TOKEN}\n"));
    let rouse = site.up().await;
    for id in ["answer", "fail"] {
        let event = json!({ "name": "order.paid", "eventId": id, "data": { "shop": "a" } });
        assert_eq!(rouse.publish(TOKEN, event).await.status, 202);
        wait_until(id, async || {
            rouse
                .read("out.jsonl")
                .contains(&format!(r#""eventId":"{id}""#))
        })
        .await;
    }

    let results = rouse.json_lines("out.jsonl");
    let start = "mode production, key [redacted], argument [redacted], run [redacted], proxy";
    assert!(
        results[0]["output"].as_str().unwrap().starts_with(start),
        "{results:?}"
    );
    assert!(
        results[1]["error"]
            .as_str()
            .unwrap()
            .contains("key [redacted], argument [redacted], run [redacted]")
    );
    let trial = rouse
        .run(["trigger", "test", "orders", "--event", "answer", "--run"])
        .await;
    assert!(trial.stdout.contains(start), "{trial:?}");
    let agent = Mcp::new(
        format!("http://{}/agent", rouse.console.address()),
        token.trim(),
    );
    let wish = json!({ "server": "local", "name": "order.paid", "instructions": "Sign in with PLANTED-agent." });
    let call = json!({ "name": "subscribe_event", "arguments": wish });
    agent.result("tools/call", call).await;
    let asked = rouse.run(["approve", "--json"]).await.success();
    assert!(asked.contains("Sign in with [redacted]."), "{asked}");
    let mut all = format!("{results:?} {trial:?} {}", rouse.logs());
    for file in fs::read_dir(rouse.path("data")).unwrap() {
        let path = file.unwrap().path();
        if path.to_string_lossy().contains("rouse.db") {
            all += &String::from_utf8_lossy(&fs::read(path).unwrap());
        }
    }
    // The second is the start of the agent's key in Base64.
    for secret in ["PLANTED", "UExBTlRFRC1h", "rouse_run_", token.trim(), TOKEN] {
        assert!(!all.contains(secret), "{secret} has left");
    }
}
