//! Changes of rows in PostgreSQL, from a logical replication slot.
//!
//! A pass peeks at the slot, which consumes nothing. The next pass moves the slot to the position
//! that is then in the store.

mod pgoutput;
mod publication;
mod setup;
mod values;

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use rouse_config::{OneOrMany, Problem, Secret, UNSET_URL};
use rouse_connect::Pool;
use rouse_store::Address;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_postgres::Client;
use tokio_postgres::types::{PgLsn, ToSql};

use self::pgoutput::{Change, Decoder};
use self::setup::failure;
use crate::ingest::{HealthCheck, SourceContext, SourceKind, SourceTask};
use crate::polling::{self, FailureKind, Feed, Pass, PollError};

const INTERVAL: rouse_config::Duration = rouse_config::Duration::from_secs(1);
/// Rouse changes and drops only a publication or a slot whose name starts with this.
const PREFIX: &str = "rouse_";
const POSITION: &str = "position";

/// A pass ends at the first commit after this many messages, or after this much of the log.
const MESSAGES_IN_A_PASS: i32 = 100_000;
const LOG_IN_A_PASS: u64 = 256 << 20;
/// The most bytes of changes that wait in memory, however large their transaction is.
const BYTES_IN_MEMORY: usize = 16 << 20;
/// While the tables are idle, the slot follows the log after this much time or this many bytes.
const FOLLOW_AFTER: (Duration, u64) = (Duration::from_secs(10), 8 << 20);
/// The longest time for which a migration of the tables goes unnoticed.
const REVIEW_AFTER: Duration = Duration::from_secs(10);

/// Events come from the rows that change in a PostgreSQL database.
#[derive(Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The database, as in `postgres://user:password@host/database`. The user needs `REPLICATION`.
    url: Secret,
    /// The tables to watch, such as `"orders"` or `"billing.invoices"`.
    tables: OneOrMany<String>,
    /// Which changes make events. The default is all of them.
    operations: Option<OneOrMany<Operation>>,
    /// The name of the replication slot and of the publication. The default is `rouse_` and the
    /// source's name.
    slot: Option<String>,
    /// The least time between two looks at an idle slot.
    #[schemars(extend("default" = INTERVAL))]
    interval: Option<rouse_config::Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Operation {
    Insert,
    Update,
    Delete,
    Truncate,
}

impl Config {
    fn address(&self) -> Result<Address, Problem> {
        let url = self.url.expose();
        if !url.trim().starts_with("postgres") {
            let message = "expected a URL like postgres://user:password@host/database";
            return Err(Problem::new(["url"], message));
        }
        url.parse::<Address>()
            .map_err(|error| Problem::new(["url"], error.to_string()))
    }

    fn slot(&self, source: &str) -> String {
        let legal = |c: char| {
            if c.is_ascii_alphanumeric() {
                c.to_ascii_lowercase()
            } else {
                '_'
            }
        };
        let usual = || {
            PREFIX
                .chars()
                .chain(source.chars().map(legal))
                .take(63)
                .collect()
        };
        self.slot.clone().unwrap_or_else(usual)
    }

    fn publishes(&self, operation: Operation) -> bool {
        (self.operations.as_ref()).is_none_or(|all| all.as_slice().contains(&operation))
    }

    async fn connect(&self, base_dir: &Path) -> Result<Client, PollError> {
        let address = self
            .address()
            .map_err(|it| FailureKind::Permanent.because(it.message()))?;
        let client = address.connect(base_dir).await.map_err(|cause| {
            FailureKind::Transient.because(format!("cannot connect to {address}: {cause}"))
        })?;
        // The slot writes each value as text, by these settings.
        let settings = "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET extra_float_digits = 1;
                        SET statement_timeout = 0";
        client.batch_execute(settings).await.map_err(failure)?;
        Ok(client)
    }

    /// Drops the slot and the publication of the source `name`, and returns their name if either
    /// was there.
    pub async fn drop_slot(&self, name: &str, base_dir: &Path) -> Result<Option<String>, String> {
        let slot = self.slot(name);
        let dropped = async { setup::drop_all(&self.connect(base_dir).await?, &slot).await };
        Ok(dropped
            .await
            .map_err(|error| error.message)?
            .then_some(slot))
    }
}

