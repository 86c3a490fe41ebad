//! Reading lines from stdin in a cancel-safe way.

use std::io::{self, Write};

use anyhow::Context;
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr};
use tokio::sync::mpsc;

use crate::output::{errln, safe};

/// A line reader. It starts at its first use, since stdin may be the rest of a script.
#[derive(Default)]
pub(crate) struct Keyboard(Option<mpsc::UnboundedReceiver<String>>);

impl Keyboard {
    /// `None` at the end of input. Cancel-safe.
    pub(crate) async fn line(&mut self) -> Option<String> {
        let lines = self.0.get_or_insert_with(|| {
            let (sender, lines) = mpsc::unbounded_channel();
            let read = move || {
                (io::stdin().lines().map_while(Result::ok)).try_for_each(|it| sender.send(it))
            };
            std::thread::spawn(read);
            lines
        });
        lines.recv().await
    }

    pub(crate) async fn ask(&mut self, question: &str) -> Option<String> {
        // Discard what is left of a multi-line paste, which is not an answer to this question.
        while (self.0.as_mut()).is_some_and(|lines| lines.try_recv().is_ok()) {}
        let _ = write!(io::stderr(), "{} ", safe(question));
        self.line().await
    }

    pub(crate) async fn ask_hidden(&mut self, question: &str) -> anyhow::Result<Option<String>> {
        let _hidden = Hidden::start().context("cannot hide what you type; use --yes")?;
        Ok(self.ask(question).await)
    }

    pub(crate) async fn confirm(&mut self, question: &str) -> bool {
        loop {
            let Some(answer) = self.ask(&format!("{question} [Y/n]")).await else {
                return false;
            };
            match answer.trim().to_lowercase().as_str() {
                "" | "y" | "yes" => return true,
                "n" | "no" => return false,
                _ => {}
            }
        }
    }
}

/// Turns the terminal's echo off until it is dropped, which also happens on Ctrl-C.
struct Hidden(Termios);

impl Hidden {
    fn start() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut silent = before.clone();
        silent.local_modes.remove(LocalModes::ECHO);
        tcsetattr(io::stdin(), OptionalActions::Now, &silent)?;
        Ok(Self(before))
    }
}

impl Drop for Hidden {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
        errln!();
    }
}
