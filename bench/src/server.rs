//! The servers being compared, each in its own process.

use std::{
    env, fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::Context;
use rustix::process::Signal;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{Options, client::TOKEN, event};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Contender {
    Rouse,
    Relay,
    Sdk,
}

pub(crate) struct Server {
    pub(crate) contender: Contender,
    pub(crate) address: SocketAddr,
    /// Other replicas on the same store, which share the load.
    pub(crate) replicas: Vec<SocketAddr>,
    /// The time from spawning the process until it served requests.
    pub(crate) start_up: Duration,
    child: Child,
}

/// A configuration and its store, which may outlast one process.
pub(crate) struct Site {
    rouse: PathBuf,
    folder: TempDir,
    /// Environment variables for its servers.
    pub(crate) env: Vec<(&'static str, String)>,
}

impl Site {
    /// Keeps the defaults for durability and delivery, and raises the quotas that the load would exceed.
    pub(crate) fn new(options: &Options, more: &str) -> anyhow::Result<Self> {
        Self::with_source(options, "kind = 'publish'", "", more)
    }

    /// `source` has the keys of the event type's source, and `payload` its fields, if it has any.
    pub(crate) fn with_source(
        options: &Options,
        source: &str,
        payload: &str,
        more: &str,
    ) -> anyhow::Result<Self> {
        let folder = TempDir::with_prefix_in("bench-", options.folder()?)?;
        let name = event::NAME;
        let payload = match payload {
            "" => String::new(),
            fields => format!(", payload = {{ {fields} }}"),
        };
        let config = format!(
            r#"
            listen   = "127.0.0.1:0"
            console  = "127.0.0.1:0"
            data_dir = "data"
            egress   = {{ allow_loopback = true }}
            limits   = {{ subscriptions = 2000000, streams = 100000, connections = 100000, log_size = "20GiB", publish_rate = "100000000/m", publish_volume = "100GiB/m" }}
            tokens.bench = {{ secret = "{TOKEN}", publish = "*", subscribe = "*" }}
            sources.order = {{ {source} }}
            events."{name}" = {{ source = "order", description = "An order was paid.", filters = ["shop"]{payload} }}
            {more}
            "#
        );
        fs::write(folder.path().join("rouse.toml"), config)?;
        let rouse = binary(options.rouse.as_deref())?;
        let env = Vec::new();
        Ok(Self { rouse, folder, env })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Adds lines to the configuration.
    pub(crate) fn configure(&self, more: &str) -> anyhow::Result<()> {
        let path = self.path().join("rouse.toml");
        Ok(fs::write(&path, fs::read_to_string(&path)? + more)?)
    }

    /// Runs a command, and gives what it printed.
    pub(crate) async fn run(&self, args: &[&str]) -> anyhow::Result<String> {
        let mut command = Command::new(&self.rouse);
        let done = command.args(args).current_dir(self.path()).output().await?;
        anyhow::ensure!(done.status.success(), "{args:?} failed: {done:?}");
        Ok(String::from_utf8(done.stdout)?)
    }

    pub(crate) async fn up(&self) -> anyhow::Result<Server> {
        self.start(Contender::Rouse, "").await
    }

    /// `receiver` is the origin that webhooks will go to.
    pub(crate) async fn start(
        &self,
        contender: Contender,
        receiver: &str,
    ) -> anyhow::Result<Server> {
        let mut command;
        match contender {
            Contender::Rouse => command = up(&self.rouse, self.path()),
            Contender::Relay => {
                command = Command::new(env::current_exe()?);
                command.arg("relay");
            }
            Contender::Sdk => {
                let peers = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("tests/peers");
                command = Command::new(peers.join("node_modules/node/bin/node"));
                command.arg(peers.join("bench-server.js")).arg(receiver);
            }
        }
        command.envs(self.env.iter().cloned());
        Server::spawn(contender, command, self.path()).await
    }
}

fn up(binary: &Path, folder: &Path) -> Command {
    let mut command = Command::new(binary);
    command.arg("up").current_dir(folder);
    command
}

/// The `rouse` that was named, or else the one beside this program.
pub(crate) fn binary(named: Option<&Path>) -> anyhow::Result<PathBuf> {
    let beside = env::current_exe()?.with_file_name("rouse");
    Ok(std::path::absolute(named.unwrap_or(&beside))?)
}

impl Server {
    pub(crate) async fn rouse(binary: &Path, folder: &Path) -> anyhow::Result<Self> {
        Self::spawn(Contender::Rouse, up(binary, folder), folder).await
    }

    async fn spawn(
        contender: Contender,
        mut command: Command,
        folder: &Path,
    ) -> anyhow::Result<Self> {
        let (log, started) = (folder.join("stderr.txt"), Instant::now());
        command
            .stdout(Stdio::piped())
            .stderr(fs::File::options().create(true).append(true).open(&log)?)
            .kill_on_drop(true);
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot run {:?}", command.as_std()))?;
        let mut line = String::new();
        BufReader::new(child.stdout.take().context("no stdout")?)
            .read_line(&mut line)
            .await?;
        let address = line
            .trim()
            .rsplit("http://")
            .next()
            .and_then(|it| it.parse().ok());
        let said = || {
            format!(
                "it did not start: {}",
                fs::read_to_string(&log).unwrap_or_default()
            )
        };
        Ok(Self {
            contender,
            address: address.with_context(said)?,
            replicas: Vec::new(),
            start_up: started.elapsed(),
            child,
        })
    }

    /// The process's resident memory in bytes, and the CPU time that it has used.
    pub(crate) fn usage(&self) -> anyhow::Result<(f64, Duration)> {
        let pid = Pid::from_u32(self.child.id().context("it has ended")?);
        let mut system = System::new()?;
        let wanted = ProcessRefreshKind::nothing().with_memory().with_cpu();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, wanted);
        let process = system.process(pid).context("it has ended")?;
        Ok((
            process.memory() as f64,
            Duration::from_millis(process.accumulated_cpu_time()),
        ))
    }

    pub(crate) fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        let id = (self.child.id()).and_then(|id| rustix::process::Pid::from_raw(id as i32));
        Ok(rustix::process::kill_process(
            id.context("it has ended")?,
            signal,
        )?)
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    pub(crate) async fn end(mut self, signal: Signal) -> anyhow::Result<()> {
        self.signal(signal)?;
        self.child.wait().await?;
        Ok(())
    }

    pub(crate) async fn stop(self) -> anyhow::Result<()> {
        self.end(Signal::TERM).await
    }
}
