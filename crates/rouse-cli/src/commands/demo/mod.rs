//! `rouse demo`: the whole loop, from a webhook to a saved answer, with nothing to set up.
//!
//! It prints only what it has seen `rouse up` do.

mod agent;
mod github;
mod server;

use std::{
    env,
    io::{self, IsTerminal},
};

use clap::builder::PossibleValuesParser;
use reqwest::StatusCode;
use rouse_agents::presets;
use rouse_app::signals::Stop;
use rouse_text::shell_word;
use tokio::io::{AsyncBufReadExt, BufReader};

use self::{
    github::{BuildWebhook, ROUTE},
    server::{DemoServer, Saved},
};
use crate::output::{outln, safe};

const WIDTH: usize = 96;
const TITLE: &str = "Cache the price list";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// End after the first result, even on a terminal
    #[arg(long)]
    once: bool,
    /// Wake this agent, which you have installed and signed in, in place of a script
    #[arg(long, value_name = "PRESET", value_parser = PossibleValuesParser::new(presets().map(|it| it.name)))]
    agent: Option<String>,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let mut stop = Stop::listen()?;
    let stay = !args.once && io::stdin().is_terminal() && io::stdout().is_terminal();
    let configuration = agent::configuration(args.agent.as_deref());
    let server = DemoServer::start(&configuration).await?;
    let show = async {
        tour(&server, args.agent.as_deref(), &configuration).await?;
        what_next()?;
        match stay {
            true => play(&server).await,
            false => Ok(()),
        }
    };
    let outcome = tokio::select! {
        biased;
        () = stop.requested() => outln!(),
        outcome = show => outcome,
    };
    server.close().await;
    outcome
}

async fn tour(server: &DemoServer, agent: Option<&str>, configuration: &str) -> anyhow::Result<()> {
    outln!("A build fails on GitHub, Rouse wakes an agent, and the agent's answer is saved.")?;
    let (who, then) = match agent {
        None => (
            "a stand-in".into(),
            "script with no model behind it. Nothing leaves this machine.",
        ),
        Some(preset) => (
            format!("your `{preset}`,"),
            "with its own tools off. Each run is one prompt on your account.",
        ),
    };
    outln!(
        "Rouse is real here, but GitHub is played by this command, and the agent is {who}\n{then}"
    )?;

    let url = &server.url;
    let title = format!("1. `rouse up` is running at {url}, with this configuration");
    heading(&title)?;
    quote(configuration)?;

    heading(&format!("2. Webhooks arrive at POST {ROUTE}"))?;
    let secret = &*server.webhook_secret;
    let passed = BuildWebhook::of_build("success", "Fix a typo");
    let failed = BuildWebhook::of_build("failure", TITLE);
    let show = async |what: &str, webhook, secret, expected: StatusCode, meaning: &str| {
        send(server, webhook, secret, expected).await?;
        outln!("   {what:<17}{:<19}{meaning}", expected.to_string())
    };
    let (refused, stored) = (StatusCode::UNAUTHORIZED, StatusCode::ACCEPTED);
    let meaning = "wrong signature";
    show("A forged one", &failed, "a guess", refused, meaning).await?;
    let meaning = "signed and stored; the trigger wants failures";
    show("A build passed", &passed, secret, stored, meaning).await?;
    let meaning = "signed and stored; it matches the trigger";
    show("A build failed", &failed, secret, stored, meaning).await?;
    let meaning = "a repeat, so it is stored only once";
    show("The same again", &failed, secret, stored, meaning).await?;

    heading(match agent {
        None => "3. The failed build wakes the agent, with this prompt on stdin",
        Some(_) => "3. The failed build wakes the agent, which may take a minute",
    })?;
    let saved = server.result_of(&failed.id).await?;
    match agent {
        None => quote(&server.read(&format!("{}/prompt.txt", agent::WORKDIR)))?,
        Some(_) => outln!("   It has finished.")?,
    }

    heading("4. Its answer is saved in results.jsonl")?;
    answer(server, &saved)?;
    let runs = server.lines::<Saved>().len();
    outln!("\n   4 requests, {runs} run: {}", safe(&saved.run_id))
}

fn what_next() -> anyhow::Result<()> {
    heading("Next, make it yours")?;
    // Cargo sets this for what it runs, and then `rouse` is not on the PATH yet.
    let install = env::var_os("CARGO_MANIFEST_DIR").is_some();
    let width = if install { 40 } else { 13 };
    let step = |command: &str, effect: &str| outln!("   {command:<width$}# {effect}");
    if install {
        let command = "cargo install --path crates/rouse-cli";
        step(command, "puts `rouse` on your PATH")?;
    }
    let effect = "writes a rouse.toml; name your own agent in it";
    step("rouse init", effect)?;
    step("rouse up", "runs it, and prints the URL to give GitHub")
}

/// Fails another build for each line that the user types.
async fn play(server: &DemoServer) -> anyhow::Result<()> {
    let DemoServer { url, token, .. } = server;
    heading("Or play with this one first")?;
    let folder = safe(&server.folder.path().to_string_lossy());
    outln!("   Its files are in {folder} until you leave.")?;
    outln!("   To follow its events as any MCP client would, run this in another terminal:\n")?;
    let program = shell_word(&env::current_exe()?.display().to_string());
    outln!("   {} watch {url}/mcp \\", safe(&program))?;
    outln!("       github.workflow_run.completed --token {token}")?;

    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    loop {
        heading("Type a commit's title and press Enter to fail its build. Ctrl-C leaves.")?;
        let Some(line) = lines.next_line().await? else {
            return Ok(());
        };
        let title = Some(line.trim()).filter(|title| !title.is_empty());
        let failed = BuildWebhook::of_build("failure", title.unwrap_or(TITLE));
        let secret = &server.webhook_secret;
        send(server, &failed, secret, StatusCode::ACCEPTED).await?;
        answer(server, &server.result_of(&failed.id).await?)?;
    }
}

async fn send(
    server: &DemoServer,
    webhook: &BuildWebhook,
    secret: &str,
    expected: StatusCode,
) -> anyhow::Result<()> {
    match webhook.send(&server.url, secret).await {
        Ok(status) if status == expected => Ok(()),
        Ok(status) => Err(server.failure(&format!("Rouse answered {status}, not {expected}"))),
        Err(error) => Err(server.failure(&format!("Rouse did not answer: {error:#}"))),
    }
}

fn answer(server: &DemoServer, saved: &Saved) -> anyhow::Result<()> {
    match &saved.output {
        Some(output) => quote(output),
        None => Err(server.failure(saved.error.as_deref().unwrap_or("the run failed"))),
    }
}

fn heading(text: &str) -> anyhow::Result<()> {
    match io::stdout().is_terminal() && env::var_os("NO_COLOR").is_none() {
        true => outln!("\n\u{1b}[1m{text}\u{1b}[0m\n"),
        false => outln!("\n{text}\n"),
    }
}

/// Shows a file's text behind a bar, with long lines broken between words.
fn quote(text: &str) -> anyhow::Result<()> {
    for line in text.lines().map(safe) {
        let mut rest = line.as_str();
        while rest.len() > WIDTH
            && let Some(space) = rest[..rest.floor_char_boundary(WIDTH)].rfind(' ')
        {
            outln!("   | {}", &rest[..space])?;
            rest = &rest[space + 1..];
        }
        outln!("{}", format!("   | {rest}").trim_end())?;
    }
    Ok(())
}
