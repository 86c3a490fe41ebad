//! Group commit: writes that arrive while one commit is syncing share the next.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::driver::{Access, Connection, Database};
use crate::replica::Membership;
use crate::{Error, Result, Tx};

/// Bounds how long the first write of a commit waits for the others.
const MAX_JOBS_PER_COMMIT: usize = 1024;

/// Queues this process's writes, and commits them in groups on one connection.
pub(crate) struct Writer {
    database: Arc<dyn Database>,
    connection: Mutex<Box<dyn Connection>>,
    queue: Mutex<Queue>,
    /// Present on PostgreSQL.
    membership: Option<Arc<Membership>>,
    /// Notified after a commit that announced a change.
    pub(crate) announced: Arc<Notify>,
    /// Bytes inside the file that deleted rows have left free, as of the last commit.
    pub(crate) reusable: AtomicU64,
}

#[derive(Default)]
struct Queue {
    jobs: Vec<Box<dyn Job>>,
    draining: bool,
}

trait Job: Send {
    fn run(&mut self, tx: &Tx<'_>) -> Result<()>;
    fn finish(self: Box<Self>, commit: Result<()>);
}

struct Write<F, T> {
    work: Option<F>,
    outcome: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

impl<F: FnOnce(&Tx<'_>) -> Result<T> + Send, T: Send> Job for Write<F, T> {
    fn run(&mut self, tx: &Tx<'_>) -> Result<()> {
        let Some(work) = self.work.take() else {
            return Ok(());
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| work(tx)))
            .unwrap_or_else(|_| Err(Error::database("a write panicked")));
        let outcome = self.outcome.insert(outcome);
        outcome.as_ref().map(|_| ()).map_err(Error::clone)
    }

    fn finish(self: Box<Self>, commit: Result<()>) {
        let outcome = match (self.outcome, commit) {
            (Some(Err(error)), _) | (_, Err(error)) => Err(error),
            (Some(Ok(value)), Ok(())) => Ok(value),
            (None, Ok(())) => Err(Error::database("a write was not run")),
        };
        // The caller may have stopped waiting.
        let _ = self.reply.send(outcome);
    }
}

impl Writer {
    pub(crate) fn new(
        database: Arc<dyn Database>,
        connection: Box<dyn Connection>,
        membership: Option<Arc<Membership>>,
    ) -> Self {
        Self {
            database,
            connection: Mutex::new(connection),
            queue: Mutex::default(),
            membership,
            announced: Arc::default(),
            reusable: AtomicU64::new(0),
        }
    }

    pub(crate) fn submit<F, T>(self: &Arc<Self>, work: F) -> oneshot::Receiver<Result<T>>
    where
        F: FnOnce(&Tx<'_>) -> Result<T> + Send + 'static,
        T: Send + 'static,
    {
        let (reply, outcome) = oneshot::channel();
        let mut queue = self.queue.lock();
        queue.jobs.push(Box::new(Write {
            work: Some(work),
            outcome: None,
            reply,
        }));
        // A blocking task rather than a thread of our own: the runtime finishes it before it shuts
        // down, and a paused test clock stands still while it runs.
        if !std::mem::replace(&mut queue.draining, true) {
            let writer = Arc::clone(self);
            tokio::task::spawn_blocking(move || writer.drain());
        }
        outcome
    }

    /// Blocks until it can run between two commits.
    pub(crate) fn empty_write_log(&self) -> Result<bool> {
        self.connection.lock().empty_write_log()
    }

    /// Blocks until it can run between two commits.
    pub(crate) fn rewrite(&self) -> Result<()> {
        self.connection.lock().rewrite()
    }

    fn drain(&self) {
        while let Some(mut jobs) = self.next_jobs() {
            let commit = self.commit(&mut self.connection.lock(), &mut jobs);
            for job in jobs {
                job.finish(commit.clone());
            }
        }
    }

    fn commit(
        &self,
        connection: &mut Box<dyn Connection>,
        jobs: &mut [Box<dyn Job>],
    ) -> Result<()> {
        if !connection.is_alive() {
            *connection = self.database.connect(Access::Write)?;
        }
        let tx = Tx::new(&**connection);
        let commit = self.try_commit(&tx, jobs);
        let _ = connection.roll_back();
        if commit.is_ok() && tx.announced() {
            self.announced.notify_one();
        }
        commit
    }

    fn try_commit(&self, tx: &Tx<'_>, jobs: &mut [Box<dyn Job>]) -> Result<()> {
        tx.connection.begin(Access::Write)?;
        let numbered = match &self.membership {
            Some(membership) => Some((membership, membership.number_commit(tx)?)),
            None => None,
        };
        run_together(tx, jobs)?;
        // Read the free space inside the transaction, where that takes no extra lock.
        let reusable = tx.connection.reusable_bytes()?;
        tx.connection.commit()?;
        self.reusable.store(reusable, Ordering::Relaxed);
        if let Some((membership, number)) = numbered {
            membership.commits.store(number, Ordering::SeqCst);
        }
        Ok(())
    }

    fn next_jobs(&self) -> Option<Vec<Box<dyn Job>>> {
        let mut queue = self.queue.lock();
        let count = queue.jobs.len().min(MAX_JOBS_PER_COMMIT);
        queue.draining = count > 0;
        queue.draining.then(|| queue.jobs.drain(..count).collect())
    }
}

fn run_together(tx: &Tx<'_>, jobs: &mut [Box<dyn Job>]) -> Result<()> {
    if let [only] = jobs {
        only.run(tx)?;
    } else {
        // A savepoint each, so that one failed write takes no other with it.
        for job in jobs {
            tx.execute("SAVEPOINT job", &[])?;
            if let Err(cause) = job.run(tx) {
                // After some errors, such as a full disk, SQLite has already rolled back.
                tx.execute("ROLLBACK TO job", &[]).map_err(|_| cause)?;
            }
            tx.execute("RELEASE job", &[])?;
        }
    }
    Ok(())
}
