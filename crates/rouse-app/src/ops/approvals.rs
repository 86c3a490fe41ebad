//! The owner's answer to an agent that asks for a trigger, a run that asks for a call, or a client
//! that asks to sign in.

use std::cmp::Reverse;

use jiff::Timestamp;
use rouse_host::{
    approvals::{self, Answer},
    cases::calls,
    confirm_start,
};
pub use rouse_host::{
    approvals::{ApprovalRequest, ApprovalState, DecideError, Verdict},
    cases::calls::CallRequest,
};
use rouse_store::{Store, now_millis};
use serde::Serialize;

use super::{
    App,
    events::log_head,
    sign_ins::{self, Narrowing, SignIn},
};
use crate::{
    config::ConfigFile,
    error::{Error, ErrorKind, Result},
};

const LONGEST_REASON: usize = 2000;
const MOST_DECIDED: usize = 100;

/// The configuration against which a request's terms are checked again at approval.
#[derive(Clone, Copy)]
pub enum CheckAgainst<'a> {
    /// The configuration that `rouse up` runs with, and its file.
    Running(&'a App),
    /// A command's file, which may be invalid or lack its secrets.
    File(&'a ConfigFile),
}

/// Anything that waits, or waited, for the owner's verdict.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Request {
    Trigger(Box<ApprovalRequest>),
    Call(Box<CallRequest>),
    SignIn(Box<SignIn>),
}

/// Evaluates `$value` with `$it` bound to the request, whatever its kind.
macro_rules! of_any_kind {
    ($request:expr, $it:ident => $value:expr) => {
        match $request {
            Request::Trigger($it) => $value,
            Request::Call($it) => $value,
            Request::SignIn($it) => $value,
        }
    };
}

impl Request {
    pub fn id(&self) -> &str {
        of_any_kind!(self, it => &it.id)
    }

    pub fn state(&self) -> ApprovalState {
        of_any_kind!(self, it => it.state)
    }

    pub fn asked_at(&self) -> Timestamp {
        of_any_kind!(self, it => it.asked_at)
    }

    /// Where the owner decided it, such as "in the console".
    pub fn decided_by(&self) -> Option<&str> {
        of_any_kind!(self, it => it.decided_by.as_deref())
    }

    /// The whole text that the owner approves. It is safe for a terminal.
    pub fn agreement(&self) -> String {
        of_any_kind!(self, it => it.agreement())
    }

    /// Its state as a clause, such as "it was denied".
    pub fn describe_state(&self) -> String {
        of_any_kind!(self, it => it.describe_state())
    }

    /// One sentence that says who asks for what.
    pub fn summary(&self) -> String {
        match self {
            Self::Trigger(request) => {
                let asked = &request.proposal;
                let (agent, trigger, event) = (&asked.asked_by, &asked.trigger, &asked.terms.event);
                format!("{agent} asks for the trigger {trigger}, on {event}.")
            }
            Self::Call(call) => format!("A run of {} asks to call {}.", call.trigger, call.tool),
            Self::SignIn(sign_in) => sign_in.stored.summary(),
        }
    }

    fn no_longer_waits(self) -> Error {
        match self {
            Self::Trigger(request) => DecideError::Settled(request).into(),
            other => ErrorKind::Conflict.because(format!(
                "the request {} no longer waits for an answer: {}",
                other.id(),
                other.describe_state()
            )),
        }
    }
}

/// The pending requests: those for triggers, for calls and for sign-ins, each oldest first.
pub async fn pending(store: &Store) -> Result<Vec<Request>> {
    let read = store.read(|tx| {
        let triggers = approvals::pending(tx, now_millis())?.into_iter();
        let calls = calls::pending(tx)?.into_iter();
        let triggers = triggers.map(|it| Request::Trigger(it.into()));
        let calls = calls.map(|it| Request::Call(it.into()));
        let sign_ins = sign_ins::pending(tx)?.map(|it| Request::SignIn(it.into()));
        Ok(Vec::from_iter(triggers.chain(calls).chain(sign_ins)))
    });
    Ok(read.await?)
}

/// The latest requests that no longer wait, newest first.
pub async fn decided(store: &Store) -> Result<Vec<Request>> {
    let read = store.read(|tx| {
        let triggers = approvals::all(tx, now_millis())?.into_iter().rev();
        let triggers = triggers.map(|it| Request::Trigger(it.into()));
        let calls = calls::decided(tx, MOST_DECIDED)?.into_iter().rev();
        let sign_ins = sign_ins::decided(tx, MOST_DECIDED)?.into_iter();
        let others = (calls.map(|it| Request::Call(it.into())))
            .chain(sign_ins.map(|it| Request::SignIn(it.into())));
        Ok(Vec::from_iter(triggers.chain(others)))
    });
    let mut all = read.await?;
    all.retain(|it| it.state() != ApprovalState::Pending);
    all.sort_by_key(|it| Reverse(it.asked_at()));
    all.truncate(MOST_DECIDED);
    Ok(all)
}

/// The request with this id, whatever its state.
pub async fn get(store: &Store, id: &str) -> Result<Request> {
    let key = id.to_owned();
    let found = store.read(move |tx| Ok((calls::get(tx, &key)?, sign_ins::get(tx, &key)?)));
    match found.await? {
        (Some(call), _) => Ok(Request::Call(call.into())),
        (_, Some(sign_in)) => Ok(Request::SignIn(sign_in.into())),
        _ => Ok(Request::Trigger(get_trigger(store, id).await?.into())),
    }
}

