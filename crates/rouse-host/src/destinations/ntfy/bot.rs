//! Buttons on ntfy. A press makes the phone publish its data to a second topic, which Rouse reads.

use std::time::Duration;

use async_trait::async_trait;
use reqwest::{RequestBuilder, Response};
use rouse_ids::short_hash;
use rouse_net::{client_for, failure_cause};
use serde_json::{Value, json};
use url::Url;

use super::{Ntfy, REPLIES};
use crate::destinations::{
    SendError, SendErrorKind,
    bot::{Action, Bot, Incoming, Intake, Posted, buttons},
    chat,
    http::Endpoint,
};

/// ntfy does not say who published, so every press has this sender.
const SUBSCRIBER: &str = "subscribers";
/// A server sends a keep-alive line every 45 seconds by default.
const SILENCE: Duration = Duration::from_secs(120);
/// A server caches a message only after it has told its subscribers, so a new subscription can miss
/// one. The cache is read again after this long.
const CACHE_DELAY: Duration = Duration::from_secs(5);
const LONGEST_LINE: usize = 1 << 20;

impl Ntfy {
    fn own_topic(&self) -> &str {
        self.topic.as_ref().map_or("", |topic| topic.as_str())
    }

    fn replies(&self, path: &str) -> Url {
        let mut url = self.server_url();
        let base = url.path().trim_end_matches('/');
        url.set_path(&format!("{base}/{}{REPLIES}{path}", self.own_topic()));
        url
    }

    /// Every subscriber can read these, so they hold neither `token` nor the password in `url`.
    pub(super) fn actions(&self, code: &str) -> Value {
        let mut url = self.replies("");
        let _ = (url.set_username(""), url.set_password(None));
        url.set_query(None);
        let action = |(label, data): (&str, String)| {
            let mut action = json!({ "action": "http", "label": label, "url": url, "body": data, "clear": true });
            if let Some(token) = &self.reply_token {
                action["headers"] =
                    json!({ "Authorization": format!("Bearer {}", token.expose()) });
            }
            action
        };
        json!(buttons(code).map(action))
    }

    pub(super) fn authorize(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.token {
            Some(token) => request.bearer_auth(token.expose()),
            None => request,
        }
    }

    async fn subscribe(&self, query: (&str, &str)) -> Result<Response, SendError> {
        let mut url = self.replies("/json");
        url.query_pairs_mut().append_pair(query.0, query.1);
        let client = client_for(&url).connect_timeout(SILENCE / 4);
        let client = client.read_timeout(SILENCE).build().map_err(down)?;
        let response = self.authorize(client.get(url)).send().await.map_err(down)?;
        match response.status().as_u16() {
            200 => Ok(response),
            401 | 403 => Err(SendErrorKind::Broken.because(format!(
                "the server does not let Rouse read the presses; give `token` the right to read \
                 the topic whose name is `topic` followed by `{REPLIES}`"
            ))),
            status => Err(SendErrorKind::Down.because(format!("it answered {status}"))),
        }
    }
}

fn down(error: reqwest::Error) -> SendError {
    SendErrorKind::Down.because(format!("cannot read the presses: {}", failure_cause(error)))
}

#[async_trait]
impl Bot for Ntfy {
    fn identity(&self) -> String {
        let server = self.server_url().origin().ascii_serialization();
        short_hash(format!("ntfy {server} {}", self.own_topic()))
    }

    fn owners(&self) -> Vec<String> {
        self.owners.iter().map(|_| SUBSCRIBER.into()).collect()
    }

    fn carries_text(&self) -> bool {
        false
    }

    fn keeps(&self) -> Option<Duration> {
        Some(Duration::from_hours(12))
    }

    fn fits(&self, terms: &str) -> bool {
        chat::fits_request::<Self>(terms)
    }

    /// The topic holds only a few presses, so it is read from its start and needs no cursor.
    async fn read(&self, intake: &dyn Intake) -> Result<(), SendError> {
        let stream = self.subscribe(("since", "all")).await?;
        let listen = async {
            take_presses(stream, intake).await?;
            Err::<(), _>(SendErrorKind::Down.because("the server ended the subscription"))
        };
        let look_again = async {
            tokio::time::sleep(CACHE_DELAY).await;
            take_presses(self.subscribe(("poll", "1")).await?, intake).await
        };
        tokio::try_join!(listen, look_again).map(drop)
    }

    /// From ntfy 2.16 on, this replaces the notification. An older server shows a second one.
    async fn close(&self, posted: &Posted, heading: &str, terms: &str) -> Result<(), SendError> {
        let update = json!({
            "topic": self.own_topic(),
            "sequence_id": posted.message,
            "title": heading,
            "message": terms,
            "priority": 2,
        });
        let endpoint = Endpoint::of_bot(self.server_url(), &self.client);
        let reply = self.publish(endpoint, &update).await?;
        reply
            .outcome(reply.usual_error(), Duration::ZERO, None)
            .map(drop)
    }

    async fn account(&self) -> Result<String, String> {
        self.subscribe(("poll", "1")).await.map_err(|it| it.cause)?;
        Ok("ntfy".into())
    }

    async fn diagnose(&self, _: bool) -> Result<(), String> {
        Ok(())
    }
}

/// Stores the presses in a response, which has one on each line, until it ends.
async fn take_presses(mut stream: Response, intake: &dyn Intake) -> Result<(), SendError> {
    let mut unread = Vec::new();
    while unread.len() <= LONGEST_LINE
        && let Some(chunk) = stream.chunk().await.map_err(down)?
    {
        unread.extend(chunk);
        let last_break = unread.iter().rposition(|&byte| byte == b'\n');
        let lines = Vec::from_iter(unread.drain(..last_break.map_or(0, |at| at + 1)));
        let presses = lines.split(|&byte| byte == b'\n').filter_map(press);
        intake.store(presses.collect()).await;
        intake.caught_up().await;
    }
    Ok(())
}

fn press(line: &[u8]) -> Option<Incoming> {
    let line: Value = serde_json::from_slice(line).ok()?;
    let id = line["id"].as_str().filter(|_| line["event"] == "message")?;
    Some(Incoming {
        key: id.into(),
        sender: SUBSCRIBER.into(),
        sender_name: "a subscriber".into(),
        chat: String::new(),
        message: String::new(),
        action: Action::Press(line["message"].as_str()?.into()),
    })
}
