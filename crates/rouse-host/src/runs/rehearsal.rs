//! A rehearsal: past events go through a trigger's terms of today, and nothing is stored or started.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc, time::Instant};

use jiff::Timestamp;
use rouse_agents::Cost;
use rouse_protocol::Occurrence;
use rouse_schedule::{Tick, Timetable};
use rouse_store::{Result, Tx, params};
use serde::Serialize;
use serde_json::Value;

use super::chain;
use crate::{
    clock::{Millis, timestamp},
    gate::{COST_PERIOD, FilterOutcome, Gate, GateDecision, Load, Passed, WaitReason, Work},
    inbox::{InboxEvent, events_of_run, stored_form},
    limits::Limits,
    messages::RunResult,
    triggers::{
        Agreement, Config, Trigger,
        own_source::{OwnSource, tick_event, times_after},
        registry,
    },
};

/// A rehearsal reads the latest events, up to either of these.
const MOST_EVENTS: usize = 10_000;
const MOST_BYTES: u64 = 32 << 20;

/// What a rehearsal reads from the store.
pub struct PastEvents {
    agreement: Arc<Agreement>,
    /// Those of each type newest first.
    events: Vec<InboxEvent>,
    of_earlier_types: usize,
    bytes: u64,
    /// Whether older events of the period are left out.
    pub is_partial: bool,
    average_cost: Option<Cost>,
}

/// What a trigger would have done with past events.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rehearsal {
    /// Oldest first.
    pub events: Vec<RehearsedEvent>,
    /// Whether older events of the period are left out.
    pub is_partial: bool,
    pub runs: u64,
    /// How many cases those runs belong to, if the trigger has `case`.
    pub cases: Option<u64>,
    /// The keys of the limits for which a run would have waited.
    pub held_by: BTreeSet<&'static str>,
    /// In US dollars, at the average of earlier runs. `None` if none has reported a cost.
    pub likely_cost: Option<f64>,
}

/// What would have become of one event.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RehearsedEvent {
    pub event_id: String,
    pub received_at: Timestamp,
    #[serde(flatten)]
    pub verdict: FilterOutcome,
    /// The number of the run that gets it, from 1. An event that passed has none if a later one
    /// takes its place.
    pub run: Option<u64>,
    #[serde(skip)]
    event: Value,
}

impl PastEvents {
    /// Has no events yet, unless Rouse keeps them outside its log: the ends of runs for a chain, the
    /// ticks of its own schedule, and for a URL or another server those that the trigger took in.
    pub fn read(tx: &Tx<'_>, name: &str, terms: &Trigger, since: Timestamp) -> Result<Self> {
        let mut past = Self {
            agreement: Agreement::new(name, terms),
            events: Vec::new(),
            of_earlier_types: 0,
            bytes: 0,
            is_partial: false,
            average_cost: average_cost(tx, name, terms)?,
        };
        if terms.is_chained() {
            past.read_ends_of_runs(tx, since.as_millisecond())?;
        } else if let Some(Ok(OwnSource::Schedule(schedule))) = terms.own_source() {
            (schedule.timetable().iter()).try_for_each(|it| past.add_ticks(tx, it, since))?;
        } else if !terms.reads_log() {
            past.read_inbox(tx, since.as_millisecond())?;
        }
        Ok(past)
    }

    /// Goes on with the next of the trigger's event types.
    pub fn next_type(&mut self) {
        (self.of_earlier_types, self.bytes) = (self.events.len(), 0);
    }

    /// Adds an event that is older than those of its type so far. Returns false if there is no room.
    pub fn add(&mut self, tx: &Tx<'_>, received_at: Timestamp, event: &Occurrence) -> Result<bool> {
        self.add_stored(tx, received_at.as_millisecond(), stored_form(event))
    }

    fn add_stored(&mut self, tx: &Tx<'_>, at: Millis, event: Value) -> Result<bool> {
        let terms = &self.agreement.terms;
        // The log is read one type at a time, and the types share the room.
        let shares = if terms.reads_log() {
            terms.event.iter().len()
        } else {
            1
        };
        let is_full = (self.events.len() - self.of_earlier_types) * shares >= MOST_EVENTS
            || self.bytes * shares as u64 >= MOST_BYTES;
        self.is_partial |= is_full;
        if !is_full {
            let event = InboxEvent::rehearsed(tx, &self.agreement.name, at, event)?;
            self.bytes += event.bytes;
            self.events.push(event);
        }
        Ok(!is_full)
    }

