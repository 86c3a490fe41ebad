//! `rouse trigger list` and `rouse trigger show`.

use rouse_app::{
    App,
    ops::{
        costs::{self, CostsOf},
        triggers::{Origin, State, TriggerHealth},
    },
};
use serde_json::Value;

use crate::{
    commands::run::costs::{print_cases, print_days},
    output::{outln, print_json, print_list, safe},
};

fn waiting(it: &TriggerHealth) -> String {
    let more = if it.more_may_wait { " or more" } else { "" };
    format!("{}{more}", it.entry.waiting)
}

pub(super) async fn list(json: bool, app: &App) -> anyhow::Result<()> {
    let row = |trigger: TriggerHealth| {
        let (waiting, entry) = (waiting(&trigger), trigger.entry);
        [
            entry.name,
            match (entry.state, entry.fault) {
                (State::On, Some(_)) => "on, failing".into(),
                (State::On, None) if !trigger.warnings.is_empty() => "on, in trouble".into(),
                (state, _) => state.as_str().into(),
            },
            entry.terms.server,
            entry.terms.event.to_string(),
            entry.terms.agent,
            waiting,
            entry.origin.as_str().into(),
        ]
    };
    let header = [
        "NAME", "STATE", "SERVER", "EVENT", "AGENT", "WAITING", "FROM",
    ];
    let empty = "There are no triggers yet; `rouse trigger add` makes one.";
    print_list(app.triggers().await?, json, empty, header, row)
}

pub(super) async fn show(name: &str, json: bool, app: &App) -> anyhow::Result<()> {
    let trigger = app.trigger(name).await?;
    let costs = costs::by_day(app.store(), CostsOf::Trigger(name.into())).await?;
    if json {
        let alerts = app.runs().alerts(Some(name)).await?;
        let mut shown = serde_json::to_value(trigger)?;
        shown["alerts"] = serde_json::to_value(alerts)?;
        shown["costs"] = serde_json::to_value(costs)?;
        return print_json(&shown);
    }

    let (waiting, entry) = (waiting(&trigger), trigger.entry);
    let row = |label: &str, text: &str| outln!("{label:<17}{}", safe(text));
    let origin = match entry.origin {
        Origin::Configuration => "the configuration",
        Origin::Command => "`rouse trigger add`",
        Origin::Request => "an agent's request, which you approved",
    };
    let state = format!("{} since {:.0}", entry.state.as_str(), entry.since);
    let events = format!("{} taken in, {waiting} waiting", entry.accepted);
    let time = |time| format!("{time:.0}");
    let facts = [
        ("Trigger", Some(entry.name)),
        ("From", Some(origin.into())),
        ("State", Some(state)),
        ("Reason", entry.reason),
        ("Fault", entry.fault.clone()),
        ("Connected by", entry.connected_by),
        ("Last caught up", entry.caught_up_at.map(time)),
        ("Last gap", entry.last_gap_at.map(time)),
        ("Events", Some(events)),
        ("Next run", entry.next_run_at.map(time)),
        ("Agent", trigger.reach),
    ];
    for (label, text) in facts {
        text.map_or(Ok(()), |text| row(label, &text))?;
    }
    let others = trigger.warnings.iter();
    for warning in others.filter(|it| entry.fault.as_ref() != Some(it)) {
        row("Trouble", warning)?;
    }
    outln!()?;
    let terms = serde_json::to_value(&entry.terms)?;
    for (key, value) in terms.as_object().into_iter().flatten() {
        match value {
            Value::Null => {}
            Value::String(text) => row(key, text)?,
            other => row(key, &other.to_string())?,
        }
    }
    print_days(&costs)?;
    print_cases(&costs)
}
