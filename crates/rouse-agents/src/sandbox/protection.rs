//! Closes Rouse's own files to a run, and keeps it from changing what Rouse later uses as the
//! owner. This does blocking I/O.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, OpenOptions},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use rouse_config::Program;

use super::{
    files::{Access, Files, at},
    installation::{Finder, is_script},
    policy::{OwnersCommand, Protected},
    system,
};

/// These take programs or settings from the folder that they start in, as `python -m` does.
const LAUNCHERS: [&str; 8] = ["bun", "bunx", "make", "npm", "npx", "pnpm", "uv", "yarn"];

pub(super) fn apply(protected: &Protected, base_dir: &Path, files: &mut Files) -> io::Result<()> {
    if files.paths.values().any(|it| *it == Access::Write) {
        let mut programs = vec![system::own_program()?];
        let commands = protected.commands.iter();
        programs.extend(commands.clone().flat_map(|it| files_of(it, base_dir)));
        // Folders come first, so that the links in them are known to be safe.
        programs.sort_by_key(|path| !path.is_dir());
        for path in programs {
            files.protect(&path, Access::Read)?;
        }
        // A program that a run puts on a `PATH` would take the place of `git` or an interpreter.
        let paths = commands.filter_map(|it| it.path.clone());
        let paths = Vec::from_iter(paths.chain(env::var_os("PATH")));
        let searched = paths.iter().flat_map(env::split_paths);
        let searched = searched.filter(|it| it.is_absolute());
        for folder in searched.chain(protected.folders.iter().cloned()) {
            if can_replace(files, &folder) {
                fs::create_dir_all(&folder)?;
                files.protect(&folder, Access::Read)?;
            }
        }
    }
    for path in &protected.reserved {
        if can_replace(files, path) && !path.exists() {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            let mut options = OpenOptions::new();
            // This fails on a link that leads nowhere yet, unless another run has just made the file.
            let made = options.write(true).create_new(true).mode(0o600).open(path);
            if let (Err(error), false) = (made, path.exists()) {
                return Err(at(path.display())(error));
            }
        }
    }
    // A destination may be a device, such as `/dev/null`.
    let reserved = protected.reserved.iter().filter(|it| it.is_file());
    for path in reserved
        .chain(&protected.private)
        .chain([&protected.data_dir])
    {
        files.protect(path, Access::Hidden)?;
    }
    Ok(())
}

/// Whether a run could write in a folder on the way to `path`.
fn can_replace(files: &Files, path: &Path) -> bool {
    let above = path.ancestors().skip(1);
    let mut real = above.filter_map(|it| it.canonicalize().ok());
    real.any(|it| files.access(&it) == Access::Write)
}

/// Everything from which a command takes code.
fn files_of(command: &OwnersCommand, base_dir: &Path) -> Vec<PathBuf> {
    let OwnersCommand { words, cwd, path } = command;
    let Some((name, args)) = words.split_first() else {
        return Vec::new();
    };
    let home = env::home_dir().unwrap_or_default();
    let finder = Finder {
        path: &path.clone().or(env::var_os("PATH")).unwrap_or_default(),
        shared: &[&home, base_dir],
    };
    let mut paths = finder.of_args(args, cwd);
    let script = paths.first().filter(|it| is_script(it));
    paths.extend(script.map(|it| it.with_file_name("")));
    // A server's relative path starts in its own folder, and an agent's in the configuration's.
    for start in [cwd, base_dir] {
        paths.extend(finder.of_program(Program::new(name, &BTreeMap::new(), start).path()));
    }
    let is_launcher = LAUNCHERS.iter().any(|it| Path::new(name).ends_with(it));
    if is_launcher || (name.contains("python") && args.iter().any(|it| it == "-m")) {
        paths.push(cwd.clone());
    }
    paths
}
