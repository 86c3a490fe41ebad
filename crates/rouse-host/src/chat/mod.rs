//! Two-way chat: owners reply, approve and give commands where their results arrive.
//!
//! Each bot has three tasks, which run on the replica that holds its lease:
//!
//! - The `reader` stores what arrives in the `inbox`, and only then is the service told.
//! - The `handler` acts on each stored message and press, in order. After a crash it starts the
//!   last one again, so each of its steps is safe to repeat.
//! - `requests` gives each request for approval a message, and later shows the outcome there.
//!
//! All that Rouse writes goes through the outbox, which also keeps the threads. What a chat may do
//! to the rest of Rouse is given to it as [`Operations`].

mod command;
mod handler;
mod inbox;
mod operations;
mod reader;
mod requests;
mod setup;

use std::{collections::BTreeMap, sync::Arc};

use futures_util::future::join_all;
use tokio::sync::{Notify, watch};

pub use self::{
    command::Command,
    inbox::{LogEntry, forget_unhandled, log},
    operations::{OpenRequest, Operations},
    setup::{Pairing, account, diagnose, is_same_bot, pair},
};
pub use crate::destinations::SLACK_MANIFEST;
use crate::{
    db::HostStore,
    destinations::{Destination, bot::Bot},
    limits::Limits,
    triggers::Config,
};

/// One bot, with the two-way destinations that use it.
struct Chat<'a> {
    bot: &'a dyn Bot,
    identity: String,
    destinations: Vec<(&'a str, &'a Destination)>,
    config: &'a Config,
    limits: &'a Limits,
    db: HostStore,
    operations: &'a dyn Operations,
    stored: Notify,
}

/// Serves the bots of each configuration in turn. It never returns.
pub(crate) async fn serve(
    db: HostStore,
    mut configs: watch::Receiver<Arc<Config>>,
    limits: Limits,
    operations: Arc<dyn Operations>,
) {
    loop {
        let config = Arc::clone(&configs.borrow_and_update());
        let mut bots = BTreeMap::<_, (_, Vec<_>)>::new();
        for (name, destination) in &config.destinations {
            if let Some(bot) = destination.two_way() {
                let (_, users) = bots.entry(bot.identity()).or_insert((bot, Vec::new()));
                users.push((name.as_str(), destination));
            }
        }
        let chats = bots
            .into_iter()
            .map(|(identity, (bot, destinations))| Chat {
                bot,
                identity,
                destinations,
                config: &config,
                limits: &limits,
                db: db.clone(),
                operations: &*operations,
                stored: Notify::new(),
            });
        let serving = async {
            join_all(chats.map(Chat::run)).await;
            std::future::pending::<()>().await;
        };
        tokio::select! {
            () = serving => {}
            _ = configs.wait_for(|new| was_reloaded(&config, new)) => {}
        }
    }
}

/// The configuration is also sent when a server changes. It then has the very same destinations.
fn was_reloaded(old: &Config, new: &Config) -> bool {
    let mut pairs = old.destinations.values().zip(new.destinations.values());
    old.destinations.len() != new.destinations.len()
        || pairs.any(|(old, new)| !std::ptr::addr_eq(old.settings(), new.settings()))
}

impl Chat<'_> {
    async fn run(mut self) {
        let (db, name) = (self.db.clone(), format!("chat {}", self.identity));
        loop {
            let lease = db.store.lease(&name).await;
            self.db = db.under(&lease);
            let tasks = async { tokio::join!(self.read(), self.handle(), self.follow_requests()) };
            tokio::select! {
                _ = tasks => {}
                () = lease.recalled() => {}
            }
        }
    }
}
