//! `rouse mcp`: the tools for agents, on stdio.

use std::io::{self, IsTerminal};

use rouse_agent_api::{Owner, Relay};
use rouse_app::{
    Error,
    config::ConfigFile,
    ops::approvals::{self, ApprovalRequest, CheckAgainst, Verdict},
    store::Store,
};

use crate::{flags::ConfigArg, output::errln};

/// Stores the answers that the owner gives in their app, as `rouse approve` would.
struct Answers {
    store: Store,
    file: ConfigFile,
}

impl Owner for Answers {
    async fn request(&self, id: &str) -> Result<ApprovalRequest, Error> {
        approvals::get_trigger(&self.store, id).await
    }

    async fn decide(&self, id: &str, approve: bool) -> Result<ApprovalRequest, Error> {
        let file = self.file.reread();
        let verdict = match approve {
            true => Verdict::Approve,
            false => Verdict::Deny(None),
        };
        let (by, against) = ("in the agent's app", CheckAgainst::File(&file));
        approvals::decide_trigger(&self.store, id, verdict, by, against).await
    }
}

pub(crate) async fn run(config: ConfigArg) -> anyhow::Result<()> {
    let file = config.read()?;
    let storage = file.find_storage()?;
    let commands = storage.owner_commands();
    if io::stdin().is_terminal() {
        errln!(
            "This is an MCP server for your agent's app to start. For Claude Code:\n\n  \
             claude mcp add rouse -- {}\n\nCtrl-C ends it.",
            commands.spell("mcp")
        );
    }
    let store = storage.open().await?;
    let relay = Relay::new(storage.data_dir, Answers { store, file }, commands);
    Ok(relay.serve_stdio().await?)
}
