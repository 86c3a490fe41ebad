//! One stream of MCP Events from any server, over poll, push or webhook.
//!
//! - A [`Connection`] reaches a server over HTTP, on a child's stdio, or in this process. It
//!   also lists and calls the server's tools, so that one process serves both.
//! - A [`Subscription`] gives that server's [`Update`]s in [`Batch`]es. It reconnects, refreshes
//!   and removes duplicates by itself, and reads both the final specification and its draft.
//! - A [`Receiver`] takes webhook deliveries from an HTTP listener of your own.
//!
//! Nothing counts as received until you call [`Batch::ack`]. Store a batch's events and its cursor
//! together, acknowledge it, and pass the cursor in after a restart: every event then arrives at
//! least once. Duplicates are tracked only in memory, so after a restart detect them by
//! [`Occurrence::event_id`].
//!
//! ```no_run
//! use rouse_client::{Connection, Http, Update};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Http::new("https://events.example.com/mcp".parse()?).bearer("my-token");
//! let mut orders = Connection::http(server)?.subscribe("order.paid").start();
//!
//! while let Some(batch) = orders.next_batch(100).await {
//!     for update in batch.updates() {
//!         match update {
//!             Update::Event(order) => println!("{:?}", order.data),
//!             Update::Gap => eprintln!("some orders were missed"),
//!             Update::Ended(reason) => return Err(reason.clone().into()),
//!             _ => {}
//!         }
//!     }
//!     batch.ack();
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Events, descriptions and error messages are the server's own text: treat them as untrusted.
#![warn(missing_docs)]
// Some of the code is reached only through `internal`.
#![cfg_attr(not(feature = "internal"), allow(dead_code))]

mod connection;
mod counters;
mod error;
mod receiver;
mod refresh;
mod subscription;
mod update;

pub use connection::{Child, Connection, Http, TokenFuture, TokenRejection, TokenSource};
#[cfg(feature = "internal")]
pub use connection::{Forwarded, ServerDescription};
pub use error::{Error, ErrorKind};
#[cfg(feature = "internal")]
pub use receiver::SignedPost;
pub use receiver::{Receiver, Webhook};
pub use rouse_protocol::{
    Cursor, DeliveryMode, EventDescriptor, JsonObject, Occurrence, SigningSecret,
};
pub use subscription::{Batch, Settings, Subscription, SubscriptionBuilder};
pub use update::Update;
