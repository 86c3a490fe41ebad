//! What holds on either database.

use futures_util::future::join_all;
use rouse_store::{Component, Error, FORMAT, Result, Store, Upgrade, params};

use crate::{NUMBERS, Place, create, hold_writer, insert, numbers};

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
    an_upgrade_runs_once_and_whole_or_not_at_all,
    a_format_that_was_never_released_is_refused,
    a_store_that_became_newer_after_it_was_opened_is_not_migrated,
    a_change_by_another_handle_is_noticed,
    every_value_comes_back_as_it_went_in,
    a_write_that_ignores_an_error_succeeds_only_if_it_was_stored,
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

/// Leaves the store with the table of numbers, marked as `format`.
async fn open_as_format(place: &Place, format: u64) -> Store {
    let store = place.open().await;
    let mark = match store.is_shared() {
        true => format!("UPDATE migrations SET version = {format}"),
        false => format!("UPDATE migrations SET version = 1; PRAGMA user_version = {format}"),
    };
    let mark = format!("DROP TABLE replica_commits; {mark}");
    store
        .write(move |tx| tx.execute_batch(&mark))
        .await
        .unwrap();
    store
}

async fn format_of(store: &Store) -> u64 {
    let sql = match store.is_shared() {
        true => "SELECT version FROM migrations WHERE component = 'format'",
        false => "PRAGMA user_version",
    };
    store
        .read(|tx| tx.query_one(sql, &[], |row| row.get(0)))
        .await
        .unwrap()
}

async fn an_upgrade_runs_once_and_whole_or_not_at_all(place: Place) {
    let store = open_as_format(&place, 20).await;
    let upgrades = [
        Upgrade::new(FORMAT, NUMBERS, "INSERT INTO numbers VALUES (7)"),
        Upgrade::new(FORMAT, "absent", "DROP TABLE absent"),
    ];
    let broken = [Component::new("broken", "CREATE nonsense")];
    assert!(
        place
            .connect()
            .await
            .migrate(&broken, &upgrades)
            .await
            .is_err()
    );
    assert_eq!(format_of(&store).await, 20);
    assert!(store.read(numbers).await.unwrap().is_empty());

    let migrate = async || place.connect().await.migrate(&[], &upgrades).await.unwrap();
    join_all((0..4).map(|_| migrate())).await;
    assert_eq!(format_of(&store).await, FORMAT);
    assert_eq!(store.read(numbers).await.unwrap(), [7]);
}

async fn a_format_that_was_never_released_is_refused(place: Place) {
    let store = open_as_format(&place, 30).await;
    let refusal = place.try_connect().await;
    assert!(matches!(
        refusal,
        Err(Error::UnreleasedFormat { found: 30, .. })
    ));
    assert_eq!(format_of(&store).await, 30);
}

async fn a_store_that_became_newer_after_it_was_opened_is_not_migrated(place: Place) {
    let store = open_as_format(&place, FORMAT + 1).await;
    let refusal = store.migrate(&[], &[]).await;
    assert!(matches!(refusal, Err(Error::NewerFormat { .. })));
    assert_eq!(format_of(&store).await, FORMAT + 1);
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
    create(&store, table).await.unwrap();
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

async fn a_write_that_ignores_an_error_succeeds_only_if_it_was_stored(place: Place) {
    let store = place.open().await;
    let write = store.write(|tx| insert(tx, 1).inspect(|_| drop(insert(tx, 1))));
    let is_stored = write.await.is_ok();
    assert_eq!(store.read(numbers).await.unwrap() == [1], is_stored);
}

async fn text_sorts_by_its_bytes(place: Place) {
    let store = place.connect().await;
    let words = "CREATE TABLE words (word TEXT); INSERT INTO words VALUES ('a'), ('_c'), ('B')";
    create(&store, words).await.unwrap();
    let sql = "SELECT word FROM words ORDER BY word";
    let sorted = store.read(|tx| tx.query(sql, &[], |row| row.get::<String>(0)));
    assert_eq!(sorted.await.unwrap(), ["B", "_c", "a"]);
}
