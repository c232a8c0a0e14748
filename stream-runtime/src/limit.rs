//! Rates, and the limits that handlers share.

use std::time::Duration;

use crate::support::text::parse_duration;

const LONGEST_PERIOD: Duration = Duration::from_secs(366 * 86_400);

/// So many runs in each period, evenly spaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Rate {
    pub(crate) runs: u32,
    pub(crate) period: Duration,
}

impl Rate {
    /// The time between two starts, rounded up.
    pub(crate) fn interval(self) -> Duration {
        Duration::from_nanos(self.period.as_nanos().div_ceil(self.runs.max(1).into()) as u64)
    }

    pub(crate) fn check(self, name: &str) -> Result<(), String> {
        match (self.runs, (Duration::from_millis(1)..=LONGEST_PERIOD).contains(&self.period)) {
            (0, _) => {
                Err(format!("`{name}` is zero, so nothing would run; write one such as \"100/s\", or pause the group"))
            }
            (_, false) => {
                Err(format!("the period of `{name}` must be from 1 ms to a year, as in \"100/s\" or \"5/10s\""))
            }
            _ => Ok(()),
        }
    }

    /// An error is the end of a sentence that begins with what it was given for.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let form = format!("is {text:?}; write a rate like \"100/s\", \"600/m\" or \"5/10s\"");
        let (runs, period) = text.split_once('/').or_else(|| text.split_once(" per ")).ok_or(&form)?;
        let one = if period.trim().starts_with(|first: char| first.is_ascii_digit()) { "" } else { "1" };
        let period = parse_duration(&format!("{one}{}", period.trim())).map_err(|_| &form)?;
        Ok(Self { runs: runs.trim().replace('_', "").parse().map_err(|_| &form)?, period })
    }
}

impl std::fmt::Display for Rate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let period = humantime::format_duration(self.period).to_string();
        let is_one_unit = ["1s", "1m", "1h"].contains(&&*period);
        write!(f, "{}/{}", self.runs, &period[usize::from(is_one_unit)..])
    }
}

/// What several handlers may use together of one service, for [`Builder::limit`](crate::Builder::limit). It is also an
/// operator's [limit for one key](crate::admin::GroupAdmin::set_key_limit), whose concurrency holds across all processes.
///
/// ```
/// use std::time::Duration;
/// use stream_runtime::{Limit, Runtime};
///
/// let smtp = Limit::new().concurrency(8).rate(100, Duration::from_secs(1));
/// let builder = Runtime::builder("redis://127.0.0.1").limit("smtp", smtp);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Limit {
    pub(crate) concurrency: Option<usize>,
    pub(crate) rate: Option<Rate>,
}

impl Limit {
    /// A limit that holds nothing back yet. Its handlers share their throttles.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most runs at once in one process, of all its handlers together.
    pub fn concurrency(self, runs: usize) -> Self {
        Self { concurrency: Some(runs), ..self }
    }

    /// The most runs that its handlers start in each period, in all processes together. They are evenly spaced.
    pub fn rate(self, runs: u32, period: Duration) -> Self {
        Self { rate: Some(Rate { runs, period }), ..self }
    }

    pub(crate) fn check(self, name: &str) -> Result<(), String> {
        match (name.is_empty(), self.concurrency) {
            (true, _) => Err("its name is empty; give one such as \"smtp\"".into()),
            (_, Some(0)) => Err("`concurrency` is zero, so nothing would run; write at least 1".into()),
            _ => self.rate.map_or(Ok(()), |rate| rate.check("rate")),
        }
    }
}
