//! The contract that every kind of destination keeps:
//!
//! - Its example loads, and a key that it does not know is refused.
//! - A long answer arrives whole, or says that it was cut.
//! - Outside text stays text: it forges no second record, and no shell runs it.
//! - A failure is reported as one. A broken target is a passing failure, so the result is kept and
//!   tried again. A target that refuses the message is a final one.
//! - A kind that acts, such as a command, does nothing unless the act is on record first.
//! - No secret shows in `Debug`, a description, an error or a health check.
//! - Its health check notices a broken target, and sends nothing.
//!
//! A kind takes part by implementing [`Contract`] in its own `tests.rs`. Without that, these tests
//! do not compile.

use std::{fs, io::Write, path::PathBuf, sync::Arc};

use axum::{Router, body::Bytes};
use futures_util::{FutureExt, future::ready};
use http::{HeaderMap, StatusCode, Uri};
use rmcp::{ErrorData, RoleServer, ServerHandler, model, service::RequestContext};
use rouse_client::Connection;
use rouse_connect::Pool;
use rouse_store::now_millis;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tracing::subscriber::DefaultGuard;

use super::{
    Destination, DestinationContext, EXAMPLES, Progress, SendError, SendErrorKind, SendRequest,
};
use crate::{
    db::{HostStore, scratch_store},
    forge::{Forge, ForgeKind, Mirrors},
    limits::Limits,
    messages::Delivery,
};

const SECRET: &str = "hunter2-0123456789";

pub(super) trait Contract {
    const EXAMPLE: Example;
}

/// Tables of one kind. `{SECRET}` stands for a secret, and `{URL}` or `{HOST}` for a server on loopback. Whatever
/// a working target gets, it appends as one line to the file `received`.
pub(super) struct Example {
    pub(super) working: &'static str,
    /// Its target is missing or down. `None` if that cannot happen.
    pub(super) broken: Option<&'static str>,
    /// Its target refuses the message permanently. `None` if that cannot happen.
    pub(super) refusing: Option<&'static str>,
    /// The JSON pointer to the text in what the target gets. `None` if that is a line of the log.
    pub(super) text_at: Option<&'static str>,
    /// Whether sending a message twice could do harm.
    pub(super) acts: bool,
}

impl Example {
    /// For a web service. The server behind `{URL}` works, is down or refuses.
    pub(super) const fn http(table: &'static str, text_at: &'static str) -> Self {
        Self {
            working: table,
            broken: Some(table),
            refusing: Some(table),
            text_at: Some(text_at),
            acts: false,
        }
    }
}

#[derive(Clone, Copy)]
enum Target {
    Working,
    Broken,
    Refusing,
}

/// The file `received`. It is also an MCP server, whose tool `post` appends its arguments.
#[derive(Clone)]
struct Received(PathBuf);

impl Received {
    fn open(&self) -> fs::File {
        let mut options = fs::File::options();
        options.create(true).append(true).open(&self.0).unwrap()
    }

    fn append(&self, line: &[u8]) {
        self.open().write_all(&[line, b"\n"].concat()).unwrap();
    }
}

