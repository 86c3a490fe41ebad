//! Keeps rmcp from parsing a child's message that holds too many JSON values.
//!
//! rmcp reads the child's stdout itself, and checks only the length of a line. So the output passes
//! through a pipe of ours, where such a line is padded with spaces until it is too long. rmcp then
//! fails the request that it answers, and goes on with the next line. Each other line is shown to the
//! pipe's taps.

use std::io;
use std::os::fd::OwnedFd;

use rmcp::transport::child_process::process_wrap::tokio::{CommandWrap, CommandWrapper};
use rouse_protocol::json_limit;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::tap::Taps;

pub(super) fn refused_in(command: Command, max_bytes: usize, taps: Taps) -> CommandWrap {
    let mut command = CommandWrap::from(command);
    command.wrap(Relay { max_bytes, taps });
    command
}

#[derive(Debug)]
struct Relay {
    max_bytes: usize,
    taps: Taps,
}

impl CommandWrapper for Relay {
    fn post_spawn(
        &mut self,
        _: &mut Command,
        child: &mut Child,
        _: &CommandWrap,
    ) -> io::Result<()> {
        let (reader, writer) = io::pipe()?;
        let reader = ChildStdout::from_std(OwnedFd::from(reader).into())?;
        let writer = ChildStdin::from_std(OwnedFd::from(writer).into())?;
        if let Some(output) = child.stdout.replace(reader) {
            tokio::spawn(relay(output, writer, self.max_bytes, self.taps.clone()));
        }
        Ok(())
    }
}

async fn relay(
    from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    max_bytes: usize,
    taps: Taps,
) -> io::Result<()> {
    let (mut from, limit) = (BufReader::new(from), max_bytes as u64);
    loop {
        // A line that is too long anyway passes in pieces.
        let (mut piece, mut line) = ((&mut from).take(limit), Vec::new());
        if piece.read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        if line.ends_with(b"\n") && json_limit::check(&line, limit, "").is_err() {
            line.pop();
            line.resize(max_bytes, b' ');
            line.push(b'\n');
        } else if line.ends_with(b"\n") {
            taps.see(&line);
        }
        to.write_all(&line).await?;
    }
}
