//! The costs of a trigger or a case, for a person to read.

use rouse_app::ops::costs::{Amount, Costs};

use super::show::dollars;
use crate::output::{outln, print_table};

/// Prints the days that cost something, the latest first.
pub(crate) fn print_days(costs: &Costs) -> anyhow::Result<()> {
    if costs.total == Amount::default() {
        return Ok(());
    }
    let zone = costs.time_zone.as_deref().unwrap_or("local time");
    let paid = costs.days.iter().filter(|it| it.cost > Amount::default());
    let days = paid.rev().map(|it| (it.day.to_string(), it.cost));
    let total = (format!("{} days", costs.days.len()), costs.total);
    let row = |(label, cost): (String, Amount)| [label, dollars(cost.dollars())];
    let heading = format!("DAY ({zone})");
    outln!()?;
    print_table([&heading, "COST"], days.chain([total]).map(row))
}

pub(crate) fn print_cases(costs: &Costs) -> anyhow::Result<()> {
    if costs.cases.is_empty() {
        return Ok(());
    }
    let rows = costs.cases.iter().map(|it| {
        let [today, total] = [it.today, it.total].map(|cost| dollars(cost.dollars()));
        let key = rouse_text::truncate(&it.key.to_string(), 60);
        [it.id.clone(), key, today, total]
    });
    let total = format!("{} DAYS", costs.days.len());
    outln!()?;
    print_table(["MOST EXPENSIVE CASES", "KEY", "TODAY", &total], rows)
}
