//! Development tasks, run as `cargo xtask TASK`. It has no dependencies, so that it starts at once.

mod dist;
mod python;

use std::{
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

const USAGE: &str = "\
Usage: cargo xtask TASK

  test [ARGS]  Install the peers, then run every test. ARGS go to `cargo test`
  peers        Install the peers in tests/peers, unless they are up to date
  dist         Build an archive with the binary, shell completions, man pages and the manual
  bench [ARGS] Measure the release binary beside a bare relay and the official SDK; see `--help`
  chaos [ARGS] Put the release binary under load and under faults, on both stores; see `--help`
  agents [ARGS]
               Install Claude Code, Codex and Gemini CLI, and run each preset against a mock model,
               with no network but loopback. Needs Linux, `unshare` and `ip`. ARGS go to the tests";

const SHIPPED: [&str; 3] = ["--profile", "shipped", "--locked"];

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("");
    let outcome = match args.split_first() {
        Some((task, args)) if task == "test" => test(&root, args),
        Some((task, [])) if task == "peers" => {
            install_peers(&root).and_then(|()| python::install(&root))
        }
        Some((task, [])) if task == "dist" => dist::build(&root),
        Some((task, args)) if task == "bench" => {
            install_peers(&root).and_then(|()| run_bench(&root, args))
        }
        Some((task, _)) if task == "chaos" => run_bench(&root, &args),
        Some((task, args)) if task == "agents" => agents(&root, args),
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
    run(Command::new(cargo())
        .args(["test", "--workspace", "--no-fail-fast"])
        .args(args)
        .current_dir(root))
}

/// The relay is built just as Rouse is.
fn run_bench(root: &Path, args: &[String]) -> io::Result<()> {
    build_shipped(root)?;
    run(Command::new(cargo())
        .arg("run")
        .args(SHIPPED)
        .args(["--package", "rouse-bench", "--"])
        .args(args)
        .current_dir(root))
}

/// The binary by itself, so that no other package adds features to it.
fn build_shipped(root: &Path) -> io::Result<()> {
    run(Command::new(cargo())
        .arg("build")
        .args(SHIPPED)
        .args(["--package", "rouse-cli"])
        .current_dir(root))
}

fn target_folder(root: &Path) -> PathBuf {
    root.join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

fn agents(root: &Path, args: &[String]) -> io::Result<()> {
    const TESTS: [&str; 5] = ["test", "--package", "rouse-cli", "--test", "it"];
    install_peers(root)?;
    install(root, "tests/agents")?;
    run(Command::new(cargo())
        .args(TESTS)
        .arg("--no-run")
        .current_dir(root))?;

    let mut path = root
        .join("tests/agents/node_modules/.bin:")
        .into_os_string();
    path.push(env::var_os("PATH").unwrap_or_default());
    run(Command::new("unshare")
        .args(["--map-root-user", "--net", "sh", "-c"])
        .args([
            r#"PATH="$PATH:/usr/sbin" ip link set lo up && exec "$@""#,
            "sh",
        ])
        .arg(cargo())
        .args(TESTS)
        .args(["--offline", "--", "--ignored"])
        .args(args)
        .env("PATH", path)
        .env("ROUSE_AGENT_CLIS", "1")
        // Codex's sandbox leaves /tmp open, and it will not keep its helpers there.
        .env("TMPDIR", "/var/tmp")
        .current_dir(root))
}

fn cargo() -> OsString {
    env::var_os("CARGO").unwrap_or_else(|| "cargo".into())
}

fn install_peers(root: &Path) -> io::Result<()> {
    install(root, "tests/peers")
}

fn install(root: &Path, project: &str) -> io::Result<()> {
    let folder = root.join(project);
    let lock = fs::read(folder.join("package-lock.json"))?;
    // `npm ci` empties node_modules, so a copy of the lock file there tells what is installed.
    let installed = folder.join("node_modules/.installed-lock.json");
    if fs::read(&installed).is_ok_and(|installed| installed == lock) {
        return Ok(());
    }
    eprintln!("Installing the npm packages of {project}");
    run(Command::new("npm").arg("ci").current_dir(&folder))?;
    if !folder.join("node_modules/node/bin/node").exists() {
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
