//! What happened in the cases. Each thing that somebody writes in one is a note. Texts name the note
//! N as `note-N`, its refund as `refund-N`, and the model's answer N as `answer-N`.

use std::{collections::BTreeSet, time::Instant};

pub(super) const NOTE: &str = "note-";
pub(super) const REFUND: &str = "refund-";
pub(super) const ANSWER: &str = "answer-";

#[derive(Debug, Default)]
pub(super) struct History {
    pub(super) notes: Vec<Note>,
    pub(super) prompts: Vec<Prompt>,
    pub(super) answers: Vec<Answer>,
    /// The requests of which the owner was told that their call may have taken effect.
    pub(super) in_doubt: BTreeSet<String>,
}

#[derive(Debug)]
pub(super) struct Note {
    pub(super) ticket: usize,
    pub(super) kind: Kind,
    /// The id of each request for its refund that the owner was shown.
    pub(super) requests: BTreeSet<String>,
    /// When the owner first pressed a button of one.
    pub(super) decided: Option<Instant>,
    /// When each call for its refund arrived.
    pub(super) calls: Vec<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// A customer's wish for a refund, with what the owner does about it.
    Wish(Verdict),
    OwnersReply,
    StrangersReply,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Approve,
    Deny,
    Ignore,
}

/// One request to the model.
#[derive(Debug)]
pub(super) struct Prompt {
    pub(super) at: Instant,
    /// The notes in all of its messages.
    pub(super) notes: BTreeSet<usize>,
    /// The answer that it got, unless it got calls.
    pub(super) answer: Option<usize>,
}

/// What the model ended a turn with.
#[derive(Debug)]
pub(super) struct Answer {
    pub(super) ticket: Option<usize>,
    /// The notes that were new in the turn.
    pub(super) notes: BTreeSet<usize>,
    /// What the model heard of the refunds of any notes in the turn.
    pub(super) heard: Vec<(usize, Outcome)>,
    /// When it first reached a chat.
    pub(super) delivered: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    Waiting,
    Made,
    InDoubt,
    Denied,
    /// Rouse could not take the call, as when its store is down.
    Error,
}

impl History {
    /// Returns the note's text.
    pub(super) fn add_note(&mut self, ticket: usize, kind: Kind) -> String {
        self.notes.push(Note {
            ticket,
            kind,
            requests: BTreeSet::new(),
            decided: None,
            calls: Vec::new(),
        });
        format!("{NOTE}{}", self.notes.len() - 1)
    }
}

/// The letters and digits after each `prefix` in `text`.
pub(super) fn words_after<'a>(prefix: &'a str, text: &'a str) -> impl Iterator<Item = &'a str> {
    let rests = text.split(prefix).skip(1);
    rests.filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric()).next())
}

pub(super) fn numbers_after<'a>(prefix: &'a str, text: &'a str) -> impl Iterator<Item = usize> {
    words_after(prefix, text).filter_map(|word| word.parse().ok())
}
