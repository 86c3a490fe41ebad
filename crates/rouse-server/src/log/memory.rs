//! The in-memory log, and the segment that holds its records.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::backend::{MAX_FOUND, Page, PageBuilder, Scan, StartupState};
use super::{Appended, Backend, Erased, Prune, Shard};
use crate::clock::WallTime;
use crate::record::{Entry, Position, Record, random};
use crate::storage_error::Result;

const MAX_BYTES: u64 = 256 << 20;

/// A run of consecutive records. It serves as a whole log, and as the newest part of any log.
pub(super) struct Segment {
    /// The position before the first record.
    pub(super) floor: Position,
    records: VecDeque<Arc<Record>>,
    pub(super) bytes: u64,
}

impl Segment {
    pub(super) fn new(floor: Position) -> Self {
        Self {
            floor,
            records: VecDeque::new(),
            bytes: 0,
        }
    }

    pub(super) fn head(&self) -> Position {
        self.records.back().map_or(self.floor, |last| last.position)
    }

    pub(super) fn push(&mut self, record: Arc<Record>) {
        self.bytes += record.event.size() as u64;
        self.records.push_back(record);
    }

    pub(super) fn pop_if(
        &mut self,
        drops: impl FnOnce(Position, u64) -> bool,
    ) -> Option<Arc<Record>> {
        let oldest = self
            .records
            .pop_front_if(|oldest| drops(oldest.position, self.bytes))?;
        self.bytes -= oldest.event.size() as u64;
        self.floor = oldest.position;
        Some(oldest)
    }

    pub(super) fn erase(&mut self, erased: &Erased) {
        let records = self.records.iter_mut();
        for record in records.filter(|it| erased.contains(it.position.seq)) {
            let (position, event) = (record.position, Entry::default());
            self.bytes = self.bytes + event.size() as u64 - record.event.size() as u64;
            *record = Arc::new(Record { position, event });
        }
    }

    pub(super) fn get(&self, seq: u64) -> Option<&Arc<Record>> {
        let index = seq.checked_sub(self.floor.seq + 1)?;
        self.records.get(index.try_into().ok()?)
    }

    pub(super) fn locate(&self, seq: u64) -> Option<Position> {
        let floor = (seq == self.floor.seq).then_some(self.floor);
        floor.or_else(|| Some(self.get(seq)?.position))
    }

    pub(super) fn scan(&self, scan: &Scan) -> Page {
        let end = scan.until.unwrap_or(self.head());
        let mut page = PageBuilder::new(scan);
        let seqs = scan.after.max(self.floor.seq) + 1..=end.seq;
        for record in seqs.map_while(|seq| self.get(seq)) {
            if !page.offer(record) {
                break;
            }
        }
        page.finish(self.floor, end)
    }
}

type ByDedupeKey = HashMap<[u8; 16], Arc<Record>>;

/// The backend that keeps events in memory.
pub(super) struct MemoryBackend {
    log: Mutex<(Segment, ByDedupeKey)>,
    /// Never sent on, as no other process can reach this log.
    changes: watch::Sender<u64>,
    shards_taken: AtomicBool,
}

impl MemoryBackend {
    pub(super) fn new(now: WallTime) -> Self {
        Self {
            log: Mutex::new((Segment::new(Position::origin(now)), HashMap::new())),
            changes: watch::Sender::new(0),
            shards_taken: AtomicBool::new(false),
        }
    }
}

#[async_trait]
impl Backend for MemoryBackend {
    fn is_durable(&self) -> bool {
        false
    }

    async fn take_over(&self) -> Result<StartupState> {
        let head = self.log.lock().0.head();
        Ok(StartupState {
            head,
            last_served: head.at,
            message_key: rouse_ids::random_bytes::<32>().into(),
        })
    }

    async fn append(
        &self,
        entries: Vec<Entry>,
        now: WallTime,
        _: Option<Position>,
    ) -> Result<Vec<Appended>> {
        let (segment, keys) = &mut *self.log.lock();
        let append = |mut event: Entry| {
            while let Some(stored) = event.dedupe_key.and_then(|key| keys.get(&key)) {
                if event.repeats_or_rename(&stored.event.data) {
                    return Appended::Repeat(event.event_id);
                }
            }
            let position = segment.head().next(random::nonce(), now);
            let record = Arc::new(Record { position, event });
            keys.extend((record.event.dedupe_key).map(|key| (key, Arc::clone(&record))));
            segment.push(Arc::clone(&record));
            Appended::New(record)
        };
        Ok(entries.into_iter().map(append).collect())
    }

    async fn data_of(&self, _: String, key: [u8; 16]) -> Result<Option<String>> {
        Ok(self.log.lock().1.get(&key).map(|it| it.event.data.clone()))
    }

    async fn size(&self) -> Result<u64> {
        Ok(self.log.lock().0.bytes)
    }

    async fn scan(&self, scan: Scan) -> Result<Page> {
        Ok(self.log.lock().0.scan(&scan))
    }

    async fn scan_back(&self, scan: Scan, last: u64) -> Result<Page> {
        let segment = &self.log.lock().0;
        let mut page = PageBuilder::new(&scan);
        let seqs = (scan.after + 1..=last.min(segment.head().seq)).rev();
        seqs.map_while(|seq| segment.get(seq))
            .filter(|record| !record.is_gap())
            .all(|record| page.offer(record));
        Ok(page.finish(segment.floor, segment.floor))
    }

    async fn find(&self, event_id: String) -> Result<Vec<Arc<Record>>> {
        let segment = &self.log.lock().0;
        let newest_first = segment.records.iter().rev();
        let found = newest_first.filter(|it| it.event.event_id == event_id && !it.is_gap());
        Ok(found.take(MAX_FOUND).cloned().collect())
    }

    async fn locate(&self, seq: u64) -> Result<Option<Position>> {
        Ok(self.log.lock().0.locate(seq))
    }

    async fn last_before(&self, time: WallTime) -> Result<Position> {
        let segment = &self.log.lock().0;
        let earlier = segment
            .records
            .partition_point(|record| record.position.at < time);
        let last = earlier.checked_sub(1);
        Ok(last.map_or(segment.floor, |index| segment.records[index].position))
    }

    async fn prune(&self, mut prune: Prune) -> Result<(Position, u64)> {
        prune.max_bytes = prune.max_bytes.min(MAX_BYTES);
        let (segment, keys) = &mut *self.log.lock();
        let mut count = 0;
        while count < Prune::STEP
            && let Some(record) = segment.pop_if(|oldest, bytes| prune.drops(oldest, bytes))
        {
            if let Some(key) = &record.event.dedupe_key {
                keys.remove(key);
            }
            count += 1;
        }
        Ok((segment.floor, count))
    }

    async fn take_shards(&self) -> Result<Vec<(Shard, CancellationToken)>> {
        let are_free = !self.shards_taken.swap(true, Ordering::Relaxed);
        let shards = Shard::all().filter(|_| are_free);
        Ok(shards.map(|it| (it, CancellationToken::new())).collect())
    }

    fn changes(&self) -> watch::Receiver<u64> {
        self.changes.subscribe()
    }
}
