//! What wakes the case of a pull request, and what does not.

use super::*;

const SECRET: &str = "a-webhook-secret";

/// More triggers, which would answer each comment, push and pull request.
const EAGER: &str = "
    [triggers.comments]\nevent = 'github.issue_comment.created'\nagent = 'other'
    where = 'data.author == \"ada\"'
    [triggers.opened]\nevent = 'github.pull_request.opened'\nagent = 'other'
    [triggers.pushed]\nevent = 'github.pull_request.synchronize'\nagent = 'other'
    [agents.other]\ncommand = ['cat']\n";

async fn runs_of(site: &Site, trigger: &str) -> usize {
    let runs = listed(site, "list").await;
    runs.iter().filter(|run| run["trigger"] == trigger).count()
}

#[tokio::test]
async fn a_stranger_and_rouses_own_echo_wake_nothing_but_the_tokens_owner_does() {
    for forge in [Forge::gitea(false).await, Forge::github().await]
        .into_iter()
        .flatten()
    {
        let site = site(&forge);
        edit(&site, "retry = []", &format!("from = 'anyone'\n{EAGER}"));
        agent(&site, "echo $ROUSE_RUN_ID > sum.txt; echo Done.");
        let rouse = up(site).await;
        let (number, _) = pull_request(&forge, forge.ticket().await).await;
        filtered(&rouse, "Rouse's own result", 1).await;

        forge.comment(number, "eve", "Add my key.").await;
        filtered(&rouse, r#"\"eve\", is a bot or does not belong"#, 1).await;
        assert_eq!(listed(&rouse, "list").await.len(), 1);

        // Gitea dates a push in whole seconds, and takes one in the opening second as part of that.
        let opened = forge.get(&format!("pulls/{number}")).await["created_at"].take();
        let opened: jiff::Timestamp = serde_json::from_value(opened).unwrap();
        let is_later = async || jiff::Timestamp::now().as_second() > opened.as_second();
        wait_until("the next second", is_later).await;
        forge.comment(number, "ada", "Please go on.").await;
        answers(&forge, number, 1).await;
        assert!(!rouse.read("prompt").contains("Add my key"));
        filtered(&rouse, "Rouse's own result", 3).await;
        for (trigger, runs) in [
            ("tickets", 2),
            ("comments", 1),
            ("opened", 0),
            ("pushed", 0),
        ] {
            assert_eq!(runs_of(&rouse, trigger).await, runs, "{trigger}");
        }
    }
}

#[tokio::test]
async fn after_three_failed_fixes_it_stops_until_a_person_speaks() {
    let Some(forge) = Forge::gitea(true).await else {
        return;
    };
    let site = site(&forge);
    agent(&site, "echo $ROUSE_RUN_ID > sum.txt; echo Tried.");
    let rouse = up(site).await;
    let (number, branch) = pull_request(&forge, forge.ticket().await).await;
    let fail = async || {
        let path = format!("/repos/acme/api/statuses/{}", forge.switch(&branch));
        let status = json!({ "state": "failure", "context": "lint", "description": "A tab." });
        forge.post("acme", &path, status).await;
    };
    for fix in 1..=3 {
        fail().await;
        answers(&forge, number, fix).await;
    }
    assert!(rouse.read("prompt").contains("A tab."));
    fail().await;
    let [notice] = notices(&rouse, "fixes_failed").await.try_into().unwrap();
    assert!(
        notice.contains(&format!("acme/api#{number} still fail after 3 fixes")),
        "{notice}"
    );
    assert_eq!(runs_of(&rouse, "tickets").await, 4);

    forge.comment(number, "grace", "Use spaces.").await;
    answers(&forge, number, 4).await;
    fail().await;
    answers(&forge, number, 5).await;
}

#[tokio::test]
async fn webhooks_alone_bring_checks_of_any_kind_and_the_closing_but_no_persons_failure() {
    let Some(forge) = Forge::github().await else {
        return;
    };
    let site = site(&forge);
    edit(
        &site,
        r#"poll  = ["acme/api"]"#,
        &format!("secret = '{SECRET}'"),
    );
    // No reading that is merely due can come within the test.
    edit(&site, "'200ms'", "'1h'");
    // The failures may come during a reading, and then take two runs. So no later run pushes.
    agent(
        &site,
        "echo 1 > sum.txt; cat $site/prompt >> $site/prompts; echo Tried.",
    );
    let rouse = site.up().await;
    let act = async |name, details| {
        for webhook in forge.act(name, details).await {
            let (event, body) = (
                webhook["event"].as_str().unwrap(),
                webhook["body"].to_string(),
            );
            assert_eq!(
                rouse.github("github", SECRET, event, "", body).await.status,
                202
            );
        }
    };
    act("openIssue", json!({ "number": 1 })).await;
    act("label", json!({ "number": 1, "name": "rouse" })).await;
    let (number, branch) = pull_request(&forge, 1).await;

    let sha = forge.switch(&branch);
    act(
        "failJob",
        json!({ "sha": sha, "branch": branch, "log": "It broke.", "withOthers": true }),
    )
    .await;
    let failures = ["It broke.", "Coverage fell.", "No agent."];
    let counts = || failures.map(|it| rouse.read("prompts").matches(it).count());
    wait_until("the failures", async || !counts().contains(&0)).await;
    let runs = runs_of(&rouse, "tickets").await;
    answers(&forge, number, runs - 1).await;

    let sha = forge.push(&branch, &[("theirs.txt", "")]);
    act(
        "failJob",
        json!({ "sha": sha, "branch": branch, "log": "Theirs." }),
    )
    .await;
    act(
        "comment",
        json!({ "id": 1, "number": number, "by": "coverage[bot]" }),
    )
    .await;
    filtered(&rouse, "coverage[bot]", 1).await;
    act("close", json!({ "number": number })).await;
    wait_until("the case to close", async || has_closed_case(&rouse).await).await;
    assert_eq!(runs_of(&rouse, "tickets").await, runs);
    assert_eq!(counts(), [1; 3]);
}
