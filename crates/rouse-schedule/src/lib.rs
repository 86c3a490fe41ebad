//! The times of a schedule. Internal to Rouse: nothing here is a stable API.
//!
//! A [`Schedule`] is what the owner writes, and its [`Timetable`] says when it ticks. Neither does
//! any I/O: callers pass in the time, and store the [`Position`].

mod timetable;

use croner::parser::{CronParser, FixedTimeRule};
use jiff::{Timestamp, tz::TimeZone};
use rouse_config::{Duration, Problem};
use serde::Deserialize;

use self::timetable::Recurrence;
pub use self::timetable::{Position, Tick, Timetable};

/// Rouse makes events by the clock. A schedule needs either `cron` or `interval`.
#[derive(Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("oneOf" = [{"required": ["cron"]}, {"required": ["interval"]}]))]
pub struct Schedule {
    /// The times of the events, such as `"0 9 * * MON-FRI"` or `"@daily"`.
    pub cron: Option<String>,
    /// The time between events, counted from when Rouse first ran the source.
    pub interval: Option<Duration>,
    /// The time zone of `cron`, such as `"Europe/Berlin"`. The default is that of the machine.
    pub time_zone: Option<String>,
}

impl Schedule {
    /// Fails for a schedule that is miswritten, or never ticks.
    pub fn timetable(&self) -> Result<Timetable, Problem> {
        let zone = match &self.time_zone {
            None => TimeZone::system(),
            Some(name) => TimeZone::get(name.trim()).map_err(|_| {
                let message = r#"not a time zone; write its name, like "Europe/Berlin" or "UTC""#;
                Problem::new(["time_zone"], message)
            })?,
        };
        let recurrence = match (&self.cron, self.interval) {
            (Some(cron), None) => {
                // As in Vixie cron, `30 2,14 * * *` names times of day just as `30 2 * * *` does.
                let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard);
                let cron = parser.build().parse(cron.trim()).map_err(|error| {
                    let form =
                        r#"write minute, hour, day, month and weekday, like "0 9 * * MON-FRI""#;
                    let reason = error.to_string();
                    Problem::new(
                        ["cron"],
                        format!("{}; {form}", reason.trim_end_matches('.')),
                    )
                })?;
                Recurrence::Cron(Box::new(cron))
            }
            (None, Some(interval)) => Recurrence::Every(interval.get()),
            _ => {
                let message = "a schedule needs either `cron` or `interval`, and not both";
                return Err(Problem::new([""; 0], message));
            }
        };
        let timetable = Timetable { recurrence, zone };
        // From a fixed time, so that a file that loads today still loads after its last year.
        match timetable.next_after(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(timetable),
            None => Err(Problem::new(["cron"], "no date ever matches this")),
        }
    }

    /// The schedule in words, which differ whenever its times do.
    pub fn description(&self) -> String {
        match (&self.cron, self.interval, &self.time_zone) {
            (Some(cron), _, Some(zone)) => format!("at `{cron}` in {zone}"),
            (Some(cron), _, None) => format!("at `{cron}` in local time"),
            (None, Some(interval), _) => format!("every {interval}"),
            (None, None, _) => "never".into(),
        }
    }
}
