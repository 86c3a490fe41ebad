use std::{fmt, num::NonZeroU32, str::FromStr, time::Duration};

use rouse_config::Per;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const EXPECTED: &str = r#"a number of runs above zero per period, like "60/h", "500/d" or "5/10m""#;

/// So many runs per period, written like `"60/h"` or `"5/10m"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    runs: NonZeroU32,
    period: rouse_config::Duration,
}

impl Rate {
    pub(crate) fn runs(self) -> u32 {
        self.runs.get()
    }

    pub(crate) fn period(self) -> Duration {
        self.period.get()
    }
}

impl Default for Rate {
    fn default() -> Self {
        Self {
            runs: const { NonZeroU32::new(60).expect("60 is not zero") },
            period: rouse_config::Duration::from_secs(60 * 60),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("expected {EXPECTED}")]
pub struct InvalidRate;

impl FromStr for Rate {
    type Err = InvalidRate;

    fn from_str(text: &str) -> Result<Self, InvalidRate> {
        let Per { amount, period } = text.parse().map_err(|_| InvalidRate)?;
        let runs = NonZeroU32::new(amount).ok_or(InvalidRate)?;
        Ok(Self { runs, period })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (amount, period) = (self.runs, self.period);
        Per { amount, period }.fmt(f)
    }
}

impl Serialize for Rate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Rate;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(EXPECTED)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Rate, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_str(Visitor)
    }
}
