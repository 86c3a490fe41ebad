//! Takes what may quote an erased event out of the notices and the alerts.

use std::collections::BTreeSet;

use rouse_notices::Notice;
use rouse_store::{Result, Tx, params};
use serde_json::json;

use super::reach::Reach;
use crate::messages::{Content, OutboxMessage};

/// These quote an error, which may quote an event, and do not say which event that was. The owner
/// must still hear of the problem, so each gets this text in place of its own.
const WITHOUT_ERROR: [(&str, &str); 3] = [
    (
        "undecided",
        "An event got no run, because the trigger's terms failed on it. See `rouse run events \
         --fate undecided`.",
    ),
    (
        "unavailable",
        "The trigger's events wait, since its agent or a server of its tools is unavailable. See \
         `rouse run list --state waiting`.",
    ),
    (
        "destination_failing",
        "Results wait for a destination. See `rouse delivery list`.",
    ),
];

/// Drops the unaddressed notices that name one of the runs or cases, and rewords those above.
pub(super) fn scrub(tx: &Tx<'_>, reach: &Reach) -> Result<()> {
    let triggers = BTreeSet::from_iter(reach.events.iter().map(|(trigger, _)| trigger));
    let reword = |notice: &mut Notice| {
        (notice.trigger.as_ref()).filter(|it| triggers.contains(it))?;
        let (_, text) = WITHOUT_ERROR.iter().find(|it| it.0 == notice.reason)?;
        notice.text = (*text).into();
        Some(())
    };
    for trigger in &triggers {
        for (topic, text) in WITHOUT_ERROR {
            let sql = "UPDATE host_alerts SET text = ?3 WHERE trigger_name = ?1 AND topic = ?2";
            tx.execute(sql, params![*trigger, topic, json!(text).to_string()])?;
        }
    }

    let sql = "SELECT position, notice FROM host_notices";
    let stored: Vec<(i64, String)> = tx.query(sql, &[], |row| Ok((row.get(0)?, row.get(1)?)))?;
    for (position, text) in stored {
        if reach.is_named_in(&text) {
            let sql = "DELETE FROM host_notices WHERE position = ?1";
            tx.execute(sql, params![position])?;
        } else if let Ok(mut notice) = serde_json::from_str::<Notice>(&text)
            && reword(&mut notice).is_some()
        {
            let sql = "UPDATE host_notices SET notice = ?2 WHERE position = ?1";
            tx.execute(sql, params![position, json!(notice).to_string()])?;
        }
    }

    let sql = "SELECT id, parcel FROM host_deliveries WHERE run_id IS NULL";
    let queued: Vec<(String, String)> = tx.query(sql, &[], |row| Ok((row.get(0)?, row.get(1)?)))?;
    for (id, text) in queued {
        if let Ok(mut message) = serde_json::from_str::<OutboxMessage>(&text)
            && let Content::Notice(notice) = &mut message.content
            && reword(notice).is_some()
        {
            // The destination's error may repeat what it was sent.
            let sql =
                "UPDATE host_deliveries SET parcel = ?2, sent = 0, error = NULL WHERE id = ?1";
            tx.execute(sql, params![id, json!(message).to_string()])?;
        }
    }
    Ok(())
}
