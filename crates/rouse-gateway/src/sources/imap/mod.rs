//! The mail that arrives in a mailbox, by IMAP. The event type is in `events.toml`.

mod dmarc;
mod mailbox;
mod message;

use std::sync::Arc;

use rouse_config::{ByteSize, ConfigPath, Duration, OneOrMany, Problem, Secret};
use rouse_connect::Pool;
use rouse_mail::{Account, Login, OAuth, Server};
use serde::Deserialize;

use self::mailbox::Mailbox;
use crate::event_types::{Declarations, built_in};
use crate::ingest::{HealthCheck, SourceContext, SourceKind, SourceTask};
use crate::polling::{self, DEFAULT_INTERVAL};

const INBOX: &str = "INBOX";
const MAX_SIZE: ByteSize = ByteSize::new(36 << 20);

/// Events come from the mail that arrives in a mailbox. Rouse marks nothing as read.
#[derive(Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The server, as `imaps://host`, or as `imap://host` for STARTTLS.
    #[schemars(with = "String")]
    url: Secret,
    /// The name to sign in with, which is mostly your address.
    user: String,
    /// The password of `user`. Gmail and others want an app password here.
    password: Option<Secret>,
    /// Signs in by XOAUTH2, in place of a password.
    oauth: Option<OAuth>,
    /// The mailbox to watch.
    #[schemars(extend("default" = INBOX))]
    mailbox: Option<String>,
    /// Whom you trust, as addresses or as `@domain`. Their mail must also pass DMARC.
    #[serde(default)]
    senders: OneOrMany<String>,
    /// The first word of the `Authentication-Results` header that your provider adds to each mail.
    /// Rouse knows those of Gmail and Microsoft 365.
    verified_by: Option<String>,
    /// How often Rouse looks for mail that the server has not announced.
    #[schemars(extend("default" = DEFAULT_INTERVAL))]
    interval: Option<Duration>,
    /// Of a larger mail, Rouse reads only the start, and keeps no attachment.
    #[schemars(extend("default" = MAX_SIZE))]
    max_size: Option<ByteSize>,
    /// A PEM file of the certificates to trust, in place of the system's.
    ca: Option<ConfigPath>,
}

impl Config {
    /// The account, which an `email` destination shares.
    pub fn account(&self) -> Result<Account, Problem> {
        Ok(Account {
            server: Server::imap(self.url.expose()).map_err(|form| Problem::new(["url"], form))?,
            login: Some(Login::new(
                &self.user,
                self.password.as_ref(),
                self.oauth.as_ref(),
            )?),
            ca: self.ca.clone(),
        })
    }

    fn mailbox(&self) -> &str {
        self.mailbox.as_deref().unwrap_or(INBOX)
    }

    fn verifier(&self) -> Option<&str> {
        let usual = Server::imap(self.url.expose())
            .ok()
            .and_then(|it| dmarc::usual_verifier(&it.host));
        self.verified_by.as_deref().or(usual)
    }

    fn lists_sender(&self, address: &str) -> bool {
        let domain = address.rfind('@').map_or("", |at| &address[at..]);
        let mut listed = self
            .senders
            .as_slice()
            .iter()
            .map(|it| it.trim().trim_start_matches('*'));
        listed.any(|it| it.eq_ignore_ascii_case(address) || it.eq_ignore_ascii_case(domain))
    }
}

impl SourceKind for Config {
    fn check(&self) -> Result<(), Problem> {
        self.account()?;
        let is_sender = |text: &String| {
            let (name, domain) = text.trim().split_once('@').unwrap_or_default();
            !domain.is_empty()
                && !domain.contains('*')
                && (name == "*" || !name.contains('*'))
                && !text.trim().contains([' ', '<', ','])
        };
        let senders = self.senders.as_slice();
        if !senders.iter().all(is_sender) {
            return Err(Problem::new(
                ["senders"],
                r#"write each as "name@example.com" or "@example.com""#,
            ));
        }
        if !senders.is_empty()
            && self.verifier().is_none()
            && self.url.expose() != rouse_config::UNSET_URL
        {
            return Err(Problem::new(
                ["senders"],
                "needs `verified_by`, since anyone can write any sender. Open the source of a mail \
                 that you got, and give the first word of its topmost Authentication-Results header",
            ));
        }
        Ok(())
    }

    fn declarations(&self, source: &str) -> Result<Declarations, Problem> {
        built_in(source, include_str!("events.toml"))
    }

    fn activity(&self) -> Option<String> {
        Some(format!("watches {} of {}", self.mailbox(), self.user))
    }

    fn task(self: Arc<Self>, context: SourceContext) -> Option<SourceTask> {
        let feed = Mailbox::new(self, &context.pool)?;
        Some(polling::task(context, vec![feed]))
    }

    fn health_check(self: Arc<Self>, pool: &Pool) -> Option<HealthCheck> {
        Some(polling::health_check(vec![Mailbox::new(self, pool)?]))
    }
}
