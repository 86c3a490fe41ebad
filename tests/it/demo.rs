//! `rouse demo`.

use std::{env, fs, os::unix::fs::PermissionsExt, process::Command};

use crate::harness::*;

#[tokio::test]
async fn the_demo_shows_the_whole_loop_and_leaves_nothing_behind() {
    // Without a terminal the demo ends by itself, though its stdin stays open.
    for args in [&["demo", "--once"][..], &["demo"]] {
        let site = Site::empty();
        site.write("rouse.toml", "the user's own, which is not read");
        let (temporary, unused) = (site.path("tmp"), Port::reserve());
        fs::create_dir(&temporary).unwrap();
        let site = site
            .env("TMPDIR", temporary.to_str().unwrap())
            .env("http_proxy", &format!("http://{}", unused.address()));

        let shown = site.spawn(args).finish().await.success();
        let mut rest = shown.as_str();
        for step in [
            "stand-in",
            "[triggers.failed-builds]",
            "401 Unauthorized",
            "202 Accepted",
            r#""conclusion": "failure""#,
            r#"CI failed on main, at "Cache the price list" by octocat."#,
            "4 requests, 1 run",
            "rouse init",
        ] {
            (_, rest) = rest
                .split_once(step)
                .unwrap_or_else(|| panic!("no {step:?} in\n{shown}"));
        }
        assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
        assert_eq!(fs::read_dir(site.path("")).unwrap().count(), 2);
    }
}

/// A site where `claude` is this script.
fn with_claude(script: &str) -> Site {
    let site = Site::empty();
    site.write("bin/claude", format!("#!/bin/sh\n{script}"));
    fs::set_permissions(site.path("bin/claude"), fs::Permissions::from_mode(0o700)).unwrap();
    let path = format!(
        "{}:{}",
        site.path("bin").display(),
        env::var("PATH").unwrap()
    );
    site.env("PATH", &path)
}

const WITH_CLAUDE: [&str; 3] = ["demo", "--agent", "claude"];

#[tokio::test]
async fn a_real_agent_gets_a_stand_in_for_the_users_key_which_is_not_shown() {
    let script = r#"echo "{\"is_error\":false,\"result\":\"A ${ANTHROPIC_API_KEY%-*}.\"}""#;
    let site = with_claude(script).env("ANTHROPIC_API_KEY", "sk-hunter2");
    let shown = site.run(WITH_CLAUDE).await.success();
    assert!(shown.contains("| A rouse-stand-in."), "{shown}");
    assert!(!shown.contains("hunter2") && !shown.contains("Nothing leaves"));
}

#[tokio::test]
async fn a_real_agent_that_is_signed_out_ends_the_demo_with_the_reason() {
    let site = with_claude(r#"echo '{"is_error":true,"result":"Not logged in"}'; exit 1"#);
    let error = site.run(WITH_CLAUDE).await.failure(1);
    assert!(error.contains("the agent is not signed in"), "{error}");
}

#[tokio::test]
async fn leaving_the_demo_ends_an_agent_at_work() {
    // The agent has the site's path on its command line.
    let site = with_claude(r#"exec sh -c "sleep 600; : $0 works""#);
    let is_at_work = || {
        let all = Command::new("ps")
            .args(["-Aww", "-o", "args="])
            .output()
            .unwrap();
        let mark = format!("{} works", site.path("bin/claude").display());
        String::from_utf8_lossy(&all.stdout).contains(&mark)
    };
    let demo = site.spawn(WITH_CLAUDE);
    wait_until("the agent", async || is_at_work()).await;
    demo.terminate().await.success();
    wait_until("the agent's end", async || !is_at_work()).await;
}
