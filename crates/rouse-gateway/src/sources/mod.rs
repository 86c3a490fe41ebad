//! One file for each kind of source. None of them does any I/O.

pub(crate) mod github;
pub(crate) mod publish;

use serde_json::{Map, Value};

use crate::projection::Misfit;

/// What a provider's authentic request amounts to.
pub(crate) enum Delivery {
    Event {
        name: String,
        id: Option<String>,
        data: Map<String, Value>,
        misfit: Option<Misfit>,
        /// The body parsed only after it was mended.
        mended: bool,
    },
    /// It makes no event. `reason` is for programs and counters, `message` for people.
    Ignored {
        reason: &'static str,
        message: String,
    },
}
