//! A message that Rouse writes.

use lettre::Message;
use lettre::message::Mailbox;
use lettre::message::header::{ContentType, HeaderName, HeaderValue, MIME_VERSION_1_0};

use crate::error::{Error, ErrorKind};

/// The header that marks mail which a Rouse has sent by itself. No Rouse answers such mail.
pub const SENT_HEADER: &str = "X-Rouse-Delivery";
/// How the `Message-ID` of such mail starts, by which Rouse counts its replies in a thread.
pub const SENT_ID_PREFIX: &str = "rouse.";

pub struct Letter<'a> {
    /// The delivery's id. Every attempt has the same, and so the same `Message-ID`.
    pub id: &'a str,
    pub from: &'a str,
    pub to: &'a str,
    pub subject: String,
    /// The ids of the thread's messages, ending with the one that this answers.
    pub references: Vec<&'a str>,
    pub text: String,
}

/// Whether `text` is one address, with or without a name.
pub fn is_address(text: &str) -> bool {
    text.parse::<Mailbox>().is_ok()
}

impl Letter<'_> {
    /// The message, and its id. A person sends a draft, so only other mail is marked as automatic.
    pub(crate) fn compose(&self, is_draft: bool) -> Result<(String, Message), Error> {
        let address = |text: &str| {
            (text.parse::<Mailbox>())
                .map_err(|_| ErrorKind::Refused.because(format!("{text:?} is no mail address")))
        };
        let from = address(self.from)?;
        let prefix = if is_draft { "draft." } else { SENT_ID_PREFIX };
        let domain = Some(from.email.domain())
            .filter(|it| it.is_ascii())
            .unwrap_or("rouse.invalid");
        let id = format!("<{prefix}{}@{domain}>", self.id);
        let mut message = Message::builder()
            .message_id(Some(id.clone()))
            .from(from)
            .to(address(self.to)?)
            .subject(self.subject.replace(char::is_control, " "))
            .header(ContentType::TEXT_PLAIN);

        let is_id = |id: &&&str| {
            id.len() < 900
                && id
                    .chars()
                    .all(|c| c.is_ascii_graphic() && !"<>".contains(c))
        };
        let references = Vec::from_iter(
            self.references
                .iter()
                .filter(is_id)
                .map(|id| format!("<{id}>")),
        );
        if let Some(parent) = references.last() {
            message = message
                .in_reply_to(parent.clone())
                .references(references.join(" "));
        }
        let cause = if references.is_empty() {
            "auto-generated"
        } else {
            "auto-replied"
        };
        let marks = [
            ("Auto-Submitted", cause),
            ("X-Auto-Response-Suppress", "All"),
            (SENT_HEADER, self.id),
        ];
        for (name, value) in marks.into_iter().filter(|_| !is_draft) {
            message = message.raw_header(HeaderValue::new(
                HeaderName::new_from_ascii_str(name),
                value.into(),
            ));
        }
        let message = message.header(MIME_VERSION_1_0).body(self.text.clone());
        Ok((
            id,
            message.map_err(|error| {
                ErrorKind::Refused.because(format!("cannot write the mail: {error}"))
            })?,
        ))
    }
}
