//! What an agent may reach. The sandbox enforces this value, and the owner reads its description.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use rouse_config::{ConfigPath, EnvValue};

use super::{
    proxy::{HostRule, ModelApi},
    sign_in::{Refresh, SignIn},
};

/// Everything that an agent may reach beyond the system and its own program.
pub(crate) struct Policy {
    /// If unset, its folder is the run's own, or the case's.
    pub(crate) workdir: Option<ConfigPath>,
    pub(crate) writes_its_folder: bool,
    pub(crate) read: Vec<ConfigPath>,
    pub(crate) write: Vec<ConfigPath>,
    pub(crate) hosts: Vec<HostRule>,
    /// The models that the proxy calls for it, with the owner's keys.
    pub(crate) apis: Vec<ModelApi>,
    pub(crate) sign_in: Option<SignIn>,
    /// Its variables, with no key among them.
    pub(crate) env: BTreeMap<String, String>,
    /// Variables that it does not get, since they name folders of the owner's.
    pub(crate) unset: Vec<&'static str>,
    pub(crate) model: Option<String>,
    /// Whether it may start Rouse's own program, as the bridge to its tools.
    pub(crate) starts_rouse: bool,
}

/// What no run may touch, whatever its agent's settings say.
#[derive(Debug, Clone, Default)]
pub struct Protected {
    pub data_dir: PathBuf,
    /// The configuration, the store and the files of keys.
    pub private: Vec<PathBuf>,
    /// Private files that need not exist yet: `.env`, and those of `file` destinations.
    pub reserved: Vec<PathBuf>,
    /// Folders whose files Rouse trusts or hands out. No run may replace one with a link.
    pub folders: Vec<PathBuf>,
    /// A run that could change the files of these would get out.
    pub commands: Vec<OwnersCommand>,
    pub console_port: Option<u16>,
}

/// A command that Rouse runs as the owner.
#[derive(Debug, Clone)]
pub struct OwnersCommand {
    pub words: Vec<String>,
    /// The folder that it starts in.
    pub cwd: PathBuf,
    /// Its own `PATH`, if it does not get Rouse's.
    pub path: Option<OsString>,
}

impl OwnersCommand {
    pub fn new(words: Vec<String>, cwd: PathBuf, env: &BTreeMap<String, EnvValue>) -> Self {
        let path = env.get("PATH").map(|it| it.expose().into());
        Self { words, cwd, path }
    }
}

impl Policy {
    /// Whether the proxy sees every reply of the agent's model.
    pub(crate) fn counts_cost(&self) -> bool {
        !self.apis.is_empty() && self.sign_in.is_none()
    }

    /// Plain sentences, each without its full stop.
    pub(crate) fn describe(&self) -> Vec<String> {
        let shown = |path: &ConfigPath| match path.as_path() {
            here if here == Path::new(".") => "the configuration's folder".to_owned(),
            path => path.display().to_string(),
        };
        let mut reads = vec!["the system".to_owned(), "its own program".to_owned()];
        let mut writes = Vec::new();
        let folder = (self.workdir.as_ref()).map_or("a folder of its own".into(), shown);
        match self.writes_its_folder {
            true => writes.push(folder),
            false => reads.push(folder),
        }
        reads.extend(self.read.iter().map(shown));
        writes.extend(self.write.iter().map(shown));
        writes.push("temporary files".into());

        let models = self.apis.iter().filter_map(|api| api.url.host_str());
        let models = models.map(|host| format!("its model at {host}"));
        let hosts = Vec::from_iter(models.chain(self.hosts.iter().map(HostRule::to_string)));
        let mut sentences = vec![
            format!("It reads only {}", list(&reads)),
            format!("It reads and writes {}", list(&writes)),
            match hosts.is_empty() {
                true => "It reaches no host".into(),
                false => format!("It reaches only {}", list(&hosts)),
            },
        ];
        if !self.apis.is_empty() {
            sentences.push("It never gets the model's API key".into());
        }
        if let Some(sign_in) = &self.sign_in {
            let file = sign_in.file.display();
            sentences.push(match sign_in.refresh {
                Refresh::Outside => format!("It reads your sign-in, {file}"),
                _ => format!("It reads and writes your sign-in, {file}"),
            });
        }
        if self.env.keys().any(|name| is_secret(name)) {
            let names = Vec::from_iter(self.env.keys().filter(|name| is_secret(name)).cloned());
            sentences.push(format!("It gets {} as you set them", list(&names)));
        }
        sentences
    }
}

fn is_secret(variable: &str) -> bool {
    let words = ["KEY", "PASSWORD", "SECRET", "TOKEN"];
    (variable.to_uppercase().split('_')).any(|part| words.contains(&part))
}

fn list(items: &[String]) -> String {
    match items {
        [all @ .., last] if !all.is_empty() => format!("{} and {last}", all.join(", ")),
        _ => items.concat(),
    }
}
