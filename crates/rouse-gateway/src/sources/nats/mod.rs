//! The messages of a NATS JetStream stream.

mod reader;

use std::error::Error as _;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use rouse_config::{ConfigPath, OneOrMany, Problem, Secret, UNSET_URL};
use rouse_connect::Pool;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use self::reader::Reader;
use super::queue::{FIRST_RETRY, queue_table};
use crate::ingest::{HealthCheck, SourceContext, SourceKind, SourceTask};
use crate::polling::{self, FailureKind, Feed, Pass, PollError};

queue_table! {
    /// Events come from a stream of NATS JetStream. Each message is a JSON object.
    pub struct Config {
        /// The server, as in `nats://host:4222`, or several servers of one cluster.
        url: OneOrMany<Secret>,
        /// The stream to read.
        stream: String,
        /// Only messages with this subject are read. It may have the wildcards `*` and `>`.
        subject: Option<String>,
        /// The name of Rouse's consumer on a stream with interest or work-queue retention. The
        /// default is `rouse-` and the source's name.
        consumer: Option<String>,
        /// A token to sign in with.
        token: Option<Secret>,
        /// A `.creds` file with a user's JWT and key, or a file with an NKey's seed.
        credentials: Option<ConfigPath>,
    }
}

impl Config {
    fn servers(&self) -> Result<Vec<ServerAddr>, Problem> {
        let urls = self
            .url
            .as_slice()
            .iter()
            .flat_map(|it| it.expose().split(','));
        let parse = |url: &str| {
            url.trim()
                .parse::<ServerAddr>()
                .ok()
                .filter(|it| !it.is_websocket())
        };
        let servers: Option<Vec<_>> = urls.map(parse).collect();
        (servers.filter(|all| !all.is_empty()))
            .ok_or_else(|| Problem::new(["url"], r#"expected an address like "nats://host:4222""#))
    }

    /// `lost` is cancelled when the connection ends.
    async fn connect(&self, base_dir: &Path, lost: CancellationToken) -> Result<Client, PollError> {
        let servers = self
            .servers()
            .map_err(|it| FailureKind::Permanent.because(it.message()))?;
        let (first, common) = (&servers[0], self.common());
        let is_local =
            |it: &ServerAddr| rouse_net::is_loopback_host(it.host()) && !it.tls_required();
        let mut options = match common.tls_config(servers.iter().all(is_local), base_dir)? {
            Some(tls) => ConnectOptions::new()
                .tls_client_config(tls)
                .require_tls(true),
            None => {
                // A server may still insist on TLS. Without this, the client would pick the
                // cryptography by itself.
                let tls = rouse_net::tls::client_config(&Default::default(), base_dir);
                tls.map_or(ConnectOptions::new(), |it| {
                    ConnectOptions::new().tls_client_config(it).tls_optional()
                })
            }
        };
        let decoded = |text: &str| {
            percent_encoding::percent_decode_str(text)
                .decode_utf8_lossy()
                .into_owned()
        };
        let in_url = (first.username().map(decoded), first.password().map(decoded));
        options = match (common.login(), &self.token, in_url) {
            (Some((user, password)), ..) | (_, None, (Some(user), Some(password))) => {
                options.user_and_password(user, password)
            }
            (_, Some(token), _) => options.token(token.expose().into()),
            (.., (Some(token), None)) => options.token(token),
            _ => options,
        };
        if let Some(file) = self.credentials.as_ref().map(|it| it.resolve(base_dir)) {
            let read = std::fs::read_to_string(&file).and_then(|text| {
                match text.trim_start().starts_with("SU") {
                    true => Ok(options.nkey(text.split_whitespace().take(1).collect())),
                    false => options.credentials(&text),
                }
            });
            options = read.map_err(|error| {
                FailureKind::Permanent.because(format!("cannot read {}: {error}", file.display()))
            })?;
        }
        let on_event = move |event| {
            if matches!(
                event,
                Event::Disconnected | Event::Closed | Event::SlowConsumer(_)
            ) {
                lost.cancel();
            }
            std::future::ready(())
        };
        let place = format!("{}:{}", first.host(), first.port());
        // The next pass connects again, and starts from the stored position.
        let options = options
            .name("rouse")
            .max_reconnects(1)
            .event_callback(on_event);
        options.connect(servers).await.map_err(|error| {
            // The client reports most failures of a handshake as errors of I/O.
            let inner = error.source().and_then(|it| it.downcast_ref::<io::Error>());
            let is_tls =
                inner.is_some_and(|it| it.get_ref().is_some_and(|it| it.is::<rustls::Error>()));
            let (kind, fix) = match error.kind() {
                ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => (
                    FailureKind::Permanent,
                    "; check `user` and `password`, `token` or `credentials`",
                ),
                kind if is_tls || kind == ConnectErrorKind::Tls => {
                    (FailureKind::Permanent, "; check `tls` and `ca`")
                }
                _ => (FailureKind::Transient, ""),
            };
            kind.because(format!("cannot connect to {place}: {error}{fix}"))
        })
    }

    fn feed(self: Arc<Self>, pool: &Pool, source: &str) -> StreamFeed {
        StreamFeed {
            consumer: (self.consumer.clone())
                .unwrap_or_else(|| format!("rouse-{}", source.replace('.', "-"))),
            base_dir: pool.base_dir().into(),
            config: self,
            reader: None,
        }
    }
}

impl SourceKind for Config {
    fn check(&self) -> Result<(), Problem> {
        if self
            .url
            .as_slice()
            .iter()
            .all(|it| it.expose() != UNSET_URL)
        {
            self.servers()?;
        }
        let is_odd = |name: &str, banned: &str| {
            name.is_empty() || name.contains(|c: char| c.is_whitespace() || banned.contains(c))
        };
        for (key, name) in [
            ("stream", Some(&self.stream)),
            ("consumer", self.consumer.as_ref()),
        ] {
            if name.is_some_and(|name| is_odd(name, ".*>/\\")) {
                return Err(Problem::new(
                    [key],
                    "a name has no space, dot, slash, `*` or `>`",
                ));
            }
        }
        if (self.subject.as_ref()).is_some_and(|it| it.split('.').any(|part| is_odd(part, ""))) {
            return Err(Problem::new(
                ["subject"],
                r#"expected a subject like "orders.>""#,
            ));
        }
        self.common().check()
    }

    fn key_files(&self, base_dir: &Path) -> Vec<PathBuf> {
        let files = self.key.iter().chain(&self.credentials);
        files.map(|it| it.resolve(base_dir)).collect()
    }

    fn activity(&self) -> Option<String> {
        Some(format!("reads the stream {}", self.stream))
    }

    fn task(self: Arc<Self>, context: SourceContext) -> Option<SourceTask> {
        let feed = self.feed(&context.pool, &context.source);
        Some(polling::task(context, vec![feed]))
    }

    fn health_check(self: Arc<Self>, pool: &Pool) -> Option<HealthCheck> {
        Some(polling::health_check(vec![self.feed(pool, "")]))
    }
}

struct StreamFeed {
    config: Arc<Config>,
    consumer: String,
    base_dir: PathBuf,
    /// A pass takes the reader, and puts it back only if it succeeds.
    reader: Option<Reader>,
}

impl Feed for StreamFeed {
    const IS_FREQUENT: bool = true;

    fn name(&self) -> String {
        self.config.stream.clone()
    }

    /// Without the servers, since a cluster's list changes. The times tell another stream apart.
    fn identity(&self) -> Value {
        json!(self.config.stream)
    }

    fn interval(&self) -> Duration {
        FIRST_RETRY
    }

    async fn pass(&mut self, pass: &mut Pass) -> Result<(), PollError> {
        pass.next = Some(pass.now);
        let reader = match self.reader.take().filter(|it| it.follows(pass)) {
            Some(mut reader) => reader.read(&self.config, pass).await.map(|()| reader),
            None => Reader::open(&self.config, &self.consumer, &self.base_dir, pass).await,
        };
        self.reader = Some(reader?);
        Ok(())
    }

    async fn probe(&mut self, pass: &mut Pass) -> Result<(), PollError> {
        let client = self
            .config
            .connect(&self.base_dir, CancellationToken::new())
            .await?;
        reader::find_stream(&self.config, client, pass)
            .await
            .map(drop)
    }
}
