//! The benchmark at a thousandth of its size, to keep it working. No figure is judged.

use std::{env, io::Write, path::Path, process::Command};

#[test]
fn every_contender_delivers_everything_in_every_scenario() {
    let bench = Path::new(env!("CARGO_BIN_EXE_rouse-bench"));
    let node = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("tests/peers/node_modules");
    if !bench.with_file_name("rouse").exists() || !node.exists() {
        let notice = "SKIPPED the benchmark's test: run it with `cargo xtask test`\n";
        assert!(env::var_os("ROUSE_NO_SKIP").is_none(), "{notice}");
        return std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    let args = ["--rounds", "1", "--shrink", "1000", "--ids"];
    let output = Command::new(bench).args(args).output().unwrap();
    let (figures, errors) = (
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    assert!(output.status.success(), "{figures}{errors}");
    assert!(
        figures.contains("2 replicas") && !figures.contains("NaN"),
        "{figures}"
    );
}
