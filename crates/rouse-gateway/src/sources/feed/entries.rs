//! Reads the entries of a feed, as real sites write them.

use std::borrow::Cow;
use std::collections::HashMap;

use encoding_rs::Encoding;
use feed_rs::model::{self, FeedType, Text};
use feed_rs::parser::Builder;
use jiff::Timestamp;
use rouse_ids::short_hash;
use serde_json::{Value, json};

use crate::formats::{encoding, html};
use crate::polling::web::HttpReply;

pub(super) struct Entry {
    /// A hash of what identifies it.
    pub key: String,
    /// A hash of its title and date, which outlasts a site's change of ids.
    pub likeness: Option<String>,
    pub published: Option<Timestamp>,
    pub body: Value,
}

/// A byte order mark counts first, then the XML declaration, and then the header, which many servers
/// set alike for all files. The result has no declaration, which would have it decoded twice.
fn decode(reply: &HttpReply) -> String {
    let head = String::from_utf8_lossy(&reply.body[..reply.body.len().min(200)]);
    let declared = || {
        let (declaration, _) = head.split_once("<?xml")?.1.split_once("?>")?;
        let (_, rest) = declaration.split_once("encoding")?;
        Encoding::for_label(rest.split(['"', '\'']).nth(1)?.as_bytes())
    };
    // A declaration that can be read as ASCII is not in UTF-16, whatever it says.
    let declared = declared().map(Encoding::output_encoding);
    let charset = declared.unwrap_or_else(|| encoding::charset(&reply.headers));
    let text = charset.decode(&reply.body).0;
    let text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    let rest = text
        .strip_prefix("<?xml")
        .and_then(|it| it.split_once("?>"));
    rest.map_or(text, |(_, rest)| rest).to_owned()
}

/// Escapes each `&` that starts no entity, which is the usual fault of a feed made by a template.
fn escape_ampersands(xml: &str) -> String {
    let mut escaped = String::new();
    for (index, section) in xml.split("<![CDATA[").enumerate() {
        let raw = if index == 0 {
            0
        } else {
            section.find("]]>").unwrap_or(section.len())
        };
        escaped += if index == 0 { "" } else { "<![CDATA[" };
        escaped += &section[..raw];
        for (index, piece) in section[raw..].split('&').enumerate() {
            let name = piece.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '#');
            escaped += match (index, name.starts_with(';') && name.len() < piece.len()) {
                (0, _) => "",
                (_, true) => "&",
                (_, false) => "&amp;",
            };
            escaped += piece;
        }
    }
    escaped
}

fn plain(text: &str, content_type: &str) -> String {
    match content_type.contains("html") {
        true => html::text(text),
        false => text.trim().replace("\r\n", "\n"),
    }
}

/// The entries in the feed's own order. The error holds nothing of the body.
pub(super) fn read(reply: &HttpReply) -> Result<Vec<Entry>, String> {
    let text = decode(reply);
    let text = if text.starts_with('{') {
        Cow::from(&text)
    } else {
        escape_ampersands(&text).into()
    };
    // The path and query of a private feed's address are its secret, and must reach no event.
    let base = reply.url.join("/").map(|mut url| {
        let _ = (url.set_username(""), url.set_password(None));
        url
    });
    let parser = Builder::new()
        .base_uri(base.ok())
        .id_generator(|_, _, _| String::new());
    let feed = parser
        .build()
        .parse(text.as_bytes())
        .map_err(|error| rouse_text::truncate(&error.to_string(), 120))?;

    let is_rss = !matches!(feed.feed_type, FeedType::Atom | FeedType::JSON);
    let words = |text: &Text| plain(&text.content, text.content_type.as_str());
    // RSS does not say whether a title is HTML, so its tags stay and only its entities are decoded.
    let line = |text: &Text| match is_rss {
        true => html::text(&text.content.replace('<', "&lt;")),
        false => words(text),
    };
    let link = |entry: &model::Entry| {
        let page = entry.links.iter().find(|it| {
            it.target.is_none() && it.rel.as_deref().is_none_or(|rel| rel == "alternate")
        });
        let id = Some(&entry.id).filter(|id| id.starts_with("http"));
        page.map(|it| &it.href)
            .or(id)
            .map(|url| url.trim().to_owned())
    };
    let own_id = |entry: &model::Entry| {
        Some(entry.id.trim().to_owned())
            .filter(|id| !id.is_empty())
            .or_else(|| link(entry))
    };
    let mut uses = HashMap::<_, usize>::new();
    feed.entries
        .iter()
        .for_each(|entry| *uses.entry(own_id(entry)).or_default() += 1);

    let read = |entry: &model::Entry| {
        let title = entry.title.as_ref().map(line);
        let described = entry.media.iter().find_map(|it| it.description.as_ref());
        let summary = entry.summary.as_ref().map(|it| {
            if is_rss {
                html::text(&it.content)
            } else {
                words(it)
            }
        });
        let summary = summary.or(described.map(words));
        let content = entry.content.as_ref();
        let content =
            content.and_then(|it| Some(plain(it.body.as_ref()?, it.content_type.as_str())));
        let published = entry
            .published
            .or(entry.updated)
            .and_then(|it| Timestamp::from_second(it.timestamp()).ok());
        let key = match own_id(entry) {
            Some(id) if uses[&Some(id.clone())] == 1 => json!(id),
            shared => json!([
                shared,
                title,
                published,
                title.is_none().then_some(&summary)
            ]),
        };
        let media = entry
            .media
            .iter()
            .flat_map(|it| &it.content)
            .filter_map(|it| Some(it.url.as_ref()?.as_str()));
        let linked = entry
            .links
            .iter()
            .filter(|it| it.rel.as_deref() == Some("enclosure"));
        Entry {
            key: short_hash(key.to_string()),
            likeness: (title.as_ref().zip(published))
                .map(|both| short_hash(json!(both).to_string())),
            published,
            body: json!({
                "feed": feed.title.as_ref().map(line),
                "id": Some(entry.id.trim()).filter(|id| !id.is_empty()),
                "title": title,
                "url": link(entry),
                "summary": summary.as_ref().filter(|_| content.is_some()),
                "text": content.as_ref().or(summary.as_ref()),
                "authors": Vec::from_iter(entry.authors.iter().filter_map(|it| it.name.as_ref().or(it.email.as_ref()))),
                "categories": Vec::from_iter(entry.categories.iter().map(|it| it.term.trim())),
                "enclosures": Vec::from_iter(media.chain(linked.map(|it| it.href.as_str()))),
                "published_at": published,
            }),
        }
    };
    Ok(feed.entries.iter().map(read).collect())
}
