//! Programs in the home folder, laid out as their installers do it. Scripts stand in for them.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

use super::*;

/// Each file with its content, or with `-> ` and its target. `~` is the home folder.
type Layout = &'static [(&'static str, &'static str)];

const NVM: Layout = &[
    (".nvm/v22/bin/agent", "-> ../lib/node_modules/agent/cli.js"),
    (
        ".nvm/v22/lib/node_modules/agent/cli.js",
        "#!/usr/bin/env fake-node",
    ),
    (
        ".nvm/v22/bin/fake-node",
        "#!/bin/sh\ncat ~/.nvm/v22/lib/node_modules/other/part",
    ),
    (".nvm/v22/lib/node_modules/other/part", "started"),
];

const NPM_PREFIX: Layout = &[
    (".npm-global/bin/agent", "-> ../lib/node_modules/agent/cli"),
    (
        ".npm-global/lib/node_modules/agent/cli",
        "#!/bin/sh\ncat ~/.npm-global/lib/node_modules/b",
    ),
    (".npm-global/lib/node_modules/b", "started"),
];

const UV: Layout = &[
    (
        ".local/bin/agent",
        "-> ~/.local/share/uv/tools/agent/bin/agent",
    ),
    (
        ".local/share/uv/tools/agent/bin/agent",
        "#!~/.local/share/uv/tools/agent/bin/python",
    ),
    (".local/share/uv/tools/agent/pyvenv.cfg", "star"),
    (
        ".local/share/uv/tools/agent/bin/python",
        "-> ~/.local/share/uv/python/3/bin/python",
    ),
    (".local/share/uv/python/3/lib/os.py", "ted"),
    (
        ".local/share/uv/python/3/bin/python",
        "#!/bin/sh\ncd ~/.local/share/uv; cat tools/agent/pyvenv.cfg python/3/lib/os.py",
    ),
];

const PYENV: Layout = &[
    (
        ".pyenv/shims/agent",
        "#!/bin/sh\nexec ~/.pyenv/libexec/pyenv",
    ),
    (
        ".pyenv/libexec/pyenv",
        "#!/bin/sh\ncat ~/.pyenv/versions/3/lib/os.py",
    ),
    (".pyenv/versions/3/lib/os.py", "started"),
];

const HOMEBREW: Layout = &[
    ("brew/bin/agent", "-> ../Cellar/agent/1/bin/agent"),
    (
        "brew/Cellar/agent/1/bin/agent",
        "#!/bin/sh\ncat ~/brew/opt/library/part",
    ),
    ("brew/opt/library", "-> ../Cellar/library/2"),
    ("brew/Cellar/library/2/part", "started"),
];

/// These lie near the installations, and are no part of them.
const PRIVATE: [&str; 4] = [
    ".npmrc",
    ".nvm/v22/etc/npmrc",
    ".local/share/keyrings/a",
    "brew/var/db",
];

#[tokio::test]
async fn an_installed_agent_starts_with_no_option_and_reads_no_more_of_the_home() {
    for (layout, namespaces) in [NVM, NPM_PREFIX, UV, PYENV, HOMEBREW]
        .into_iter()
        .flat_map(|it| [(it, true), (it, false)])
    {
        let home = Site::empty();
        let at = home.path("").display().to_string();
        for (name, content) in layout {
            let content = content.replace("~/", &at);
            home.write(name, &content);
            fs::set_permissions(home.path(name), Permissions::from_mode(0o755)).unwrap();
            if let Some(target) = content.strip_prefix("-> ") {
                fs::remove_file(home.path(name)).unwrap();
                symlink(target, home.path(name)).unwrap();
            }
        }
        PRIVATE.iter().for_each(|name| home.write(name, "private"));
        let folder = home.path(layout[0].0).with_file_name("");
        let path = format!("{}:/usr/bin:/bin", folder.display());
        let mut site = site("command = ['agent']", "")
            .env("HOME", &at)
            .env("PATH", &path);
        site.run_on(
            Kernel {
                namespaces,
                landlock: None,
            },
            User::Root,
            &[],
        );
        let private = PRIVATE.map(|name| format!("{at}{name}")).join(" ");
        let seen = inside(&site, &format!("agent; cat {private}")).await;
        assert_eq!(seen.stdout, "started", "{}: {}", layout[0].0, seen.stderr);
    }
}

#[tokio::test]
async fn a_script_brings_its_project_but_not_the_configurations_folder() {
    let site = site("command = ['sh', 'agent/main.js', 'notes.txt']", "");
    for name in [
        "agent/main.js",
        "agent/package.json",
        "agent/other.js",
        "notes.txt",
        "private",
    ] {
        site.write(name, format!("{name} "));
    }
    let at = site.path("").display().to_string();
    let seen = inside(
        &site,
        &format!("cat {at}agent/other.js {at}notes.txt {at}private"),
    )
    .await;
    assert_eq!(seen.stdout, "agent/other.js notes.txt ");
}
