//! `rouse init`: a configuration that works as it is, and its secrets.

use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};

use crate::{
    config::FILE_NAME,
    output::{errln, safe},
};

const TEMPLATE: &str = include_str!("template.toml");

/// The variables that the template reads.
const SECRETS: [&str; 2] = ["ROUSE_APP_TOKEN", "GITHUB_WEBHOOK_SECRET"];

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
    let added = add_secrets(&env_path)?;
    let mut new = OpenOptions::new();
    write(&path, new.write(true).create_new(true), TEMPLATE)?;

    let shown = safe(&path.display().to_string());
    errln!("Wrote {shown}.");
    if !added.is_empty() {
        let (added, shown) = (added.join(" and "), safe(&env_path.display().to_string()));
        errln!("Put a new {added} in {shown}. Keep that file out of version control.");
        if env_path
            .metadata()
            .is_ok_and(|file| file.mode() & 0o077 != 0)
        {
            errln!("Other users can read it; `chmod 600` it.");
        }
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
    let saved = rouse_config::read_env_file(path)?;
    let missing = Vec::from_iter(
        SECRETS
            .into_iter()
            .filter(|&name| !saved.contains_key(name)),
    );
    if missing.is_empty() {
        return Ok(missing);
    }
    let mut lines = match fs::read(path) {
        Ok(bytes) if bytes.contains(&0) => bail!(
            "cannot add to {}, which is in UTF-16; save it as UTF-8",
            path.display()
        ),
        Ok(bytes) if bytes.last().is_some_and(|&last| last != b'\n') => "\n".to_owned(),
        _ => String::new(),
    };
    for name in &missing {
        let mut secret = [0; 32];
        aws_lc_rs::rand::fill(&mut secret).map_err(|_| anyhow!("cannot get random bytes"))?;
        lines += &format!("{name}={}\n", hex::encode(secret));
    }
    let mut private = OpenOptions::new();
    write(path, private.append(true).create(true).mode(0o600), &lines)?;
    Ok(missing)
}

fn write(path: &Path, options: &OpenOptions, text: &str) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let mut file = options.open(path)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
