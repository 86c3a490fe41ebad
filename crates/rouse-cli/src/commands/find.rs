//! The part of `rouse why` that lists and finds events.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use rouse_app::{
    App,
    ops::{
        counted,
        events::{EventQuery, EventRow, Outcome},
    },
};
use rouse_text::truncate;

use crate::{
    flags::{time, word},
    output::{errln, print_list},
};

const LISTED: usize = 20;
const PREVIEW_CHARS: usize = 60;

/// After this long, a search says how far it got.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args, Default, PartialEq)]
pub(super) struct Search {
    /// List the events that have the text, even if it is an event's id
    #[arg(long)]
    list: bool,
    /// List only events of this type
    #[arg(long = "type", value_name = "NAME")]
    name: Option<String>,
    /// List only events that have this value for a filter of their type. Repeat it for several
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    filter: Vec<(String, String)>,
    /// List only events received since then: 2h, 2030-01-31, "2030-01-31 14:00" or a time with a zone
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// List only events received before then
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// List only events with this outcome: failed, waiting, done, skipped or none
    #[arg(long, value_parser = word::<Outcome>)]
    outcome: Option<Outcome>,
    /// Count only this trigger's outcomes, and list only the events that have one
    #[arg(long, value_name = "NAME")]
    trigger: Option<String>,
    /// Go on where an earlier search stopped
    #[arg(long, value_name = "NUMBER")]
    before: Option<u64>,
    /// List at most this many [default: 20]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = (text.split_once('=')).ok_or("expected NAME=VALUE, like shop=acme")?;
    Ok((name.trim().into(), value.trim().into()))
}

impl Search {
    pub(super) fn has_flags(&self) -> bool {
        *self != Self::default()
    }

    /// Prints the events that match. If there are none, `none` is the error, if it is given.
    pub(super) async fn run(
        self,
        app: &App,
        text: &str,
        json: bool,
        none: Option<String>,
    ) -> anyhow::Result<()> {
        let limit = self.limit.unwrap_or(LISTED);
        let mut query = EventQuery {
            name: self.name,
            text: text.into(),
            filters: self.filter,
            since: self.since,
            until: self.until,
            outcome: self.outcome,
            trigger: self.trigger,
            before: self.before,
            limit,
        };
        let (began, mut events, mut searched) = (Instant::now(), Vec::new(), 0);
        let last = loop {
            let mut found = app.events(query.clone()).await?;
            events.append(&mut found.events);
            searched += found.searched;
            (query.before, query.limit) = (found.next, limit - events.len());
            if found.next.is_none() || query.limit == 0 || began.elapsed() > PATIENCE {
                break found;
            }
        };

        let rest = last.next.zip(last.reached).map(|(next, reached)| {
            let (searched, left) = (counted(searched, "event"), last.left);
            format!(
                "Searched {searched}, back to {reached:.0}. Add `--before {next}` to go on with \
                 the other {left}."
            )
        });
        if let Some(none) = none.filter(|_| events.is_empty()) {
            anyhow::bail!(rest.map_or(none, |rest| format!("No event matches so far. {rest}")));
        }
        let has_table = !json && !events.is_empty();
        let empty = "The log is empty. `rouse status` lists the requests that were refused.";
        let header = ["RECEIVED", "TYPE", "ID", "OUTCOME", "DATA"];
        print_list(events, json, empty, header, row)?;
        if has_table {
            errln!("`rouse why ID` shows what became of one.");
        }
        rest.iter().for_each(|rest| errln!("{rest}"));
        Ok(())
    }
}

fn row(event: EventRow) -> [String; 5] {
    let outcomes = Vec::from_iter(event.outcomes.iter().map(|it| it.as_str()));
    [
        format!("{:.0}", event.stored_at),
        event.name,
        event.event_id,
        outcomes.join(", "),
        truncate(&event.preview, PREVIEW_CHARS),
    ]
}