/// The request with this id, or an error if it is no longer pending.
pub async fn get_pending(store: &Store, id: &str) -> Result<Request> {
    match get(store, id).await? {
        request if request.state() == ApprovalState::Pending => Ok(request),
        settled => Err(settled.no_longer_waits()),
    }
}

/// Decides a pending request and returns it. `by` says where, such as "in the console".
///
/// An approved call is made by `rouse up`, which then tells the agent.
pub async fn decide(
    store: &Store,
    id: &str,
    verdict: Verdict,
    by: &str,
    against: CheckAgainst<'_>,
) -> Result<Request> {
    let verdict = match verdict {
        Verdict::Deny(Some(reason)) if reason.chars().count() > LONGEST_REASON => {
            let rule = format!("a reason may have up to {LONGEST_REASON} characters");
            return Err(ErrorKind::Invalid.because(rule));
        }
        Verdict::Deny(reason) => {
            let reason = reason.map(|text| rouse_connect::redact(text.trim()));
            Verdict::Deny(reason.filter(|text| !text.is_empty()))
        }
        Verdict::Approve => Verdict::Approve,
    };
    match get(store, id).await? {
        Request::Trigger(_) => {
            let decided = decide_trigger(store, id, verdict, by, against).await?;
            Ok(Request::Trigger(decided.into()))
        }
        Request::SignIn(_) => {
            let answer = matches!(verdict, Verdict::Approve).then(Narrowing::default);
            Ok(Request::SignIn(
                sign_ins::decide(store, id, answer, by).await?.into(),
            ))
        }
        Request::Call(_) => {
            let (key, by) = (id.to_owned(), by.to_owned());
            let settle = store.write(move |tx| calls::decide(tx, &key, &verdict, &by));
            match (settle.await?, get(store, id).await?) {
                (true, request) => Ok(request),
                (false, settled) => Err(settled.no_longer_waits()),
            }
        }
    }
}

/// Approves a sign-in with less than it asks for.
pub async fn approve_narrowed(
    store: &Store,
    id: &str,
    given: Narrowing,
    by: &str,
) -> Result<SignIn> {
    if !matches!(get(store, id).await?, Request::SignIn(_)) {
        let rule = "only a sign-in can be narrowed; approve this request as it is, or deny it";
        return Err(ErrorKind::Invalid.because(rule));
    }
    sign_ins::decide(store, id, Some(given), by).await
}

/// The request for a trigger that has this id, whatever its state.
pub async fn get_trigger(store: &Store, id: &str) -> Result<ApprovalRequest> {
    let key = id.to_owned();
    let found = store.read(move |tx| approvals::get(tx, now_millis(), &key));
    let found = found.await?;
    Ok(found.ok_or_else(|| DecideError::Unknown(id.into()))?)
}

/// Decides a request for a trigger and returns it. An approval can still leave it failed. Otherwise
/// this returns once the trigger is sure to get the next event, or sets `not_started`.
pub async fn decide_trigger(
    store: &Store,
    id: &str,
    verdict: Verdict,
    by: &str,
    against: CheckAgainst<'_>,
) -> Result<ApprovalRequest> {
    let proposal = get_trigger(store, id).await?.proposal;
    let fits = match against {
        CheckAgainst::Running(app) => {
            (proposal.still_fits(&app.host_config())).and(proposal.still_fits_file())
        }
        // An invalid file is never applied, so the terms still mean what the owner was shown.
        CheckAgainst::File(file) if file.load_using(&[]).is_err() => Ok(()),
        CheckAgainst::File(_) => proposal.still_fits_file(),
    };
    // With a cursor from the start, a trigger misses no event that follows its approval.
    let (answer, start) = match (verdict, fits) {
        (Verdict::Deny(reason), _) => (Answer::No(reason), None),
        (Verdict::Approve, Ok(())) => (Answer::Yes, Some(log_head(store).await?)),
        (Verdict::Approve, Err(reason)) => (Answer::Failed(reason), None),
    };
    let (id, by) = (id.to_owned(), Some(by.to_owned()));
    let settle = store.write(move |tx| approvals::decide(tx, now_millis(), &id, answer, start, by));
    let mut request = settle.await??;
    if request.state == ApprovalState::Approved {
        request.not_started = confirm_start(store, &proposal.trigger, None).await?.err();
    }
    if let (Some(_), CheckAgainst::File(file)) = (&request.not_started, against)
        && !store.is_served().await?
    {
        let started = take_cursor(&proposal.trigger, file).await;
        request.not_started = started.err().map(|cause| format!("{cause:#}"));
    }
    Ok(request)
}

/// Gets a first cursor from the trigger's server. Only this step needs the file's secrets.
async fn take_cursor(trigger: &str, file: &ConfigFile) -> anyhow::Result<()> {
    let app = App::open_checked(file.load_using(&["servers"])?).await?;
    let started = confirm_start(&app.store, trigger, Some(app.connections.pool())).await;
    app.close().await;
    started?.map_err(anyhow::Error::msg)
}
