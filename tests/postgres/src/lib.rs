//! A PostgreSQL server of one's own: made by `initdb` in a temporary folder, on loopback, and gone
//! when its process is.

mod pooler;

use std::io::{self, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::{env, fs, thread};

pub use pooler::Pooler;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
const MISSING: &str = "PostgreSQL's `initdb` is not installed";

/// Its input closes when this process ends, however it ends.
const CLEAN_UP: &str = r#"read -r _; "$0" stop -D "$1/data" -m immediate; rm -rf "$1""#;

pub struct Server {
    programs: PathBuf,
    folder: PathBuf,
    port: u16,
    password: String,
    janitor: Child,
}

/// The server that a process's tests share. Without PostgreSQL, the test is reported as skipped; or
/// it fails, if `ROUSE_NO_SKIP` is set.
pub fn shared() -> Option<&'static Server> {
    static SERVER: OnceLock<Server> = OnceLock::new();
    // Tests kill their clients but never this server, so syncing would show nothing.
    let start = || Server::start(&env::temp_dir(), "fsync = off\nmax_connections = 400");
    is_installed().then(|| SERVER.get_or_init(|| start().expect("PostgreSQL does not start")))
}

/// If not, the running test is reported as for [`shared`].
pub fn is_installed() -> bool {
    if programs().is_some() {
        return true;
    }
    assert!(
        env::var_os("ROUSE_NO_SKIP").is_none(),
        "would be skipped: {MISSING}"
    );
    let test = thread::current();
    // The test runner would swallow `eprintln!`.
    let _ = writeln!(
        io::stderr(),
        "SKIPPED {}: {MISSING}",
        test.name().unwrap_or("a test")
    );
    false
}

/// On the `PATH`, or else where Debian keeps its newest.
fn programs() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let mut packaged = Vec::from_iter(versions.flatten().map(|it| it.path().join("bin")));
    packaged.sort();
    let mut folders = env::split_paths(&path).chain(packaged.into_iter().rev());
    folders.find(|folder| {
        ["initdb", "pg_ctl", "psql"]
            .iter()
            .all(|it| folder.join(it).is_file())
    })
}

