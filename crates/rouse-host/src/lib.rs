//! Events to runs to results. Internal to Rouse: nothing here is a stable API.
//!
//! A [`Host`] serves the triggers of a [`Config`]. Each step hands its work to the next only through
//! the store, so after a restart each goes on where it stopped:
//!
//! ```text
//! subscription ─▶ inbox ─▶ gate ─▶ run ─▶ outbox ─▶ destination
//! ```
//!
//! - The `supervisor` keeps each of the [`triggers`] subscribed. Webhooks arrive through `hooks`.
//! - The `inbox` stores events with their cursor, and only then are they acknowledged.
//! - The `gate` decides which events get a run, and when.
//! - [`runs`] starts the agent and records its result. The agent calls tools through `run_tools`.
//! - Runs about one subject share one of the [`cases`], with its folder and its conversation.
//! - The `outbox` keeps each result until one of the `destinations` has taken it.
//!
//! A `checkout` gives a run a repository of a `forge`, and `follow` watches the pull requests made from it.
//! In a two-way [`chat`], the owner replies and approves where results arrive.
//!
//! An agent may ask for a trigger, and only the owner's answer in [`approvals`] creates it.

pub mod approvals;
pub mod cases;
pub mod chat;
mod checkout;
mod clock;
mod db;
mod destinations;
pub mod erasure;
mod follow;
mod forge;
mod gate;
mod hooks;
mod host;
mod inbox;
mod limits;
mod messages;
mod outbox;
mod requests;
mod retention;
mod retry;
pub mod run_tools;
mod run_totals;
pub mod runs;
mod supervisor;
pub mod trigger_edits;
pub mod triggers;

pub use db::COMPONENTS;
pub use destinations::{Destination, LOG, chat_nouns};
pub use forge::{Forge, ForgeKind};
pub use gate::{Authors, Batch, Dollars, Expression, FilterOutcome, Keep, Rate};
pub use host::{Context, Host};
pub use inbox::oldest_waiting;
pub use limits::{LimitKeys, Limits};
pub use outbox::{
    Backlog, DeliveryChoice, DeliveryState, DeliverySummary, RunDelivery, backlogs, deliveries,
    delivery_content,
};
pub use run_tools::{CallState, ToolCall};
pub use runs::{
    AttemptRecord, EventQuery, EventRecord, EventState, Preview, RunDetail, RunError, RunFilter,
    RunState, RunSummary, Runs, TriggerTrial,
};
pub use supervisor::ReadUrl;
pub use triggers::{
    Alert, Config, Mode, StartError, Trigger, confirm_start, set_unapplied_edit, unapplied_edit,
};
