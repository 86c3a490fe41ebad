//! What the checkers found in one run.

use std::{collections::BTreeMap, fmt};

#[derive(Default)]
pub(super) struct Findings {
    pub(super) counts: Counts,
    pub(super) violations: Vec<(Rule, String)>,
}

/// How often each thing happened, in the order in which they are printed.
#[derive(Default)]
pub(super) struct Counts(BTreeMap<Count, usize>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Count {
    Accepted,
    Delivered,
    Duplicates,
    InGaps,
    Answered,
    CallsMade,
    CallsInDoubt,
    CallsNotApproved,
    CallsNotAsked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rule {
    /// An accepted event is not in the log exactly once, or a subscriber missed it with no gap reported.
    Lost,
    CursorPassed,
    OutOfOrder,
    OtherTenants,
    /// A case's event, reply or verdict got no answer, or its call was not asked for or made.
    Unfinished,
    AnsweredTwice,
    AskedTwice,
    CalledTwice,
    /// A call was made, or a message reached the agent, that did not come from the owner.
    Unapproved,
    /// The agent was told another outcome than the call had.
    Misinformed,
    OtherCases,
    Forgotten,
}

impl Findings {
    pub(super) fn report(&mut self, rule: Rule, text: String) {
        self.violations.push((rule, text));
    }

    pub(super) fn count(&mut self, what: Count, more: usize) {
        *self.counts.0.entry(what).or_default() += more;
    }

    #[cfg(test)]
    pub(super) fn broken_rules(&self) -> Vec<Rule> {
        let rules = std::collections::BTreeSet::from_iter(self.violations.iter().map(|it| it.0));
        Vec::from_iter(rules)
    }
}

impl Counts {
    pub(super) fn add(&mut self, other: &Self) {
        for (what, more) in &other.0 {
            *self.0.entry(*what).or_default() += more;
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = |what: &Count| match what {
            Count::Accepted => "accepted",
            Count::Delivered => "delivered",
            Count::Duplicates => "duplicates",
            Count::InGaps => "reported as gaps",
            Count::Answered => "answered in cases",
            Count::CallsMade => "calls made",
            Count::CallsInDoubt => "reported as in doubt",
            Count::CallsNotApproved => "not approved",
            Count::CallsNotAsked => "refused with an error",
        };
        let parts = (self.0.iter()).map(|(what, count)| format!("{count} {}", words(what)));
        formatter.write_str(&Vec::from_iter(parts).join(", "))
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.counts)?;
        let mut by_rule = BTreeMap::<_, Vec<_>>::new();
        for (rule, text) in &self.violations {
            by_rule.entry(rule).or_default().push(text);
        }
        if by_rule.is_empty() {
            return write!(formatter, ", nothing lost");
        }
        by_rule.iter().try_for_each(|(rule, texts)| {
            let (times, first) = (texts.len(), texts[0]);
            write!(formatter, "\n  {rule:?}, {times} times, as when {first}")
        })
    }
}
