//! Lists a folder's files.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use globset::GlobSet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

/// How the names end under which editors, browsers and transfer programs write unfinished files.
const UNFINISHED: [&str; 8] = [
    "~",
    ".crdownload",
    ".download",
    ".filepart",
    ".part",
    ".partial",
    ".swp",
    ".tmp",
];

/// What tells one state of a file from another.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub size: u64,
    pub modified_at: Timestamp,
    inode: u64,
    inode_changed_at: Timestamp,
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        let time = |seconds, nanos: i64| Timestamp::new(seconds, nanos as i32).unwrap_or_default();
        Self {
            size: file.len(),
            modified_at: time(file.mtime(), file.mtime_nsec()),
            inode: file.ino(),
            inode_changed_at: time(file.ctime(), file.ctime_nsec()),
        }
    }

    /// A `chmod` changes only the inode's time, and some disks number their inodes anew when they
    /// are mounted. Only both together show that another file has taken the name.
    pub(super) fn is_same_content(&self, other: &Self) -> bool {
        (self.size, self.modified_at) == (other.size, other.modified_at)
            && (self.inode == other.inode || self.inode_changed_at == other.inode_changed_at)
    }
}

/// What a source lists.
pub(super) struct Scope {
    pub folder: PathBuf,
    /// If it is empty, every file counts.
    pub patterns: GlobSet,
    pub max_files: usize,
    /// Rouse's own data folder, which holds its keys and changes with every event.
    pub data_dir: Option<PathBuf>,
}

#[derive(Default)]
pub(super) struct Listing {
    /// The folder, with its links resolved.
    pub folder: PathBuf,
    pub device: u64,
    pub files: BTreeMap<String, Stamp>,
    /// The paths that could not be read, each with the cause.
    pub unread: Vec<(PathBuf, String)>,
}

impl Scope {
    pub(super) fn includes(&self, path: &str) -> bool {
        self.patterns.is_empty() || self.patterns.is_match(path)
    }

    pub(super) fn scan(&self) -> io::Result<Listing> {
        let folder = self.folder.canonicalize()?;
        fs::read_dir(&folder)?;
        let data_dir = self.data_dir.as_ref().and_then(|it| it.canonicalize().ok());
        if data_dir.as_ref() == Some(&folder) {
            return Err(io::Error::other("it is Rouse's own data folder"));
        }
        let is_wanted = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy();
            let is_unfinished =
                name.starts_with("~$") || UNFINISHED.iter().any(|it| name.ends_with(it));
            !name.starts_with('.') && !is_unfinished && data_dir.as_deref() != Some(entry.path())
        };
        let inside = |path: &Path| path.strip_prefix(&folder).unwrap_or(path).to_owned();
        let mut listing = Listing {
            device: folder.metadata()?.dev(),
            ..Listing::default()
        };
        for entry in WalkDir::new(&folder)
            .min_depth(1)
            .into_iter()
            .filter_entry(is_wanted)
        {
            let found = entry.and_then(|entry| {
                let path = inside(entry.path());
                let is_listed =
                    entry.file_type().is_file() && self.includes(&path.to_string_lossy());
                Ok((is_listed.then(|| entry.metadata()).transpose()?, path))
            });
            match found {
                Ok((None, _)) => {}
                Ok((Some(file), path)) => match path.to_str() {
                    Some(path) => drop(listing.files.insert(path.to_owned(), Stamp::of(&file))),
                    None => listing.unread.push((path, "its name is not UTF-8".into())),
                },
                Err(error)
                    if error
                        .io_error()
                        .is_some_and(|it| it.kind() == io::ErrorKind::NotFound) => {}
                Err(error) => {
                    let path = error.path().map(inside).unwrap_or_default();
                    listing
                        .unread
                        .push((path, rouse_text::root_cause(&error).to_string()));
                }
            }
            if listing.files.len() + listing.unread.len() > self.max_files {
                return Err(io::Error::other(format!(
                    "it has more than `max_files` ({}) files; narrow `pattern`, or raise that limit",
                    self.max_files
                )));
            }
        }
        listing.folder = folder;
        Ok(listing)
    }
}

/// The files under `folder` that a process has open for writing. Only Linux tells, and only of the
/// processes that this user may inspect.
pub(super) fn being_written(folder: &Path) -> HashSet<PathBuf> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let descriptors =
        entries("/proc".into()).flat_map(|process| entries(process.path().join("fd")));
    let written = descriptors.filter_map(|descriptor| {
        let path = fs::read_link(descriptor.path()).ok()?;
        let inside = path.strip_prefix(folder).ok()?.to_owned();
        // The link's own mode says how the file was opened.
        (descriptor.metadata().ok()?.mode() & 0o200 != 0).then_some(inside)
    });
    written.collect()
}
