//! Makes the body of an event from each entry of a feed.

use std::collections::HashMap;

use feed_rs::model::{self, FeedType, Text};
use jiff::Timestamp;
use rouse_ids::short_hash;
use serde_json::{Value, json};

use super::document;
use crate::formats::html;
use crate::polling::web::HttpReply;

pub(super) struct Entry {
    /// A hash of what identifies it.
    pub key: String,
    /// A hash of its title and date, which outlasts a site's change of ids.
    pub likeness: Option<String>,
    pub published: Option<Timestamp>,
    pub body: Value,
}

/// RSS writes an author as `address (name)`.
fn author(person: &model::Person) -> Option<&str> {
    let name = person.name.as_deref().or(person.email.as_deref())?;
    let inner = name.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
    Some(inner.unwrap_or(name))
}

fn plain(text: &str, content_type: &str) -> String {
    match content_type.contains("html") {
        true => html::text(text),
        false => text.trim().replace("\r\n", "\n"),
    }
}

/// The entries in the feed's own order, and how many others could not be read.
pub(super) fn read(reply: &HttpReply) -> Result<(Vec<Entry>, usize), String> {
    let (feed, unreadable) = document::parse(reply)?;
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
                "authors": Vec::from_iter(entry.authors.iter().filter_map(author)),
                "categories": Vec::from_iter(entry.categories.iter().map(|it| it.term.trim())),
                "enclosures": Vec::from_iter(media.chain(linked.map(|it| it.href.as_str()))),
                "published_at": published,
            }),
        }
    };
    Ok((feed.entries.iter().map(read).collect(), unreadable))
}
