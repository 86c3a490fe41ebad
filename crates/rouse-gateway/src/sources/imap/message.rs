//! Reads one mail.

use jiff::Timestamp;
use mail_parser::decoders::base64::base64_decode;
use mail_parser::decoders::quoted_printable::quoted_printable_decode;
use mail_parser::{
    Address, Encoding, Header, HeaderName, HeaderValue, Message, MessageParser, MessagePart,
    MimeHeaders, PartType,
};
use rouse_ids::short_hash;
use rouse_mail::SENT_HEADER;
use serde_json::{Value, json};

use super::{Config, dmarc};
use crate::formats::html;

const MOST_ATTACHMENTS: usize = 100;
const MOST_ADDRESSES: usize = 100;
/// A thread keeps its first id and this many of its latest.
const MOST_REFERENCES: usize = 50;

pub(super) struct Mail {
    /// The event's body, without what the mailbox's history adds.
    pub body: Value,
    /// The sender's address, in lowercase.
    pub from: String,
    pub is_trusted: bool,
    /// Whether Rouse itself sent it from this account.
    pub is_own: bool,
    /// Tells it from other mail after its UID has changed. A sender may reuse a `Message-ID`.
    pub fingerprint: String,
    /// In the order of the body's `attachments`, each with its name.
    pub attachments: Vec<(String, Vec<u8>)>,
}

/// The topmost header of this name. The parser's own look-up gives the last.
fn header(message: &Message<'_>, name: &str) -> Option<String> {
    let found = message
        .headers()
        .iter()
        .find(|it| it.name().eq_ignore_ascii_case(name))?;
    let raw = message
        .raw_message
        .get(found.offset_start as usize..found.offset_end as usize)?;
    Some(String::from_utf8_lossy(raw).trim().to_ascii_lowercase())
}

fn addresses(list: Option<&Address<'_>>) -> Vec<String> {
    let all = list
        .into_iter()
        .flat_map(|it| it.iter())
        .filter_map(|it| it.address());
    all.take(MOST_ADDRESSES)
        .map(str::to_ascii_lowercase)
        .collect()
}

fn ids<'a>(value: &'a HeaderValue<'a>) -> Vec<&'a str> {
    value
        .as_text_list()
        .unwrap_or_default()
        .iter()
        .map(|id| &**id)
        .collect()
}

