//! A mock of Telegram's Bot API, and the people who react to each of Rouse's messages.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use axum::{
    Json,
    extract::{Path, State},
};
use http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{
    Shared, Step,
    history::{ANSWER, Kind, REFUND, Verdict, numbers_after, words_after},
};

pub(super) const OWNER: i64 = 7;
const STRANGER: i64 = 8;
const BOT: i64 = 42;

/// The places of a request's buttons.
const APPROVE: usize = 0;
const DENY: usize = 1;

/// One bot's chat with the owner.
#[derive(Default)]
pub(super) struct Chat(watch::Sender<Contents>);

#[derive(Default)]
struct Contents {
    /// Everybody's messages. The id of each is its index.
    messages: Vec<Value>,
    /// The updates that no `offset` has confirmed.
    updates: Vec<Value>,
    last_update: u64,
    /// How many polls have begun. Each ends the one before it.
    polls: u64,
}

impl Contents {
    fn add(&mut self, sender: i64, text: &str, parent: Option<usize>) -> Value {
        let mut message = json!({
            "message_id": self.messages.len(),
            "from": { "id": sender },
            "chat": { "id": OWNER, "type": "private" },
            "text": text,
        });
        if let Some(parent) = parent {
            let sender = &self.messages[parent]["from"];
            message["reply_to_message"] = json!({ "message_id": parent, "from": sender });
        }
        self.messages.push(message.clone());
        message
    }

    fn update(&mut self, kind: &str, content: Value) {
        self.last_update += 1;
        let update = json!({ "update_id": self.last_update, kind: content });
        self.updates.push(update);
    }

    fn press(&mut self, person: i64, message: &Value, button: &Value) {
        let (id, data) = (self.last_update.to_string(), &button["callback_data"]);
        let query = json!({ "id": id, "from": { "id": person }, "message": message, "data": data });
        self.update("callback_query", query);
    }
}

impl Chat {
    fn change<T: Default>(&self, change: impl FnOnce(&mut Contents) -> T) -> T {
        let mut outcome = T::default();
        self.0.send_modify(|contents| outcome = change(contents));
        outcome
    }

    /// `None` if another poll has begun.
    async fn poll(&self, offset: Option<u64>) -> Option<Vec<Value>> {
        let own = self.change(|it| {
            it.updates
                .retain(|update| update["update_id"].as_u64() >= offset);
            it.polls += 1;
            it.polls
        });
        let mut changes = self.0.subscribe();
        let ready = changes.wait_for(|it| it.polls != own || !it.updates.is_empty());
        let contents = ready.await.ok()?;
        (contents.polls == own).then(|| contents.updates.clone())
    }

    pub(super) fn transcript(&self) -> String {
        String::from_iter(self.0.borrow().messages.iter().map(|it| format!("{it}\n"))) + "\n"
    }
}

pub(super) async fn serve(
    State(shared): State<Arc<Shared>>,
    Path((tenant, _bot, method)): Path<(usize, String, String)>,
    Json(body): Json<Value>,
) -> Result<Json<Value>, (StatusCode, Json<Value>)> {
    let chat = &shared.chats[tenant];
    let result = match &*method {
        "getMe" => json!({ "id": BOT, "username": "our_bot" }),
        "getUpdates" => {
            let wait = std::time::Duration::from_secs(body["timeout"].as_u64().unwrap_or_default());
            let updates = tokio::time::timeout(wait, chat.poll(body["offset"].as_u64())).await;
            let Some(updates) = updates.unwrap_or(Some(Vec::new())) else {
                let description = "Conflict: terminated by other getUpdates request";
                let error = json!({ "ok": false, "error_code": 409, "description": description });
                return Err((StatusCode::CONFLICT, Json(error)));
            };
            shared.reach(Step::Press).await;
            updates.into()
        }
        "sendMessage" => {
            let parent = body["reply_parameters"]["message_id"].as_u64();
            let text = body["text"].as_str().unwrap_or_default();
            let message = chat.change(|it| it.add(BOT, text, parent.map(|id| id as usize)));
            read(
                &shared,
                tenant,
                &message,
                &body["reply_markup"]["inline_keyboard"][0],
            );
            shared.reach(Step::Message).await;
            message
        }
        _ => true.into(),
    };
    Ok(Json(json!({ "ok": true, "result": result })))
}

/// Records what a message of Rouse's says, and has the people react.
fn read(shared: &Arc<Shared>, tenant: usize, message: &Value, buttons: &Value) {
    let text = message["text"].as_str().unwrap_or_default();
    let (mut history, request) = (shared.history.lock(), words_after("req_", text).next());
    let held = words_after("rouse run retry run_", text).map(|id| format!("run_{id}"));
    shared.held_runs.lock().extend(held);
    if text.contains("may or may not have taken effect") {
        history.in_doubt.extend(request.map(String::from));
    }
    if let Some(note) = numbers_after(REFUND, text)
        .next()
        .filter(|_| buttons.is_array())
    {
        history.notes[note]
            .requests
            .extend(request.map(String::from));
        let (shared, message, buttons) = (Arc::clone(shared), message.clone(), buttons.clone());
        tokio::spawn(decide(shared, tenant, note, message, buttons));
    }

    let Some(answer) = numbers_after(ANSWER, text).next() else {
        return;
    };
    history.answers[answer]
        .delivered
        .get_or_insert_with(Instant::now);
    // Rouse may not have recorded this message yet, but it has recorded the one that this replies to.
    let parent = message["reply_to_message"]["message_id"].as_u64();
    let Some((ticket, parent)) = history.answers[answer].ticket.zip(parent) else {
        return;
    };
    let has_reply =
        (history.notes.iter()).any(|it| it.ticket == ticket && it.kind == Kind::OwnersReply);
    if has_reply || shared.is_finishing.load(Relaxed) || shared.rng.lock().bool() {
        return;
    }
    for (person, kind) in [(STRANGER, Kind::StrangersReply), (OWNER, Kind::OwnersReply)] {
        let note = history.add_note(ticket, kind);
        shared.chats[tenant].change(|it| {
            let reply = it.add(person, &note, Some(parent as usize));
            it.update("message", reply);
        });
    }
}

/// The stranger presses first, against the owner's wish. The owner presses twice, so only the first
/// press may count.
async fn decide(shared: Arc<Shared>, tenant: usize, note: usize, message: Value, buttons: Value) {
    let kind = shared.history.lock().notes[note].kind;
    let (owners, strangers) = match kind {
        Kind::Wish(Verdict::Approve) => (Some(APPROVE), DENY),
        Kind::Wish(Verdict::Deny) => (Some(DENY), APPROVE),
        _ => (None, APPROVE),
    };
    let chat = &shared.chats[tenant];
    chat.change(|it| it.press(STRANGER, &message, &buttons[strangers]));
    let Some(first) = owners else {
        return;
    };
    // The run sometimes still waits, and sometimes has ended.
    shared.pause(0..1500).await;
    let second = shared.rng.lock().usize(APPROVE..=DENY);
    shared.history.lock().notes[note]
        .decided
        .get_or_insert_with(Instant::now);
    chat.change(|it| {
        it.press(OWNER, &message, &buttons[first]);
        it.press(OWNER, &message, &buttons[second]);
    });
}
