//! IMAP and SMTP, for the `imap` source and the `email` destination. Internal to Rouse: nothing here
//! is a stable API.
//!
//! An [`Account`] is a server with a way to sign in. [`Imap`] reads a mailbox and leaves drafts, and
//! [`Smtp`] sends a [`Letter`].

mod account;
mod error;
mod imap;
mod letter;
mod smtp;

pub use account::{Account, Login, OAuth, Server};
pub use error::{Error, ErrorKind};
pub use imap::{Fetched, Imap, MailboxState};
pub use letter::{Letter, SENT_HEADER, SENT_ID_PREFIX, is_address};
pub use smtp::Smtp;
