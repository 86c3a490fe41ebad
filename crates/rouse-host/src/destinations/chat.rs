//! What the chat services share: the wording of a message, and its parts if it is long.

use std::borrow::Cow;

use rouse_notices::ChatId;

use super::{
    DestinationContext, Progress, SendError, SendErrorKind, SendRequest,
    bot::{ASKING, CHAT_NOTICE, Envelope},
    outcome::{SendResult, excerpt},
    summary,
};
use crate::messages::Content;

const FENCE: &str = "```";

/// Room for a part's number, the line break after the heading, and a fence at each end.
const FRAME: usize = 32;
/// Room in a request's message for its heading, which later says who decided.
const REQUEST_FRAME: usize = 400;

/// A service that takes messages of a limited size.
pub(super) trait ChatService {
    /// The most that a message may hold, by the measure of [`ChatService::size`].
    const LIMIT: usize;

    fn size(c: char) -> usize {
        c.len_utf16()
    }

    /// Disables the mentions in `text`, if that must happen before its size is measured.
    fn defuse_mentions(text: &str) -> Cow<'_, str> {
        text.into()
    }

    async fn post(&self, post: Post<'_>) -> SendResult;
}

/// One message on its way to a chat.
pub(super) struct Post<'a> {
    pub(super) message: &'a ChatMessage,
    /// The trigger's `deliver_chat_id`, which overrides the destination's default chat.
    pub(super) chat: Option<&'a ChatId>,
    pub(super) envelope: &'a Envelope,
    pub(super) context: &'a DestinationContext,
}

/// A whole text, or one part of a long one.
pub(super) struct ChatMessage {
    pub(super) heading: String,
    /// The page of the event that it is about.
    pub(super) link: Option<String>,
    pub(super) body: String,
    /// How much of the whole text has been sent after this, in bytes.
    end: usize,
}

impl ChatMessage {
    pub(super) fn first_line(&self) -> String {
        let link = self.link.as_ref().map(|link| format!(" {link}"));
        self.heading.clone() + &link.unwrap_or_default()
    }

    pub(super) fn text(&self) -> String {
        format!("{}\n{}", self.first_line(), self.body)
    }
}

/// The error for a message with no chat. The destination's `key` may have been removed later.
pub(super) fn no_chat(key: &str) -> SendError {
    SendErrorKind::Refused.because(format!("the destination has no `{key}`"))
}

/// Sends the first part that has not arrived.
pub(super) async fn send<C: ChatService>(service: &C, request: SendRequest<'_>) -> SendResult {
    let (delivery, context) = (request.delivery, request.context);
    let (content, envelope) = (&delivery.message.content, request.envelope);
    let parts = compose::<C>(content, envelope, context.limits.result_parts);
    let mut unsent = parts.iter().filter(|part| part.end > delivery.sent);
    let Some(message) = unsent.next() else {
        return Ok(Progress::Done.into());
    };
    let chat = delivery.message.audience.chat_id.as_ref();
    let post = Post {
        message,
        chat,
        envelope,
        context,
    };
    let mut sent = service.post(post).await?;
    if unsent.next().is_some() {
        sent.progress = Progress::Until(message.end);
    }
    Ok(sent)
}

/// Whether `text` can be the name of a channel or a topic.
pub(super) fn is_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    (1..=64).contains(&text.len()) && text.chars().all(plain)
}

fn size<C: ChatService>(text: &str) -> usize {
    text.chars().map(C::size).sum()
}

pub(super) fn fits_request<C: ChatService>(terms: &str) -> bool {
    size::<C>(terms) + REQUEST_FRAME <= C::LIMIT
}

/// The first line of a message.
struct Heading {
    /// Rouse's own words, which start every part.
    name: String,
    /// What the first part adds about its event.
    about: String,
    link: Option<String>,
}

impl Heading {
    fn of(name: String) -> Self {
        Self {
            name,
            about: String::new(),
            link: None,
        }
    }
}

/// Builds the messages. Rouse starts each heading itself, so an answer cannot pass for a notice.
fn compose<C: ChatService>(
    content: &Content,
    envelope: &Envelope,
    most_parts: usize,
) -> Vec<ChatMessage> {
    let (heading, text, rest) = match content {
        Content::Notice(notice) if envelope.code.is_some() => {
            return vec![ChatMessage {
                heading: ASKING.into(),
                link: None,
                body: notice.text.clone(),
                end: notice.text.len(),
            }];
        }
        Content::Notice(notice) => {
            let name = match &notice.trigger {
                _ if notice.reason == CHAT_NOTICE => "From Rouse".into(),
                Some(name) => format!("Notice from Rouse about {name}"),
                None => "Notice from Rouse".into(),
            };
            (Heading::of(name), notice.text.clone(), "Rouse's log".into())
        }
        Content::Result { report, event } => {
            let (name, show) = (&report.trigger, format!("rouse run show {}", report.run_id));
            let (name, text) = match (
                summary::forwarded(report, event),
                report.output.as_deref().map(str::trim),
            ) {
                (Some(events), _) => (name.clone(), summary::lines(&events, &show)),
                (_, Some("")) => (format!("{name}: empty answer"), show.clone()),
                (_, Some(answer)) => (name.clone(), answer.into()),
                (_, None) => {
                    let error = excerpt(report.error.as_deref().unwrap_or_default());
                    let text = format!("There is no answer: {error}\nMore: {show}");
                    (format!("{name}: the run failed"), text)
                }
            };
            let mut heading = Heading::of(name);
            if !envelope.is_answer {
                heading.about =
                    format!(" · {}", C::defuse_mentions(&summary::title(report, event)));
                heading.link = summary::link(&event["data"]);
            }
            (heading, text, show)
        }
    };
    let cut = format!("\n[Cut at limits.result_parts. The whole text: {rest}]");
    split::<C>(&heading, &C::defuse_mentions(&text), &cut, most_parts)
}

