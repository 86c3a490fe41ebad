use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;

use futures_util::future::join_all;
use rouse_store::{Error, Result, Store, Tx, params};
use tempfile::TempDir;

const NUMBERS: &str = "CREATE TABLE numbers (n BIGINT PRIMARY KEY)";

fn open(folder: &TempDir) -> Store {
    Store::open(folder.path().join("data/test.db")).unwrap()
}

async fn fresh() -> (TempDir, Store) {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    store.migrate("test", &[NUMBERS]).await.unwrap();
    (folder, store)
}

fn insert(tx: &Tx<'_>, n: i64) -> Result<usize> {
    tx.execute("INSERT INTO numbers (n) VALUES (?1)", params![n])
}

fn numbers(tx: &Tx<'_>) -> Result<Vec<i64>> {
    tx.query("SELECT n FROM numbers ORDER BY n", &[], |row| row.get(0))
}

/// Occupies the writer until the returned sender is dropped, so that later writes queue up.
fn hold_writer(store: &Store) -> mpsc::Sender<()> {
    let (started, running) = mpsc::channel();
    let (release, released) = mpsc::channel::<()>();
    drop(store.write(move |_| {
        started.send(()).unwrap();
        Ok(released.recv())
    }));
    running.recv().unwrap();
    release
}

#[tokio::test]
async fn concurrent_writes_share_a_commit_that_no_reader_sees_early() {
    let (_folder, store) = fresh().await;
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

#[tokio::test]
async fn a_failed_or_panicking_write_is_undone_alone() {
    let (_folder, store) = fresh().await;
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

#[tokio::test]
async fn a_fault_that_ends_the_transaction_fails_every_write_in_it() {
    let (_folder, store) = fresh().await;
    let held = hold_writer(&store);
    let before = store.write(|tx| insert(tx, 1));
    let fatal = store.write(|tx| tx.execute("INSERT OR ROLLBACK INTO numbers VALUES (1)", &[]));
    let after = store.write(|tx| insert(tx, 2));
    drop(held);

    assert!(before.await.is_err() && fatal.await.is_err() && after.await.is_err());
    store.write(|tx| insert(tx, 3)).await.unwrap();
    assert_eq!(store.read(numbers).await.unwrap(), [3]);
}

#[tokio::test]
async fn commits_are_synced() {
    let (_folder, store) = fresh().await;
    let level = store.write(|tx| tx.query_one("PRAGMA synchronous", &[], |row| row.get::<i64>(0)));
    assert_eq!(level.await.unwrap(), 2, "2 is FULL");
}

#[tokio::test]
async fn migrations_run_once_and_a_newer_store_is_refused() {
    let (folder, store) = fresh().await;
    let history = [NUMBERS, "INSERT INTO numbers VALUES (7)"];
    store.migrate("test", &history).await.unwrap();
    open(&folder).migrate("test", &history).await.unwrap();
    assert_eq!(store.read(numbers).await.unwrap(), [7]);

    let older = open(&folder).migrate("test", &[NUMBERS]).await;
    assert!(matches!(older, Err(Error::Newer { found: 2, .. })));
}

#[tokio::test(start_paused = true)]
async fn a_change_by_another_handle_is_noticed() {
    let (folder, store) = fresh().await;
    let mut changes = store.changes();
    for expected in 1..=2 {
        let other = open(&folder);
        other.write(|tx| tx.announce_change()).await.unwrap();
        changes.changed().await.unwrap();
        assert_eq!(*changes.borrow(), expected);
    }
}

#[tokio::test]
async fn only_one_handle_holds_the_claim() {
    let (folder, store) = fresh().await;
    store.claim().unwrap();
    assert!(matches!(open(&folder).claim(), Err(Error::InUse { .. })));
    drop(store);
    open(&folder).claim().unwrap();
}

#[test]
fn several_openers_can_create_one_store_together() {
    let folder = TempDir::new().unwrap();
    std::thread::scope(|scope| {
        let openers: Vec<_> = (0..8).map(|_| scope.spawn(|| open(&folder))).collect();
        assert!(openers.into_iter().all(|opener| opener.join().is_ok()));
    });
}

#[tokio::test]
async fn the_files_are_private() {
    let (folder, _store) = fresh().await;
    for name in ["data", "data/test.db", "data/test.db-wal"] {
        let mode = folder.path().join(name).metadata().unwrap().permissions();
        assert_eq!(mode.mode() & 0o077, 0, "{name}");
    }
}

#[tokio::test]
async fn below_the_reserve_there_is_no_room_but_writes_still_work() {
    let (_folder, store) = fresh().await;
    store.set_disk_reserve(u64::MAX);
    assert!(matches!(store.ensure_room(), Err(Error::LowDisk { .. })));
    store.write(|tx| insert(tx, 1)).await.unwrap();
    store.set_disk_reserve(0);
    store.ensure_room().unwrap();
}

#[test]
fn a_file_that_is_no_database_is_named() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("notes.txt");
    std::fs::write(&path, "not a database, but long enough to have a header").unwrap();
    let error = Store::open(&path).unwrap_err().to_string();
    assert!(error.contains("notes.txt") && error.contains("not a database"));
}
