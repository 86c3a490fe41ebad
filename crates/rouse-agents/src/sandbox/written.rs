//! The record of the owner's folders that runs have been able to write.
//!
//! Such a folder may hold a stranger's hooks and links for good, so the record outlasts the runs.

use std::{
    fs, io,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Path, PathBuf},
};

/// It is a folder with a link for each, since making a link is atomic.
pub(super) struct Written {
    record: PathBuf,
    folders: Vec<PathBuf>,
}

impl Written {
    pub(super) fn read(data_dir: &Path) -> io::Result<Self> {
        let record = data_dir.join("written");
        let mut folders = Vec::new();
        if record.exists() {
            for entry in fs::read_dir(&record)? {
                folders.push(fs::read_link(entry?.path())?);
            }
        }
        Ok(Self { record, folders })
    }

    pub(super) fn add(&mut self, real: &Path) -> io::Result<()> {
        if self.folders.iter().any(|known| known == real) {
            return Ok(());
        }
        self.folders.push(real.to_owned());
        fs::create_dir_all(&self.record)?;
        let name = rouse_ids::sha256_hex(real.as_os_str().as_bytes());
        match symlink(real, self.record.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => fs::File::open(&self.record)?.sync_all(),
        }
    }

    /// Whether a run may have written anything in `real`.
    pub(super) fn overlaps(&self, real: &Path) -> bool {
        (self.folders.iter()).any(|folder| real.starts_with(folder) || folder.starts_with(real))
    }

    /// Whether a run may have made `link`, to reach `real` outside the folder that it could write.
    pub(super) fn leads_out(&self, link: &Path, real: &Path) -> bool {
        let holds = |folder: &&PathBuf| link != *folder && link.starts_with(folder);
        let mut holders = self.folders.iter().filter(holds);
        holders.any(|folder| !real.starts_with(folder))
    }
}
