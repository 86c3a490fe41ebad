//! Finds this machine's mechanism by trying it: a program inside must fail to get out.

use std::{
    env, fmt,
    fs::{self, File},
    io::{self, Read},
    net::{Ipv4Addr, TcpListener, TcpStream},
    process::{self, Stdio},
    sync::OnceLock,
};

use super::{
    files::{Access, Files},
    launch::{COMMAND, Launch, Mechanism, Plan},
    system,
};

/// Lowers the version of Landlock that Rouse uses, to try what an older kernel would do.
const LANDLOCK_LIMIT: &str = "ROUSE_LANDLOCK_ABI";

/// The first version lets no file move between folders.
const OLDEST_LANDLOCK: i32 = 2;

const CURE: &str = match cfg!(target_os = "linux") {
    true => {
        "Allow user namespaces, or use Linux 5.19 or later with Landlock switched on. To run an \
         agent as you instead, set its `sandbox = false`"
    }
    false => "To run an agent as you instead, set its `sandbox = false`",
};

/// Set in a program that has called [`enter_sandbox`], and so can set up a sandbox.
static CAN_CONFINE: OnceLock<()> = OnceLock::new();

static MECHANISM: OnceLock<Mechanism> = OnceLock::new();

/// Call this first in `main`, before any thread starts. If Rouse has started this process as part
/// of a sandbox, it does that work and never returns.
pub fn enter_sandbox() {
    let mut args = env::args_os().skip(1);
    if args.next().is_none_or(|first| first != COMMAND) {
        CAN_CONFINE.get_or_init(|| ());
        return;
    }
    let args = Vec::from_iter(args.flat_map(|arg| arg.into_string()));
    #[cfg(target_os = "linux")]
    if args.is_empty() {
        super::linux::supervise();
    }
    let fault = check_from_inside(&args);
    eprint!("{}", fault.unwrap_or_default());
    process::exit(fault.is_some().into());
}

/// The mechanism that holds here, or why none does and what would cure that.
pub(crate) fn mechanism() -> Result<Mechanism, String> {
    if let Some(known) = MECHANISM.get() {
        return Ok(*known);
    }
    CAN_CONFINE.get().ok_or("this program has no sandbox")?;
    let limit = env::var(LANDLOCK_LIMIT).ok().and_then(|it| it.parse().ok());
    #[cfg(target_os = "linux")]
    let landlock = super::linux::landlock_version().min(limit.unwrap_or(i32::MAX));
    #[cfg(not(target_os = "linux"))]
    let landlock = limit.map_or(0, |_: i32| 0);

    let mut causes = Vec::new();
    for namespaces in [true, false] {
        let candidate = Mechanism {
            namespaces,
            landlock,
        };
        let tried = match (cfg!(target_os = "linux"), namespaces) {
            (false, true) => continue,
            (true, false) if landlock < OLDEST_LANDLOCK => Err(io::Error::other("too old, or off")),
            _ => try_out(candidate),
        };
        match tried {
            Ok(()) => return Ok(*MECHANISM.get_or_init(|| candidate)),
            Err(error) => causes.push(format!("{candidate}: {error}")),
        }
    }
    let causes = causes.join("; ");
    Err(format!("no sandbox works here ({causes}). {CURE}"))
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespaces {
            true => f.write_str("namespaces"),
            false if cfg!(target_os = "linux") => write!(f, "Landlock {}", self.landlock),
            false => f.write_str("Seatbelt"),
        }
    }
}

/// The sandbox that holds on this machine.
pub struct SandboxHealth {
    /// Such as `namespaces`.
    pub mechanism: String,
    /// What a run cannot do here, although its terms would let it.
    pub drawback: Option<&'static str>,
}

/// Tries the sandbox, unless it has already held. The error has the cause and the cure.
pub fn sandbox_health() -> Result<SandboxHealth, String> {
    let mechanism = mechanism()?;
    Ok(SandboxHealth {
        mechanism: mechanism.to_string(),
        drawback: (cfg!(target_os = "linux") && !mechanism.namespaces).then_some(
            "The kernel gives Rouse no namespaces, so a run has no /tmp but $TMPDIR, cannot listen \
             on a port, and cannot add or remove files in a folder that holds Rouse's own",
        ),
    })
}

fn try_out(mechanism: Mechanism) -> io::Result<()> {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path().canonicalize()?;
    let (work, staging) = (folder.join("work"), folder.join("root"));
    fs::create_dir(&work).and_then(|()| fs::create_dir(&staging))?;
    for name in ["outside", "work/hidden", "work/own"] {
        File::create(folder.join(name))?;
    }
    let program = system::own_program()?;
    let mut files = Files::default();
    system::add_to(&mut files);
    files.grant(&program, Access::Read)?;
    files.grant(&work, Access::Write)?;
    files.protect(&work.join("hidden"), Access::Hidden)?;

    let listen = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (open, closed) = (listen()?, listen()?);
    let (open_port, closed_port) = (open.local_addr()?.port(), closed.local_addr()?.port());
    let numbers = [open_port.into(), closed_port.into(), process::id()];
    let args = [COMMAND.into()].into_iter();
    let mut launch = Launch::confined(Plan {
        mechanism,
        program: program.into(),
        args: (args.chain(numbers.map(|it| it.to_string().into()))).collect(),
        env: Vec::new(),
        folder: work,
        files,
        ports: vec![open_port],
        sign_in: None,
        staging,
        has_terminal: false,
    });
    launch.command.stdin(Stdio::null()).stdout(Stdio::null());
    let ((mut said, stderr), mut child) = (io::pipe()?, None);
    let started = launch.start(stderr.into(), |mut command| {
        command.spawn().map(|spawned| child = Some(spawned))
    });
    let status = child.map(|mut child| child.wait()).transpose()?;
    drop(started?);
    let mut fault = String::new();
    said.read_to_string(&mut fault)?;
    match status.filter(|status| !status.success()) {
        Some(status) => Err(io::Error::other(format!("{fault} ({status})"))),
        None => Ok(()),
    }
}

/// The first thing that is wrong with the sandbox around this process.
fn check_from_inside(args: &[String]) -> Option<&'static str> {
    let [open, closed, rouse] = args else {
        return Some("only Rouse itself runs this command");
    };
    let reaches = |port| TcpStream::connect(format!("127.0.0.1:{port}")).is_ok();
    // In a new namespace Rouse's id, such as 2 in a container, may be this process's own.
    let environment = fs::read(format!("/proc/{rouse}/environ"));
    let sees_rouse = environment.is_ok() && *rouse != process::id().to_string();
    let faults = [
        (fs::read("../outside").is_ok(), "a file outside is open"),
        (fs::read("hidden").is_ok(), "a hidden file is open"),
        (sees_rouse, "another process is open"),
        (reaches(closed), "a port outside is open"),
        (fs::write("own", "").is_err(), "its own folder is closed"),
        (!reaches(open), "its proxy is out of reach"),
    ];
    let mut faults = faults.into_iter();
    faults.find_map(|(is_so, fault)| is_so.then_some(fault))
}
