//! A small disk that can be filled or lose power: ext4 on a loop device, with its image in memory.
//! Mounting it needs Linux, and root or `sudo`.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

/// Each script has the folder with the image in `$0`.
const CREATE: &str = r#"
    mount -t tmpfs -o mode=711 rouse-disk "$0"
    cd "$0"
    mkdir files
    truncate --size=512M image
    mkfs.ext4 -q -m 0 -b 4096 image
    mount -o loop,errors=remount-ro image files
    chmod 1777 files
    sync files"#;

/// After `abort`, ext4 writes nothing more to its device. A process or a mount namespace may still
/// hold that device, so a copy of the image takes its place.
const CUT_POWER: &str = r#"
    cd "$0"
    mount -o remount,abort "$0/files"
    umount --lazy "$0/files"
    cp --sparse=always image copy
    mv copy image
    mount -o loop,errors=remount-ro image files"#;

/// Its input closes when this process ends, however it ends.
const CLEAN_UP: &str = r#"read -r _ || true; umount --lazy "$0" || true; rmdir "$0""#;

pub struct Disk {
    folder: PathBuf,
    janitor: Child,
}

impl Disk {
    pub fn mount() -> io::Result<Self> {
        let folder = TempDir::with_prefix("rouse-disk-")?.keep();
        let janitor = script(CLEAN_UP, &folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .spawn();
        let mounted = janitor.and_then(|janitor| {
            let disk = Self { folder, janitor };
            disk.run(CREATE).map(|()| disk)
        });
        mounted.map_err(|cause| {
            io::Error::other(format!(
                "cannot mount a small disk, which needs Linux, and root or sudo: {cause}"
            ))
        })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join("files")
    }

    /// Drops every write that has not reached the device, and mounts the disk again, as a restart of
    /// the machine would. Kill the processes that use it first.
    pub fn cut_power(&self) -> io::Result<()> {
        self.run(CUT_POWER)
    }

    /// Commits the journal, as ext4 does every few seconds. New and changed names then survive a
    /// power cut, but the contents of files that were not synced still do not.
    pub fn sync_names(&self) -> io::Result<()> {
        tempfile::NamedTempFile::new_in(self.path())?
            .as_file()
            .sync_all()
    }

    pub fn sync(&self) -> io::Result<()> {
        self.run(r#"sync --file-system "$0/files""#)
    }

    pub fn fill(&self) -> io::Result<()> {
        let mut ballast = File::options()
            .append(true)
            .create(true)
            .open(self.ballast())?;
        // This takes nearly all of the space without writing to it, and then fails.
        let _ = self.run(r#"fallocate --length 1G "$0/files/ballast""#);
        loop {
            match ballast.write_all(&[0; 4096]) {
                Err(error) if error.kind() == io::ErrorKind::StorageFull => return Ok(()),
                written => written?,
            }
        }
    }

    pub fn free(&self) -> io::Result<()> {
        fs::remove_file(self.ballast())
    }

    fn ballast(&self) -> PathBuf {
        self.path().join("ballast")
    }

    fn run(&self, lines: &str) -> io::Result<()> {
        let output = script(lines, &self.folder).output()?;
        match output.status.success() {
            true => Ok(()),
            false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr))),
        }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.janitor.wait();
    }
}

fn script(lines: &str, folder: &Path) -> Command {
    let (program, flag) = match rustix::process::geteuid().is_root() {
        true => ("env", None),
        false => ("sudo", Some("--non-interactive")),
    };
    let lines = format!("PATH=$PATH:/usr/sbin:/sbin\n{lines}");
    let mut command = Command::new(program);
    command.args(flag).args(["sh", "-ec", &lines]).arg(folder);
    command
}