/// The messages that hold `text`. If it needs more than `most`, the last one ends with `cut`.
fn split<C: ChatService>(
    heading: &Heading,
    text: &str,
    cut: &str,
    most: usize,
) -> Vec<ChatMessage> {
    let Heading { name, about, link } = heading;
    let first_line = [name, about].into_iter().chain(link);
    let room = C::LIMIT.saturating_sub(first_line.map(|it| size::<C>(it)).sum::<usize>() + FRAME);
    let (mut parts, mut start, mut in_code) = (Vec::new(), 0, false);
    while start < text.len() && parts.len() < most {
        let rest = &text[start..];
        let mut piece = front::<C>(rest, room);
        let is_cut = piece.len() < rest.len() && parts.len() + 1 == most;
        if is_cut {
            piece = front::<C>(rest, room.saturating_sub(size::<C>(cut)));
        } else if in_code != (piece.matches(FENCE).count() % 2 == 1) && piece.len() < rest.len() {
            piece = before_code::<C>(rest, piece, room);
        }
        start += piece.len();
        let mut body = piece.to_owned();
        if in_code {
            body.insert_str(0, &format!("{FENCE}\n"));
        }
        in_code ^= piece.matches(FENCE).count() % 2 == 1;
        if in_code && start < text.len() {
            body += &format!("\n{FENCE}");
        }
        if is_cut {
            body += cut;
        }
        // Services refuse a blank message, or put words of their own in its place.
        if !body.trim().is_empty() {
            parts.push((body, start));
        }
    }
    let count = parts.len();
    let message = |((body, end), number)| ChatMessage {
        heading: match (count, number) {
            (1, _) => format!("{name}{about}"),
            (_, 1) => format!("{name} (1/{count}){about}"),
            _ => format!("{name} ({number}/{count})"),
        },
        link: link.clone().filter(|_| number == 1),
        body,
        end,
    };
    parts.into_iter().zip(1..).map(message).collect()
}

/// Shortens `piece`, which starts `text` and ends inside a block of code, if the next part can hold
/// that whole block.
fn before_code<'a, C: ChatService>(text: &str, piece: &'a str, room: usize) -> &'a str {
    let line = (piece.rfind(FENCE)).and_then(|fence| piece[..fence].rfind('\n'));
    match line.map(|at| at + 1) {
        Some(start) if front::<C>(&text[start..], room).matches(FENCE).count() >= 2 => {
            &piece[..start]
        }
        _ => piece,
    }
}

/// The prefix of `text` that fits in `room`, cut at a nearby end of a line or word. Never empty.
fn front<C: ChatService>(text: &str, room: usize) -> &str {
    let mut used = 0;
    let over = text.char_indices().find(|&(at, c)| {
        used += C::size(c);
        used > room && at > 0
    });
    let Some((end, _)) = over else { return text };
    let after = |gap| text[..end].rfind(gap).filter(|&at| at >= end / 2);
    &text[..after('\n').or_else(|| after(' ')).map_or(end, |at| at + 1)]
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    struct Tiny;

    fn heading() -> Heading {
        Heading::of("t".into())
    }

    impl ChatService for Tiny {
        const LIMIT: usize = 60;

        async fn post(&self, _: Post<'_>) -> SendResult {
            unreachable!()
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_text_arrives_whole_or_says_that_it_was_cut(
            text in "(x[ \n]?|😀|é|```){1,200}",
            most in 1..12_usize,
        ) {
            for part in split::<Tiny>(&heading(), &text, "[cut]", most) {
                prop_assert!(part.text().encode_utf16().count() <= 60);
            }
            let text = text.replace(FENCE, "x");
            let text = text.trim();
            let parts = split::<Tiny>(&heading(), text, "[cut]", most);
            let sent: String = parts.iter().map(|part| &*part.body).collect();
            prop_assert!(parts.len() <= most);
            match sent.strip_suffix("[cut]") {
                Some(start) => prop_assert!(parts.len() == most && text.starts_with(start)),
                None => prop_assert_eq!(sent, text),
            }
        }
    }

    #[test]
    fn a_block_of_code_that_fits_in_one_part_is_not_split() {
        let text = "You might try this:\n```\na;\nb;\nc;\n```\nDone.";
        let parts = split::<Tiny>(&heading(), text, "", 9);
        let expected = ["You might try this:\n", "```\na;\nb;\nc;\n```\nDone."];
        assert_eq!(Vec::from_iter(parts.iter().map(|it| &*it.body)), expected);
    }

    #[test]
    fn parts_end_with_a_line_and_code_stays_code() {
        let text = "Try this:\n```\nlet a = 1;\nlet b = 2;\n```\nDone.";
        let parts = split::<Tiny>(&heading(), text, "", 9);
        let expected = [
            "t (1/2)\nTry this:\n```\nlet a = 1;\n\n```",
            "t (2/2)\n```\nlet b = 2;\n```\nDone.",
        ];
        assert_eq!(
            Vec::from_iter(parts.iter().map(ChatMessage::text)),
            expected
        );
    }
}