    fn add_ticks(&mut self, tx: &Tx<'_>, timetable: &Timetable, since: Timestamp) -> Result<()> {
        let (now, name) = (
            Timestamp::now(),
            self.agreement.terms.event.first().to_owned(),
        );
        let times = times_after(timetable, since).take_while(|time| *time <= now);
        let times = Vec::from_iter(times.take(MOST_EVENTS + 1));
        for (index, time) in times.iter().enumerate().rev() {
            let tick = Tick::on_time(*time, times[..index].last().copied());
            self.add(tx, *time, &tick_event(&name, timetable, &tick))?;
        }
        Ok(())
    }

    fn read_inbox(&mut self, tx: &Tx<'_>, since: Millis) -> Result<()> {
        let name = self.agreement.name.clone();
        let sql = "SELECT position, accepted_at FROM host_events
                   WHERE trigger_name = ?1 AND accepted_at >= ?2 AND case_id IS NULL
                   ORDER BY position DESC LIMIT ?3";
        let found = tx.query(sql, params![name, since, MOST_EVENTS + 1], |row| {
            Ok((row.get::<u64>(0)?, row.get(1)?))
        })?;
        for (position, at) in found {
            let sql = "SELECT event FROM host_events WHERE trigger_name = ?1 AND position = ?2";
            let event = tx.query_opt(sql, params![name, position], |row| row.json::<Value>(0))?;
            let names = &self.agreement.terms.event;
            let is_wanted = |it: &Value| it["name"].as_str().is_some_and(|name| names.has(name));
            if let Some(event) = event.filter(is_wanted)
                && !self.add_stored(tx, at, event)?
            {
                break;
            }
        }
        Ok(())
    }

    fn read_ends_of_runs(&mut self, tx: &Tx<'_>, since: Millis) -> Result<()> {
        let (agreement, mut ends) = (Arc::clone(&self.agreement), Vec::new());
        let names = BTreeSet::from_iter(agreement.terms.follows());
        let followed = names.into_iter().map(|name| registry::get(tx, name));
        let followed = followed.collect::<Result<Vec<_>>>()?;
        for entry in followed.iter().flatten() {
            let sql = "SELECT finished_at, id FROM host_runs
                       WHERE trigger_name = ?1 AND finished_at >= ?2 AND result IS NOT NULL
                       ORDER BY finished_at DESC LIMIT ?3";
            let limit = MOST_EVENTS + 1;
            ends.extend(tx.query(sql, params![entry.name, since, limit], |row| {
                Ok((row.get::<Millis>(0)?, row.get::<String>(1)?, &entry.terms))
            })?);
        }
        ends.sort_by_key(|(at, ..)| Reverse(*at));
        for (at, run_id, terms) in ends {
            let sql = "SELECT result FROM host_runs WHERE id = ?1 AND result IS NOT NULL";
            let report = tx.query_opt(sql, params![run_id], |row| row.json::<RunResult>(0))?;
            let Some(report) = report.filter(|it| !it.is_silent(&terms.instructions)) else {
                continue;
            };
            let inputs = Vec::from_iter(events_of_run(tx, &run_id)?.into_iter().map(|it| it.event));
            let event = chain::event_of(terms, &report, &inputs);
            if agreement.terms.takes_run(&event["data"]) && !self.add_stored(tx, at, event)? {
                break;
            }
        }
        Ok(())
    }

    /// Applies the filter and the gate, as if runs took no time. It evaluates expressions, so it may
    /// block. At `deadline` it leaves out the older events.
    pub fn rehearse(
        mut self,
        config: &Config,
        limits: &Limits,
        deadline: Option<Instant>,
    ) -> Rehearsal {
        self.events.sort_by_key(|it| Reverse(it.accepted_at));
        let (terms, total) = (&self.agreement.terms, self.events.len());
        let filter = terms.event_filter(config.agents.get(&terms.agent));
        let in_time = |_: &InboxEvent| deadline.is_none_or(|end| Instant::now() < end);
        let judge = |event: InboxEvent| {
            if terms.is_chained() && chain::is_too_deep(&event.event, limits) {
                let reason = "its chain has reached `limits.chain_depth`".into();
                return (FilterOutcome::Filtered { reason }, event);
            }
            (event.outcome(&self.agreement, &filter), event)
        };
        let judged = Vec::from_iter(self.events.into_iter().take_while(in_time).map(judge));
        let mut simulation = Simulation {
            gate: terms.gate([]),
            load: Load::default(),
            now: 0,
            average_cost: self.average_cost,
            result: Rehearsal {
                events: Vec::new(),
                is_partial: self.is_partial || judged.len() < total,
                runs: 0,
                cases: None,
                held_by: BTreeSet::new(),
                likely_cost: None,
            },
        };
        let mut keys = BTreeSet::new();
        for (verdict, event) in judged.into_iter().rev() {
            if let FilterOutcome::Passed { key } = &verdict {
                keys.insert(key.clone());
            }
            simulation.receive(verdict, event);
        }
        simulation.advance_to(Millis::MAX);
        let runs = simulation.result.runs as f64;
        Rehearsal {
            cases: terms.case.as_ref().map(|_| keys.len() as u64),
            likely_cost: self.average_cost.map(|cost| cost.0 as f64 / 1e6 * runs),
            ..simulation.result
        }
    }
}

