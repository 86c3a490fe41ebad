//! One subscription's view of the log.
//!
//! A feed that keeps up is *live*: matching events are put in its mailbox as they commit. When the
//! mailbox fills, the feed reads the log by itself until it catches up, and so slows nobody.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Batch, Erased, LogReader};
use crate::matching::{IndexKey, Selector};
use crate::record::{Position, Record};
use crate::storage_error::Result;

const MAILBOX_BYTES: usize = 2 << 20;

/// The events of one subscription, in order.
pub(crate) struct Feed {
    log: Arc<LogReader>,
    selector: Arc<Selector>,
    mailbox: Arc<Mailbox>,
    index_key: IndexKey,
}

/// The queue of new events for one [`Feed`].
pub(super) struct Mailbox {
    queue: Mutex<Queue>,
    wake: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct Queue {
    records: VecDeque<Arc<Record>>,
    bytes: usize,
    /// Every matching event up to the head has been queued.
    live: bool,
}

impl Mailbox {
    pub(super) fn fall_behind(&self) {
        self.queue.lock().live = false;
        (self.wake)();
    }

    pub(super) fn erase(&self, erased: &Erased) {
        let queue = &mut *self.queue.lock();
        (queue.records).retain(|record| !erased.contains(record.position.seq));
        queue.bytes = queue.records.iter().map(|it| it.event.size()).sum();
    }

    pub(super) fn offer(&self, record: &Arc<Record>) {
        let mut queue = self.queue.lock();
        queue.live &= queue.bytes < MAILBOX_BYTES;
        if queue.live {
            queue.bytes += record.event.size();
            queue.records.push_back(Arc::clone(record));
        }
        drop(queue);
        (self.wake)();
    }
}

impl Feed {
    /// A feed of the events after `from`. `wake` is called for each new match. It
    /// runs under the log reader's lock, so it must be quick and must not use the log reader.
    pub(crate) fn new(
        log: &Arc<LogReader>,
        selector: Arc<Selector>,
        from: Position,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let mailbox = Arc::new(Mailbox {
            queue: Mutex::default(),
            wake: Box::new(wake),
        });
        let mut live = log.live.lock();
        mailbox.queue.lock().live = from.passed() == live.tail.head().seq;
        let index_key = live
            .mailboxes
            .insert(Arc::clone(&selector), Arc::clone(&mailbox));
        Self {
            log: Arc::clone(log),
            selector,
            mailbox,
            index_key,
        }
    }

    /// Up to `max` events from memory, or `None` if the feed is so far behind that it has to
    /// [`read`](Self::read). `from` is where the batch before reached.
    pub(crate) fn take(&self, from: Position, max: usize) -> Option<Batch> {
        if let Some(batch) = self.mailbox.queue.lock().pop(max) {
            return Some(batch);
        }
        let live = self.log.live.lock();
        let mut queue = self.mailbox.queue.lock();
        if let Some(batch) = queue.pop(max) {
            return Some(batch);
        }
        let from = if queue.live { live.tail.head() } else { from };
        let batch = live.read(&self.selector, from, max)?;
        queue.live = !batch.more;
        Some(batch)
    }

    /// Up to `max` events from the log. It changes nothing, so it can be dropped half-way.
    pub(crate) fn read(
        &self,
        from: Position,
        max: usize,
    ) -> impl Future<Output = Result<Batch>> + use<> {
        let (log, selector) = (Arc::clone(&self.log), Arc::clone(&self.selector));
        async move {
            let batch = log.read(&selector, from, max).await?;
            // Only `take` makes a feed live, so the caller must always come back.
            Ok(Batch {
                more: true,
                ..batch
            })
        }
    }

    /// Whether every event that it has yet to give is in its mailbox.
    pub(crate) fn is_live(&self) -> bool {
        self.mailbox.queue.lock().live
    }

    /// The latest position with no untaken event before it, if that is known without reading.
    pub(crate) fn idle_until(&self) -> Option<Position> {
        // Read the head first: every match up to it is then already in the mailbox.
        let head = self.log.head();
        let queue = self.mailbox.queue.lock();
        let next = queue
            .records
            .front()
            .map(|next| next.position.just_before());
        next.or(queue.live.then_some(head))
    }
}

impl Queue {
    fn pop(&mut self, max: usize) -> Option<Batch> {
        let count = Batch::length(self.records.iter().take(max.max(1)));
        let records: Vec<_> = self.records.drain(..count).collect();
        let reached = records.last()?.position;
        self.bytes -= records
            .iter()
            .map(|record| record.event.size())
            .sum::<usize>();
        if self.records.is_empty() {
            self.records.shrink_to(4);
        }
        let batch = Batch {
            gap: None,
            records,
            reached,
            more: !self.live || !self.records.is_empty(),
        };
        Some(batch.without_marks())
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.log.live.lock().mailboxes.remove(&self.index_key);
    }
}
