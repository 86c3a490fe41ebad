//! The system calls that a run may not make, and those that the broker decides.

use std::{collections::BTreeMap, env, io};

use libc::*;
use rouse_linux::Notifications;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen,
    SeccompCmpOp::{self, Eq, MaskedEq, Ne},
    SeccompCondition, SeccompFilter, SeccompRule,
};

use super::{broker, landlock};
use crate::sandbox::launch::Plan;

// libc lacks these. They are the same on every architecture that seccompiler supports.
const SYS_SETXATTRAT: i64 = 463;
const F_SETOWN_EX: i32 = 15;
const FIOSETOWN: i32 = 0x8901;
const SIOCSPGRP: i32 = 0x8902;

/// On x86-64, this bit selects a second table of system calls, which the rules would miss.
const X32: u32 = 0x4000_0000;

/// Compares the low half of the argument with this index.
type Test = (u8, SeccompCmpOp, i32);

/// The calls that get one action. A call matches if it passes all the tests of one of its rules.
#[derive(Default)]
struct Calls(BTreeMap<i64, Vec<Vec<Test>>>);

impl Calls {
    fn always(&mut self, calls: &[i64]) {
        self.0.extend(calls.iter().map(|&call| (call, Vec::new())));
    }

    fn when(&mut self, call: i64, tests: &[Test]) {
        self.0.entry(call).or_default().push(tests.into());
    }

    fn compile(self, action: SeccompAction) -> Result<BpfProgram, BackendError> {
        let condition = |(index, operator, value): Test| {
            let value = value.cast_unsigned().into();
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, value)
        };
        let rule = |tests: Vec<Test>| {
            SeccompRule::new(Result::from_iter(tests.into_iter().map(condition))?)
        };
        let mut calls = BTreeMap::new();
        for (call, rules) in self.0 {
            calls.insert(call, Result::from_iter(rules.into_iter().map(rule))?);
        }
        let architecture = env::consts::ARCH.try_into()?;
        SeccompFilter::new(calls, SeccompAction::Allow, action, architecture)?.try_into()
    }
}

fn has(index: u8, bits: i32) -> Test {
    (index, MaskedEq(bits.cast_unsigned().into()), bits)
}

/// Tests a socket's type, without its flags.
fn of_type(kind: i32) -> Test {
    (1, MaskedEq(0xf), kind)
}

fn error(errno: i32) -> SeccompAction {
    SeccompAction::Errno(errno.cast_unsigned())
}

/// Returns the broker's descriptor if the plan needs a broker.
pub(super) fn install(plan: &Plan) -> io::Result<Option<Notifications>> {
    let (namespaces, version) = (plan.mechanism.namespaces, plan.mechanism.landlock);
    let is_brokered = broker::is_needed(plan);
    let mut refused = Calls::default();
    let mut missing = Calls::default();
    let mut families = Calls::default();
    let mut ignored = Calls::default();

    // A new user namespace could shed the mounts, and the kernel's keyrings hold the owner's keys.
    refused.when(SYS_unshare, &[has(0, CLONE_NEWUSER)]);
    refused.when(SYS_clone, &[has(0, CLONE_NEWUSER)]);
    refused.always(&[SYS_setns, SYS_add_key, SYS_keyctl, SYS_request_key]);
    refused.always(&[SYS_ptrace, SYS_bpf, SYS_perf_event_open, SYS_userfaultfd]);
    refused.always(&[SYS_syslog]);
    for types_at_terminal in [TIOCSTI, TIOCLINUX] {
        refused.when(SYS_ioctl, &[(1, Eq, types_at_terminal as _)]);
    }
    // These hide their arguments from a filter. Programs fall back to the older calls.
    missing.always(&[SYS_clone3, SYS_io_uring_setup]);

    let mut allowed = vec![AF_INET, AF_NETLINK];
    allowed.extend((!is_brokered).then_some(AF_INET6));
    allowed.extend((is_brokered || version >= landlock::SOCKETS).then_some(AF_UNIX));
    let others = Vec::from_iter(allowed.iter().map(|&family| (0, Ne, family)));
    families.when(SYS_socket, &others);
    refused.when(SYS_socket, &[(0, Eq, AF_NETLINK), (2, Ne, NETLINK_ROUTE)]);
    refused.when(SYS_socketpair, &[(0, Ne, AF_UNIX)]);
    if is_brokered || version < landlock::SOCKETS {
        // A datagram can be sent to any address, with no `connect`.
        for kind in [SOCK_DGRAM, SOCK_RAW] {
            refused.when(SYS_socket, &[(0, Ne, AF_NETLINK), of_type(kind)]);
            refused.when(SYS_socketpair, &[of_type(kind)]);
        }
    }
    if is_brokered {
        only_outgoing_streams(&mut refused);
        // The broker has to read the caller's memory.
        ignored.when(SYS_prctl, &[(0, Eq, PR_SET_DUMPABLE)]);
    }
    if !namespaces {
        beyond_landlock(version, &mut refused, &mut missing);
    }

    let filters = [
        (refused, error(EPERM)),
        (missing, error(ENOSYS)),
        (families, error(EAFNOSUPPORT)),
        (ignored, error(0)),
    ];
    let compiled = filters.map(|(calls, action)| calls.compile(action));
    for filter in compiled.into_iter().chain([Ok(without_x32())]) {
        let filter = filter.map_err(io::Error::other)?;
        seccompiler::apply_filter(&filter).map_err(io::Error::other)?;
    }
    is_brokered.then(|| notify(broker::calls(plan))).transpose()
}

