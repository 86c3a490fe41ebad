//! What some tests need from outside the Rust build, and skipping them without it.

use std::{
    env,
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

/// A path in this repository.
pub(crate) fn repository(path: &str) -> PathBuf {
    let crate_folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    crate_folder.ancestors().nth(2).unwrap().join(path)
}

/// Reports the running test as skipped. With `ROUSE_NO_SKIP` set, as in CI, the test fails instead.
pub(crate) fn skip(why: &str) {
    assert!(
        env::var_os("ROUSE_NO_SKIP").is_none(),
        "would be skipped: {why}"
    );
    let test = thread::current();
    let notice = format!("SKIPPED {}: {why}\n", test.name().unwrap_or("a test"));
    // The test runner would swallow `eprintln!`.
    io::stderr().write_all(notice.as_bytes()).unwrap();
}

fn present(path: PathBuf, otherwise: &str) -> Option<PathBuf> {
    if !path.exists() {
        skip(&format!("{} is missing; {otherwise}", path.display()));
        return None;
    }
    Some(path)
}

/// A path in the folder `shared` beside the repository. `None` skips the test.
pub(crate) fn shared(path: &str) -> Option<PathBuf> {
    let path = repository("../shared").join(path);
    present(path, "it holds samples that are not ours to publish")
}

/// A program from conda-forge. `None` skips the test.
pub(crate) fn conda_program(name: &str) -> Option<PathBuf> {
    let path = repository("target/conda/bin").join(name);
    present(path, "`cargo xtask test` installs it with micromamba")
}

/// The folder in which the newest PostgreSQL is installed. `None` skips the test.
pub(crate) fn newest_postgres() -> Option<PathBuf> {
    let path = repository("target/postgres");
    present(path, "`cargo xtask test` installs it with micromamba")
}

/// A program on the `PATH`, or where Debian keeps servers. `None` skips the test.
pub(crate) fn system_program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path)
        .map(|it| it.join(name))
        .find(|it| it.is_file());
    present(
        found.unwrap_or(Path::new("/usr/sbin").join(name)),
        "`cargo xtask test` installs it",
    )
}

/// The JavaScript programs in `tests/peers`.
pub(crate) struct Peers {
    node: PathBuf,
}

/// The installed peers. `None` skips the test.
pub(crate) fn peers() -> Option<Peers> {
    let node = repository("tests/peers/node_modules/node/bin/node");
    present(node, "`cargo xtask test` installs it").map(|node| Peers { node })
}

/// Runs a script of `tests/peers/python` in its virtual environment, or skips.
pub(crate) fn python_peer(script: &str) -> Option<Command> {
    let folder = repository("tests/peers/python");
    let python = present(
        folder.join(".venv/bin/python"),
        "`cargo xtask test` installs it",
    )?;
    let mut command = Command::new(python);
    command.arg(folder.join(script));
    Some(command)
}

impl Peers {
    pub(crate) fn path(&self, path: &str) -> PathBuf {
        repository("tests/peers").join(path)
    }

    /// Runs `script` on the peers' own Node.
    pub(crate) fn node(&self, script: &str) -> Command {
        let mut command = Command::new(&self.node);
        command.arg(self.path(script));
        command
    }
}
