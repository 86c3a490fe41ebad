//! Landlock's rules. They also close every process outside the sandbox to `ptrace` and `/proc`.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

use crate::sandbox::{
    files::{Access, Files, at},
    launch::Plan,
};

/// The devices that every run may open. It has a terminal only under `rouse sandbox`.
pub(super) const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];

/// The versions of Landlock from which it can refuse truncation, signals and Unix sockets.
pub(super) const TRUNCATION: i32 = 3;
pub(super) const SIGNALS: i32 = 6;
pub(super) const SOCKETS: i32 = 9;

/// Opens a resolved path. It fails if a run has since put a link on the way.
pub(super) fn open_real(path: &Path) -> io::Result<File> {
    let (flags, strict) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
    Ok(openat2(CWD, path, flags, Mode::empty(), strict)?.into())
}

pub(super) fn restrict(plan: &Plan) -> io::Result<()> {
    let (namespaces, version) = (plan.mechanism.namespaces, plan.mechanism.landlock);
    let abi = ABI::from(version);
    let handled = match namespaces {
        false => AccessFs::from_all(abi),
        true if version >= SOCKETS => AccessFs::ResolveUnix | AccessFs::Refer,
        true => return Ok(()),
    };
    // By default the crate leaves out what the kernel lacks.
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let mut ruleset = strict.handle_access(handled);
    if version >= SIGNALS {
        ruleset = ruleset.and_then(|it| it.scope(Scope::Signal));
    }
    let mut rules = Rules {
        ruleset: (ruleset.and_then(Ruleset::create)).map_err(io::Error::other)?,
        abi,
    };
    if namespaces {
        // Mounts decide on the files. Any ruleset refuses moves between folders unless told.
        rules.add("/".as_ref(), AccessFs::Refer.into())?;
        for socket in &plan.files.sockets {
            rules.add(socket, AccessFs::ResolveUnix.into())?;
        }
    } else {
        for (path, &access) in &plan.files.paths {
            (rules.grant(&plan.files, path, access)).map_err(at(path.display()))?;
        }
        rules.add("/proc".as_ref(), AccessFs::ReadFile | AccessFs::ReadDir)?;
        let devices = DEVICES.iter().chain(&["ptmx"]);
        for device in devices.flat_map(|name| Path::new("/dev").join(name).canonicalize()) {
            rules.add(&device, rules.rights(Access::Write))?;
        }
    }
    let restricted = rules.ruleset.restrict_self();
    restricted.map(drop).map_err(io::Error::other)
}

struct Rules {
    ruleset: RulesetCreated,
    abi: ABI,
}

impl Rules {
    fn rights(&self, access: Access) -> BitFlags<AccessFs> {
        let never = AccessFs::MakeBlock | AccessFs::MakeChar | AccessFs::ResolveUnix;
        match access {
            Access::Hidden => BitFlags::EMPTY,
            Access::Read => AccessFs::from_read(self.abi) & !never,
            Access::Write => AccessFs::from_all(self.abi) & !never,
        }
    }

    fn add(&mut self, path: &Path, mut rights: BitFlags<AccessFs>) -> io::Result<()> {
        let file = open_real(path)?;
        if !file.metadata()?.is_dir() {
            rights &= AccessFs::from_file(self.abi);
        }
        let added = (&mut self.ruleset).add_rule(PathBeneath::new(file, rights));
        added.map(drop).map_err(io::Error::other)
    }

    /// A rule covers all that lies beneath its folder. So a folder with an exception beneath it is
    /// granted entry by entry, and nothing can be added to it or removed from it.
    fn grant(&mut self, files: &Files, path: &Path, access: Access) -> io::Result<()> {
        if access == Access::Hidden {
            return Ok(());
        }
        let least = files.least_beneath(path);
        if least >= access {
            return self.add(path, self.rights(access));
        }
        self.add(path, self.rights(least) | AccessFs::ReadDir)?;
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            if !entry.file_type()?.is_symlink() && !files.paths.contains_key(&entry.path()) {
                match self.grant(files, &entry.path(), access) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    outcome => outcome?,
                }
            }
        }
        Ok(())
    }
}
