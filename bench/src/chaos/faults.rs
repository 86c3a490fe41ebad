//! The faults that a chaos run injects.

use std::time::Duration;

use anyhow::Context;
use fastrand::Rng;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use super::{
    Options, Run, StoreKind,
    cases::Step,
    cluster::{Cluster, LEASE},
    endpoints::Mood,
};

/// Rouse must accept this many events between two faults.
const PROGRESS: usize = 6;
const RECOVERY: Duration = Duration::from_secs(180);

/// How long a fault waits for the step of a case that it is meant to hit.
const AIM: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Kill,
    Stop,
    /// Suspends a replica for longer than its lease.
    Pause,
    RestartDatabase,
    FillDisk,
    /// Ends every process at once, and drops the writes that were not synced.
    CutPower,
    /// Simulates bugs: checkpoints that skip undelivered events, and calls that are all due again.
    Planted,
}

/// Chooses the faults of a run, with every kind that applies at least once.
pub(super) fn plan(options: &Options, store: StoreKind, rng: &mut Rng) -> Vec<Fault> {
    if options.plant {
        return vec![Fault::Planted];
    }
    let mut faults = vec![Fault::Kill, Fault::Kill, Fault::Stop, Fault::Pause];
    faults.extend((store == StoreKind::Postgres).then_some(Fault::RestartDatabase));
    if !options.no_disk_faults {
        faults.extend([Fault::FillDisk, Fault::CutPower]);
    }
    rng.shuffle(&mut faults);
    faults
}

async fn wait(rng: &mut Rng, millis: std::ops::Range<u64>) {
    sleep(Duration::from_millis(rng.u64(millis))).await;
}

impl Fault {
    /// Injects the fault while some receivers fail or hang. The cluster is running again on return.
    pub(super) async fn apply(self, run: &mut Run, rng: &mut Rng) -> anyhow::Result<()> {
        // A separate generator, so that the number of subscribers does not change later random choices.
        let mut moods = rng.fork();
        run.endpoints.set_moods(|| match (self, moods.u8(..5)) {
            (Self::Planted, _) | (_, 0) => Mood::Failing,
            (_, 1) => Mood::Hanging,
            _ => Mood::Well,
        });
        let enough = run.history.lock().accepted() + PROGRESS;
        let progress = async {
            while run.history.lock().accepted() < enough
                || matches!(self, Self::Planted) && !run.helpdesk.has_made_and_denied()
            {
                sleep(Duration::from_millis(100)).await;
            }
        };
        (timeout(RECOVERY, progress).await).context("Rouse makes no progress")?;
        run.retry_held_runs().await?;
        wait(rng, 0..500).await;

        // Most of the time little is under way, so make the fault hit a case and a burst of events.
        let step = Step::ALL[rng.usize(..Step::ALL.len())];
        let _ = timeout(AIM, run.helpdesk.next(step)).await;
        run.clients.burst();
        wait(rng, 0..80).await;
        self.inject(&mut run.cluster, rng).await
    }

    async fn inject(self, cluster: &mut Cluster, rng: &mut Rng) -> anyhow::Result<()> {
        let replica = rng.usize(..cluster.size());
        match self {
            Self::Kill | Self::Stop => {
                let signal = if matches!(self, Self::Kill) {
                    Signal::KILL
                } else {
                    Signal::TERM
                };
                cluster.end(replica, signal).await?;
                // The replica sometimes restarts before its lease expires, and sometimes after.
                wait(rng, 0..1000 * cluster.size() as u64).await;
                cluster.restart(replica).await
            }
            Self::Pause => {
                cluster.signal(replica, Signal::STOP)?;
                sleep(LEASE).await;
                wait(rng, 500..2000).await;
                cluster.signal(replica, Signal::CONT)
            }
            Self::RestartDatabase => {
                cluster.crash_database()?;
                wait(rng, 0..3000).await;
                cluster.resume_database()
            }
            Self::FillDisk => {
                cluster.disk()?.fill()?;
                wait(rng, 1000..2500).await;
                cluster.disk()?.free()?;
                // PostgreSQL stops if it cannot write its log, and may still be doing so.
                cluster.resume_database()?;
                sleep(Duration::from_secs(1)).await;
                cluster.resume_database()
            }
            Self::CutPower => {
                cluster.kill_all().await?;
                cluster.crash_database()?;
                cluster.disk()?.cut_power()?;
                cluster.resume_database()?;
                cluster.restart_all().await
            }
            Self::Planted => {
                cluster.kill_all().await?;
                let damage = "UPDATE shards SET checkpoint = (SELECT head FROM event_log);
                              UPDATE subscriptions SET progress = NULL;
                              UPDATE host_call_requests SET state = 'approved', stage = 'open'";
                let store = cluster.store().await?;
                store.write(|tx| tx.execute_batch(damage)).await?;
                cluster.restart_all().await
            }
        }
    }
}
