//! Confines a run's programs to what its owner has approved.
//!
//! A [`Policy`] says what an agent may reach. A [`Sandbox`] applies that to one attempt: it works
//! out the run's real files (`layout`), serves its network (`proxy`), and turns each of its commands
//! into a [`Launch`] for this machine's [`Mechanism`] (`linux` or `seatbelt`).

mod files;
mod installation;
mod launch;
mod layout;
#[cfg(target_os = "linux")]
mod linux;
mod policy;
mod probe;
mod protection;
mod proxy;
#[cfg(any(test, not(target_os = "linux")))]
mod seatbelt;
mod settings;
mod sign_in;
mod system;
mod written;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{OsStr, OsString},
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use parking_lot::Mutex;

use self::{
    files::Access,
    launch::Plan,
    layout::{Layout, make_folders},
    proxy::{Permits, Proxy},
    sign_in::Loan,
    written::Written,
};
pub(crate) use self::{
    launch::{Launch, Mechanism, Supervisor},
    layout::RunPaths,
    policy::Policy,
    probe::mechanism,
    proxy::{HostRule, ModelApi, OPENAI_URL},
    settings::{SandboxKey, SandboxSettings},
    sign_in::{Refresh, SignIn},
    system::own_program,
};
pub use self::{
    policy::{OwnersCommand, Protected},
    probe::{SandboxHealth, enter_sandbox, sandbox_health},
};
use crate::cost::Meter;

/// The name of `TMPDIR` in a run's folder.
pub(crate) const TEMPORARY: &str = "tmp";

/// These name the owner's folders and sockets, which are closed.
const UNSET: [&str; 8] = [
    "DBUS_SESSION_BUS_ADDRESS",
    "HOME",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_STATE_HOME",
];

/// These name certificates that the run's programs are to trust.
const CERTIFICATES: [&str; 3] = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_DIR", "SSL_CERT_FILE"];

/// The sandbox of one attempt. Dropping it closes the run's network.
pub(crate) struct Sandbox {
    mechanism: Mechanism,
    policy: Policy,
    protected: Protected,
    paths: RunPaths,
    proxy: Proxy,
    loan: Mutex<Option<Loan>>,
}

/// Which of a run's programs is to start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Agent,
    /// A command of Rouse's. It writes the agent's folder, and gets no sign-in.
    Helper,
    /// A helper that runs as the owner instead, if no run can have written in the folder.
    Prepare,
    /// The CLI, with no event, while it renews its sign-in. It runs as the owner.
    Renewal,
    /// A command that the owner runs as the agent, on their terminal.
    Trial,
}

/// What a run of `command` may read outside the system as its own program. This does blocking I/O.
pub(crate) fn installation(
    command: &Command,
    base_dir: &Path,
    protected: &Protected,
) -> io::Result<BTreeSet<PathBuf>> {
    let path = command.get_envs().find(|(name, _)| *name == "PATH");
    let path = path.and_then(|(_, value)| value).unwrap_or_default();
    let cwd = command.get_current_dir().unwrap_or(base_dir);
    let mut paths = Layout::new(protected, base_dir, path)?.add_command(command, cwd);
    paths.retain(|path| !system::contains(path));
    let is_inner = |path: &&PathBuf| paths.iter().any(|it| it != *path && path.starts_with(it));
    Ok(paths.iter().filter(|it| !is_inner(it)).cloned().collect())
}

impl Sandbox {
    pub(crate) async fn open(
        mechanism: Mechanism,
        mut policy: Policy,
        protected: Protected,
        paths: RunPaths,
        meter: Arc<Meter>,
    ) -> io::Result<Self> {
        let permits = Permits {
            hosts: policy.hosts.clone(),
            apis: std::mem::take(&mut policy.apis),
            env: &policy.env,
            model: policy.model.clone(),
            console_port: protected.console_port,
        };
        Ok(Self {
            proxy: Proxy::start(permits, meter).await?,
            loan: Mutex::default(),
            mechanism,
            policy,
            protected,
            paths,
        })
    }