impl ServerHandler for Received {
    fn get_info(&self) -> model::ServerConfig {
        model::ServerConfig::new(model::ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<model::PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<model::ListToolsResult, ErrorData> {
        let tool = model::Tool::new("post", "", model::JsonObject::new());
        Ok(model::ListToolsResult::with_all_items(vec![tool]))
    }

    async fn call_tool(
        &self,
        request: model::CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<model::CallToolResponse, ErrorData> {
        self.append(json!(request.arguments).to_string().as_bytes());
        Ok(model::CallToolResult::success(Vec::new()).into())
    }
}

/// One destination, with its target.
struct Fixture {
    destination: Destination,
    context: DestinationContext,
    text_at: Option<&'static str>,
    folder: TempDir,
    _not_listening: TcpSocket,
    _log: Option<DefaultGuard>,
}

fn load(table: &str, url: &str) -> Result<Destination, toml::de::Error> {
    let table = table.replace("{HOST}", url.trim_start_matches("http://"));
    let destination = toml::from_str(&table.replace("{URL}", url).replace("{SECRET}", SECRET))?;
    if let Destination::PullRequest(settings) = &destination {
        settings.link(&Forge {
            kind: ForgeKind::GitHub,
            api_url: url.parse().unwrap(),
            token: SECRET.parse().ok(),
            interval: Default::default(),
        });
    }
    Ok(destination)
}

/// Starts a web service. If it refuses, it repeats the request's secrets in its reply.
async fn serve(received: Received, refuses: bool) -> String {
    let handle = move |uri: Uri, headers: HeaderMap, body: Bytes| {
        if refuses {
            return ready((StatusCode::BAD_REQUEST, format!("{uri} {headers:?}")));
        }
        // A GET asks for a list, such as that of an issue's comments.
        if body.is_empty() {
            return ready((StatusCode::OK, "[]".into()));
        }
        received.append(&body);
        ready((StatusCode::OK, json!({ "ok": true }).to_string()))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().fallback(handle)).into_future());
    url
}

impl Fixture {
    /// `None` if the kind cannot have such a target.
    async fn new(example: &Example, target: Target) -> Option<Self> {
        let folder = tempfile::tempdir().unwrap();
        let received = Received(folder.path().join("received"));
        let not_listening = TcpSocket::new_v4().unwrap();
        not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let down = format!("http://{}", not_listening.local_addr().unwrap());
        let (table, url) = match target {
            Target::Working => (example.working, serve(received.clone(), false).await),
            Target::Broken => (example.broken?, down),
            Target::Refusing => (example.refusing?, serve(received.clone(), true).await),
        };
        let store = scratch_store(folder.path().join("store")).await.unwrap();
        #[cfg(feature = "mail")]
        let url = match table.contains("smtp://") {
            true => super::email::tests::relay_to(url.parse().unwrap()).await,
            false => url,
        };
        let pool = Pool::new(folder.path().into());
        pool.set_local(Connection::in_process(received.clone()));
        let log = example.text_at.is_none().then(|| {
            let lines = tracing_subscriber::fmt().with_writer(Arc::new(received.open()));
            tracing::subscriber::set_default(lines.with_env_filter("rouse_host=info").finish())
        });
        Some(Self {
            destination: load(table, &url).unwrap(),
            context: DestinationContext {
                base_dir: folder.path().into(),
                pool,
                db: HostStore::open(store, now_millis).await.unwrap(),
                mirrors: Mirrors::new(folder.path()),
                limits: Limits::default(),
                client: Default::default(),
            },
            text_at: example.text_at,
            folder,
            _not_listening: not_listening,
            _log: log,
        })
    }

    async fn working(example: &Example) -> Self {
        Self::new(example, Target::Working).await.unwrap()
    }

    /// Sends every part of a result, as the outbox does. `record_call` fails unless `is_recorded`.
    async fn send(&self, answer: &str, is_recorded: bool) -> Result<(), SendError> {
        let time = "2026-01-01T00:00:00Z";
        let report = json!({
            "trigger": "t", "event": "e", "eventId": "1", "runId": "run_1", "status": "succeeded",
            "startedAt": time, "finishedAt": time, "output": answer,
        });
        let data = json!({ "repository": "acme/api", "number": 1 });
        let event = json!({ "name": "forge.issues.opened", "data": data });
        let message = json!({
            "audience": { "destinations": ["d"], "chat_id": null },
            "content": { "result": { "report": report, "event": event } },
        });
        let mut delivery = Delivery {
            id: "msg_1".into(),
            attempts: 0,
            sent: 0,
            was_calling: false,
            message: serde_json::from_value(message).unwrap(),
        };
        loop {
            let not_recorded = SendErrorKind::Down.because("not recorded");
            let request = SendRequest {
                delivery: &delivery,
                batch: std::slice::from_ref(&delivery),
                envelope: &Default::default(),
                context: &self.context,
                record_call: ready(is_recorded.then_some(()).ok_or(not_recorded)).boxed(),
            };
            let sent = self.destination.settings().send(request).await?;
            match sent.progress {
                Progress::Until(end) if end > delivery.sent => delivery.sent = end,
                Progress::Done => return Ok(()),
                _ => panic!("{:?} makes no progress", self.destination),
            }
        }
    }

    /// The text of each record that the target has got.
    fn received(&self) -> Vec<String> {
        let all = fs::read_to_string(self.folder.path().join("received")).unwrap_or_default();
        let text = |line: &str| match self.text_at {
            Some(pointer) => {
                let record: Value = line.parse().expect(line);
                let text = record.pointer(pointer).and_then(Value::as_str);
                text.expect(line).to_owned()
            }
            None => line.to_owned(),
        };
        all.lines().map(text).collect()
    }

    /// The health check, with the connection that its caller makes to a web service.
    async fn health(&self) -> Result<(), String> {
        let context = &self.context;
        let health = self.destination.health(&context.base_dir, &context.pool);
        let health = health.await;
        assert!(!format!("{health:?}").contains(SECRET), "{health:?}");
        let Some(origin) = health? else { return Ok(()) };
        let connected = TcpStream::connect(origin.authority()).await;
        connected.map(drop).map_err(|error| error.to_string())
    }
}

#[test]
fn each_kind_has_its_own_example_and_refuses_an_unknown_key() {
    let mut kinds = std::collections::BTreeSet::new();
    for Example { working, .. } in EXAMPLES {
        let url = "http://127.0.0.1";
        let destination = load(working, url).unwrap();
        assert_eq!(destination.check("d"), Ok(()));
        assert!(kinds.insert(destination.kind()), "{destination:?}");
        let error = load(&format!("{working}\nsurplus = 1"), url).unwrap_err();
        assert!(error.message().contains("surplus"), "{error}");
    }
}

#[tokio::test]
async fn a_long_answer_arrives_whole_or_says_that_it_was_cut() {
    let words = Vec::from_iter((0..3000).map(|n| format!("w{n:04}")));
    for example in EXAMPLES {
        for (parts, may_be_cut) in [(100, false), (2, true)] {
            let mut f = Fixture::working(example).await;
            f.context.limits.result_parts = parts;
            f.send(&words.join(" "), true).await.unwrap();
            let text = f.received().join("\n");
            let is_whole = words.iter().all(|word| text.contains(word));
            let is_cut = text.contains("[Cut at limits.result_parts");
            assert_ne!(is_whole, is_cut, "{:?}", f.destination);
            assert!(is_whole || may_be_cut, "{:?}", f.destination);
        }
    }
}

#[tokio::test]
async fn an_answer_cannot_forge_a_record_or_run_a_shell_command() {
    let answer = "first\"}\n{\"forged\": 1}\n'; $(touch forged) last";
    for example in EXAMPLES {
        let f = Fixture::working(example).await;
        f.send(answer, true).await.unwrap();
        let received = f.received();
        assert_eq!(received.len(), 1, "{received:?}");
        for part in ["first", "$(touch forged) last"] {
            assert!(received[0].contains(part), "{received:?}");
        }
        assert!(!f.folder.path().join("forged").exists());
    }
}

#[tokio::test]
async fn a_failure_is_reported_as_temporary_or_final_and_shows_no_secret() {
    for example in EXAMPLES {
        for (target, is_final) in [(Target::Broken, false), (Target::Refusing, true)] {
            let Some(f) = Fixture::new(example, target).await else {
                continue;
            };
            let error = f.send("An answer.", true).await.unwrap_err();
            let expected: &[_] = match is_final {
                true => &[SendErrorKind::Refused],
                false => &[SendErrorKind::Down, SendErrorKind::Broken],
            };
            let shown = format!("{:?}: {error:?}", f.destination);
            assert!(expected.contains(&error.kind), "{shown}");
            assert!(!shown.contains(SECRET), "{shown}");
            assert!(!f.destination.describe_with_location().contains(SECRET));
            assert_eq!(f.received(), [""; 0]);
        }
    }
}

#[tokio::test]
async fn a_kind_with_side_effects_sends_nothing_unless_its_call_is_recorded() {
    for example in EXAMPLES {
        let f = Fixture::working(example).await;
        let sent = f.send("An answer.", false).await;
        let outcome = (sent.is_err(), f.received().is_empty());
        assert_eq!(outcome, (example.acts, example.acts), "{:?}", f.destination);
    }
}

#[tokio::test]
async fn the_health_check_notices_a_broken_target_and_sends_nothing() {
    for example in EXAMPLES {
        let f = Fixture::working(example).await;
        assert_eq!(f.health().await, Ok(()), "{:?}", f.destination);
        assert_eq!(f.received(), [""; 0]);
        if let Some(f) = Fixture::new(example, Target::Broken).await {
            assert!(f.health().await.is_err(), "{:?}", f.destination);
        }
    }
}
