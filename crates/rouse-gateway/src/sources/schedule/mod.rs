//! Events by the clock: at the times of a cron expression, or on an interval.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rouse_config::Problem;
pub use rouse_schedule::Schedule as Config;
use rouse_schedule::{Position, Timetable};
use serde_json::Value;

use crate::event_types::{Declarations, built_in};
use crate::ingest::{SourceContext, SourceKind, SourceTask};
use crate::polling::{self, DEFAULT_INTERVAL, Feed, Pass, PollError};

const POSITION: &str = "position";

impl SourceKind for Config {
    fn check(&self) -> Result<(), Problem> {
        self.timetable().map(drop)
    }

    fn declarations(&self, source: &str) -> Result<Declarations, Problem> {
        let mut declarations = built_in(source, include_str!("events.toml"))?;
        for declaration in declarations.values_mut() {
            declaration.description =
                Some(format!("A schedule, which ticks {}.", self.description()));
        }
        Ok(declarations)
    }

    fn activity(&self) -> Option<String> {
        Some(format!("ticks {}", self.description()))
    }

    fn task(self: Arc<Self>, context: SourceContext) -> Option<SourceTask> {
        let (timetable, description) = (self.timetable().ok()?, self.description());
        let feed = ScheduleFeed {
            timetable,
            description,
        };
        Some(polling::task(context, vec![feed]))
    }
}

struct ScheduleFeed {
    timetable: Timetable,
    description: String,
}

impl Feed for ScheduleFeed {
    fn name(&self) -> String {
        self.description.clone()
    }

    /// Constant, so that an edited schedule keeps the time of its last event.
    fn identity(&self) -> Value {
        Value::Null
    }

    fn interval(&self) -> Duration {
        DEFAULT_INTERVAL.get()
    }

    async fn pass(&mut self, pass: &mut Pass) -> Result<(), PollError> {
        let mut position = match pass.recall::<(String, Position)>(POSITION) {
            Some((description, position)) if description == self.description => position,
            Some((_, position)) => Position::starting(pass.now, position.previous),
            None => Position::starting(pass.now, None),
        };
        if let Some(tick) = self.timetable.advance(&mut position, pass.now) {
            let body = self.timetable.data(&tick);
            pass.emit("tick", tick.time.to_string(), tick.time, body);
        }
        let next = self.timetable.next_after(position.from);
        pass.next = Some(next.unwrap_or(Timestamp::MAX));
        pass.remember(POSITION, &(&self.description, position));
        Ok(())
    }
}
