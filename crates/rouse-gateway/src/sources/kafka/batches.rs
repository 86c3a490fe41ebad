//! Takes the committed records out of a partition's part of a fetch.

use std::collections::HashSet;

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::AbortedTransaction;
use kafka_protocol::records::{Record, RecordBatchDecoder};

/// The key of the control record that ends a transaction by aborting it.
const ABORT: [u8; 4] = [0; 4];
/// Bounds the memory of a fetch whose batches are compressed.
const MOST_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Committed {
    pub records: Vec<Record>,
    /// The offset to fetch next.
    pub next: i64,
    /// The first offset of a batch that could not be read, and the cause.
    pub unreadable: Option<(i64, String)>,
}

fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..at + N)?.try_into().ok()
}

/// Splits off the next batch, with its first and last offset. The broker may cut the last one short.
fn next_batch(bytes: &mut Bytes) -> Option<(Bytes, i64, i64)> {
    let first = i64::from_be_bytes(number(bytes, 0)?);
    let length = 12 + u32::from_be_bytes(number(bytes, 8)?) as usize;
    let batch = (length <= bytes.len()).then(|| bytes.split_to(length))?;
    // Compaction may have removed the last records, so only the header knows the end.
    let span = number(&batch, 23)
        .filter(|_| batch[16] == 2)
        .map_or(0, i32::from_be_bytes);
    Some((batch, first, first.saturating_add(span.into())))
}

/// The broker sends the records of aborted transactions too, and lists where each of those began.
pub(super) fn committed(
    mut bytes: Bytes,
    mut aborted: Vec<AbortedTransaction>,
    from: i64,
) -> Committed {
    let mut read = Committed {
        next: from,
        ..Committed::default()
    };
    let (mut aborting, mut size) = (HashSet::new(), 0);
    while size < MOST_BYTES
        && let Some((mut batch, first, last)) = next_batch(&mut bytes)
    {
        let begun = aborted.extract_if(.., |it| it.first_offset <= last);
        aborting.extend(begun.map(|it| it.producer_id.0));
        let records = RecordBatchDecoder::decode(&mut batch).map(|it| it.records);
        for record in records.unwrap_or_else(|error| {
            read.unreadable.get_or_insert((first, error.to_string()));
            Vec::new()
        }) {
            if record.control && record.key.as_deref() == Some(&ABORT[..]) {
                aborting.remove(&record.producer_id);
            }
            let is_aborted = record.transactional && aborting.contains(&record.producer_id);
            if !record.control && !is_aborted && record.offset >= from {
                size += record.value.as_ref().map_or(0, Bytes::len);
                read.records.push(record);
            }
        }
        read.next = read.next.max(last.saturating_add(1));
    }
    read
}

#[cfg(test)]
mod tests {
    use kafka_protocol::records::{
        Compression, RecordBatchEncoder, RecordEncodeOptions, TimestampType,
    };

    use super::*;

    /// A batch of one record. With `end`, it is the control record that commits or aborts.
    fn batch(offset: i64, producer_id: i64, end: Option<u8>) -> Vec<u8> {
        let record = Record {
            transactional: true,
            control: end.is_some(),
            delete_horizon: false,
            partition_leader_epoch: 0,
            producer_id,
            producer_epoch: 0,
            timestamp_type: TimestampType::Creation,
            offset,
            sequence: 0,
            timestamp: 0,
            key: end.map(|kind| vec![0, 0, 0, kind].into()),
            value: Some("{}".into()),
            headers: Default::default(),
        };
        let options = RecordEncodeOptions {
            version: 2,
            compression: Compression::None,
        };
        let mut bytes = bytes::BytesMut::new();
        RecordBatchEncoder::encode(&mut bytes, [&record], &options).unwrap();
        bytes.into()
    }

    fn offsets(read: &Committed) -> Vec<i64> {
        read.records.iter().map(|record| record.offset).collect()
    }

    #[test]
    fn only_the_records_of_committed_transactions_are_read() {
        let log = [
            (1, None),
            (2, None),
            (1, None),
            (1, Some(0)),
            (2, Some(1)),
            (1, None),
            (1, Some(1)),
        ];
        let batches = log
            .into_iter()
            .zip(0..)
            .map(|((producer, end), offset)| batch(offset, producer, end));
        let aborted = AbortedTransaction::default()
            .with_producer_id(1.into())
            .with_first_offset(0);
        let read = committed(batches.flatten().collect(), vec![aborted], 0);
        assert_eq!((offsets(&read), read.next), (vec![1, 5], 7));
    }

    #[test]
    fn a_damaged_batch_is_passed_over_and_one_that_is_cut_short_is_fetched_again() {
        let [mut damaged, whole, mut cut] = [0, 1, 2].map(|offset| batch(offset, 1, None));
        *damaged.last_mut().unwrap() ^= 1;
        cut.pop();
        let read = committed([damaged, whole, cut].concat().into(), Vec::new(), 0);
        assert_eq!((offsets(&read), read.next), (vec![1], 2));
        assert_eq!(read.unreadable.unwrap().0, 0);
    }
}
