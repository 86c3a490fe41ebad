//! A store on disk with a clock of its own, for the tests of each feature's queries.

use crate::triggers::TriggerRevision;
use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use rouse_agents::new_run_id;
use rouse_protocol::{Cursor, Occurrence};
use rouse_store::{Result, Store, Tx};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::HostStore;
use crate::{
    clock::{Millis, millis},
    gate::{AttemptEnd, Group, Work},
    inbox::{IncomingBatch, accept},
    messages::RunResult,
    outbox::DeliveryState,
    runs::{AttemptPlan, AttemptResult, NextStep, Run},
    triggers::{Agreement, Origin, ResumePoint, registry},
};

pub(crate) const HOUR: Duration = Duration::from_secs(3600);
const START: Millis = 1_800_000_000_000;
pub(crate) const YEAR: Millis = 365 * 24 * 3_600_000;

/// A store on disk, with a wall clock that the test sets.
pub(crate) struct Fixture {
    pub(crate) db: HostStore,
    pub(crate) wall: Arc<AtomicI64>,
    _folder: TempDir,
}

async fn open(store: Store, wall: &Arc<AtomicI64>) -> HostStore {
    let wall = Arc::clone(wall);
    let db = HostStore::open(store, move || wall.load(Relaxed));
    db.await.unwrap()
}

impl Fixture {
    pub(crate) async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let wall = Arc::new(AtomicI64::new(START));
        Self {
            db: open(
                super::scratch_store(folder.path().join("db"))
                    .await
                    .unwrap(),
                &wall,
            )
            .await,
            wall,
            _folder: folder,
        }
    }

    /// Adopts the trigger `name`, on a remote server unless `changes` say otherwise.
    pub(crate) async fn adopt(&self, name: &str, changes: Value) -> (Arc<Agreement>, ResumePoint) {
        let mut terms = json!({"server": "far", "event": "e", "agent": "a"});
        for (key, value) in changes.as_object().unwrap() {
            terms[key] = value.clone();
        }
        let agreement = Agreement::new(name, &serde_json::from_value(terms).unwrap());
        let place = self.adopt_at(&agreement, None).await.unwrap();
        (agreement, place)
    }

    pub(crate) async fn adopt_at(
        &self,
        agreement: &Arc<Agreement>,
        start: Option<Cursor>,
    ) -> Result<ResumePoint> {
        let agreement = Arc::clone(agreement);
        let adopt = self.db.write(move |tx, now| {
            registry::adopt(tx, now, &agreement, Origin::Configuration, start)?;
            registry::get(tx, &agreement.name)
        });
        let revision = TriggerRevision::of(&adopt.await?.unwrap());
        Ok(self.db.resume_point(&revision).await?.unwrap())
    }

    pub(crate) async fn trigger(&self, name: &str) -> Arc<Agreement> {
        self.adopt(name, json!({})).await.0
    }

    pub(crate) async fn cursor(&self, changes: Value) -> Option<String> {
        let (_, place) = self.adopt("t", changes).await;
        place.cursor.map(|cursor| cursor.to_string())
    }

    pub(crate) async fn accept(
        &self,
        trigger: &Arc<Agreement>,
        ids: &[&str],
        cursor: &str,
    ) -> Result<u64> {
        let mut incoming = IncomingBatch::default();
        for id in ids {
            incoming.push(&Occurrence::new(*id, "e", "", Default::default()));
        }
        incoming.cursor = Some(Cursor::new(cursor));
        let trigger = Arc::clone(trigger);
        self.db
            .write(move |tx, now| accept(tx, now, &trigger, &incoming))
            .await
    }

    pub(crate) async fn begin(&self, trigger: &Arc<Agreement>, work: Work) -> Arc<Run> {
        let events = self.db.events_for(&trigger.name, &work).await.unwrap();
        let run_id = match &work {
            Work::New(_) => new_run_id(),
            Work::Repeat(id) => id.clone(),
        };
        let turn = self.db.plan_turn(trigger, &run_id, &work, &events).await;
        let plan = Arc::new(AttemptPlan {
            run_id,
            turn: turn.unwrap(),
            work,
            events: events.into_iter().map(|stored| stored.event).collect(),
            prompt: None,
            acts_unseen: false,
        });
        let run = self.db.start_attempt(trigger, &plan).await.unwrap();
        Arc::new(run.unwrap())
    }

    /// Starts the first run that waits, or else one for the first event.
    pub(crate) async fn start(&self, trigger: &Arc<Agreement>) -> Arc<Run> {
        let load = self.db.load(trigger).await.unwrap().unwrap();
        let (events, _) = self.db.waiting(&trigger.name, 0).await.unwrap();
        let work = match load.repeats.into_iter().next() {
            Some(repeat) => Work::Repeat(repeat.run_id),
            None => Work::New(Group::of([events[0].position])),
        };
        self.begin(trigger, work).await
    }

    pub(crate) async fn end(&self, run: &Arc<Run>, end: AttemptEnd) -> Option<NextStep> {
        let ending = AttemptResult::new(end, "test", "text\0");
        self.db
            .end_attempt(run, &ending, &Default::default())
            .await
            .unwrap()
    }

    pub(crate) async fn run(&self, trigger: &Arc<Agreement>) -> RunResult {
        self.end(&self.start(trigger).await, AttemptEnd::Answered)
            .await;
        self.undelivered().await.pop().unwrap()
    }

    pub(crate) async fn deliver(&self, report: RunResult) {
        let mut queue = self.db.undelivered("log", 100).await.unwrap();
        queue.retain(|one| one.message.content.report() == Some(&report));
        self.db
            .settle(&queue, DeliveryState::Delivered)
            .await
            .unwrap();
    }

    pub(crate) async fn undelivered(&self) -> Vec<RunResult> {
        let queue = self.db.undelivered("log", 100).await.unwrap();
        let reports = queue.iter().filter_map(|one| one.message.content.report());
        reports.cloned().collect()
    }

    /// Lets an hour of Rouse's running time pass, and prunes what is older than ten.
    pub(crate) async fn an_hour_passes(&self, caught_up: &[&str]) {
        self.wall.fetch_add(millis(HOUR), Relaxed);
        let caught_up = caught_up.iter().map(ToString::to_string).collect();
        self.db.age(HOUR, caught_up).await.unwrap();
        self.db.prune_keys(10 * HOUR).await.unwrap();
        self.db.prune_runs(10 * HOUR, 2 * HOUR).await.unwrap();
    }

    pub(crate) async fn count(&self, table: &'static str) -> u64 {
        let sql = format!("SELECT COUNT(*) FROM {table}");
        let count = move |tx: &Tx<'_>| tx.query_one(&sql, &[], |row| row.get(0));
        self.db.store.read(count).await.unwrap()
    }

    pub(crate) async fn execute(&self, sql: &'static str) {
        let write = self.db.store.write(|tx| tx.execute_batch(sql));
        write.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn stored_time_neither_goes_back_nor_stands_still_even_over_a_restart() {
    let f = Fixture::new().await;
    f.trigger("t").await;
    f.wall.fetch_sub(YEAR, Relaxed);
    let restarted = open(f.db.store.clone(), &f.wall).await;
    tokio::time::advance(HOUR).await;
    assert_eq!(f.db.now(), START + millis(HOUR));
    assert_eq!(restarted.now(), START + millis(HOUR));
}
