//! Lends a CLI's sign-in to a run: the owner's own file, and none of the files around it.
//!
//! A refresh token works once, so a copy would sign the owner out when the run refreshes it. A CLI
//! may save by renaming a new file over the old, which would turn a link into such a copy. So the
//! sandbox makes that rename fail, and the CLI then writes to the file itself.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::launch::Mechanism;

/// Where a CLI keeps its sign-in, and where a run's CLI is to find it.
pub(crate) struct SignIn {
    pub(crate) file: PathBuf,
    /// The CLI's folder in a home folder, such as `.claude`.
    pub(crate) folder: &'static str,
    pub(crate) refresh: Refresh,
}

/// How a sign-in is kept fresh.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refresh {
    /// The run's CLI writes to the owner's file.
    InPlace,
    /// The same. This variable moves only the sign-in and its lock to another folder. Runs share
    /// that folder, so that two of them never refresh at once.
    Shared(&'static str),
    /// The CLI cannot write in place, so it refreshes before a run, which only reads the file.
    Outside,
}

/// A sign-in that is in place. The last run that uses the place empties it.
pub(super) struct Loan {
    pub(super) real: PathBuf,
    pub(super) place: PathBuf,
    /// The place's folder, with a shared lock.
    folder: File,
}

impl Loan {
    /// `folder` exists, and is no link.
    pub(super) fn new(file: &Path, folder: &Path, mechanism: Mechanism) -> io::Result<Self> {
        let loan = Self {
            real: file.canonicalize()?,
            place: folder.join(file.file_name().unwrap_or_default()),
            folder: File::open(folder)?,
        };
        loan.folder.lock_shared()?;
        let identity = |path: &Path| path.symlink_metadata().map(|it| (it.dev(), it.ino())).ok();
        if mechanism.namespaces {
            // The file is mounted on this one.
            if loan.place.is_symlink() {
                fs::remove_file(&loan.place)?;
            }
            let _ = File::create_new(&loan.place);
        } else if identity(&loan.place) != identity(&loan.real) {
            let new = folder.join(rouse_ids::random_hex::<8>());
            let linked = fs::hard_link(&loan.real, &new).map_err(|error| {
                io::Error::other(format!(
                    "cannot link to its sign-in ({error}); put `data_dir` on the same file \
                     system as {}, or give the agent an API key",
                    file.display()
                ))
            });
            linked.and_then(|()| fs::rename(&new, &loan.place))?;
            // A rename does nothing if another run has just made the same link.
            let _ = fs::remove_file(new);
        }
        Ok(loan)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // By the descriptor, since the run may have put a link in the folder's place.
        if let (Ok(()), Some(name)) = (self.folder.try_lock(), self.place.file_name()) {
            let _ = rustix::fs::unlinkat(&self.folder, name, rustix::fs::AtFlags::empty());
        }
    }
}
