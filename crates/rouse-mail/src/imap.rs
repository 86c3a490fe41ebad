//! One IMAP session.
//!
//! The library's own commands take a refusal or a lost connection for an empty result, which would
//! pass over mail. So commands go through [`Imap::command`], which checks how each one ends.

use std::fmt::{Debug, Display};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_imap::imap_proto::{
    AttributeValue, Capability, MailboxDatum, NameAttribute, RequestId, Response, ResponseCode,
    Status,
};
use async_imap::{Authenticator, Client, Session};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use jiff::Timestamp;
use rouse_net::tls::{Tls, client_config};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_rustls::TlsConnector;

use crate::account::{Account, Proof};
use crate::error::{Error, ErrorKind};
use crate::letter::Letter;

const TIMEOUT: Duration = Duration::from_secs(30);
/// The time for one whole message, on a slow line.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(5 * 60);

trait Io: AsyncRead + AsyncWrite + Unpin + Send + Debug {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Debug> Io for T {}

/// A session that has signed in. Drop it after any error.
pub struct Imap {
    session: Session<Box<dyn Io>>,
    place: String,
    can_idle: bool,
    /// Whether the server has announced mail since the last search.
    has_news: bool,
}

#[derive(Clone, Copy)]
pub struct MailboxState {
    pub validity: u32,
    /// The least UID that a new message can get.
    pub next: u32,
}

/// One message, as the server has it.
#[derive(Default)]
pub struct Fetched {
    pub bytes: Vec<u8>,
    pub arrived: Option<Timestamp>,
    pub is_draft: bool,
}

/// The server answers a refused token with a challenge, which gets an empty reply.
struct XOAuth2(String);

impl Authenticator for XOAuth2 {
    type Response = String;

    fn process(&mut self, _challenge: &[u8]) -> String {
        std::mem::take(&mut self.0)
    }
}

fn down(place: &str, cause: impl Display) -> Error {
    // The library's error for a reply that it cannot parse quotes that reply, which may be mail.
    let cause = cause.to_string();
    let cause = if cause.contains("during parsing") {
        "its reply is not IMAP"
    } else {
        &cause
    };
    ErrorKind::Down.because(format!("the connection to {place} failed: {cause}"))
}

async fn secure(
    account: &Account,
    base_dir: &Path,
    plain: Box<dyn Io>,
) -> Result<Box<dyn Io>, Error> {
    let broken = |cause: &dyn Display| {
        ErrorKind::Broken.because(format!(
            "TLS to {} failed: {cause}; check `url` and `ca`",
            account.server
        ))
    };
    let tls = Tls {
        roots: account.ca.as_ref().map(|it| it.resolve(base_dir)),
        ..Tls::default()
    };
    let config = client_config(&tls, base_dir).map_err(|error| broken(&error))?;
    let name = account
        .server
        .host
        .clone()
        .try_into()
        .map_err(|error| broken(&error))?;
    match TlsConnector::from(Arc::new(config))
        .connect(name, plain)
        .await
    {
        Ok(stream) => Ok(Box::new(stream)),
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => Err(broken(&error)),
        Err(error) => Err(down(&account.server.to_string(), error)),
    }
}

async fn sign_in(account: &Account, base_dir: &Path) -> Result<Session<Box<dyn Io>>, Error> {
    let (server, place) = (&account.server, account.server.to_string());
    let login = account
        .login
        .as_ref()
        .ok_or_else(|| ErrorKind::Broken.because("IMAP needs a `user`"))?;
    let secret = login.secret().await?;
    let plain = TcpStream::connect((server.host.as_str(), server.port)).await;
    let plain = plain.and_then(|it| it.set_nodelay(true).map(|()| it));
    let mut stream: Box<dyn Io> = Box::new(plain.map_err(|error| down(&place, error))?);
    if server.is_implicit_tls {
        stream = secure(account, base_dir, stream).await?;
    }
    let mut client = Client::new(stream);
    client
        .read_response()
        .await
        .map_err(|error| down(&place, error))?;
    if account.needs_starttls() {
        client
            .run_command_and_check_ok("STARTTLS", None)
            .await
            .map_err(|error| {
                down(
                    &place,
                    format!("it does not start TLS ({error}), so try imaps://"),
                )
            })?;
        client = Client::new(secure(account, base_dir, client.into_inner()).await?);
    }
    let signed_in = match login.proof {
        Proof::Password(_) => client.login(&login.user, &secret).await,
        Proof::OAuth(_) => {
            let proof = XOAuth2(format!(
                "user={}\x01auth=Bearer {secret}\x01\x01",
                login.user
            ));
            client.authenticate("XOAUTH2", proof).await
        }
    };
    signed_in.map_err(|(error, _)| match error {
        async_imap::error::Error::No(said) | async_imap::error::Error::Bad(said) => {
            let said = said.replace(&secret, "…");
            ErrorKind::Broken.because(format!(
                "{place} refuses to sign {} in; check `user` and its `password` or `oauth`. Gmail needs \
                 an app password, and Microsoft 365 needs `oauth`. The server says: {}",
                login.user,
                said.split('"').nth(1).unwrap_or(&said),
            ))
        }
        other => down(&place, other),
    })
}

impl Imap {
    pub async fn connect(account: &Account, base_dir: &Path) -> Result<Self, Error> {
        let place = account.server.to_string();
        let session = timeout(TIMEOUT, sign_in(account, base_dir)).await;
        let session =
            session.map_err(|_| down(&place, "it does not answer; does it need imaps://?"))??;
        let mut imap = Self {
            session,
            place,
            can_idle: false,
            has_news: false,
        };
        let mut can_idle = false;
        imap.command("CAPABILITY", TIMEOUT, |response| {
            if let Response::Capabilities(all) = response {
                can_idle = all.iter().any(
                    |it| matches!(it, Capability::Atom(it) if it.eq_ignore_ascii_case("IDLE")),
                );
            }
        })
        .await?;
        Ok(Self { can_idle, ..imap })
    }

