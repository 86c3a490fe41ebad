//! The front for two-way chats. It calls the operations, and puts their results into words.

use std::sync::Arc;

use async_trait::async_trait;
use rouse_gateway::{Gateway, ingest::RawEvent};
use rouse_host::{
    RunFilter, RunState,
    chat::{Command, OpenRequest, Operations},
};
use rouse_store::Result;
use serde_json::Value;

use crate::{
    App, Error, ErrorKind,
    ops::{
        approvals::{self, ApprovalState, CheckAgainst, Request, Verdict},
        counted,
        sign_ins::Narrowing,
    },
};

/// How many runs, and how many things that need the owner, a status names.
const NAMED: usize = 10;

pub(super) struct ChatFront {
    pub(super) app: App,
    pub(super) gateway: Arc<Gateway>,
}

/// Tells a failure of the store, after which the chat tries again, from a refusal.
fn separate<T>(outcome: Result<T, Error>) -> Result<Result<T, String>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Store => {
            Err(rouse_store::Error::Database(error.to_string()))
        }
        outcome => Ok(outcome.map_err(|error| error.to_string())),
    }
}

#[async_trait]
impl Operations for ChatFront {
    async fn open_requests(&self) -> Result<Vec<OpenRequest>> {
        let pending = separate(approvals::pending(self.app.store()).await)?;
        let open = pending
            .unwrap_or_default()
            .into_iter()
            // Anyone can ask to sign in, and so could otherwise flood the chat.
            .filter(|it| !matches!(it, Request::SignIn(it) if it.is_quiet()))
            .map(|request| OpenRequest {
                id: request.id().into(),
                terms: request.agreement(),
                case_id: match request {
                    Request::Call(call) => Some(call.case_id),
                    _ => None,
                },
            });
        Ok(open.collect())
    }

    async fn outcome(&self, request_id: &str) -> Result<Option<String>> {
        Ok(
            match separate(approvals::get(self.app.store(), request_id).await)? {
                Ok(request) if request.state() == ApprovalState::Pending => None,
                Ok(request) => Some(match (request.state(), request.decided_by()) {
                    (ApprovalState::Approved, Some(by)) => format!("it was approved {by}"),
                    (ApprovalState::Denied, Some(by)) => format!("it was denied {by}"),
                    _ => request.describe_state(),
                }),
                Err(_) => Some("it no longer waits".into()),
            },
        )
    }

    async fn decide(
        &self,
        request_id: &str,
        approve: bool,
        by: &str,
    ) -> Result<Result<(), String>> {
        let verdict = if approve {
            Verdict::Approve
        } else {
            Verdict::Deny(None)
        };
        let against = CheckAgainst::Running(&self.app);
        let decided = approvals::decide(self.app.store(), request_id, verdict, by, against).await;
        Ok(
            separate(decided)?.and_then(|request| match request.state() {
                ApprovalState::Approved | ApprovalState::Denied => Ok(()),
                _ => Err(request.describe_state()),
            }),
        )
    }

    async fn command(&self, command: Command, by: &str) -> Result<String> {
        let answer = separate(self.carry_out(command, by).await)?;
        Ok(answer.unwrap_or_else(|refusal| format!("Nothing has changed: {refusal}.")))
    }

    async fn publish(&self, destination: &str, id: &str, data: Value) -> Result<bool> {
        let name = format!("{destination}.message");
        let stored = self
            .gateway
            .emit(destination, RawEvent::new(&name, data).id(id))
            .await;
        stored.map_err(|it| rouse_store::Error::Database(it.to_string()))?;
        let triggers = separate(self.app.triggers_in_effect().await)?.unwrap_or_default();
        Ok(triggers
            .iter()
            .any(|it| it.terms.is_local() && it.terms.event.has(&name)))
    }
}

impl ChatFront {
    async fn carry_out(&self, command: Command, by: &str) -> Result<String, Error> {
        Ok(match command {
            Command::Status => self.status().await?,
            Command::Pause(name) => {
                self.app.pause_trigger(&name).await?;
                format!(
                    "The trigger {name} is paused. Its events are kept, and runs under way go on."
                )
            }
            Command::Resume(name) => {
                self.app.resume_trigger(&name).await?;
                format!("The trigger {name} is on.")
            }
            Command::Stop(id) => {
                self.app.runs().cancel(&id).await??;
                format!("The run {id} is cancelled.")
            }
            Command::Approve { id, events, pins } => {
                let given = Narrowing {
                    subscribe: Some(events).filter(|it| !it.is_empty()),
                    arguments: pins,
                    ..Narrowing::default()
                };
                let sign_in = approvals::approve_narrowed(self.app.store(), &id, given, by).await?;
                let rights = sign_in.rights.describe().join("; ");
                format!("Approved. The client may {rights}.")
            }
        })
    }

    async fn status(&self) -> Result<String, Error> {
        let status = self.app.status().await?;
        let (triggers, runs) = (&status.triggers, &status.runs);
        let waiting = counted(triggers.waiting_events, "unfinished event");
        let mut lines = vec![
            format!(
                "Triggers: {} on, {} paused, {} ended, with {waiting}.",
                triggers.on, triggers.paused, triggers.ended
            ),
            format!(
                "Runs: {} under way. In 24 hours {} succeeded and {} failed, for ${:.2}.",
                runs.open.running,
                runs.succeeded_last_day,
                runs.failed_last_day,
                runs.cost_last_day
            ),
        ];
        lines.extend(
            status
                .paused
                .iter()
                .take(NAMED)
                .map(|it| format!("Paused: `{}`", it.name)),
        );
        let running = RunFilter {
            trigger: None,
            state: Some(RunState::Running),
            limit: NAMED,
        };
        for run in self.app.runs().list(running).await? {
            lines.push(format!(
                "Running: `{}` of {}, since {:.0}",
                run.id, run.trigger, run.started_at
            ));
        }
        lines.extend(
            status
                .attention
                .iter()
                .take(NAMED)
                .map(|it| format!("Needs you: {}", it.text)),
        );
        lines.push(match status.attention.len() {
            0 => "Nothing needs you.".into(),
            _ => "`rouse status` has more.".into(),
        });
        Ok(lines.join("\n"))
    }
}
