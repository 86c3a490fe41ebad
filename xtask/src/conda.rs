//! The servers that the tests need and Debian lacks, from conda-forge.

use std::{fs, io, path::Path, process::Command};

use crate::run;

const PACKAGES: &[&str] = &["gitea=1.25", "ntfy=2.21", "otel-tui=0.7.1"];

pub(crate) fn install(root: &Path) -> io::Result<()> {
    install_in(&root.join("target/conda"), PACKAGES)?;
    // It has a folder of its own, because a test copies that.
    install_in(&root.join("target/postgres"), &["postgresql=18"])
}

fn install_in(folder: &Path, packages: &[&str]) -> io::Result<()> {
    let wanted = packages.join("\n");
    let installed = folder.join("installed.txt");
    if fs::read_to_string(&installed).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    eprintln!("Installing {} with micromamba", packages.join(", "));
    run(Command::new("micromamba")
        .args(["create", "--yes", "--quiet", "--override-channels"])
        .args(["--channel", "conda-forge", "--prefix"])
        .arg(folder)
        .args(packages))?;
    fs::write(installed, wanted)
}
