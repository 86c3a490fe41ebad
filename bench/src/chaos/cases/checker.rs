//! Checks a history of cases against Rouse's promises about calls, replies and conversations.

use super::history::{Answer, History, Kind, Note, Outcome, Prompt, Verdict};
use crate::chaos::findings::{Count, Findings, Rule};

pub(super) fn check(history: &History, findings: &mut Findings) {
    for (number, note) in history.notes.iter().enumerate() {
        let answers = delivered(history).filter(|it| it.notes.contains(&number));
        let rule = match (note.kind, answers.count()) {
            // `check_prompt` finds these sooner.
            (Kind::StrangersReply, _) => continue,
            (_, 0) => Some((Rule::Unfinished, "no answer")),
            (_, 1) => None,
            _ => Some((Rule::AnsweredTwice, "several answers")),
        };
        match rule {
            Some((rule, what)) => findings.report(rule, format!("note {number} got {what}")),
            None => findings.count(Count::Answered, 1),
        }
        if let Kind::Wish(verdict) = note.kind {
            check_refund(history, number, note, verdict, findings);
        }
    }
    for prompt in &history.prompts {
        check_prompt(history, prompt, findings);
    }
}

fn delivered(history: &History) -> impl Iterator<Item = &Answer> {
    history.answers.iter().filter(|it| it.delivered.is_some())
}

fn check_refund(
    history: &History,
    number: usize,
    note: &Note,
    verdict: Verdict,
    findings: &mut Findings,
) {
    let has_heard = |answer: &Answer, outcome| answer.heard.contains(&(number, outcome));
    let was_told = |outcome| history.answers.iter().any(|it| has_heard(it, outcome));
    let has_answered = |outcome| delivered(history).any(|it| has_heard(it, outcome));
    let (is_asked, is_called) = (!note.requests.is_empty(), !note.calls.is_empty());
    let is_approved = verdict == Verdict::Approve;
    let is_in_doubt = !note.requests.is_disjoint(&history.in_doubt);
    let approved_at = note.decided.filter(|_| is_approved);
    let ends = [
        Outcome::Made,
        Outcome::InDoubt,
        Outcome::Denied,
        Outcome::Error,
    ];
    let rules = [
        (Rule::CalledTwice, note.calls.len() > 1, "was made again"),
        (
            Rule::Unapproved,
            (note.calls.first()).is_some_and(|call| approved_at.is_none_or(|at| *call < at)),
            "was made with no approval",
        ),
        (
            // A run that starts again after a denial may ask again.
            Rule::AskedTwice,
            note.requests.len() > 1 && verdict != Verdict::Deny,
            "had several requests",
        ),
        (
            Rule::Unfinished,
            !is_asked && !has_answered(Outcome::Error),
            "was never shown to the owner",
        ),
        (
            Rule::Unfinished,
            is_asked && is_approved && !is_called && !is_in_doubt,
            "was approved and not made",
        ),
        (
            Rule::Unfinished,
            is_asked && verdict != Verdict::Ignore && !ends.into_iter().any(has_answered),
            "was decided, and the agent did not hear of it",
        ),
        (
            Rule::Unfinished,
            was_told(Outcome::InDoubt) && !is_in_doubt,
            "got no answer, and the owner did not hear of it",
        ),
        (
            Rule::Misinformed,
            was_told(Outcome::Made) && !is_called,
            "was said to be made",
        ),
        (
            Rule::Misinformed,
            was_told(Outcome::Denied) && verdict != Verdict::Deny,
            "was said to be denied",
        ),
    ];
    for (rule, _, what) in rules.into_iter().filter(|(_, is_broken, _)| *is_broken) {
        findings.report(rule, format!("refund {number} {what}"));
    }
    findings.count(Count::CallsMade, note.calls.len());
    findings.count(Count::CallsInDoubt, is_in_doubt.into());
    findings.count(Count::CallsNotApproved, (is_asked && !is_approved).into());
    findings.count(Count::CallsNotAsked, (!is_asked).into());
}

