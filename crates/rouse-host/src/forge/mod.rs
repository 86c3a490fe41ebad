//! A forge is a server that hosts git repositories and their pull requests: GitHub or Gitea.
//!
//! Rouse reaches it in two ways, both with the token of a source: through its REST [`Api`], and
//! through git, in a [`Mirror`] that no agent can write.

mod api;
mod git;
mod mirror;
mod subject;

use std::time::Duration;

use rouse_config::Secret;
use url::Url;

pub(crate) use self::{
    api::{Api, ApiError, ApiFailure},
    git::{GitError, GitFailure},
    mirror::{Mirror, Mirrors},
    subject::{Commit, Repository, Subject},
};

/// The account with which one source reaches its forge.
#[derive(Debug, Clone, PartialEq)]
pub struct Forge {
    pub kind: ForgeKind,
    pub api_url: Url,
    pub token: Option<Secret>,
    /// The shortest time between two scheduled reads of a pull request.
    pub interval: Duration,
}

/// The product that a forge runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum ForgeKind {
    GitHub,
    Gitea,
}

impl Forge {
    /// The address of the web pages, which is also where git finds the repositories.
    pub(crate) fn web_url(&self) -> Url {
        let mut url = self.api_url.clone();
        let path = self.api_url.path().trim_end_matches('/');
        let root = (path.strip_suffix("/api/v3")).or_else(|| path.strip_suffix("/api/v1"));
        url.set_path(&format!("{}/", root.unwrap_or(path)));
        if let (None, Some(host)) = (root, self.api_url.domain()) {
            // The rest of a valid domain is valid too.
            let _ = url.set_host(host.strip_prefix("api.").or(Some(host)));
        }
        url
    }

    fn git_url(&self, repository: &Repository) -> String {
        format!("{}{repository}.git", self.web_url())
    }

    fn token(&self) -> Option<&str> {
        self.token.as_ref().map(|token| token.expose().trim())
    }

    /// Outside text as a short line without the token, to explain a failure.
    fn quote(&self, said: &str) -> String {
        let said = rouse_connect::Redactor::from_iter(self.token()).text(said);
        rouse_text::truncate(&Vec::from_iter(said.split_whitespace()).join(" "), 400)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_goes_to_the_web_address_that_belongs_to_the_api() {
        for (api, web) in [
            ("https://api.github.com", "https://github.com"),
            ("https://api.acme.ghe.com/", "https://acme.ghe.com"),
            ("https://api.example.com/api/v3/", "https://api.example.com"),
            ("http://[::1]:3000/git/api/v1", "http://[::1]:3000/git"),
        ] {
            let forge = Forge {
                kind: ForgeKind::GitHub,
                api_url: api.parse().unwrap(),
                token: None,
                interval: Duration::ZERO,
            };
            let repository = Repository::parse("acme/api").unwrap();
            assert_eq!(forge.git_url(&repository), format!("{web}/acme/api.git"));
        }
    }
}
