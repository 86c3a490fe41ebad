//! A trigger's own source: a schedule or a watched URL, which its `arguments` describe.
//!
//! It needs no entry in `[sources]`, so an agent can ask for one. Its events go straight to the
//! trigger's inbox, and are never in the log.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rouse_config::{Duration, check_json_path};
use rouse_protocol::{EventDescriptor, Occurrence};
use rouse_schedule::{Schedule, Tick, Timetable};
use serde::Deserialize;
use serde_json::{Value, json};
use serde_json_path::JsonPath;
use url::Url;

use super::Trigger;

const TICK: &str = "rouse.schedule.tick";
const URL_CHANGED: &str = "rouse.url.changed";

const INTERVAL: Duration = Duration::from_secs(15 * 60);

/// In bytes. The content is stored with the cursor, and twice in each event.
const LARGEST_CONTENT: usize = 256 << 10;

/// What makes the events of a trigger that subscribes nowhere.
pub enum OwnSource {
    Schedule(Schedule),
    Watch(Watch),
}

/// The `arguments` of a watched URL.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Watch {
    pub url: Url,
    interval: Option<Duration>,
    select: Option<String>,
}

/// The event types that a trigger's own source can have.
pub fn own_event_types() -> Vec<EventDescriptor> {
    let text = |description: &str| json!({ "type": "string", "description": description });
    let lines = |description: &str| json!({ "type": "array", "items": { "type": "string" }, "description": description });
    let all = json!([
        {
            "name": TICK,
            "description": "A schedule of the trigger's own ticks. Give either `cron` or `interval`.",
            "delivery": [],
            "inputSchema": {
                "type": "object",
                "properties": {
                    "cron": text("Minute, hour, day, month and weekday, like `0 9 * * MON-FRI`."),
                    "time_zone": text("The zone of `cron`, like `Europe/Berlin`. By default, that of the machine."),
                    "interval": text("The time between ticks, like `2h`."),
                },
            },
            "payloadSchema": {
                "type": "object",
                "properties": {
                    "time": text("The scheduled time, with its offset from UTC."),
                    "previous": text("The `time` of the tick before. Absent from the first."),
                    "time_zone": { "type": "string" },
                    "late": { "type": "boolean" },
                    "missed": { "type": "integer" },
                },
            },
        },
        {
            "name": URL_CHANGED,
            "description": "A public web page or JSON document has changed. Rouse fetches it for this trigger.",
            "delivery": [],
            "inputSchema": {
                "type": "object",
                "required": ["url"],
                "properties": {
                    "url": text("A public address that needs no sign-in."),
                    "interval": text(&format!("The time between fetches. By default, `{INTERVAL}`.")),
                    "select": text("For JSON, the part that counts, as a JSONPath like `$.price`."),
                },
            },
            "payloadSchema": {
                "type": "object",
                "properties": {
                    "url": { "type": "string" },
                    "content": { "description": "The JSON, or else the page's text." },
                    "previous": { "description": "The `content` until now." },
                    "added": lines("For text, the lines that are new."),
                    "removed": lines("For text, the lines that are gone."),
                },
            },
        },
    ]);
    serde_json::from_value(all).expect("the descriptors are well formed")
}

impl Trigger {
    /// Whether its events come from a schedule or a watched URL of its own.
    pub fn has_own_source(&self) -> bool {
        self.is_local() && (self.event.has(TICK) || self.event.has(URL_CHANGED))
    }

    /// Whether its events come from Rouse's own log.
    pub fn reads_log(&self) -> bool {
        self.is_local() && !self.is_chained() && !self.has_own_source()
    }

    /// Whether both watch the same part of the same URL.
    pub(super) fn watches_the_same(&self, other: &Self) -> bool {
        let watched = |terms: &Self| match terms.own_source()?.ok()? {
            OwnSource::Watch(watch) => Some((watch.url, watch.select)),
            OwnSource::Schedule(_) => None,
        };
        watched(self).is_some_and(|it| Some(it) == watched(other))
    }

