//! Decides, in the supervisor, the system calls that neither Landlock nor a filter can judge.
//!
//! A caller can change its memory after the broker has read it. So where the decision rests on an
//! address or a path, the broker makes the call itself, with what it has checked.

use std::{
    ffi::{CStr, OsStr},
    fs::{self, File, OpenOptions, Permissions},
    io,
    net::{Ipv4Addr, TcpStream},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, OpenOptionsExt, PermissionsExt},
            net::UnixStream,
        },
    },
    path::{Path, PathBuf},
};

use nix::unistd::Pid;
use rouse_linux::{Answer, Call, Notifications};

use super::{descendants, landlock};
use crate::sandbox::{files::Access, launch::Plan};

/// libc lacks this on some architectures.
const SYS_FCHMODAT2: i64 = 452;

/// The first argument of each is the process that gets the signal.
const SIGNALS: [i64; 5] = [
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];

/// Where a call has its arguments: the folder's descriptor, the path and the mode.
type ModeArguments = (Option<usize>, Option<usize>, usize);

const CHMODS: &[(i64, ModeArguments)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, (None, Some(0), 1)),
    (libc::SYS_fchmod, (Some(0), None, 1)),
    (libc::SYS_fchmodat, (Some(0), Some(1), 2)),
    (SYS_FCHMODAT2, (Some(0), Some(1), 2)),
];

/// Each with the argument that is the new path.
const RENAMES: &[(i64, usize)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, 1),
    #[cfg(not(target_arch = "riscv64"))]
    (libc::SYS_renameat, 3),
    (libc::SYS_renameat2, 3),
];

/// With namespaces, only a Unix socket that is named needs it, and only on an old Landlock.
pub(super) fn is_needed(plan: &Plan) -> bool {
    !plan.mechanism.namespaces
        || (plan.mechanism.landlock < landlock::SOCKETS && !plan.files.sockets.is_empty())
}

pub(super) fn calls(plan: &Plan) -> Vec<i64> {
    let mut calls = vec![libc::SYS_connect];
    if !plan.mechanism.namespaces {
        calls.extend(CHMODS.iter().map(|(call, _)| call));
        if plan.mechanism.landlock < landlock::SIGNALS {
            calls.extend(SIGNALS);
        }
        if plan.sign_in.is_some() {
            calls.extend(RENAMES.iter().map(|(call, _)| call));
        }
    }
    calls
}

/// If this returns, the kernel fails every call that would have come here.
pub(super) fn serve(notifications: &Notifications, plan: &Plan) {
    loop {
        let call = match notifications.receive() {
            Ok(call) => call,
            // The caller was interrupted or killed.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => {
                continue;
            }
            Err(_) => return,
        };
        let caller = Caller {
            notifications,
            call: &call,
        };
        let failed = |error: io::Error| Answer::Error(error.raw_os_error().unwrap_or(libc::EINVAL));
        let answer = caller.decide(plan).unwrap_or_else(failed);
        let _ = notifications.answer(call, answer);
    }
}

struct Caller<'a> {
    notifications: &'a Notifications,
    call: &'a Call,
}