/// Who or what wrote the mail, by the conventions of RFC 3834 and those that came before it.
fn origin(message: &Message<'_>, from: &str) -> &'static str {
    let value = |name| header(message, name).unwrap_or_default();
    let has = |names: &[&str]| names.iter().any(|name| header(message, name).is_some());
    let (submitted, precedence) = (value("Auto-Submitted"), value("Precedence"));
    let mailbox = from
        .split('@')
        .next()
        .unwrap_or_default()
        .replace(['-', '_', '.'], "");
    if submitted.starts_with("auto-replied")
        || precedence == "auto_reply"
        || value("Return-Path") == "<>"
        || mailbox == "mailerdaemon"
        || message.is_content_type("multipart", "report")
        || has(&[SENT_HEADER, "X-Autoreply", "X-Autorespond"])
    {
        "auto_reply"
    } else if has(&["List-Id", "List-Unsubscribe"])
        || ["list", "bulk", "junk"].contains(&&*precedence)
    {
        "list"
    } else if !(submitted.is_empty() || submitted.starts_with("no"))
        || mailbox.contains("noreply")
        || mailbox.contains("donotreply")
    {
        "program"
    } else {
        "person"
    }
}

fn text(message: &Message<'_>) -> String {
    let read = |parts: &[u32]| {
        let parts = parts
            .iter()
            .filter_map(|id| message.parts.get(*id as usize));
        let texts = parts.filter_map(|part| match &part.body {
            PartType::Text(text) => Some(text.replace("\r\n", "\n")),
            PartType::Html(page) => Some(html::text(page)),
            _ => None,
        });
        Vec::from_iter(texts).join("\n").trim().to_owned()
    };
    // Some senders leave the plain alternative empty.
    Some(read(&message.text_body))
        .filter(|it| !it.is_empty())
        .unwrap_or_else(|| read(&message.html_body))
}

/// The file as it was attached. The parser would turn a text file into UTF-8.
fn content(message: &Message<'_>, part: &MessagePart<'_>) -> Vec<u8> {
    let raw = message
        .raw_message
        .get(part.offset_body as usize..part.offset_end as usize);
    let exact = raw
        .filter(|_| part.is_text())
        .and_then(|raw| match part.encoding {
            Encoding::None => Some(raw.to_vec()),
            Encoding::Base64 => base64_decode(raw),
            Encoding::QuotedPrintable => quoted_printable_decode(raw),
        });
    exact.unwrap_or_else(|| part.contents().to_vec())
}

/// `None` if the bytes are no mail.
pub(super) fn read(config: &Config, bytes: &[u8]) -> Option<Mail> {
    let message =
        MessageParser::default().parse(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes));
    // The parser takes any line for a header.
    let is_known = |header: &Header<'_>| !matches!(header.name, HeaderName::Other(_));
    let message = message.filter(|it| {
        it.parts
            .first()
            .is_some_and(|root| root.headers.iter().any(is_known))
    })?;
    let senders = addresses(message.from());
    let from = senders.first().cloned().unwrap_or_default();
    let domain = from.rsplit_once('@').map(|(_, domain)| domain);
    // With two senders, the provider may have checked one and Rouse would name the other.
    let is_verified = senders.len() == 1
        && message.header_values(HeaderName::From).count() == 1
        && match (
            header(&message, "Authentication-Results"),
            config.verifier(),
            domain,
        ) {
            (Some(results), Some(verifier), Some(domain)) => {
                dmarc::passed(&results, verifier, domain)
            }
            _ => false,
        };
    let is_trusted = is_verified && config.lists_sender(&from);
    // A trigger's `from` matches this name, so a forged address must not pass for the real one.
    let author = if is_verified {
        from.clone()
    } else {
        format!("{from} (unverified)")
    };

    let mut references = ids(message.references());
    if references.is_empty() {
        references.extend(ids(message.in_reply_to()).first().copied());
    }
    if references.len() > MOST_REFERENCES {
        references.drain(1..references.len() - MOST_REFERENCES);
    }
    let date = message
        .date()
        .filter(|it| it.is_valid())
        .and_then(|it| Timestamp::from_second(it.to_timestamp()).ok());
    let (mut attachments, mut listed) = (Vec::new(), Vec::new());
    for (index, part) in message.attachments().enumerate().take(MOST_ATTACHMENTS) {
        let unnamed = || {
            format!(
                "attachment-{}{}",
                index + 1,
                if part.is_message() { ".eml" } else { "" }
            )
        };
        let name = part.attachment_name().map_or_else(unnamed, |it| {
            rouse_text::truncate(&it.replace(char::is_control, " "), 255)
        });
        let kind = part
            .content_type()
            .map(|it| format!("{}/{}", it.ctype(), it.subtype().unwrap_or_default()));
        let content = content(&message, part);
        listed.push(json!({ "name": name, "type": kind, "size": content.len() }));
        attachments.push((name, content));
    }
    let body = json!({
        "from": senders.first(),
        "from_name": message.from().and_then(|it| it.first()?.name()),
        "from_domain": domain,
        "to": addresses(message.to()),
        "cc": addresses(message.cc()),
        "subject": message.subject(),
        "text": text(&message),
        "date": date,
        "message_id": message.message_id(),
        "thread": references.first().copied().or(message.message_id()),
        "references": references,
        "origin": origin(&message, &from),
        "verified": is_verified,
        "untrusted_author": (!is_trusted).then_some(author),
        "attachments": listed,
    });
    Some(Mail {
        fingerprint: short_hash(
            json!([body["message_id"], from, body["subject"], body["text"]]).to_string(),
        ),
        is_own: header(&message, SENT_HEADER).is_some() && from.eq_ignore_ascii_case(&config.user),
        body,
        from,
        is_trusted,
        attachments,
    })
}
