//! How a trigger's subscription is doing, and what the owner should hear of it. It is handed the
//! time, and does no I/O.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    clock::{Millis, millis},
    journal::{GRACE, LONG_ABSENCE},
};

/// The clocks parting by this much is a sleep, or as good as one.
const SLEEP: Duration = Duration::from_secs(30);

/// Who can put a fault right, which sets how long it lasts before the owner is told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    Credentials,
    /// It may be a half-saved file.
    Configuration,
    Server,
}

impl Cause {
    pub(super) fn patience(self) -> Duration {
        match self {
            Self::Credentials => Duration::ZERO,
            Self::Configuration => GRACE,
            Self::Server => Duration::from_secs(60 * 60),
        }
    }
}

#[derive(Default)]
pub(super) struct Link {
    up: bool,
    outage: Option<Outage>,
}

struct Outage {
    since: Instant,
    fault: String,
    told: bool,
}

/// What a fault calls for.
#[derive(Debug, PartialEq)]
pub(super) struct Reaction {
    /// It is not the same as the one before.
    pub(super) is_news: bool,
    pub(super) tell_owner: bool,
}

impl Link {
    pub(super) fn is_up(&self) -> bool {
        self.up
    }

    pub(super) fn connected(&mut self) {
        *self = Self {
            up: true,
            outage: None,
        };
    }

    pub(super) fn failed(&mut self, fault: &str, cause: Cause, now: Instant) -> Reaction {
        self.up = false;
        let outage = self.outage.get_or_insert_with(|| Outage {
            since: now,
            fault: String::new(),
            told: false,
        });
        Reaction {
            is_news: std::mem::replace(&mut outage.fault, fault.into()) != fault,
            tell_owner: !outage.told && now - outage.since >= cause.patience(),
        }
    }

    pub(super) fn owner_was_told(&mut self) {
        if let Some(outage) = &mut self.outage {
            outage.told = true;
        }
    }

    pub(super) fn was_long_down(&self, now: Instant) -> bool {
        (self.outage.as_ref()).is_some_and(|outage| now - outage.since >= LONG_ABSENCE)
    }
}

/// A reading of both clocks. The steady one stands still while the machine sleeps.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub(super) steady: Instant,
    pub(super) time: Millis,
}

impl Reading {
    pub(super) fn slept_since(self, earlier: Self) -> bool {
        self.time - earlier.time > millis(self.steady - earlier.steady + SLEEP)
    }
}
