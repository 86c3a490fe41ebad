//! The mail that a result answers, and when Rouse must not answer it by itself.

use rouse_mail::SENT_ID_PREFIX;
use serde_json::Value;

use crate::messages::Content;

/// The data of an `imap` source's event.
pub(super) struct Received<'a> {
    data: &'a Value,
    /// Whether the run read several mails, which need not be of one sender.
    is_batch: bool,
}

impl<'a> Received<'a> {
    /// `None` unless the result is for mail of `source`. Without a source, any mail counts.
    pub(super) fn of(content: &'a Content, source: Option<&str>) -> Option<Self> {
        let Content::Result { report, event } = content else {
            return None;
        };
        let from = event["name"].as_str()?.strip_suffix(".received")?;
        let is_batch = report.event_ids.len() > 1;
        source.is_none_or(|it| it == from).then(|| Self {
            data: &event["data"],
            is_batch,
        })
    }

    /// The address that was checked. `Reply-To` is not, so a reply never goes there.
    pub(super) fn from(&self) -> Option<&'a str> {
        self.data["from"].as_str()
    }

    pub(super) fn is_auto_reply(&self) -> bool {
        self.data["origin"] == "auto_reply"
    }

    pub(super) fn reply_subject(&self) -> String {
        let subject = self.data["subject"].as_str().unwrap_or_default().trim();
        match subject
            .get(..3)
            .is_some_and(|it| it.eq_ignore_ascii_case("re:"))
        {
            true => subject.to_owned(),
            false => format!("Re: {subject}"),
        }
    }

    pub(super) fn references(&self) -> Vec<&'a str> {
        let earlier = self.data["references"].as_array().into_iter().flatten();
        earlier
            .chain([&self.data["message_id"]])
            .filter_map(Value::as_str)
            .collect()
    }

    /// A program that answers without saying that it is one shows only by how often it writes.
    pub(super) fn excess(&self, most: u64) -> Option<String> {
        let replies = self
            .references()
            .iter()
            .filter(|id| id.starts_with(SENT_ID_PREFIX))
            .count();
        let is_over =
            replies as u64 >= most || self.data["recent"].as_u64().is_none_or(|it| it > most);
        is_over.then(|| format!("this thread or its sender has had `max_replies` ({most})"))
    }

    /// Why a person has to send the reply.
    pub(super) fn objection(&self, most: u64) -> Option<String> {
        let why = if self.data["origin"] != "person" {
            "the mail came from a list or a program"
        } else if self.data["verified"] != true {
            "the mail's sender may be forged: it did not pass DMARC under the source's `verified_by`"
        } else if self.is_batch {
            "its run read several mails, which may be other people's"
        } else {
            return self.excess(most);
        };
        Some(why.into())
    }
}
