//! An attempt at a run of a case: in the case's folder, and in its conversation if that is there.

use rouse_agents::{Agent, AgentResult, Job, JobCase, NoAnswer, RunFailure, Unavailable};
use rouse_store::{Result, Tx};
use tokio_util::sync::CancellationToken;

use super::{Run, RunContext, case_prompt, event_files, prompt};
use crate::{cases::Turn, checkout::CheckoutRun};

pub(super) async fn run(
    context: &RunContext,
    agent: &Agent,
    run: &Run,
    turn: &Turn,
    mut job: Job,
    abort: &CancellationToken,
) -> AgentResult {
    let (folders, is_program) = (&context.case_folders, agent.settings.is_program());
    let is_new_folder = match is_program {
        true => folders.open(&context.db, &turn.id).await,
        false => Ok(false),
    };
    let is_new_folder = match is_new_folder {
        Ok(is_new) => is_new,
        Err(error) => return cannot_start(format!("its case's folder cannot be made: {error}")),
    };
    // The trigger may have another kind of agent by now.
    let conversation = turn.conversation.clone();
    let conversation = conversation.filter(|it| it.is_programs() == is_program && !is_new_folder);
    // A command has no conversation. What it remembers is in the folder.
    let remembers = match agent.settings.is_command() {
        true => !is_new_folder && !turn.was_from_record,
        false => conversation.is_some(),
    };
    job.case = Some(JobCase {
        conversation,
        ..folders.of(&turn.id)
    });
    let terms = &run.agreement.terms;
    let Some(case) = job.case.clone().filter(|_| terms.checkout) else {
        return converse(context, agent, run, turn, job, remembers, abort).await;
    };
    let checkout = CheckoutRun {
        checkouts: &context.checkouts,
        db: &context.db,
        limits: &context.limits,
        agent,
        terms,
        run_id: run.id(),
        case,
        event: &turn.subject,
        is_trial: !context.makes_writes,
        abort,
    };
    let conversation = converse(context, agent, run, turn, job, remembers, abort);
    checkout.around(conversation).await
}

/// Gives the agent its prompt. One that does not remember the case gets Rouse's record with it.
async fn converse(
    context: &RunContext,
    agent: &Agent,
    run: &Run,
    turn: &Turn,
    mut job: Job,
    remembers: bool,
    abort: &CancellationToken,
) -> AgentResult {
    if remembers {
        let result = agent.run(job.clone(), abort).await;
        if !matches!(
            result.answer,
            Err(NoAnswer::Failed(RunFailure::ConversationGone))
        ) {
            return result;
        }
    }
    job.case
        .iter_mut()
        .for_each(|case| case.conversation = None);
    if turn.has_history {
        job.prompt = match prompt_with_record(context, run, turn).await {
            Ok(prompt) => event_files::introduced(&job, &prompt),
            Err(error) => {
                return cannot_start(format!("its case's record cannot be read: {error}"));
            }
        };
        let (run, case) = (run.id(), &turn.id);
        tracing::info!(%run, %case, "the conversation is gone, so the run gets Rouse's record");
    }
    let mut result = agent.run(job, abort).await;
    // After an outage the next attempt starts anew, so that the model reads the prompt only once.
    let is_outage = matches!(
        result.answer,
        Err(NoAnswer::Unavailable(_) | NoAnswer::Refused(_))
    );
    result
        .conversation
        .take_if(|_| is_outage && !result.may_have_acted);
    result
}

async fn prompt_with_record(context: &RunContext, run: &Run, turn: &Turn) -> Result<String> {
    let (case_id, run_id) = (turn.id.clone(), run.id().to_owned());
    let read = move |tx: &Tx<'_>| case_prompt::record(tx, &case_id, &run_id);
    let record = context.db.store.read(read).await?;
    let own = prompt::build(&run.agreement.terms, &run.plan.events).unwrap_or_default();
    let prompt = format!("{record}\n\n{own}");
    context.db.note_from_record(run.id(), &prompt).await?;
    Ok(prompt)
}

fn cannot_start(cause: String) -> AgentResult {
    NoAnswer::from(Unavailable::CannotStart(cause)).into()
}
