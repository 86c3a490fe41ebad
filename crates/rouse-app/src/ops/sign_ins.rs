//! An OAuth client's wish to sign in, as one kind of request for the owner's verdict.

use jiff::Timestamp;
pub use rouse_auth::issuer::Narrowing;
use rouse_auth::{
    issuer::{RequestError, RequestState, SignInRequest, requests},
    tokens::Rights,
};
use rouse_host::approvals::ApprovalState;
use rouse_store::{Store, Tx, now_millis};
use serde::Serialize;

use crate::error::{ErrorKind, Result};

/// What the owner sees of a sign-in.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SignIn {
    pub id: String,
    pub state: ApprovalState,
    pub decided_by: Option<String>,
    pub(super) asked_at: Timestamp,
    lapses_at: Timestamp,
    /// The host that stands for the client.
    host: String,
    /// What the client calls itself.
    name: Option<String>,
    destination: String,
    /// What was asked for, or after an approval what was given.
    pub rights: Rights,
    /// `rights` in words.
    allows: Vec<String>,
    /// The name that its grant has among the tokens, once the client has collected it.
    pub token: String,
    #[serde(skip)]
    pub(super) stored: SignInRequest,
}

impl From<SignInRequest> for SignIn {
    fn from(stored: SignInRequest) -> Self {
        Self {
            id: stored.id.clone(),
            state: match stored.state {
                RequestState::Pending => ApprovalState::Pending,
                RequestState::Approved => ApprovalState::Approved,
                RequestState::Denied => ApprovalState::Denied,
                RequestState::Lapsed => ApprovalState::Lapsed,
                RequestState::Withdrawn => ApprovalState::Withdrawn,
            },
            decided_by: stored.decided_by.clone(),
            asked_at: stored.asked_at(),
            lapses_at: stored.lapses_at(),
            host: stored.asked.host().into(),
            name: stored.asked.name.clone(),
            destination: stored.asked.destination(),
            rights: stored.asked.rights.clone(),
            allows: stored.asked.rights.describe(),
            token: stored.token_name(),
            stored,
        }
    }
}

impl SignIn {
    pub(super) fn agreement(&self) -> String {
        self.stored.agreement()
    }

    pub(super) fn describe_state(&self) -> String {
        self.stored.describe_state().into()
    }

    /// Whether it is one of so many that no message is sent for it.
    pub fn is_quiet(&self) -> bool {
        self.stored.is_quiet
    }
}

pub(super) fn pending(tx: &Tx<'_>) -> rouse_store::Result<impl Iterator<Item = SignIn> + use<>> {
    Ok(requests::pending(tx, now_millis())?
        .into_iter()
        .map(Into::into))
}

pub(super) fn decided(tx: &Tx<'_>, most: usize) -> rouse_store::Result<Vec<SignIn>> {
    let all = requests::decided(tx, now_millis(), most)?;
    Ok(all.into_iter().map(Into::into).collect())
}

pub(super) fn get(tx: &Tx<'_>, id: &str) -> rouse_store::Result<Option<SignIn>> {
    Ok(requests::get(tx, now_millis(), id)?.map(Into::into))
}

/// `answer` is `None` for a denial.
pub(super) async fn decide(
    store: &Store,
    id: &str,
    answer: Option<Narrowing>,
    by: &str,
) -> Result<SignIn> {
    let (id, by) = (id.to_owned(), by.to_owned());
    let decided = store.write(move |tx| requests::decide(tx, now_millis(), &id, answer, by));
    decided.await?.map(Into::into).map_err(|error| match error {
        RequestError::Unknown(_) => ErrorKind::NotFound.because(error),
        RequestError::Settled(_) => ErrorKind::Conflict.because(error),
        RequestError::Invalid(_) => ErrorKind::Invalid.because(error),
    })
}
