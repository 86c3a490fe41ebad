//! A NATS server of one's own, with JetStream in a temporary folder, on loopback.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Server {
    pub address: SocketAddr,
    folder: TempDir,
    child: Option<Child>,
}

/// On the `PATH`, or else where Debian keeps it.
pub fn program() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into()]);
    folders
        .map(|it| it.join("nats-server"))
        .find(|it| it.is_file())
}

impl Server {
    /// Starts one at `address`, in a new folder inside `parent`.
    pub fn start(parent: &Path, address: SocketAddr) -> io::Result<Self> {
        let folder = TempDir::with_prefix_in("rouse-nats-", parent)?;
        let mut server = Self {
            address,
            folder,
            child: None,
        };
        server.restart("").map(|()| server)
    }

    /// The folder of its streams.
    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Starts it on the same data, with these further lines of configuration.
    pub fn restart(&mut self, settings: &str) -> io::Result<()> {
        self.kill();
        let (config, log) = (
            self.folder.path().join("nats.conf"),
            self.folder.path().join("log"),
        );
        fs::write(
            &config,
            format!(
                "listen: {}\njetstream {{ store_dir: data }}\n{settings}",
                self.address
            ),
        )?;
        let mut command =
            Command::new(program().ok_or(io::Error::other("nats-server is not installed"))?);
        command
            .arg("--config")
            .arg(config)
            .current_dir(&self.folder)
            .stderr(fs::File::create(&log)?);
        let (child, started) = (self.child.insert(command.spawn()?), Instant::now());
        loop {
            let said = fs::read_to_string(&log)?;
            if said.contains("Server is ready") {
                return Ok(());
            }
            if child.try_wait()?.is_some() || started.elapsed() > PATIENCE {
                return Err(io::Error::other(said));
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Calls JetStream's API, as in `STREAM.INFO.orders`.
    pub fn api(&self, call: &str, body: &str) -> io::Result<Value> {
        self.publish([(format!("$JS.API.{call}"), body.to_owned())])
    }

    /// Sends each subject's message, and returns the reply to the last. A message that starts with
    /// `NATS/1.0` has headers.
    pub fn publish(
        &self,
        messages: impl IntoIterator<Item = (String, String)>,
    ) -> io::Result<Value> {
        let stream = TcpStream::connect(self.address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let (mut reader, mut writer) = (BufReader::new(&stream), BufWriter::new(&stream));
        writer.write_all(b"CONNECT {\"verbose\":false,\"headers\":true}\r\nSUB reply 1\r\n")?;
        let (mut messages, mut reply) = (messages.into_iter().peekable(), Value::Null);
        while messages.peek().is_some() {
            // A server may drop messages if too many wait for its disk.
            let round = Vec::from_iter(messages.by_ref().take(1000));
            for (subject, text) in &round {
                match text
                    .find("\r\n\r\n")
                    .filter(|_| text.starts_with("NATS/1.0"))
                {
                    Some(end) => write!(
                        writer,
                        "HPUB {subject} reply {} {}\r\n{text}\r\n",
                        end + 4,
                        text.len()
                    ),
                    None => write!(writer, "PUB {subject} reply {}\r\n{text}\r\n", text.len()),
                }?;
            }
            writer.flush()?;
            for _ in &round {
                reply = read_reply(&mut reader)?;
            }
        }
        Ok(reply)
    }
}

fn read_reply(reader: &mut impl BufRead) -> io::Result<Value> {
    let mut line = String::new();
    while !line.starts_with("MSG") {
        line.clear();
        if reader.read_line(&mut line)? == 0 || line.starts_with("-ERR") {
            return Err(io::Error::other(format!(
                "NATS ends the connection: {line}"
            )));
        }
    }
    let length = line
        .split_whitespace()
        .last()
        .and_then(|it| it.parse().ok());
    let reply: Value = serde_json::from_reader(reader.take(length.unwrap_or_default()))?;
    match reply.get("error") {
        Some(error) => Err(io::Error::other(error.to_string())),
        None => Ok(reply),
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
