//! Checkouts and pull requests, against a real Gitea and the mock of GitHub.

mod checkout;
mod crashes;
mod following;
mod forge;
mod pushes;
mod walkthrough;

use std::fs;

use serde_json::{Value, json};

pub(crate) use self::forge::Forge;
use crate::{
    harness::*,
    triggers::{edit, listed, notices, results},
};

/// The configuration of the walk-through.
fn documented() -> String {
    let page = fs::read_to_string(repository("docs/guides/walkthrough-pull-request.md")).unwrap();
    let (_, rest) = page.split_once("```toml\n").unwrap();
    rest.split_once("```").unwrap().0.into()
}

/// The walk-through's site for a forge at `origin`. `agent` replaces its preset and its key. Results
/// and notices also go to `results.jsonl`.
pub(crate) fn site_with(forge: &Forge, origin: &str, agent: &str) -> Site {
    let results = "\n[destinations.results]\nkind = 'file'\npath = 'results.jsonl'\n";
    let site = Site::new(&(results.to_owned() + &documented()));
    edit(&site, r#"kind  = "github""#, &forge.source_keys(origin));
    edit(&site, r#"preset     = "claude""#, agent);
    edit(&site, "env        =", "# env =");
    edit(
        &site,
        r#"deliver      = "pr""#,
        "deliver = ['pr', 'results']\nretry = []",
    );
    site.write(".env", format!("GITHUB_TOKEN={}", forge.token));
    site
}

/// The same with a script as its agent.
fn site_at(forge: &Forge, origin: &str) -> Site {
    let script = "command = ['sh', 'agent.sh']\nsandbox.write = ['.']";
    let site = site_with(forge, origin, script);
    edit(&site, "allow      =", "# allow =");
    site
}

fn site(forge: &Forge) -> Site {
    site_at(forge, &forge.origin)
}

/// Sets what the agent does from now on. `$site` is the site's folder, and `$prompt` the prompt.
fn agent(site: &Site, script: &str) {
    let start =
        "set -e\nsite=$(dirname \"$0\")\nprompt=$(cat)\nprintf %s \"$prompt\" > $site/prompt";
    site.write("agent.sh", format!("{start}\n{script}"));
}

/// Starts Rouse, and waits until its source has learned what is old.
pub(crate) async fn up(site: Site) -> Rouse {
    let rouse = site.up().await;
    let passes = async || {
        rouse
            .counter("rouse_source_passes_total", &[("reason", "ok")])
            .await
    };
    let feeds = if rouse.read("rouse.toml").contains("'gitea'") {
        1
    } else {
        6
    };
    wait_until("the first passes", async || passes().await > feeds).await;
    rouse
}

/// Waits for the pull request of a ticket, and returns its number and its branch.
pub(crate) async fn pull_request(forge: &Forge, ticket: u64) -> (u64, String) {
    wait_for("a pull request", async || {
        find_pull_request(forge, ticket).await
    })
    .await
}

async fn find_pull_request(forge: &Forge, ticket: u64) -> Option<(u64, String)> {
    forge.pulls().await.iter().find_map(|pull| {
        let branch = pull["head"]["ref"].as_str()?;
        let is_of_ticket = branch.starts_with(&format!("rouse/{ticket}-"));
        is_of_ticket.then(|| (pull["number"].as_u64().unwrap(), branch.into()))
    })
}

/// Waits until Rouse has written `count` comments, and returns their first lines.
pub(crate) async fn answers(forge: &Forge, number: u64, count: usize) -> Vec<String> {
    let enough = async || Some(forge.answers(number).await).filter(|all| all.len() >= count);
    wait_for(&format!("{count} comments"), enough).await
}

async fn json_lines(site: &Site, words: &str) -> Vec<Value> {
    let printed = site.run(words.split(' ').chain(["--json"])).await.success();
    printed.lines().map(|line| line.parse().unwrap()).collect()
}

async fn has_closed_case(site: &Site) -> bool {
    let cases = json_lines(site, "case list").await;
    cases.iter().any(|case| case["state"] == "closed")
}

/// Waits for a delivery to be refused with `cause` in its error, and returns its id.
async fn refusal(site: &Site, cause: &str) -> String {
    let found = async || {
        let mut all = json_lines(site, "delivery list").await.into_iter();
        let is_it =
            |it: &Value| it["state"] == "refused" && it["error"].to_string().contains(cause);
        Some(all.find(is_it)?["id"].as_str()?.to_owned())
    };
    wait_for(&format!("a refusal with {cause:?}"), found).await
}

/// Waits for an event to be left out with `cause` in its reason.
async fn filtered(site: &Site, cause: &str, count: usize) {
    let is_it = |it: &&Value| it["fate"] == "filtered" && it["reason"].to_string().contains(cause);
    let enough = async || listed(site, "events").await.iter().filter(is_it).count() >= count;
    wait_until(&format!("{count} events left out with {cause:?}"), enough).await;
}

/// An agent for the walk-through's history. It can make each fix only if it is told the details.
const FIXER: &str = r#"
case "$prompt" in
    *"Spell it out"*) echo two > sum.txt; git commit -qam "Spell it out"; echo "Spelled out." ;;
    *"expected 2"*) test "$(cat sum.txt)" != 0; echo 2 > sum.txt; echo "Fixed the test." ;;
    *) echo 1 > sum.txt; echo "Corrected the sum, @grace." ;;
esac"#;

/// Asserts what the walk-through's history leaves on the forge.
async fn assert_history(forge: &Forge, ticket: u64, number: u64, branch: &str) {
    assert_eq!(forge.branches(), [branch]);
    let [pull] = forge.pulls().await.try_into().unwrap();
    let text =
        format!("Corrected the sum, @\u{200b}grace.\n\nCloses #{ticket}.\n\n<!-- rouse run_");
    assert!(pull["body"].as_str().unwrap().starts_with(&text), "{pull}");
    assert_eq!(
        forge.answers(number).await,
        ["Fixed the test.", "Spelled out."]
    );
    assert_eq!(forge.answers(ticket).await, [""; 0]);
    assert_eq!(forge.file(branch, "sum.txt"), "two");
    let subjects = forge.git(&["log", "--format=%s"]);
    assert_eq!(
        subjects,
        "Spell it out\nFixed the test.\nFound a bug\nA person's commit"
    );
}
