//! The `instructions_file` of each trigger in the configuration.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use rouse_config::{Problem, read_text};
use rouse_host::Trigger;

/// In bytes. It keeps a wrong path from filling every prompt.
const LARGEST: usize = 256 << 10;

/// The files that triggers got their instructions from.
#[derive(Clone, Default)]
pub(crate) struct InstructionFiles {
    /// By the name of the trigger.
    pub(crate) paths: BTreeMap<String, PathBuf>,
    /// The first that could not be used. It must not keep the owner from pausing a trigger, so
    /// reading goes on.
    pub(super) problem: Option<Problem>,
}

impl InstructionFiles {
    /// Gives each trigger that names a file the text of that file.
    pub(super) fn read(triggers: &mut BTreeMap<String, Trigger>, base_dir: &Path) -> Self {
        let mut files = Self::default();
        for (name, terms) in triggers {
            if let Err(cause) = files.read_one(name, terms, base_dir) {
                let key = ["triggers", name, "instructions_file"];
                files.problem.get_or_insert(Problem::new(key, cause));
            }
        }
        files
    }

    fn read_one(&mut self, name: &str, terms: &mut Trigger, base_dir: &Path) -> Result<(), String> {
        let Some(path) = terms.take_instructions_file()? else {
            return Ok(());
        };
        let path = path.resolve(base_dir);
        self.paths.insert(name.into(), path.clone());
        if !path.is_file() {
            return Err(format!("there is no file {}", path.display()));
        }
        terms.instructions = read_instructions(&path)?;
        Ok(())
    }
}

/// The instructions in a file, however an editor has saved it.
pub fn read_instructions(path: &Path) -> Result<String, String> {
    let text = read_text(path).map_err(|error| error.to_string())?;
    match text.trim() {
        "" => Err(format!("{} is empty", path.display())),
        long if long.len() > LARGEST => {
            Err(format!("{} has over {} KiB", path.display(), LARGEST >> 10))
        }
        text => Ok(text.into()),
    }
}
