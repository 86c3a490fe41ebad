//! The system calls of the sandbox for which no crate has a safe wrapper. This is Rouse's only
//! unsafe code. Internal to Rouse: nothing here is a stable API.

#![cfg(target_os = "linux")]

mod notifications;

use std::{
    ffi::CString,
    fs, io, mem,
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, net::UnixDatagram},
    },
    path::Path,
    ptr,
};

pub use self::notifications::{Answer, Call, Notifications};

fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Returns the child's id in the parent, and `None` in the child. It refuses to copy a process that
/// has several threads.
pub fn fork() -> io::Result<Option<i32>> {
    if fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("a process with threads cannot fork"));
    }
    // SAFETY: There is no other thread, so the child inherits no lock that is held.
    let child = unsafe { libc::fork() };
    checked(child).map(|_| (child != 0).then_some(child))
}

/// The version of Landlock that the kernel offers, or 0.
pub fn landlock_version() -> i32 {
    const VERSION: libc::c_uint = 1;
    let (call, none) = (libc::SYS_landlock_create_ruleset, ptr::null::<u8>());
    // SAFETY: With this flag the kernel reads no memory.
    let version = unsafe { libc::syscall(call, none, 0_usize, VERSION) };
    version.max(0).try_into().unwrap_or_default()
}

/// Keeps every descriptor but the standard three from the next program.
pub fn close_descriptors_on_exec() -> io::Result<()> {
    let (call, flags) = (libc::SYS_close_range, libc::CLOSE_RANGE_CLOEXEC);
    // SAFETY: This only sets a flag, so every owner's descriptor stays open.
    checked(unsafe { libc::syscall(call, 3_u32, u32::MAX, flags) }).map(drop)
}

/// Adds `MOUNT_ATTR_` flags to the mount at `path`, and perhaps to those beneath it.
pub fn restrict_mount(path: &Path, flags: u64, recursively: bool) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let depth = if recursively { libc::AT_RECURSIVE } else { 0 };
    let change = libc::mount_attr {
        attr_set: flags,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let (call, start) = (libc::SYS_mount_setattr, libc::AT_FDCWD);
    let size = size_of_val(&change);
    // SAFETY: Both pointers outlive the call, and `size` is that of `change`.
    let done = unsafe { libc::syscall(call, start, path.as_ptr(), depth, &raw const change, size) };
    checked(done).map(drop)
}

/// Switches on the loopback interface, which is down in a new network namespace.
pub fn start_loopback() -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    // SAFETY: Zeroes are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    let (socket, set) = (socket.as_raw_fd(), libc::SIOCSIFFLAGS as _);
    // SAFETY: This request reads one `ifreq`.
    checked(unsafe { libc::ioctl(socket, set, &raw const request) }).map(drop)
}