/// Leaves `connect` as the only way for a socket to reach anything.
fn only_outgoing_streams(refused: &mut Calls) {
    refused.when(SYS_socket, &[(0, Eq, AF_INET), of_type(SOCK_SEQPACKET)]);
    refused.when(SYS_socket, &[(0, Eq, AF_INET), of_type(10)]);
    let not_tcp = [(0, Eq, AF_INET), (2, Ne, 0), (2, Ne, IPPROTO_TCP)];
    refused.when(SYS_socket, &not_tcp);
    for (call, flags) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
        refused.when(call, &[has(flags, MSG_FASTOPEN)]);
    }
    refused.always(&[SYS_listen]);
    // Listing the network interfaces binds a netlink address, which is shorter than an IP one.
    refused.when(SYS_bind, &[(2, Ne, size_of::<sockaddr_nl>() as _)]);
}

/// What namespaces would close, and this version of Landlock does not.
fn beyond_landlock(version: i32, refused: &mut Calls, missing: &mut Calls) {
    refused.always(&[
        SYS_shmget,
        SYS_shmat,
        SYS_shmctl,
        SYS_mq_open,
        SYS_mq_unlink,
    ]);
    refused.always(&[SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl]);
    refused.always(&[SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl]);
    refused.when(SYS_prlimit64, &[(0, Ne, 0)]);
    // An attribute can hold an access list, which would get around the broker's `chmod`.
    missing.always(&[SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_SETXATTRAT]);
    missing.always(&[SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr]);
    if version < landlock::SIGNALS {
        missing.always(&[SYS_pidfd_open, SYS_pidfd_send_signal]);
        // The owner of a descriptor gets signals from it.
        for (call, request) in [
            (SYS_fcntl, F_SETOWN),
            (SYS_fcntl, F_SETOWN_EX),
            (SYS_ioctl, FIOSETOWN),
            (SYS_ioctl, SIOCSPGRP),
        ] {
            refused.when(call, &[(1, Eq, request)]);
        }
    }
    if version < landlock::TRUNCATION {
        refused.always(&[SYS_truncate]);
        missing.always(&[SYS_openat2]);
        let mask = || MaskedEq((O_ACCMODE | O_TRUNC).cast_unsigned().into());
        for without_writing in [O_RDONLY | O_TRUNC, O_ACCMODE | O_TRUNC] {
            refused.when(SYS_openat, &[(2, mask(), without_writing)]);
            #[cfg(target_arch = "x86_64")]
            refused.when(SYS_open, &[(1, mask(), without_writing)]);
        }
    }
}

/// seccompiler cannot compare a call's number with a range.
fn without_x32() -> BpfProgram {
    let step = |code: u32, k, jf| seccompiler::sock_filter {
        code: code as _,
        jt: 0,
        jf,
        k,
    };
    vec![
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JGE | BPF_K, X32, 1),
        step(BPF_RET | BPF_K, error(ENOSYS).into(), 0),
        step(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0),
    ]
}

/// seccompiler has no action that notifies, so this puts one in the place of another.
fn notify(numbers: Vec<i64>) -> io::Result<Notifications> {
    let mut calls = Calls::default();
    calls.always(&numbers);
    let filter = calls.compile(SeccompAction::Trace(0));
    let steps = filter.map_err(io::Error::other)?.into_iter();
    Notifications::install(&Vec::from_iter(steps.map(|step| sock_filter {
        code: step.code,
        jt: step.jt,
        jf: step.jf,
        k: match step.k {
            SECCOMP_RET_TRACE => SECCOMP_RET_USER_NOTIF,
            other => other,
        },
    })))
}
