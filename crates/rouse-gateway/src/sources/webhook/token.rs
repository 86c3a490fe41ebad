//! A secret that the sender simply repeats: `token = { header = … }`.

use aws_lc_rs::{constant_time, digest};
use rouse_config::{Problem, Secret};
use serde::Deserialize;

use crate::ingest::locator::Header;
use crate::ingest::signature::refuse;
use crate::requests::Rejection;

/// The minimum length of a token, which is its only protection against guessing.
const SHORTEST: usize = 16;

/// The `token` table of a source.
#[derive(Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("oneOf" = [{"required": ["header"]}, {"required": ["query"]}]))]
pub(crate) struct SharedToken {
    /// The header that holds the secret.
    pub header: Option<Header>,
    /// The parameter of the URL that holds the secret. Proxies log URLs, so prefer a header.
    pub query: Option<String>,
    /// The text before the secret, such as `"Bearer "`.
    #[serde(default)]
    prefix: String,
}

impl SharedToken {
    pub(crate) fn bearer() -> Self {
        Self {
            header: "Authorization".to_owned().try_into().ok(),
            query: None,
            prefix: "Bearer ".into(),
        }
    }

    pub(crate) fn in_query(name: &str) -> Self {
        Self {
            header: None,
            query: Some(name.to_owned()),
            prefix: String::new(),
        }
    }

    pub(crate) fn check(&self, secrets: &[Secret]) -> Result<(), Problem> {
        if self.header.is_some() == self.query.is_some() {
            return Err(Problem::new(["token"], "needs either `header` or `query`"));
        }
        let is_fit = |secret: &Secret| {
            let text = secret.expose();
            text.len() >= SHORTEST && text.bytes().all(|byte| byte.is_ascii_graphic())
        };
        if !secrets.iter().all(is_fit) {
            let rule = format!(
                "a shared token is at least {SHORTEST} ASCII characters, with no space; \
                 `openssl rand -hex 32` makes one"
            );
            return Err(Problem::new(["secret"], rule));
        }
        Ok(())
    }

    pub(crate) fn verify(
        &self,
        headers: &http::HeaderMap,
        query: &str,
        secrets: &[Secret],
    ) -> Result<(), Rejection> {
        let (given, location) = match &self.header {
            Some(name) => (name.find(headers).map(Into::into), format!("{name} header")),
            None => {
                let name = self.query.as_deref().unwrap_or_default();
                // A token has no space, so a plus that was pasted as it is stays a plus.
                let query = query.replace('+', "%2B");
                let found = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name);
                let given = found.map(|(_, value)| value.into_owned());
                (given, format!("?{name}= in the URL"))
            }
        };
        let given: String = given.ok_or_else(|| refuse(format!("there is no {location}")))?;
        // Hashes are compared, so that not even the length shows in the time that it takes.
        let hash = |text: &str| digest::digest(&digest::SHA256, text.as_bytes());
        let given = hash(&given);
        let matches = |secret: &Secret| {
            let right = hash(&format!("{}{}", self.prefix, secret.expose()));
            constant_time::verify_slices_are_equal(given.as_ref(), right.as_ref()).is_ok()
        };
        match secrets.iter().any(matches) {
            true => Ok(()),
            false => Err(refuse(format!(
                "the {location} is wrong: it must be the source's `secret`, after any `prefix`"
            ))),
        }
    }
}
