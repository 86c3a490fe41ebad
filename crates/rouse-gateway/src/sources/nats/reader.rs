//! Reads a stream from the stored position.
//!
//! Each connection makes its consumer anew at that position. So the store alone says what has been
//! read, and messages keep their order through a crash.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::context::{ConsumerInfoErrorKind, GetStreamErrorKind};
use async_nats::jetstream::stream::{RetentionPolicy, State, Stream};
use async_nats::{Client, Subject, jetstream};
use futures_util::StreamExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Config;
use crate::polling::{FailureKind, Pass, PollError, Start};
use crate::sources::queue::{BYTES_IN_A_PASS, Message, header_map};

const POSITION: &str = "position";
const CONSUMER: &str = "consumer";
/// Rouse replaces only a consumer that has this description.
const DESCRIPTION: &str = "Made by Rouse";
const MESSAGES_IN_A_PASS: usize = 10_000;
/// After this long without a message, a pass checks that the consumer still works.
const IDLE: Duration = Duration::from_secs(5);
/// How long a pass waits for a further message that the server says it has.
const LINGER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Position {
    /// Every message up to this one is stored.
    sequence: u64,
    /// No message up to `sequence` is later than this, in nanoseconds by the server's clock.
    time: i64,
    /// Set when the stream had to be read again from its start. Messages up to this time are known.
    known_until: i64,
}

pub(super) struct Reader {
    client: Client,
    stream: Stream,
    consumer: PullConsumer,
    messages: pull::Stream,
    lost: CancellationToken,
    position: Position,
    /// How many messages the consumer has delivered.
    delivered: u64,
    /// Whether the server had more for Rouse when it last said.
    is_behind: bool,
    /// What the last check of an idle consumer found: the stream's end, or that it is stuck.
    idle: Option<Result<Position, ()>>,
    unacknowledged: Vec<Subject>,
}

fn failure(error: impl Display) -> PollError {
    FailureKind::Transient.because(format!("NATS: {error}"))
}

/// The time of an empty stream is the year 1, which counts as 0.
fn nanoseconds(time: async_nats::datetime::DateTime) -> i64 {
    time.unix_timestamp_nanos().try_into().unwrap_or_default()
}

pub(super) async fn find_stream(
    config: &Config,
    client: Client,
    pass: &mut Pass,
) -> Result<Stream, PollError> {
    let name = &config.stream;
    jetstream::new(client)
        .get_stream(name)
        .await
        .map_err(|error| match error.kind() {
            GetStreamErrorKind::JetStream(refusal) if refusal.code() == 404 => {
                // All that the stream gets once it exists is new.
                let position: Position = pass.recall(POSITION).unwrap_or_default();
                pass.remember(POSITION, &position);
                FailureKind::Permanent.because(format!(
                    "NATS has no stream {name}; create it, or correct `stream`"
                ))
            }
            _ => failure(format!(
                "{error}; JetStream must be on, and open to this user"
            )),
        })
}

/// Whether the messages from `sequence` on, which the consumer did not get, may have been Rouse's.
fn may_have_lost(config: &Config, stream: &Stream, state: &State, sequence: u64) -> bool {
    let limits = &stream.cached_info().config;
    let has_limits = !limits.max_age.is_zero() || limits.max_messages > 0 || limits.max_bytes > 0;
    match (limits.retention, &config.subject) {
        (RetentionPolicy::Limits, None) => true,
        // Other subjects leave such a stream as their own consumers acknowledge them.
        (RetentionPolicy::Interest | RetentionPolicy::WorkQueue, Some(_)) if !has_limits => false,
        _ => sequence < state.first_sequence,
    }
}

fn discarded(config: &Config, sequence: u64) -> String {
    format!(
        "the stream {} discarded messages from number {sequence} on before Rouse read them",
        config.stream
    )
}

/// Whether another message now has the number of the last one that Rouse read. A server that loses
/// power forgets its newest messages, and gives their numbers out again.
async fn is_overwritten(stream: &Stream, position: Position) -> bool {
    // An error is no sign of that: the message may have expired.
    let found = stream.get_raw_message(position.sequence).await;
    found.is_ok_and(|it| nanoseconds(it.time) > position.time)
}

/// Where to go on, which is a gap if it is not where Rouse stopped.
async fn resume(config: &Config, stream: &Stream, pass: &mut Pass) -> Position {
    let (state, retention) = (
        &stream.cached_info().state,
        stream.cached_info().config.retention,
    );
    let before_first = state.first_sequence.saturating_sub(1);
    let Some(mut position) = pass.recall::<Position>(POSITION) else {
        let is_latest = config.start == Start::Latest && retention != RetentionPolicy::WorkQueue;
        return Position {
            sequence: if is_latest {
                state.last_sequence
            } else {
                before_first
            },
            time: nanoseconds(state.last_timestamp),
            known_until: 0,
        };
    };
    let is_newer = state.messages > 0 && nanoseconds(state.first_timestamp) > position.time;
    if state.last_sequence < position.sequence
        || (position.sequence > before_first
            && (is_newer || is_overwritten(stream, position).await))
    {
        pass.gap = Some(format!(
            "the stream {} was made anew, or has lost its end",
            config.stream
        ));
        (position.sequence, position.known_until) = (before_first, position.time);
    } else if before_first > position.sequence {
        if may_have_lost(config, stream, state, position.sequence + 1) {
            pass.gap = Some(discarded(config, position.sequence + 1));
        }
        position.sequence = before_first;
    }
    position
}