impl SourceKind for Config {
    fn key_files(&self, _: &Path) -> Vec<PathBuf> {
        Vec::from_iter(self.address().ok().and_then(|it| it.key_file()))
    }

    fn check(&self) -> Result<(), Problem> {
        if self.url.expose() != UNSET_URL {
            self.address()?;
        }
        if self.tables.as_slice().is_empty() {
            return Err(Problem::new(["tables"], "name at least one table"));
        }
        if (self.operations.as_ref()).is_some_and(|all| all.as_slice().is_empty()) {
            return Err(Problem::new(
                ["operations"],
                "name at least one, or leave the key out",
            ));
        }
        let is_legal = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '_');
        let slot = self.slot("");
        if !slot.starts_with(PREFIX) || slot.len() > 63 || !slot.chars().all(is_legal) {
            let rule =
                "must start with `rouse_`, and have at most 63 small letters, digits and `_`";
            return Err(Problem::new(["slot"], rule));
        }
        Ok(())
    }

    fn activity(&self) -> Option<String> {
        Some(format!(
            "reads the changes of {}",
            self.tables.as_slice().join(", ")
        ))
    }

    fn task(self: Arc<Self>, context: SourceContext) -> Option<SourceTask> {
        let feed = SlotFeed {
            slot: self.slot(&context.source),
            base_dir: context.pool.base_dir().into(),
            config: self,
            client: None,
            idle_to: 0,
            saved: Instant::now(),
            reviewed: None,
        };
        Some(polling::task(context, vec![feed]))
    }

    fn health_check(self: Arc<Self>, pool: &Pool) -> Option<HealthCheck> {
        let base_dir = pool.base_dir().to_owned();
        let check = async move {
            let client = self.connect(&base_dir).await?;
            let warning = setup::check_server(&client).await?;
            publication::check(&client, &self).await.map(|()| warning)
        };
        Some(Box::pin(async {
            check.await.map_err(|error| error.message)
        }))
    }
}

struct SlotFeed {
    config: Arc<Config>,
    slot: String,
    base_dir: PathBuf,
    /// A pass takes the client, and puts it back only if it succeeds.
    client: Option<Client>,
    /// The last peek found no change up to here.
    idle_to: u64,
    saved: Instant,
    /// When the publication was last compared with the tables, and the warning from that.
    reviewed: Option<(Instant, Option<String>)>,
}

impl SlotFeed {
    /// Moves the slot to the stored position. Returns that and the end of the server's log, or
    /// `None` if the slot has set a new position, which must be stored first.
    async fn confirm(
        &self,
        client: &Client,
        pass: &mut Pass,
    ) -> Result<Option<(u64, u64)>, PollError> {
        let (confirmed, is_new) = setup::slot(client, &self.slot).await?;
        let end = client
            .query_one("SELECT pg_current_wal_flush_lsn()", &[])
            .await;
        let end: u64 = end.map_err(failure)?.get::<_, PgLsn>(0).into();
        let stored = pass.recall::<u64>(POSITION);
        if let Some(stored) = stored.filter(|it| !is_new && (confirmed..=end).contains(it)) {
            if stored > confirmed {
                let sql = "SELECT FROM pg_replication_slot_advance($1, $2)";
                client
                    .execute(sql, &[&self.slot, &PgLsn::from(stored)])
                    .await
                    .map_err(failure)?;
            }
            return Ok(Some((stored, end)));
        }
        let slot = &self.slot;
        pass.gap = stored.map(|_| match is_new {
            true => format!(
                "the slot {slot} or its publication was gone, or had fallen behind by more than \
                 `max_slot_wal_keep_size`, so Rouse made a new one"
            ),
            false => format!(
                "the slot {slot} is not where Rouse left it. A backup was restored, or another \
                 program reads the slot; give each reader a `slot` of its own"
            ),
        });
        pass.remember(POSITION, &confirmed);
        pass.leaves_behind(&format!(
            "Unless you have dropped it, the slot {slot} at {} keeps the database's log until the \
             disk is full. Run there: SELECT pg_drop_replication_slot('{slot}'); \
             DROP PUBLICATION {slot};",
            self.name()
        ));
        Ok(None)
    }

