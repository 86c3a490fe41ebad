//! Restoring. The backup is prepared in a copy, which then replaces the whole store.

use std::{fs, path::Path};

use jiff::Timestamp;
use rouse_connect::{EarlierKey, Secrets};
use rouse_host::triggers::registry;
use rouse_notices::Notice;
use rouse_store::{Store, Tx};

use super::{
    PAUSED, RESTORED,
    access::{self, AccessSnapshot, Counts},
    copies::{Backup, REPLACED},
    scratch, secrets, write_file,
};
use crate::{
    config::ConfigFile,
    ops::{counted, sessions::Sessions},
    store::{self, Storage},
};

const UNKNOWN_ACCESS: &str = "There was no later state of this store to compare the backup with. \
    So tokens that were revoked after the backup work again, and so do removed customers, \
    subscriptions and connections. Check `rouse token list`.";

/// What a restore needs to know of the store that it replaces, and of the backup.
struct StoreSnapshot {
    /// The same in a store and all of its backups.
    identity: Vec<u8>,
    /// `None` if the log is damaged.
    last_event: Option<u64>,
    /// When each run started.
    runs: Vec<i64>,
    access: AccessSnapshot,
    backups: Vec<Backup>,
    earlier_keys: Vec<EarlierKey>,
}

impl StoreSnapshot {
    fn read(tx: &Tx<'_>) -> rouse_store::Result<Self> {
        let last_event = "SELECT COALESCE(MAX(seq), 0) FROM events";
        Ok(Self {
            identity: tx.query_one("SELECT message_key FROM event_log", &[], |row| row.get(0))?,
            // Damage to these must not hide what was revoked.
            last_event: tx.query_one(last_event, &[], |row| row.get(0)).ok(),
            runs: (tx.query("SELECT started_at FROM host_runs", &[], |row| row.get(0)))
                .unwrap_or_default(),
            access: AccessSnapshot::read(tx)?,
            backups: Backup::recorded(tx).unwrap_or_default(),
            earlier_keys: EarlierKey::all(tx).unwrap_or_default(),
        })
    }
}

/// Replaces the store with `backup`, and returns a report for the owner.
pub async fn restore(config: &ConfigFile, backup: &Path) -> anyhow::Result<Vec<String>> {
    let (storage, key) = config.find_storage_and_key()?;
    storage.prepare_folder()?;
    let name = Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
    let aside = storage.data_dir.join(format!("{REPLACED}{name}"));
    let scratch = scratch(&storage)?;
    let file = scratch.path().join("copy.db");
    Store::restore(backup, &file, &aside)?;
    let copy = Store::open(&file)?;
    store::migrate(&copy).await?;

    let (mut report, replaced) = match storage.address {
        None => {
            let report = make_ready(&storage, &copy, state_of_file(&storage).await?, key).await?;
            match Store::restore(&file, &storage.file(), &aside) {
                Err(rouse_store::Error::InUse { .. }) => return Err(store::in_use(&storage)),
                replaced => (report, replaced?),
            }
        }
        Some(_) => replace_database(&storage, &copy, key, &aside).await?,
    };

    if replaced {
        let aside = aside.display();
        report.insert(0, format!("The store that was there is now in {aside}."));
    }
    Ok(report)
}

/// `None` if there is no store, or it is too damaged to read, which is the usual reason to restore.
async fn state_of_file(storage: &Storage) -> anyhow::Result<Option<StoreSnapshot>> {
    let file = Some(storage.file()).filter(|file| file.exists());
    let Some(Ok(store)) = file.map(Store::open) else {
        return Ok(None);
    };
    if store.is_claimed() {
        return Err(store::in_use(storage));
    }
    // If damage stops the migration, the tables that matter here may still be intact.
    let _ = store::migrate(&store).await;
    Ok(store.read(StoreSnapshot::read).await.ok())
}

