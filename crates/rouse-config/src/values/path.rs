use std::{
    env,
    path::{Path, PathBuf},
    str::FromStr,
};

use serde::{Deserialize, Deserializer};

use super::{InvalidValue, parse_string};

/// A path that may be relative to the configuration's folder, or start with `~`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigPath(PathBuf);

impl ConfigPath {
    /// The path as it was written, but for `~`.
    pub fn as_path(&self) -> &Path {
        &self.0
    }

    /// The path, starting at `base` (the configuration's folder) if it is relative.
    pub fn resolve(&self, base: &Path) -> PathBuf {
        // Collecting the components drops any `.` among them.
        base.join(&self.0).components().collect()
    }
}

impl FromStr for ConfigPath {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        if text.trim().is_empty() {
            return Err(InvalidValue("a path cannot be empty"));
        }
        let Ok(rest) = Path::new(text).strip_prefix("~") else {
            return Ok(Self(text.into()));
        };
        let home = env::home_dir().ok_or(InvalidValue(
            "there is no home folder for `~`; set HOME, or write the whole path",
        ))?;
        Ok(Self(home.join(rest)))
    }
}

impl<'de> Deserialize<'de> for ConfigPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_string(deserializer, "a path in quotes")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolves_relative_home_and_absolute_paths() {
        let resolve = |text: &str| {
            text.parse::<ConfigPath>()
                .unwrap()
                .resolve("/base".as_ref())
        };
        let home = env::home_dir().unwrap();
        assert_eq!(resolve("./data").as_os_str(), "/base/data");
        assert_eq!(resolve("/var/data"), Path::new("/var/data"));
        assert_eq!(resolve("~"), home);
        assert_eq!(resolve("~/data"), home.join("data"));
        assert_eq!(resolve("~backup"), Path::new("/base/~backup"));
    }
}