impl Rehearsal {
    /// The events of the run with this number.
    pub fn events_of(&self, run: u64) -> Vec<Occurrence> {
        let own = self.events.iter().filter(|it| it.run == Some(run));
        Vec::from_iter(own.filter_map(|it| serde_json::from_value(it.event.clone()).ok()))
    }
}

/// A gate with a clock of its own. An event's position is its index in the result.
struct Simulation {
    gate: Gate,
    load: Load,
    now: Millis,
    average_cost: Option<Cost>,
    result: Rehearsal,
}

impl Simulation {
    fn receive(&mut self, verdict: FilterOutcome, event: InboxEvent) {
        self.advance_to(event.accepted_at);
        if let FilterOutcome::Passed { key } = &verdict {
            self.gate.add(Passed {
                position: self.result.events.len() as u64,
                key: key.clone(),
                bytes: event.bytes,
                accepted_at: event.accepted_at,
                case_id: None,
                is_manual: false,
            });
        }
        self.result.events.push(RehearsedEvent {
            event_id: event.event["eventId"].as_str().unwrap_or_default().into(),
            received_at: timestamp(event.accepted_at),
            verdict,
            run: None,
            event: event.event,
        });
    }

    fn advance_to(&mut self, end: Millis) {
        loop {
            match self.gate.next(self.now, &self.load) {
                GateDecision::Start(work) => self.start(&work),
                GateDecision::Held(reason, until) if until <= end => {
                    self.result.held_by.insert(match reason {
                        WaitReason::MaxDailyCost => "max_daily_cost",
                        _ => "max_runs",
                    });
                    self.now = until;
                }
                GateDecision::Idle(Some(until)) if until <= end => self.now = until,
                _ => return self.now = self.now.max(end),
            }
        }
    }

    fn start(&mut self, work: &Work) {
        let now = self.now;
        self.gate.started(work, now);
        self.result.runs += 1;
        if let Work::New(group) = work {
            for &position in &group.events {
                self.result.events[position as usize].run = Some(self.result.runs);
            }
        }
        self.load.spent.retain(|(at, _)| at + COST_PERIOD > now);
        (self.load.spent).extend(self.average_cost.map(|cost| (now, cost)));
    }
}

/// What a run of this trigger has cost with this agent, or else a run of any trigger with it.
fn average_cost(tx: &Tx<'_>, name: &str, terms: &Trigger) -> Result<Option<Cost>> {
    let sql = "SELECT host_agreements.trigger_name, terms, COUNT(DISTINCT run_id),
                      CAST(SUM(cost) AS BIGINT)
               FROM host_attempts JOIN host_runs ON host_runs.id = run_id
               JOIN host_agreements ON host_agreements.id = agreement_id
               WHERE cost > 0 GROUP BY host_agreements.id, host_agreements.trigger_name, terms";
    let mut totals: Vec<(String, Value, u64, u64)> = tx.query(sql, &[], |row| {
        Ok((row.get(0)?, row.json(1)?, row.get(2)?, row.get(3)?))
    })?;
    totals.retain(|(_, earlier, ..)| earlier["agent"] == terms.agent);
    if totals.iter().any(|(trigger, ..)| trigger == name) {
        totals.retain(|(trigger, ..)| trigger == name);
    }
    let runs = totals.iter().map(|(.., runs, _)| runs).sum();
    let spent: Cost = totals.iter().map(|(.., cost)| Cost(*cost)).sum();
    Ok(spent.0.checked_div(runs).map(Cost))
}
