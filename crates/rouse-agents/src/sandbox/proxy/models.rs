//! Passes a run's request to its model with the real key, and counts the tokens of the reply.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::{Bytes, BytesMut};
use futures_util::stream;
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use memchr::memmem;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, mpsc};

use super::{
    Body, Shared,
    keys::{Key, ModelApi},
    remove_hop_headers, reply,
};
use crate::cost::{Cost, Meter, Tokens};

const BYTES_IN_A_TOKEN: u64 = 4;

const KEY_HEADERS: [HeaderName; 3] = [
    header::AUTHORIZATION,
    HeaderName::from_static("x-api-key"),
    HeaderName::from_static("x-goog-api-key"),
];

/// How the paths end that ask a model something. A key can do more: start batches, whose cost no
/// reply shows, and read the owner's files and stored conversations.
const QUESTIONS: [&str; 11] = [
    "/messages",
    "/messages/count_tokens",
    "/responses",
    "/responses/compact",
    "/chat/completions",
    "/embeddings",
    "/search",
    ":generateContent",
    ":streamGenerateContent",
    ":countTokens",
    ":embedContent",
];

/// The most bytes of a reply that are held at once: all of it, or one line of a stream.
const LONGEST_PIECE: usize = 32 << 20;

/// A model's API, as the proxy serves it under `/NUMBER`.
pub(super) struct Model {
    pub(super) api: ModelApi,
    /// Made at the first request, since loading the root certificates takes a while.
    client: OnceCell<reqwest::Client>,
}

impl Model {
    pub(super) fn new(api: ModelApi) -> Self {
        let client = OnceCell::new();
        Self { api, client }
    }

    async fn client(&self, shared: &Shared) -> reqwest::Result<&reqwest::Client> {
        let build = async || {
            let mut builder = rouse_net::client_for(&self.api.url).no_proxy();
            if let Some(upstream) = shared.router.upstream(self.api.url.as_str()) {
                let mut proxy = reqwest::Proxy::all(upstream.uri().to_string())?;
                if let Some(credentials) = upstream.basic_auth() {
                    proxy = proxy.custom_http_auth(credentials.clone());
                }
                builder = builder.proxy(proxy);
            }
            builder.build()
        };
        self.client.get_or_try_init(build).await
    }
}

pub(super) async fn forward(shared: Arc<Shared>, request: Request<Incoming>) -> Response<Body> {
    // The run may hang up to hide what a reply cost, so the request gets a task of its own.
    let task = shared.spawn(exchange(Arc::clone(&shared), request)).await;
    let ended = || reply(StatusCode::SERVICE_UNAVAILABLE, "the run has ended");
    task.ok().flatten().unwrap_or_else(ended)
}

async fn exchange(shared: Arc<Shared>, request: Request<Incoming>) -> Response<Body> {
    let (mut head, body) = request.into_parts();
    let (number, path) = head.uri.path()[1..].split_once('/').unwrap_or_default();
    let Some(model) = number
        .parse()
        .ok()
        .and_then(|n: usize| shared.models.get(n))
    else {
        return reply(StatusCode::NOT_FOUND, "no model is at this address");
    };
    let mut url = model.api.url.clone();
    let base = model.api.url.path().trim_end_matches('/');
    url.set_path(&format!("{base}/{path}"));
    url.set_query(None);
    let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let mut offered = Vec::new();
    for (name, value) in query.chain(model.api.url.query_pairs()) {
        match name == "key" {
            true => offered.push((KEY_HEADERS[2].clone(), value.into_owned())),
            false => drop(url.query_pairs_mut().append_pair(&name, &value)),
        }
    }
    // Any other key is dropped: with a stranger's, the run could store data in their account.
    for name in KEY_HEADERS {
        let value = head.headers.remove(&name);
        offered.extend(value.and_then(|it| Some((name, it.to_str().ok()?.to_owned()))));
    }
    let mut used = None;
    for (name, text) in offered {
        let Some(key) = (model.api.keys.iter()).find(|key| text.contains(&key.stand_in)) else {
            continue;
        };
        let scheme = ["", "Bearer "][usize::from(name == header::AUTHORIZATION)];
        if let Ok(mut real) = HeaderValue::try_from(format!("{scheme}{}", key.secret)) {
            real.set_sensitive(true);
            head.headers.insert(name, real);
            used = Some(key);
        }
    }
    let Some(key) = used else {
        return reply(StatusCode::UNAUTHORIZED, "send this run's own key");
    };
    // Codex then sends plain requests, whose replies can be counted.
    if head.headers.contains_key(header::UPGRADE) {
        return reply(StatusCode::UPGRADE_REQUIRED, "it passes on no WebSocket");
    }
    let is_question = match head.method {
        Method::POST => QUESTIONS.iter().any(|end| url.path().ends_with(end)),
        Method::GET => url.path().rsplit('/').take(2).any(|it| it == "models"),
        _ => false,
    };
    if !is_question || !url.path().starts_with(&format!("{base}/")) || path.contains('%') {
        return reply(StatusCode::FORBIDDEN, "this key only asks a model");
    }
    if shared.meter.exceeded.is_cancelled() {
        return reply(StatusCode::FORBIDDEN, "the run is over its `max_run_cost`");
    }

    remove_hop_headers(&mut head.headers);
    head.headers.remove(header::HOST);
    (head.headers).insert(
        header::ACCEPT_ENCODING,
        HeaderValue::from_static("identity"),
    );
    let (is_chat, asked) = (
        url.path().ends_with("/completions"),
        Arc::<AtomicU64>::default(),
    );
    let length = Arc::clone(&asked);
    let body = body.map_frame(move |frame| {
        length.fetch_add(frame.data_ref().map_or(0, Bytes::len) as u64, Relaxed);
        frame
    });
    let sent = async {
        let request = model.client(&shared).await?.request(head.method, url);
        let body = reqwest::Body::wrap(body);
        request.headers(head.headers).body(body).send().await
    };
    match sent.await {
        Ok(response) => {
            let is_owed = is_chat && response.status().is_success();
            relay(&shared, key, response, is_owed.then(|| asked.load(Relaxed)))
        }
        Err(error) => {
            let host = model.api.url.host_str().unwrap_or_default();
            let cause = format!("cannot reach {host}: {}", rouse_net::failure_cause(error));
            reply(StatusCode::SERVICE_UNAVAILABLE, &cause)
        }
    }
}

