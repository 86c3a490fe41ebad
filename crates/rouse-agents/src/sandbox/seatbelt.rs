//! The sandbox on macOS: a Seatbelt profile, which `sandbox-exec` applies.

use std::{ffi::OsString, path::Path, process::Command};

use super::{files::Access, launch::Plan};

/// What any program needs. The variables under `kern.proc` show other processes' environments.
const OPENING: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork pseudo-tty ipc-posix-sem)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.proc"))
(allow mach-lookup
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.system.logger")
  (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read-metadata)
(allow file-read-data (literal "/"))
(allow file-read* file-write-data file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/random") (literal "/dev/urandom")
  (literal "/dev/tty") (literal "/dev/ptmx") (subpath "/dev/fd"))
"#;

const KEYCHAIN: &str = r#"(allow mach-lookup (global-name "com.apple.SecurityServer"))"#;

pub(super) fn command(plan: &Plan) -> Command {
    let mut command = Command::new("/usr/bin/sandbox-exec");
    let mut count = 0;
    // As a parameter, a path needs no escaping.
    let mut parameter = |path: &Path| {
        count += 1;
        let mut definition = OsString::from(format!("P{count}="));
        definition.push(path);
        command.arg("-D").arg(definition);
        format!("(param \"P{count}\")")
    };
    // The last rule that matches decides, and parents come before their children.
    let mut rules = vec![OPENING.to_owned()];
    for (path, access) in &plan.files.paths {
        let (read, write) = match access {
            Access::Hidden => ("deny", "deny"),
            Access::Read => ("allow", "deny"),
            Access::Write => ("allow", "allow"),
        };
        let place = parameter(path);
        rules.extend([
            format!("({read} file-read-data file-read-xattr (subpath {place}))"),
            format!("({write} file-write* file-link (subpath {place}))"),
            // Moving a folder would take an exception beneath it out of its rule.
            format!("(deny file-write-unlink (literal {place}))"),
        ]);
        rules.extend(path.ends_with("Library/Keychains").then(|| KEYCHAIN.into()));
    }
    if let Some((_, place)) = &plan.sign_in {
        let place = parameter(place);
        rules.push(format!("(deny file-write-unlink (literal {place}))"));
    }
    for socket in &plan.files.sockets {
        let socket = parameter(socket);
        rules.push(format!("(allow network-outbound (literal {socket}))"));
    }
    for port in &plan.ports {
        let address = format!("(remote tcp \"localhost:{port}\")");
        rules.push(format!("(allow network-outbound {address})"));
    }
    command.args(["-p", &rules.join("\n"), "--"]);
    command.arg(&plan.program).args(&plan.args);
    command.env_clear().envs(plan.env.iter().cloned());
    command.current_dir(&plan.folder);
    command
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::{files::Files, launch::Mechanism};

    #[test]
    fn paths_stay_out_of_the_profile_and_an_exception_follows_its_folder() {
        let mut files = Files::default();
        files.paths.insert("/a\")/.env".into(), Access::Hidden);
        files.paths.insert("/a\")".into(), Access::Write);
        let command = command(&Plan {
            mechanism: Mechanism {
                namespaces: false,
                landlock: 0,
            },
            program: "-p".into(),
            args: Vec::new(),
            env: Vec::new(),
            folder: "/".into(),
            files,
            ports: vec![8080],
            sign_in: None,
            staging: "/".into(),
            has_terminal: false,
        });
        let args = Vec::from_iter(command.get_args().flat_map(|arg| arg.to_str()));
        let [
            "-D",
            "P1=/a\")",
            "-D",
            "P2=/a\")/.env",
            "-p",
            profile,
            "--",
            "-p",
        ] = args[..]
        else {
            panic!("{args:?}");
        };
        let line = |rule: &str| profile.lines().position(|it| it == rule).unwrap();
        let opens = line(r#"(allow file-write* file-link (subpath (param "P1")))"#);
        assert!(opens < line(r#"(deny file-read-data file-read-xattr (subpath (param "P2")))"#));
        assert_eq!(profile.matches("network").count(), 1);
        assert!(profile.ends_with(r#"(allow network-outbound (remote tcp "localhost:8080"))"#));
    }
}
