//! A mock of Telegram's Bot API, written from its documentation.

use std::{sync::Arc, time::Duration};

use axum::{Json, extract::Path, http::StatusCode, routing::post};
use parking_lot::Mutex;

use super::*;

const BOT: i64 = 42;
const GROUP: i64 = -100;

pub(super) struct Telegram {
    origin: String,
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    /// Everybody's messages. The id of each is its index.
    messages: Vec<Value>,
    /// The updates that no `offset` has confirmed.
    updates: Vec<Value>,
    last_update: i64,
    /// How many polls have begun. Each ends the one before it.
    polls: u64,
    has_rival: bool,
    webhook: String,
}

type Answer = Result<Value, (u16, &'static str)>;

fn user(person: Person) -> Value {
    match person {
        Owner => json!({ "id": 7, "is_bot": false, "first_name": "Owner", "username": "owner" }),
        // A name proves nothing.
        Stranger => json!({ "id": 8, "is_bot": false, "first_name": "Owner" }),
    }
}

impl State {
    fn add(&mut self, from: Value, chat: i64, text: &Value, parent: Option<usize>) -> &mut Value {
        let kind = if chat > 0 { "private" } else { "supergroup" };
        let id = self.messages.len();
        let mut message = json!({ "message_id": id, "from": from, "chat": { "id": chat, "type": kind }, "text": text });
        if let Some(parent) = parent {
            assert_eq!(self.messages[parent]["chat"]["id"], chat);
            message["reply_to_message"] = self.messages[parent].clone();
        }
        self.messages.push(message);
        &mut self.messages[id]
    }

    fn update(&mut self, kind: &str, content: Value) {
        self.last_update += 1;
        self.updates
            .push(json!({ "update_id": self.last_update, kind: content }));
    }

    fn call(&mut self, method: &str, body: &Value) -> Answer {
        let me = json!({ "id": BOT, "is_bot": true, "first_name": "Rouse", "username": "our_bot" });
        let mut buttons = body["reply_markup"]["inline_keyboard"][0]
            .as_array()
            .into_iter()
            .flatten();
        if body["text"]
            .as_str()
            .is_some_and(|it| it.encode_utf16().count() > 4096)
        {
            return Err((400, "Bad Request: message is too long"));
        } else if buttons.any(|it| it["callback_data"].as_str().unwrap().len() > 64) {
            return Err((400, "Bad Request: BUTTON_DATA_INVALID"));
        }
        let index = |id: &Value| id.as_u64().map(|id| id as usize);
        let message = match method {
            "getMe" => return Ok(me),
            "getWebhookInfo" => {
                return Ok(json!({ "url": self.webhook, "pending_update_count": 0 }));
            }
            "answerCallbackQuery" => return Ok(true.into()),
            "sendMessage" => {
                let parent = index(&body["reply_parameters"]["message_id"]);
                self.add(me, body["chat_id"].as_i64().unwrap(), &body["text"], parent)
            }
            "editMessageText" => &mut self.messages[index(&body["message_id"]).unwrap()],
            _ => return Err((404, "Not Found")),
        };
        assert_eq!(message["chat"]["id"], body["chat_id"]);
        for key in ["text", "entities", "reply_markup"] {
            message[key] = body[key].clone();
        }
        Ok(message.clone())
    }
}

async fn poll(state: &Mutex<State>, body: &Value) -> Answer {
    let own = {
        let mut state = state.lock();
        if !state.webhook.is_empty() {
            return Err((
                409,
                "Conflict: can't use getUpdates method while webhook is active",
            ));
        }
        (state.updates).retain(|it| it["update_id"].as_i64() >= body["offset"].as_i64());
        state.polls += 1;
        state.polls
    };
    // Telegram may end a long poll early.
    for _ in 0..50 {
        tokio::time::sleep(Duration::from_millis(10)).await;
        let state = state.lock();
        if state.polls != own || state.has_rival {
            return Err((409, "Conflict: terminated by other getUpdates request"));
        } else if !state.updates.is_empty() {
            return Ok(json!(state.updates));
        }
    }
    Ok(json!([]))
}

impl Telegram {
    fn write(&self, person: Person, chat: i64, text: &str, parent: Option<usize>) -> String {
        let mut state = self.state.lock();
        let message = state.add(user(person), chat, &text.into(), parent).clone();
        state.update("message", message.clone());
        message["message_id"].to_string()
    }
}

impl Service for Telegram {
    async fn start() -> Option<Self> {
        let state = Arc::<Mutex<State>>::default();
        let shared = Arc::clone(&state);
        let handle = async move |Path((bot, method)): Path<(String, String)>,
                                 Json(body): Json<Value>| {
            let answer = match &*method {
                _ if bot != format!("bot{BOT}:{SECRET}") => Err((401, "Unauthorized")),
                "getUpdates" => poll(&shared, &body).await,
                _ => shared.lock().call(&method, &body),
            };
            let (status, body) = match answer {
                Ok(result) => (200, json!({ "ok": true, "result": result })),
                Err((code, why)) => (
                    code,
                    json!({ "ok": false, "error_code": code, "description": why }),
                ),
            };
            (StatusCode::from_u16(status).unwrap(), Json(body))
        };
        let (origin, _server) = serve(Router::new().route("/{bot}/{method}", post(handle))).await;
        Some(Self {
            origin,
            state,
            _server,
        })
    }

    fn keys(&self) -> String {
        let origin = &self.origin;
        format!(
            "kind = 'telegram'\nurl = '{origin}'\ntoken = '{BOT}:{SECRET}'\nchat_id = {GROUP}\nowners = [7]"
        )
    }

    async fn messages(&self) -> Vec<Shown> {
        let shown = |message: &Value| {
            let chain = std::iter::successors(Some(message), |it| it.get("reply_to_message"));
            let buttons = message["reply_markup"]["inline_keyboard"][0]
                .as_array()
                .into_iter()
                .flatten();
            Shown {
                id: message["message_id"].to_string(),
                chat: message["chat"]["id"].to_string(),
                thread: chain.last().unwrap()["message_id"].to_string(),
                text: message["text"].as_str().unwrap().into(),
                buttons: buttons
                    .map(|it| it["callback_data"].as_str().unwrap().into())
                    .collect(),
            }
        };
        let state = self.state.lock();
        state
            .messages
            .iter()
            .filter(|it| it["from"]["id"] == BOT)
            .map(shown)
            .collect()
    }

    async fn press(&self, person: Person, message: &Shown, data: &str) {
        let mut state = self.state.lock();
        let (id, message) = (
            state.last_update.to_string(),
            &state.messages[message.id.parse::<usize>().unwrap()],
        );
        let query = json!({ "id": id, "from": user(person), "message": message, "chat_instance": "1", "data": data });
        state.update("callback_query", query);
    }

    async fn is_read(&self) {
        wait_until("a poll", async || self.state.lock().polls > 0).await;
    }
}

impl Conversation for Telegram {
    fn reply(&self, person: Person, message: &Shown, text: &str) {
        self.write(
            person,
            message.chat.parse().unwrap(),
            text,
            message.id.parse().ok(),
        );
    }

    fn mention(&self, person: Person, text: &str) -> String {
        self.write(person, GROUP, &format!("@our_bot {text}"), None)
    }

    fn write_directly(&self, person: Person, text: &str) -> String {
        let chat = user(person)["id"].as_i64().unwrap();
        self.write(person, chat, text, None);
        chat.to_string()
    }

    fn chatter(&self, person: Person, text: &str) {
        self.write(person, GROUP, text, None);
    }

    fn unacknowledged(&self) -> usize {
        self.state.lock().updates.len()
    }

    fn set_up(&self) -> (Vec<String>, String) {
        (
            vec!["telegram".into(), format!("--url={}", self.origin)],
            format!("{BOT}:{SECRET}\n"),
        )
    }
}

#[tokio::test]
async fn doctor_and_a_notice_name_a_webhook_and_a_second_reader() {
    let telegram = Telegram::start().await.unwrap();
    let Some(site) = site(&telegram, "") else {
        return;
    };
    telegram.state.lock().webhook = "https://other.example/hook".into();
    assert_has(&finding(&site).await, "the bot has a webhook");
    *telegram.state.lock() = State {
        has_rival: true,
        ..State::default()
    };
    assert_has(&finding(&site).await, "another program reads");

    let rouse = site.up().await;
    telegram.message("another program reads").await;
    assert_has(&finding(&rouse).await, "`rouse up` could not read it");
}

#[tokio::test]
async fn more_than_a_day_away_is_a_gap_and_update_ids_may_start_again() {
    let Some((telegram, mut rouse)) = up::<Telegram>("").await else {
        return;
    };
    telegram.state.lock().last_update = 5000;
    telegram.write_directly(Owner, "/pause orders");
    telegram.message("orders is paused").await;
    wait_until("the offset", async || telegram.unacknowledged() == 0).await;
    let polls = telegram.state.lock().polls;
    wait_until("another poll", async || telegram.state.lock().polls > polls).await;
    telegram.state.lock().last_update = 3;
    telegram.write_directly(Owner, "/resume orders");
    telegram.message("orders is on").await;

    settled(&rouse).await;
    rouse.kill().await;
    rouse
        .run_sql("UPDATE chat_bots SET read_at = read_at - 25 * 3600 * 1000")
        .await;
    rouse.restart().await;
    telegram.message("keeps only 24 hours").await;
}

#[tokio::test]
async fn an_event_without_an_agent_is_a_line_and_one_way_is_not_read() {
    let telegram = Telegram::start().await.unwrap();
    let keys = telegram.keys().replace("owners = [7]", "");
    let trigger = "[triggers.orders]\nevent = 'order.paid'\nagent = 'none'\ndeliver = 'phone'";
    let rouse = Rouse::start(&format!(
        "{PUBLISHER}\n[destinations.phone]\n{keys}\n{trigger}"
    ))
    .await;
    let data = json!({ "title": "Hi\n@everyone", "url": "https://shop.example/7", "shop": "acme", "sum": { "eur": 5 }, "body": "Thanks!" });
    publish(&rouse, data).await;
    let expected = "orders · order.paid Hi @\u{200b}everyone https://shop.example/7\nshop: acme · sum.eur: 5\nThanks!";
    assert_eq!(telegram.message("orders").await.text, expected);
    assert_eq!(telegram.state.lock().polls, 0);
}

#[tokio::test]
async fn set_up_learns_the_topic_in_which_the_code_was_sent() {
    let telegram = Telegram::start().await.unwrap();
    let site = Site::new(PUBLISHER).env("TELEGRAM_BOT_TOKEN", &format!("{BOT}:{SECRET}"));
    let adding = site.spawn(["chat", "add", "telegram", "--url", &telegram.origin]);
    let line = adding.stdout_line(0).await;
    {
        let mut state = telegram.state.lock();
        let mut message = state.add(user(Owner), GROUP, &line.into(), None).clone();
        (message["is_topic_message"], message["message_thread_id"]) = (true.into(), 17.into());
        state.update("message", message);
    }
    adding.finish().await.success();
    assert_has(
        &site.read("rouse.toml"),
        "chat_id = -100\nthread_id = 17\nowners = [7]\n",
    );
}
