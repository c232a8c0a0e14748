//! Lets the contenders of a comparison take turns until each one's ratio to the first is known.
//!
//! The machine's speed changes within seconds. So the first contender runs just before and just after each run of
//! another, whose ratio is to the mean of those two.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;

use crate::plan::Comparison;

/// Two measurements that each have this margin lie within 10 % of each other.
const WANTED_MARGIN: f64 = 0.05;
/// A contender that has had its rounds gets no more after this long, whatever its margin.
const MOST_TIME: Duration = Duration::from_secs(90);

/// One contender's runs.
#[derive(Clone, Default)]
pub struct Runs {
    pub reports: Vec<Value>,
    /// Sorted. The first contender has none.
    ratios: Vec<f64>,
    spent: Duration,
}

impl Runs {
    pub fn ratio(&self) -> Option<f64> {
        self.ratios.get(self.ratios.len() / 2).copied().filter(|ratio| ratio.is_finite())
    }

    /// Half the width of the median's 90 % confidence interval, as a share of the median. It takes five runs to have one.
    pub fn margin(&self) -> Option<f64> {
        let count = self.ratios.len();
        let ratio = self.ratio().filter(|_| count >= 5)?;
        let outside = ((count as f64 - 1.0 - 1.645 * (count as f64).sqrt()) / 2.0) as usize;
        Some((self.ratios[count - 1 - outside] - self.ratios[outside]) / 2.0 / ratio)
    }

    fn needs_more(&self, rounds: usize) -> bool {
        let is_unsure = self.margin().is_none_or(|margin| margin > WANTED_MARGIN);
        self.reports.len() < rounds || rounds > 1 && is_unsure && self.spent < MOST_TIME
    }
}

/// Returns each contender's runs. `run` takes a contender's command line, and returns what it has reported.
pub fn take(comparison: &Comparison, run: impl Fn(&str) -> Result<Value>) -> Result<Vec<Runs>> {
    let &Comparison { rounds, figures, contenders, .. } = comparison;
    let measure = |at: usize, runs: &mut Runs| -> Result<f64> {
        let report = run(contenders[at].1)?;
        let figure = report[figures[0]].as_f64().unwrap_or(f64::NAN);
        runs.reports.push(report);
        Ok(figure)
    };
    let (mut first, mut others) = (Runs::default(), vec![Runs::default(); contenders.len() - 1]);
    let mut before = measure(0, &mut first)?;
    while others.iter().any(|runs| runs.needs_more(rounds)) {
        for (at, runs) in (1..).zip(&mut others).filter(|(_, runs)| runs.needs_more(rounds)) {
            let started = Instant::now();
            let figure = measure(at, runs)?;
            let after = if rounds > 1 { measure(0, &mut first)? } else { before };
            runs.ratios.push(figure / f64::midpoint(before, after));
            runs.ratios.sort_by(f64::total_cmp);
            runs.spent += started.elapsed();
            before = after;
        }
    }
    while first.reports.len() < rounds {
        measure(0, &mut first)?;
    }
    Ok([vec![first], others].concat())
}
