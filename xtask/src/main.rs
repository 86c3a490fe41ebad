//! Development tasks, run as `cargo xtask TASK`. It has no dependencies, so that it starts at once.

mod conda;
mod dist;
mod python;
mod system;

use std::{
    env,
    ffi::{OsStr, OsString},
    fs, io,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

const USAGE: &str = "\
Usage: cargo xtask TASK

  test [ARGS]  Install what the tests need, then run them all. With ARGS, which go to `cargo test`,
               it leaves out the tests of `agents`
  peers        Only install: Chromium and the servers from the system's packages, and other people's
               clients and servers into tests/ and, with micromamba, into target/
  generate     Write rouse.schema.json, docs/reference/settings.md and docs/reference/commands.md
               from the code. `test` fails while one of them is out of date
  dist         Build an archive with the binary, shell completions, man pages and the manual
  bench [ARGS] Measure the release binary beside a bare relay and the official SDK; see `--help`
  chaos [ARGS] Put the release binary under load and under faults, on both stores; see `--help`
  agents [ARGS]
               Install Claude Code, Codex and Gemini CLI, and run each preset against a mock model,
               with no network but loopback. Needs Linux, `unshare` and `ip`. ARGS pick the tests";

const SHIPPED: [&str; 3] = ["--profile", "shipped", "--locked"];
/// Builds every kind of source.
const FULL: &str = "--features=rouse-cli/full";
const TEST: [&str; 5] = ["test", "--workspace", FULL, "--locked", "--no-fail-fast"];
/// The flows that run the real agent CLIs.
const AGENT_TESTS: &str = "agents::clis::";

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("");
    let outcome = match args.split_first() {
        Some((task, args)) if task == "test" => test(&root, args),
        Some((task, [])) if task == "peers" => set_up(&root).into_iter().collect(),
        Some((task, [])) if task == "generate" => generate(&root),
        Some((task, [])) if task == "dist" => dist::build(&root),
        Some((task, args)) if task == "bench" => {
            let installed = system::install().and_then(|()| install_peers(&root));
            installed.and_then(|()| run_bench(&root, args))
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

/// Each step goes ahead even if an earlier one has failed.
fn set_up(root: &Path) -> [io::Result<()>; 4] {
    [
        system::install(),
        install_peers(root),
        python::install(root),
        conda::install(root),
    ]
}

fn test(root: &Path, args: &[String]) -> io::Result<()> {
    for error in set_up(root).into_iter().filter_map(Result::err) {
        eprintln!("warning: {error}; the tests that need that will be skipped");
    }
    let mut tests = Command::new(cargo());
    tests.args(TEST).args(args).current_dir(root);
    if !args.is_empty() || !system::succeeds(&mut without_network("true".as_ref())) {
        return run(&mut tests);
    }
    let outcome = run(tests.args(["--", "--skip", AGENT_TESTS]));
    outcome.and(agents(root, &[]))
}

/// The generator is a test of the binary, since only that can see the commands' definitions.
fn generate(root: &Path) -> io::Result<()> {
    run(Command::new(cargo())
        .args(TEST)
        .args(["--bin", "rouse", "generate::"])
        .env("ROUSE_GENERATE", "1")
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
        .args(["--package", "rouse-cli", FULL])
        .current_dir(root))
}

fn target_folder(root: &Path) -> PathBuf {
    root.join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

fn agents(root: &Path, args: &[String]) -> io::Result<()> {
    install_peers(root)?;
    install(root, "tests/agents")?;
    run(Command::new(cargo())
        .args(TEST)
        .args(["--test", "it", "--no-run"])
        .current_dir(root))?;

    let mut path = root
        .join("tests/agents/node_modules/.bin:")
        .into_os_string();
    path.push(env::var_os("PATH").unwrap_or_default());
    let all = [AGENT_TESTS.to_owned()];
    run(without_network(&cargo())
        .args(TEST)
        .args(["--test", "it", "--offline", "--"])
        .args(if args.is_empty() { &all } else { args })
        .env("PATH", path)
        .env("ROUSE_AGENT_CLIS", "1")
        // Codex's sandbox leaves /tmp open, and it will not keep its helpers there.
        .env("TMPDIR", "/var/tmp")
        .current_dir(root))
}

/// Runs `program` where there is only loopback, since the agents' CLIs would call their makers.
fn without_network(program: &OsStr) -> Command {
    let script = r#"PATH="$PATH:/usr/sbin" ip link set lo up && exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "sh", "-c", script, "sh"]);
    command.arg(program);
    command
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
