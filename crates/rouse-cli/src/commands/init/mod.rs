//! `rouse init`: a configuration that works as it is, and its secrets.

use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use rouse_app::config::FILE_NAME;
use rouse_config::EnvFile;

use crate::output::{errln, safe};

const TEMPLATE: &str = include_str!("template.toml");

/// The variables that the template reads.
const SECRETS: [&str; 2] = ["ROUSE_APP_TOKEN", "GITHUB_WEBHOOK_SECRET"];

/// What must stay out of version control. A new data folder also ignores itself.
const PRIVATE_FILES: [&str; 3] = [".env", "/data/", "results.jsonl"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file to write
    #[arg(long, short, value_name = "FILE", default_value = FILE_NAME)]
    config: PathBuf,
}

pub(crate) fn run(Args { config: path }: Args) -> anyhow::Result<()> {
    if path.symlink_metadata().is_ok() {
        bail!(
            "{} already exists, and was left as it is; to write another, pass --config FILE",
            path.display()
        );
    }
    let folder = path.parent().unwrap_or(Path::new(""));
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;

    let env_path = folder.join(".env");
    // Do this first, so that `git add` can never pick up the secrets.
    let ignore_path = folder.join(".gitignore");
    let has_ignored = ignore_private_files(&ignore_path)?;
    let added = add_secrets(&env_path)?;
    let mut new = OpenOptions::new();
    write(&path, new.write(true).create_new(true), TEMPLATE)?;

    let shown = safe(&path.display().to_string());
    errln!("Wrote {shown}.");
    if !added.is_empty() {
        let (added, shown) = (added.join(" and "), safe(&env_path.display().to_string()));
        errln!("Put a new {added} in {shown}.");
        if fs::metadata(&env_path).is_ok_and(|file| file.mode() & 0o077 != 0) {
            errln!("Other users can read it; `chmod 600` it.");
        }
    }
    if has_ignored {
        let shown = safe(&ignore_path.display().to_string());
        errln!("Listed the secrets, the store and the results in {shown}.");
    }
    let flag = match path == Path::new(FILE_NAME) {
        true => String::new(),
        false => format!(" --config '{}'", shown.replace('\'', r"'\''")),
    };
    errln!(
        r#"
Next:
  1. Start Rouse:       rouse up{flag}
  2. In another shell:  rouse publish{flag} hello '{{"from": "me"}}'
  3. Read the answer in results.jsonl, beside the configuration.
  4. Edit {shown} to use your own agent and repository."#
    );
    Ok(())
}

/// Adds the secrets that the file lacks, and returns their names. Nothing in it is changed.
fn add_secrets(path: &Path) -> anyhow::Result<Vec<&'static str>> {
    let saved = EnvFile::read(path)?;
    let mut missing = SECRETS.to_vec();
    missing.retain(|&name| saved.get(name) == Ok(None));
    let line = |name| format!("{name}={}\n", rouse_ids::random_hex::<32>());
    let lines = String::from_iter(missing.iter().map(line));
    append(path, &lines, 0o600)?;
    Ok(missing)
}

/// Returns whether the file lacked any of them.
pub(super) fn ignore_private_files(path: &Path) -> anyhow::Result<bool> {
    let listed = fs::read_to_string(path).unwrap_or_default();
    let mut missing = PRIVATE_FILES.to_vec();
    missing.retain(|&name| !listed.lines().any(|line| line == name));
    let lines = String::from_iter(missing.iter().map(|name| format!("{name}\n")));
    append(path, &lines, 0o644)?;
    Ok(!lines.is_empty())
}

/// `mode` is for a file that does not exist yet.
pub(super) fn append(path: &Path, lines: &str, mode: u32) -> anyhow::Result<()> {
    let start = match fs::read(path) {
        _ if lines.is_empty() => return Ok(()),
        Ok(bytes) if bytes.contains(&0) => bail!(
            "cannot add to {}, which is in UTF-16; save it as UTF-8",
            path.display()
        ),
        Ok(bytes) if bytes.last().is_some_and(|&last| last != b'\n') => "\n",
        _ => "",
    };
    let mut options = OpenOptions::new();
    options.append(true).create(true).mode(mode);
    write(path, &options, &format!("{start}{lines}"))
}

fn write(path: &Path, options: &OpenOptions, text: &str) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let mut file = options.open(path)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