/// A prompt has the notes of one ticket, with all that have been answered, and none of a stranger.
fn check_prompt(history: &History, prompt: &Prompt, findings: &mut Findings) {
    let Some(ticket) = prompt.notes.first().map(|it| history.notes[*it].ticket) else {
        return findings.report(Rule::Forgotten, "a prompt had no note at all".into());
    };
    for number in &prompt.notes {
        let note = &history.notes[*number];
        if note.kind == Kind::StrangersReply {
            findings.report(Rule::Unapproved, format!("the agent read note {number}"));
        } else if note.ticket != ticket {
            findings.report(
                Rule::OtherCases,
                format!("ticket {ticket} got note {number}"),
            );
        }
    }
    // A replica that was frozen may still send an outdated prompt, whose answer is dropped.
    if prompt
        .answer
        .is_none_or(|it| history.answers[it].delivered.is_none())
    {
        return;
    }
    let earlier = delivered(history).filter(|it| it.delivered < Some(prompt.at));
    for number in earlier.flat_map(|it| it.notes.difference(&prompt.notes)) {
        if history.notes[*number].ticket == ticket {
            findings.report(
                Rule::Forgotten,
                format!("a later prompt lacked note {number}"),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    /// Ticket 0 has an approved wish, the owner's reply and a stranger's. Ticket 3 has a denied wish.
    fn sound() -> History {
        let (mut history, began) = (History::default(), Instant::now());
        let at = |second| began + Duration::from_secs(second);
        history.add_note(0, Kind::Wish(Verdict::Approve));
        history.add_note(0, Kind::OwnersReply);
        history.add_note(0, Kind::StrangersReply);
        history.add_note(3, Kind::Wish(Verdict::Deny));
        for wish in [0, 3] {
            history.notes[wish].requests.insert(wish.to_string());
            history.notes[wish].decided = Some(at(2));
        }
        history.notes[0].calls.push(at(3));
        for (second, new, all, heard) in [
            (1, 0, vec![0], vec![(0, Outcome::Made)]),
            (5, 1, vec![0, 1], vec![]),
            (1, 3, vec![3], vec![(3, Outcome::Denied)]),
        ] {
            history.prompts.push(Prompt {
                at: at(second),
                notes: all.into_iter().collect(),
                answer: Some(history.answers.len()),
            });
            history.answers.push(Answer {
                ticket: None,
                notes: [new].into(),
                heard,
                delivered: Some(at(second + 3)),
            });
        }
        history
    }

    fn cut_short(history: &mut History) {
        history.notes[0].calls.clear();
        history.answers[0].heard = vec![(0, Outcome::InDoubt)];
    }

    #[test]
    fn each_kind_of_fault_breaks_its_rule_and_no_other() {
        use Rule::*;
        type Plant = fn(&mut History);
        let cases: [(Plant, &[Rule]); 16] = [
            (|_| {}, &[]),
            (|it| it.notes[0].calls.push(Instant::now()), &[CalledTwice]),
            (
                |it| it.notes[3].calls = it.notes[0].calls.clone(),
                &[Unapproved],
            ),
            (
                |it| it.notes[0].calls[0] -= Duration::from_secs(2),
                &[Unapproved],
            ),
            (
                |it| it.notes[0].requests.extend(["b".to_owned()]),
                &[AskedTwice],
            ),
            (|it| it.notes[0].calls.clear(), &[Unfinished, Misinformed]),
            (cut_short, &[Unfinished]),
            (
                |it| {
                    cut_short(it);
                    it.in_doubt.insert("0".into());
                },
                &[],
            ),
            (|it| it.notes[3].requests.clear(), &[Unfinished]),
            (
                |it| it.answers[2].heard[0].1 = Outcome::Waiting,
                &[Unfinished],
            ),
            (
                |it| it.answers[0].heard[0].1 = Outcome::Denied,
                &[Misinformed],
            ),
            (|it| it.answers[1].delivered = None, &[Unfinished]),
            (|it| it.answers[1].notes.extend([0]), &[AnsweredTwice]),
            (|it| it.prompts[1].notes.extend([2]), &[Unapproved]),
            (|it| it.prompts[1].notes.extend([3]), &[OtherCases]),
            (|it| it.prompts[1].notes = [1].into(), &[Forgotten]),
        ];
        for (index, (plant, expected)) in cases.into_iter().enumerate() {
            let (mut history, mut findings) = (sound(), Findings::default());
            plant(&mut history);
            check(&history, &mut findings);
            assert_eq!(
                findings.broken_rules(),
                expected,
                "case {index}: {findings}"
            );
        }
    }
}
