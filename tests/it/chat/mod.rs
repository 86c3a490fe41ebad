//! Two-way chat. `contract` has what every chat must do, and each service's file has a stand-in for
//! that service, with the tests of what only it does.

mod contract;
mod ntfy;
mod sign_in;
mod slack;
mod telegram;

use axum::Router;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::*;

/// The part of each token that must never be shown.
const SECRET: &str = "Zx81hunter2Qp55Lm";

#[derive(Clone, Copy, PartialEq)]
enum Person {
    Owner,
    Stranger,
}
use Person::*;

/// One of Rouse's messages, as a person sees it now.
#[derive(Debug, Clone, Default)]
struct Shown {
    id: String,
    chat: String,
    /// The first message of its thread, which may be this one.
    thread: String,
    text: String,
    /// The data of each button.
    buttons: Vec<String>,
}

/// A chat service, from the side of the people who use it.
trait Service: Sized {
    /// Whether a press while Rouse is away reaches it later. If not, the person sees an error.
    const KEEPS_PRESSES: bool = true;

    /// `None` skips the test.
    async fn start() -> Option<Self>;

    /// The keys of a two-way destination.
    fn keys(&self) -> String;

    async fn messages(&self) -> Vec<Shown>;

    /// Presses a button with this data, which need not be one that the message has.
    async fn press(&self, person: Person, message: &Shown, data: &str);

    /// Waits until Rouse reads.
    async fn is_read(&self) {}

    /// Waits for the message that has `text`, and checks that there is only one.
    async fn message(&self, text: &str) -> Shown {
        let found = async || {
            let mut all = self.messages().await;
            all.retain(|it| it.text.contains(text));
            assert!(all.len() <= 1, "{all:#?}");
            all.pop()
        };
        wait_for(&format!("a message with {text:?}"), found).await
    }
}

/// A service in which people can also write to Rouse.
trait Conversation: Service {
    /// Writes in the thread of `message`, with no mention.
    fn reply(&self, person: Person, message: &Shown, text: &str);

    /// Mentions the bot in the destination's chat, and gives the message's id.
    fn mention(&self, person: Person, text: &str) -> String;

    /// Writes to the bot directly, and gives the id of that chat.
    fn write_directly(&self, person: Person, text: &str) -> String;

    /// Writes in the destination's chat, and not to the bot.
    fn chatter(&self, person: Person, text: &str);

    /// How many things that were sent to Rouse it has not acknowledged.
    fn unacknowledged(&self) -> usize;

    /// The arguments of `rouse chat add`, and what to paste.
    fn set_up(&self) -> (Vec<String>, String);
}

/// The trigger `orders`, which has a case for each shop and delivers to the chat `phone`. `rest`
/// follows its table.
fn config(peers: &Peers, site: &Site, keys: &str, rest: &str) -> String {
    let words = |script: &str, argument: &str| {
        let node = peers.node(script);
        let words = [node.get_program()].into_iter().chain(node.get_args());
        format!("{:?}", Vec::from_iter(words.chain([argument.as_ref()])))
    };
    let agent = words("chat-agent.js", site.path("").to_str().unwrap());
    let modules = peers.path("");
    let server = words("tool-server.js", "--stdio");
    let server = format!("[servers.notes]\ncommand = {server}");
    let server = if rest.contains("notes/") { &server } else { "" };
    format!(
        r#"
        limits = {{ lease = "2s", ask_wait = "100ms" }}
        {PUBLISHER}
        {server}

        [agents.talker]
        command = {agent}
        sandbox = {{ read = [{modules:?}], write = ["."] }}

        [destinations.phone]
        {keys}

        [triggers.orders]
        event   = "order.paid"
        agent   = "talker"
        case    = "data.shop"
        deliver = "phone"
        {rest}
        "#
    )
}

const ASK: &str = "ask = ['notes/add_note']";

fn site(service: &impl Service, rest: &str) -> Option<Site> {
    let site = Site::empty();
    site.configure(&config(&peers()?, &site, &service.keys(), rest));
    Some(site)
}

async fn up<S: Service>(rest: &str) -> Option<(S, Rouse)> {
    let service = S::start().await?;
    let rouse = site(&service, rest)?.up().await;
    service.is_read().await;
    Some((service, rouse))
}

async fn publish(rouse: &Rouse, data: Value) {
    let event = json!({ "name": "order.paid", "data": data });
    assert_eq!(rouse.publish(TOKEN, event).await.status, 202);
}

/// The JSON Lines that a command prints.
async fn listed(site: &Site, command: &[&str]) -> Vec<Value> {
    let stdout = site.run(command.iter().chain(&["--json"])).await.success();
    stdout.lines().map(|line| line.parse().unwrap()).collect()
}

/// Waits until no run is open and all is delivered, so that a kill interrupts nothing.
async fn settled(site: &Site) {
    let store = site.store().await;
    let sql = "SELECT (SELECT COUNT(*) FROM host_deliveries) + (SELECT COUNT(*) FROM host_runs WHERE finished_at IS NULL)";
    let open = async || {
        store
            .read(|tx| tx.query_one(sql, &[], |row| row.get::<u64>(0)))
            .await
    };
    wait_until("all to be done", async || open().await.unwrap() == 0).await;
}

/// Waits until `rouse chat log` has `count` entries that have been dealt with, and gives their
/// outcomes, oldest first.
async fn outcomes(site: &Site, count: usize) -> Vec<String> {
    let all = wait_for(&format!("{count} outcomes"), async || {
        let entries = listed(site, &["chat", "log"]).await;
        let outcomes = entries
            .iter()
            .rev()
            .map(|it| it["outcome"].as_str().map(str::to_owned));
        outcomes
            .collect::<Option<Vec<_>>>()
            .filter(|all| all.len() >= count)
    })
    .await;
    assert_eq!(all.len(), count, "{all:#?}");
    all
}

/// What `rouse doctor` says of the chat.
async fn finding(site: &Site) -> String {
    let report = site.run(["doctor"]).await.stdout;
    assert!(!report.contains(SECRET), "{report}");
    let line = report
        .lines()
        .find(|line| line.contains("destination phone"));
    line.expect(&report).to_owned()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text}");
}

/// Serves a mock on loopback, and gives its origin.
async fn serve(routes: Router) -> (String, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let server = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
    (origin, AbortOnDropHandle::new(server))
}
