//! What runs cost, by day, by trigger and by case. Any process may read it.
//!
//! An attempt counts on the day when it ended, since only then is its cost known.

use std::{cmp::Reverse, collections::BTreeMap, ops::ControlFlow};

use jiff::{ToSpan, ZonedDateTime, civil::Date};
use rouse_store::{Error, Result, Tx, params};
use serde::{Serialize, Serializer};

use crate::{
    cases::{self, Case},
    clock::{Millis, timestamp},
};

const MOST_CASES: usize = 10;

/// In every time zone, a day begins at a multiple of a quarter of an hour.
const QUARTER_HOUR: Millis = 15 * 60 * 1000;

/// Whose runs to count.
#[derive(Debug, Clone)]
pub enum CostsOf {
    All,
    Trigger(String),
    Case(String),
}

/// What some runs cost in a number of days.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Costs {
    /// The name of the zone in which the days are counted, if it has one.
    pub time_zone: Option<String>,
    pub total: Amount,
    /// Each day, oldest first. The last one is today.
    pub days: Vec<DayCost>,
    /// Those that cost something, the most expensive first.
    pub triggers: Vec<TriggerCost>,
    /// The few most expensive cases, in that order.
    pub cases: Vec<CaseCost>,
}

/// Millionths of a US dollar, so that sums are exact. Its JSON is in dollars.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount(u64);

/// What one day cost.
#[derive(Debug, Serialize)]
pub struct DayCost {
    pub day: Date,
    pub cost: Amount,
}

/// What one trigger cost.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TriggerCost {
    pub name: String,
    pub today: Amount,
    pub total: Amount,
    /// The total of its most expensive case.
    pub highest_case: Amount,
}

/// What one case cost.
#[derive(Debug, Serialize)]
pub struct CaseCost {
    pub id: String,
    pub trigger: String,
    pub key: serde_json::Value,
    pub today: Amount,
    pub total: Amount,
}

impl Amount {
    pub fn dollars(self) -> f64 {
        self.0 as f64 / 1e6
    }

    fn add(&mut self, millionths: u64) {
        self.0 = self.0.saturating_add(millionths);
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.dollars())
    }
}

/// The costs of the last `days` days, of which the day of `now` is the last.
pub fn by_day(tx: &Tx<'_>, of: &CostsOf, now: &ZonedDateTime, days: u16) -> Result<Costs> {
    let (today, zone) = (now.date(), now.time_zone());
    let dates = today.series((-1).days()).take(days.into());
    let mut by_day = BTreeMap::from_iter(dates.map(|date| (date, Amount::default())));
    let first = by_day.keys().next().unwrap_or(&today);
    let start = first
        .to_zoned_datetime(zone.clone())
        .map_err(Error::corrupt)?;

    // Naming the triggers lets the query use the index of the totals that have a cost.
    let (chosen, name) = match of {
        CostsOf::All => (
            "?2 IS NULL AND trigger_name IN (SELECT name FROM host_triggers)",
            None,
        ),
        CostsOf::Trigger(name) => ("trigger_name = ?2", Some(name)),
        CostsOf::Case(id) => (
            "case_id = ?2 AND trigger_name = (SELECT trigger_name FROM host_cases WHERE id = ?2)",
            Some(id),
        ),
    };
    let sql = format!(
        "SELECT begins_at / {QUARTER_HOUR}, trigger_name, NULLIF(case_id, ''),
                CAST(SUM(cost) AS BIGINT)
         FROM host_run_totals WHERE {chosen} AND cost > 0 AND begins_at >= ?1 GROUP BY 1, 2, 3"
    );
    let mut total = Amount::default();
    let mut triggers = BTreeMap::<String, TriggerCost>::new();
    let mut of_cases = BTreeMap::<String, (Amount, Amount)>::new();
    let since = start.timestamp().as_millisecond();
    tx.for_each(&sql, params![since, name], |row| {
        let ended = timestamp(row.get::<Millis>(0)? * QUARTER_HOUR);
        // The clock may have been set back since.
        let day = zone.to_datetime(ended).date().min(today);
        let cost: u64 = row.get(3)?;
        let cost_today = if day == today { cost } else { 0 };
        total.add(cost);
        by_day.entry(day).or_default().add(cost);
        let trigger = triggers.entry(row.get(1)?).or_default();
        trigger.total.add(cost);
        trigger.today.add(cost_today);
        if let Some(id) = row.get::<Option<String>>(2)? {
            let (total, today) = of_cases.entry(id).or_default();
            total.add(cost);
            today.add(cost_today);
            trigger.highest_case = trigger.highest_case.max(*total);
        }
        Ok(ControlFlow::Continue(()))
    })?;

    let named = |(name, it): (String, TriggerCost)| TriggerCost { name, ..it };
    let mut triggers = Vec::from_iter(triggers.into_iter().map(named));
    triggers.sort_by_key(|it| Reverse(it.total));
    let days = by_day.into_iter().map(|(day, cost)| DayCost { day, cost });
    Ok(Costs {
        time_zone: zone.iana_name().map(str::to_owned),
        total,
        days: days.collect(),
        triggers,
        cases: most_expensive(tx, of_cases)?,
    })
}

/// `all` has each case's total, and what it cost today.
fn most_expensive(tx: &Tx<'_>, all: BTreeMap<String, (Amount, Amount)>) -> Result<Vec<CaseCost>> {
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(_, amounts)| Reverse(*amounts));
    let mut listed = Vec::new();
    for (id, (total, today)) in all.into_iter().take(MOST_CASES) {
        if let Some(Case { trigger, key, .. }) = cases::get(tx, &id)? {
            listed.push(CaseCost {
                id,
                trigger,
                key,
                today,
                total,
            });
        }
    }
    Ok(listed)
}
