//! The servers that the tests need and Debian lacks, from conda-forge.

use std::{fs, io, path::Path, process::Command};

use crate::run;

const PACKAGES: &[&str] = &["gitea=1.25", "ntfy=2.21"];

pub(crate) fn install(root: &Path) -> io::Result<()> {
    let (folder, wanted) = (root.join("target/conda"), PACKAGES.join("\n"));
    let installed = folder.join("installed.txt");
    if fs::read_to_string(&installed).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    eprintln!("Installing {} with micromamba", PACKAGES.join(", "));
    run(Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--override-channels"])
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(&folder)
        .args(PACKAGES))?;
    fs::write(installed, wanted)
}
