//! The filters on which clients are pinned.

use std::collections::HashMap;

use rouse_server::Principal;

use super::Rights;

/// For each such filter, the event types that those clients may subscribe to.
#[derive(Default)]
pub struct PinnedFilters(HashMap<String, Principal>);

impl PinnedFilters {
    pub fn add(&mut self, rights: &Rights) {
        for filter in rights.arguments.keys() {
            let all = self
                .0
                .entry(filter.clone())
                .or_insert_with(|| Principal::new(""));
            // Thousands of tokens mostly have the same few patterns.
            for pattern in &rights.subscribe {
                if !all.may_subscribe(pattern) {
                    *all = all.clone().subscribe([pattern]);
                }
            }
        }
    }

    /// Whether a client that may subscribe to the type `event` is pinned on `filter`.
    pub fn has(&self, event: &str, filter: &str) -> bool {
        self.0
            .get(filter)
            .is_some_and(|all| all.may_subscribe(event))
    }
}
