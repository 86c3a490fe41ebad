//! Messages between Rouse, the supervisor and its child.
//!
//! A process reports on its set-up with a zero byte, which may carry descriptors. If it fails,
//! before or after that, it writes the cause as text. Then it closes its end.

use std::{
    io::{self, IoSlice, IoSliceMut, Read},
    mem::MaybeUninit,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// Room for as many descriptors as the kernel lets one message carry.
const SPACE: usize = rustix::cmsg_space!(ScmRights(253));

pub(super) fn send(channel: &UnixStream, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("it names too many loopback ports"));
    }
    let zero = [IoSlice::new(&[0])];
    sendmsg(channel, &zero, &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// The next byte, if there is one, and the descriptors that came with it.
pub(super) fn receive(channel: &UnixStream) -> io::Result<(Option<u8>, Vec<OwnedFd>)> {
    let (mut space, mut byte) = ([MaybeUninit::uninit(); SPACE], [0]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let read = rustix::io::retry_on_intr(|| {
        let data = &mut [IoSliceMut::new(&mut byte)];
        recvmsg(channel, data, &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            descriptors.extend(received);
        }
    }
    Ok(((read.bytes == 1).then_some(byte[0]), descriptors))
}

/// Waits for the whole of the other process's report.
pub(super) fn outcome(mut channel: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let (first, descriptors) = receive(channel)?;
    let mut cause = Vec::from_iter(first.filter(|&byte| byte != 0));
    let read = channel.read_to_end(&mut cause);
    match first {
        _ if !cause.is_empty() => Err(io::Error::other(String::from_utf8_lossy(&cause))),
        Some(_) => read.map(|_| descriptors),
        None => Err(io::Error::other("the sandbox's process ended at once")),
    }
}
