//! The parts of the system that every run may read.

use std::{
    env, fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::files::{Access, Files};

/// Those that exist count. `/var`, `/run`, `/srv` and most of `/opt` hold other programs' data.
const FOLDERS: &[&str] = &[
    "/bin",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/sbin",
    "/usr",
    "/sys/devices/system",
    "/sys/fs/cgroup",
    "/sys/kernel/mm",
    "/home/linuxbrew/.linuxbrew",
    "/opt/homebrew",
    "/nix/store",
    "/nix/var/nix/profiles",
    "/run/current-system",
    "/Applications/Xcode.app",
    "/Library/Apple",
    "/Library/Developer",
    "/Library/Frameworks",
    "/System/Cryptexes",
    "/System/Library",
    "/System/Volumes/Preboot",
    "/private/var/db/dyld",
    "/private/var/db/timezone",
    "/private/var/select",
];

/// Homebrew's services keep their databases here.
const DATA: [&str; 3] = [
    "/home/linuxbrew/.linuxbrew/var",
    "/opt/homebrew/var",
    "/usr/local/var",
];

/// The system keeps its secrets here, readable only by root.
const SETTINGS: [&str; 2] = ["/etc", "/usr/local/etc"];

pub(super) fn add_to(files: &mut Files) {
    // A folder that cannot be resolved stays hidden.
    for folder in FOLDERS {
        let _ = files.grant(folder.as_ref(), Access::Read);
    }
    let mut secrets = Vec::from(DATA.map(PathBuf::from));
    if rustix::process::geteuid().is_root() {
        for folder in SETTINGS {
            find_private(folder.as_ref(), &mut secrets);
        }
    }
    for path in secrets {
        let _ = files.protect(&path, Access::Hidden);
    }
}

pub(super) fn contains(path: &Path) -> bool {
    FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// Finds what an ordinary user could not read.
fn find_private(folder: &Path, found: &mut Vec<PathBuf>) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|it| !it.is_symlink())) {
        match entry.metadata() {
            Ok(about) if about.permissions().mode() & 0o004 == 0 => found.push(entry.path()),
            Ok(about) if about.is_dir() => find_private(&entry.path(), found),
            _ => {}
        }
    }
}

/// The path of this program. Linux marks it if the file has been replaced, as by an upgrade.
pub(crate) fn own_program() -> io::Result<PathBuf> {
    let path = env::current_exe()?;
    let replaced = path.to_str().and_then(|it| it.strip_suffix(" (deleted)"));
    Ok(replaced.map(PathBuf::from).unwrap_or(path))
}
