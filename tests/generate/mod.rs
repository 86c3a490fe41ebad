//! Makes the schema and the two reference pages from the code.
//!
//! Each test fails if its file is out of date. Under `cargo xtask generate`, it writes the file.

mod commands;
mod schema;
mod settings;

use std::{env, fs, path::Path};

#[test]
#[cfg_attr(not(feature = "full"), ignore = "it needs `--features full`")]
fn the_schema_is_up_to_date() {
    let text = serde_json::to_string_pretty(&schema::build()).unwrap();
    check_or_write("rouse.schema.json", &text);
}

#[test]
#[cfg_attr(not(feature = "full"), ignore = "it needs `--features full`")]
fn the_page_of_settings_is_up_to_date() {
    let text = settings::page(&schema::build());
    check_or_write("docs/reference/settings.md", &text);
}

#[test]
fn the_page_of_commands_is_up_to_date() {
    check_or_write("docs/reference/commands.md", &commands::page());
}

fn check_or_write(name: &str, text: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let (path, text) = (root.join(name), format!("{}\n", text.trim_end()));
    if env::var_os("ROUSE_GENERATE").is_some() {
        return fs::write(path, text).unwrap();
    }
    let is_current = fs::read_to_string(path).is_ok_and(|saved| saved == text);
    assert!(
        is_current,
        "{name} is out of date: run `cargo xtask generate`"
    );
}

/// A Markdown table with a blank line after it, or nothing if it has no rows.
fn table<const N: usize>(header: [&str; N], rows: &[[String; N]]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut text = format!("| {} |\n|{}\n", header.join(" | "), "---|".repeat(N));
    for row in rows {
        let cells = row.each_ref().map(|cell| cell.replace('|', "\\|"));
        text += &format!("| {} |\n", cells.join(" | "));
    }
    text + "\n"
}

/// Like "a, b or c".
fn alternatives(words: &[String]) -> String {
    match words {
        [rest @ .., last] if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
        _ => words.concat(),
    }
}