impl Server {
    /// Makes one in a new folder inside `parent`. `settings` are lines for `postgresql.conf`.
    pub fn start(parent: &Path, settings: &str) -> io::Result<Self> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        Self::start_reserved(port, parent, settings)
    }

    /// The same on a port that the caller has reserved, so that nobody takes it during a restart.
    pub fn start_reserved(port: u16, parent: &Path, settings: &str) -> io::Result<Self> {
        let programs = programs().ok_or_else(|| io::Error::other(MISSING))?;
        Self::empty(new_folder(parent)?, programs, port)?.initialize(settings)
    }

    /// Makes one on `port`, from the PostgreSQL that is installed in `prefix`, or else from the
    /// system's. It is for tests that may crash it, but not its machine.
    pub fn start_on(port: u16, prefix: Option<&Path>) -> io::Result<Self> {
        let folder = new_folder(&env::temp_dir())?;
        let programs = match prefix {
            None => programs().ok_or_else(|| io::Error::other(MISSING))?,
            // The server's user may be unable to reach the original.
            Some(prefix) => {
                let parts = ["bin", "lib", "share"].map(|part| prefix.join(part));
                run(Command::new("cp").arg("-RP").args(parts).arg(&folder))?;
                folder.join("bin")
            }
        };
        Self::empty(folder, programs, port)?.initialize("fsync = off")
    }

    /// Starts a standby on `port`, which follows this server until it is [promoted](Self::promote).
    pub fn standby(&self, port: u16) -> io::Result<Self> {
        let folder = new_folder(&env::temp_dir())?;
        let mut standby = Self::empty(folder, self.programs.clone(), port)?;
        standby.password.clone_from(&self.password);
        run(standby.program("pg_basebackup").args([
            "--pgdata=data",
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
            "--dbname",
            &self.url(),
        ]))?;
        standby.configure(&format!("port = {port}"))?;
        standby.resume().map(|()| standby)
    }

    pub fn promote(&self) -> io::Result<()> {
        self.control(&["promote"])
    }

    fn empty(folder: PathBuf, programs: PathBuf, port: u16) -> io::Result<Self> {
        let janitor = janitor(CLEAN_UP, &programs.join("pg_ctl"), &folder)?;
        Ok(Self {
            password: random_word(),
            programs,
            folder,
            port,
            janitor,
        })
    }

    fn initialize(self, settings: &str) -> io::Result<Self> {
        self.write("password", &self.password)?;
        run(self.program("initdb").args([
            "--pgdata=data",
            "--username=rouse",
            "--pwfile=password",
            // Hashing it as SCRAM does takes long in a debug build.
            "--auth=password",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        ]))?;
        self.configure(&format!(
            "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = ''\n{settings}",
            self.port
        ))?;
        self.resume().map(|()| self)
    }

    /// The URL of a new, empty schema.
    pub fn new_store(&self) -> String {
        let schema = random_word();
        let created = self.sql(&self.url(), &format!("CREATE SCHEMA {schema}"));
        created.expect("PostgreSQL makes no schema");
        format!("{}?options=-csearch_path%3D{schema}", self.url())
    }

    pub fn url(&self) -> String {
        format!(
            "postgres://rouse:{}@127.0.0.1:{}/postgres",
            self.password, self.port
        )
    }

    /// Runs statements with `psql`, and gives their bare output.
    pub fn sql(&self, url: &str, sql: &str) -> io::Result<String> {
        let options = [
            "--no-psqlrc",
            "--no-align",
            "--tuples-only",
            "--command",
            sql,
            url,
        ];
        run(self.program("psql").args(options))
    }

    /// Adds lines to `postgresql.conf`, for the next start.
    pub fn configure(&self, settings: &str) -> io::Result<()> {
        let path = self.folder.join("data/postgresql.conf");
        writeln!(fs::File::options().append(true).open(path)?, "{settings}")
    }

    /// Writes a private file for the server. Its own files are in `data`.
    pub fn write(&self, name: &str, contents: &str) -> io::Result<()> {
        let path = self.folder.join(name);
        fs::write(&path, contents)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        give_to_server(&path)
    }

    /// Ends it with no checkpoint, so that it has to recover.
    pub fn crash(&self) -> io::Result<()> {
        self.control(&["stop", "--mode=immediate"])
    }

    /// Starts it unless it runs, and waits until it takes connections.
    pub fn resume(&self) -> io::Result<()> {
        (self.control(&["status"])).or_else(|_| self.control(&["start", "--log=log"]))
    }

    fn control(&self, arguments: &[&str]) -> io::Result<()> {
        let done = run(self
            .program("pg_ctl")
            .args(["--pgdata=data", "--wait"])
            .args(arguments));
        done.map(drop).map_err(|error| {
            let log = fs::read_to_string(self.folder.join("log")).unwrap_or_default();
            let last = Vec::from_iter(log.lines().rev().take(5));
            io::Error::other(format!("{error}\nits log ends, last line first: {last:#?}"))
        })
    }

    fn program(&self, name: &str) -> Command {
        as_server(self.programs.join(name), &self.folder)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.janitor.wait();
    }
}

fn new_folder(parent: &Path) -> io::Result<PathBuf> {
    let folder = tempfile::TempDir::with_prefix_in("rouse-postgres-", parent)?.keep();
    give_to_server(&folder).map(|()| folder)
}

/// Runs a shell script whose `$0` is `program`, and whose `$1` is `folder`.
fn janitor(script: &str, program: &Path, folder: &Path) -> io::Result<Child> {
    as_server("sh", folder)
        .args(["-c", script])
        .args([program, folder])
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn give_to_server(path: &Path) -> io::Result<()> {
    match is_root() {
        true => chown(path, Some(NOBODY), Some(NOBODY)),
        false => Ok(()),
    }
}

fn as_server(program: impl AsRef<std::ffi::OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder).env_clear().env("LC_ALL", "C");
    command.envs(env::var_os("PATH").map(|path| ("PATH", path)));
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn run(command: &mut Command) -> io::Result<String> {
    let output = command.output()?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned()),
        false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr))),
    }
}

fn random_word() -> String {
    std::iter::repeat_with(fastrand::lowercase)
        .take(16)
        .collect()
}
