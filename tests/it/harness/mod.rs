//! What a test of the real binary needs.
//!
//! A [`Site`] is a temporary folder with a configuration, where commands run. A [`Rouse`] is a site
//! with `rouse up` running in it. Everything listens on loopback, every wait has a deadline, and a
//! failed test prints the output of its processes.

mod http;
mod machine;
mod mcp;
mod needs;
mod port;
mod process;
mod receiver;
mod rouse;
mod site;
mod store;
mod wait;

pub(crate) use self::{
    http::*, machine::*, mcp::*, needs::*, port::*, process::*, receiver::*, rouse::*, site::*,
    wait::*,
};

/// The secret of the token in [`PUBLISHER`].
pub(crate) const TOKEN: &str = "test-token-0123456789abcdef0123456789";

/// A configuration with one event type, `order.paid`, and a token that may do everything.
pub(crate) const PUBLISHER: &str = r#"
[egress]
allow_loopback = true

[tokens.test]
secret    = "test-token-0123456789abcdef0123456789"
publish   = ["*"]
subscribe = ["*"]

[sources.app]
kind = "publish"

[events."order.paid"]
source      = "app"
description = "An order was paid."
filters     = ["shop"]
"#;