/// With interest retention, a message goes as soon as no consumer wants it. This consumer holds the
/// messages while `name` is replaced.
fn holder_of(name: &str) -> String {
    format!("{name}-hold")
}

/// Fails if the consumer is another program's.
async fn exists(stream: &Stream, consumer: &str) -> Result<bool, PollError> {
    match stream.consumer_info(consumer).await {
        Ok(found) if found.config.description.as_deref() == Some(DESCRIPTION) => Ok(true),
        Ok(_) => Err(FailureKind::Permanent.because(format!(
            "the consumer {consumer} is another program's; set `consumer` to a name that is free"
        ))),
        Err(error) if error.kind() == ConsumerInfoErrorKind::NotFound => Ok(false),
        Err(error) => Err(failure(error)),
    }
}

async fn make_consumer(
    config: &Config,
    stream: &Stream,
    name: &str,
    after: u64,
) -> Result<PullConsumer, PollError> {
    let retention = stream.cached_info().config.retention;
    let settings = pull::Config {
        description: Some(DESCRIPTION.into()),
        filter_subject: config.subject.clone().unwrap_or_default(),
        deliver_policy: match retention {
            RetentionPolicy::WorkQueue => DeliverPolicy::All,
            _ => DeliverPolicy::ByStartSequence {
                start_sequence: after + 1,
            },
        },
        ..Default::default()
    };
    let refused = |error| failure(format!("cannot make a consumer: {error}"));
    if retention == RetentionPolicy::Limits {
        // Such a stream keeps its messages anyway, so Rouse leaves nothing on the server.
        let passing = pull::Config {
            ack_policy: AckPolicy::None,
            inactive_threshold: Duration::from_secs(120),
            memory_storage: true,
            num_replicas: 1,
            ..settings
        };
        return stream.create_consumer(passing).await.map_err(refused);
    }
    let durable = |name: &str| pull::Config {
        durable_name: Some(name.into()),
        ack_wait: Duration::from_secs(60 * 60),
        max_ack_pending: 2 * MESSAGES_IN_A_PASS as i64,
        ..settings.clone()
    };
    let (holder, is_replaced) = (holder_of(name), exists(stream, name).await?);
    let needs_holder = retention == RetentionPolicy::Interest;
    if needs_holder {
        stream
            .get_or_create_consumer(&holder, durable(&holder))
            .await
            .map_err(refused)?;
    }
    if is_replaced {
        stream.delete_consumer(name).await.map_err(refused)?;
    }
    let consumer = stream
        .create_consumer(durable(name))
        .await
        .map_err(refused)?;
    if consumer.cached_info().delivered.consumer_sequence > 0 {
        return Err(failure(format!(
            "another program reads the consumer {name}; set `consumer`"
        )));
    }
    if needs_holder {
        stream.delete_consumer(&holder).await.map_err(refused)?;
    }
    Ok(consumer)
}

impl Reader {
    pub(super) async fn open(
        config: &Config,
        name: &str,
        base_dir: &Path,
        pass: &mut Pass,
    ) -> Result<Self, PollError> {
        let lost = CancellationToken::new();
        let client = config.connect(base_dir, lost.clone()).await?;
        let stream = find_stream(config, client.clone(), pass).await?;
        let position = resume(config, &stream, pass).await;
        pass.remember(POSITION, &position);
        let retention = stream.cached_info().config.retention;
        if retention == RetentionPolicy::Interest
            && pass.recall(CONSUMER) == Some(name.to_owned())
            && !exists(&stream, name).await?
            && !exists(&stream, &holder_of(name)).await?
        {
            pass.gap = Some(format!(
                "the consumer {name} was gone, so the stream kept nothing for Rouse"
            ));
            pass.forget(CONSUMER);
        }
        let consumer = make_consumer(config, &stream, name, position.sequence).await?;
        if retention != RetentionPolicy::Limits {
            pass.remember(CONSUMER, &name);
            pass.leaves_behind(&format!(
                "The stream keeps messages for its consumer until you run `nats consumer rm {} {name}`.",
                config.stream
            ));
        }
        let messages = (consumer.stream())
            .max_messages_per_batch(MESSAGES_IN_A_PASS)
            .max_bytes_per_batch(BYTES_IN_A_PASS.max(2 * client.max_payload()))
            .messages();
        Ok(Self {
            messages: messages.await.map_err(failure)?,
            client,
            stream,
            consumer,
            lost,
            position,
            delivered: 0,
            is_behind: true,
            idle: None,
            unacknowledged: Vec::new(),
        })
    }

