//! The MCP endpoint, on which clients subscribe to events and read them, and the routes on which
//! they sign in.

pub mod endpoint;
pub(crate) mod front;
mod messages;
pub(crate) mod metadata;
pub(crate) mod route;
mod server;
pub(crate) mod sign_in;
mod streams;
mod tools;

pub(crate) use self::front::Front;
pub use self::front::FrontConfig;
pub use self::server::McpServer;
pub(crate) use self::streams::OpenStreams;
