use std::path::PathBuf;

/// The result of a store operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the store failed. It is `Clone` since a failed commit fails every write in it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open the store {store}: {cause}")]
    Open { store: String, cause: String },

    #[error(
        "{store} has format {found}, which no release of Rouse wrote, and is left as it is; use \
         the build that wrote it, or start a new store"
    )]
    UnreleasedFormat { store: String, found: u64 },

    #[error(
        "{store} was written by a newer Rouse (its format is {found}, and this one knows {known}), \
         and is left as it is; upgrade Rouse"
    )]
    NewerFormat {
        store: String,
        found: u64,
        known: u64,
    },

    #[error(
        "an earlier release of Rouse is still running on {store}, so the store is not upgraded; \
         stop that `rouse up`, on every replica. One that was killed counts until its \
         `limits.lease` is over"
    )]
    OlderServer { store: String },

    #[error("cannot copy the store {} to {}: {cause}", from.display(), to.display())]
    Copy {
        from: PathBuf,
        to: PathBuf,
        cause: String,
    },

    #[error("another process is already serving from {}; stop it first", path.display())]
    InUse { path: PathBuf },

    #[error(
        "the disk has {} MiB free, less than `disk_reserve` ({} MiB); free some space",
        free >> 20,
        reserve >> 20
    )]
    LowDisk { free: u64, reserve: u64 },

    /// A stored value is not what its reader expects.
    #[error("the store holds a value that cannot be read: {0}")]
    Corrupt(String),

    #[error("another replica has taken over {0}")]
    LeaseLost(String),

    /// On PostgreSQL. What the process has in memory is wrong, so it may write no more.
    #[error(
        "the store has lost commits that this server has seen, as after a restore or a failover to \
         a standby that was behind; start the server again"
    )]
    RolledBack,

    /// On PostgreSQL: a unique index has that key already.
    #[error("the store has that row already: {0}")]
    Duplicate(String),

    #[error("the store failed: {0}")]
    Database(String),
}

impl Error {
    pub fn corrupt(cause: impl std::fmt::Display) -> Self {
        Self::Corrupt(cause.to_string())
    }

    pub(crate) fn open(store: impl std::fmt::Display, cause: impl std::fmt::Display) -> Self {
        Self::Open {
            store: store.to_string(),
            cause: cause.to_string(),
        }
    }

    pub(crate) fn database(cause: impl std::fmt::Display) -> Self {
        Self::Database(cause.to_string())
    }
}
