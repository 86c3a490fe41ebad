//! A run's result, as it is stored and as destinations get it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The markers that instructions may tell an agent to answer when it has nothing to report.
const MARKERS: [&str; 2] = ["[SILENT]", "NO_REPLY"];

/// A run's result. Its JSON is a line of a `file` destination, so fields may be added but never
/// changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunResult {
    pub(crate) trigger: String,
    pub(crate) event: String,
    /// For a batch, the id of its latest event.
    pub(crate) event_id: String,
    /// Every event of a batch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) event_ids: Vec<String>,
    pub(crate) run_id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) case_id: Option<String>,
    pub(crate) status: ResultStatus,
    pub(crate) started_at: Timestamp,
    pub(crate) finished_at: Timestamp,
    /// Null for a failed run, so that nobody takes an error for an answer.
    pub(crate) output: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
}

/// Whether a run gave an answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ResultStatus {
    Succeeded,
    Failed,
}

impl RunResult {
    /// Whether the agent chose to say nothing: its whole answer is `[SILENT]`, or a marker that the
    /// instructions name stands alone on its first or last line.
    pub(crate) fn is_silent(&self, instructions: &str) -> bool {
        let answer = self.output.as_deref().unwrap_or_default().trim();
        // Models put the marker in bold, in backticks or in quotes, and end it with a full stop.
        let is_around = |c: char| c.is_whitespace() || "*_`\"'“”‘’[].".contains(c);
        let plain = |text: &str| {
            text.replace('\\', "")
                .trim_matches(is_around)
                .replace('_', " ")
        };
        let mut lines = answer.lines().map(plain).filter(|line| !line.is_empty());
        let ends = [lines.next(), lines.next_back()];
        let named = MARKERS.into_iter().filter(|it| instructions.contains(it));
        let mut named = named.map(plain);
        answer == "[SILENT]" || named.any(|marker| ends.iter().flatten().any(|it| *it == marker))
    }
}
