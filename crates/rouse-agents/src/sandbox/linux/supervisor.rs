//! The process that sets up the sandbox, starts the program in it, and ends all that is left.

use std::{
    convert::Infallible,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, Shutdown, TcpListener},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{self, Command},
    sync::Arc,
    thread,
};

use nix::{
    sched::{CloneFlags, unshare},
    sys::{
        signal::{SigSet, Signal, kill, killpg},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{Pid, dup2_stdin, dup2_stdout, setsid},
};
use rustix::{
    process::{getegid, geteuid, getpid, set_child_subreaper},
    thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs},
};

use super::{broker, channel, descendants, filters, landlock, mounts};
use crate::sandbox::{files::at, launch::Plan};

/// The supervisor sends itself this when Rouse closes the channel, or dies.
const END: Signal = Signal::SIGHUP;

/// Exits as the program does. If a signal ends the program, the code is 128 more than its number.
pub(in crate::sandbox) fn supervise() -> ! {
    process::exit(run().unwrap_or_else(|error| {
        let _ = write!(io::stderr(), "{error}");
        1
    }))
}

fn run() -> io::Result<i32> {
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, END]);
    signals.thread_block()?;
    let rouse = UnixStream::from(io::stderr().as_fd().try_clone_to_owned()?);
    let stderr = channel::receive(&rouse)?.1.pop();
    let stderr = stderr.ok_or(io::ErrorKind::UnexpectedEof)?;
    let mut line = String::new();
    BufReader::new(&rouse).read_line(&mut line)?;
    let plan: Arc<Plan> = serde_json::from_str(&line)?;

    let mut listeners = Vec::new();
    if plan.mechanism.namespaces {
        enter_namespaces().map_err(at("new namespaces"))?;
        // Only a child joins the new process namespace. When it exits, the kernel ends the rest.
        if let Some(first) = rouse_linux::fork()? {
            drop(stderr);
            release_pipes()?;
            return Ok(exit_code(waitpid(Pid::from_raw(first), None)?));
        }
        mounts::build_root(&plan)?;
        rouse_linux::start_loopback()?;
        for &port in &plan.ports {
            listeners.push(TcpListener::bind((Ipv4Addr::LOCALHOST, port))?);
        }
    } else {
        set_child_subreaper(Some(getpid()))?;
    }
    channel::send(&rouse, &Vec::from_iter(listeners.iter().map(AsFd::as_fd)))?;
    drop(listeners);

    let (program, notifications) = start(&plan, stderr)?;
    release_pipes()?;
    if let Some(notifications) = notifications {
        let plan = Arc::clone(&plan);
        thread::spawn(move || broker::serve(&notifications.into(), &plan));
    }
    if plan.mechanism.namespaces {
        let plan = Arc::clone(&plan);
        thread::spawn(move || {
            let _ = mounts::keep_protected(&plan);
            kill(Pid::this(), END)
        });
    }
    rouse.shutdown(Shutdown::Write)?;
    thread::spawn(move || {
        let _ = (&rouse).read(&mut [0]);
        kill(Pid::this(), END)
    });

    let code = wait_for(program, &signals);
    if !plan.mechanism.namespaces {
        descendants::end_all();
    }
    code
}

fn enter_namespaces() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(
        CloneFlags::CLONE_NEWUSER
            | CloneFlags::CLONE_NEWNS
            | CloneFlags::CLONE_NEWPID
            | CloneFlags::CLONE_NEWNET
            | CloneFlags::CLONE_NEWIPC,
    )?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// Otherwise Rouse would not see the program close its output.
fn release_pipes() -> io::Result<()> {
    let null = File::open("/dev/null")?;
    Ok(dup2_stdin(&null).and_then(|()| dup2_stdout(&null))?)
}

/// Returns the program's id once it runs, and the broker's descriptor if it needs one.
fn start(plan: &Plan, stderr: OwnedFd) -> io::Result<(Pid, Option<OwnedFd>)> {
    let (ours, mut theirs) = UnixStream::pair()?;
    let Some(program) = rouse_linux::fork()? else {
        let Err(error) = become_program(plan, stderr, &theirs);
        let _ = write!(theirs, "{error}");
        process::exit(1);
    };
    drop(theirs);
    Ok((Pid::from_raw(program), channel::outcome(&ours)?.pop()))
}

fn become_program(plan: &Plan, stderr: OwnedFd, supervisor: &UnixStream) -> io::Result<Infallible> {
    if !plan.has_terminal {
        setsid()?;
    }
    // Without capabilities, root is bound by the sandbox like anyone else.
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    set_no_new_privs(true)?;
    landlock::restrict(plan).map_err(at("Landlock"))?;
    set_capabilities(None, none)?;
    rouse_linux::close_descriptors_on_exec()?;
    let notifications = filters::install(plan).map_err(at("seccomp"))?;
    let descriptors = Vec::from_iter(notifications.as_ref().map(AsFd::as_fd));
    channel::send(supervisor, &descriptors)?;
    SigSet::empty().thread_set_mask()?;
    let mut command = Command::new(&plan.program);
    command.args(&plan.args).envs(plan.env.iter().cloned());
    Err(command.current_dir(&plan.folder).stderr(stderr).exec())
}

/// Collects the orphans, too.
fn wait_for(program: Pid, signals: &SigSet) -> io::Result<i32> {
    loop {
        match signals.wait()? {
            Signal::SIGCHLD => {
                let ended = || waitpid(None, Some(WaitPidFlag::WNOHANG)).ok();
                while let Some(status) = ended().filter(|status| status.pid().is_some()) {
                    if status.pid() == Some(program) {
                        return Ok(exit_code(status));
                    }
                }
            }
            Signal::SIGTERM => {
                let _ = killpg(program, Signal::SIGTERM);
            }
            // A terminal sends this to the program too.
            Signal::SIGINT => {}
            _ => return Ok(128 + Signal::SIGKILL as i32),
        }
    }
}

fn exit_code(status: WaitStatus) -> i32 {
    match status {
        WaitStatus::Exited(_, code) => code,
        WaitStatus::Signaled(_, signal, _) => 128 + signal as i32,
        _ => 1,
    }
}
