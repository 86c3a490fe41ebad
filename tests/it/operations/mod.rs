//! Status, trails, backups, services and telemetry.

mod backup;
mod collector;
mod costs;
mod damage;
mod default_store;
mod find;
mod other_shell;
mod restore;
mod service;
mod status;
mod stopping;
mod telemetry;
mod trail;

use std::{
    io::{Seek, Write},
    process::Command,
};

use serde_json::{Value, json};

use crate::harness::*;

/// What a command prints with `--json`, whatever its exit code.
async fn printed(site: &Site, words: &[&str]) -> Value {
    let finished = site.run(words.iter().chain(&["--json"])).await;
    serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:#?}"))
}

async fn subscribe(rouse: &Rouse, receiver: &Receiver, arguments: Value) -> String {
    let params =
        json!({ "name": "order.paid", "arguments": arguments, "delivery": receiver.delivery() });
    let granted = rouse.mcp(TOKEN).result("events/subscribe", params).await;
    granted["id"].as_str().unwrap().to_owned()
}

/// `text` as the official parser of `format` reads it. `None` skips the test.
async fn parsed(format: &str, text: &str) -> Option<Value> {
    let mut command = python_peer("formats.py")?;
    command.arg(format);
    Some(serde_json::from_str(&fed(command, text).await.success()).unwrap())
}

async fn fed(command: Command, text: &str) -> Finished {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(text.as_bytes()).unwrap();
    stdin.rewind().unwrap();
    Process::spawn_with_stdin(command, stdin.into())
        .finish()
        .await
}
