//! Chooses the subscriptions that a list, a trail or a command is about.

use std::sync::Arc;

use crate::Principal;
use crate::log::database::endings::ON_REQUEST;

/// Takes a subscription's client and its event type.
pub type SubscriptionTest = Arc<dyn Fn(&Principal, &str) -> bool + Send + Sync>;

/// Which subscriptions to include. By default, all that have not ended.
#[derive(Clone, Default)]
pub struct SubscriptionFilter {
    pub test: Option<SubscriptionTest>,
    pub endings: Endings,
}

/// Which of the subscriptions that have ended to include.
#[derive(Clone, Copy, Default)]
pub enum Endings {
    #[default]
    None,
    /// All but those that their client or the owner ended on purpose.
    Unrequested,
    All,
}

impl SubscriptionFilter {
    /// The SQL condition for [`endings`](Self::endings).
    pub(super) fn condition(&self) -> String {
        match self.endings {
            Endings::None => "removed = 0".to_owned(),
            Endings::Unrequested => format!("(removed = 0 OR NOT {ON_REQUEST})"),
            Endings::All => "(removed = 0 OR ended_at IS NOT NULL)".to_owned(),
        }
    }

    pub(super) fn allows(&self, client: &Principal, name: &str) -> bool {
        self.test.as_ref().is_none_or(|test| test(client, name))
    }
}

/// What the owner knows a client as: its OAuth subject, or the token's name that its id holds.
pub fn client_name(client: &Principal) -> &str {
    let subject = client.proof().and_then(|proof| proof.subject.as_deref());
    (subject.or(client.id().split(':').nth(1))).unwrap_or(client.id())
}
