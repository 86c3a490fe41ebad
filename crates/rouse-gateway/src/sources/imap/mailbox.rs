//! Follows a mailbox by its UIDs.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rouse_connect::Pool;
use rouse_ids::short_hash;
use rouse_mail::{Account, ErrorKind, Imap, MailboxState};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::message::{self, Mail};
use super::{Config, MAX_SIZE};
use crate::event_files::EventFile;
use crate::polling::{DEFAULT_INTERVAL, FailureKind, Feed, Pass, PollError, before};

const POSITION: &str = "position";
/// For each sender, since when their mail has been counted, and how much of it.
const SENDER: &str = "sender/";

const MAILS_IN_A_PASS: usize = 100;
const BYTES_IN_A_PASS: usize = 16 << 20;
/// Servers end an IDLE after half an hour, and some sooner.
const LONGEST_IDLE: Duration = Duration::from_secs(9 * 60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const FINGERPRINTS_KEPT: usize = 200;
/// With this many mails that the server does not hand over, Rouse waits for those first.
const MOST_UNREAD: usize = 100;

#[derive(Serialize, Deserialize)]
struct Position {
    validity: u32,
    /// Every UID below this has been read, unless it is in `unread`.
    next: u32,
    /// The owner has been told of every UID below this whose mail is gone.
    counted: u32,
    /// The mails that could not be fetched. They hold up no later one, and are tried again.
    unread: BTreeSet<u32>,
    /// When the latest known mail arrived, and the fingerprints of the latest mails. After a change
    /// of `validity`, these tell which of the mails below `renumbered` are new.
    latest: Timestamp,
    fingerprints: VecDeque<String>,
    renumbered: u32,
}

pub(super) struct Mailbox {
    config: Arc<Config>,
    account: Account,
    base_dir: PathBuf,
    /// A pass takes the session, and puts it back only if it succeeds.
    session: Option<(Imap, MailboxState)>,
    /// Whether the last pass found nothing, so that the next one waits for news.
    is_idle: bool,
    /// When the unread mails were last tried in vain, and why that failed.
    retried: Option<(Instant, String)>,
}

fn failure(error: rouse_mail::Error) -> PollError {
    match error.kind {
        ErrorKind::Broken => FailureKind::Permanent.because(error.message),
        _ => FailureKind::Transient.because(error.message),
    }
}

impl Mailbox {
    pub(super) fn new(config: Arc<Config>, pool: &Pool) -> Option<Self> {
        Some(Self {
            account: config.account().ok()?,
            base_dir: pool.base_dir().into(),
            config,
            session: None,
            is_idle: false,
            retried: None,
        })
    }

    async fn open(&mut self) -> Result<(Imap, MailboxState), PollError> {
        let mut imap = Imap::connect(&self.account, &self.base_dir)
            .await
            .map_err(failure)?;
        let state = imap.examine(self.config.mailbox()).await.map_err(failure)?;
        Ok((imap, state))
    }

    fn look_every(&self) -> Duration {
        self.config
            .interval
            .unwrap_or(DEFAULT_INTERVAL)
            .get()
            .min(LONGEST_IDLE)
    }

    /// Compares the mailbox with the position, and reports what can no longer be read as a gap.
    async fn catch_up(
        &mut self,
        imap: &mut Imap,
        state: MailboxState,
        pass: &mut Pass,
        position: &mut Position,
    ) -> Result<(), PollError> {
        let expected = position.next.max(position.counted)..state.next;
        if position.validity != state.validity {
            let first = imap.first_since(position.latest).await.map_err(failure)?;
            (position.validity, position.next) = (state.validity, first.unwrap_or(state.next));
            (position.renumbered, position.unread) = (state.next, BTreeSet::new());
            pass.gap = Some(format!(
                "the server has renumbered {}, so Rouse went by the mails' dates of arrival",
                self.name()
            ));
        } else if expected.is_empty() {
            return Ok(());
        } else {
            let found = imap.uids_from(expected.start).await.map_err(failure)?;
            let found = found.iter().filter(|uid| expected.contains(uid)).count();
            // A server may also skip UIDs, so the number is an upper bound.
            if let gone @ 1.. = expected.len().saturating_sub(found) {
                pass.gap = Some(format!(
                    "up to {gone} of the mails that came to {} while Rouse was away have been moved or deleted",
                    self.name()
                ));
            }
        }
        position.counted = state.next;
        Ok(())
    }

    /// Emits the mail `uid`, and returns its size.
    async fn take(
        &mut self,
        imap: &mut Imap,
        pass: &mut Pass,
        position: &mut Position,
        uid: u32,
    ) -> Result<usize, PollError> {
        let most = self.config.max_size.unwrap_or(MAX_SIZE).get();
        let Some(fetched) = imap
            .fetch(uid, most.saturating_add(1))
            .await
            .map_err(failure)?
        else {
            pass.pass_over(format!(
                "the mail with the UID {uid} left the mailbox before Rouse read it"
            ));
            return Ok(0);
        };
        let (size, config, bytes) = (fetched.bytes.len(), Arc::clone(&self.config), fetched.bytes);
        let mail = tokio::task::spawn_blocking(move || message::read(&config, &bytes)).await;
        let Ok(Some(mut mail)) = mail else {
            pass.pass_over(format!(
                "the mail with the UID {uid} cannot be read, and was passed over"
            ));
            return Ok(size);
        };
        let arrived = fetched
            .arrived
            .map_or(pass.now, |it| it.min(Timestamp::now()));
        let is_known = uid < position.renumbered
            && (arrived < position.latest || position.fingerprints.contains(&mail.fingerprint));
        if is_known || fetched.is_draft || mail.is_own {
            return Ok(size);
        }
        let id = format!(
            "{}:{}:{uid}",
            &short_hash(self.identity().to_string())[..8],
            position.validity
        );
        let is_truncated = size as u64 > most;
        let files = keep_attachments(pass, &mut mail, is_truncated).await?;
        mail.body["truncated"] = is_truncated.into();
        mail.body["recent"] = count_sender(pass, &mail.from).into();
        if mail.body["thread"].is_null() {
            mail.body["thread"] = id.as_str().into();
        }
        pass.emit("received", id, pass.now, mail.body);
        pass.attach(files);
        if uid >= position.renumbered {
            position.latest = position.latest.max(arrived);
        }
        position.fingerprints.push_front(mail.fingerprint);
        position.fingerprints.truncate(FINGERPRINTS_KEPT);
        Ok(size)
    }

    async fn read_new(
        &mut self,
        imap: &mut Imap,
        pass: &mut Pass,
        position: &mut Position,
        uids: Vec<u32>,
    ) -> Result<(), PollError> {
        let mut bytes = 0;
        for uid in uids.into_iter().take(MAILS_IN_A_PASS) {
            // While Rouse listens, only a filter moves mail this fast. That is meant, and no gap.
            let expected = position.next.max(position.counted);
            if uid > expected {
                pass.pass_over(format!(
                    "the mail with the UIDs {expected} to {} left the mailbox before Rouse read it",
                    uid - 1
                ));
            }
            let taken = self.take(imap, pass, position, uid).await;
            position.next = uid.saturating_add(1);
            bytes += taken.inspect_err(|_| _ = position.unread.insert(uid))?;
            if bytes > BYTES_IN_A_PASS {
                break;
            }
        }
        Ok(())
    }

    /// Tries each unread mail on a session of its own, since a server may hang up over one.
    async fn read_again(
        &mut self,
        pass: &mut Pass,
        position: &mut Position,
    ) -> Result<(), PollError> {
        let (mut cause, mut bytes) = (None, 0);
        for uid in position.unread.clone() {
            let (mut imap, state) = self.open().await?;
            if state.validity != position.validity || bytes > BYTES_IN_A_PASS {
                break;
            }
            match self.take(&mut imap, pass, position, uid).await {
                Ok(size) => {
                    position.unread.remove(&uid);
                    bytes += size;
                }
                Err(error) => cause = Some(error.message),
            }
        }
        self.retried = cause.map(|cause| (Instant::now(), cause));
        Ok(())
    }

    async fn read(
        &mut self,
        imap: &mut Imap,
        pass: &mut Pass,
        position: &mut Position,
    ) -> Result<(), PollError> {
        if !position.unread.is_empty()
            && (self.retried.as_ref()).is_none_or(|(at, _)| at.elapsed() >= self.look_every())
        {
            self.is_idle = false;
            self.read_again(pass, position).await?;
        }
        if let Some((uid, (_, cause))) = position.unread.first().zip(self.retried.as_ref()) {
            let message = format!(
                "the mail with the UID {uid} cannot be fetched, and Rouse keeps trying: {cause}"
            );
            if position.unread.len() >= MOST_UNREAD {
                return Err(FailureKind::Transient.because(message));
            }
            pass.warning = Some(message);
        }
        if self.is_idle {
            imap.wait(self.look_every()).await.map_err(failure)?;
            pass.now = Timestamp::now();
        }
        let uids = imap.uids_from(position.next).await.map_err(failure)?;
        self.is_idle = uids.is_empty();
        self.read_new(imap, pass, position, uids).await
    }
}

/// Marks in the event each attachment that is not kept, and returns the others.
async fn keep_attachments(
    pass: &mut Pass,
    mail: &mut Mail,
    is_truncated: bool,
) -> Result<Vec<EventFile>, PollError> {
    let mut files = Vec::new();
    if mail.attachments.is_empty() {
        return Ok(files);
    }
    let (used, limit) = pass.attachment_space().await?;
    let mut room = if mail.is_trusted { limit } else { limit / 2 }.saturating_sub(used);
    for (index, (name, content)) in mail.attachments.drain(..).enumerate() {
        let omitted = match room.checked_sub(content.len() as u64) {
            _ if is_truncated => "the mail is larger than the source's `max_size`",
            None => "the store has no room for it within limits.attachments",
            Some(left) => {
                room = left;
                files.push(EventFile::Stored { name, content });
                continue;
            }
        };
        mail.body["attachments"][index]["omitted"] = omitted.into();
        pass.left_out(
            "received",
            "attachments",
            format!("stored without an attachment: {omitted}"),
        );
    }
    Ok(files)
}

/// How many mails `sender` has sent in the day since their count began, with this one.
fn count_sender(pass: &mut Pass, sender: &str) -> u64 {
    let (key, yesterday) = (
        format!("{SENDER}{}", short_hash(sender)),
        before(pass.now, DAY),
    );
    let counted = pass
        .recall::<(Timestamp, u64)>(&key)
        .filter(|(since, _)| *since > yesterday);
    let (since, count) = counted.unwrap_or((pass.now, 0));
    pass.remember(&key, &(since, count + 1));
    count + 1
}

impl Feed for Mailbox {
    const IS_FREQUENT: bool = true;

    fn name(&self) -> String {
        format!("{} of {}", self.config.mailbox(), self.config.user)
    }

    fn identity(&self) -> Value {
        json!([
            self.account.server.host,
            self.config.user,
            self.config.mailbox()
        ])
    }

    fn interval(&self) -> Duration {
        self.look_every()
    }

    async fn pass(&mut self, pass: &mut Pass) -> Result<(), PollError> {
        let (mut imap, state) = match self.session.take() {
            Some(session) => session,
            None => {
                self.is_idle = false;
                self.open().await?
            }
        };
        let mut position = pass.recall(POSITION).unwrap_or_else(|| Position {
            validity: state.validity,
            next: state.next,
            counted: state.next,
            unread: BTreeSet::new(),
            latest: Timestamp::from_second(pass.now.as_second()).unwrap_or(pass.now),
            fingerprints: VecDeque::new(),
            renumbered: 0,
        });
        self.catch_up(&mut imap, state, pass, &mut position).await?;
        let outcome = self.read(&mut imap, pass, &mut position).await;
        pass.remember(POSITION, &position);
        let yesterday = before(pass.now, DAY);
        pass.forget_where(SENDER, |(since, _): &(Timestamp, u64)| *since <= yesterday);
        pass.next = Some(pass.now);
        outcome.map(|()| self.session = Some((imap, state)))
    }

    async fn probe(&mut self, _pass: &mut Pass) -> Result<(), PollError> {
        self.open().await.map(drop)
    }
}
