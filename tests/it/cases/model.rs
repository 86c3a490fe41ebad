//! A `url` agent: its tools, and the messages that Rouse keeps for it.

use std::sync::Arc;

use axum::{Json, Router};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::*;

/// A mock of OpenAI's Chat Completions.
///
/// If what is new in a prompt has the field `note`, it calls `add_note` with that text, and for the
/// notes `hang` and `loop` it calls those. Otherwise it answers with the last message.
pub(super) struct Model {
    /// The keys of an agent that uses it.
    pub(super) keys: String,
    requests: Arc<Mutex<Vec<Value>>>,
}

impl Model {
    pub(super) async fn start() -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&requests);
        let complete = async move |Json(request): Json<Value>| {
            let choice = choose(request["messages"].as_array().unwrap());
            seen.lock().push(request);
            Json(json!({ "choices": [choice] }))
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let keys = format!(
            "url = 'http://{}'\nmodel = 'm'",
            listener.local_addr().unwrap()
        );
        tokio::spawn(axum::serve(listener, Router::new().fallback(complete)).into_future());
        Self { keys, requests }
    }

    fn last_request(&self) -> Value {
        self.requests.lock().last().unwrap().clone()
    }
}

fn choose(messages: &[Value]) -> Value {
    let prompt = messages.iter().rfind(|it| it["role"] == "user").unwrap();
    let new = text(&prompt["content"]).rsplit("the whole record").next();
    let note = new.and_then(|new| new.split_once(r#""note": ""#)?.1.split('"').next());
    let last = messages.last().unwrap();
    let (name, arguments) = match (note, text(&last["role"])) {
        (Some("loop"), _) => ("notes_get_weather", json!({ "region": "Oslo" })),
        (Some("hang"), "user") => ("notes_hang", json!({})),
        (Some(note), "user") => ("notes_add_note", json!({ "text": note })),
        _ => {
            let content = format!("Saw: {}", text(&last["content"]));
            return json!({ "message": { "content": content }, "finish_reason": "stop" });
        }
    };
    let function = json!({ "name": name, "arguments": arguments.to_string() });
    let call = json!({ "id": format!("call_{}", messages.len()), "type": "function", "function": function });
    let message = json!({ "role": "assistant", "content": null, "tool_calls": [call] });
    json!({ "message": message, "finish_reason": "tool_calls" })
}

#[tokio::test]
async fn a_url_agent_calls_the_triggers_tools_and_keeps_its_messages_through_a_restart() {
    let Some(peers) = peers() else { return };
    let (model, notes) = (Model::start().await, notes_server(&peers));
    let rest = format!("{BY_TICKET}\ntools = ['notes/add_note']\n{notes}");
    let mut rouse = site(&model.keys, &rest).up().await;
    publish(&rouse, "a", json!({ "ticket": 1, "note": "milk" })).await;
    let first = result(&rouse, 0).await;
    assert_eq!(first["output"], "Saw: noted");
    assert_eq!(rouse.read("notes.txt"), "milk\n");
    let offered = &model.last_request()["tools"];
    assert_eq!(offered.as_array().unwrap().len(), 1);
    assert_eq!(
        offered[0]["function"]["parameters"]["required"],
        json!(["text"])
    );

    rouse.restart().await;
    reply(&rouse, &first["caseId"], "What did you note?").await;
    let answered = async || results(&rouse, 1).await.pop().filter(|it| *it != first);
    assert_answers(
        &wait_for("the answer", answered).await,
        &["> What did you note?"],
    );
    let messages = model.last_request()["messages"].take();
    let roles = Vec::from_iter(
        messages
            .as_array()
            .unwrap()
            .iter()
            .map(|it| text(&it["role"])),
    );
    assert_eq!(roles, ["user", "assistant", "tool", "assistant", "user"]);
    assert_eq!(
        messages[2]["tool_call_id"],
        messages[1]["tool_calls"][0]["id"]
    );

    publish(&rouse, "b", json!({ "ticket": 2 })).await;
    let is_alone = async || model.last_request()["messages"].get(1).is_none();
    wait_until("a conversation of its own", is_alone).await;
}

#[tokio::test]
async fn a_url_agent_gets_no_other_tool_and_is_stopped_at_max_turns() {
    let Some(peers) = peers() else { return };
    let (model, notes) = (Model::start().await, notes_server(&peers));
    let (keys, rest) = (
        format!("{}\nmax_turns = 3", model.keys),
        format!("tools = ['notes/get_weather']\n{notes}"),
    );
    let rouse = site(&keys, &rest).up().await;
    publish(&rouse, "a", json!({ "note": "loop" })).await;
    let error = result(&rouse, 0).await["error"].take();
    assert_has(text(&error), &["after 3 turns", "max_turns"]);
    assert_eq!(model.requests.lock().len(), 3);

    publish(&rouse, "b", json!({ "note": "milk" })).await;
    assert_answers(&result(&rouse, 1).await, &["Saw: Error"]);
    assert_eq!(rouse.read("notes.txt"), "");
}
