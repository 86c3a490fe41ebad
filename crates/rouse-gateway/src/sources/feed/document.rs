//! Parses a feed as real sites serve it, with the faults of the templates that make it.

use encoding_rs::Encoding;
use feed_rs::model::Feed;
use feed_rs::parser::Builder;
use serde_json::Value;

use crate::formats::encoding;
use crate::polling::web::HttpReply;

/// The elements into which templates put text or HTML without escaping it.
const TEXT_ELEMENTS: [&str; 3] = ["content:encoded", "description", "title"];
const ROOT_ENDS: [&str; 4] = ["</rss>", "</feed>", ":feed>", "RDF>"];
/// Each entry of a faulty feed is parsed with all that surrounds the entries, so both are limited.
const MOST_ENTRIES: usize = 1000;
const LONGEST_FRAME: usize = 64 << 10;

/// A feed's text, in which `before` and `after` surround the entries.
struct Parts {
    before: String,
    entries: Vec<String>,
    after: String,
}

/// The feed, and how many of its entries could not be read.
pub(super) fn parse(reply: &HttpReply) -> Result<(Feed, usize), String> {
    // The path and query of a private feed's address are its secret, and must reach no event.
    let base = reply.url.join("/").map(|mut url| {
        let _ = (url.set_username(""), url.set_password(None));
        url
    });
    // A parser that has failed panics on its next text, so each text gets a new one.
    let parse = |text: &str| {
        let builder = Builder::new().base_uri(base.as_ref().ok());
        let parser = builder.id_generator(|_, _, _| String::new()).build();
        parser.parse(text.as_bytes())
    };
    let text = decode(reply);
    let is_json = text.starts_with('{');
    let text = if is_json { text } else { mend_xml(&text) };
    // The parser may take half of an entry for a whole one.
    if !is_json && !ROOT_ENDS.iter().any(|end| text.contains(end)) {
        return Err("it is something else, or is cut off".into());
    }
    let cause = match parse(&text) {
        Ok(feed) => return Ok((feed, 0)),
        Err(error) => rouse_text::truncate(&error.to_string(), 120),
    };

    // One entry that cannot be read must not hold up the others.
    let parts = match is_json {
        true => reply.json().ok().and_then(split_json),
        false => split_xml(&text),
    };
    let is_small = |it: &Parts| it.before.len() + it.after.len() <= LONGEST_FRAME;
    let parts = parts.filter(is_small).ok_or_else(|| cause.clone())?;
    let with = |entry: &str| parse(&[&parts.before, entry, &parts.after].concat());
    let mut feed = with("").map_err(|_| cause)?;
    let readable = parts
        .entries
        .iter()
        .take(MOST_ENTRIES)
        .flat_map(|it| with(it));
    feed.entries.extend(readable.flat_map(|it| it.entries));
    let unreadable = parts.entries.len().saturating_sub(feed.entries.len());
    Ok((feed, unreadable))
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
    let text = rest.map_or(text, |(_, rest)| rest);
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Escapes what a template has left unescaped, outside the CDATA sections.
fn mend_xml(xml: &str) -> String {
    let mend = |plain: &str| {
        (TEXT_ELEMENTS.iter()).fold(escape_ampersands(plain), |xml, name| {
            escape_tags_in(&xml, name)
        })
    };
    let mut sections = xml.split("<![CDATA[");
    let mut mended = mend(sections.next().unwrap_or_default());
    for section in sections {
        let (raw, plain) = section.split_at(section.find("]]>").unwrap_or(section.len()));
        mended.extend(["<![CDATA[", raw, &mend(plain)]);
    }
    mended
}

/// Escapes each `&` that starts no entity.
fn escape_ampersands(xml: &str) -> String {
    let mut pieces = xml.split('&');
    let mut escaped = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '#');
        let is_entity = rest.starts_with(';') && rest.len() < piece.len();
        escaped.extend([if is_entity { "&" } else { "&amp;" }, piece]);
    }
    escaped
}

/// Escapes each `<` in the elements `name` that have no attributes, and so can hold only text.
fn escape_tags_in(xml: &str, name: &str) -> String {
    let (open, close) = (format!("<{name}>"), format!("</{name}>"));
    let escape = |piece: &str| {
        let (before, text) = piece.strip_suffix(&close)?.rsplit_once(&open)?;
        Some([before, &open, &text.replace('<', "&lt;"), &close].concat())
    };
    let pieces = xml.split_inclusive(&close);
    pieces
        .map(|it| escape(it).unwrap_or_else(|| it.into()))
        .collect()
}

fn split_xml(xml: &str) -> Option<Parts> {
    let name = if xml.contains("</item>") {
        "item"
    } else {
        "entry"
    };
    let (open, close) = (format!("<{name}"), format!("</{name}>"));
    let mut starts = xml.match_indices(&open).map(|(at, _)| at);
    let start = starts.find(|at| xml[at + open.len()..].starts_with(['>', ' ', '\n']))?;
    let end = xml.rfind(&close)? + close.len();
    Some(Parts {
        before: xml[..start].into(),
        entries: (xml.get(start..end)?.split_inclusive(&close))
            .map(Into::into)
            .collect(),
        after: xml[end..].into(),
    })
}

fn split_json(mut feed: Value) -> Option<Parts> {
    let Value::Array(items) = feed.get_mut("items")?.take() else {
        return None;
    };
    // JSON Feed has readers take a number as an id, which the parser does not.
    let write = |mut item: Value| {
        if item["id"].is_number() {
            item["id"] = item["id"].to_string().into();
        }
        item.to_string()
    };
    let title = Value::from(feed["title"].as_str().unwrap_or_default());
    Some(Parts {
        before: format!(
            r#"{{"version": {}, "title": {title}, "items": ["#,
            feed["version"]
        ),
        entries: items.into_iter().map(write).collect(),
        after: "]}".into(),
    })
}
