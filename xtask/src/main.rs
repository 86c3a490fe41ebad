//! Development tasks, run as `cargo xtask TASK`. It has no dependencies, so that it starts at once.

mod python;

use std::{
    env, fs, io,
    path::Path,
    process::{Command, ExitCode},
};

const USAGE: &str = "\
Usage: cargo xtask TASK

  test [ARGS]  Install the peers, then run every test. ARGS go to `cargo test`
  peers        Install the peers in tests/peers, unless they are up to date";

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("");
    let outcome = match args.split_first() {
        Some((task, args)) if task == "test" => test(&root, args),
        Some((task, [])) if task == "peers" => {
            install_peers(&root).and_then(|()| python::install(&root))
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn test(root: &Path, args: &[String]) -> io::Result<()> {
    match install_peers(root) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            eprintln!("warning: {error}; the tests that need the JavaScript peers will be skipped");
        }
        installed => installed?,
    }
    if let Err(error) = python::install(root) {
        eprintln!("warning: {error}; the test that needs the Python peer will be skipped");
    }
    let cargo = env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
    run(Command::new(cargo)
        .args(["test", "--workspace", "--no-fail-fast"])
        .args(args)
        .current_dir(root))
}

fn install_peers(root: &Path) -> io::Result<()> {
    let peers = root.join("tests/peers");
    let lock = fs::read(peers.join("package-lock.json"))?;
    // `npm ci` empties node_modules, so a copy of the lock file there tells what is installed.
    let installed = peers.join("node_modules/.installed-lock.json");
    if fs::read(&installed).is_ok_and(|installed| installed == lock) {
        return Ok(());
    }
    eprintln!("Installing the JavaScript peers in tests/peers");
    run(Command::new("npm").arg("ci").current_dir(&peers))?;
    if !peers.join("node_modules/node/bin/node").exists() {
        return Err(io::Error::other(
            "npm did not run the script that installs Node 22; turn its `ignore-scripts` off",
        ));
    }
    fs::write(installed, lock)
}

fn run(command: &mut Command) -> io::Result<()> {
    let program = command.get_program().display().to_string();
    let status = command
        .status()
        .map_err(|error| io::Error::new(error.kind(), format!("cannot run {program}: {error}")))?;
    match status.success() {
        true => Ok(()),
        false => Err(io::Error::other(format!("{program} failed ({status})"))),
    }
}
