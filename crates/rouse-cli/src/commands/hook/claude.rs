//! Wakes Claude Code. A hook with `asyncRewake` runs in the background, and when it exits with
//! code 2, the session takes a turn with the hook's stderr as a reminder from the system.

use std::{
    env,
    io::{self, Write},
    process,
    time::Duration,
};

use rouse_app::{
    ops::wait::{Offer, Waiter},
    store::Store,
};
use rustix::process::{Pid, getppid, test_kill_process};

const WAKE: i32 = 2;
const CHECK_EVERY: Duration = Duration::from_secs(5);

pub(super) async fn wait(
    store: &Store,
    session: &str,
    triggers: Vec<String>,
) -> anyhow::Result<()> {
    // Under `claude -p`, this hook would block the session.
    if env::var("CLAUDE_CODE_ENTRYPOINT").is_ok_and(|it| it == "sdk-cli") {
        return Ok(());
    }
    // A shell may stand between this process and Claude Code, and outlive it.
    let claude = env::var("CLAUDE_PID")
        .ok()
        .and_then(|it| Pid::from_raw(it.parse::<u32>().ok()?.try_into().ok()?));
    let parent = getppid();
    let is_open = || getppid() == parent && claude.is_none_or(|pid| test_kill_process(pid).is_ok());

    let waiter = Waiter::for_session(store, session, triggers).await?;
    let give = async |offer: Offer| -> anyhow::Result<()> {
        let write = move || io::stderr().write_all(offer.text.as_bytes());
        Ok(tokio::task::spawn_blocking(write).await??)
    };
    while is_open() {
        match tokio::time::timeout(CHECK_EVERY, waiter.ready()).await {
            Ok(Ok(false)) => break,
            Ok(Ok(true)) => {
                if is_open() && waiter.hand_over("a session of Claude Code", give).await? {
                    process::exit(WAKE);
                }
            }
            // The store may be back soon, and no later hook comes while the session is idle.
            Ok(Err(_)) => tokio::time::sleep(CHECK_EVERY).await,
            Err(_) => {}
        }
    }
    Ok(())
}
