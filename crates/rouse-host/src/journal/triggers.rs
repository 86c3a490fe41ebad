//! Agreements, and the state that is kept apart from them.

use std::sync::Arc;

use rouse_protocol::{Cursor, SigningSecret, key::canonical_json};
use rouse_store::{Error, Result, Tx, params};
use serde_json::json;

use super::{Journal, registry::Origin};
use crate::{
    config::{LOCAL, Trigger},
    ids::digest,
};

/// A trigger as its owner approved it. Other terms make another agreement, with another id.
#[derive(Debug)]
pub(crate) struct Agreement {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) terms: Trigger,
    /// Names the history that the trigger's cursor points into.
    pub(super) history: String,
}

/// What a subscription needs to go on where it stopped.
pub(crate) struct Place {
    pub(crate) cursor: Option<Cursor>,
    pub(crate) secret: SigningSecret,
}

impl Agreement {
    pub(crate) fn new(name: &str, terms: &Trigger) -> Arc<Self> {
        // Our own cursors are places in one log, whatever the event and arguments. Another
        // server's are opaque, and may mean nothing to any other subscription.
        let history = if terms.is_local() {
            LOCAL.into()
        } else {
            let selection = json!([terms.server, terms.event, terms.arguments]);
            digest(&canonical_json(&selection))
        };
        Arc::new(Self {
            id: digest(&canonical_json(&json!([name, terms]))),
            name: name.into(),
            terms: terms.clone(),
            history,
        })
    }
}

impl Journal {
    /// Puts an agreement in force. `start` becomes its cursor, unless it has one.
    pub(crate) async fn adopt(
        &self,
        agreement: &Arc<Agreement>,
        start: Option<Cursor>,
    ) -> Result<Place> {
        let agreement = Arc::clone(agreement);
        self.write(move |tx, now| {
            super::registry::adopt(tx, now, &agreement, Origin::Configuration, start)?;
            place(tx, &agreement)
        })
        .await
    }
}

pub(super) fn place(tx: &Tx<'_>, agreement: &Agreement) -> Result<Place> {
    tx.query_one(
        "SELECT COALESCE(cursor, 'null'), secret FROM host_subscriptions
         WHERE trigger_name = ?1 AND history = ?2",
        params![agreement.name, agreement.history],
        |row| {
            let (cursor, secret): (String, String) = (row.get(0)?, row.get(1)?);
            Ok(Place {
                cursor: serde_json::from_str(&cursor).map_err(Error::corrupt)?,
                secret: secret.parse().map_err(Error::corrupt)?,
            })
        },
    )
}
