use std::{
    env,
    ffi::OsStr,
    fs,
    io::{Seek, Write},
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;

use super::{Finished, Port, Process, Rouse};

/// A user's folder, which is also their home, with two loopback ports of its own.
pub(crate) struct Site {
    folder: TempDir,
    pub(crate) listen: Port,
    pub(crate) console: Port,
    /// The URL of the site's PostgreSQL database, if it has one.
    pub(crate) store_url: Option<String>,
    pub(super) env: Vec<(String, String)>,
    pub(super) program: PathBuf,
    /// A command that each of its commands is given to, if there is one.
    pub(super) launcher: Vec<String>,
}

impl Site {
    pub(crate) fn empty() -> Self {
        Self::on(super::store::chosen_url())
    }

    /// For a test that counts the file's lines, or needs it to have no `store`.
    pub(crate) fn on_sqlite(config: &str) -> Self {
        let site = Self::on(None);
        site.configure(config);
        site
    }

    /// A site on this store, whichever store the other tests use.
    pub(crate) fn on(store_url: Option<String>) -> Self {
        Self {
            store_url,
            folder: tempfile::tempdir().unwrap(),
            listen: Port::reserve(),
            console: Port::reserve(),
            env: Vec::new(),
            program: env!("CARGO_BIN_EXE_rouse").into(),
            launcher: Vec::new(),
        }
    }

    pub(crate) fn new(config: &str) -> Self {
        let site = Self::empty();
        site.configure(config);
        site
    }

    /// Writes `rouse.toml`: `config`, with this site's own ports and store in place of any
    /// that it names. `${LISTEN}` in it is the `listen` address.
    pub(crate) fn configure(&self, config: &str) {
        let (listen, console) = (self.listen.address(), self.console.address());
        let mut text = format!("listen = '{listen}'\nconsole = '{console}'\ndata_dir = 'data'\n");
        if let Some(url) = &self.store_url {
            text += &format!("store = '{url}'\n");
        }
        let mut in_table = false;
        for line in config.lines() {
            in_table |= line.trim_start().starts_with('[');
            let key = line.split('=').next().unwrap().trim();
            if in_table || !["listen", "console", "data_dir", "store"].contains(&key) {
                text += line;
            }
            text.push('\n');
        }
        self.write("rouse.toml", text);
    }

    /// Sets a variable for every command that runs here.
    pub(crate) fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    pub(crate) fn program(&self) -> &Path {
        &self.program
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Empty if there is no such file.
    pub(crate) fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Leaves out a last line that is still being written.
    pub(crate) fn json_lines(&self, name: &str) -> Vec<Value> {
        let text = self.read(name);
        let whole = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        whole
            .map(|line| serde_json::from_str(line).expect(line))
            .collect()
    }

    /// `rouse ARGS` in this folder. Of the developer's environment it sees only `PATH`.
    pub(crate) fn command(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let launcher = self.launcher.iter().map(OsStr::new);
        let mut words = launcher.chain([self.program.as_os_str()]);
        let mut command = Command::new(words.next().unwrap());
        command
            .args(words)
            .args(args)
            .current_dir(&self.folder)
            .env_clear()
            .envs(env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", self.folder.path())
            .env("LISTEN", self.listen.address().to_string())
            .envs(self.env.iter().cloned());
        command
    }

    pub(crate) fn spawn(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Process {
        Process::spawn(self.command(args))
    }

    pub(crate) async fn run(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Finished {
        self.run_with_input(args, "").await
    }

    pub(crate) async fn run_with_input(
        &self,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
        input: impl AsRef<[u8]>,
    ) -> Finished {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_ref()).unwrap();
        stdin.rewind().unwrap();
        Process::spawn_with_stdin(self.command(args), stdin.into())
            .finish()
            .await
    }

    pub(crate) async fn up(self) -> Rouse {
        Rouse::start_in(self).await
    }
}
