use rouse_store::{Result, Tx};
use serde_json::{Value, json};

use super::*;
use crate::{
    db::scratch_store,
    limits::Limits,
    trigger_edits,
    triggers::{Origin, State, Trigger, registry},
};

const HOUR: i64 = 60 * 60 * 1000;

fn terms(mut terms: Value) -> Trigger {
    terms["event"] = "order.paid".into();
    terms["agent"] = "helper".into();
    serde_json::from_value(terms).unwrap()
}

fn proposal(trigger: &str, changes: Value) -> Proposal {
    Proposal {
        trigger: trigger.into(),
        asked_by: "assistant".into(),
        terms: terms(changes),
        replaces: None,
        notes: Default::default(),
        past_week: None,
        definitions: None,
    }
}

/// Runs `test` in a transaction on a new store.
async fn in_store(test: fn(&Tx<'_>) -> Result<()>) {
    let folder = tempfile::tempdir().unwrap();
    let store = scratch_store(folder.path().join("test.db")).await.unwrap();
    store.write(test).await.unwrap();
}

fn ask_at(tx: &Tx<'_>, now: i64, proposal: Proposal) -> ApprovalRequest {
    match ask(tx, now, proposal, &Limits::default()).unwrap() {
        Asked::New(request) | Asked::Again(request) => request,
        Asked::TooMany => panic!("too many"),
    }
}

/// The state that an answer leaves, or as an error the state that it found.
fn answer(tx: &Tx<'_>, now: i64, id: &str, answer: Answer) -> Result<ApprovalState, ApprovalState> {
    match decide(tx, now, id, answer, None, None).unwrap() {
        Ok(request) => Ok(request.state),
        Err(DecideError::Settled(request)) => Err(request.state),
        Err(error) => panic!("{error}"),
    }
}

#[tokio::test]
async fn a_request_expires_after_an_hour_and_a_clock_set_back_does_not_revive_it() {
    in_store(|tx| {
        let [early, late] = ["early", "late"].map(|name| ask_at(tx, 0, proposal(name, json!({}))));
        assert_eq!(
            answer(tx, HOUR - 1, &early.id, Answer::Yes),
            Ok(ApprovalState::Approved)
        );
        for now in [HOUR, 1] {
            assert_eq!(
                answer(tx, now, &late.id, Answer::Yes),
                Err(ApprovalState::Lapsed)
            );
        }
        let names = registry::list(tx)?.into_iter().map(|entry| entry.name);
        assert_eq!(Vec::from_iter(names), ["early"]);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_denial_or_a_failure_is_final_and_creates_no_trigger() {
    in_store(|tx| {
        for (first, state) in [
            (Answer::No(None), ApprovalState::Denied),
            (Answer::Failed("gone".into()), ApprovalState::Failed),
        ] {
            let request = ask_at(tx, 0, proposal("t", json!({})));
            assert_eq!(answer(tx, 1, &request.id, first), Ok(state));
            assert_eq!(answer(tx, 2, &request.id, Answer::Yes), Err(state));
        }
        assert!(registry::list(tx)?.is_empty());
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn new_terms_replace_a_request_and_the_same_terms_do_not_extend_it() {
    in_store(|tx| {
        let first = ask_at(tx, 0, proposal("t", json!({})));
        let same = ask_at(tx, 5, proposal("t", json!({})));
        assert_eq!((&same.id, same.lapses_at), (&first.id, first.lapses_at));

        let other = ask_at(tx, 6, proposal("t", json!({"max_runs": "9/s"})));
        assert_eq!(
            answer(tx, 7, &first.id, Answer::Yes),
            Err(ApprovalState::Withdrawn)
        );
        assert_eq!(
            answer(tx, 7, &other.id, Answer::Yes),
            Ok(ApprovalState::Approved)
        );
        assert_eq!(registry::get(tx, "t")?.unwrap().terms, other.proposal.terms);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn an_approval_fails_if_the_trigger_has_changed_since_the_request() {
    in_store(|tx| {
        let old = terms(json!({}));
        for name in ["paused", "removed", "taken"] {
            trigger_edits::put(tx, name, &old, Origin::Request, None)?.unwrap();
            let mut change = proposal(name, json!({"instructions": "new"}));
            change.replaces = Some(old.clone());
            let request = ask_at(tx, 0, change);
            match name {
                "paused" => registry::pause(tx, name, "by the owner")?.unwrap(),
                "removed" => trigger_edits::remove(tx, name)?.unwrap(),
                _ => drop(trigger_edits::put(tx, name, &old, Origin::Command, None)?),
            }
            assert_eq!(
                answer(tx, 1, &request.id, Answer::Yes),
                Ok(ApprovalState::Failed)
            );
        }
        let left = registry::list(tx)?
            .into_iter()
            .map(|entry| (entry.state, entry.terms));
        assert_eq!(
            Vec::from_iter(left),
            [(State::Paused, old.clone()), (State::On, old)]
        );
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn waiting_and_settled_requests_are_bounded() {
    in_store(|tx| {
        let limits = Limits {
            pending_approvals: 1,
            ..Limits::default()
        };
        for n in 0..300 {
            let again = proposal("t", json!({"instructions": n.to_string()}));
            assert!(!matches!(ask(tx, n, again, &limits)?, Asked::TooMany));
        }
        let second = || proposal("u", json!({}));
        assert!(matches!(ask(tx, 300, second(), &limits)?, Asked::TooMany));
        assert_eq!(queries::all(tx, 300)?.len(), 101);
        assert!(matches!(
            ask(tx, 2 * HOUR, second(), &limits)?,
            Asked::New(_)
        ));
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn the_agreement_hides_nothing_and_cannot_be_forged() {
    in_store(|tx| {
        let instructions =
            "Résumé, नमस्ते, 你好.\n  deliver          log\r\u{1b}[2J\u{e0041}\u{fe01}";
        let long = "x".repeat(5000);
        let arguments = json!({"shop": format!("{long}\u{202e}\u{200b}\n")});
        let mut change = proposal(
            "t",
            json!({"instructions": instructions, "arguments": arguments}),
        );
        change.replaces = Some(terms(json!({"max_runs": "1/d", "deliver_chat_id": "-42"})));
        change.notes.insert("agent".into(), "has a shell".into());
        let keys = json!(change.terms);

        let text = ask_at(tx, 0, change).agreement();
        for expected in [
            "    | Résumé, नमस्ते, 你好.\n",
            "\n    |   deliver          log\\r\\u{1b}[2J\\u{e0041}\\u{fe01}\n",
            &format!("{long}\\u{{202e}}\\u{{200b}}\\n\"}}\n"),
            "helper  (has a shell)\n",
            "max_runs         60/h\n    until now      1/d\n",
            "deliver_chat_id  none\n    until now      -42\n",
            "instructions until now\n    | Summarize",
        ] {
            assert!(text.contains(expected), "no {expected:?} in {text}");
        }
        for key in keys.as_object().unwrap().keys() {
            assert!(text.contains(&format!("\n  {key}")), "no {key} in {text}");
        }
        Ok(())
    })
    .await;
}
