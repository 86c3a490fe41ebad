//! Takes the models' API keys out of a run's settings, and puts stand-ins in their place.

use std::collections::BTreeMap;

use url::Url;

/// A maker of models, and the variables that its SDKs and its CLI read.
struct Provider {
    key_variables: &'static [&'static str],
    url_variable: &'static str,
    url: &'static str,
}

const PROVIDERS: [Provider; 3] = [
    Provider {
        key_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
        url_variable: "ANTHROPIC_BASE_URL",
        url: "https://api.anthropic.com",
    },
    Provider {
        key_variables: &["CODEX_API_KEY", "OPENAI_API_KEY"],
        url_variable: OPENAI_URL,
        url: "https://api.openai.com/v1",
    },
    Provider {
        key_variables: &["GEMINI_API_KEY"],
        url_variable: "GOOGLE_GEMINI_BASE_URL",
        url: "https://generativelanguage.googleapis.com",
    },
];

pub(crate) const OPENAI_URL: &str = "OPENAI_BASE_URL";

/// The start of a Claude subscription's token. Anthropic lets no other program pass that on.
const SUBSCRIPTION: &str = "sk-ant-oat";

/// A model's API, with the owner's keys for it.
pub(crate) struct ModelApi {
    pub(crate) url: Url,
    /// The variable that tells a program where the API is.
    pub(crate) url_variable: &'static str,
    pub(super) keys: Vec<Key>,
}

pub(super) struct Key {
    pub(super) variable: String,
    pub(super) secret: String,
    /// What the run gets. Only this run's proxy knows it.
    pub(super) stand_in: String,
}

impl ModelApi {
    /// Removes the keys from `env`. `openai_key` is a further variable that may hold OpenAI's.
    pub(crate) fn take_from(
        env: &mut BTreeMap<String, String>,
        openai_key: Option<&str>,
    ) -> Result<Vec<Self>, String> {
        let mut found = Vec::new();
        for provider in PROVIDERS {
            let further = openai_key.filter(|_| provider.url_variable == OPENAI_URL);
            let holds_key = |name: &String, value: &mut String| {
                (provider.key_variables.contains(&name.as_str()) || further == Some(name))
                    && !value.trim().is_empty()
                    && !value.starts_with(SUBSCRIPTION)
            };
            let keys = env.extract_if(.., holds_key).map(|(variable, secret)| Key {
                variable,
                secret: secret.trim().into(),
                stand_in: format!("rouse-stand-in-{}", rouse_ids::random_hex::<24>()),
            });
            let keys = Vec::from_iter(keys);
            let (url_variable, has_keys) = (provider.url_variable, !keys.is_empty());
            let own_url = env.get(url_variable).filter(|url| !url.is_empty());
            if let Some(url) = (own_url.map(String::as_str)).or(has_keys.then_some(provider.url)) {
                let url = Url::parse(url).ok().filter(Url::has_host);
                found.push(Self {
                    url: url.ok_or(format!("{url_variable} must be a whole address"))?,
                    url_variable,
                    keys,
                });
            }
        }
        Ok(found)
    }

    /// Without a key, the owner has only said where the API is.
    pub(crate) fn has_key(&self) -> bool {
        !self.keys.is_empty()
    }

    pub(crate) fn has_key_in(&self, variables: &[&str]) -> bool {
        (self.keys.iter()).any(|key| variables.contains(&key.variable.as_str()))
    }
}
