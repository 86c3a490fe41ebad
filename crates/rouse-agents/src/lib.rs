//! Runs one agent once, and knows no store. Internal to Rouse: nothing here is a stable API.
//!
//! [`AgentSettings`] is one entry of `[agents]`. An [`Agent`] takes a [`Job`] and gives an
//! [`AgentResult`]. There are four kinds of agent, one folder each:
//!
//! - `presets`: a CLI that Rouse knows, such as Claude Code.
//! - `acp`: a program that speaks the Agent Client Protocol.
//! - `command`: any program that reads a prompt on stdin and answers on stdout.
//! - `model`: an OpenAI-compatible endpoint.
//!
//! The first three start their programs through `process`, which also ends them, and `sandbox`
//! confines those programs.

mod acp;
mod agent;
mod attempt;
mod command;
mod conversation;
mod cost;
mod model;
mod model_error;
mod outcome;
mod presets;
mod process;
mod sandbox;
mod settings;
#[cfg(test)]
mod tests;

pub use acp::{BRIDGE_COMMAND, bridge_run_tools};
pub use agent::Agent;
pub use attempt::{Job, ToolAccess};
pub use conversation::{Conversation, JobCase};
pub use cost::Cost;
pub use outcome::{AgentResult, NoAnswer, RunFailure, Unavailable};
pub use presets::{PresetInfo, presets};
pub use process::{RunFolders, new_run_id, remove_folder};
pub use sandbox::{OwnersCommand, Protected, SandboxHealth, enter_sandbox, sandbox_health};
pub use settings::AgentSettings;
