//! The loop guard: notices when a trigger's own results keep waking it.
//!
//! No event says what caused it, and timing cannot tell a loop from a busy source. So each run
//! leaves marks: its id, and how its answer and the texts that it wrote with tools begin. An event
//! that bears one is an echo of that run, and the run that it wakes is one deeper.

use std::collections::{BTreeSet, VecDeque};

use serde_json::Value;

use crate::clock::Millis;

const REMEMBERED_RUNS: usize = 200;
const MARKS_PER_RUN: usize = 100;

/// How much of a text makes its mark, so that one that was cut short is still known.
const MARK_CHARS: usize = 48;

/// A shorter text, such as a label, counts only as the whole of a field, and only soon after.
const DISTINCT_CHARS: usize = 16;
const SHORT_ECHO: Millis = 60_000;

/// Long enough for a commit to come back as a failed build.
const LONG_ECHO: Millis = 60 * 60_000;

#[derive(Default)]
pub(crate) struct Echoes(VecDeque<Trace>);

struct Trace {
    run_id: String,
    depth: u32,
    started_at: Millis,
    ended_at: Option<Millis>,
    marks: BTreeSet<String>,
    /// What woke the run. Quoting that makes no mark, as the source says it without our help.
    heard: Heard,
}

/// The texts in a run's events, and what they echo.
#[derive(Default)]
pub(crate) struct Heard {
    texts: Vec<String>,
    /// The marks among them.
    echoed: Vec<String>,
    /// How many runs in a row, this one included, were woken by the one before.
    pub(crate) depth: u32,
}

impl Echoes {
    /// Listens to the events of a run that is about to start, each with the time that it came.
    pub(crate) fn hear<'a>(&self, events: impl IntoIterator<Item = (Millis, &'a Value)>) -> Heard {
        let mut heard = Heard::default();
        for (at, event) in events {
            let texts = texts_in(event);
            for trace in self.0.iter().filter(|trace| trace.started_at <= at) {
                let age = trace.ended_at.map_or(0, |ended_at| at - ended_at);
                let fresh = |mark: &str| {
                    age <= if is_short(mark) {
                        SHORT_ECHO
                    } else {
                        LONG_ECHO
                    }
                };
                for mark in &trace.marks {
                    if fresh(mark) && bear(&texts, mark) {
                        heard.depth = heard.depth.max(trace.depth + 1);
                        heard.echoed.push(mark.clone());
                    }
                }
            }
            heard.texts.extend(texts);
        }
        heard
    }

    pub(crate) fn started(&mut self, run_id: &str, heard: Heard, now: Millis) {
        if let Some(again) = self.trace(run_id) {
            (again.ended_at, again.heard) = (None, heard);
            return;
        }
        if self.0.len() == REMEMBERED_RUNS {
            self.0.pop_front();
        }
        self.0.push_back(Trace {
            run_id: run_id.into(),
            depth: heard.depth,
            started_at: now,
            ended_at: None,
            marks: [plain(run_id)].into(),
            heard,
        });
    }

    /// In a chat the answer stands below the trigger's name, so it is never the whole of a field.
    pub(crate) fn answered(&mut self, run_id: &str, trigger: &str, answer: &str) {
        self.said(
            run_id,
            &[answer, &format!("{trigger}\n{answer}")][..].into(),
        );
    }

    /// Notes the texts in an answer, or in the arguments of a call that writes.
    pub(crate) fn said(&mut self, run_id: &str, said: &Value) {
        let Some(Trace { marks, heard, .. }) = self.trace(run_id) else {
            return;
        };
        let new = (texts_in(said).into_iter())
            .map(|text| text.chars().take(MARK_CHARS).collect::<String>())
            .filter(|mark| heard.echoed.contains(mark) || !bear(&heard.texts, mark));
        marks.extend(new.take(MARKS_PER_RUN.saturating_sub(marks.len())));
    }

    pub(crate) fn ended(&mut self, run_id: &str, now: Millis) {
        if let Some(trace) = self.trace(run_id) {
            (trace.ended_at, trace.heard) = (Some(now), Heard::default());
        }
    }

    fn trace(&mut self, run_id: &str) -> Option<&mut Trace> {
        self.0.iter_mut().find(|trace| trace.run_id == run_id)
    }
}

