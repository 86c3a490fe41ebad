//! Where in a request an event's name, id and time are.

use std::fmt;
use std::str::FromStr;

use http::{HeaderMap, HeaderName};
use jiff::Timestamp;
use rouse_ids::short_hash;
use serde::Deserialize;
use serde_json::Value;

use super::event::{JsonBody, RawEvent};
use super::webhook::{WebhookOutcome, WebhookRequest, header};
use crate::event_types::{Path, Short};
use crate::formats::time;

/// A header's name, as the configuration spells it.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Header(String);

impl Header {
    pub(crate) fn find<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        header(headers, &self.0)
    }
}

impl TryFrom<String> for Header {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        match HeaderName::from_str(&name) {
            Ok(_) => Ok(Self(name)),
            Err(_) => Err("not a header's name: write it with no colon or space, like \"X-Event\""),
        }
    }
}

impl PartialEq for Header {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A location in a request: `"$.type"`, or `{ header = "X-Event" }`.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "HeaderTable")]
pub(crate) enum Location {
    Body(Path),
    Header(Header),
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct HeaderTable {
    /// The value is in this header of the request, and not in its body.
    header: Header,
}

rouse_config::schema!(Header = String);
rouse_config::schema!(Short<Location> = Path | HeaderTable);

impl From<HeaderTable> for Location {
    fn from(table: HeaderTable) -> Self {
        Self::Header(table.header)
    }
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hint = |reason| format!("{reason}. For a header, write {{ header = \"X-Event\" }}");
        text.parse().map(Self::Body).map_err(hint)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Body(path) => path.fmt(f),
            Self::Header(name) => name.fmt(f),
        }
    }
}

impl Location {
    /// Makes a location from a JSONPath literal in this crate.
    pub(crate) fn fixed(path: &str) -> Short<Self> {
        Self::Body(path.parse().expect("the tests use this path")).into()
    }

    /// The value at this location as text, unless it is blank. An object or array gives its hash.
    fn text(&self, headers: &HeaderMap, body: &Value) -> Option<String> {
        let text = match self {
            Self::Header(name) => name.find(headers)?.to_owned(),
            Self::Body(path) => match path.query.query(body).first()? {
                Value::Null => return None,
                Value::String(text) => text.clone(),
                whole @ (Value::Object(_) | Value::Array(_)) => {
                    short_hash(whole.to_string().as_bytes())
                }
                scalar => scalar.to_string(),
            },
        };
        Some(text).filter(|text| !text.trim().is_empty())
    }

    pub(crate) fn time(&self, headers: &HeaderMap, body: &Value) -> Option<Timestamp> {
        match self {
            Self::Header(name) => time::parse(name.find(headers)?),
            Self::Body(path) => time::read(path.query.query(body).first()?),
        }
    }
}

/// Where a provider's requests have an event's name, id and time.
#[derive(Clone, Copy)]
pub(crate) struct EventLocator<'a> {
    /// The parts of the name, joined with dots after the source's name. Only the first is required.
    pub name: &'a [Short<Location>],
    /// The parts of the id, joined with colons.
    pub id: &'a [Short<Location>],
    pub time: Option<&'a Location>,
}

impl EventLocator<'_> {
    /// Makes the event. A missing name is an error; a missing id or time is only noted.
    pub(crate) fn read(
        self,
        request: &WebhookRequest<'_>,
        body: JsonBody,
    ) -> Result<RawEvent, WebhookOutcome> {
        self.read_message(request.source, request.headers, body)
    }

    /// As [`read`](Self::read), for a message that came in no request.
    pub(crate) fn read_message(
        self,
        source: &str,
        headers: &HeaderMap,
        body: JsonBody,
    ) -> Result<RawEvent, WebhookOutcome> {
        let text = |location: &Location| location.text(headers, &body.value);
        let mut name = source.to_owned();
        for (index, location) in self.name.iter().enumerate() {
            match text(location) {
                Some(part) => name = format!("{name}.{}", name_part(&part)),
                None if index == 0 => {
                    return Err(WebhookOutcome::nothing_at(&**location, "name the event"));
                }
                None => {}
            }
        }
        let id: Result<Vec<_>, _> = self.id.iter().map(|it| text(it).ok_or(it)).collect();
        let time = self.time.map(|location| {
            let time = location.time(headers, &body.value);
            time.filter(can_date_an_event).ok_or(location)
        });

        let mut event = RawEvent::new(name, body);
        match id {
            Ok(parts) if parts.is_empty() => {}
            Ok(parts) => event.id = Some(parts.join(":")),
            Err(location) => event.note_missing(&**location, "id", "a retry would be stored again"),
        }
        match time {
            None => {}
            Some(Ok(time)) => event.timestamp = Some(time),
            Some(Err(location)) => event.note_missing(location, "time", "it is dated on arrival"),
        }
        Ok(event)
    }
}

/// A time before 1973 is a zero for "never", or a date such as 20260131 misread as Unix time.
pub(crate) fn can_date_an_event(time: &Timestamp) -> bool {
    time.as_second() >= 100_000_000
}

/// Turns a provider's text into a valid part of an event type's name.
pub(crate) fn name_part(part: &str) -> String {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-/:".contains(c);
    let legal = |c| if is_legal(c) { c } else { '_' };
    part.trim().chars().take(200).map(legal).collect()
}
