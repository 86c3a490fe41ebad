//! Finding the configuration, and reading as much of it as a command needs.

use std::path::{Path, PathBuf};

use anyhow::Context;
use directories::ProjectDirs;
use rouse_config::{Document, read_text};
use rouse_connect::{KEY_VARIABLE, Secrets};

use super::{Config, FILE_NAME, appwrite, file::File, placeholders};
use crate::{
    ErrorKind,
    store::{ConfigRecord, Storage},
};

/// Called with the error when a command falls back to the last applied configuration.
pub(super) type OnFallback = fn(&anyhow::Error);

/// The configuration's text, read once since it may be a pipe. With no file the text is empty.
pub struct ConfigFile {
    path: Option<PathBuf>,
    text: String,
}

impl ConfigFile {
    /// Reads `path`, or else the file in one of the usual places.
    pub fn read(path: Option<PathBuf>) -> anyhow::Result<Self> {
        let path = path.or_else(find_file);
        let text = path.as_deref().map(read_text).transpose()?;
        let text = text.unwrap_or_default();
        Ok(Self { path, text })
    }

    /// Reads the same file again, unless it was a pipe.
    pub fn reread(&self) -> Self {
        let file = self.path.as_deref().filter(|path| path.is_file());
        let text = file.and_then(|path| read_text(path).ok());
        let (path, text) = (self.path.clone(), text.unwrap_or_else(|| self.text.clone()));
        Self { path, text }
    }

    /// Loads the file for a command that uses every key, so each variable must be set.
    pub fn load_whole(&self) -> anyhow::Result<Config> {
        self.config(&|_, _| None)?.with_all_instructions()
    }

    /// Loads the file for a command that uses only the secrets of these top-level tables.
    pub fn load_using(&self, tables: &[&str]) -> anyhow::Result<Config> {
        self.config_using(tables)?.with_all_instructions()
    }

    fn config_using(&self, tables: &[&str]) -> anyhow::Result<Config> {
        let values = self.last_applied().unwrap_or_default().values;
        self.config(&|key, written| {
            let is_used = key.first().is_some_and(|table| tables.contains(table));
            (values.get(written).cloned())
                .or_else(|| placeholders::for_key(key, written).filter(|_| !is_used))
        })
    }

    /// Loads the file for a command that uses no secret. If the file is invalid, this warns and
    /// returns the last applied configuration, so that a typo never keeps the owner from acting.
    pub fn load(&self, warn: OnFallback) -> anyhow::Result<Config> {
        let on_fallback = Some(warn);
        match self.config_using(&[]) {
            Ok(config) => {
                if let Some(problem) = &config.instruction_files.problem {
                    warn(&config.locate(problem).into());
                }
                Ok(Config {
                    on_fallback,
                    ..config
                })
            }
            Err(error) => self.fall_back(error, warn),
        }
    }

    /// Finds the store, even if the rest of the file is invalid.
    pub fn find_storage(&self) -> anyhow::Result<Storage> {
        // Loading registers the file's secrets with the redactor, which keeps them out of output.
        let _ = self.load_using(&[]);
        self.storage()
    }

    pub(crate) fn find_storage_and_key(&self) -> anyhow::Result<(Storage, Secrets)> {
        let storage = self.storage()?;
        let file: File = self.keys(&["connections"])?.deserialize()?;
        let key = storage.variable(KEY_VARIABLE);
        let key = key.and_then(|it| it.parse().ok());
        let secrets = (file.connections).secrets(key, &storage.base_dir, &storage.data_dir);
        Ok((storage, secrets))
    }

    fn name(&self) -> &Path {
        self.path.as_deref().unwrap_or(FILE_NAME.as_ref())
    }

    fn keys(&self, keys: &[&str]) -> anyhow::Result<Document> {
        Ok(Document::read_keys(self.name(), &self.text, keys)?)
    }

    fn storage(&self) -> anyhow::Result<Storage> {
        let document = self.keys(&["data_dir", "store"])?;
        storage(self.path.as_deref(), &document.deserialize()?, &document)
    }

    fn last_applied(&self) -> Option<ConfigRecord> {
        let record = ConfigRecord::read(&self.storage().ok()?.data_dir)?;
        record.is_of(self.path.as_ref()?).then_some(record)
    }

    fn config(&self, fallback: rouse_config::Fallback<'_>) -> anyhow::Result<Config> {
        let document = Document::read_as(self.name(), &self.text, fallback)?;
        Config::new(document, self.path.as_deref())
    }

    fn fall_back(&self, error: anyhow::Error, warn: OnFallback) -> anyhow::Result<Config> {
        let text = self.last_applied().and_then(|record| record.text);
        let earlier = text.filter(|text| *text != self.text).map(|text| Self {
            path: self.path.clone(),
            text,
        });
        let Some(Ok(config)) = earlier.map(|earlier| earlier.config_using(&[])) else {
            return Err(error);
        };
        warn(&error);
        Ok(config)
    }
}

impl Config {
    /// Falls back as [`ConfigFile::load`] does, for an error that was found after loading.
    pub(crate) fn fall_back(&self, error: rouse_config::Error) -> anyhow::Result<Self> {
        let file = ConfigFile {
            path: self.path.clone(),
            text: self.document.text().to_owned(),
        };
        match self.on_fallback {
            Some(warn) => file.fall_back(error.into(), warn),
            None => Err(error.into()),
        }
    }
}

pub(super) fn storage(
    path: Option<&Path>,
    file: &File,
    document: &Document,
) -> anyhow::Result<Storage> {
    let absolute = std::path::absolute(path.unwrap_or(FILE_NAME.as_ref()))
        .context("cannot find the current folder")?;
    let base_dir = absolute.parent().unwrap_or(&absolute).to_owned();
    let data_dir = match (&file.data_dir, user_folders()) {
        (Some(data_dir), _) => data_dir.resolve(&base_dir),
        (None, Some(folders)) => folders.data_local_dir().to_owned(),
        (None, None) => {
            Err(ErrorKind::Invalid.because("you have no home folder, so set `data_dir`"))?
        }
    };
    Ok(Storage {
        address: file.store().map_err(|problem| document.locate(&problem))?,
        configuration: path.map(|_| absolute),
        base_dir,
        data_dir,
        disk_reserve: Some(file.limits.for_store().disk_reserve),
        is_default: file.data_dir.is_none(),
        is_stateless: appwrite::is_alone(document.text()),
    })
}

fn find_file() -> Option<PathBuf> {
    let folders = user_folders();
    let users = folders.as_ref().map(|it| it.config_dir().join(FILE_NAME));
    // Otherwise a command would open the default store with an empty configuration.
    let of_default_store =
        folders.and_then(|it| Some(ConfigRecord::read(it.data_local_dir())?.path));
    // A broken link is found too, and reported: it should not pass for an empty set-up.
    [Some(FILE_NAME.into()), users, of_default_store]
        .into_iter()
        .flatten()
        .find(|path: &PathBuf| path.symlink_metadata().is_ok())
}

fn user_folders() -> Option<ProjectDirs> {
    ProjectDirs::from("", "", "rouse")
}
