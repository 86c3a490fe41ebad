//! What a model's tokens cost.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Cost, Tokens};

/// List prices of December 2026, in dollars for a million tokens: input, cached input and output.
/// The first row that fits a model counts.
const LIST: &[(&str, f64, f64, f64)] = &[
    ("claude-fable-*", 10.0, 1.0, 50.0),
    ("claude-haiku-5-5", 0.1, 0.01, 0.5),
    ("claude-haiku-4-5", 1.0, 0.1, 5.0),
    ("claude-opus-4-1", 15.0, 1.5, 75.0),
    ("claude-opus-5-*", 4.0, 0.2, 20.0),
    ("claude-opus-*", 5.0, 0.5, 25.0),
    ("claude-sonnet-4*", 3.0, 0.3, 15.0),
    ("claude-sonnet-5-*", 2.0, 0.1, 10.0),
    ("claude-sonnet-5", 2.0, 0.2, 10.0),
    ("gemini-2.5-flash", 0.3, 0.03, 2.5),
    ("gemini-2.5-flash-lite", 0.1, 0.01, 0.4),
    ("gemini-2.5-pro", 1.25, 0.125, 10.0),
    ("gemini-3-flash-preview", 0.5, 0.05, 3.0),
    ("gemini-3-pro-preview", 2.0, 0.2, 12.0),
    ("gemini-3.1-flash-lite*", 0.25, 0.025, 1.5),
    ("gemini-3.1-pro*", 2.0, 0.2, 12.0),
    ("gemini-3.5-flash", 1.5, 0.15, 9.0),
    ("gemini-3.5-flash-lite", 0.3, 0.03, 2.5),
    ("gemini-3.8-flash", 1.5, 0.15, 7.5),
    ("gpt-5", 1.25, 0.125, 10.0),
    ("gpt-5-mini", 0.25, 0.025, 2.0),
    ("gpt-5.4", 2.5, 0.25, 15.0),
    ("gpt-5.4-mini", 0.75, 0.075, 4.5),
    ("gpt-5.5", 5.0, 0.5, 30.0),
    ("gpt-5.6-luna", 0.2, 0.02, 1.2),
    ("gpt-5.6-sol", 5.0, 0.5, 30.0),
    ("gpt-5.6-terra", 2.0, 0.2, 12.0),
    ("gpt-6-astra", 10.0, 1.0, 50.0),
    ("gpt-6-luna", 0.1, 0.01, 0.5),
    ("gpt-6-sol", 2.0, 0.2, 10.0),
    ("gpt-6.1-sol", 2.0, 0.1, 10.0),
    ("gpt-6.1-terra", 1.0, 0.05, 5.0),
    ("gpt-6.2-astra", 8.0, 0.4, 40.0),
    ("gpt-6.2-sol", 2.0, 0.1, 10.0),
    ("gpt-6.3-astra", 8.0, 0.4, 40.0),
];

/// How much more than other input it costs to put a token in Anthropic's cache.
const CACHE_WRITE: f64 = 1.25;

/// A model's prices, in US dollars for a million tokens.
#[derive(Clone, Copy, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Price {
    /// The price of the prompt's tokens.
    input: f64,
    /// The price of the prompt's tokens that the provider has cached. The default is `input`.
    cached_input: Option<f64>,
    /// The price of the answer's tokens, reasoning included.
    output: f64,
}

/// The owner's prices, which come before the list's.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Prices(pub(crate) BTreeMap<String, Price>);

impl Price {
    pub(crate) fn is_valid(&self) -> bool {
        let all = [self.input, self.output].into_iter();
        (all.chain(self.cached_input)).all(|it| it.is_finite() && it >= 0.0)
    }

    fn of(self, tokens: Tokens) -> Cost {
        let input = tokens.input as f64 + tokens.cache_writes as f64 * CACHE_WRITE;
        let cached = tokens.cache_reads as f64 * self.cached_input.unwrap_or(self.input);
        Cost::of((input * self.input + cached + tokens.output as f64 * self.output) / 1e6)
    }
}

impl Prices {
    /// A model that is unknown counts at the dearest price.
    pub(crate) fn of(&self, model: Option<&str>, tokens: Tokens) -> Cost {
        let dearest = || self.all().map(|(_, price)| price.of(tokens)).max();
        let known = model.and_then(|model| self.of_known(model, tokens));
        known.or_else(dearest).unwrap_or(Cost(0))
    }

    pub(crate) fn of_known(&self, model: &str, tokens: Tokens) -> Option<Cost> {
        let (_, price) = self.all().find(|(name, _)| fits(name, model))?;
        Some(price.of(tokens))
    }

    fn all(&self) -> impl Iterator<Item = (&str, Price)> {
        // Reversed, a longer name comes before the pattern that it starts with.
        let owners = self.0.iter().rev().map(|(it, price)| (it.as_str(), *price));
        owners.chain(LIST.iter().map(|&(name, input, cached, output)| {
            let price = Price {
                input,
                cached_input: Some(cached),
                output,
            };
            (name, price)
        }))
    }
}

/// A name also fits the model's dated releases, such as `gpt-5-2025-08-07`.
fn fits(name: &str, model: &str) -> bool {
    match name.strip_suffix('*') {
        Some(start) => model.starts_with(start),
        None => (model.strip_prefix(name)).is_some_and(|it| it.is_empty() || it.starts_with("-20")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_has_the_owners_price_or_the_listed_one_or_the_dearest() {
        let owners = "'my-*' = { input = 1, output = 1 }\nmy-free = { input = 0, output = 0 }\n\
                      gpt-5-mini = { input = 2, cached_input = 1, output = 4 }";
        let prices = Prices(toml::from_str(owners).unwrap());
        let tokens = Tokens {
            input: 1_000_000,
            cache_reads: 1_000_000,
            cache_writes: 0,
            output: 1_000_000,
        };
        for (model, dollars) in [
            (Some("gpt-5"), 11.375),
            (Some("gpt-5-2025-08-07"), 11.375),
            (Some("gpt-5-mini"), 7.0),
            (Some("my-model"), 3.0),
            (Some("my-free"), 0.0),
            (Some("claude-opus-4-1-20250805"), 91.5),
            (Some("claude-opus-4-5"), 30.5),
            (Some("gpt-5-pro"), 91.5),
            (None, 91.5),
        ] {
            assert_eq!(prices.of(model, tokens), Cost::of(dollars), "{model:?}");
        }
    }
}
