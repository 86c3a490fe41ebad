//! What the runners of all triggers share.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rouse_agents::{Agent, AgentSettings, Protected, RunFolders};
use rouse_connect::Pool;
use rouse_store::Lease;
use tokio::{sync::Semaphore, time::sleep};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};

use super::event_files::EventFiles;
use crate::{
    cases::CaseFolders,
    checkout::Checkouts,
    db::HostStore,
    limits::Limits,
    retry::retry_forever,
    run_tools::{Asking, RunTools},
    triggers::Config,
};

/// How long shutdown waits for a store that fails.
const LAST_WRITE: Duration = Duration::from_secs(3);

/// The store, the tools and the limits that runs use, and the tokens that stop them.
#[derive(Clone)]
pub(crate) struct RunContext {
    pub(crate) db: HostStore,
    pub(crate) pool: Pool,
    pub(crate) limits: Limits,
    /// The configuration's folder.
    pub(crate) base_dir: PathBuf,
    pub(crate) folders: RunFolders,
    pub(crate) checkouts: Checkouts,
    pub(crate) case_folders: CaseFolders,
    pub(crate) event_files: EventFiles,
    /// If this is false, a tool call that would write is only logged.
    pub(super) makes_writes: bool,
    /// `limits.concurrent_runs`. It is fair, so a busy trigger cannot starve another.
    pub(super) slots: Arc<Semaphore>,
    pub(crate) tasks: TaskTracker,
    /// Cancelled when Rouse starts to stop.
    pub(crate) stop: CancellationToken,
    /// Cancelled to abort the runs that are still in progress.
    pub(crate) abort: CancellationToken,
    /// A trigger's lease, and the task that aborts its runs when that is lost.
    lease: Option<Arc<(Lease, AbortOnDropHandle<()>)>>,
}

impl RunContext {
    pub(crate) fn new(
        db: HostStore,
        pool: Pool,
        limits: Limits,
        base_dir: PathBuf,
        data_dir: &Path,
    ) -> Self {
        let slots = limits.concurrent_runs.min(Semaphore::MAX_PERMITS);
        Self {
            db,
            pool,
            limits,
            base_dir,
            folders: RunFolders::new(data_dir),
            case_folders: CaseFolders::new(data_dir),
            event_files: EventFiles::new(data_dir),
            checkouts: Checkouts::default(),
            makes_writes: true,
            slots: Arc::new(Semaphore::new(slots)),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
            abort: CancellationToken::new(),
            lease: None,
        }
    }

    /// A copy for one trigger, whose writes check `lease` and whose runs end when it is lost.
    pub(crate) fn under(&self, lease: Lease) -> Arc<Self> {
        let abort = self.abort.child_token();
        let (lost, aborting) = (lease.lost().clone(), abort.clone());
        let watch = tokio::spawn(async move {
            lost.cancelled().await;
            aborting.cancel();
        });
        Arc::new(Self {
            db: self.db.under(&lease),
            abort,
            lease: Some(Arc::new((lease, AbortOnDropHandle::new(watch)))),
            ..self.clone()
        })
    }

    pub(crate) fn lease(&self) -> Option<&Lease> {
        self.lease.as_deref().map(|(lease, _)| lease)
    }

    /// Keeps later runs from the files of `config`. The console stays where it was at the start.
    pub(crate) fn protect(&self, config: &Config) {
        self.folders.protect(Protected {
            console_port: self.folders.protected().console_port,
            ..config.protected(&self.base_dir)
        });
    }

    pub(crate) fn agent(&self, name: &str, settings: AgentSettings) -> Agent {
        Agent {
            name: name.into(),
            settings,
            base_dir: self.base_dir.clone(),
            folders: self.folders.clone(),
            max_output: self.limits.run_output,
        }
    }

    pub(super) fn tools(&self, asking: Option<Asking>) -> RunTools {
        RunTools {
            pool: self.pool.clone(),
            db: self.db.clone(),
            limits: self.limits.clone(),
            makes_writes: self.makes_writes,
            asking,
        }
    }

    /// Tries a call to the store until it works. If it never does, it gives up after shutdown's
    /// grace, and the next start recovers the run as it would after a crash.
    pub(super) async fn retry_forever<T, F>(
        &self,
        purpose: &str,
        call: impl FnMut() -> F,
    ) -> Option<T>
    where
        F: Future<Output = rouse_store::Result<T>>,
    {
        let give_up = async {
            self.abort.cancelled().await;
            sleep(LAST_WRITE).await;
        };
        tokio::select! {
            value = retry_forever(purpose, call) => Some(value),
            () = give_up => None,
        }
    }
}