fn is_short(mark: &str) -> bool {
    mark.chars().count() < DISTINCT_CHARS
}

fn bear(texts: &[String], mark: &str) -> bool {
    match is_short(mark) {
        true => texts.iter().any(|text| text == mark),
        false => texts.iter().any(|text| text.contains(mark)),
    }
}

fn texts_in(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => Vec::from_iter(Some(plain(text)).filter(|text| !text.is_empty())),
        Value::Array(items) => items.iter().flat_map(texts_in).collect(),
        Value::Object(fields) => fields.values().flat_map(texts_in).collect(),
        _ => Vec::new(),
    }
}

/// Only letters and digits, since markup and spacing change on the way round.
fn plain(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ANSWER: &str = "The build fails because the lock file is out of date.";

    /// The depth of each of some runs, which are `gap` apart and given as (event, answer).
    fn depths(gap: Millis, runs: &[(&str, &str)]) -> Vec<u32> {
        let mut echoes = Echoes::default();
        let run = |(index, (event, answer)): (Millis, &(&str, &str))| {
            let (run_id, now) = (format!("run_{index:024}"), index * gap);
            let heard = echoes.hear([(now, &json!({"data": {"body": [event]}}))]);
            let depth = heard.depth;
            echoes.started(&run_id, heard, now);
            echoes.answered(&run_id, "thanks", answer);
            echoes.ended(&run_id, now);
            depth
        };
        (0..).zip(runs).map(run).collect()
    }

    #[test]
    fn an_answer_that_comes_back_is_an_echo_even_when_it_is_dressed_up() {
        let second = "I have already explained this failure above.";
        let dressed = format!(
            "**bot**: {}\n-- Rouse",
            ANSWER.replace("lock file", "`lock-file`")
        );
        let runs = [("Help", ANSWER), (&dressed, second), (second, "Bye")];
        assert_eq!(depths(1000, &runs), [0, 1, 2]);
    }

    #[test]
    fn a_loop_may_repeat_one_answer_or_carry_only_the_runs_id() {
        let same = [("ping", "pong"), ("pong", "pong"), ("pong", "pong")];
        assert_eq!(depths(1000, &same), [0, 1, 2]);
        let by_id = [("ping", ""), (&*format!("by run_{:024}", 0), "")];
        assert_eq!(depths(1000, &by_id), [0, 1]);
    }

    #[test]
    fn a_short_answer_that_comes_back_through_a_chat_is_an_echo() {
        let runs = [("hi", "OK"), ("thanks\nOK", "OK"), ("thanks\nOK", "OK")];
        assert_eq!(depths(1000, &runs), [0, 1, 2]);
    }

    #[test]
    fn a_busy_source_is_no_loop_even_if_the_agent_quotes_it() {
        assert_eq!(depths(1, &[(ANSWER, ANSWER); 3]), [0; 3]);
        assert_eq!(depths(1, &[("Build failed", ANSWER); 3]), [0; 3]);
        assert_eq!(depths(1, &[("a", "ok"), ("it is ok", "ok")]), [0; 2]);
    }

    #[test]
    fn an_echo_comes_after_its_run_and_not_long_after() {
        let (short, long) = ([("a", "ok"), ("ok", "")], [("a", ANSWER), (ANSWER, "")]);
        assert_eq!(depths(SHORT_ECHO + 1, &short), [0, 0]);
        assert_eq!(depths(SHORT_ECHO + 1, &long), [0, 1]);
        assert_eq!(depths(LONG_ECHO + 1, &long), [0, 0]);
        assert_eq!(depths(-1, &long), [0, 0]);
    }
}
