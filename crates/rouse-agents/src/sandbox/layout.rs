//! Works out the real files of one run, from its agent's policy. This does blocking I/O.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use super::{
    files::{Access, Files, Resolved},
    installation::{Finder, is_executable},
    policy::Protected,
    system,
    written::Written,
};

/// The folders that Rouse has made for one run.
#[derive(Clone)]
pub(crate) struct RunPaths {
    /// The configuration's folder.
    pub(crate) base_dir: PathBuf,
    /// The folder that the agent works in, which may be the owner's `workdir`.
    pub(crate) work: PathBuf,
    /// The run's `HOME`, in which a CLI keeps its conversations.
    pub(crate) home: PathBuf,
    /// The run's own folder, which gets its temporary files.
    pub(crate) run: PathBuf,
    /// Files that Rouse gives this run to read, such as its event.
    pub(crate) given: Vec<PathBuf>,
}

/// A run's files while they are put together. Each step comes after those above it.
pub(super) struct Layout<'a> {
    pub(super) files: Files,
    written: Written,
    protected: &'a Protected,
    /// The run's `PATH`.
    path: OsString,
    /// The owner's home folder, and the configuration's.
    shared: [PathBuf; 2],
    /// The paths that the run would look for under `~`.
    in_home: Vec<PathBuf>,
    /// The folders in which its programs were found.
    program_folders: Vec<PathBuf>,
}

impl<'a> Layout<'a> {
    pub(super) fn new(protected: &'a Protected, base_dir: &Path, path: &OsStr) -> io::Result<Self> {
        let mut files = Files::default();
        system::add_to(&mut files);
        Ok(Self {
            files,
            written: Written::read(&protected.data_dir)?,
            protected,
            path: path.into(),
            shared: [env::home_dir().unwrap_or_default(), base_dir.into()],
            in_home: Vec::new(),
            program_folders: Vec::new(),
        })
    }

    /// Adds a path that the owner has named.
    pub(super) fn name(&mut self, path: &Path, access: Access) -> io::Result<()> {
        let found = self.resolve(path)?;
        if access == Access::Write {
            self.written.add(&found.real)?;
        }
        self.files.name(found, access);
        self.in_home.push(path.into());
        Ok(())
    }

    /// Adds a program's installation, and the files that its arguments name. Returns those paths.
    pub(super) fn add_command(&mut self, command: &Command, cwd: &Path) -> Vec<PathBuf> {
        let args = Vec::from_iter(command.get_args().map(OsStr::to_owned));
        let program = command.get_program().as_ref();
        let (installed, named) = self.finder(|it| (it.of_program(program), it.of_args(&args, cwd)));
        // A stranger may have made a link in the working folder too, as part of a checkout.
        let work = cwd.canonicalize().unwrap_or_default();
        let is_safe = |path: &PathBuf| {
            self.resolve(path).is_ok_and(|found| {
                found.real.starts_with(&work) || !found.links().any(|it| it.starts_with(&work))
            })
        };
        // A virtual environment's interpreter is such a link, but it leads to no secret.
        let installed = installed
            .into_iter()
            .filter(|it| is_executable(it) || is_safe(it));
        let mut paths = Vec::from_iter(installed.chain(named.into_iter().filter(is_safe)));
        paths.retain(|path| self.files.grant(path, Access::Read).is_ok());
        let programs = paths.iter().filter(|path| is_executable(path));
        (self.program_folders).extend(programs.filter_map(|it| Some(it.parent()?.to_owned())));
        self.in_home.extend(paths.clone());
        paths
    }

    /// Adds a path that Rouse has chosen, even if it is in the data folder. Returns its real path.
    pub(super) fn give(&mut self, path: &Path, access: Access) -> io::Result<PathBuf> {
        let real = self.resolve(path)?.real;
        let is_same = |it: &PathBuf| it.canonicalize().is_ok_and(|it| it == real);
        let Protected {
            private, reserved, ..
        } = self.protected;
        if private.iter().chain(reserved).any(is_same) {
            return Err(io::Error::other(format!("{} is private", path.display())));
        }
        self.files.grant(path, access)
    }

    /// The run's `PATH`, without the folders that are closed to it.
    pub(super) fn open_path(&mut self) -> OsString {
        let mut folders = Vec::from_iter(env::split_paths(&self.path));
        // What is installed under `/opt` counts as the system's.
        for folder in folders.iter().filter(|it| it.starts_with("/opt")) {
            let parts = self.finder(|it| it.around(&folder.join("any")));
            for part in parts.iter().chain([folder]) {
                let _ = self.give(part, Access::Read);
            }
        }
        let is_open = |real: PathBuf| self.files.access(&real) > Access::Hidden;
        folders.retain(|it| {
            it.is_relative()
                || self.program_folders.contains(it)
                || it.canonicalize().is_ok_and(is_open)
        });
        env::join_paths(folders).unwrap_or_default()
    }

    /// Links what the run may use of the owner's home folder into its own, so that `~` finds it.
    pub(super) fn link_into(&mut self, home: &Path) {
        self.in_home.sort();
        for path in &self.in_home {
            if let Ok(inner) = path.strip_prefix(&self.shared[0])
                && let (Some(folders), Some(name)) = (inner.parent(), inner.file_name())
                && let Ok(folder) = make_folders(home, folders)
            {
                // A case's home already has the link.
                let _ = symlink(path, folder.join(name));
            }
        }
    }

    fn resolve(&self, path: &Path) -> io::Result<Resolved> {
        let found = Resolved::new(path)?;
        match found
            .links()
            .find(|it| self.written.leads_out(it, &found.real))
        {
            Some(link) => Err(io::Error::other(format!(
                "{} is a link that a run may have made; remove it, or name the real path",
                link.display()
            ))),
            None => Ok(()),
        }?;
        Ok(found)
    }

    fn finder<T>(&self, work: impl FnOnce(Finder<'_>) -> T) -> T {
        let (path, shared) = (&self.path, &self.shared.each_ref().map(PathBuf::as_path));
        work(Finder { path, shared })
    }
}

/// Makes folders beneath one that a run could write, and follows none of its links.
pub(super) fn make_folders(start: &Path, inner: &Path) -> io::Result<PathBuf> {
    let mut folder = start.to_owned();
    for part in inner {
        folder.push(part);
        let _ = fs::create_dir(&folder);
        if part == ".." || !folder.symlink_metadata()?.is_dir() {
            return Err(io::Error::other(format!(
                "{} is no folder",
                folder.display()
            )));
        }
    }
    Ok(folder)
}
