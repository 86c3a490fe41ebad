//! The `email` destination: a reply to the mail that woke the run, or a mail to a fixed address.

mod reply;

use std::{path::Path, sync::OnceLock};

use async_trait::async_trait;
use rouse_config::{ConfigPath, Problem, Secret};
use rouse_connect::Pool;
use rouse_mail::{Account, ErrorKind, Imap, Letter, Login, OAuth, Server, Smtp, is_address};
use serde::Deserialize;

use self::reply::Received;
use super::{Progress, SendError, SendErrorKind, SendRequest, kind::Kind, outcome::SendResult};
use crate::messages::Content;

const MAX_REPLIES: u64 = 10;

/// Rouse writes each answer as a reply to the mail that woke the run. It leaves that reply as a
/// draft, unless `send` is set.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Email {
    /// The `imap` source whose mail this answers, and whose account it uses.
    source: Option<String>,
    /// Whether Rouse sends the mail by itself, through `smtp`.
    #[serde(default)]
    send: bool,
    /// The server to send through, as `smtps://host`, or as `smtp://host` for STARTTLS.
    smtp: Option<String>,
    /// The sender, as in `"Support <help@example.com>"`. The default is the user that signs in.
    from: Option<String>,
    /// With this, every result and notice goes to this address, and is no reply.
    to: Option<String>,
    /// The mailbox for drafts. By default, it is the one that the server marks as such.
    drafts: Option<String>,
    /// The most replies that Rouse sends in one thread, and to one sender in a day.
    #[schemars(extend("default" = MAX_REPLIES))]
    max_replies: Option<u64>,
    /// The name to sign in to `smtp` with. By default, Rouse signs in as `source` does.
    user: Option<String>,
    /// The password of `user`.
    password: Option<Secret>,
    /// Signs `user` in by XOAUTH2, in place of a password.
    oauth: Option<OAuth>,
    /// A PEM file of the certificates to trust for `smtp`. The default is that of `source`.
    ca: Option<ConfigPath>,
    #[serde(skip)]
    mailbox: OnceLock<Account>,
}

fn failure(error: rouse_mail::Error) -> SendError {
    let kind = match error.kind {
        ErrorKind::Down => SendErrorKind::Down,
        ErrorKind::Broken => SendErrorKind::Broken,
        ErrorKind::Deferred => SendErrorKind::Rejected,
        ErrorKind::Refused => SendErrorKind::Refused,
    };
    kind.because(error.message)
}

impl Email {
    /// Takes the account of its `source` from `find`. The host knows no sources itself.
    pub fn link(&self, find: impl FnOnce(&str) -> Option<Account>) {
        if let Some(account) = self.source.as_deref().and_then(find) {
            self.mailbox.get_or_init(|| account);
        }
    }

    /// `None` if it only leaves drafts.
    fn smtp(&self) -> Result<Option<Account>, Problem> {
        let url = match (&self.smtp, self.send) {
            (Some(url), true) => url,
            (None, true) => {
                return Err(Problem::new(
                    ["send"],
                    "needs `smtp`, the server to send through",
                ));
            }
            (_, false) => return Ok(None),
        };
        let shared = self.mailbox.get();
        let own = self
            .user
            .as_ref()
            .map(|user| Login::new(user, self.password.as_ref(), self.oauth.as_ref()));
        Ok(Some(Account {
            server: Server::smtp(url).map_err(|form| Problem::new(["smtp"], form))?,
            login: own.transpose()?.or_else(|| shared?.login.clone()),
            ca: self.ca.clone().or_else(|| shared?.ca.clone()),
        }))
    }

    fn sender(&self) -> &str {
        let shared = || Some(self.mailbox.get()?.login.as_ref()?.user.as_str());
        self.from
            .as_deref()
            .or(self.user.as_deref())
            .or_else(shared)
            .unwrap_or_default()
    }

    async fn drafts(&self, base_dir: &Path) -> Result<Imap, SendError> {
        let account = self
            .mailbox
            .get()
            .ok_or_else(|| SendErrorKind::Broken.because("a draft needs `source`"))?;
        Imap::connect(account, base_dir).await.map_err(failure)
    }

