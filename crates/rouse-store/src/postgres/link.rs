//! Opening a connection, with the settings that every query here counts on.

use std::error::Error as _;
use std::path::Path;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client, Config, Notification};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Address;
use crate::{Error, Result};

/// How long a server may be silent before its connection is given up.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

/// - The channel and the lock are the schema's own, so that one database can hold several stores.
/// - An answer means that the commit is on disk, whatever the server's default.
/// - Each query has an index. A plan that was made while its table was small must use it too.
/// - A process that has stopped or vanished is let go, with its snapshot.
const SETTINGS: &str = "
    SELECT set_config('rouse.schema', oid::text, false),
           set_config('rouse.channel', 'rouse_' || oid, false),
           set_config('rouse.sender', $1, false),
           set_config('synchronous_commit',
               replace(current_setting('synchronous_commit'), 'off', 'on'), false),
           set_config('default_transaction_isolation', 'read committed', false),
           set_config('enable_seqscan', 'off', false),
           set_config('jit', 'off', false),
           set_config('client_min_messages', 'error', false),
           set_config('idle_in_transaction_session_timeout', '5min', false),
           set_config('tcp_user_timeout', '10000', false),
           current_setting('server_encoding')
    FROM pg_namespace WHERE nspname = current_schema()";

/// Opens connections to one PostgreSQL database.
pub(super) struct Dialer {
    config: Config,
    tls: MakeRustlsConnect,
    /// A random id that distinguishes this process's notifications from those of others.
    pub(super) sender: String,
}

/// A connection that the current runtime drives.
pub(super) struct Link {
    pub(super) client: Client,
    /// Ends when the connection does.
    pub(super) notifications: mpsc::UnboundedReceiver<Notification>,
    pub(super) channel: String,
}

impl Address {
    /// Connects to a database that is no store, so the session keeps the server's own settings.
    pub async fn connect(&self, base_dir: &Path) -> Result<Client, String> {
        let tls = self
            .connector(base_dir)
            .map_err(|cause| cause.to_string())?;
        // A query may take any time, so only TCP can tell that the server is gone.
        let mut config = self.config.clone();
        config
            .keepalives_idle(REPLY_TIMEOUT)
            .keepalives_interval(REPLY_TIMEOUT / 3);
        let connected = ask(config.connect(tls)).await;
        let (client, connection) = connected.map_err(|error| match error {
            Error::Database(cause) => cause,
            other => other.to_string(),
        })?;
        tokio::spawn(connection);
        Ok(client)
    }

    fn connector(&self, base_dir: &Path) -> Result<MakeRustlsConnect, Box<dyn std::error::Error>> {
        let mut config = rouse_net::tls::client_config(&self.tls, base_dir)?;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

impl Dialer {
    pub(super) fn new(
        address: &Address,
        base_dir: &Path,
    ) -> std::result::Result<Self, Box<dyn std::error::Error>> {
        Ok(Self {
            config: address.config.clone(),
            tls: address.connector(base_dir)?,
            sender: rouse_ids::random_hex::<16>(),
        })
    }

    pub(super) async fn dial(&self) -> Result<Link> {
        let (client, mut connection) = ask(self.config.connect(self.tls.clone())).await?;
        let (notify, notifications) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(Ok(message)) =
                std::future::poll_fn(|cx| connection.poll_message(cx)).await
            {
                if let AsyncMessage::Notification(notification) = message {
                    let _ = notify.send(notification);
                }
            }
        });
        let settings = ask(client.query_opt(SETTINGS, &[&self.sender])).await?;
        let settings = settings.ok_or_else(|| {
            Error::database("its `search_path` names no schema that this user may use; create one")
        })?;
        let (channel, encoding): (String, String) = (settings.get(1), settings.get(10));
        if encoding != "UTF8" {
            let cause = format!("its encoding is {encoding}; create it with ENCODING 'UTF8'");
            return Err(Error::database(cause));
        }
        Ok(Link {
            client,
            notifications,
            channel,
        })
    }
}

pub(super) fn runtime() -> Result<Runtime> {
    let runtime = Builder::new_current_thread().enable_all().build();
    runtime.map_err(Error::database)
}

/// Waits for the server's answer, but not for ever.
pub(super) async fn ask<T>(
    request: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    let answer = timeout(REPLY_TIMEOUT, request).await;
    answer.map_err(|_| timed_out())?.map_err(explain)
}

pub(super) fn timed_out() -> Error {
    Error::database("PostgreSQL does not answer")
}

/// Leaves out the server's detail, which may quote a row and so a secret.
pub(super) fn explain(error: tokio_postgres::Error) -> Error {
    if let Some(refusal) = error.as_db_error() {
        let message = refusal.message().to_owned();
        return match *refusal.code() {
            SqlState::UNIQUE_VIOLATION => Error::Duplicate(message),
            SqlState::INSUFFICIENT_PRIVILEGE => Error::Database(format!(
                "{message}; make this user the database's owner, or GRANT it CREATE on the schema"
            )),
            SqlState::DUPLICATE_TABLE => Error::Database(format!(
                "{message}; give Rouse a database of its own, or a schema of its own with \
                 `options=-csearch_path%3DNAME` in the URL"
            )),
            _ => Error::Database(message),
        };
    }
    let mut text = error.to_string();
    if let Some(cause) = error.source() {
        text = format!("{text}: {cause}");
    }
    if text.contains("UnsupportedCertVersion") {
        text += "; issue the server's certificate again with a subjectAltName, which makes it \
                 version 3, or name that certificate itself as `sslrootcert`";
    } else if text.contains("TLS") {
        text += "; set `sslmode` or `sslrootcert` in the URL to suit the server";
    }
    Error::Database(text)
}
