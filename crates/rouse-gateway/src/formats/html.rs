//! The text of an HTML page, for an agent to read.

use mail_parser::decoders::html::html_to_text;

const BLOCKS: [&str; 20] = [
    "article", "br", "dd", "div", "dt", "footer", "h1", "h2", "h3", "h4", "h5", "h6", "header",
    "hr", "li", "p", "pre", "section", "table", "tr",
];
/// Elements whose content no reader sees.
const UNSEEN: [&str; 4] = ["script", "style", "template", "title"];
const DEEPEST_QUOTE: usize = 3;

/// `html_to_text` decodes entities and joins spaces, but breaks lines only at `<br>` and `</p>`, and
/// drops links. So this first rewrites the page with no tag but `<br>`.
pub(crate) fn text(html: &str) -> String {
    let lowercase = html.to_ascii_lowercase();
    let after = |from: usize, end: &str| {
        lowercase[from..]
            .find(end)
            .map_or(html.len(), |at| from + at + end.len())
    };
    let (mut simple, mut at, mut link, mut in_pre) = (String::new(), 0, None, false);
    // Starts a line, with a `>` for each quotation that it is in, as in plain mail.
    let (mut quotes, line) = (0_usize, |quotes: usize| {
        format!("<br>{}", "&gt; ".repeat(quotes.min(DEEPEST_QUOTE)))
    });
    while at < html.len() {
        let start = html[at..].find('<').map_or(html.len(), |found| at + found);
        simple += &html[at..start].replace('\n', &if in_pre { line(quotes) } else { " ".into() });
        let rest = &lowercase[start..];
        let is_tag = |c: char| c.is_ascii_alphabetic() || "/!?".contains(c);
        if !rest.get(1..).is_some_and(|it| it.starts_with(is_tag)) {
            simple += if rest.is_empty() { "" } else { "&lt;" };
            at = start + 1;
            continue;
        }
        at = match rest.starts_with("<!--") {
            true => after(start, "-->"),
            false => start + tag_length(rest),
        };
        let (tag, is_end) = (&lowercase[start..at], rest.starts_with("</"));
        let mut words = tag
            .trim_start_matches(['<', '/'])
            .split(|c: char| !c.is_ascii_alphanumeric());
        match (words.next().unwrap_or_default(), is_end) {
            (name, false) if UNSEEN.contains(&name) && !tag.ends_with("/>") => {
                at = after(after(at, &format!("</{name}")), ">");
            }
            ("a", false) => link = target(&html[start..at], tag).map(|url| (url, simple.len())),
            ("a", true) => {
                if let Some((url, _)) = link
                    .take()
                    .filter(|(url, from)| simple[*from..].trim() != *url)
                {
                    simple += &format!(" ({url})");
                }
            }
            ("td" | "th", _) => simple.push(' '),
            ("li", false) => simple += &(line(quotes) + "- "),
            ("blockquote", _) => {
                quotes = quotes.saturating_add_signed(if is_end { -1 } else { 1 });
                simple += &line(quotes);
            }
            (name, _) if BLOCKS.contains(&name) => {
                in_pre = if name == "pre" { !is_end } else { in_pre };
                simple += &line(quotes);
            }
            _ => {}
        }
    }
    let text = html_to_text(&(simple + " "));
    // Newsletters pad their previews with characters that take no room.
    let is_blank = |c: char| c.is_whitespace() || ">\u{ad}\u{34f}\u{200b}\u{200c}".contains(c);
    let has_words = |line: &&str| !line.chars().all(is_blank);
    Vec::from_iter(text.lines().map(str::trim).filter(has_words)).join("\n")
}

/// The length of the tag that `html` starts with. A `>` in a quoted value does not end it.
fn tag_length(html: &str) -> usize {
    let (mut quote, mut previous) = (None, b'<');
    for (index, byte) in html.bytes().enumerate() {
        match (quote, byte) {
            (None, b'>') => return index + 1,
            (None, b'"' | b'\'') if previous == b'=' => quote = Some(byte),
            (Some(open), _) if open == byte => quote = None,
            _ => {}
        }
        if !byte.is_ascii_whitespace() {
            previous = byte;
        }
    }
    html.len()
}

/// The web address in the `href` of a tag, which is given as written and in lowercase.
fn target<'a>(tag: &'a str, lowercase: &str) -> Option<&'a str> {
    let value = tag[lowercase.find("href")? + 4..].trim_start_matches([' ', '=', '"', '\'']);
    let url = value.split(['"', '\'', ' ', '<', '>']).next()?;
    url.starts_with("http").then_some(url)
}
