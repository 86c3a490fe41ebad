//! What holds on either database.

use futures_util::future::join_all;
use rouse_store::{Error, Result, params};

use crate::{NUMBERS, Place, hold_writer, insert, numbers};

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test(start_paused = true)]
            async fn sqlite() {
                super::$test(crate::Place::sqlite()).await;
            }

            #[tokio::test(start_paused = true)]
            async fn postgres() {
                if let Some(place) = crate::Place::postgres() {
                    super::$test(place).await;
                }
            }
        }
    )*};
}

on_both!(
    concurrent_writes_share_a_commit_that_no_reader_sees_early,
    a_failed_or_panicking_write_is_undone_alone,
    migrations_run_once_and_a_newer_store_is_refused,
    a_change_by_another_handle_is_noticed,
    every_value_comes_back_as_it_went_in,
    a_write_that_hides_an_error_does_not_pass_for_stored,
    text_sorts_by_its_bytes,
);

async fn concurrent_writes_share_a_commit_that_no_reader_sees_early(place: Place) {
    let store = place.open().await;
    let held = hold_writer(&store);
    let first = store.write(|tx| insert(tx, 1));
    let (reader, runtime) = (store.clone(), tokio::runtime::Handle::current());
    let second = store.write(move |tx| {
        let outside = std::thread::spawn(move || runtime.block_on(reader.read(numbers)));
        Ok((numbers(tx)?, outside.join().unwrap()?))
    });
    drop(held);

    assert_eq!(second.await.unwrap(), (vec![1], vec![]));
    first.await.unwrap();
    assert_eq!(store.read(numbers).await.unwrap(), [1]);
}

async fn a_failed_or_panicking_write_is_undone_alone(place: Place) {
    let store = place.open().await;
    let held = hold_writer(&store);
    let writes: Vec<_> = (1..=4)
        .map(|n| {
            store.write(move |tx| {
                insert(tx, n)?;
                assert_ne!(n, 3);
                insert(tx, if n == 2 { 1 } else { n * 10 })
            })
        })
        .collect();
    drop(held);

    let succeeded: Vec<_> = join_all(writes).await.iter().map(Result::is_ok).collect();
    assert_eq!(succeeded, [true, false, false, true]);
    let alone = store.write(|tx| insert(tx, 5).and(insert(tx, 1))).await;
    assert!(alone.is_err());
    assert_eq!(store.read(numbers).await.unwrap(), [1, 4, 10, 40]);
}

async fn migrations_run_once_and_a_newer_store_is_refused(place: Place) {
    let store = place.open().await;
    let history = [NUMBERS, "INSERT INTO numbers VALUES (7)"];
    store.migrate("test", &history).await.unwrap();
    place
        .connect()
        .await
        .migrate("test", &history)
        .await
        .unwrap();
    assert_eq!(store.read(numbers).await.unwrap(), [7]);

    let older = place.connect().await.migrate("test", &[NUMBERS]).await;
    assert!(matches!(older, Err(Error::Newer { found: 2, .. })));
}

async fn a_change_by_another_handle_is_noticed(place: Place) {
    let store = place.open().await;
    let mut changes = store.changes();
    for expected in 1..=2 {
        let other = place.connect().await;
        other.write(|tx| tx.announce_change()).await.unwrap();
        changes.changed().await.unwrap();
        assert_eq!(*changes.borrow(), expected);
    }
}

async fn every_value_comes_back_as_it_went_in(place: Place) {
    let store = place.connect().await;
    let table = "CREATE TABLE things (word TEXT PRIMARY KEY, n INTEGER, bytes BLOB)";
    store.migrate("things", &[table]).await.unwrap();
    let things = [
        ("a\0b", Some(i64::MIN), Some(vec![0, 255])),
        ("a\u{ffff}0b", Some(i64::MAX), Some(Vec::new())),
        ("\u{ffff}\0\u{ffff}", None, None),
        ("what? $1 ?1 '", Some(0), None),
        ("", None, Some(vec![1])),
    ];
    for (word, n, bytes) in things {
        let expected = (word.to_owned(), n, bytes.clone());
        let sql = "INSERT INTO things VALUES (?1, ?2, ?3)";
        let write = store.write(move |tx| tx.execute(sql, params![word, n, bytes]));
        write.await.unwrap();
        let sql = "SELECT word, n, bytes FROM things WHERE word = ?1 AND ?2 IS NULL";
        let read = store.read(move |tx| {
            tx.query(sql, params![word, None::<i64>], |row| {
                Ok((row.get(0)?, row.get(1)?, row.get(2)?))
            })
        });
        assert_eq!(read.await.unwrap(), [expected]);
    }
}

async fn a_write_that_hides_an_error_does_not_pass_for_stored(place: Place) {
    let store = place.open().await;
    let write = store.write(|tx| insert(tx, 1).inspect(|_| drop(insert(tx, 1))));
    let is_stored = write.await.is_ok();
    assert_eq!(store.read(numbers).await.unwrap() == [1], is_stored);
}

async fn text_sorts_by_its_bytes(place: Place) {
    let store = place.connect().await;
    let words = "CREATE TABLE words (word TEXT); INSERT INTO words VALUES ('a'), ('_c'), ('B')";
    store.migrate("words", &[words]).await.unwrap();
    let sql = "SELECT word FROM words ORDER BY word";
    let sorted = store.read(|tx| tx.query(sql, &[], |row| row.get::<String>(0)));
    assert_eq!(sorted.await.unwrap(), ["B", "_c", "a"]);
}
