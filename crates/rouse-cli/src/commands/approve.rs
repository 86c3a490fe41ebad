//! `rouse approve`: the owner's answer to a request for a trigger or for a call.

use std::io::{self, IsTerminal};

use anyhow::Context;
use rouse_app::ops::approvals::{self, ApprovalState, CheckAgainst, Request, Verdict};
use serde_json::json;

use crate::{
    exit::usage,
    flags::ConfigArg,
    output::{errln, outln, print_json, safe},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The request to decide. Without one, those that wait are listed
    id: Option<String>,
    /// Refuse the request
    #[arg(long, requires = "id")]
    deny: bool,
    /// Why you refuse it. The agent is told
    #[arg(long, value_name = "TEXT", requires = "deny")]
    reason: Option<String>,
    /// Approve the request without a prompt. Without a terminal, this is the only way to approve
    #[arg(long, short, requires = "id", conflicts_with = "deny")]
    yes: bool,
    /// Print a JSON object for each request
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigArg,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let file = args.config.read()?;
    let store = file.find_storage()?.open().await?;
    let Some(id) = &args.id else {
        return list(&approvals::pending(&store).await?, args.json);
    };
    let request = approvals::get_pending(&store, id).await?;
    let verdict = match !args.deny && consider(&request, args.yes).await? {
        true => Verdict::Approve,
        false => Verdict::Deny(args.reason),
    };
    let (by, against) = ("with `rouse approve`", CheckAgainst::File(&file));
    let request = approvals::decide(&store, id, verdict, by, against).await?;
    if args.json {
        print(&request)?;
    }
    match (request.state(), &request) {
        (ApprovalState::Approved, Request::Call(call)) => {
            errln!(
                "Approved. `rouse up` makes the call once, and `rouse case show {}` has its outcome.",
                call.case_id
            );
        }
        (ApprovalState::Denied, Request::Call(_)) => {
            errln!("Denied. The call is not made, and the agent is told.");
        }
        (ApprovalState::Approved, Request::Trigger(request)) => {
            let trigger = &request.proposal.trigger;
            if let Some(cause) = &request.not_started {
                anyhow::bail!(
                    "your yes is stored, but the trigger {trigger} gets no events yet: {}. It \
                     starts once `rouse up` has subscribed at its server",
                    safe(cause)
                );
            }
            errln!("Approved. The trigger {trigger} works for as long as `rouse up` runs.");
        }
        (ApprovalState::Denied, _) => errln!("Denied. Nothing has changed."),
        _ => anyhow::bail!("nothing has changed: {}", safe(&request.describe_state())),
    }
    Ok(())
}

fn list(requests: &[Request], json: bool) -> anyhow::Result<()> {
    if json {
        return requests.iter().try_for_each(print);
    }
    for request in requests {
        outln!("{}\n", request.agreement())?;
    }
    match requests {
        [] => errln!("No request waits for you."),
        _ => errln!("Answer with `rouse approve REQUEST`, or `rouse approve REQUEST --deny`."),
    }
    Ok(())
}

fn print(request: &Request) -> anyhow::Result<()> {
    let mut shown = json!(request);
    shown["agreement"] = request.agreement().into();
    print_json(&shown)
}

async fn consider(request: &Request, yes: bool) -> anyhow::Result<bool> {
    errln!("{}\n", request.agreement());
    if yes {
        return Ok(true);
    }
    if !io::stdin().is_terminal() {
        let fault = "there is no terminal to ask at, so the request still waits";
        return Err(usage(format!(
            "{fault}; add --yes to approve it, or --deny"
        )));
    }
    // A person may have had the id from the agent alone, and is reading the terms only now.
    errln!("Approve? [y/N]");
    let line = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await?;
    let line = line.context("cannot read your answer")?.unwrap_or_default();
    Ok(matches!(line.trim().to_lowercase().as_str(), "y" | "yes"))
}
