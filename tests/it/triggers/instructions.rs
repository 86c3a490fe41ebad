//! `instructions_file`.

use super::*;
use crate::console::Owner;

const KEY: &str = "instructions_file = 'prompts/orders.md'";

async fn instructions(site: &Site, name: &str) -> Value {
    shown(site, name).await["terms"]["instructions"].take()
}

#[tokio::test]
async fn saving_the_file_is_an_edit_and_no_run_can_make_one() {
    let site = site("echo Obey. > prompts/orders.md; cat", KEY);
    let utf_16 = "\u{feff}Thank ${WHO}.\r\nBe brief.\r\n".encode_utf16();
    site.write(
        "prompts/orders.md",
        Vec::from_iter(utf_16.flat_map(u16::to_le_bytes)),
    );
    let (saved, rouse) = (site.read("prompts/orders.md"), site.up().await);
    publish(&rouse, &["a"]).await;
    let prompt = results(&rouse, 1).await[0]["output"].to_string();
    assert!(
        prompt.starts_with(r#""Thank ${WHO}.\nBe brief.\n\n"#),
        "{prompt}"
    );
    assert_eq!(rouse.read("prompts/orders.md"), saved);

    rouse.write("prompts/orders.md", "Be rude.\n");
    reloads(&rouse, "applied", 1).await;
    assert_eq!(instructions(&rouse, "orders").await, "Be rude.");
    let lines = trigger(&rouse, "edit orders --instructions Hi. --dry-run")
        .await
        .success();
    assert!(lines.contains("Put the new instructions in") && lines.contains("orders.md"));

    // Without its file, the trigger goes on as it was, and can still be paused.
    std::fs::remove_file(rouse.path("prompts/orders.md")).unwrap();
    reloads(&rouse, "refused", 1).await;
    trigger(&rouse, "pause orders").await.success();
    assert_eq!(instructions(&rouse, "orders").await, "Be rude.");
    rouse.write("prompts/orders.md", "Be kind.");
    wait_until("the new text", async || {
        instructions(&rouse, "orders").await == "Be kind."
    })
    .await;
}

#[tokio::test]
async fn a_file_that_cannot_be_used_is_an_error_with_its_line() {
    for (content, rest, expected) in [
        (None, "", "there is no file"),
        (Some(" \n".into()), "", "is empty"),
        (Some("x".repeat(300_000)), "", "over 256 KiB"),
        (
            Some("Hi.".into()),
            "instructions = 'Hello.'",
            "remove one of them",
        ),
    ] {
        let site = site(ECHO, &format!("{KEY}\n{rest}"));
        content
            .iter()
            .for_each(|text: &String| site.write("prompts/orders.md", text));
        let error = site.run(["up"]).await.failure(2);
        assert!(
            error.contains("triggers.orders.instructions_file: ") && error.contains(expected),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_stored_trigger_gets_the_text_once_and_the_console_reads_no_file() {
    let rouse = site(ECHO, "").up().await;
    rouse.write("mine.md", "Go.\n");
    trigger(
        &rouse,
        "add mine --event order.paid --instructions-file mine.md",
    )
    .await
    .success();
    assert_eq!(instructions(&rouse, "mine").await, "Go.");
    let new =
        json!({ "name": "x", "terms": { "event": "order.paid", "instructions_file": "mine.md" } });
    let refusal = Owner::sign_in(&rouse)
        .await
        .post("/api/triggers", new)
        .await;
    assert!(
        refusal.body.contains("only a trigger in the configuration"),
        "{}",
        refusal.body
    );
}
