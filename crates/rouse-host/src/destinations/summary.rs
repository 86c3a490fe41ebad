//! Describes an event for a person who reads a chat.

use rouse_connect::redact;
use rouse_text::truncate;
use serde_json::Value;
use url::Url;

use crate::messages::RunResult;

/// The fields that usually hold an event's title, its link and its text, the likeliest first.
const TITLES: [&str; 5] = ["title", "subject", "summary", "workflow", "name"];
const LINKS: [&str; 5] = ["url", "html_url", "link", "permalink", "web_url"];
const TEXTS: [&str; 4] = ["comment", "text", "body", "message"];

const LONGEST_TITLE: usize = 120;
const LONGEST_LINK: usize = 400;
const LONGEST_VALUE: usize = 200;
const MOST_FIELDS: usize = 12;

/// One line that names the event of a result.
pub(super) fn title(report: &RunResult, event: &Value) -> String {
    let data = &event["data"];
    let mut subject = data["repository"].as_str().unwrap_or_default().to_owned();
    if let Some(number) = data["number"].as_u64() {
        subject += &format!("#{number}");
    }
    if let Some((_, title)) = first(data, &TITLES) {
        subject += &format!(" {title}");
    }
    if subject.is_empty() {
        subject += event["eventId"].as_str().unwrap_or(&report.event_id);
    }
    let name = event["name"].as_str().unwrap_or(&report.event);
    let title = one_line(&format!("{name} {subject}"), LONGEST_TITLE);
    match report.event_ids.len() {
        0 | 1 => title,
        count => format!("{count} events, the last: {title}"),
    }
}

/// The web page that an event's `data` names.
pub(super) fn link(data: &Value) -> Option<String> {
    let url = Url::parse(first(data, &LINKS)?.1).ok()?;
    let is_plain = matches!(url.scheme(), "http" | "https") && url.username().is_empty();
    let text = url.as_str().replace('`', "%60").replace("](", "]%28");
    (is_plain && text.len() <= LONGEST_LINK && redact(&text) == text).then_some(text)
}

/// The data of each event, if the result is just that. A trigger without an agent has such results.
pub(crate) fn forwarded(report: &RunResult, event: &Value) -> Option<Vec<Value>> {
    let all = match report.output.as_ref()?.parse().ok()? {
        Value::Array(all) if !report.event_ids.is_empty() => all,
        one => vec![one],
    };
    // The output has been redacted, and the event has not.
    let data = redact(&format!("{:#}", event["data"]));
    (format!("{:#}", all.last()?) == data).then_some(all)
}

/// A line for each event. A single event also gets its text. `show` prints whatever is left out.
pub(super) fn lines(events: &[Value], show: &str) -> String {
    let (mut lines, mut is_cut) = (Vec::new(), false);
    for data in events {
        let (mut rest, mut text) = (data.clone(), None);
        if let ([_], Some(fields)) = (events, rest.as_object_mut()) {
            text = first(data, &TEXTS);
            let title = first(data, &TITLES).filter(|(_, it)| it.len() <= LONGEST_TITLE / 2);
            let link = first(data, &LINKS).filter(|_| link(data).is_some());
            let shown = [title, link, text];
            fields.retain(|key, _| !shown.iter().flatten().any(|(name, _)| name == key));
        }
        let mut fields = Vec::new();
        flatten("", &rest, &mut fields);
        is_cut |= fields.len() > MOST_FIELDS;
        fields.truncate(MOST_FIELDS);
        is_cut |= fields.iter().any(|it| it.chars().count() > LONGEST_VALUE);
        let fields = fields.iter().map(|it| one_line(it, LONGEST_VALUE));
        lines.push(Vec::from_iter(fields).join(" · "));
        lines.extend(text.map(|(_, text)| text.to_owned()));
    }
    lines.retain(|line| !line.is_empty());
    if is_cut || lines.is_empty() {
        lines.push(format!("More: {show}"));
    }
    lines.join("\n")
}

/// The first of `keys` under which `data` has some text.
fn first<'a>(data: &'a Value, keys: &[&'static str]) -> Option<(&'static str, &'a str)> {
    let mut texts = keys
        .iter()
        .filter_map(|key| Some((*key, data[key].as_str()?)));
    texts.find(|(_, text)| !text.trim().is_empty())
}

/// Adds `path: value` for each value that says something.
fn flatten(path: &str, value: &Value, fields: &mut Vec<String>) {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let mut descend = |key: &str, inner: &Value| {
        flatten(
            format!("{path}.{key}").trim_start_matches('.'),
            inner,
            fields,
        );
    };
    let text = match value {
        Value::Null => return,
        Value::Object(all) => return all.iter().for_each(|(key, inner)| descend(key, inner)),
        Value::Array(all) if all.iter().any(|it| it.is_object() || it.is_array()) => {
            return (1..)
                .zip(all)
                .for_each(|(n, inner): (u64, _)| descend(&n.to_string(), inner));
        }
        Value::Array(all) => Vec::from_iter(all.iter().map(plain)).join(", "),
        scalar => plain(scalar),
    };
    if !text.is_empty() {
        fields.push(format!("{path}: {text}"));
    }
}

/// Outside text as one line, which opens no code, hides no link and reorders nothing.
pub(crate) fn one_line(text: &str, longest: usize) -> String {
    let is_gap = |c: char| {
        c.is_whitespace()
            || c.is_control()
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let text = redact(text).replace('`', "'").replace("](", "] (");
    let words = text.split(is_gap).filter(|word| !word.is_empty());
    truncate(&Vec::from_iter(words.take(longest)).join(" "), longest)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_link_is_a_web_page_that_hides_nothing() {
        for (url, expected) in [
            (
                "https://a.example/1?q=`](x)",
                Some("https://a.example/1?q=%60]%28x)"),
            ),
            ("javascript:alert(1)", None),
            ("https://bank.example@b.example/", None),
            ("no address", None),
        ] {
            assert_eq!(link(&json!({ "url": url })).as_deref(), expected);
        }
    }

    #[test]
    fn each_event_of_a_batch_is_one_line_and_a_cut_says_where_the_rest_is() {
        let order = json!({ "buyer": { "name": "A\nB" }, "gift": null, "tags": ["x", 2] });
        let text = lines(&[order, json!({ "note": "é".repeat(300) })], "show");
        let lines = Vec::from_iter(text.lines());
        assert_eq!(lines[0], "buyer.name: A B · tags: x, 2");
        assert!(lines[1].ends_with("é…"), "{text}");
        assert_eq!(lines[2..], ["More: show"]);
    }
}
