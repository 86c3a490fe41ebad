//! A server on the stdio of a child process, and how soon it may be started again.

use std::fmt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rmcp::transport::TokioChildProcess;
use rouse_net::backoff::Backoff;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::time::Instant;

use super::MAX_MESSAGE_BYTES;
use super::tap::Taps;
use crate::Error;

const MAX_STDERR_LINE: u64 = 8 << 10;

const STDERR_PERIOD: Duration = Duration::from_secs(60);
/// Added to each line's length, for the time and the name that a log adds.
const LINE_OVERHEAD: usize = 64;
/// Discarded stderr is read this often, so that a flood is cheap and does not block the child.
const DISCARD_PAUSE: Duration = Duration::from_millis(2);
const DISCARD_BYTES: usize = 64 << 10;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The back-off resets after this long without a restart.
const RESET_AFTER: Duration = Duration::from_secs(120);

type LineHandler = Arc<dyn Fn(&str) + Send + Sync>;

/// How to start a server, for [`Connection::child`](crate::Connection::child).
#[must_use]
pub struct Child {
    command: Box<dyn Fn() -> Command + Send + Sync>,
    max_message_bytes: usize,
    on_stderr: Option<LineHandler>,
    max_stderr_bytes: usize,
}

impl Child {
    /// A server that is started with `command`, which is called for each start. The child inherits
    /// this process's environment variables, unless the command clears them.
    pub fn new(command: impl Fn() -> Command + Send + Sync + 'static) -> Self {
        Self {
            command: Box::new(command),
            max_message_bytes: MAX_MESSAGE_BYTES,
            on_stderr: None,
            max_stderr_bytes: usize::MAX,
        }
    }

    /// The largest message to take from the server. The default is 16 MiB.
    pub fn max_message_bytes(mut self, bytes: usize) -> Self {
        self.max_message_bytes = bytes.max(1);
        self
    }

    /// Passes each line of the child's stderr to `handler`. A line over 8 KiB is cut, and ends in
    /// `…`. Without a handler, the child shares this process's stderr.
    pub fn on_stderr(mut self, handler: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.on_stderr = Some(Arc::new(handler));
        self
    }

    /// The most bytes that [`on_stderr`](Self::on_stderr) gets in a minute. It then gets one line
    /// which says that the rest is left out. The default is no limit.
    pub fn max_stderr_bytes(mut self, bytes: usize) -> Self {
        self.max_stderr_bytes = bytes;
        self
    }

    pub(super) fn spawn(&self, taps: Taps) -> Result<TokioChildProcess, Error> {
        let command = (self.command)();
        let program = command.get_program().to_owned();
        let mut command = tokio::process::Command::from(command);
        // rmcp ends a dropped child from a task, which a runtime that is shutting down never runs.
        command.kill_on_drop(true);
        #[cfg(unix)]
        let command = super::dense_lines::refused_in(command, self.max_message_bytes, taps);
        let (process, stderr) = TokioChildProcess::builder(command)
            .max_line_length(self.max_message_bytes)
            .stderr(match self.on_stderr {
                Some(_) => Stdio::piped(),
                None => Stdio::inherit(),
            })
            .spawn()
            .map_err(|error| Error::unreachable(format!("cannot start {program:?}: {error}")))?;
        if let Some((stderr, handler)) = stderr.zip(self.on_stderr.clone()) {
            tokio::spawn(read_lines(stderr, handler, self.max_stderr_bytes));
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

async fn read_lines(stderr: impl AsyncRead + Unpin, handler: LineHandler, most: usize) {
    let (mut stderr, mut starts_line) = (BufReader::with_capacity(DISCARD_BYTES, stderr), true);
    let (mut period_ends, mut used) = (Instant::now(), 0_usize);
    while let Ok(waiting @ [.., last]) = stderr.fill_buf().await {
        if Instant::now() >= period_ends {
            (period_ends, used) = (Instant::now() + STDERR_PERIOD, 0);
        }
        if used > most {
            let length = waiting.len();
            starts_line = *last == b'\n';
            stderr.consume(length);
            tokio::time::sleep(DISCARD_PAUSE).await;
            continue;
        }
        let mut part = Vec::new();
        let mut bounded = (&mut stderr).take(MAX_STDERR_LINE);
        let _ = bounded.read_until(b'\n', &mut part).await;
        let ends_line = part.ends_with(b"\n");
        if starts_line {
            let is_cut = !ends_line && bounded.limit() == 0;
            let line = String::from_utf8_lossy(&part);
            handler(&[line.trim_end(), if is_cut { "…" } else { "" }].concat());
        }
        starts_line = ends_line;
        used = used.saturating_add(part.len() + LINE_OVERHEAD);
        if used > most {
            handler(&format!(
                "[over {most} bytes in a minute, so the rest of it is left out]"
            ));
        }
    }
}

/// Applies a back-off between the starts of a child, however many callers need it.
pub(super) struct Restarts {
    backoff: Backoff,
    not_before: Instant,
    /// Why the latest start failed, if it did.
    failure: Option<Error>,
}

impl Default for Restarts {
    fn default() -> Self {
        Self {
            backoff: Backoff::new(FIRST_PAUSE, LONGEST_PAUSE),
            not_before: Instant::now(),
            failure: None,
        }
    }
}

impl Restarts {
    /// Awaits `start` after the back-off. If the last start failed, returns that error until then.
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
        if self.not_before.elapsed() >= RESET_AFTER {
            self.backoff.reset();
        }
        // Set before the start too, as the caller may cancel while the child starts.
        let pause = self.backoff.next_jittered_delay();
        self.not_before = Instant::now() + pause;
        let outcome = start.await;
        self.not_before = Instant::now() + pause;
        self.failure = outcome.as_ref().err().cloned();
        outcome
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_on_stderr_is_cut_off_for_a_minute_and_never_blocks_the_child() {
        for flood in ["noise\n", "endless"] {
            let (mut child, stderr) = tokio::io::duplex(DISCARD_BYTES);
            let lines = Arc::new(Mutex::new(Vec::new()));
            let heard = Arc::clone(&lines);
            let handler = Arc::new(move |line: &str| heard.lock().push(line.to_owned()));
            let reading = tokio::spawn(read_lines(stderr, handler, 20_000));
            child
                .write_all(flood.repeat(1 << 20).as_bytes())
                .await
                .unwrap();
            tokio::time::sleep(STDERR_PERIOD).await;
            child.write_all(b"\nlater\n").await.unwrap();
            drop(child);
            reading.await.unwrap();

            let lines = lines.lock();
            assert!(lines.concat().len() < 20_000);
            assert!(lines[0] == "noise" || lines[0].ends_with('…'));
            assert_eq!(lines.iter().filter(|it| it.contains("left out")).count(), 1);
            assert_eq!(lines.last().unwrap(), "later");
        }
    }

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

        tokio::time::sleep(LONGEST_PAUSE + RESET_AFTER).await;
        assert_eq!(wait().await, Duration::ZERO);
        assert!(wait().await <= FIRST_PAUSE);
    }
}
