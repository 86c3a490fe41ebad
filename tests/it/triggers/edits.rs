//! `rouse trigger edit`, and the same from the console.

use super::*;
use crate::console::Owner;

const ADD: &str = r#"add mine --event order.paid --args {"shop":"acme"} --deliver results --where eventId!="x" --set batch.key=data.shop --set batch.quiet=1h"#;

async fn terms(site: &Site) -> Value {
    shown(site, "mine").await["terms"].take()
}

#[tokio::test]
async fn an_edit_changes_only_what_it_names_and_keeps_the_inbox_and_the_cursor() {
    let rouse = site(ECHO, "arguments.shop = 'nobody'").up().await;
    trigger(&rouse, ADD).await.success();
    publish(&rouse, &["in-inbox"]).await;
    wait_until("an event to wait", async || {
        shown(&rouse, "mine").await["accepted"] == 1
    })
    .await;
    trigger(&rouse, "pause mine").await.success();
    publish(&rouse, &["in-log"]).await;

    let (mut expected, words) = (
        terms(&rouse).await,
        "edit mine --instructions Thanks. --set batch.max_events=2 --unset where",
    );
    let difference = trigger(&rouse, &format!("{words} --dry-run"))
        .await
        .success();
    assert!(
        difference.contains("Thanks.") && difference.contains("Summarize this event"),
        "{difference}"
    );
    assert!(!difference.contains("deliver"));
    assert_eq!(terms(&rouse).await, expected);

    let edited = trigger(&rouse, words).await;
    assert!(edited.stderr.contains("still off"), "{edited:?}");
    assert_eq!(edited.success(), difference);
    expected["instructions"] = "Thanks.".into();
    expected["batch"]["max_events"] = 2.into();
    expected.as_object_mut().unwrap().remove("where");
    assert_eq!(terms(&rouse).await, expected);

    trigger(&rouse, "resume mine").await.success();
    let result = results(&rouse, 1).await.remove(0);
    assert_eq!(result["eventIds"], json!(["in-inbox", "in-log"]));
    assert!(result["output"].as_str().unwrap().starts_with("Thanks."));
}

#[tokio::test]
async fn a_default_that_follows_another_key_still_does_and_a_wrong_edit_changes_nothing() {
    let site = site(ECHO, "");
    trigger(&site, ADD).await.success();
    trigger(&site, "edit mine --set batch.quiet=3h --args {}")
        .await
        .success();
    let before = terms(&site).await;
    assert_eq!(
        json!([
            before["batch"]["max_wait"],
            before["batch"]["key"],
            before["arguments"]
        ]),
        json!(["6h", "data.shop", {}])
    );
    for (words, expected) in [
        ("edit mine", "name a term"),
        ("edit mine --unset wher", "sets no `wher`"),
        ("edit mine --unset batch.ky", "sets no `batch.ky`"),
        ("edit mine --unset event", "`event`"),
        ("edit mine --agent nobody", "no agent \"nobody\""),
        ("edit mine --set arguments.shoe=x", "shoe"),
        ("edit mine --set batch.at=@daily", "remove `quiet`"),
    ] {
        let refusal = trigger(&site, words).await.failure(2);
        assert!(refusal.contains(expected), "{words}: {refusal}");
    }
    trigger(&site, "edit nobody --agent none").await.failure(1);
    assert_eq!(terms(&site).await, before);
    trigger(&site, "edit mine --set batch.at=@daily --unset batch.quiet")
        .await
        .success();
    assert_eq!(terms(&site).await["batch"]["at"], "@daily");
}

#[tokio::test]
async fn the_lines_for_a_trigger_in_the_file_give_exactly_those_terms() {
    let site = site(ECHO, "where = 'true'");
    let (text, arguments) = ("Say \"hi\",\nthen ${NAME}.", r#"{"shop":["a.b","${X}",7]}"#);
    let words = [
        "trigger",
        "edit",
        "orders",
        "--instructions",
        text,
        "--args",
        arguments,
        "--unset",
        "where",
    ];
    let refused = site.run(words).await;
    assert_eq!(refused.code, 1);
    let (_, lines) = refused.stdout.split_once("[triggers.orders]\n").unwrap();
    assert!(
        lines.contains("# Remove `where`.") && !lines.contains("agent"),
        "{lines}"
    );
    assert_eq!(shown(&site, "orders").await["terms"]["where"], "true");

    edit(&site, "where = 'true'", lines);
    let terms = shown(&site, "orders").await["terms"].take();
    assert_eq!(terms["instructions"], text);
    assert_eq!(terms["arguments"].to_string(), arguments);
}

#[tokio::test]
async fn the_console_applies_only_the_difference_that_it_showed() {
    let rouse = site(ECHO, "").up().await;
    trigger(&rouse, ADD).await.success();
    let owner = Owner::sign_in(&rouse).await;
    let post = async |name: &str, digest: &Value| {
        let edit = json!({ "terms": { "max_runs": "5/h" }, "digest": digest });
        owner
            .post(&format!("/api/triggers/{name}/edit"), edit)
            .await
    };
    let digest = async |name| post(name, &Value::Null).await.json()["digest"].take();
    let outdated = digest("mine").await;
    trigger(&rouse, "edit mine --set max_runs=9/h")
        .await
        .success();
    assert_eq!(post("mine", &outdated).await.status, 409);
    assert_eq!(terms(&rouse).await["max_runs"], "9/h");
    assert_eq!(post("mine", &digest("mine").await).await.status, 200);
    assert_eq!(terms(&rouse).await["max_runs"], "5/h");
    assert_eq!(post("orders", &digest("orders").await).await.status, 409);
}

#[tokio::test]
async fn a_chain_that_is_turned_to_the_log_gets_no_event_from_before_the_edit() {
    let rouse = site(ECHO, "arguments.shop = 'nobody'").up().await;
    let add =
        r#"add mine --event rouse.run.finished --args {"trigger":"orders"} --deliver results"#;
    trigger(&rouse, &format!("{add} --set max_concurrent=1"))
        .await
        .success();
    publish(&rouse, &["old"]).await;
    trigger(&rouse, "edit mine --event order.paid --args {}")
        .await
        .success();
    publish(&rouse, &["new"]).await;
    assert_results(&rouse, &["new"]).await;
}

#[tokio::test]
async fn only_the_help_of_add_names_the_defaults_of_the_terms() {
    let site = site(ECHO, "");
    for (command, has_default) in [("add", true), ("edit", false)] {
        let help = trigger(&site, &format!("{command} --help")).await.success();
        assert!(help.contains("--deliver"), "{help}");
        assert_eq!(help.contains("log]"), has_default, "{help}");
    }
}