    /// The mail for `content`, and why Rouse must not send it by itself. `None` if there is none.
    fn letter<'a>(
        &'a self,
        id: &'a str,
        content: &'a Content,
    ) -> Result<Option<(Letter<'a>, Option<String>)>, SendError> {
        let received = Received::of(content, self.source.as_deref());
        let most = self.max_replies.unwrap_or(MAX_REPLIES);
        let mut letter = Letter {
            id,
            from: self.sender(),
            to: self.to.as_deref().unwrap_or_default(),
            subject: content.trigger().unwrap_or("Rouse").to_owned(),
            references: Vec::new(),
            text: content.answer().unwrap_or_default().to_owned(),
        };
        if let Some(to) = &self.to {
            match content {
                Content::Notice(notice) => letter.text.clone_from(&notice.text),
                Content::Result { report, .. } if letter.text.is_empty() => {
                    letter.text = report
                        .error
                        .as_ref()
                        .map_or(String::new(), |error| format!("The run failed: {error}"));
                }
                Content::Result { .. } => {}
            }
            // This mail may bounce or get an automatic answer, which would wake the trigger again.
            if letter.text.is_empty() || received.as_ref().is_some_and(Received::is_auto_reply) {
                return Ok(None);
            }
            let answered = received.filter(|it| {
                it.from()
                    .is_some_and(|from| to.to_ascii_lowercase().contains(from))
            });
            return Ok(Some((letter, answered.and_then(|it| it.excess(most)))));
        }
        let Some(received) = received else {
            let source = self.source.as_deref().unwrap_or_default();
            return match content.answer() {
                Some(_) => Err(SendErrorKind::Refused.because(format!(
                    "this destination answers mail of the source {source}; for other results, set `to`"
                ))),
                None => Ok(None),
            };
        };
        let Some(from) = received
            .from()
            .filter(|_| !letter.text.is_empty() && !received.is_auto_reply())
        else {
            return Ok(None);
        };
        (letter.to, letter.subject, letter.references) =
            (from, received.reply_subject(), received.references());
        Ok(Some((letter, received.objection(most))))
    }

    fn problem(&self) -> Result<(), Problem> {
        let (key, message) = match (&self.source, self.mailbox.get()) {
            (Some(_), None) => ("source", "must name a source of the kind \"imap\""),
            (None, _) if !self.send || self.to.is_none() => (
                "source",
                "is missing: name the \"imap\" source to answer, or set `to`, `smtp` and `send = true`",
            ),
            _ if self.user.is_none() && (self.password.is_some() || self.oauth.is_some()) => {
                ("user", "is missing, and `password` or `oauth` needs it")
            }
            _ if !is_address(self.sender()) => (
                "from",
                "must be the sender's address, like \"help@example.com\"",
            ),
            _ if self.to.as_deref().is_some_and(|to| !is_address(to)) => {
                ("to", "must be one mail address")
            }
            _ => return self.smtp().map(drop),
        };
        Err(Problem::new([key], message))
    }
}

#[async_trait]
impl Kind for Email {
    async fn send(&self, request: SendRequest<'_>) -> SendResult {
        let (delivery, base_dir) = (request.delivery, &request.context.base_dir);
        let Some((letter, objection)) = self.letter(&delivery.id, &delivery.message.content)?
        else {
            return Ok(Progress::Skipped.into());
        };
        let smtp = self
            .smtp()
            .map_err(|problem| SendErrorKind::Broken.because(problem.to_string()))?;
        if let (Some(account), None) = (&smtp, &objection) {
            let session = Smtp::connect(account, base_dir).await.map_err(failure)?;
            request.record_call.await?;
            session.send(&letter).await.map_err(failure)?;
            return Ok(Progress::Done.into());
        }
        let mut imap = self.drafts(base_dir).await?;
        imap.leave_draft(self.drafts.as_deref(), &letter)
            .await
            .map_err(failure)?;
        match objection.filter(|_| smtp.is_some()) {
            Some(why) => Err(SendErrorKind::Refused.because(format!(
                "it is in your drafts and was not sent, because {why}"
            ))),
            None => Ok(Progress::Done.into()),
        }
    }

    fn check(&self, name: &str) -> Result<(), Problem> {
        self.problem().map_err(|problem| {
            let inner = problem.key().iter().map(String::as_str);
            Problem::new(
                ["destinations", name].into_iter().chain(inner),
                problem.message(),
            )
        })
    }

    async fn health(&self, base_dir: &Path, _: &Pool) -> Result<(), String> {
        if let Ok(Some(account)) = self.smtp() {
            Smtp::connect(&account, base_dir)
                .await
                .map_err(|error| failure(error).cause)?;
        }
        if self.source.is_some() {
            let mut imap = self.drafts(base_dir).await.map_err(|error| error.cause)?;
            imap.open_drafts(self.drafts.as_deref())
                .await
                .map_err(|error| error.message)?;
        }
        Ok(())
    }

    fn detail(&self) -> Option<String> {
        let (what, how) = (
            if self.to.is_some() {
                "message"
            } else {
                "reply"
            },
            if self.send { "sent" } else { "left as a draft" },
        );
        Some(format!("{what} ({how})"))
    }

    fn location(&self) -> Option<String> {
        Some(format!(
            "from {} to {}",
            self.sender(),
            self.to.as_deref().unwrap_or("the mail's sender")
        ))
    }

    fn takes_notices(&self) -> bool {
        self.to.is_some()
    }
}

#[cfg(test)]
pub(super) mod tests;
