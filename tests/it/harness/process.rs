//! A child process whose output is kept.

use std::{
    fs,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;
use tokio::signal::unix::{SignalKind, signal};

use super::wait_for;

/// A child process, which is stopped when this is dropped.
pub(crate) struct Process {
    name: String,
    child: Mutex<Child>,
    // Files and not pipes, so that a process never waits for a test to read.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub(crate) struct Finished {
    /// -1 if a signal ended the process.
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Process {
    pub(crate) fn spawn(command: Command) -> Self {
        Self::spawn_with_stdin(command, Stdio::piped())
    }

    pub(crate) fn spawn_with_stdin(mut command: Command, stdin: Stdio) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let name = format!(
            "{:?} {:?}",
            command.get_program(),
            Vec::from_iter(command.get_args())
        );
        let child = command
            .stdin(stdin)
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self {
            name,
            child: Mutex::new(child),
            stdout,
            stderr,
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.lock().id()
    }

    pub(crate) fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub(crate) fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// Waits until the line at `index`, counted from 0, is whole.
    pub(crate) async fn stdout_line(&self, index: usize) -> String {
        self.wait_while_running(&format!("line {index} of stdout"), || {
            let stdout = self.stdout();
            let line = stdout.split_inclusive('\n').nth(index)?;
            line.strip_suffix('\n').map(str::to_owned)
        })
        .await
    }

    pub(crate) async fn wait_for_stderr(&self, text: &str) {
        let found = || self.stderr().contains(text).then_some(());
        self.wait_while_running(&format!("{text:?} on stderr"), found)
            .await;
    }

    async fn wait_while_running<T>(&self, what: &str, look: impl Fn() -> Option<T>) -> T {
        wait_for(what, async || {
            let ended = self.status();
            match (look(), ended) {
                (None, Some(status)) => panic!("{} ended ({status}) before {what}", self.name),
                (found, _) => found,
            }
        })
        .await
    }

    /// Waits for the process to end by itself.
    pub(crate) async fn finish(&self) -> Finished {
        let status = wait_for(&format!("{} to end", self.name), async || self.status()).await;
        Finished {
            code: status.code().unwrap_or(-1),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    pub(crate) async fn terminate(&self) -> Finished {
        self.signal(Signal::TERM);
        self.finish().await
    }

    pub(crate) async fn kill(&self) {
        self.signal(Signal::KILL);
        self.finish().await;
    }

    pub(crate) fn signal(&self, signal: Signal) {
        // Once the child has been reaped, another process may have its id.
        let mut child = self.child.lock();
        if child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&child), signal).unwrap();
        }
    }

    fn status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if thread::panicking() {
            let (name, stdout, stderr) = (&self.name, self.stdout(), self.stderr());
            eprintln!(
                "--- stdout of {name}\n{}--- stderr\n{}",
                tail(&stdout),
                tail(&stderr)
            );
        }
        // A second SIGTERM has Rouse end its runs, whose processes SIGKILL would leave behind.
        for (signal, seconds) in [(Signal::TERM, 2), (Signal::TERM, 4), (Signal::KILL, 60)] {
            self.signal(signal);
            let patience = Instant::now() + Duration::from_secs(seconds);
            while self.status().is_none() && Instant::now() < patience {
                thread::sleep(Duration::from_millis(2));
            }
        }
    }
}

impl Finished {
    /// Asserts exit code 0, and gives stdout.
    #[track_caller]
    pub(crate) fn success(self) -> String {
        assert_eq!(self.code, 0, "{self:#?}");
        self.stdout
    }

    /// Asserts the exit code, and gives stderr.
    #[track_caller]
    pub(crate) fn failure(self, code: i32) -> String {
        assert_eq!(self.code, code, "{self:#?}");
        self.stderr
    }
}

/// Catches SIGHUP, so that child processes do not inherit `nohup`'s ignoring of it.
pub(crate) fn let_hangup_through() {
    drop(signal(SignalKind::hangup()).unwrap());
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(8000))..]
}
