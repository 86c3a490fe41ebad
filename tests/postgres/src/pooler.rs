//! PgBouncer in transaction mode, in front of a [`Server`].

use std::net::TcpStream;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use crate::{Server, janitor, new_folder};

const PATIENCE: Duration = Duration::from_secs(60);

/// Its input closes when this process ends, however it ends.
const RUN: &str = r#""$0" pgbouncer.ini 2>log & read -r _; kill -KILL $!; wait; rm -rf "$1""#;

pub struct Pooler {
    port: u16,
    server_port: u16,
    janitor: Child,
}

impl Pooler {
    /// Runs `program` on `port`. `settings` are lines for its configuration.
    pub fn start(program: &Path, server: &Server, port: u16, settings: &str) -> io::Result<Self> {
        let (folder, server_port) = (new_folder(&env::temp_dir())?, server.port);
        let users = format!("\"rouse\" \"{}\"\n", server.password);
        let configuration = format!(
            "[databases]\npostgres = host=127.0.0.1 port={server_port}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = plain\nauth_file = users\npool_mode = transaction\n{settings}\n"
        );
        for (name, text) in [("users", users), ("pgbouncer.ini", configuration)] {
            fs::write(folder.join(name), text)?;
            crate::give_to_server(&folder.join(name))?;
        }
        let pooler = Self {
            port,
            server_port,
            janitor: janitor(RUN, program, &folder)?,
        };
        let started = Instant::now();
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            if started.elapsed() > PATIENCE {
                return Err(io::Error::other(fs::read_to_string(folder.join("log"))?));
            }
            thread::sleep(Duration::from_millis(10));
        }
        Ok(pooler)
    }

    /// Makes a URL of the server lead through this pooler.
    pub fn route(&self, url: &str) -> String {
        url.replace(
            &format!(":{}/", self.server_port),
            &format!(":{}/", self.port),
        )
    }

    /// Undoes [`route`](Self::route).
    pub fn unroute(&self, url: &str) -> String {
        url.replace(
            &format!(":{}/", self.port),
            &format!(":{}/", self.server_port),
        )
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.janitor.wait();
    }
}
