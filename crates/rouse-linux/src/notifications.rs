//! Seccomp's notifications, by which one process answers the system calls of others.

use std::{
    io, mem,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use crate::checked;

/// The descriptor on which a filter's `SECCOMP_RET_USER_NOTIF` calls arrive.
pub struct Notifications(OwnedFd);

/// A system call whose thread waits for an [`Answer`].
pub struct Call {
    id: u64,
    pub thread: u32,
    pub number: i64,
    pub args: [u64; 6],
}

/// What becomes of a [`Call`].
pub enum Answer {
    /// The kernel makes the call. Its arguments in memory may have changed since they were read.
    Continue,
    /// The call is not made, and returns 0.
    Done,
    /// The call is not made, and fails with this `errno`.
    Error(i32),
}

impl Notifications {
    /// Applies `filter` to this thread and to all that it starts. It needs `no_new_privs`.
    pub fn install(filter: &[libc::sock_filter]) -> io::Result<Self> {
        let program = libc::sock_fprog {
            len: filter.len().try_into().map_err(io::Error::other)?,
            filter: filter.as_ptr().cast_mut(),
        };
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let (call, mode) = (libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER);
        // SAFETY: The kernel only reads the program, which outlives the call.
        let new = checked(unsafe { libc::syscall(call, mode, flags, &raw const program) })?;
        // SAFETY: The call returned a new descriptor, which nothing else owns.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(new as _) }))
    }

    /// Waits for the next call.
    pub fn receive(&self) -> io::Result<Call> {
        // SAFETY: Zeroes are a valid `seccomp_notif`, and the kernel demands them.
        let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: This request writes one `seccomp_notif`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call)? };
        Ok(Call {
            id: call.id,
            thread: call.pid,
            number: call.data.nr.into(),
            args: call.data.args,
        })
    }

    /// Fails if the calling thread has died, in which case another may have its id.
    pub fn check_waiting(&self, call: &Call) -> io::Result<()> {
        // SAFETY: This request reads one `u64`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { call.id }) }
    }

    /// Makes the caller's descriptor `number` a copy of `new`.
    pub fn replace_descriptor(
        &self,
        call: &Call,
        number: u32,
        new: BorrowedFd<'_>,
        closes_on_exec: bool,
    ) -> io::Result<()> {
        let mut addition = libc::seccomp_notif_addfd {
            id: call.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SETFD as _,
            srcfd: new.as_raw_fd().cast_unsigned(),
            newfd: number,
            newfd_flags: u32::from(closes_on_exec) * libc::O_CLOEXEC.cast_unsigned(),
        };
        // SAFETY: This request reads one `seccomp_notif_addfd`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut addition) }
    }

    pub fn answer(&self, call: Call, answer: Answer) -> io::Result<()> {
        let (error, flags) = match answer {
            Answer::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as _),
            Answer::Done => (0, 0),
            Answer::Error(errno) => (-errno, 0),
        };
        let mut response = libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error,
            flags,
        };
        // SAFETY: This request reads one `seccomp_notif_resp`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) }
    }

    /// # Safety
    ///
    /// `T` must be the type that `request` takes.
    unsafe fn request<T>(&self, request: libc::Ioctl, data: &mut T) -> io::Result<()> {
        // SAFETY: `data` has the right type, and outlives the call.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, data as *mut T) }).map(drop)
    }
}

impl From<OwnedFd> for Notifications {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor)
    }
}

impl AsFd for Notifications {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