    /// `None` if it has none. The error says what is wrong with the `arguments`.
    pub fn own_source(&self) -> Option<Result<OwnSource, String>> {
        let arguments = || Value::from(self.arguments.clone());
        let read = || match self.event.has(TICK) {
            true => {
                let schedule: Schedule =
                    serde_json::from_value(arguments()).map_err(|it| it.to_string())?;
                schedule.timetable().map_err(|it| it.to_string())?;
                Ok(OwnSource::Schedule(schedule))
            }
            false => {
                let watch: Watch =
                    serde_json::from_value(arguments()).map_err(|it| it.to_string())?;
                watch.check().map(|()| OwnSource::Watch(watch))
            }
        };
        self.has_own_source().then(read)
    }
}

impl OwnSource {
    /// What Rouse would do, for an owner who is asked to approve.
    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Schedule(schedule) => format!("it ticks {}", schedule.description()),
            Self::Watch(watch) => format!(
                "Rouse fetches this address at {} every {}",
                watch.url.host_str().unwrap_or_default(),
                watch.interval()
            ),
        }
    }

    /// The shortest time between two fetches, or between two of the next ticks.
    pub fn shortest_interval(&self, now: Timestamp) -> Option<std::time::Duration> {
        let timetable = match self {
            Self::Watch(watch) => return Some(watch.interval().get()),
            Self::Schedule(schedule) => schedule.timetable().ok()?,
        };
        let times = Vec::from_iter(times_after(&timetable, now).take(100));
        let gaps = times.windows(2).map(|pair| pair[1].duration_since(pair[0]));
        Some(gaps.min()?.unsigned_abs())
    }
}

pub(crate) fn times_after(
    timetable: &Timetable,
    start: Timestamp,
) -> impl Iterator<Item = Timestamp> {
    let start = Timestamp::from_second(start.as_second()).unwrap_or(start);
    std::iter::successors(timetable.next_after(start), |time| {
        timetable.next_after(*time)
    })
}

/// The event of a tick, under the type `name`.
pub fn tick_event(name: &str, timetable: &Timetable, tick: &Tick) -> Occurrence {
    let (time, data) = (tick.time.to_string(), timetable.data(tick));
    let data = data.as_object().cloned().unwrap_or_default();
    Occurrence::new(time.clone(), name, time, data)
}

impl Watch {
    pub(crate) fn interval(&self) -> Duration {
        self.interval.unwrap_or(INTERVAL)
    }

    fn check(&self) -> Result<(), String> {
        let url = &self.url;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(r#"`url` must be a web address, like "https://example.com/prices""#.into());
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err("`url` cannot have a user or a password; an `http` source can".into());
        }
        self.path().map(drop)
    }

    fn path(&self) -> Result<Option<JsonPath>, String> {
        let parse = |text: &String| {
            check_json_path(text)?;
            JsonPath::parse(text)
                .map_err(|it| format!("`select` is no JSONPath, like \"$.price\": {it}"))
        };
        self.select.as_ref().map(parse).transpose()
    }

    /// The part of a reply that counts.
    pub(crate) fn content_of(&self, reply: Value) -> Result<Value, String> {
        let content = match self.path()? {
            None => reply,
            Some(_) if reply.is_string() => {
                return Err("`select` needs JSON, and the reply is text".into());
            }
            Some(path) => match path.query(&reply).all()[..] {
                [] => Value::Null,
                [one] => one.clone(),
                ref several => json!(several),
            },
        };
        match content.to_string().len() > LARGEST_CONTENT {
            true => Err(format!(
                "its content is over {} KiB; narrow it with `select`, or use an `http` source",
                LARGEST_CONTENT >> 10
            )),
            false => Ok(content),
        }
    }

    pub(crate) fn event(&self, previous: &Value, content: &Value, at: Timestamp) -> Occurrence {
        let mut data = json!({ "url": self.url });
        if let (Some(old), Some(new)) = (previous.as_str(), content.as_str()) {
            data["added"] = json!(lines_only_in(new, old));
            data["removed"] = json!(lines_only_in(old, new));
        }
        data["content"] = content.clone();
        data["previous"] = previous.clone();
        let data = data.as_object().cloned().unwrap_or_default();
        Occurrence::new(at.to_string(), URL_CHANGED, at.to_string(), data)
    }
}

fn lines_only_in<'a>(text: &'a str, other: &str) -> Vec<&'a str> {
    let known = BTreeSet::from_iter(other.lines());
    text.lines().filter(|line| !known.contains(line)).collect()
}
