//! Each CLI's own conversation, as a case keeps it.

use std::fs;

use super::*;
use crate::{
    pull_requests::{self, Forge},
    triggers::results,
};

pub(super) async fn remembers_a_turn_after_a_restart(cli: Cli) {
    let model = Model::start().await;
    let rest = format!("{TOOLS}\ncase = 'data.shop'");
    let mut rouse = furnish(site(&cli.keys(&model.url, "a-key"), &rest))
        .up()
        .await;
    model.follow(json!({ "calls": [cli.call_rouse()] }));
    publish(&rouse, json!({ "shop": "acme", "wish": "a blue mug" })).await;
    let case = results(&rouse, 1).await[0]["caseId"].take();
    let case = case.as_str().unwrap();
    let has_delivered = async || {
        rouse
            .run(["delivery", "list", "--json"])
            .await
            .success()
            .is_empty()
    };
    wait_until("the delivery to be on record", has_delivered).await;
    rouse.restart().await;

    // Gives the last request that the model gets for this reply.
    let reply = async |words: &str, index: usize| {
        rouse.run(["case", "reply", case, words]).await.success();
        assert_says(
            &results(&rouse, index + 1).await[index],
            "output",
            "The mock saw",
        );
        let requests = model.process.stdout();
        requests
            .lines()
            .rfind(|it| it.contains(words))
            .unwrap()
            .to_owned()
    };
    let request = reply("Which colour was it?", 1).await;
    assert!(
        request.contains("a blue mug") && request.contains("The mock saw"),
        "{request}"
    );
    assert!(!request.contains("conversation is gone"), "{request}");
    assert_kept_in(&rouse, &model, &[]);

    fs::remove_dir_all(rouse.path(format!("data/cases/{case}/home"))).unwrap();
    let request = reply("And which size?", 2).await;
    assert!(
        request.contains("a blue mug") && request.contains("conversation is gone"),
        "{request}"
    );

    let shown = rouse.run(["case", "show", case, "--json"]).await.success();
    let runs = serde_json::from_str::<Value>(&shown).unwrap()["runs"].take();
    let marks = json!([runs[1]["fromRecord"], runs[2]["fromRecord"]]);
    assert_eq!(marks, json!([false, true]));
    if cli == Claude {
        // Each request costs the same. The first run makes two, and the second only one.
        let cost = |index: usize| runs[index]["cost"].as_f64().unwrap();
        assert!((cost(0) - 2.0 * cost(1)).abs() < 1e-5, "{runs}");
    }
}

/// The walk-through "From a ticket to a pull request", with its own `allow`.
pub(super) async fn answers_a_review_of_its_pull_request(cli: Cli) {
    let (model, forge) = (Model::start().await, Forge::github().await.unwrap());
    let keys = cli.keys(&model.url, "a-key");
    let _rouse = pull_requests::up(pull_requests::site_with(&forge, &forge.origin, &keys)).await;
    // Gemini CLI starts beside the clone, and its prompt says so.
    let start = if cli == Gemini { "cd ../work && " } else { "" };
    let shell = |command: &str| cli.shell(&format!("{start}{command}"));
    model.follow(json!({ "calls": [shell("echo 1 > sum.txt")] }));
    let (number, branch) = pull_requests::pull_request(&forge, forge.ticket().await).await;
    assert_eq!(forge.file(&branch, "sum.txt"), "1");

    // The mock skips the first call only if it finds that call's result in the conversation.
    let second = shell("echo two >> sum.txt && git commit -qam 'Spell it out'");
    model.follow(json!({ "calls": [shell("rm sum.txt"), second] }));
    forge.review(number, "Spell it out.").await;
    pull_requests::answers(&forge, number, 1).await;
    assert_eq!(forge.file(&branch, "sum.txt"), "1\ntwo");
    // The CLI has added no file of its own.
    let history = forge.git(&["log", "--format=%s", "--name-only", "origin/main..HEAD"]);
    assert_eq!(history, "Spell it out\n\nsum.txt\nFound a bug\n\nsum.txt");
    assert!(!model.process.stdout().contains(&forge.token));
}