/// Saves the old contents in the folder `aside`. Returns the report, and whether there were any.
async fn replace_database(
    storage: &Storage,
    copy: &Store,
    key: Secrets,
    aside: &Path,
) -> anyhow::Result<(Vec<String>, bool)> {
    let store = storage.open_to_fill().await?;
    store::claim(&store, storage)?;
    anyhow::ensure!(
        store.servers_elsewhere().await? == 0,
        "`rouse up` is running on {store}; stop every replica first. One that was killed counts \
         until its `limits.lease` is over"
    );
    let was_used = store::is_used(&store).await?;
    let report = make_ready(
        storage,
        copy,
        Some(store.read(StoreSnapshot::read).await?),
        key,
    )
    .await?;
    if was_used {
        fs::create_dir(aside)?;
        write_file(storage, &store, aside.join("rouse.db"), |_| Ok(())).await?;
    }
    copy.copy_to(&store).await?;
    storage.retire_file(&store)?;
    Ok((report, was_used))
}

/// Prepares the copy to replace the `present` store, and returns a report for the owner.
async fn make_ready(
    storage: &Storage,
    copy: &Store,
    present: Option<StoreSnapshot>,
    key: Secrets,
) -> anyhow::Result<Vec<String>> {
    Sessions(copy).sign_out_all().await?;
    let mut earlier_keys = EarlierKey::read_copy(&storage.data_dir);
    earlier_keys.extend(present.iter().flat_map(|it| it.earlier_keys.clone()));
    let report = copy.write(move |tx| {
        key.add_earlier_keys(tx, earlier_keys)?;
        let (backup, mut report) = (StoreSnapshot::read(tx)?, Vec::new());
        let present = present.filter(|present| present.identity == backup.identity);
        if (present.as_ref()).is_none_or(|it| it.last_event != backup.last_event) {
            rouse_server::internal::admin::open_gaps(tx)?;
        }
        match present {
            Some(present) => report.extend(undo(tx, &present, &backup)?),
            None => {
                rouse_notices::notify(tx, &Notice::new("restored", UNKNOWN_ACCESS))?;
                report.push(format!("warning: {UNKNOWN_ACCESS}"));
            }
        }
        rouse_host::approvals::withdraw_requests(tx, RESTORED)?;
        rouse_host::cases::calls::withdraw_all(tx, RESTORED)?;
        rouse_auth::issuer::prepare_restore(tx)?;
        rouse_host::chat::forget_unhandled(tx, "it was dropped when a backup was restored")?;
        // The file may be a plain copy of a store.
        if registry::pause_all(tx, PAUSED)? > 0 {
            report.push(
                "Every trigger is paused, since it would run again what it ran after the backup. \
                 `rouse trigger resume NAME` turns one back on."
                    .into(),
            );
        }
        if let Some(fault) = secrets::open(tx, &key)? {
            let ids = secrets::unopened(tx)?;
            (ids.iter()).try_for_each(|id| access::leave_out_subscription(tx, id))?;
            let left_out = counted(ids.len() as u64, "webhook subscription");
            report.push(format!(
                "warning: this leaves out {left_out}: {fault}. With the key, restore once more. \
                 Without it, each comes back when its client next subscribes."
            ));
        }
        Ok(report)
    });
    Ok(report.await?)
}

fn undo(
    tx: &Tx<'_>,
    present: &StoreSnapshot,
    backup: &StoreSnapshot,
) -> rouse_store::Result<Vec<String>> {
    present.backups.iter().try_for_each(|it| it.record(tx))?;
    let (revoked, lost) = present.access.apply_to_backup(tx)?;
    let last_run = backup.runs.iter().max();
    let runs = present.runs.iter().filter(|&start| Some(start) > last_run);
    let events = present.last_event.zip(backup.last_event);
    let events = events.map_or(0, |(now, then)| now.saturating_sub(then));
    let mut undone = vec![(events, "event"), (runs.count() as u64, "run")];
    undone.extend(lost);
    let sentence = |start: &str, counts: Counts| {
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        let list = Vec::from_iter(counts.map(|(count, noun)| counted(count, noun)));
        (!list.is_empty()).then(|| format!("{start}: {}.", list.join(", ")))
    };
    let undone = sentence("This undoes what came after the backup", undone);
    let kept = "What was revoked, disabled or ended since stays so";
    Ok(undone.into_iter().chain(sentence(kept, revoked)).collect())
}