    /// False if the store did not take the last pass, whose messages must then be read again.
    pub(super) fn follows(&self, pass: &Pass) -> bool {
        pass.recall(POSITION) == Some(self.position)
    }

    pub(super) async fn read(
        &mut self,
        config: &Arc<Config>,
        pass: &mut Pass,
    ) -> Result<(), PollError> {
        for reply in std::mem::take(&mut self.unacknowledged) {
            self.client
                .publish(reply, Default::default())
                .await
                .map_err(failure)?;
        }
        let (messages, hole) = self.receive(config).await?;
        let hole = match messages.is_empty() && self.unacknowledged.is_empty() {
            true => self.check_idle(config).await?.or(hole),
            false => hole,
        };
        let mut gap = None;
        if let Some(sequence) = hole {
            let state = self.stream.get_info().await.map_err(failure)?.state;
            gap = may_have_lost(config, &self.stream, &state, sequence)
                .then(|| discarded(config, sequence));
        }
        let config = Arc::clone(config);
        pass.append(messages, move |context, message| {
            config.common().event(context, message)
        })
        .await?;
        pass.gap = gap;
        pass.remember(POSITION, &self.position);
        Ok(())
    }

    /// Returns the new messages, and the first number that they skip.
    async fn receive(&mut self, config: &Config) -> Result<(Vec<Message>, Option<u64>), PollError> {
        let acknowledges = self.stream.cached_info().config.retention != RetentionPolicy::Limits;
        let (mut messages, mut hole, mut bytes, mut wait) = (Vec::new(), None, 0, IDLE);
        for _ in 0..MESSAGES_IN_A_PASS {
            let next = match self
                .lost
                .run_until_cancelled(timeout(wait, self.messages.next()))
                .await
            {
                Some(Ok(Some(next))) => next.map_err(failure)?,
                Some(Err(_)) => break,
                Some(Ok(None)) | None => return Err(failure("the connection was lost")),
            };
            let info = next.info().map_err(failure)?;
            let (sequence, time) = (info.stream_sequence, nanoseconds(info.published));
            self.delivered += 1;
            if info.consumer_sequence != self.delivered {
                return Err(failure(
                    "a message went missing on its way, and will be read again",
                ));
            }
            // With a filter, a consumer that keeps up skips only other subjects.
            if sequence > self.position.sequence + 1 && (self.is_behind || config.subject.is_none())
            {
                hole = hole.or(Some(self.position.sequence + 1));
            }
            (self.is_behind, self.idle, wait) = (info.pending > 0, None, LINGER);
            let message = next.message;
            self.unacknowledged
                .extend(message.reply.filter(|_| acknowledges));
            if sequence > self.position.sequence && time > self.position.known_until {
                let headers = message.headers.iter().flat_map(|all| all.iter());
                let headers = headers.filter_map(|(name, values)| {
                    Some((
                        AsRef::<str>::as_ref(name),
                        values.first()?.as_str().as_bytes(),
                    ))
                });
                bytes += message.payload.len();
                messages.push(Message {
                    id: format!("{}:{sequence}:{time}", config.stream),
                    name: message.subject.to_string(),
                    time: Timestamp::from_nanosecond(time.into()).ok(),
                    headers: header_map(headers),
                    meta: json!({ "subject": message.subject.as_str(), "sequence": sequence }),
                    payload: message.payload,
                });
            }
            self.position.sequence = self.position.sequence.max(sequence);
            self.position.time = self.position.time.max(time);
            if !self.is_behind || bytes > BYTES_IN_A_PASS {
                break;
            }
        }
        Ok((messages, hole))
    }

    /// Follows the stream past other subjects, so that their expiry is not taken for a gap. The
    /// consumer learns of a message after the stream does, so this goes by the check before.
    async fn check_idle(&mut self, config: &Config) -> Result<Option<u64>, PollError> {
        let state = self.stream.get_info().await.map_err(failure)?.state;
        let consumer = self.consumer.get_info().await.map_err(failure)?;
        let is_done =
            consumer.num_pending == 0 && consumer.delivered.consumer_sequence == self.delivered;
        let end = Position {
            sequence: state.last_sequence,
            time: nanoseconds(state.last_timestamp).max(self.position.time),
            ..self.position
        };
        match (self.idle.replace(is_done.then_some(end).ok_or(())), is_done) {
            (Some(Err(())), false) => Err(failure("the consumer has stopped delivering")),
            (Some(Ok(end)), true) => {
                let could_lose = std::mem::take(&mut self.is_behind) || config.subject.is_none();
                let hole = self.position.sequence + 1;
                if end.sequence < hole {
                    return Ok(None);
                }
                self.position = end;
                Ok(could_lose.then_some(hole))
            }
            _ => Ok(None),
        }
    }
}