impl Caller<'_> {
    fn decide(&self, plan: &Plan) -> io::Result<Answer> {
        let number = self.call.number;
        if let Some(&(_, arguments)) = CHMODS.iter().find(|(call, _)| *call == number) {
            self.chmod(plan, arguments)
        } else if let Some(&(_, new)) = RENAMES.iter().find(|(call, _)| *call == number) {
            self.rename(plan, new)
        } else if SIGNALS.contains(&number) {
            Ok(self.signal())
        } else {
            self.connect(plan)
        }
    }

    /// Puts a socket that the broker has connected in the place of the caller's.
    fn connect(&self, plan: &Plan) -> io::Result<Answer> {
        let [descriptor, pointer, length, ..] = self.call.args;
        let length = (length as u32 as usize).min(size_of::<libc::sockaddr_un>());
        let address = self.memory(pointer, length)?;
        let family = address.first_chunk().map(|&it| u16::from_ne_bytes(it));
        let socket: OwnedFd = match (family.map(i32::from), address.as_slice()) {
            (Some(libc::AF_INET), &[_, _, high, low, 127, 0, 0, 1, ..])
                if plan.ports.contains(&u16::from_be_bytes([high, low])) =>
            {
                TcpStream::connect((Ipv4Addr::LOCALHOST, u16::from_be_bytes([high, low])))?.into()
            }
            (Some(libc::AF_UNIX), [_, _, name @ ..]) if name.first() != Some(&0) => {
                let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
                let (file, real) = self.open(None, OsStr::from_bytes(name).as_ref())?;
                if !plan.files.sockets.contains(&real) {
                    return Ok(Answer::Error(libc::EACCES));
                }
                UnixStream::connect(own_path(&file))?.into()
            }
            _ => return Ok(Answer::Error(libc::EACCES)),
        };
        let descriptor = descriptor as u32;
        let about = fs::read_to_string(self.in_proc(&format!("fdinfo/{descriptor}")))?;
        let flags = about.lines().find_map(|line| line.strip_prefix("flags:"));
        let flags = flags.and_then(|octal| i32::from_str_radix(octal.trim(), 8).ok());
        let has = |flag| flags.is_some_and(|flags| flags & flag != 0);
        rustix::io::ioctl_fionbio(&socket, has(libc::O_NONBLOCK))?;
        let (new, closes) = (socket.as_fd(), has(libc::O_CLOEXEC));
        (self.notifications).replace_descriptor(self.call, descriptor, new, closes)?;
        Ok(Answer::Done)
    }

    fn chmod(&self, plan: &Plan, (folder, path, mode): ModeArguments) -> io::Result<Answer> {
        let args = self.call.args;
        let path = path.map(|index| self.path(args[index])).transpose()?;
        let folder = folder.map(|index| args[index] as i32);
        let (file, real) = self.open(folder, &path.unwrap_or_default())?;
        if plan.files.access(&real) != Access::Write {
            return Ok(Answer::Error(libc::EPERM));
        }
        fs::set_permissions(own_path(&file), Permissions::from_mode(args[mode] as u32))?;
        Ok(Answer::Done)
    }

    /// Fails as if the sign-in were a mount, so that the CLI writes to the file itself.
    fn rename(&self, plan: &Plan, new: usize) -> io::Result<Answer> {
        let new = self.path(self.call.args[new])?;
        Ok(match &plan.sign_in {
            Some((_, place)) if place.file_name() == new.file_name() => Answer::Error(libc::EBUSY),
            _ => Answer::Continue,
        })
    }

    fn signal(&self) -> Answer {
        let is_own = match self.call.args[0] as i32 {
            0 => true,
            -1 => false,
            process @ 1.. => descendants::contains(Pid::from_raw(process)),
            group => descendants::contains_group(Pid::from_raw(group.wrapping_neg())),
        };
        match is_own {
            true => Answer::Continue,
            false => Answer::Error(libc::ESRCH),
        }
    }

    fn in_proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.call.thread).into()
    }

    /// Up to `length` bytes.
    fn memory(&self, pointer: u64, length: usize) -> io::Result<Vec<u8>> {
        let (memory, mut bytes) = (File::open(self.in_proc("mem"))?, vec![0; length]);
        self.notifications.check_waiting(self.call)?;
        let read = memory.read_at(&mut bytes, pointer)?;
        bytes.truncate(read);
        Ok(bytes)
    }

    fn path(&self, pointer: u64) -> io::Result<PathBuf> {
        let bytes = self.memory(pointer, libc::PATH_MAX as _)?;
        let text = CStr::from_bytes_until_nul(&bytes).map_err(io::Error::other)?;
        Ok(OsStr::from_bytes(text.to_bytes()).into())
    }

    /// Finds a file as the caller would, and returns it with its real path.
    fn open(&self, folder: Option<i32>, path: &Path) -> io::Result<(File, PathBuf)> {
        let (mut whole, rest) = match (path.strip_prefix("/proc/self"), folder) {
            (Ok(rest), _) => (self.in_proc(""), rest),
            (_, None | Some(libc::AT_FDCWD)) => (self.in_proc("cwd"), path),
            (_, Some(folder)) => (self.in_proc(&format!("fd/{folder}")), path),
        };
        whole.extend(rest);
        let mut options = OpenOptions::new();
        let file = options.read(true).custom_flags(libc::O_PATH).open(whole)?;
        let real = fs::read_link(own_path(&file))?;
        Ok((file, real))
    }
}

/// A path that leads to this very file, whatever has been renamed.
fn own_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
