//! Decides whether a fault explains that an entry ran again.

use std::collections::HashMap;
use std::time::Duration;

use stream_runtime_suite::journal::Run;
use stream_runtime_suite::wait::ms;
use stream_runtime_suite::worker::THREADS;

use crate::storm::{Fault, Kind};

/// How long after its end a run's outcome may not have reached Redis, on a busy machine.
const SETTLING: Duration = ms(500);

pub struct Excuses<'a> {
    faults: &'a [Fault],
    /// For each SIGSTOP: how many runs it has excused that began after it.
    late_starts: HashMap<usize, usize>,
    /// How many entries one thread starts at once.
    batch: usize,
}

impl<'a> Excuses<'a> {
    pub fn new(faults: &'a [Fault], batch: usize) -> Self {
        Self { faults, late_starts: HashMap::new(), batch }
    }

    fn faults_of(&self, run: &Run) -> impl Iterator<Item = (usize, &'a Fault)> {
        self.faults.iter().enumerate().filter(|(_, fault)| fault.worker.as_ref().is_none_or(|name| *name == run.worker))
    }

    /// Whether a fault may have kept this run's outcome from Redis. A deploy, a graceful stop or a slow link alone
    /// excuses nothing.
    fn was_struck(&self, run: &Run) -> bool {
        let mut settled = run.ended.map_or(Duration::MAX, |(ended, _)| ended + SETTLING);
        self.faults_of(run).any(|(_, fault)| {
            let met = fault.from <= settled && run.started <= fault.until;
            match fault.kind {
                // Its dead letter or its outputs wait, and so another fault has longer to strike.
                Kind::DeniedWrites | Kind::Own if met => settled = settled.max(fault.until + SETTLING),
                Kind::SlowLink if met => settled = settled.saturating_add(SETTLING),
                Kind::DeniedWrites | Kind::Own | Kind::SlowLink | Kind::Terminate | Kind::Deploy => {}
                Kind::Stop => return met && run.started <= fault.from + ms(50),
                _ => return met,
            }
            false
        })
    }

    /// Whether it has started while its process was frozen, or just after that.
    fn woke_for(&self, run: &Run) -> Option<usize> {
        let woke =
            |fault: &Fault| fault.kind == Kind::Stop && (fault.from..fault.until + SETTLING).contains(&run.started);
        self.faults_of(run).filter(|(_, fault)| woke(fault)).last().map(|(at, _)| at)
    }

    pub fn is_sound(&self, run: &Run) -> bool {
        !self.was_struck(run) && self.woke_for(run).is_none()
    }

    /// A thread can be stopped between its lease check and the start of its run.
    fn started_late(&mut self, run: &Run) -> bool {
        let Some(at) = self.woke_for(run) else { return false };
        let excused = self.late_starts.entry(at).or_default();
        *excused += 1;
        *excused <= THREADS * self.batch
    }

    pub fn explain(&mut self, runs: &[&Run], repeats: usize) -> bool {
        let (struck, others): (Vec<&Run>, Vec<_>) = runs.iter().partition(|run| self.was_struck(run));
        let missing = repeats.saturating_sub(struck.len());
        others.into_iter().rev().filter(|run| self.started_late(run)).take(missing).count() == missing
    }
}
