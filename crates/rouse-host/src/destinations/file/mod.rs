//! The `file` destination: one JSON object a line.
//!
//! Rouse may crash after writing lines but before recording that it did. A message always gives the
//! same line, so the end of the file shows how far the last attempt got.

use std::{
    collections::HashSet,
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use async_trait::async_trait;
use rouse_config::ConfigPath;
use rouse_connect::Pool;
use rustix::fs::{Access, access};
use serde::Deserialize;

use super::{Progress, SendErrorKind, SendRequest, kind::Kind, outcome::SendResult};
use crate::messages::Delivery;

/// How many bytes another writer may append before the last attempt's lines are no longer found.
const SLACK: u64 = 256 << 10;

/// Rouse appends each result to a file, as one line of JSON.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct File {
    /// The file to append to.
    path: ConfigPath,
}

#[async_trait]
impl Kind for File {
    async fn send(&self, request: SendRequest<'_>) -> SendResult {
        let path = self.path.resolve(&request.context.base_dir);
        let line = |one: &Delivery| one.message.content.record().to_string().into_bytes();
        let (file, lines) = (path.clone(), Vec::from_iter(request.batch.iter().map(line)));
        let appended = tokio::task::spawn_blocking(move || append_lines(&file, &lines)).await;
        match appended.unwrap_or_else(|error| Err(error.into())) {
            Ok(()) => Ok(Progress::Done.into()),
            Err(error) => Err(SendErrorKind::Down.because(format!("{}: {error}", path.display()))),
        }
    }

    /// Missing folders are fine, since Rouse creates them when it writes the first result.
    async fn health(&self, base_dir: &Path, _: &Pool) -> Result<(), String> {
        let path = &*self.path.resolve(base_dir);
        let existing = path.ancestors().find(|it| it.exists()).unwrap_or(path);
        let problem = match (existing == path, existing.is_dir()) {
            (true, true) => "is a folder",
            (false, false) => "is not a folder",
            _ if access(existing, Access::WRITE_OK).is_err() => "cannot be written",
            _ => return Ok(()),
        };
        let existing = existing.display();
        Err(format!(
            "{existing} {problem}; set `path` to a file that you can write"
        ))
    }

    fn file(&self) -> Option<&ConfigPath> {
        Some(&self.path)
    }

    fn location(&self) -> Option<String> {
        Some(self.path.resolve("".as_ref()).display().to_string())
    }

    fn batch_size(&self) -> usize {
        usize::MAX
    }
}

fn append_lines(path: &Path, lines: &[Vec<u8>]) -> io::Result<()> {
    // The file is opened each time, so that it can be rotated.
    let mut file = open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        // A device such as /dev/stdout can be neither read back nor synced.
        return file.write_all(&missing(lines, &[]));
    }
    let end = metadata.len();
    let reach = lines.iter().map(|line| line.len() as u64 + 1).sum::<u64>() + SLACK;
    let mut tail = vec![0; end.min(reach) as usize];
    file.read_exact_at(&mut tail, end.saturating_sub(reach))?;
    file.write_all(&missing(lines, &tail)).inspect_err(|_| {
        // Undo a partial write on a full disk. If that fails, the next attempt completes the line.
        let _ = file.set_len(end);
    })?;
    file.sync_data()
}

fn open(path: &Path) -> io::Result<fs::File> {
    let mut options = OpenOptions::new();
    options.read(true).append(true).mode(0o600);
    match (options.open(path), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(folder)?;
            let file = options.create(true).open(path)?;
            // The new name must be on disk too. Not every file system can sync a folder.
            let _ = fs::File::open(folder).and_then(|folder| folder.sync_all());
            Ok(file)
        }
        (opened, _) => opened,
    }
}

/// What to add to a file that ends in `tail`, so that it holds each of `lines` once and whole.
fn missing(lines: &[Vec<u8>], tail: &[u8]) -> Vec<u8> {
    let mut present = tail.rsplit(|&byte| byte == b'\n');
    let unfinished = present.next().unwrap_or_default();
    let present: HashSet<_> = present.collect();
    let mut text = Vec::new();
    for line in lines.iter().filter(|line| !present.contains(&line[..])) {
        text.extend(line);
        text.push(b'\n');
    }
    if text.starts_with(unfinished) {
        text.drain(..unfinished.len());
    } else {
        text.insert(0, b'\n');
    }
    text
}

#[cfg(test)]
mod tests;
