//! The list of requests that no longer wait.

use super::*;
use crate::console::Owner;

#[tokio::test]
async fn decided_requests_are_listed_newest_first_with_how_each_ended() {
    let rouse = Rouse::start(&config("", "")).await;
    let agent = Agent::of(&rouse).await;
    let ask = async |shop: &str| {
        agent
            .ask(orders(json!({ "arguments": { "shop": shop } })))
            .await
    };
    let (approved, denied, waiting) = (ask("a").await, ask("b").await, ask("c").await);
    rouse.run(["approve", &approved, "--yes"]).await.success();
    rouse
        .run(["approve", &denied, "--deny", "--reason", "Too many."])
        .await
        .success();

    let all = listed(&rouse, &["approve", "--decided"]).await;
    let outcomes = Vec::from_iter(all.iter().map(|it| [&it["id"], &it["state"]]));
    assert_eq!(
        json!(outcomes),
        json!([[denied, "denied"], [approved, "approved"]])
    );
    assert_eq!(
        Owner::sign_in(&rouse)
            .await
            .get("/api/decided")
            .await
            .json(),
        json!(all)
    );
    let table = rouse.run(["approve", "--decided"]).await.success();
    assert_has(
        &table,
        &[
            "Too many.",
            "with `rouse approve`",
            "assistant asks for the trigger",
        ],
    );
    assert!(!table.contains(&waiting));
}
