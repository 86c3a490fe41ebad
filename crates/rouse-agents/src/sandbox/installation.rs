//! The files that belong to a program, wherever npm, nvm, uv, pyenv or Homebrew has put them.

use std::{
    env,
    ffi::OsStr,
    fs::File,
    io::{BufRead, BufReader, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::{files::Resolved, system};

/// What counts of a prefix such as `~/.local`, whose other folders hold the owner's data.
const PREFIX: [&str; 6] = ["bin", "include", "lib", "lib64", "libexec", "ssl"];

const HOMEBREW: [&str; 6] = ["Caskroom", "Cellar", "bin", "etc", "lib", "opt"];

const SCRIPTS: [&str; 6] = ["cjs", "js", "mjs", "mts", "py", "ts"];

/// A folder with one of these is a project, whose scripts import each other.
const PROJECT: [&str; 2] = ["package.json", "pyproject.toml"];

/// Enough for a launcher, a shim, and the interpreter behind them.
const MOST_INTERPRETERS: usize = 4;

/// Finds programs as a run would.
pub(super) struct Finder<'a> {
    /// The run's `PATH`.
    pub(super) path: &'a OsStr,
    /// Folders that are never one program's, although they may look so.
    pub(super) shared: &'a [&'a Path],
}

impl Finder<'_> {
    /// The program, its interpreters, and the installation of each. The first is the program.
    pub(super) fn of_program(&self, name: &Path) -> Vec<PathBuf> {
        let (mut paths, mut next) = (Vec::new(), self.find(name));
        for _ in 0..=MOST_INTERPRETERS {
            let Some(program) = next else { break };
            paths.push(program.clone());
            // A virtual environment's `python` is a link to another installation.
            if let Ok(found) = Resolved::new(&program) {
                let stops = found.links().chain([found.real.as_path(), &program]);
                paths.extend(stops.flat_map(|stop| self.around(stop)));
            }
            next = interpreter(&program).and_then(|name| self.find(&name));
        }
        paths
    }

    /// The files among a program's arguments, and what the first needs if it is a script.
    pub(super) fn of_args(&self, args: &[impl AsRef<Path>], cwd: &Path) -> Vec<PathBuf> {
        let named = args.iter().map(|it| cwd.join(it));
        let mut paths = Vec::from_iter(named.filter(|it| it.is_file()));
        let project = paths.first().map(|script| self.of_script(script));
        paths.extend(project.into_iter().flatten());
        paths
    }

    /// The project of a script that a program is told to run, and the packages that it can import.
    fn of_script(&self, script: &Path) -> Vec<PathBuf> {
        if !is_script(script) {
            return Vec::new();
        }
        let above = || script.ancestors().skip(1);
        let is_project = |it: &&Path| PROJECT.iter().any(|name| it.join(name).is_file());
        let project = above().find(is_project).filter(|it| self.is_own(it));
        let packages = above().flat_map(|it| [it.join("node_modules"), it.join(PROJECT[0])]);
        let mut paths = Vec::from_iter(packages.filter(|it| it.exists()));
        paths.extend(project.map(Path::to_owned));
        paths
    }

    /// The installation that holds `file`, if that is not the system.
    pub(super) fn around(&self, file: &Path) -> Vec<PathBuf> {
        let outermost = |name| file.ancestors().filter(|it| it.ends_with(name)).last();
        let parts = |prefix: &Path, names: [&str; 6]| {
            let parts = names.into_iter().map(|name| prefix.join(name));
            Vec::from_iter(parts.filter(|part| part.exists()))
        };
        let folder = file.parent().unwrap_or(file);
        let prefix = folder.parent().unwrap_or(folder);
        let is_whole = folder.ends_with("shims") || prefix.join("pyvenv.cfg").is_file();
        if system::contains(file) {
            Vec::new()
        } else if let Some(packages) = outermost("node_modules") {
            vec![packages.to_owned()]
        } else if let Some(homebrew) = outermost("Cellar").and_then(Path::parent) {
            parts(homebrew, HOMEBREW)
        } else if !self.is_own(prefix) {
            Vec::new()
        } else if is_whole {
            vec![prefix.to_owned()]
        } else if folder.ends_with("bin") && prefix.join("lib").is_dir() {
            parts(prefix, PREFIX)
        } else {
            Vec::new()
        }
    }

    fn is_own(&self, folder: &Path) -> bool {
        !self.shared.iter().any(|shared| shared.starts_with(folder))
    }

    /// Only an executable counts, since a run may have written the line that names it.
    fn find(&self, name: &Path) -> Option<PathBuf> {
        let mut candidates = env::split_paths(self.path).map(|folder| folder.join(name));
        candidates.find(|path| path.is_absolute() && is_executable(path))
    }
}

/// Whether it is in a language whose programs import the files around them.
pub(super) fn is_script(path: &Path) -> bool {
    (path.extension()).is_some_and(|own| SCRIPTS.iter().any(|it| own == *it))
}

pub(super) fn is_executable(path: &Path) -> bool {
    let about = path.metadata();
    about.is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

/// The program that a script's `#!` line names.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut line = String::new();
    let start = File::open(script).ok()?.take(512);
    BufReader::new(start).read_line(&mut line).ok()?;
    let mut words = line.strip_prefix("#!")?.split_whitespace();
    let is_for_env =
        |word: &&str| word.ends_with("/env") || word.starts_with('-') || word.contains('=');
    words.find(|word| !is_for_env(word)).map(PathBuf::from)
}
