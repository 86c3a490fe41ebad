//! Counts of tokens, as the models' APIs and the CLIs report them.

use serde_json::Value;

/// The tokens of one reply, or of a whole run. No token is in two of the fields.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tokens {
    pub(super) input: u64,
    pub(super) cache_reads: u64,
    pub(super) cache_writes: u64,
    pub(super) output: u64,
}

impl Tokens {
    /// Reads the usage of Anthropic, OpenAI, Google, Codex or Gemini CLI.
    pub(crate) fn read(usage: &Value) -> Self {
        let first = |pointers: &[&str]| {
            let mut counts = pointers.iter().filter_map(|it| usage.pointer(it)?.as_u64());
            counts.next().unwrap_or_default()
        };
        let prompt = first(&["/input_tokens", "/prompt_tokens", "/promptTokenCount"]);
        // Only Anthropic leaves the cached tokens out of the prompt's count.
        let cached_in_prompt = first(&[
            "/input_tokens_details/cached_tokens",
            "/prompt_tokens_details/cached_tokens",
            "/cachedContentTokenCount",
            "/cached_input_tokens",
            "/cached",
        ]);
        let cached_apart = first(&["/cache_read_input_tokens"]);
        let answer = [
            "/output_tokens",
            "/completion_tokens",
            "/candidatesTokenCount",
        ];
        // Only Google's total includes the model's thoughts, which cost as much as its answer.
        let total = first(&["/total_tokens", "/totalTokenCount"]);
        Self {
            input: prompt.saturating_sub(cached_in_prompt),
            cache_reads: cached_in_prompt.max(cached_apart),
            cache_writes: first(&["/cache_creation_input_tokens"]),
            output: first(&answer).max(total.saturating_sub(prompt)),
        }
    }

    /// Combines two events of one stream, in which the counts only grow.
    pub(crate) fn merge(self, later: Self) -> Self {
        Self {
            input: self.input.max(later.input),
            cache_reads: self.cache_reads.max(later.cache_reads),
            cache_writes: self.cache_writes.max(later.cache_writes),
            output: self.output.max(later.output),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_same_work_gives_the_same_counts_in_every_dialect() {
        let details = json!({ "cached_tokens": 900 });
        for usage in [
            json!({ "input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 50 }),
            json!({ "input_tokens": 1000, "input_tokens_details": details, "output_tokens": 50 }),
            json!({ "prompt_tokens": 1000, "prompt_tokens_details": details, "completion_tokens": 50 }),
            json!({ "input_tokens": 1000, "cached_input_tokens": 900, "output_tokens": 50 }),
            json!({ "input_tokens": 1000, "cached": 900, "output_tokens": 20, "total_tokens": 1050 }),
            json!({
                "promptTokenCount": 1000, "cachedContentTokenCount": 900,
                "candidatesTokenCount": 20, "thoughtsTokenCount": 30, "totalTokenCount": 1050,
            }),
        ] {
            let tokens = Tokens::read(&usage);
            let counts = [tokens.input, tokens.cache_reads, tokens.output];
            assert_eq!(counts, [100, 900, 50], "{usage}");
        }
    }
}
