//! A Dovecot of one's own, on loopback.

use std::{
    fs,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use tempfile::TempDir;

use super::*;

/// Dovecot refuses to read mail as root.
const NOBODY: u32 = 65534;

pub(super) struct Dovecot {
    process: Process,
    program: PathBuf,
    pub(super) folder: TempDir,
    pub(super) certificates: TempDir,
    /// With STARTTLS, and with TLS from the start.
    pub(super) ports: [Port; 2],
    delivered: usize,
}

fn as_server(program: impl AsRef<Path>, folder: &TempDir) -> Command {
    let mut command = Command::new(program.as_ref());
    command.current_dir(folder);
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn give_to_server(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

impl Dovecot {
    /// Every user has the password [`SECRET`], which also serves as an access token.
    pub(super) async fn start() -> Option<Self> {
        let program = system_program("dovecot")?;
        if !Command::new(&program)
            .arg("--version")
            .output()
            .unwrap()
            .stdout
            .starts_with(b"2.3")
        {
            skip("the settings here are those of Dovecot 2.3");
            return None;
        }
        let (folder, certificates) = (TempDir::new().unwrap(), certificates());
        [folder.path(), certificates.path()]
            .into_iter()
            .for_each(give_to_server);
        let [user, group] = ["-un", "-gn"].map(|flag| {
            let name = as_server("id", &folder).arg(flag).output().unwrap().stdout;
            String::from_utf8(name).unwrap().trim().to_owned()
        });
        let ports = [Port::reserve(), Port::reserve()];
        let ([plain, secure], root, keys) = (
            ports.each_ref().map(|it| it.address().port()),
            folder.path().display(),
            certificates.path().display(),
        );
        let settings = format!(
            "base_dir = {root}/run
             state_dir = {root}/run
             log_path = {root}/log
             listen = 127.0.0.1
             protocols = imap
             default_internal_user = {user}
             default_internal_group = {group}
             default_login_user = {user}
             first_valid_uid = 1
             ssl_cert = <{keys}/own.pem
             ssl_key = <{keys}/own.key
             auth_mechanisms = plain xoauth2
             auth_failure_delay = 0
             mail_location = maildir:{root}/%u
             mail_fsync = never
             passdb {{\ndriver = static\nargs = password={SECRET}\n}}
             userdb {{\ndriver = static\nargs = uid={user} gid={group} home={root}\n}}
             namespace inbox {{\ninbox = yes\nmailbox Entwürfe {{\nauto = create\nspecial_use = \\Drafts\n}}\n}}
             service anvil {{\nchroot =\nunix_listener anvil-auth-penalty {{\nmode = 0\n}}\n}}
             service imap-login {{\nchroot =\ninet_listener imap {{\nport = {plain}\n}}\ninet_listener imaps {{\nport = {secure}\n}}\n}}\n"
        );
        fs::write(folder.path().join("dovecot.conf"), settings).unwrap();
        let process = Self::spawn(&program, &folder).await;
        let dovecot = Self {
            process,
            program,
            folder,
            certificates,
            ports,
            delivered: 0,
        };
        [ME, FRIEND]
            .into_iter()
            .for_each(|user| dovecot.make_mailbox(user));
        Some(dovecot)
    }

    async fn spawn(program: &Path, folder: &TempDir) -> Process {
        let log = folder.path().join("log");
        let _ = fs::remove_file(&log);
        let mut command = as_server(program, folder);
        command.args(["-F", "-c", "dovecot.conf"]).process_group(0);
        let process = Process::spawn(command);
        wait_until("Dovecot", async || {
            fs::read_to_string(&log).is_ok_and(|it| it.contains("starting up"))
        })
        .await;
        process
    }

    /// `name` is a user, or a user, a slash and a mailbox as Maildir names it.
    pub(super) fn make_mailbox(&self, name: &str) {
        for part in ["", "cur", "new", "tmp"] {
            let path = self.folder.path().join(name).join(part);
            fs::create_dir(&path).unwrap();
            give_to_server(&path);
        }
    }

    /// Returns the mail's file.
    pub(super) fn deliver(&mut self, mailbox: &str, mail: impl AsRef<[u8]>) -> PathBuf {
        self.delivered += 1;
        // Dovecot numbers new mail in the order of these names.
        let path = |part| {
            self.folder.path().join(format!(
                "{mailbox}/{part}/{}.test",
                1_700_000_000 + self.delivered
            ))
        };
        fs::write(path("tmp"), mail).unwrap();
        fs::set_permissions(path("tmp"), fs::Permissions::from_mode(0o644)).unwrap();
        give_to_server(&path("tmp"));
        fs::rename(path("tmp"), path("new")).unwrap();
        path("new")
    }

    /// The file name, which has the flags, and the text of each mail in a mailbox.
    pub(super) fn mail(&self, mailbox: &str) -> Vec<(String, String)> {
        let entries =
            ["new", "cur"].map(|part| fs::read_dir(self.folder.path().join(mailbox).join(part)));
        let read = |entry: fs::DirEntry| {
            Some((
                entry.file_name().into_string().ok()?,
                fs::read_to_string(entry.path()).ok()?,
            ))
        };
        entries
            .into_iter()
            .flatten()
            .flatten()
            .flatten()
            .filter_map(read)
            .collect()
    }

    /// Waits for at least `count` drafts, and gives all so far.
    pub(super) async fn drafts(&self, count: usize) -> Vec<(String, String)> {
        let mailbox = format!("{ME}/.Entw&APw-rfe");
        wait_for("drafts", async || {
            Some(self.mail(&mailbox)).filter(|all| all.len() >= count)
        })
        .await
    }

    /// The keys of a source for `user`.
    pub(super) fn keys(&self, user: &str) -> String {
        format!(
            "kind = 'imap'\nurl = 'imaps://{}'\nca = {:?}\nuser = '{user}'\npassword = '{SECRET}'
             senders = '@example.org'\nverified_by = 'mx.example.net'\n",
            self.ports[1].address(),
            self.certificates.path().join("ca.pem"),
        )
    }

    async fn kill(&self) {
        let master = fs::read_to_string(self.folder.path().join("run/master.pid")).unwrap();
        kill_process_group(
            Pid::from_raw(master.trim().parse().unwrap()).unwrap(),
            Signal::KILL,
        )
        .unwrap();
        self.process.finish().await;
        // The group's other processes may hold the ports for a moment longer.
        for port in &self.ports {
            wait_until("a free port", async || {
                std::net::TcpListener::bind(port.address()).is_ok()
            })
            .await;
        }
    }
}

impl Drop for Dovecot {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
            );
        }
    }
}

impl Peer for Dovecot {
    const BURST: usize = 150;
    const SERIAL: &str = "subject";

    async fn add(&mut self, serials: Range<usize>) {
        for serial in serials {
            self.deliver(ME, mail(&format!("Subject: {serial}"), "Hello"));
        }
    }

    async fn crash(&mut self) {
        self.kill().await;
        self.process = Self::spawn(&self.program, &self.folder).await;
    }
}
