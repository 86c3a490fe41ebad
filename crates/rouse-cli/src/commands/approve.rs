//! `rouse approve`: the owner's answer to an agent that asks for a trigger.

use std::io::{self, IsTerminal};

use anyhow::Context;
use rouse_host::{Answer, Consent, DecideError, Request, RequestState};
use serde_json::json;

use crate::{
    config::{Config, ConfigArg},
    data::{add_stored_servers, open_consent},
    output::{errln, outln, print_json, safe},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The request to decide. Without one, those that wait are listed
    id: Option<String>,
    /// Refuse it
    #[arg(long, requires = "id")]
    deny: bool,
    /// Print a JSON object for each request
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigArg,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let mut config = args.config.load()?;
    add_stored_servers(&mut config).await?;
    let consent = open_consent(&config.storage).await?;
    let Some(id) = &args.id else {
        return list(&consent, args.json).await;
    };
    let request = consent.get(id).await?;
    if request.state != RequestState::Pending {
        return Err(DecideError::Settled(request.into()).into());
    }
    let answer = match args.deny {
        true => Answer::No,
        false => consider(&request, &config).await?,
    };
    let request = consent.decide(id, answer).await?;
    if args.json {
        print(&request)?;
    }
    match request.state {
        RequestState::Approved => {
            let trigger = &request.proposal.trigger;
            errln!("Approved. The trigger {trigger} works for as long as `rouse up` runs.");
        }
        RequestState::Denied => errln!("Denied. Nothing has changed."),
        _ => anyhow::bail!("nothing has changed: {}", safe(&request.standing())),
    }
    Ok(())
}

async fn list(consent: &Consent, json: bool) -> anyhow::Result<()> {
    let requests = consent.pending().await?;
    if json {
        return requests.iter().try_for_each(print);
    }
    for request in &requests {
        outln!("{}\n", request.agreement())?;
    }
    match requests.as_slice() {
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

async fn consider(request: &Request, config: &Config) -> anyhow::Result<Answer> {
    errln!("{}\n", request.agreement());
    if let Err(fault) = request.proposal.still_fits(&config.host) {
        return Ok(Answer::Failed(fault));
    }
    // A person may have had the id from the agent alone, and is reading the terms only now.
    if !io::stdin().is_terminal() {
        return Ok(Answer::Yes);
    }
    errln!("Approve? [y/N]");
    let line = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await?;
    let line = line.context("cannot read your answer")?.unwrap_or_default();
    Ok(match line.trim().to_lowercase().as_str() {
        "y" | "yes" => Answer::Yes,
        _ => Answer::No,
    })
}
