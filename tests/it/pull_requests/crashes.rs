//! The walk-through's history, with `kill -9` round each write to the forge and within each step.

use std::{collections::HashMap, env, sync::Arc};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
};

use super::*;

/// Before it changes anything, the agent makes a call that waits for the owner.
const ASKER: &str = r#"
call='{"name": "notes_add_note", "arguments": {"text": "Starting."}}'
curl -sS "$ROUSE_MCP_URL" -H "authorization: Bearer $ROUSE_MCP_TOKEN" \
    -H 'content-type: application/json' -H 'accept: application/json, text/event-stream' \
    -d "{\"jsonrpc\": \"2.0\", \"id\": 1, \"method\": \"tools/call\", \"params\": $call}" > $site/reply
echo '[SILENT]'"#;

/// Stands between Rouse and the forge, and chooses the requests at which Rouse is killed.
struct Proxy {
    forge: String,
    /// Each message asks for a kill, and is answered when Rouse has started again.
    kills: mpsc::UnboundedSender<oneshot::Sender<()>>,
    plan: Mutex<Plan>,
}

struct Plan {
    random: u64,
    /// So many reads pass before the next kill.
    reads_left: Option<u64>,
    /// How often each write has come.
    writes: HashMap<Vec<u8>, u32>,
}

enum Kill {
    Before,
    After,
}

impl Plan {
    fn below(&mut self, limit: u64) -> u64 {
        self.random =
            (self.random.wrapping_mul(6364136223846793005)).wrapping_add(1442695040888963407);
        (self.random >> 33) % limit
    }

    /// Every write takes effect once without Rouse learning of it. Some are lost once before that.
    fn of_write(&mut self, body: &[u8]) -> Option<Kill> {
        let is_lost = self.below(3) == 0;
        let count = self
            .writes
            .entry(body.into())
            .or_insert(u32::from(!is_lost));
        *count += 1;
        match *count {
            1 => Some(Kill::Before),
            2 => Some(Kill::After),
            _ => None,
        }
    }

    fn of_read(&mut self) -> Option<Kill> {
        let left = self.reads_left?;
        self.reads_left = left.checked_sub(1);
        (left == 0).then_some(Kill::Before)
    }
}

async fn forward(State(proxy): State<Arc<Proxy>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let kill = match parts.method == Method::POST && !parts.uri.path().ends_with("upload-pack") {
        true => proxy.plan.lock().of_write(&body),
        false => proxy.plan.lock().of_read(),
    };
    if !matches!(kill, Some(Kill::Before)) {
        let request = http().request(parts.method, format!("{}{}", proxy.forge, parts.uri));
        let reply = request
            .headers(parts.headers)
            .body(body)
            .send()
            .await
            .unwrap();
        let (status, mut headers) = (reply.status(), reply.headers().clone());
        headers.remove("transfer-encoding");
        let body = Body::from(reply.bytes().await.unwrap());
        if kill.is_none() {
            return (status, headers, body).into_response();
        }
    }
    let (done, killed) = oneshot::channel();
    let _ = proxy.kills.send(done);
    let _ = killed.await;
    StatusCode::BAD_GATEWAY.into_response()
}

struct History {
    rouse: Rouse,
    proxy: Arc<Proxy>,
    kills: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
    restarts: usize,
}

impl History {
    /// Waits for the outcome of one step, and kills Rouse whenever the proxy asks for that.
    async fn step<T>(&mut self, what: &str, look: impl AsyncFn(&Site) -> Option<T>) -> T {
        let reads = self.proxy.plan.lock().below(12);
        self.proxy.plan.lock().reads_left = Some(reads);
        // Each start has a deadline of its own, since a step may take many.
        loop {
            let next = async || match self.kills.try_recv() {
                Ok(done) => Some(Err(done)),
                Err(_) => look(&self.rouse).await.map(Ok),
            };
            let done = match wait_for(what, next).await {
                Ok(outcome) => return outcome,
                Err(done) => done,
            };
            self.rouse.kill().await;
            let _ = done.send(());
            self.rouse.restart().await;
            self.restarts += 1;
            assert!(self.restarts < 100, "{what} makes no progress");
        }
    }
}

async fn follow(forge: Option<Forge>, seed: u64) {
    let (Some(forge), Some(peers)) = (forge, peers()) else {
        return;
    };
    let (sender, kills) = mpsc::unbounded_channel();
    let plan = Plan {
        random: seed,
        reads_left: None,
        writes: HashMap::new(),
    };
    let proxy = Arc::new(Proxy {
        forge: forge.origin.clone(),
        kills: sender,
        plan: plan.into(),
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let site = site_at(
        &forge,
        &format!("http://{}", listener.local_addr().unwrap()),
    );
    let routes = Router::new()
        .fallback(forward)
        .with_state(Arc::clone(&proxy));
    tokio::spawn(axum::serve(listener, routes).into_future());
    let mut server = peers.node("tool-server.js");
    server.current_dir(site.path(""));
    let server = Process::spawn(server);
    let url = server.stdout_line(0).await.parse::<Value>().unwrap()["origin"].take();
    let ask = format!(
        "ask = ['notes/add_note']\n[servers.notes]\nurl = {url}\n[limits]\nask_wait = '10ms'"
    );
    edit(&site, "retry = []", &ask);
    agent(&site, ASKER);
    let mut history = History {
        rouse: up(site).await,
        proxy,
        kills,
        restarts: 0,
    };

    let ticket = forge.ticket().await;
    let call = async |site: &Site| {
        let has_ended = listed(site, "list").await.pop()?["state"] == "succeeded";
        json_lines(site, "approve")
            .await
            .pop()
            .filter(|_| has_ended)
    };
    let call = history.step("a call", call).await;
    // A kill during the call itself could rightly leave it unmade.
    history.proxy.plan.lock().reads_left = None;
    history.rouse.kill().await;
    let approve = ["approve", call["id"].as_str().unwrap(), "--yes"];
    history.rouse.run(approve).await.success();
    agent(&history.rouse, FIXER);
    history.rouse.restart().await;
    let is_made = async || !history.rouse.read("notes.txt").is_empty();
    wait_until("the call", is_made).await;

    let draft = async |_: &Site| find_pull_request(&forge, ticket).await;
    let (number, branch) = history.step("a draft", draft).await;
    forge
        .fail_job(&branch, "assertion failed: expected 2")
        .await;
    let fix = async |_: &Site| forge.answers(number).await.pop();
    history.step("a fix", fix).await;
    forge.review(number, "Spell it out.").await;
    let fix = async |_: &Site| forge.answers(number).await.into_iter().nth(1);
    history.step("a second fix", fix).await;
    forge.merge(number).await;
    let end = async |site: &Site| {
        let is_over =
            has_closed_case(site).await && json_lines(site, "delivery list").await.is_empty();
        is_over.then_some(())
    };
    history.step("the end", end).await;

    assert_history(&forge, ticket, number, &branch).await;
    assert_eq!(listed(&history.rouse, "list").await.len(), 4);
    assert_eq!(history.rouse.read("notes.txt"), "Starting.\n");
    assert!(history.restarts >= 8, "{}", history.restarts);
}

/// `ROUSE_SEED` chooses other moments.
#[tokio::test(flavor = "multi_thread")]
async fn kills_at_each_step_leave_one_branch_one_pull_request_and_each_comment_and_call_once() {
    let seed = env::var("ROUSE_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (gitea, github) = tokio::join!(Forge::gitea(true), Forge::github());
    tokio::join!(follow(gitea, seed), follow(github, seed + 1));
}
