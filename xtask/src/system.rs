//! The programs that the tests need from the system's packages.

use std::{
    env, fs, io,
    path::PathBuf,
    process::{Command, Stdio},
};

use crate::run;

/// A program that some tests run, and its packages for apt and for Homebrew.
struct Need {
    name: &'static str,
    is_there: fn() -> bool,
    apt: &'static [&'static str],
    brew: &'static [&'static str],
}

const IS_LINUX: bool = cfg!(target_os = "linux");

const NEEDS: &[Need] = &[
    Need {
        name: "git",
        is_there: || has("git"),
        apt: &["git"],
        brew: &["git"],
    },
    Need {
        name: "curl",
        is_there: || has("curl"),
        apt: &["curl"],
        brew: &["curl"],
    },
    Need {
        name: "the system's Python",
        is_there: || !IS_LINUX || fs::exists("/usr/bin/python3").is_ok_and(|is_there| is_there),
        apt: &["python3"],
        brew: &[],
    },
    Need {
        name: "npm",
        is_there: || has("npm"),
        apt: &["nodejs", "npm"],
        brew: &["node"],
    },
    Need {
        name: "Python with venv",
        is_there: || succeeds(Command::new("python3").args(["-c", "import ensurepip"])),
        apt: &["python3-venv"],
        brew: &["python"],
    },
    Need {
        name: "Chromium",
        is_there: || {
            ["chromium", "chromium-browser", "google-chrome"]
                .into_iter()
                .any(has)
        },
        apt: &["chromium"],
        brew: &["chromium"],
    },
    Need {
        name: "PostgreSQL",
        is_there: || has("initdb") || has_debians_postgres(),
        apt: &["postgresql"],
        brew: &["postgresql"],
    },
    Need {
        name: "PgBouncer",
        is_there: || has("pgbouncer"),
        apt: &["pgbouncer"],
        brew: &["pgbouncer"],
    },
    Need {
        name: "Pebble",
        is_there: || !IS_LINUX || has("pebble"),
        apt: &["pebble"],
        brew: &[],
    },
    Need {
        name: "Dovecot",
        is_there: || has("dovecot"),
        apt: &["dovecot-imapd"],
        brew: &["dovecot"],
    },
    Need {
        name: "NATS",
        is_there: || has("nats-server"),
        apt: &["nats-server"],
        brew: &["nats-server"],
    },
    Need {
        name: "Alertmanager",
        is_there: || !IS_LINUX || has("prometheus-alertmanager"),
        apt: &["prometheus-alertmanager"],
        brew: &[],
    },
    Need {
        name: "tmux",
        is_there: || has("tmux"),
        apt: &["tmux"],
        brew: &["tmux"],
    },
    Need {
        name: "promtool",
        is_there: || has("promtool"),
        apt: &["prometheus"],
        brew: &["prometheus"],
    },
    Need {
        name: "systemd-analyze",
        is_there: || !IS_LINUX || has("systemd-analyze"),
        apt: &["systemd"],
        brew: &[],
    },
    Need {
        name: "ip",
        is_there: || !IS_LINUX || has("ip"),
        apt: &["iproute2"],
        brew: &[],
    },
];

/// Installs those that are missing, after saying which. It uses `sudo` if it has to.
pub(crate) fn install() -> io::Result<()> {
    let missing = Vec::from_iter(NEEDS.iter().filter(|need| !(need.is_there)()));
    if missing.is_empty() {
        return Ok(());
    }
    let names = Vec::from_iter(missing.iter().map(|need| need.name)).join(", ");
    let announce = |manager: &str, packages: &[&str]| {
        let packages = packages.join(" ");
        eprintln!("The tests need {names}. Installing with {manager}: {packages}");
    };
    if has("apt-get") {
        let packages = Vec::from_iter(missing.iter().flat_map(|need| need.apt).copied());
        announce("apt-get", &packages);
        run(apt_get().arg("update"))?;
        let install = ["install", "--yes", "--no-install-recommends"];
        run(apt_get().args(install).args(&packages))?;
        stop_services(&packages);
        Ok(())
    } else if has("brew") && !IS_LINUX {
        let packages = Vec::from_iter(missing.iter().flat_map(|need| need.brew).copied());
        announce("Homebrew", &packages);
        run(Command::new("brew").arg("install").args(packages))
    } else {
        let fault = format!("there is no apt-get or Homebrew with which to install {names}");
        Err(io::Error::other(fault))
    }
}

/// Debian starts a server that it installs, open to the network. The tests start their own.
fn stop_services(installed: &[&str]) {
    let services = [
        ("dovecot-imapd", "dovecot"),
        ("nats-server", "nats-server"),
        ("pgbouncer", "pgbouncer"),
        ("prometheus", "prometheus"),
        ("prometheus-alertmanager", "prometheus-alertmanager"),
    ];
    for (_, service) in services
        .iter()
        .filter(|(package, _)| installed.contains(package))
    {
        succeeds(as_root("systemctl").args(["disable", "--now", service]));
    }
}

fn apt_get() -> Command {
    as_root("apt-get")
}

fn as_root(program: &str) -> Command {
    let is_root = succeeds(Command::new("sh").args(["-c", r#"[ "$(id -u)" = 0 ]"#]));
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", program]);
    command
}

fn has(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders = env::split_paths(&path).chain([PathBuf::from("/usr/sbin")]);
    folders.any(|folder| folder.join(program).is_file())
}

fn has_debians_postgres() -> bool {
    let versions = fs::read_dir("/usr/lib/postgresql");
    let mut versions = versions.into_iter().flatten().flatten();
    versions.any(|version| version.path().join("bin/initdb").is_file())
}

pub(crate) fn succeeds(command: &mut Command) -> bool {
    let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status();
    status.is_ok_and(|status| status.success())
}
