//! Approvals: an agent asks for a trigger, and only the owner's approval creates it.
//!
//! A request is a row in the store that changes only once, when it is settled. A process of the
//! owner's writes the answer and its trigger in one transaction. No credential can reach
//! [`decide`].

mod notes;
mod queries;
mod request;
mod wording;

use rouse_store::{Error, Rank, Store, now_millis};

pub use self::{
    queries::{Asked, all, ask, decide, get, pending, trigger_owners, withdraw, withdraw_requests},
    request::{ApprovalRequest, Proposal},
    wording::changed_terms,
};
pub use crate::requests::{ApprovalState, Verdict};
use crate::triggers::Config;

/// The owner's answer to a request.
#[derive(Debug, Clone)]
pub enum Answer {
    Yes,
    /// The agent is told the reason, if there is one.
    No(Option<String>),
    /// The request got no answer, or its approval could not be applied. The text says why.
    Failed(String),
}

/// Why a request cannot be answered.
#[derive(Debug, thiserror::Error)]
pub enum DecideError {
    #[error("there is no request {0:?}; `rouse approve` lists those that wait")]
    Unknown(String),
    #[error("the request {} no longer waits for an answer: {}", .0.id, .0.describe_state())]
    Settled(Box<ApprovalRequest>),
}

/// Fails the pending requests whose terms have a different meaning in the new `config`.
pub(crate) async fn fail_outdated(store: &Store, config: &Config) -> Result<(), Error> {
    for request in store.read(|tx| pending(tx, now_millis())).await? {
        if let Err(reason) = request.proposal.still_fits(config) {
            let (replica, answer) = (store.clone(), Answer::Failed(reason));
            let fail = store.write(move |tx| match replica.rank_in(tx)? {
                Rank::Superseded => Ok(()),
                _ => queries::decide(tx, now_millis(), &request.id, answer, None, None).map(drop),
            });
            fail.await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
