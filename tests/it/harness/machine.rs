//! Makes a site's commands run as on another Linux machine, or as another user.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use super::Site;

/// The user `nobody`.
const NOBODY: &str = "65534";

/// What the kernel offers for a sandbox.
#[derive(Clone, Copy)]
pub(crate) struct Kernel {
    pub(crate) namespaces: bool,
    /// The newest version of Landlock, if it is to be older than this machine's.
    pub(crate) landlock: Option<u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum User {
    Root,
    Ordinary,
}

impl Site {
    /// The user is given the files that are in this site now, and those of `others`.
    pub(crate) fn run_on(&mut self, kernel: Kernel, user: User, others: &[&Site]) {
        let (is_root, mut launcher) = (rustix::process::geteuid().is_root(), Vec::new());
        let owner = format!("--reuid={NOBODY} --regid={NOBODY}");
        if is_root && user == User::Ordinary {
            // The build folder may be closed to other users.
            let program = self.path("rouse");
            let linked = fs::hard_link(self.program(), &program);
            linked
                .or_else(|_| fs::copy(self.program(), &program).map(drop))
                .unwrap();
            assert_ne!(program.metadata().unwrap().permissions().mode() & 1, 0);
            let mut give = Command::new("find");
            give.args(others.iter().chain([&&*self]).map(|site| site.path("")));
            give.args([
                "!", "-name", "rouse", "-exec", "chown", "-h", NOBODY, "{}", "+",
            ]);
            assert!(give.status().unwrap().success());
            self.program = program;
            launcher.push(format!("setpriv {owner} --clear-groups"));
        }
        match user {
            User::Root if !is_root || !kernel.namespaces => launcher.push("unshare -r".into()),
            User::Ordinary if !kernel.namespaces => launcher.push("unshare -c --keep-caps".into()),
            _ => {}
        }
        self.launcher = launcher
            .join(" ")
            .split_whitespace()
            .map(Into::into)
            .collect();
        if !kernel.namespaces {
            // The limit is that of the user namespace just made, and so binds only this command.
            let script = "echo 0 > /proc/sys/user/max_user_namespaces && \
                          exec setpriv --inh-caps=-all --ambient-caps=-all \"$@\"";
            self.launcher
                .extend(["sh", "-c", script, "sh"].map(Into::into));
        }
        let version = kernel.landlock.map(|it| it.to_string());
        (self.env).extend(version.map(|it| ("ROUSE_LANDLOCK_ABI".into(), it)));
    }
}
