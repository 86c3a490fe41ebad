//! A server on the stdio of a child process, and how soon it may be started again.

use std::fmt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rmcp::transport::TokioChildProcess;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStderr;
use tokio::time::Instant;

use super::MAX_MESSAGE_BYTES;
use crate::Error;
use crate::backoff::Backoff;

const MAX_STDERR_LINE: u64 = 8 << 10;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// With no start for this long, the pauses begin short again.
const STEADY: Duration = Duration::from_secs(120);

type LineHandler = Arc<dyn Fn(&str) + Send + Sync>;

/// How to start a server, for [`Connection::child`](crate::Connection::child).
#[must_use]
pub struct Child {
    command: Box<dyn Fn() -> Command + Send + Sync>,
    max_message_bytes: usize,
    on_stderr: Option<LineHandler>,
}

impl Child {
    /// The server that `command` describes, at each start. Unless it clears them, the child gets
    /// this process's environment variables.
    pub fn new(command: impl Fn() -> Command + Send + Sync + 'static) -> Self {
        Self {
            command: Box::new(command),
            max_message_bytes: MAX_MESSAGE_BYTES,
            on_stderr: None,
        }
    }

    /// The largest message to take from the server. The default is 16 MiB.
    pub fn max_message_bytes(mut self, bytes: usize) -> Self {
        self.max_message_bytes = bytes.max(1);
        self
    }

    /// Hands `handler` the first 8 KiB of each line that the child writes to stderr. Without one,
    /// the child shares this process's stderr.
    pub fn on_stderr(mut self, handler: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.on_stderr = Some(Arc::new(handler));
        self
    }

    pub(super) fn spawn(&self) -> Result<TokioChildProcess, Error> {
        let command = (self.command)();
        let program = command.get_program().to_owned();
        let mut command = tokio::process::Command::from(command);
        // rmcp ends a dropped child from a task, which a runtime that is shutting down never runs.
        command.kill_on_drop(true);
        let (process, stderr) = TokioChildProcess::builder(command)
            .max_line_length(self.max_message_bytes)
            .stderr(match self.on_stderr {
                Some(_) => Stdio::piped(),
                None => Stdio::inherit(),
            })
            .spawn()
            .map_err(|error| Error::unreachable(format!("cannot start {program:?}: {error}")))?;
        if let Some((stderr, handler)) = stderr.zip(self.on_stderr.clone()) {
            tokio::spawn(read_lines(stderr, handler));
        }
        Ok(process)
    }
}

impl<F: Fn() -> Command + Send + Sync + 'static> From<F> for Child {
    fn from(command: F) -> Self {
        Self::new(command)
    }
}

// The arguments and the environment may hold secrets.
impl fmt::Debug for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Child").finish_non_exhaustive()
    }
}

async fn read_lines(stderr: ChildStderr, handler: LineHandler) {
    let (mut stderr, mut starts_line) = (BufReader::new(stderr), true);
    loop {
        let mut part = Vec::new();
        let mut bounded = (&mut stderr).take(MAX_STDERR_LINE);
        let Ok(1..) = bounded.read_until(b'\n', &mut part).await else {
            return;
        };
        if starts_line {
            handler(String::from_utf8_lossy(&part).trim_end());
        }
        starts_line = part.ends_with(b"\n");
    }
}

/// Keeps the starts of one child apart, however many callers need it.
pub(super) struct Restarts {
    backoff: Backoff,
    not_before: Instant,
    /// Why the latest start gave no link.
    failure: Option<Error>,
}

impl Default for Restarts {
    fn default() -> Self {
        Self {
            backoff: Backoff::new(FIRST_PAUSE, LONGEST_PAUSE, fastrand::Rng::new()),
            not_before: Instant::now(),
            failure: None,
        }
    }
}

impl Restarts {
    /// Awaits `start` when its turn has come. Until then, a start that failed answers for it.
    pub(super) async fn pace<T>(
        &mut self,
        start: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let wait = self.not_before.duration_since(Instant::now());
        match &self.failure {
            _ if wait.is_zero() => {}
            Some(failure) => return Err(failure.clone().retry_in(wait)),
            None => tokio::time::sleep(wait).await,
        }
        if self.not_before.elapsed() >= STEADY {
            self.backoff.reset();
        }
        // Set first too, as the caller may give up while the child starts.
        let pause = self.backoff.next_delay();
        self.not_before = Instant::now() + pause;
        let outcome = start.await;
        self.not_before = Instant::now() + pause;
        self.failure = outcome.as_ref().err().cloned();
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_child_that_cannot_start_is_tried_ever_less_often_however_often_it_is_needed() {
        let (mut restarts, mut starts) = (Restarts::default(), Vec::new());
        for _ in 0..6000 {
            let start = async {
                starts.push(Instant::now());
                Err::<(), _>(Error::unreachable("no such file"))
            };
            let error = restarts.pace(start).await.unwrap_err();
            assert_eq!(error.to_string(), "no such file");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let pauses = Vec::from_iter(starts.windows(2).map(|pair| pair[1] - pair[0]));
        assert!(pauses[0] <= FIRST_PAUSE);
        let longest = LONGEST_PAUSE / 2..=LONGEST_PAUSE;
        assert!(pauses[7..].iter().all(|pause| longest.contains(pause)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_child_that_keeps_dying_is_waited_for_until_one_lasts() {
        let mut restarts = Restarts::default();
        let mut wait = async || {
            let asked = Instant::now();
            restarts.pace(async { Ok(asked.elapsed()) }).await.unwrap()
        };
        assert_eq!(wait().await, Duration::ZERO);
        for _ in 0..7 {
            wait().await;
        }
        assert!(wait().await >= LONGEST_PAUSE / 2);

        tokio::time::sleep(LONGEST_PAUSE + STEADY).await;
        assert_eq!(wait().await, Duration::ZERO);
        assert!(wait().await <= FIRST_PAUSE);
    }
}
