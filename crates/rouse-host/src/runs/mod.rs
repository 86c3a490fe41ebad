//! Runs: starting an agent for the events that pass the gate, and recording what it did.
//!
//! A run is the work for one event or one batch. It has one or more attempts, and at most one
//! result. The [`Runner`] starts the attempts, and [`Runs`] is the owner's view of them.

mod attempt;
mod attempt_log;
mod calls;
mod case_attempt;
mod case_prompt;
mod chain;
mod context;
mod control;
pub mod costs;
mod event_files;
mod event_table;
mod forward;
mod gate_queries;
mod history;
mod next_step;
pub mod outcomes;
mod prompt;
mod rehearsal;
pub mod run_now;
mod runner;
pub mod sessions;
mod split;
pub mod statistics;
mod trigger_test;

pub(crate) use self::{
    attempt_log::{AttemptPlan, AttemptResult, Run},
    context::RunContext,
    control::cancel_waiting,
    next_step::NextStep,
    runner::Runner,
};
pub use self::{
    control::RunError,
    event_files::{EventFile, OpenEventFiles},
    history::{
        AttemptRecord, EventQuery, EventRecord, EventState, RunDetail, RunFilter, RunState,
        RunSummary, Runs,
    },
    rehearsal::{PastEvents, Rehearsal, RehearsedEvent},
    trigger_test::{Preview, TriggerTrial},
};

#[cfg(test)]
mod tests;
