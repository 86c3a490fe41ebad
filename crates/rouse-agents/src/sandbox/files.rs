//! Which files a run can reach, by their real paths. These functions do blocking I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    fs, io,
    os::unix::fs::FileTypeExt,
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};

/// The kernel's own limit.
const MOST_LINKS: usize = 40;

/// What a run may do with a file, or with all that a folder holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Access {
    Hidden,
    Read,
    Write,
}

/// The entry that is nearest above a path decides on it. With no entry, the path is hidden.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Files {
    pub(super) paths: BTreeMap<PathBuf, Access>,
    /// What leads to those paths: each link with its target, and each folder that `..` leaves.
    pub(super) route: BTreeMap<PathBuf, Option<PathBuf>>,
    /// The Unix sockets that it may connect to.
    pub(super) sockets: BTreeSet<PathBuf>,
}

/// A real path, and the [route](Files::route) that leads there.
pub(super) struct Resolved {
    pub(super) real: PathBuf,
    route: Vec<(PathBuf, Option<PathBuf>)>,
}

/// Puts the subject of an error before its text.
pub(super) fn at<E: Into<io::Error>>(subject: impl Display) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("{subject}: {error}"))
    }
}

impl Resolved {
    /// `path` must be absolute.
    pub(super) fn new(path: &Path) -> io::Result<Self> {
        let mut found = Self {
            real: PathBuf::new(),
            route: Vec::new(),
        };
        found.follow(path, &mut 0).map_err(at(path.display()))?;
        Ok(found)
    }

    fn follow(&mut self, path: &Path, links: &mut usize) -> io::Result<()> {
        for part in path.components() {
            if part == Component::ParentDir {
                self.route.push((self.real.clone(), None));
                self.real.pop();
            } else if part != Component::CurDir {
                self.real.push(part);
                if self.real.symlink_metadata()?.is_symlink() {
                    *links += 1;
                    if *links > MOST_LINKS {
                        return Err(io::Error::other("its links form a loop"));
                    }
                    let target = fs::read_link(&self.real)?;
                    self.route.push((self.real.clone(), Some(target.clone())));
                    self.real.pop();
                    self.follow(&target, links)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn links(&self) -> impl Iterator<Item = &Path> {
        let links = self.route.iter().filter(|(_, target)| target.is_some());
        links.map(|(link, _)| link.as_path())
    }
}

impl Files {
    pub(super) fn access(&self, real: &Path) -> Access {
        let nearest = real.ancestors().find_map(|it| self.paths.get(it));
        nearest.copied().unwrap_or(Access::Hidden)
    }

    /// Sets the access to a path that the owner has named. That is the only way to open a socket.
    pub(super) fn name(&mut self, found: Resolved, access: Access) {
        if (found.real.metadata()).is_ok_and(|it| it.file_type().is_socket()) {
            self.sockets.insert(found.real.clone());
        }
        self.route.extend(found.route);
        self.paths.insert(found.real, access);
    }

    /// Gives at least this access to `path`, and returns its real path.
    pub(super) fn grant(&mut self, path: &Path, access: Access) -> io::Result<PathBuf> {
        let Resolved { real, route } = Resolved::new(path)?;
        self.route.extend(route);
        if self.access(&real) < access {
            self.paths.insert(real.clone(), access);
        }
        Ok(real)
    }

    /// Leaves at most this access to `path`, if it exists.
    pub(super) fn protect(&mut self, path: &Path, most: Access) -> io::Result<()> {
        let Ok(found) = Resolved::new(path) else {
            return Ok(());
        };
        if let Some(link) = found.links().find(|it| self.access(it) == Access::Write) {
            return Err(io::Error::other(format!(
                "a run could replace the link {}, through which Rouse finds {}; name the real path, \
                 or give the agent another folder",
                link.display(),
                found.real.display()
            )));
        }
        if self.access(&found.real) > most {
            self.paths.insert(found.real, most);
        }
        Ok(())
    }

    /// Gives each writable folder above an exception an entry, which keeps it from being renamed.
    pub(super) fn fix_in_place(&mut self) {
        let exceptions = self.paths.iter().filter(|(_, it)| **it < Access::Write);
        let above = exceptions.flat_map(|(path, _)| path.ancestors().skip(1));
        let writable = above.filter(|folder| self.access(folder) == Access::Write);
        let entries = Vec::from_iter(writable.map(|folder| (folder.to_owned(), Access::Write)));
        self.paths.extend(entries);
    }

    /// The entries that allow less than their folder does.
    pub(super) fn exceptions(&self) -> impl Iterator<Item = (&Path, Access)> {
        let entries = self.paths.iter().map(|(path, it)| (path.as_path(), *it));
        entries.filter(|(path, access)| path.parent().is_some_and(|it| self.access(it) > *access))
    }

    /// The least access of any entry at or beneath `folder`.
    #[cfg(target_os = "linux")]
    pub(super) fn least_beneath(&self, folder: &Path) -> Access {
        let beneath = self.paths.iter().filter(|(it, _)| it.starts_with(folder));
        let least = beneath.map(|(_, access)| *access).min();
        least.unwrap_or(Access::Write)
    }
}
