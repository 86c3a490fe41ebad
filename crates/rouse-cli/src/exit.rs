//! Exit codes: 0 done, 1 failed, 2 wrong usage or configuration.

use std::process::{ExitCode, ExitStatus};

use rouse_app::ErrorKind;
use rouse_connect::redact;

use crate::output::{self, ClosedStdout, errln, safe_lines};

/// An error in what the user typed or configured, so trying again will not help.
pub(crate) fn usage(message: impl ToString) -> anyhow::Error {
    ErrorKind::Invalid.because(message).into()
}

/// A command that the user gave has failed, and has said why itself.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ChildFailed(pub(crate) ExitStatus);

/// Prints the error, if there is one, and picks the exit code.
pub(crate) fn report(outcome: anyhow::Result<()>) -> ExitCode {
    let error = match outcome {
        Err(error) if !error.is::<ClosedStdout>() => error,
        _ => return ExitCode::SUCCESS,
    };
    if let Some(ChildFailed(status)) = error.downcast_ref() {
        return status
            .code()
            .map_or(ExitCode::FAILURE, |code| (code as u8).into());
    }
    match output::is_json_log() {
        true => tracing::error!("{error:#}"),
        false => errln!("error: {}", safe_lines(&redact(&format!("{error:#}")))),
    }
    let kind = error.downcast_ref().map(rouse_app::Error::kind);
    match kind == Some(ErrorKind::Invalid) || error.is::<rouse_config::Error>() {
        true => ExitCode::from(2),
        false => ExitCode::FAILURE,
    }
}
