use std::{
    cell::RefCell,
    collections::BTreeSet,
    env,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use toml::de::DeTable;

use crate::{
    Error, Problem,
    env_file::read_env_file,
    expand::Used,
    text::{Lines, read_text},
    tree::{Builder, Node},
};

/// A configuration file, parsed and with its `${NAME}` references filled in.
pub struct Document {
    path: PathBuf,
    root: Node,
    used: Used,
    from_shell: BTreeSet<String>,
}

impl Document {
    /// Reads the file at `path`. Variables come from the environment, then from the `.env` beside
    /// the file. The environment is left as it is, so child processes inherit nothing from `.env`.
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::read_part(path, None)
    }

    /// Reads some top-level keys, and needs no variable that only other keys use.
    pub fn read_keys(path: &Path, keys: &[&str]) -> Result<Self, Error> {
        Self::read_part(path, Some(keys))
    }

    fn read_part(path: &Path, only: Option<&[&str]>) -> Result<Self, Error> {
        let text = read_text(path)?;
        // A file that needs no variable does not depend on a `.env` kept for another program.
        let saved = match text.contains("${") {
            true => read_env_file(&path.with_file_name(".env"))?,
            false => Default::default(),
        };
        let from_shell = RefCell::new(BTreeSet::new());
        let lookup = |name: &str| {
            let (own, saved) = (env::var(name).ok(), saved.get(name).cloned());
            if own.is_some() && own != saved {
                from_shell.borrow_mut().insert(name.to_owned());
            }
            own.or(saved)
        };
        let mut document = Self::parse_part(path, &text, &lookup, only)?;
        document.from_shell = from_shell.into_inner();
        Ok(document)
    }

    /// The variables that it took from the environment, and that its `.env` would not give it.
    pub fn shell_variables(&self) -> &BTreeSet<String> {
        &self.from_shell
    }

    /// Parses `text`, taking variables from `lookup`. `path` is only for messages.
    pub fn parse(
        path: &Path,
        text: &str,
        lookup: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Self, Error> {
        Self::parse_part(path, text, lookup, None)
    }

    fn parse_part(
        path: &Path,
        text: &str,
        lookup: &dyn Fn(&str) -> Option<String>,
        only: Option<&[&str]>,
    ) -> Result<Self, Error> {
        let lines = Lines::of(text);
        let mut table = DeTable::parse(text)
            .map_err(|error| {
                let line = error.span().map(|span| lines.at(span.start));
                let source = line.and_then(|line| text.lines().nth(line - 1));
                let hint = source.map_or("", syntax_hint);
                Error::new(path, line, format!("{}{hint}", error.message()))
            })?
            .into_inner();
        if let Some(keys) = only {
            table = table
                .into_iter()
                .filter(|(it, _)| keys.contains(&it.get_ref().as_ref()))
                .collect();
        }
        let mut used = Used::default();
        let mut builder = Builder {
            lines: &lines,
            lookup,
            used: &mut used,
        };
        let value = builder
            .table(&[], &table)
            .map_err(|(line, problem)| Error::new(path, Some(line), problem))?;
        Ok(Self {
            path: path.to_owned(),
            root: Node { line: 0, value },
            used,
            from_shell: BTreeSet::new(),
        })
    }

    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, Error> {
        T::deserialize(&self.root).map_err(|fault| self.locate(&fault.explain::<T>(&self.root)))
    }

    /// The top-level keys whose values differ between the two, once variables are filled in.
    pub fn changed_keys<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        let keys = self.root.keys().chain(other.root.keys());
        keys.filter(|key| self.root.child(key) != other.root.child(key))
            .collect()
    }

    /// A text that is the same for two documents just if these top-level keys are. It holds secrets.
    pub fn canonical_form(&self, keys: &[&str]) -> String {
        let entry = |key: &&str| {
            Some(format!(
                "{key:?}={}",
                self.root.child(key)?.canonical_form()
            ))
        };
        keys.iter().filter_map(entry).collect()
    }

    /// Gives a problem its file and line. A key that is absent gets the line of its table.
    pub fn locate(&self, problem: &Problem) -> Error {
        let line = self.root.nearest(problem.key()).line;
        let problem = Problem::new(problem.key(), self.used.hide_in(problem.message()));
        Error::new(&self.path, (line > 0).then_some(line), problem)
    }
}

/// Names the usual causes of a syntax error that are hard to see in the line itself.
fn syntax_hint(line: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’']) {
        "; this line has curly quotes, and TOML needs straight ones"
    } else if line.chars().any(|c| c.is_whitespace() && !c.is_ascii()) {
        "; this line has a special space, such as a no-break space: type it again"
    } else if line.starts_with("```") {
        "; this line is a Markdown code fence: remove it"
    } else if line.contains(":\\") {
        r"; put a Windows path in single quotes, like 'C:\data'"
    } else {
        ""
    }
}