    /// Stores the changes up to `goal`. Returns how far it came, and whether there were any.
    async fn peek(
        &self,
        client: &Client,
        pass: &mut Pass,
        goal: u64,
    ) -> Result<(u64, bool), PollError> {
        let sql = "SELECT data FROM pg_logical_slot_peek_binary_changes(
                       $1, $2, $3, 'proto_version', '1', 'publication_names', $4)";
        let parameters: [&(dyn ToSql + Sync); 4] = [
            &self.slot,
            &PgLsn::from(goal),
            &MESSAGES_IN_A_PASS,
            &self.slot,
        ];
        let mut rows = pin!(client.query_raw(sql, parameters).await.map_err(failure)?);
        let (mut decoder, mut changes) = (Decoder::default(), Vec::new());
        let (mut count, mut bytes, mut has_changes) = (0_i64, 0, false);
        let read = |context: &SourceContext, change: Change| {
            change.event(&context.source, context.pipeline.limits.ingest_body)
        };
        while let Some(row) = rows.try_next().await.map_err(failure)? {
            let message: Vec<u8> = row.get(0);
            (count, bytes) = (count + 1, bytes + message.len());
            decoder.read(message, &mut changes).ok_or_else(|| {
                FailureKind::Permanent
                    .because(format!("the slot {} does not speak pgoutput", self.slot))
            })?;
            has_changes |= !changes.is_empty();
            if bytes > BYTES_IN_MEMORY {
                bytes = 0;
                pass.append(std::mem::take(&mut changes), read).await?;
            }
        }
        pass.append(changes, read).await?;
        Ok(match count < MESSAGES_IN_A_PASS.into() {
            true => (goal.max(decoder.committed), has_changes),
            false => (decoder.committed, true),
        })
    }

    async fn read(&mut self, client: &Client, pass: &mut Pass) -> Result<(), PollError> {
        let Some((position, end)) = self.confirm(client, pass).await? else {
            (self.idle_to, pass.next) = (0, Some(pass.now));
            return Ok(());
        };
        let (started, goal) = (Instant::now(), end.min(position + LOG_IN_A_PASS));
        let (reached, has_changes) = match goal > position.max(self.idle_to) {
            true => self.peek(client, pass, goal).await?,
            false => (goal, false),
        };
        self.idle_to = if has_changes { 0 } else { reached };
        // If Rouse's own store is on this server, each saved position makes the log longer.
        let is_due = self.saved.elapsed() > FOLLOW_AFTER.0 || reached > position + FOLLOW_AFTER.1;
        if has_changes || is_due {
            pass.remember(POSITION, &reached);
            self.saved = Instant::now();
        }
        // Each peek makes the server read its recent log again.
        pass.next = Some(match reached < end {
            true => pass.now,
            false if has_changes => polling::paced(self.interval(), Duration::ZERO),
            false => polling::paced(self.interval(), started.elapsed()),
        });
        Ok(())
    }
}

impl Feed for SlotFeed {
    const IS_FREQUENT: bool = true;

    fn name(&self) -> String {
        self.config
            .address()
            .map(|it| it.to_string())
            .unwrap_or_default()
    }

    fn identity(&self) -> Value {
        json!([self.name(), self.slot])
    }

    fn interval(&self) -> Duration {
        self.config.interval.unwrap_or(INTERVAL).get()
    }

    async fn pass(&mut self, pass: &mut Pass) -> Result<(), PollError> {
        let client = match self.client.take() {
            Some(client) => client,
            None => {
                (self.idle_to, self.reviewed) = (0, None);
                let client = self.config.connect(&self.base_dir).await?;
                setup::check_server(&client).await?;
                client
            }
        };
        let review_after = self.interval().saturating_mul(10).min(REVIEW_AFTER);
        let (time, warning) = match self.reviewed.take() {
            Some(last) if last.0.elapsed() < review_after => last,
            _ => {
                let updated = publication::update(&client, &self.config, &self.slot, pass).await;
                (Instant::now(), updated?)
            }
        };
        pass.warning.clone_from(&warning);
        self.reviewed = Some((time, warning));
        self.read(&client, pass).await?;
        self.client = Some(client);
        Ok(())
    }
}