    async fn start(&mut self, command: &str) -> Result<RequestId, Error> {
        let sent = timeout(TIMEOUT, self.session.run_command(command)).await;
        sent.map_err(|error| down(&self.place, error))?
            .map_err(|error| down(&self.place, error))
    }

    /// Reads one response, and says whether it ends the command `id`.
    async fn next(
        &mut self,
        id: &RequestId,
        each: &mut (impl FnMut(&Response<'_>) + Send),
    ) -> Result<bool, Error> {
        let response = self
            .session
            .read_response()
            .await
            .map_err(|error| down(&self.place, error))?;
        let response = response.ok_or_else(|| down(&self.place, "the server closed it"))?;
        match response.parsed() {
            Response::Done {
                tag,
                status: Status::Ok,
                ..
            } => return Ok(tag == id),
            Response::Done { outcome, .. } => {
                let said = outcome.information.as_deref().unwrap_or_default();
                return Err(ErrorKind::Deferred.because(format!("{} says: {said}", self.place)));
            }
            Response::MailboxData(MailboxDatum::Exists(_)) => self.has_news = true,
            other => each(other),
        }
        Ok(false)
    }

    async fn finish(
        &mut self,
        id: &RequestId,
        limit: Duration,
        mut each: impl FnMut(&Response<'_>) + Send,
    ) -> Result<(), Error> {
        let deadline = Instant::now() + limit;
        loop {
            match timeout_at(deadline, self.next(id, &mut each)).await {
                Ok(Ok(false)) => {}
                Ok(ended) => return ended.map(drop),
                Err(_) => return Err(down(&self.place, "it does not answer")),
            }
        }
    }

    async fn command(
        &mut self,
        command: &str,
        limit: Duration,
        each: impl FnMut(&Response<'_>) + Send,
    ) -> Result<(), Error> {
        let id = self.start(command).await?;
        self.finish(&id, limit, each).await
    }

    /// Opens a mailbox read-only, so that nothing in it is marked as read.
    pub async fn examine(&mut self, mailbox: &str) -> Result<MailboxState, Error> {
        self.examine_encoded(&encode_name(mailbox))
            .await
            .map_err(|error| match error.kind {
                ErrorKind::Deferred => ErrorKind::Broken
                    .because(format!("cannot open {mailbox:?}; check `mailbox`. {error}")),
                _ => error,
            })
    }

    async fn examine_encoded(&mut self, mailbox: &str) -> Result<MailboxState, Error> {
        let (mut validity, mut next) = (0, None);
        let quoted = mailbox.replace('\\', "\\\\").replace('"', "\\\"");
        self.command(&format!("EXAMINE \"{quoted}\""), TIMEOUT, |response| {
            if let Response::Data { outcome, .. } = response {
                match outcome.code {
                    Some(ResponseCode::UidValidity(given)) => validity = given,
                    Some(ResponseCode::UidNext(given)) => next = Some(given),
                    _ => {}
                }
            }
        })
        .await?;
        let next = match next {
            Some(next) => next,
            None => self
                .search("ALL")
                .await?
                .last()
                .map_or(1, |last| last.saturating_add(1)),
        };
        Ok(MailboxState { validity, next })
    }

    async fn search(&mut self, criteria: &str) -> Result<Vec<u32>, Error> {
        let mut found = Vec::new();
        self.command(&format!("UID SEARCH {criteria}"), TIMEOUT, |response| {
            if let Response::MailboxData(MailboxDatum::Search(uids)) = response {
                found.extend_from_slice(uids);
            }
        })
        .await?;
        found.sort_unstable();
        Ok(found)
    }

    /// The UIDs from `first` on, in order.
    pub async fn uids_from(&mut self, first: u32) -> Result<Vec<u32>, Error> {
        self.has_news = false;
        let found = self.search(&format!("UID {first}:*")).await?;
        // Such a range always includes the last message, even if its UID is lower.
        Ok(found.into_iter().filter(|uid| *uid >= first).collect())
    }

    /// The first UID among the messages that arrived on the day of `time`, in any zone, or later.
    pub async fn first_since(&mut self, time: Timestamp) -> Result<Option<u32>, Error> {
        let day = time
            .saturating_sub(Duration::from_secs(24 * 60 * 60))
            .unwrap_or(time);
        let found = self
            .search(&format!("SINCE {}", day.strftime("%d-%b-%Y")))
            .await?;
        Ok(found.first().copied())
    }

    /// The first `most` bytes of a message. `None` if it has left the mailbox.
    pub async fn fetch(&mut self, uid: u32, most: u64) -> Result<Option<Fetched>, Error> {
        let (mut fetched, mut has_body) = (Fetched::default(), false);
        let command = format!(
            "UID FETCH {uid} (UID FLAGS INTERNALDATE BODY.PEEK[]<0.{}>)",
            most.min(1 << 28)
        );
        self.command(&command, MESSAGE_TIMEOUT, |response| {
            let Response::Fetch(_, attributes) = response else {
                return;
            };
            // The server may also report that another message's flags have changed.
            if !attributes
                .iter()
                .any(|it| matches!(it, AttributeValue::Uid(it) if *it == uid))
            {
                return;
            }
            for attribute in attributes {
                match attribute {
                    AttributeValue::BodySection {
                        data: Some(bytes), ..
                    } => (fetched.bytes, has_body) = (bytes.to_vec(), true),
                    AttributeValue::Flags(flags) => {
                        fetched.is_draft = flags.iter().any(|it| it.eq_ignore_ascii_case("\\Draft"))
                    }
                    AttributeValue::InternalDate(time) => {
                        fetched.arrived =
                            Timestamp::strptime("%d-%b-%Y %H:%M:%S %z", time.trim()).ok();
                    }
                    _ => {}
                }
            }
        })
        .await?;
        if has_body {
            return Ok(Some(fetched));
        }
        self.command("NOOP", TIMEOUT, |_| {}).await?;
        match self.search(&format!("UID {uid}")).await?.contains(&uid) {
            true => {
                Err(ErrorKind::Deferred.because(format!("{} gives no content for it", self.place)))
            }
            false => Ok(None),
        }
    }

    /// Returns when the server announces mail, or after `longest`.
    pub async fn wait(&mut self, longest: Duration) -> Result<(), Error> {
        if self.has_news {
            return Ok(());
        }
        if !self.can_idle {
            sleep(longest).await;
            return self.command("NOOP", TIMEOUT, |_| {}).await;
        }
        let (id, mut is_idling) = (self.start("IDLE").await?, false);
        let started = Instant::now();
        while !(is_idling && self.has_news) {
            let deadline = started + if is_idling { longest } else { TIMEOUT };
            let mut each = |it: &Response<'_>| is_idling |= matches!(it, Response::Continue(_));
            match timeout_at(deadline, self.next(&id, &mut each)).await {
                Ok(Ok(false)) => {}
                Ok(ended) => return ended.map(drop),
                Err(_) => break,
            }
        }
        let sent = self.session.run_command_untagged("DONE").await;
        sent.map_err(|error| down(&self.place, error))?;
        self.finish(&id, TIMEOUT, |_| {}).await
    }

    /// The encoded name of the mailbox that the server marks as that of the drafts.
    async fn drafts(&mut self) -> Result<String, Error> {
        let (mut marked, mut named) = (None, None);
        self.command(r#"LIST "" "*""#, TIMEOUT, |response| {
            if let Response::MailboxData(MailboxDatum::List(mailbox)) = response {
                if mailbox.name_attributes.contains(&NameAttribute::Drafts) {
                    marked = Some(mailbox.name.to_string());
                } else if ["Drafts", "INBOX.Drafts", "INBOX/Drafts"].contains(&&*mailbox.name) {
                    named = Some(mailbox.name.to_string());
                }
            }
        })
        .await?;
        marked.or(named).ok_or_else(|| {
            ErrorKind::Broken.because(format!(
                "{} marks no mailbox as that of the drafts; set `drafts`",
                self.place
            ))
        })
    }

    /// Opens the mailbox `named`, or else that of the drafts, and returns its encoded name.
    pub async fn open_drafts(&mut self, named: Option<&str>) -> Result<String, Error> {
        let mailbox = match named {
            Some(name) => encode_name(name),
            None => self.drafts().await?,
        };
        match self.examine_encoded(&mailbox).await {
            Err(error) if error.kind == ErrorKind::Deferred => Err(ErrorKind::Broken
                .because(format!("cannot open {mailbox:?}; check `drafts`. {error}"))),
            opened => opened.map(|_| mailbox),
        }
    }

    /// Saves the letter as a draft, unless an earlier attempt has.
    pub async fn leave_draft(
        &mut self,
        named: Option<&str>,
        letter: &Letter<'_>,
    ) -> Result<(), Error> {
        let (mailbox, (id, message)) = (self.open_drafts(named).await?, letter.compose(true)?);
        if !self
            .search(&format!("HEADER Message-ID \"{id}\""))
            .await?
            .is_empty()
        {
            return Ok(());
        }
        let append = self.session.append(
            &mailbox,
            Some("(\\Draft \\Seen)"),
            None,
            message.formatted(),
        );
        match timeout(MESSAGE_TIMEOUT, append).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(error)) => Err(ErrorKind::Deferred
                .because(format!("{} did not take the draft: {error}", self.place))),
            Err(_) => Err(down(&self.place, "it does not answer")),
        }
    }
}

/// A mailbox's name in IMAP's modified UTF-7 (RFC 3501, section 5.1.3).
fn encode_name(name: &str) -> String {
    let (is_plain, mut encoded) = (|c: &char| matches!(c, ' '..='~'), String::new());
    for run in Vec::from_iter(name.chars()).chunk_by(|one, other| is_plain(one) == is_plain(other))
    {
        let text = String::from_iter(run);
        encoded += &match is_plain(&run[0]) {
            true => text.replace('&', "&-"),
            false => {
                let bytes = Vec::from_iter(text.encode_utf16().flat_map(u16::to_be_bytes));
                format!(
                    "&{}-",
                    BASE64_STANDARD_NO_PAD.encode(bytes).replace('/', ",")
                )
            }
        };
    }
    encoded
}