/// `asked` is the length of a request whose reply costs money even if it names no tokens.
fn relay(
    shared: &Shared,
    key: &Key,
    mut upstream: reqwest::Response,
    asked: Option<u64>,
) -> Response<Body> {
    let (secret, stand_in) = (key.secret.clone(), key.stand_in.clone());
    let (sender, mut receiver) = mpsc::channel(1);
    let pieces = stream::poll_fn(move |context| receiver.poll_recv(context));
    let mut response = Response::new(StreamBody::new(pieces).boxed());
    *response.status_mut() = upstream.status();
    let headers = upstream.headers().iter();
    let harmless = headers.filter(|(_, it)| memmem::find(it.as_bytes(), secret.as_ref()).is_none());
    let headers = response.headers_mut();
    headers.extend(harmless.map(|(name, value)| (name.clone(), value.clone())));
    remove_hop_headers(headers);
    headers.remove(header::CONTENT_LENGTH);
    let kind = headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes);
    let is_stream = kind.is_some_and(|it| it.starts_with(b"text/event-stream"));
    // A short key, as a local server takes, is a word that an answer may well contain.
    let may_quote_key = secret.len() >= 12;

    let mut usage = Usage::new(Arc::clone(&shared.meter), shared.model.clone());
    shared.spawn(async move {
        let (mut held, mut is_over) = (BytesMut::new(), false);
        while !is_over {
            let whole = match upstream.chunk().await {
                Ok(Some(chunk)) if held.len() < LONGEST_PIECE => {
                    let line_end = memchr::memrchr(b'\n', &chunk).filter(|_| is_stream);
                    let whole = line_end.map_or(0, |at| held.len() + at + 1);
                    held.extend(chunk);
                    whole
                }
                Ok(None) => {
                    is_over = true;
                    held.len()
                }
                _ => return drop(sender.send(Err(io::ErrorKind::InvalidData.into())).await),
            };
            let mut piece = held.split_to(whole).freeze();
            usage.read(&piece, is_stream);
            if let Some(asked) = asked.filter(|_| is_over) {
                usage.estimate(asked);
            }
            if may_quote_key && memmem::find(&piece, secret.as_ref()).is_some() {
                piece = Bytes::from(String::from_utf8_lossy(&piece).replace(&secret, &stand_in));
            }
            if !piece.is_empty() {
                let _ = sender.send(Ok(Frame::data(piece))).await;
            }
        }
    });
    response
}

/// What one reply has said so far about its tokens.
struct Usage {
    meter: Arc<Meter>,
    model: Option<String>,
    tokens: Tokens,
    counted: u64,
    /// How many events the stream has had.
    events: u64,
}

impl Usage {
    /// `model` counts unless the reply names its own.
    fn new(meter: Arc<Meter>, model: Option<String>) -> Self {
        Self {
            meter,
            model,
            tokens: Tokens::default(),
            counted: 0,
            events: 0,
        }
    }

    fn read(&mut self, piece: &[u8], is_stream: bool) {
        let lines = piece.split(|&byte| is_stream && byte == b'\n');
        self.events += lines.clone().filter(|it| it.starts_with(b"data:")).count() as u64;
        for text in lines.filter(|it| memmem::find(it, b"\"usage").is_some()) {
            match serde_json::from_slice(text.strip_prefix(b"data:").unwrap_or(text)) {
                Ok(Value::Array(events)) => events.iter().for_each(|event| self.add(event)),
                Ok(event) => self.add(&event),
                Err(_) => {}
            }
        }
    }

    /// Streamed Chat Completions name their tokens only if the client asks for that.
    fn estimate(&mut self, asked: u64) {
        if self.tokens == Tokens::default() {
            let usage =
                json!({ "input_tokens": asked / BYTES_IN_A_TOKEN, "output_tokens": self.events });
            self.add(&json!({ "usage": usage }));
        }
    }

    fn add(&mut self, event: &Value) {
        let inner = event.get("message").or(event.get("response"));
        let reply = inner.unwrap_or(event);
        if let Some(model) = reply["model"].as_str().or(reply["modelVersion"].as_str()) {
            self.model = Some(model.into());
        }
        let usage = reply.get("usage").or(reply.get("usageMetadata"));
        if let Some(usage) = usage.filter(|it| it.is_object()) {
            self.tokens = self.tokens.merge(Tokens::read(usage));
            let cost = self.meter.prices.of(self.model.as_deref(), self.tokens).0;
            (self.meter).count(Cost(cost.saturating_sub(self.counted)));
            self.counted = self.counted.max(cost);
        }
    }
}
