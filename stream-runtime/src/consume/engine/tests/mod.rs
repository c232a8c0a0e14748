mod gate;
mod keys;
mod lanes;
mod leases;
mod properties;
mod room;
mod runs;
mod settling;

use std::time::Duration;

use super::queue::MAX_SUSPECTS;
use super::*;
use crate::codec::Outputs;
use crate::consume::tests::job;
use crate::entry::Entry;
use crate::retry::verdict::FailureRecord;
use crate::store::group::LeaseStatus::{Held, Lost, Trimmed, Vanished};
use crate::store::group::{EntryRef, Lease};
use crate::store::tests::{entry_ref, id};

const SECOND: Duration = Duration::from_secs(1);

fn of_size(bytes: usize, n: u64) -> Job {
    Job { entry: Entry::new(id(n), [("f", vec![b'v'; bytes])]), ..job(n) }
}

fn delivered(times: u64, n: u64) -> Job {
    Job { lease: Lease { deliveries: times, ..Lease::FIRST }, ..job(n) }
}

/// With two partitions, and an `idle` of 8 s.
fn engine(change: impl FnOnce(Options) -> Options) -> Engine {
    let options = change(Options::new().idle(8 * SECOND));
    Engine::new(&options, 2, Instant::now())
}

fn start(engine: &mut Engine, now: Instant) -> Option<Job> {
    let mut jobs = Vec::new();
    engine.poll_run(0, &mut jobs, false, now);
    jobs.pop()
}

fn finish(engine: &mut Engine, job: Job, verdict: Verdict) {
    engine.handle_finished(0, &mut Finished { verdicts: vec![(job, verdict)], ..Finished::default() }, Instant::now());
}

pub(crate) fn run(engine: &mut Engine, job: Job, verdict: Verdict) {
    engine.handle_delivery([job], Instant::now(), Instant::now());
    let job = start(engine, Instant::now()).unwrap();
    finish(engine, job, verdict);
}

fn wakes(engine: &mut Engine, wakeup: Wakeup) -> bool {
    engine.take_wakeups().any(|other| other == wakeup)
}

/// For the options that only the macro sets.
fn set(mut options: Options, change: impl FnOnce(&mut Options)) -> Options {
    change(&mut options);
    options
}

/// The wakeups since the last call.
fn wakeups(engine: &mut Engine) -> Vec<Wakeup> {
    engine.take_wakeups().collect()
}

fn deliver(engine: &mut Engine, jobs: impl IntoIterator<Item = Job>) {
    engine.handle_delivery(jobs, Instant::now(), Instant::now());
}

fn keyed(n: u64, key: &str) -> Job {
    Job { keys: Some(Box::new(JobKeys { key: Some(key.into()), ..JobKeys::default() })), ..job(n) }
}

fn numbers<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> Vec<u64> {
    jobs.into_iter().map(|job| job.entry.id().millis()).collect()
}

fn queued(engine: &Engine) -> Vec<u64> {
    numbers(engine.queue.ready())
}

/// Lets Redis take the settlements of the first partition. Returns each entry that has gone to wait, with the cause.
fn settle_all(engine: &mut Engine) -> Vec<(u64, WaitCause)> {
    let (mut settled, mut waiting) = (Settled::default(), Vec::new());
    for Settlement { job, verdict, .. } in engine.poll_settlements(0, Try::First).unwrap_or_default() {
        let cause = if let Verdict::Wait { cause, .. } = verdict { Some(cause) } else { None };
        waiting.extend(cause.map(|cause| (job.entry.id().millis(), cause)));
        settled.answered.push((job.id, cause.is_none()));
    }
    engine.handle_settled(0, Try::First, settled, Instant::now());
    let acks = engine.settlements[0].next_acks().unwrap_or_default();
    engine.handle_acknowledged(0, &acks, Instant::now());
    waiting
}
