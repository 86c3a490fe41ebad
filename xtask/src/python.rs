//! The Python peer, in a virtual environment of its own.

use std::{fs, io, path::Path, process::Command};

use crate::run;

pub(crate) fn install(root: &Path) -> io::Result<()> {
    let folder = root.join("tests/peers/python");
    let requirements = fs::read(folder.join("requirements.txt"))?;
    let installed = folder.join(".venv/installed.txt");
    if fs::read(&installed).is_ok_and(|installed| installed == requirements) {
        return Ok(());
    }
    eprintln!("Installing the Python peer in tests/peers/python; it needs Python 3.11 or later");
    run(Command::new("python3")
        .args(["-m", "venv", "--clear", ".venv"])
        .current_dir(&folder))?;
    run(Command::new(folder.join(".venv/bin/pip"))
        .args([
            "install",
            "--quiet",
            "--disable-pip-version-check",
            "-r",
            "requirements.txt",
        ])
        .current_dir(&folder))?;
    fs::write(installed, requirements)
}
