//! The `.env` file: lines of `NAME=value`.
//!
//! Values are taken as written. The `dotenvy` crate expands `$x` inside them, which would
//! silently cut a secret such as `pa$sword` short, and its errors quote the line.

use std::{collections::HashMap, path::Path};

use crate::{Error, expand::is_variable_name, text::read_text};

/// The variables in the `.env` file at `path`, or none if there is no such file.
pub fn read_env_file(path: &Path) -> Result<HashMap<String, String>, Error> {
    // A folder named `.env` is usually a Python environment.
    if !path.exists() || path.is_dir() {
        return Ok(HashMap::new());
    }
    parse(&read_text(path)?).map_err(|(line, message)| Error::new(path, Some(line), message))
}

fn parse(text: &str) -> Result<HashMap<String, String>, (usize, &'static str)> {
    let mut variables = HashMap::new();
    let mut lines = (1..).zip(text.lines());
    while let Some((number, line)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, value) = line
            .strip_prefix("export ")
            .unwrap_or(line)
            .split_once('=')
            .map(|(name, value)| (name.trim(), value))
            // Other programs that share the file allow dots and dashes in their names.
            .filter(|(name, _)| is_variable_name(&name.replace(['.', '-'], "_")))
            .ok_or((number, "expected NAME=value"))?;
        let trimmed = value.trim_start();
        let value = match trimmed.chars().next() {
            Some(quote @ ('"' | '\'')) => {
                let later_lines = lines.by_ref().map(|(_, line)| line);
                unquote(quote, &trimmed[1..], later_lines).map_err(|message| (number, message))?
            }
            _ => without_comment(value).trim().to_owned(),
        };
        variables.insert(name.to_owned(), value);
    }
    Ok(variables)
}

/// A `#` starts a comment only after white space.
fn without_comment(text: &str) -> &str {
    let comment = text
        .match_indices('#')
        .find(|&(at, _)| text[..at].ends_with(char::is_whitespace));
    comment.map_or(text, |(at, _)| &text[..at])
}

/// Reads up to the closing `quote`, which may be on a later line.
fn unquote<'a>(
    quote: char,
    first_line: &'a str,
    later_lines: impl Iterator<Item = &'a str>,
) -> Result<String, &'static str> {
    let mut value = String::new();
    for line in [first_line].into_iter().chain(later_lines) {
        let mut chars = line.chars();
        while let Some(c) = chars.next() {
            if c == quote {
                return match without_comment(chars.as_str()).trim() {
                    "" => Ok(value),
                    _ => Err("there is more text after the value's closing quote"),
                };
            }
            let escaped = match (quote, c, chars.clone().next()) {
                ('"', '\\', Some('n')) => Some('\n'),
                ('"', '\\', next @ Some('"' | '\\')) => next,
                _ => None,
            };
            if escaped.is_some() {
                chars.next();
            }
            value.push(escaped.unwrap_or(c));
        }
        value.push('\n');
    }
    Err("the value's quote is never closed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_values_as_written() {
        for (text, value) in [
            ("A=pa$sword${X}", "pa$sword${X}"),
            ("export A = two words  # why", "two words"),
            ("A=a#b=c==", "a#b=c=="),
            (r"A=C:\new\folder", r"C:\new\folder"),
            ("A=", ""),
            ("A= # none", ""),
            (r"A=' a # \n '", r" a # \n "),
            (r#"A="a\n\"b\" \\ \x" # why"#, "a\n\"b\" \\ \\x"),
            ("A=\"one\n# two\"\nB=3", "one\n# two"),
            ("# A=0\n\nA=1\nother.name-x=2\nA=last", "last"),
        ] {
            assert_eq!(parse(text).unwrap()["A"], value, "{text}");
        }
    }

    #[test]
    fn gives_the_line_of_a_fault() {
        for (text, line) in [
            ("A=1\njust a secret", 2),
            ("\n\nset A=1", 3),
            ("A=1\nB=\"open\nC=3", 2),
            ("A='x'y", 1),
        ] {
            assert_eq!(parse(text).unwrap_err().0, line, "{text}");
        }
    }
}
