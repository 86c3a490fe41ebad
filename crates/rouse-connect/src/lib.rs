//! The MCP servers that Rouse calls. Internal to Rouse: nothing here is a stable API.
//!
//! There are two main types. A [`Pool`] holds one connection to each server, and one to Rouse's own
//! gateway. A connection is made when first needed, and carries both tools and events.
//! [`Connections`] owns a pool, and adds the servers that are kept in the store. It installs, lists
//! and removes them. Each install is an [`Operation`], whose [`Card`] the owner answers.
//!
//! | Folder | What it is for |
//! |---|---|
//! | `secrets` | Encrypts secrets for the store, and redacts them from text |
//! | `oauth` | Signs in to a server, and refreshes its tokens |
//! | `pool` | Reads `[servers]`, connects to each server, and calls its tools |
//! | `catalog` | Describes the servers that can be installed, and fills in their values |
//! | `registry` | Finds servers in the MCP Registry, and makes catalog entries of them |
//! | `stored` | Keeps the installed servers, and which agents may use them |
//! | `rotation` | Replaces the key that encrypts the secrets |
//! | `install` | Asks the owner, tries a server, and saves it |
//! | `import` | Reads the servers out of another client's configuration |
//!
//! Each folder uses only those above it in this table.
//!
//! ```no_run
//! # async fn example(servers: std::collections::BTreeMap<String, rouse_connect::ServerConfig>)
//! # -> Result<(), Box<dyn std::error::Error>> {
//! let pool = rouse_connect::Pool::new("/etc/rouse".into());
//! pool.replace(&servers)?;
//!
//! let tool = pool.tool("github", "get_me").await?;
//! let result = pool.call("github", &tool, Default::default()).await?;
//! println!("{}", rouse_connect::text_of(&result));
//! # Ok(()) }
//! ```

pub mod catalog;
mod connections;
pub mod import;
mod install;
pub mod oauth;
mod pool;
pub mod registry;
mod rotation;
mod secrets;
mod stored;

use rouse_store::Component;

pub use catalog::{Plan, Values};
pub use connections::{Connections, ConnectionsContext, Revocation};
pub use install::{
    Action, Card, CardAnswer, ConnectEvent, ConnectionError, ConnectionSettings, FormField,
    Operation, OperationReport, Requester, SettledBy, Target, TargetDecision, TargetReport,
    TargetState, ToolSummary,
};
pub use pool::{
    LOCAL, Pool, PoolError, ServerConfig, StoredServers, ToolPattern, ToolSettings, Transport,
    is_read_only, text_of,
};
pub use rmcp::model::{CallToolResult, Tool};
pub use rotation::{NewKey, Rotation, RotationError, Unfinished};
pub use secrets::{
    EarlierKey, KEY_VARIABLE, Redactor, SecretError, Secrets, redact, redact_configured,
    remember_configuration,
};
pub use stored::{ConnectionStatus, ConnectionSummary, Origin, access};

/// The tables of connections, their sign-ins and the keys that encrypt both.
pub const COMPONENTS: &[Component] = &[
    Component::new("connections", include_str!("stored/schema.sql")),
    Component::new("oauth", include_str!("oauth/schema.sql")),
    Component::new("secret_keys", include_str!("secrets/schema.sql")),
];
