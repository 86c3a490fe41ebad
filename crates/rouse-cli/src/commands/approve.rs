//! `rouse approve`: the owner's answer to a request for a trigger, a call or a sign-in.

use std::io::{self, IsTerminal};

use anyhow::Context;
use rouse_app::ops::{
    approvals::{self, ApprovalState, CheckAgainst, Request, Verdict},
    sign_ins::Narrowing,
};
use serde_json::{Map, Value, json};

use crate::{
    exit::usage,
    flags::{ConfigArg, object},
    output::{errln, outln, print_json, print_list, safe},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The request to decide. Without one, those that wait are listed
    id: Option<String>,
    /// List the latest requests that no longer wait, and how each ended
    #[arg(long, conflicts_with = "id")]
    decided: bool,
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
    #[command(flatten)]
    less: Less,
}

#[derive(clap::Args)]
#[command(next_help_heading = "To give a sign-in less than it asks for")]
#[group(multiple = true, requires = "id", conflicts_with = "deny")]
struct Less {
    /// Only these event types, such as 'order.*'. Repeat it, or use commas. '' gives none
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    subscribe: Option<Vec<String>>,
    /// Let it publish only these event types
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    publish: Option<Vec<String>>,
    /// Only these tools of the server behind [front], and none of its resources or prompts
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    tools: Option<Vec<String>>,
    /// Pin arguments, as in '{"shop": "acme"}': it sees and publishes no other events
    #[arg(long = "args", value_name = "JSON", value_parser = object)]
    arguments: Option<Map<String, Value>>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let file = args.config.read()?;
    let store = file.find_storage()?.open().await?;
    if args.decided {
        let row = |it: Request| {
            let (asked, by) = (
                format!("{:.0}", it.asked_at()),
                it.decided_by().unwrap_or_default(),
            );
            [
                it.id().into(),
                asked,
                it.describe_state(),
                by.into(),
                it.summary(),
            ]
        };
        let header = ["REQUEST", "ASKED", "OUTCOME", "DECIDED", "WHAT"];
        let empty = "No request has been decided.";
        return print_list(
            approvals::decided(&store).await?,
            args.json,
            empty,
            header,
            row,
        );
    }
    let Some(id) = &args.id else {
        return list(&approvals::pending(&store).await?, args.json);
    };
    let request = approvals::get_pending(&store, id).await?;
    let verdict = match !args.deny && consider(&request, args.yes).await? {
        true => Verdict::Approve,
        false => Verdict::Deny(args.reason),
    };
    let (by, against) = ("with `rouse approve`", CheckAgainst::File(&file));
    let given = Narrowing {
        subscribe: args.less.subscribe,
        publish: args.less.publish,
        tools: args.less.tools,
        arguments: args.less.arguments.unwrap_or_default(),
    };
    let request = match verdict {
        Verdict::Approve if given != Narrowing::default() => Request::SignIn(
            approvals::approve_narrowed(&store, id, given, by)
                .await?
                .into(),
        ),
        verdict => approvals::decide(&store, id, verdict, by, against).await?,
    };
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
        (ApprovalState::Approved, Request::SignIn(sign_in)) => {
            let rights = safe(&sign_in.rights.describe().join("; "));
            errln!("Approved. The client may {rights}.");
            errln!(
                "Once it has signed in, `rouse token revoke {}` ends its access.",
                sign_in.token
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
    confirm("Approve?").await
}

/// Asks at the terminal. Any answer but yes is a no.
pub(super) async fn confirm(question: &str) -> anyhow::Result<bool> {
    errln!("{question} [y/N]");
    let line = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await?;
    let line = line.context("cannot read your answer")?.unwrap_or_default();
    Ok(matches!(line.trim().to_lowercase().as_str(), "y" | "yes"))
}
