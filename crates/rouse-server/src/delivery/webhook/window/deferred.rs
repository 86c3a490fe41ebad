//! Unsettled events that a window has no room for. They stay in the log, and are read again.

use std::collections::BTreeMap;

use crate::log::SeqRange;
use crate::record::Position;

/// Beyond this, the two nearest ranges merge, so the events between them are sent again.
const MAX_RANGES: usize = 256;

/// Ranges that do not overlap, as a map from each one's last event number to its start.
#[derive(Default)]
pub(super) struct DeferredRanges(BTreeMap<u64, Position>);

impl DeferredRanges {
    pub(super) fn new(ranges: &[SeqRange]) -> Self {
        Self(ranges.iter().map(|it| (it.last, it.from)).collect())
    }

    /// The oldest first.
    pub(super) fn ranges(&self) -> impl Iterator<Item = SeqRange> {
        self.0.iter().map(|(&last, &from)| SeqRange { from, last })
    }

    pub(super) fn first(&self) -> Option<SeqRange> {
        self.ranges().next()
    }

    /// `previous` is the subscription's event before this one, if that is known.
    pub(super) fn add(&mut self, event: Position, previous: Option<u64>) {
        let next = self.0.range(event.seq..).next();
        if next.is_some_and(|(_, from)| from.passed() < event.seq) {
            return;
        }
        let extended = previous.and_then(|previous| self.0.remove(&previous));
        (self.0).insert(event.seq, extended.unwrap_or(event.just_before()));
        self.limit();
    }

    /// Adds a range, and merges it with those that it overlaps.
    pub(super) fn add_range(&mut self, SeqRange { mut from, mut last }: SeqRange) {
        while let Some((&other_last, &other_from)) = self.0.range(from.passed() + 1..).next()
            && other_from.passed() < last
        {
            self.0.remove(&other_last);
            from = std::cmp::min_by_key(from, other_from, |it| it.passed());
            last = last.max(other_last);
        }
        self.0.insert(last, from);
        self.limit();
    }

    fn limit(&mut self) {
        if self.0.len() > MAX_RANGES {
            let pairs = self.ranges().zip(self.ranges().skip(1));
            let nearest = pairs.min_by_key(|(one, next)| next.from.passed() - one.last);
            if let Some((one, next)) = nearest {
                self.0.remove(&one.last);
                self.0.insert(next.last, one.from);
            }
        }
    }

    /// Notes that the first range has been read as far as `reached`.
    pub(super) fn advance(&mut self, reached: Position) {
        match self.0.first_entry() {
            Some(first) if *first.key() <= reached.passed() => _ = first.remove(),
            Some(mut first) => *first.get_mut() = reached,
            None => {}
        }
    }
}
