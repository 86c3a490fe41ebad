//! Triggers: their terms, their state, and their position in their server's events.
//!
//! [`Trigger`] is the terms as the owner wrote them. The [`registry`] holds every trigger of the
//! store. The tasks that serve them belong to the `supervisor`.

mod agreement;
pub(crate) mod alerts;
mod chains;
mod checkout;
mod config;
mod configure;
pub mod cursors;
mod event_names;
pub mod own_source;
pub mod registry;
mod remote_subscriptions;
mod server_check;
mod session;
mod start;
mod subscription_state;
mod terms;

pub(crate) use self::{
    agreement::{Agreement, TriggerRevision},
    alerts::AlertKind,
    cursors::StartStatus,
    registry::{Entry, Origin, State, TriggerError},
    remote_subscriptions::{EDIT_GRACE, LONG_ABSENCE, RemoteSubscription},
    subscription_state::{ResumePoint, note_gap},
};
pub use self::{
    alerts::Alert,
    chains::RUN_FINISHED,
    config::{Config, NO_AGENT},
    configure::{set_unapplied_edit, unapplied_edit},
    event_names::EventNames,
    server_check::StartError,
    session::SessionWait,
    start::confirm_start,
    terms::{Mode, Trigger},
};

#[cfg(test)]
mod tests;