    /// A variable that the proxy sets, such as the address of a model.
    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        self.proxy.variables().remove(name)
    }

    /// The owner's file from which the run's CLI is signed in.
    pub(crate) fn sign_in(&self) -> Option<&Path> {
        Some(&self.policy.sign_in.as_ref()?.file)
    }

    /// Whether a program in this role is confined. This does blocking I/O.
    pub(crate) fn confines(&self, role: Role) -> io::Result<bool> {
        match role {
            Role::Prepare => self.is_folder_written(),
            Role::Renewal => Ok(false),
            Role::Agent | Role::Helper | Role::Trial => Ok(true),
        }
    }

    pub(crate) fn refused(&self) -> Vec<String> {
        self.proxy.refused()
    }

    /// Whether a run may have written in the agent's folder, or will. This does blocking I/O.
    fn is_folder_written(&self) -> io::Result<bool> {
        if self.policy.workdir.is_none() {
            // The home is made just before a run's first confined program starts.
            return self.paths.home.try_exists();
        }
        let written = Written::read(&self.protected.data_dir)?;
        Ok(self.policy.writes_its_folder || written.overlaps(&self.paths.work.canonicalize()?))
    }

    /// The confined form of `command`. It gets the installation of `installed`, or else its own.
    /// This does blocking I/O.
    pub(crate) fn confine(
        &self,
        command: &Command,
        installed: Option<&Command>,
        role: Role,
    ) -> io::Result<Launch> {
        let (policy, paths) = (&self.policy, &self.paths);
        let mut env = self.environment(command);
        let path = env.get(OsStr::new("PATH")).cloned().unwrap_or_default();
        let mut layout = Layout::new(&self.protected, &paths.base_dir, &path)?;
        let is_helper = matches!(role, Role::Helper | Role::Prepare);
        let folder_access = match policy.writes_its_folder || is_helper {
            true => Access::Write,
            false => Access::Read,
        };
        let reads = policy.read.iter().map(|path| (path, Access::Read));
        let writes = policy.write.iter().map(|path| (path, Access::Write));
        let workdir = policy.workdir.iter().map(|path| (path, folder_access));
        for (path, access) in reads.chain(workdir).chain(writes) {
            layout.name(&path.resolve(&paths.base_dir), access)?;
        }
        let folder = command.get_current_dir().unwrap_or(&paths.work);
        layout.add_command(installed.unwrap_or(command), folder);
        if policy.starts_rouse {
            layout.give(&own_program()?, Access::Read)?;
        }
        env.insert("PATH".into(), layout.open_path());
        let certificates = CERTIFICATES.iter().filter_map(|it| env.get(OsStr::new(it)));
        for path in certificates.map(Path::new).filter(|it| it.is_absolute()) {
            let _ = layout.give(path, Access::Read);
        }
        protection::apply(&self.protected, &paths.base_dir, &mut layout.files)?;

        let [temporary, staging] = [TEMPORARY, "root"].map(|name| paths.run.join(name));
        for own in [&paths.home, &temporary, &staging] {
            fs::create_dir_all(own)?;
        }
        if policy.workdir.is_none() {
            layout.give(&paths.work, folder_access)?;
        }
        if layout.files.access(&paths.work.canonicalize()?) < folder_access {
            return Err(io::Error::other(
                "its `workdir` is Rouse's data folder, or holds what a program needs that Rouse \
                 runs as you; give one of them another folder",
            ));
        }
        let folder = layout.give(folder, Access::Read)?;
        // An attachment, say, may have been removed since its event.
        for path in paths.given.iter().filter(|path| path.exists()) {
            layout.give(path, Access::Read)?;
        }
        for (name, own) in [("HOME", &paths.home), ("TMPDIR", &temporary)] {
            layout.give(own, Access::Write)?;
            env.entry(name.into()).or_insert(own.into());
        }
        let sign_in = match policy.sign_in.as_ref().filter(|_| !is_helper) {
            Some(sign_in) => self.lend(sign_in, &mut layout, &mut env)?,
            None => None,
        };
        layout.link_into(&paths.home);
        let mut files = layout.files;
        files.fix_in_place();

        Ok(Launch::confined(Plan {
            mechanism: self.mechanism,
            program: command.get_program().into(),
            args: command.get_args().map(OsStr::to_owned).collect(),
            env: env.into_iter().collect(),
            folder,
            files,
            ports: self.proxy.ports(),
            sign_in,
            staging: staging.canonicalize()?,
            has_terminal: role == Role::Trial,
        }))
    }

    /// Connects the ports inside a program's sandbox to those outside.
    pub(crate) fn attach(&self, supervisor: &mut Supervisor) -> io::Result<()> {
        (supervisor.listeners.drain(..)).try_for_each(|inside| self.proxy.forward(inside))
    }

    fn environment(&self, command: &Command) -> BTreeMap<OsString, OsString> {
        let is_kept = |name: &&OsStr| !UNSET.iter().chain(&self.policy.unset).any(|it| it == name);
        let given = command.get_envs().filter(|(name, _)| is_kept(name));
        let given = given.filter_map(|(name, value)| Some((name.into(), value?.into())));
        let owned = |(name, value): (String, String)| (name.into(), value.into());
        let mut env = BTreeMap::from_iter(self.policy.env.clone().into_iter().map(owned));
        env.extend(given);
        env.extend(self.proxy.variables().into_iter().map(owned));
        env
    }

    /// Returns the owner's file and the place where the run finds it, if the run may write there.
    fn lend(
        &self,
        sign_in: &SignIn,
        layout: &mut Layout<'_>,
        env: &mut BTreeMap<OsString, OsString>,
    ) -> io::Result<Option<(PathBuf, PathBuf)>> {
        let folder = match sign_in.refresh {
            Refresh::Shared(variable) => {
                let name = rouse_ids::short_hash(sign_in.file.as_os_str().as_encoded_bytes());
                let shared = self.protected.data_dir.join("sign-ins").join(name);
                fs::create_dir_all(&shared)?;
                // The CLI puts a second lock beside its folder.
                let shared = layout.give(&shared, Access::Write)?;
                let folder = make_folders(&shared, sign_in.folder.as_ref())?;
                env.insert(variable.into(), folder.clone().into());
                folder
            }
            _ => make_folders(&self.paths.home.canonicalize()?, sign_in.folder.as_ref())?,
        };
        if sign_in.refresh == Refresh::Outside {
            let place = folder.join(sign_in.file.file_name().unwrap_or_default());
            // A case's home already has the link.
            let _ = fs::remove_file(&place);
            symlink(layout.give(&sign_in.file, Access::Read)?, place)?;
            return Ok(None);
        }
        let loan = Loan::new(&sign_in.file, &folder, self.mechanism)?;
        let places = (loan.real.clone(), loan.place.clone());
        *self.loan.lock() = Some(loan);
        Ok(Some(places))
    }
}
