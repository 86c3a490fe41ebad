//! Computes when a schedule ticks. Callers pass in the current time.

use std::time::Duration;

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const LATE: Duration = Duration::from_secs(60);
const MOST_COUNTED: usize = 10_000;
/// A clock that goes back further than this was wrong before, and the schedule starts again from
/// the new time. After a smaller step it waits, so that no time ticks twice.
const CORRECTION: Duration = Duration::from_secs(3 * 60 * 60);

/// The times at which a schedule ticks.
pub struct Timetable {
    pub(crate) recurrence: Recurrence,
    pub(crate) zone: TimeZone,
}

/// A cron expression or a fixed interval.
pub(crate) enum Recurrence {
    Cron(Box<Cron>),
    Every(Duration),
}

/// How far a schedule has come. The caller stores it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Position {
    /// The last tick, or the start. Only later times are still to come.
    pub from: Timestamp,
    pub previous: Option<Timestamp>,
}

/// One event of a schedule, which also counts the times that were missed before it.
#[derive(Debug, PartialEq)]
pub struct Tick {
    pub time: Timestamp,
    pub previous: Option<Timestamp>,
    pub missed: usize,
    pub is_late: bool,
}

impl Tick {
    pub fn on_time(time: Timestamp, previous: Option<Timestamp>) -> Self {
        Self {
            time,
            previous,
            missed: 0,
            is_late: false,
        }
    }
}

impl Position {
    pub fn starting(now: Timestamp, previous: Option<Timestamp>) -> Self {
        Self {
            from: Timestamp::from_second(now.as_second()).unwrap_or(now),
            previous: previous.filter(|previous| *previous <= now),
        }
    }
}

impl Timetable {
    /// The `data` of a tick's event.
    pub fn data(&self, tick: &Tick) -> Value {
        let local = |time: Timestamp| {
            let zoned = time.to_zoned_datetime(self.zone.clone());
            time.display_with_offset(zoned.offset()).to_string()
        };
        let mut data = json!({ "time": local(tick.time) });
        if let Some(previous) = tick.previous {
            data["previous"] = local(previous).into();
        }
        if let Some(zone) = self.zone.iana_name() {
            data["time_zone"] = zone.into();
        }
        data["late"] = tick.is_late.into();
        data["missed"] = tick.missed.into();
        data
    }

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        match &self.recurrence {
            Recurrence::Cron(cron) => {
                let next =
                    cron.find_next_occurrence(&time.to_zoned_datetime(self.zone.clone()), false);
                Some(next.ok()?.timestamp())
            }
            Recurrence::Every(interval) => Some(after(time, *interval)),
        }
    }

    /// Makes one tick for all the scheduled times since the last tick, and advances `position`.
    pub fn advance(&self, position: &mut Position, now: Timestamp) -> Option<Tick> {
        if between(now, position.from) > CORRECTION {
            *position = Position::starting(now, position.previous);
        }
        let next = |time: &Timestamp| self.next_after(*time).filter(|next| *next <= now);
        let first = next(&position.from)?;
        let due = std::iter::successors(Some(first), next).take(MOST_COUNTED + 1);
        let (missed, time) = match due.enumerate().last()? {
            (MOST_COUNTED, counted) => (MOST_COUNTED, self.latest(counted, now)),
            all => all,
        };
        position.from = time;
        Some(Tick {
            time,
            previous: position.previous.replace(time),
            missed,
            is_late: missed > 0 || between(time, now) > LATE,
        })
    }

    /// The last scheduled time up to `now`. `known` is an earlier scheduled time.
    fn latest(&self, known: Timestamp, now: Timestamp) -> Timestamp {
        match &self.recurrence {
            Recurrence::Cron(cron) => {
                let second = Position::starting(now, None).from;
                let second = second.to_zoned_datetime(self.zone.clone());
                let latest = cron.find_previous_occurrence(&second, true);
                latest.map_or(known, |latest| latest.timestamp().max(known))
            }
            Recurrence::Every(interval) => {
                let past = between(known, now).as_nanos() % interval.as_nanos();
                before(now, Duration::from_nanos_u128(past))
            }
        }
    }
}

fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.saturating_add(duration).unwrap_or(Timestamp::MAX)
}

fn before(time: Timestamp, duration: Duration) -> Timestamp {
    time.saturating_sub(duration).unwrap_or(Timestamp::MIN)
}

fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Schedule;

    fn timetable(keys: &str) -> Timetable {
        let keys = format!("time_zone = 'America/New_York'\n{keys}");
        toml::from_str::<Schedule>(&keys)
            .unwrap()
            .timetable()
            .unwrap()
    }

    fn at(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    /// Looks each minute, a little after the minute, and gives the first `count` ticks.
    fn ticks(keys: &str, start: &str, count: usize) -> Vec<String> {
        let (timetable, mut now) = (timetable(keys), at(start));
        let (mut position, mut ticks) = (Position::starting(now, None), Vec::new());
        now = after(now, Duration::from_millis(1500));
        while ticks.len() < count {
            let before = ticks.last().copied();
            if let Some(tick) = timetable.advance(&mut position, now) {
                assert_eq!(
                    (tick.previous, tick.missed, tick.is_late),
                    (before, 0, false)
                );
                ticks.push(tick.time);
            }
            now = after(now, Duration::from_secs(60));
        }
        let show = |time: Timestamp| {
            time.to_zoned_datetime(timetable.zone.clone())
                .strftime("%d %R%z")
                .to_string()
        };
        ticks.into_iter().map(show).collect()
    }

    #[test]
    fn when_clocks_go_forward_a_skipped_time_of_day_ticks_right_after_the_gap() {
        for (keys, expected) in [
            (
                "cron = '30 2 * * *'",
                ["07 02:30-0500", "08 03:00-0400", "09 02:30-0400"],
            ),
            (
                "cron = '30 2,14 * * *'",
                ["07 02:30-0500", "07 14:30-0500", "08 03:00-0400"],
            ),
            (
                "cron = '0 9 * * *'",
                ["07 09:00-0500", "08 09:00-0400", "09 09:00-0400"],
            ),
            (
                "cron = '30 * 8 * *'",
                ["08 00:30-0500", "08 01:30-0500", "08 03:30-0400"],
            ),
            (
                "interval = '1d'",
                ["08 00:00-0500", "09 01:00-0400", "10 01:00-0400"],
            ),
        ] {
            assert_eq!(ticks(keys, "2026-03-07T00:00-05:00", 3), expected, "{keys}");
        }
    }

    #[test]
    fn when_clocks_go_back_a_repeated_time_of_day_ticks_once() {
        for (keys, expected) in [
            (
                "cron = '30 1 * * *'",
                ["31 01:30-0400", "01 01:30-0400", "02 01:30-0500"],
            ),
            (
                "cron = '30 1,13 1,2 * *'",
                ["01 01:30-0400", "01 13:30-0500", "02 01:30-0500"],
            ),
            (
                "cron = '0 9 * * *'",
                ["31 09:00-0400", "01 09:00-0500", "02 09:00-0500"],
            ),
            (
                "cron = '30 * 1 * *'",
                ["01 00:30-0400", "01 01:30-0400", "01 01:30-0500"],
            ),
            (
                "interval = '1d'",
                ["01 00:00-0400", "01 23:00-0500", "02 23:00-0500"],
            ),
        ] {
            assert_eq!(ticks(keys, "2026-10-31T00:00-04:00", 3), expected, "{keys}");
        }
    }

    #[test]
    fn mondays_tick_carries_fridays_time_and_downtime_makes_one_tick() {
        let timetable = timetable("cron = '0 9 * * MON-FRI'");
        let mut position = Position::starting(at("2026-03-06T08:00-05:00"), None);
        let [friday, monday, thursday] = ["06T09:00-05:00", "09T09:00-04:00", "12T09:00-04:00"]
            .map(|day| at(&format!("2026-03-{day}")));
        let thursday_night = after(thursday, Duration::from_secs(12 * 60 * 60));
        for (now, time, previous, missed, is_late) in [
            (friday, friday, None, 0, false),
            (monday, monday, Some(friday), 0, false),
            (thursday_night, thursday, Some(monday), 2, true),
        ] {
            let tick = Tick {
                time,
                previous,
                missed,
                is_late,
            };
            assert_eq!(timetable.advance(&mut position, now), Some(tick));
            assert_eq!(timetable.advance(&mut position, now), None);
        }
    }

    #[test]
    fn years_of_downtime_make_one_tick_at_the_last_scheduled_time() {
        for keys in ["cron = '*/5 * * * *'", "interval = '5m'"] {
            let mut position = Position::starting(at("2020-01-01T00:00Z"), None);
            let tick = timetable(keys).advance(&mut position, at("2026-06-01T10:07:01.5Z"));
            let tick = tick.unwrap();
            assert_eq!(
                (tick.time, tick.missed),
                (at("2026-06-01T10:05Z"), MOST_COUNTED)
            );
        }
    }

    #[test]
    fn a_clock_that_is_set_back_repeats_no_tick_and_one_that_was_years_ahead_silences_none() {
        let timetable = timetable("cron = '0 * * * *'");
        let mut position = Position::starting(at("2026-06-01T09:30Z"), None);
        for (now, ticks) in [
            ("2026-06-01T10:00Z", true),
            ("2026-06-01T08:59Z", false),
            ("2026-06-01T10:00Z", false),
            ("2036-06-01T10:00Z", true),
            ("2026-06-01T10:30Z", false),
            ("2026-06-01T11:00Z", true),
        ] {
            assert_eq!(
                timetable.advance(&mut position, at(now)).is_some(),
                ticks,
                "{now}"
            );
        }
    }
}
