//! A new root, in which only a run's files exist.

use std::{
    collections::BTreeMap,
    ffi::CStr,
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::fs::symlink},
    path::{Path, PathBuf},
};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rouse_linux::restrict_mount;
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx},
    mount::{
        MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind_recursive, mount_change,
        unmount,
    },
    process::{chdir, pivot_root},
};

use super::landlock::{DEVICES, open_real};
use crate::sandbox::{
    files::{Access, at},
    launch::Plan,
};

const TMP: &str = "/tmp";

/// These folders are in memory. `TMPDIR` is on disk, and has no such limit.
const SCRATCH: &CStr = c"mode=1777,size=512m";

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "fd/0"),
    ("stdout", "fd/1"),
    ("stderr", "fd/2"),
    ("ptmx", "pts/ptmx"),
];

enum Mount<'a> {
    /// What the run may do with a path of the machine's.
    Of(&'a Path, Access),
    /// A folder with nothing in it but other mounts.
    Empty,
    Scratch,
    Devices,
    Processes,
}

/// Parents come before their children.
fn mounts(plan: &Plan) -> BTreeMap<PathBuf, Mount<'_>> {
    let mut mounts = BTreeMap::new();
    for (path, &access) in &plan.files.paths {
        let mount = match access {
            Access::Hidden if path.is_dir() => Mount::Empty,
            _ => Mount::Of(path, access),
        };
        mounts.insert(path.clone(), mount);
    }
    if let Some((real, place)) = &plan.sign_in {
        mounts.insert(place.clone(), Mount::Of(real, Access::Write));
    }
    if !mounts.contains_key(Path::new(TMP)) {
        // The folders on the way to a mount would otherwise take writes, and lose them.
        let beneath = mounts.keys().filter(|path| path.starts_with(TMP));
        for top in Vec::from_iter(beneath.map(|path| PathBuf::from_iter(path.iter().take(3)))) {
            mounts.entry(top).or_insert(Mount::Empty);
        }
        mounts.insert(TMP.into(), Mount::Scratch);
    }
    mounts.insert("/dev".into(), Mount::Devices);
    mounts.insert("/proc".into(), Mount::Processes);
    mounts
}

pub(super) fn build_root(plan: &Plan) -> io::Result<()> {
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount_change("/", private).map_err(at("mount"))?;
    let root = &plan.staging;
    let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    tmpfs(root, c"mode=755").map_err(at("mount"))?;
    // Otherwise a folder that contains the new root would bring a copy of it along.
    mount_change(root, MountPropagationFlags::UNBINDABLE)?;

    let mut folders = vec![root.clone()];
    for (path, mount) in mounts(plan) {
        let target = inside(&path);
        let mounted = match mount {
            Mount::Of(source, access) => bind(source, &target, access),
            Mount::Empty => tmpfs(&target, c"mode=755"),
            Mount::Scratch => tmpfs(&target, SCRATCH),
            Mount::Devices => devices(&target),
            Mount::Processes => processes(&target),
        };
        mounted.map_err(at(path.display()))?;
        folders.extend(matches!(mount, Mount::Empty | Mount::Devices).then_some(target));
    }
    for (path, target) in &plan.files.route {
        let path = inside(path);
        if path.symlink_metadata().is_err() {
            match target {
                Some(target) => make_parent(&path).and_then(|()| symlink(target, path))?,
                None => fs::create_dir_all(path)?,
            }
        }
    }
    for folder in folders {
        restrict_mount(&folder, MOUNT_ATTR_RDONLY, false)?;
    }
    chdir(root)?;
    pivot_root(".", ".").map_err(at("pivot_root"))?;
    unmount(".", UnmountFlags::DETACH)?;
    Ok(chdir("/")?)
}

/// Mounts each protected path again if it is replaced from outside, as when an editor saves the
/// configuration, since the kernel then drops the mount. It returns only if that fails.
pub(super) fn keep_protected(plan: &Plan) -> io::Result<()> {
    let changes = File::open("/proc/self/mountinfo")?;
    loop {
        for (path, access) in plan.files.exceptions() {
            let found = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE);
            if found.is_ok_and(|it| !it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)) {
                bind(path, path, access)?;
            }
        }
        let mut watched = [PollFd::new(&changes, PollFlags::PRI)];
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
    }
}

fn bind(source: &Path, target: &Path, access: Access) -> io::Result<()> {
    let (source, flags) = match access {
        // A device on a mount without devices cannot be opened, even by root.
        Access::Hidden => ("/dev/null".as_ref(), MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV),
        Access::Read => (source, MOUNT_ATTR_RDONLY),
        Access::Write => (source, 0),
    };
    let source = open_real(source)?;
    if source.metadata()?.is_dir() {
        fs::create_dir_all(target)?;
    } else if !target.exists() {
        make_parent(target).and_then(|()| File::create_new(target))?;
    }
    mount_bind_recursive(format!("/proc/self/fd/{}", source.as_raw_fd()), target)?;
    restrict_mount(target, flags | MOUNT_ATTR_NOSUID, true)
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn new_mount(kind: &str, target: &Path, flags: MountFlags, options: &CStr) -> io::Result<()> {
    fs::create_dir_all(target)?;
    let flags = flags | MountFlags::NOSUID;
    Ok(mount(kind, target, kind, flags, options)?)
}

fn tmpfs(target: &Path, options: &CStr) -> io::Result<()> {
    new_mount("tmpfs", target, MountFlags::NODEV, options)
}

/// It is read-only because root needs no capability to write most of `/proc/sys`.
fn processes(target: &Path) -> io::Result<()> {
    let flags = MountFlags::NODEV | MountFlags::NOEXEC | MountFlags::RDONLY;
    new_mount("proc", target, flags, c"")
}

fn devices(target: &Path) -> io::Result<()> {
    tmpfs(target, c"mode=755")?;
    for name in DEVICES {
        let device = Path::new("/dev").join(name);
        // A read-only mount still lets a device be written, but not its mode be changed.
        if device.exists() {
            bind(&device, &target.join(name), Access::Read)?;
        }
    }
    for (name, leads_to) in DEVICE_LINKS {
        symlink(leads_to, target.join(name))?;
    }
    tmpfs(&target.join("shm"), SCRATCH)?;
    let terminals = target.join("pts");
    new_mount("devpts", &terminals, MountFlags::NOEXEC, c"ptmxmode=666")
}
