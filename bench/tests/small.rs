//! The benchmark at a thousandth of its size, to keep it working, and a short chaos run. The
//! measured numbers are not checked.

use std::{env, io::Write, path::Path, process::Command};

fn skip(why: &str) {
    let notice = format!("SKIPPED a test of the benchmark or the chaos run: {why}\n");
    assert!(env::var_os("ROUSE_NO_SKIP").is_none(), "{notice}");
    std::io::stderr().write_all(notice.as_bytes()).unwrap();
}

/// Runs the benchmark program, and returns whether it succeeded and all that it printed.
fn run(args: &str) -> Option<(bool, String)> {
    let bench = Path::new(env!("CARGO_BIN_EXE_rouse-bench"));
    let node = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("tests/peers/node_modules");
    if !bench.with_file_name("rouse").exists() || !node.exists() {
        skip("run it with `cargo xtask test`");
        return None;
    }
    let mut command = Command::new(bench);
    let output = test_postgres::is_installed().then(|| command.args(args.split(' ')).output())?;
    let output = output.unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    Some((output.status.success(), printed))
}

#[test]
fn every_contender_delivers_everything_in_every_scenario() {
    if test_nats::program().is_none() {
        return skip("`cargo xtask test` installs nats-server");
    }
    let Some((passed, figures)) = run("--rounds 1 --shrink 1000") else {
        return;
    };
    assert!(
        passed && figures.contains("2 replicas") && !figures.contains("NaN"),
        "{figures}"
    );
}

#[test]
fn chaos_loses_nothing_on_either_store() {
    let Some((passed, report)) = run("chaos --seeds 1") else {
        return;
    };
    if report.contains("cannot mount a small disk") {
        return skip("it may not mount a small disk");
    }
    assert!(
        passed && report.matches("nothing lost").count() == 2,
        "{report}"
    );
}

#[test]
fn the_checker_catches_a_planted_fault_on_either_store() {
    let Some((passed, report)) = run("chaos --seeds 1 --plant --no-disk-faults") else {
        return;
    };
    let rules = ["Lost, ", "CursorPassed, ", "CalledTwice, ", "Unapproved, "];
    let caught = rules.map(|rule| report.matches(rule).count());
    assert!(!passed && caught == [2; 4], "{report}");
}
