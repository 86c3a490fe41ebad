//! Sending stored events through a trigger's terms of today, with no effect on anything.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use rouse_host::{
    Trigger,
    runs::{PastEvents, Rehearsal},
};
use rouse_server::internal::admin;
use tokio::task::spawn_blocking;

use crate::{
    error::{ErrorKind, Result},
    ops::{App, counted},
};

const WEEK: Duration = Duration::from_hours(7 * 24);

/// An agent waits for the rehearsal of its request, and has written the expressions in it.
const TIME_FOR_A_REQUEST: Duration = Duration::from_secs(2);

impl App {
    /// Rehearses the events of the last `period`. A command uses the terms in the file, so that an
    /// edit can be rehearsed before it is applied. Those terms come with the result.
    pub async fn rehearse_trigger(
        &self,
        name: &str,
        period: Duration,
    ) -> Result<(Trigger, Rehearsal)> {
        let terms = super::find(name, self.entries(self.is_server).await?)?.terms;
        let rehearsal = self.rehearse(name, &terms, period, None).await?;
        Ok((terms, rehearsal))
    }

    /// What the terms would have made of the past week's events, if Rouse can know.
    pub(crate) async fn past_week(&self, name: &str, terms: &Trigger) -> Result<Option<String>> {
        let deadline = Instant::now() + TIME_FOR_A_REQUEST;
        let rehearsal = self.rehearse(name, terms, WEEK, Some(deadline)).await?;
        let is_known = terms.reads_log() || terms.is_chained() || !rehearsal.events.is_empty();
        Ok(is_known.then(|| describe_rehearsal(&rehearsal)))
    }

    async fn rehearse(
        &self,
        name: &str,
        terms: &Trigger,
        period: Duration,
        deadline: Option<Instant>,
    ) -> Result<Rehearsal> {
        let since = Timestamp::now().saturating_sub(period);
        let since = since.unwrap_or_default().max(Timestamp::UNIX_EPOCH);
        let (name, terms, live) = (name.to_owned(), terms.clone(), self.live());
        let read = self.store.read(move |tx| {
            let mut past = PastEvents::read(tx, &name, &terms, since)?;
            if terms.reads_log() {
                for event in terms.event.iter() {
                    past.next_type();
                    let (types, wanted) = (&live.event_types, (event, &terms.arguments));
                    let add = |at, event| past.add(tx, at, &event);
                    let is_whole = admin::visit_latest(tx, types, wanted, since, add)?;
                    past.is_partial |= !is_whole;
                }
            }
            Ok(past)
        });
        let (past, live) = (read.await?, self.live());
        let limits = self.config.host_limits.clone();
        let rehearsal = spawn_blocking(move || past.rehearse(&live.host, &limits, deadline)).await;
        rehearsal.map_err(|error| ErrorKind::Unavailable.because(error.to_string()))
    }
}

/// One sentence, such as "40 events would have started 9 runs in 3 cases, for about $1.20".
pub fn describe_rehearsal(rehearsal: &Rehearsal) -> String {
    let events = counted(rehearsal.events.len() as u64, "event");
    let latest = if rehearsal.is_partial {
        "the latest "
    } else {
        ""
    };
    let runs = counted(rehearsal.runs, "run");
    let mut text = format!("{latest}{events} would have started {runs}");
    if rehearsal.runs == 0 {
        return text;
    }
    if let Some(cases) = rehearsal.cases {
        text += &format!(" in {}", counted(cases, "case"));
    }
    match rehearsal.likely_cost {
        Some(cost) if cost < 0.01 => text += ", for less than $0.01",
        Some(cost) => text += &format!(", for about ${cost:.2}"),
        None => {}
    }
    if !rehearsal.held_by.is_empty() {
        let limits = Vec::from_iter(rehearsal.held_by.iter().copied()).join(" and ");
        text += &format!("; some would have waited for {limits}");
    }
    text
}
