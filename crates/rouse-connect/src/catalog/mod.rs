//! The servers that can be installed by name: those built in, and the owner's own.

mod entry;
mod keys;
pub(crate) mod plan;
pub(crate) mod safety;
mod template;
#[cfg(test)]
mod tests;
mod values;

use std::{collections::BTreeMap, fs, io, path::Path, sync::LazyLock};

use include_dir::{Dir, include_dir};
use rouse_config::{Document, Problem, read_text};

pub use self::{
    entry::{Entry, EntryOAuth, EntryTransport, Variable},
    plan::Plan,
    template::Template,
    values::Values,
};

/// The entries that come with Rouse, one file each.
static BUILT_IN: LazyLock<BTreeMap<String, Entry>> = LazyLock::new(|| {
    static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/catalog/entries");
    let read = |file: &include_dir::File<'_>| {
        let name = file.path().to_str()?.strip_suffix(".toml")?;
        let entry = parse(name.as_ref(), name, file.contents_utf8()?);
        Some((name.to_owned(), entry.expect("a test reads every entry")))
    };
    FILES.files().filter_map(read).collect()
});

/// The owner's folder of entries, beside the configuration file.
pub const FOLDER: &str = "catalog";

/// What is wrong with a file of the catalog, or with its folder, and where.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct CatalogError {
    name: String,
    message: String,
}

/// The entries that can be installed, and the errors of the files that were left out.
#[derive(Debug, Clone)]
pub struct Catalog {
    entries: BTreeMap<String, Entry>,
    errors: Vec<CatalogError>,
}

impl Catalog {
    /// Each `NAME.toml` in `folder`, which need not exist, replaces a built-in entry of that name.
    ///
    /// A broken file hides the built-in entry too, since its author did not want that server.
    pub fn load(folder: &Path) -> Result<Self, CatalogError> {
        let mut catalog = Self {
            entries: BUILT_IN.clone(),
            errors: Vec::new(),
        };
        let listed = fs::read_dir(folder).and_then(|files| {
            let paths = files.map(|file| Ok(file?.path()));
            paths.collect::<io::Result<Vec<_>>>()
        });
        let mut paths = match listed {
            Ok(paths) => paths,
            Err(_) if !folder.is_dir() => Vec::new(),
            Err(error) => {
                return Err(CatalogError {
                    name: String::new(),
                    message: format!("cannot read the catalog in {}: {error}", folder.display()),
                });
            }
        };
        paths.sort();
        for path in paths {
            catalog.add(&path);
        }
        Ok(catalog)
    }

    fn add(&mut self, path: &Path) {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let file = file.to_lowercase();
        // Editors and archives leave hidden files beside the real ones.
        let Some(name) = (file.strip_suffix(".toml")).filter(|_| !file.starts_with('.')) else {
            return;
        };
        match read_text(path).and_then(|text| parse(path, name, &text)) {
            Ok(entry) => drop(self.entries.insert(name.into(), entry)),
            Err(error) => {
                self.entries.remove(name);
                self.errors.push(CatalogError {
                    name: name.into(),
                    message: error.to_string(),
                });
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    /// Sorted by name.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    /// The entries with each of `words` in their name or description, best match first.
    pub fn search(&self, words: &str) -> Vec<&Entry> {
        let words = words.trim().to_lowercase();
        let has_all = |entry: &&Entry| {
            let text = format!("{} {}", entry.name, entry.description.to_lowercase());
            words.split_whitespace().all(|word| text.contains(word))
        };
        let mut found = Vec::from_iter(self.entries().filter(has_all));
        found.sort_by_key(|entry| (entry.name != words, !entry.name.contains(&words)));
        found
    }

    pub fn errors(&self) -> &[CatalogError] {
        &self.errors
    }

    /// Why the file for the entry `name` was left out, if it was.
    pub fn error_of(&self, name: &str) -> Option<&CatalogError> {
        self.errors.iter().find(|reason| reason.name == name)
    }
}

fn parse(path: &Path, name: &str, text: &str) -> Result<Entry, rouse_config::Error> {
    // Escape `${NAME}` so that it survives parsing. The install fills it in.
    let document = Document::parse(path, &text.replace("${", "$${"), &|_| None)?;
    let mut entry: Entry = document.deserialize()?;
    if !entry.name.is_empty() && entry.name.to_lowercase() != name {
        let message = "an entry is named by its file; rename that, or remove this key";
        return Err(document.locate(&Problem::new(["name"], message)));
    }
    entry.name = name.into();
    if entry.description.trim().is_empty() {
        let message = "say in a sentence what the server is for";
        return Err(document.locate(&Problem::new(["description"], message)));
    }
    entry.check().map_err(|problem| document.locate(&problem))?;
    Ok(entry)
}
