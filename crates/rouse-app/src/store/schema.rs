//! Every table of the store, and the upgrades from earlier releases.
//!
//! To change a table, edit its `schema.sql`, add an upgrade, and raise [`rouse_store::FORMAT`].
//! An upgrade that has been released never changes.

use rouse_server::internal::admin as log;
use rouse_store::{Component, Result, Store, Upgrade};

const COMPONENTS: &[&[Component]] = &[
    log::COMPONENTS,
    rouse_auth::COMPONENTS,
    rouse_notices::COMPONENTS,
    rouse_gateway::COMPONENTS,
    rouse_appwrite::source::COMPONENTS,
    rouse_connect::COMPONENTS,
    rouse_host::COMPONENTS,
    &[
        Component::new("health", include_str!("../ops/health/schema.sql")),
        Component::new(
            "console_addresses",
            include_str!("../ops/sessions/schema.sql"),
        ),
        Component::new("console_filters", include_str!("../ops/events/schema.sql")),
        Component::new("certificate", include_str!("../ops/certificate/schema.sql")),
        Component::new("backups", include_str!("../ops/backup/copies.sql")),
        Component::new("undone_access", include_str!("../ops/backup/schema.sql")),
    ],
];

/// Format 20 made each component when it was first used, so a store may lack any of them. That is
/// why each has its own file. A file that makes the tables of another component lists that one in
/// `migrations`.
const FORMAT_31: &[Upgrade] = &[
    Upgrade::new(31, "connections", include_str!("format_31/connections.sql")),
    Upgrade::new(31, "consent", include_str!("format_31/consent.sql")),
    Upgrade::new(31, "console", include_str!("format_31/console.sql")),
    Upgrade::new(31, "health", include_str!("format_31/health.sql")),
    Upgrade::new(
        31,
        "intake_faults",
        include_str!("format_31/intake_faults.sql"),
    ),
    Upgrade::new(31, "oauth", include_str!("format_31/oauth.sql")),
    Upgrade::new(31, "polling", include_str!("format_31/polling.sql")),
    Upgrade {
        postgres: include_str!("format_31/host.postgres.sql"),
        ..Upgrade::new(31, "host", include_str!("format_31/host.sql"))
    },
];

/// Creates or upgrades all of the store's tables.
pub(crate) async fn migrate(store: &Store) -> Result<()> {
    let upgrades = [log::UPGRADES, FORMAT_31].concat();
    store.migrate(&COMPONENTS.concat(), &upgrades).await
}
