//! The `file` destination: one JSON object a line.
//!
//! A crash can fall between writing lines and noting that they were written. A parcel always gives
//! the same line, so the end of the file shows how far the last try got.

use std::{
    collections::HashSet,
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use super::{Failure, Fault, Progress};
use crate::journal::Delivery;

/// How much another writer may have appended since the last try, without hiding it.
const SLACK: u64 = 256 << 10;

pub(super) async fn append(
    path: &Path,
    batch: impl Iterator<Item = &Delivery>,
) -> Result<Progress, Failure> {
    let line = |one: &Delivery| one.parcel.content.record().to_string().into_bytes();
    let (file, lines): (_, Vec<_>) = (path.to_owned(), batch.map(line).collect());
    let appended = tokio::task::spawn_blocking(move || append_lines(&file, &lines)).await;
    match appended.unwrap_or_else(|error| Err(error.into())) {
        Ok(()) => Ok(Progress::Done),
        Err(error) => Err(Fault::Down.because(format!("{}: {error}", path.display()))),
    }
}

fn append_lines(path: &Path, lines: &[Vec<u8>]) -> io::Result<()> {
    // Opened each time, so that the file can be rotated.
    let mut file = open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        // Such as /dev/stdout, which can be neither read back nor synced.
        return file.write_all(&missing(lines, &[]));
    }
    let end = metadata.len();
    let reach = lines.iter().map(|line| line.len() as u64 + 1).sum::<u64>() + SLACK;
    let mut tail = vec![0; end.min(reach) as usize];
    file.read_exact_at(&mut tail, end.saturating_sub(reach))?;
    file.write_all(&missing(lines, &tail)).inspect_err(|_| {
        // A full disk takes part of a write. If this fails too, the next try completes the line.
        let _ = file.set_len(end);
    })?;
    file.sync_data()
}

fn open(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).append(true).mode(0o600);
    match (options.open(path), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(folder)?;
            let file = options.create(true).open(path)?;
            // The new name must be on disk too. Not every file system can sync a folder.
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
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
mod tests {
    use super::*;

    const WHOLE: &str = "{\"run\":1}\n{\"run\":2}\n{\"run\":3}\n";

    fn append_to(before: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("results.jsonl");
        fs::write(&path, before).unwrap();
        let lines: Vec<Vec<u8>> = WHOLE.lines().map(Into::into).collect();
        append_lines(&path, &lines).unwrap();
        fs::read_to_string(path).unwrap()
    }

    #[test]
    fn a_crash_at_any_byte_leaves_each_line_once_and_whole() {
        let older = "{\"run\":0}\n".repeat(30_000);
        for written in 0..=WHOLE.len() {
            let after = append_to(&format!("{older}{}", &WHOLE[..written]));
            assert_eq!(after.strip_prefix(&older), Some(WHOLE), "at {written}");
        }
    }

    #[test]
    fn other_text_in_the_file_is_kept_and_stays_on_its_own_line() {
        assert_eq!(append_to("a note"), format!("a note\n{WHOLE}"));
        let followed = format!("{WHOLE}a note\n");
        assert_eq!(append_to(&followed), followed);
    }
}
