//! `rouse service`: has the system keep `rouse up` running, with this shell's environment.

mod launchd;
mod systemd;

use std::{
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, bail};
use directories::BaseDirs;
use rouse_app::config::Config;

use crate::{
    exit::usage,
    flags::ConfigArg,
    output::{errln, outln},
};

/// A service starts with almost no environment. These tell Rouse and its agents where their
/// programs and the network are. Each preset adds the variable that says where its sign-in is.
const RECORDED: &[&str] = &[
    "PATH",
    "HOME",
    "LANG",
    "LC_ALL",
    "TZ",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "https_proxy",
    "http_proxy",
    "no_proxy",
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "ROUSE_LOG",
    "ROUSE_LOG_FORMAT",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    /// The service's name, to keep several set-ups apart
    #[arg(long, global = true, default_value = "rouse", value_parser = name)]
    name: String,
    /// The service manager [default: launchd on macOS, else systemd]
    #[arg(long, global = true)]
    manager: Option<Manager>,
    #[command(flatten)]
    config: ConfigArg,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Run `rouse up` now and at each login, with this configuration and this shell's PATH
    Install,
    /// Stop the service and remove it. The configuration and the data stay
    Uninstall,
    /// Print the file that `install` would write
    Show {
        /// For systemd: a unit of the whole machine, which runs as you without a login
        #[arg(long)]
        system: bool,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Manager {
    Systemd,
    Launchd,
}

/// What to run. No text in it has a control character.
struct Service {
    command: Vec<String>,
    folder: String,
    env: Vec<(&'static str, String)>,
    /// How long it may take to stop.
    stop_seconds: u64,
}

fn name(text: &str) -> Result<String, &'static str> {
    let plain = |b: u8| b.is_ascii_alphanumeric() || b"-_".contains(&b);
    match text.starts_with(|c: char| c.is_ascii_alphabetic()) && text.bytes().all(plain) {
        true => Ok(text.to_owned()),
        false => Err("use a letter, and then letters, digits, `-` or `_`"),
    }
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let native = match cfg!(target_os = "macos") {
        true => Manager::Launchd,
        false => Manager::Systemd,
    };
    let home = BaseDirs::new().ok_or_else(|| usage("you have no home folder; set HOME"))?;
    let service = || Service::of(&args.config.read()?.load_whole()?);
    let name = &args.name;
    match (&args.action, args.manager.unwrap_or(native)) {
        (Action::Install, Manager::Systemd) => systemd::install(name, &service()?, &home),
        (Action::Install, Manager::Launchd) => launchd::install(name, &service()?, &home),
        (Action::Uninstall, Manager::Systemd) => systemd::uninstall(name, &home),
        (Action::Uninstall, Manager::Launchd) => launchd::uninstall(name, &home),
        (Action::Show { system }, Manager::Systemd) => {
            outln!("{}", systemd::unit(&service()?, *system).trim_end())
        }
        (Action::Show { system: true }, Manager::Launchd) => Err(usage("--system is for systemd")),
        (Action::Show { .. }, Manager::Launchd) => {
            outln!("{}", launchd::plist(name, &service()?, &home).trim_end())
        }
    }
}

impl Service {
    fn of(config: &Config) -> anyhow::Result<Self> {
        let Some(file) = config.path.as_deref().and_then(Path::file_name) else {
            let fix =
                "there is no configuration; write one with `rouse init`, or name it with --config";
            return Err(usage(fix));
        };
        let homes = rouse_agents::presets().map(|it| it.home_variable);
        let recorded = Vec::from_iter(RECORDED.iter().copied().chain(homes));
        let mut missing = config.shell_variables();
        missing.retain(|name| !recorded.contains(&name.as_str()));
        if !missing.is_empty() {
            return Err(usage(format!(
                "a service would not see what is set only in this shell: {}. Put that in {}",
                missing.join(", "),
                config.storage.base_dir.join(".env").display()
            )));
        }
        let read = |name: &'static str| Some((name, env::var_os(name)?));
        let set = recorded.iter().copied().filter_map(read);
        let env = set.map(|(name, value)| Ok((name, text(name, Path::new(&value))?)));
        let path = config.storage.base_dir.join(file);
        Ok(Self {
            command: vec![
                text("the program's path", &program()?)?,
                "up".into(),
                "--config".into(),
                text("the configuration's path", &path)?,
            ],
            folder: text("the configuration's folder", &config.storage.base_dir)?,
            stop_seconds: config.host_limits.drain.as_secs() + 30,
            env: env.collect::<anyhow::Result<_>>()?,
        })
    }
}

/// This program, by its name on PATH if it has one: a package manager's link outlasts an upgrade,
/// and the file behind it does not.
pub(super) fn program() -> anyhow::Result<PathBuf> {
    let own = env::current_exe().and_then(fs::canonicalize);
    let own = own.context("cannot find this program's own file")?;
    let path = env::var_os("PATH").unwrap_or_default();
    let linked = (env::split_paths(&path).map(|folder| folder.join("rouse")))
        .find(|link| link.is_absolute() && link.canonicalize().is_ok_and(|file| file == own));
    Ok(linked.unwrap_or(own))
}

fn text(what: &str, value: &Path) -> anyhow::Result<String> {
    let plain = value.to_str().filter(|it| !it.contains(char::is_control));
    let fault = || {
        format!("{what} has a control character, or is not UTF-8, so no service file can hold it")
    };
    Ok(plain.ok_or_else(|| usage(fault()))?.to_owned())
}

/// Writes a file that only its owner can read, since a proxy's address may hold a password.
fn write(path: &Path, content: &str) -> anyhow::Result<()> {
    let write = || {
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(content.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        fs::File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    errln!("Wrote {}.", path.display());
    Ok(())
}

/// Calls `stop`, and then removes the service's file.
fn remove(path: &Path, stop: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
    let shown = path.display();
    anyhow::ensure!(path.exists(), "no service is installed at {shown}");
    stop()?;
    fs::remove_file(path).with_context(|| format!("cannot remove {shown}"))?;
    errln!("Stopped the service, and removed {shown}.");
    Ok(())
}

fn call(program: &str, args: &[&str]) -> anyhow::Result<()> {
    let mut command = Command::new(program);
    let output = command.args(args).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        bail!("`{program} {}` failed: {}", args.join(" "), said.trim());
    }
    Ok(())
}
