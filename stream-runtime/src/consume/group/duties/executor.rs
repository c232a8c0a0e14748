//! Runs queued entries, on long-lived workers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::consume::group::Group;
use crate::consume::group::breaker::Evidence;
use crate::consume::group::partition::{Common, Partition};
use crate::consume::group::shared::SharedState;
use crate::consume::group::state::{Borrower, Finished, NextRun, State, TRIED_DELAY, Wakeup};
use crate::consume::job::Job;
use crate::handler::{Fault, Outcome};
use crate::report::EventKind;
use crate::retry::verdict::{Verdict, error_text};

/// Without `batch_wait`, how long a batch waits for a page that is already on its way.
const LINGER: Duration = Duration::from_millis(2);
/// After a run this long, other tasks get the thread.
const LONG_RUN: Duration = Duration::from_micros(100);

pub(crate) async fn work(group: Arc<Group>, worker: usize) {
    let state = &group.common.state;
    state.with(|state| state.handle_task_start(Borrower::Worker(worker), Instant::now()));
    let _on_death = PassOnWakeup(state);
    loop {
        let has_asked_for_another = group.workers.rest(state.signal(Wakeup::Worker).notified()).await;
        // Yielding lets another thread take one of the two workers before a handler blocks this thread.
        if wake_another_worker(state) || has_asked_for_another {
            tokio::task::yield_now().await;
        }
        // Boxed, so that an idle worker takes little memory.
        Box::pin(work_until_idle(&group, worker)).await;
    }
}

/// A worker that dies leaves the queue to another, or to itself once it is started again.
struct PassOnWakeup<'a>(&'a SharedState);

impl Drop for PassOnWakeup<'_> {
    fn drop(&mut self) {
        self.0.signal(Wakeup::Worker).notify_one();
    }
}

async fn work_until_idle(group: &Group, worker: usize) {
    let (Common { handler, state, stop, flow, .. }, mut permit) = (&*group.common, None);
    let (mut finished, mut jobs, mut now, mut may_linger) = (Finished::default(), Vec::new(), Instant::now(), true);
    loop {
        let next = state.with(|state| {
            state.handle_finished(worker, &mut finished, now);
            state.poll_run(worker, &mut jobs, may_linger, now)
        });
        may_linger = next != NextRun::Linger;
        if matches!(next, NextRun::Linger | NextRun::Fill(_)) {
            permit = None;
        }
        match next {
            NextRun::Start { more_are_queued, is_stopping } => {
                // A run that waits leaves the thread free, so another worker can start the next entry.
                let on_wait = || _ = more_are_queued.then(|| state.signal(Wakeup::Worker).notify_one());
                if handler.options.expire.is_some() {
                    Box::pin(take_out_expired(group, &mut jobs, &mut finished.verdicts)).await;
                }
                if jobs.is_empty() {
                    (now, finished.elapsed) = (Instant::now(), Duration::ZERO);
                    tokio::task::coop::consume_budget().await;
                    continue;
                } else if is_stopping && stop.is_grace_over() {
                    finished.verdicts.extend(jobs.drain(..).map(|job| (job, Verdict::HAND_BACK)));
                } else if jobs.len() > 1 {
                    run_batch(group, &mut jobs, &mut finished.verdicts, on_wait).await;
                } else if let Some(mut job) = jobs.pop() {
                    let verdict = run_one(&group.partitions[job.id.partition], &mut job, on_wait).await;
                    finished.verdicts.push((job, verdict));
                }
                let started = std::mem::replace(&mut now, Instant::now());
                finished.elapsed = now - started;
                handler.reporter.ran(finished.elapsed);
                finished
                    .verdicts
                    .iter()
                    .for_each(|(job, verdict)| job.report_success(handler, verdict, finished.elapsed));
                if finished.elapsed < LONG_RUN && tokio::task::coop::has_budget_remaining() {
                    tokio::task::coop::consume_budget().await;
                    continue;
                }
                state.with(|state| state.handle_finished(worker, &mut finished, now));
                wake_another_worker(state);
                tokio::task::yield_now().await;
            }
            NextRun::GetPermit { more_are_queued } => {
                if more_are_queued {
                    state.signal(Wakeup::Worker).notify_one();
                }
                permit = Some(Box::pin(flow.permit(permit.take())).await);
            }
            NextRun::Linger => tokio::time::sleep(LINGER).await,
            NextRun::Fill(until) => {
                _ = Box::pin(tokio::time::timeout_at(until.into(), state.signal(Wakeup::Worker).notified())).await;
            }
            NextRun::Wait => return,
        }
        now = Instant::now();
    }
}

async fn take_out_expired(group: &Group, jobs: &mut Vec<Job>, verdicts: &mut Vec<(Job, Verdict)>) {
    for mut job in std::mem::take(jobs) {
        let Partition { group, origin, store, expiry, .. } = &*group.partitions[job.id.partition];
        match expiry.check(&mut job, (&group.handler, origin), store).await {
            Ok(None) => jobs.push(job),
            Ok(Some(verdict)) => verdicts.push((job, verdict)),
            Err(_) => verdicts.push((job, Verdict::HandBack { delay: Duration::from_secs(1), started: false })),
        }
    }
}

/// Returns whether there was enough work for one.
fn wake_another_worker(state: &SharedState) -> bool {
    state.with(|state| state.needs_another_worker()).then(|| state.signal(Wakeup::Worker).notify_one()).is_some()
}

#[inline]
async fn run_one(Partition { group, origin, store, .. }: &Partition, job: &mut Job, on_wait: impl FnOnce()) -> Verdict {
    if job.runs_as_suspect {
        let record = job.marked_record();
        match Box::pin(store.write_record(job.id.entry_ref, job.lease, &record)).await {
            Ok(true) => {}
            Ok(false) => return Verdict::Release,
            Err(_) => return Verdict::HandBack { delay: Duration::from_secs(1), started: false },
        }
    }
    let outcome = job.call(&group.handler, origin, &group.stop, on_wait).await;
    group.flow.note_outcome(&outcome);
    match group.handler.options.breaker.and_then(|_| excuse_failure(group, job, &outcome)) {
        Some(verdict) => verdict,
        None => job.judge(&group.handler, origin, &outcome),
    }
}

/// Tells the breaker how a run has ended. Returns the verdict for a failure that uses no attempt.
fn excuse_failure(group: &Common, job: &mut Job, outcome: &Outcome) -> Option<Verdict> {
    let (id, attempt, failure) = (job.entry.id(), job.attempt_number(), outcome.failure_of_service());
    let failure = failure.map(|(kind, error)| (kind, error_text(error)));
    let evidence = match (outcome, failure.clone()) {
        (_, Some((_, error))) => {
            let error = format!("the breaker has opened, after this failure: {error}");
            Evidence::Fails { alert: Box::new(EventKind::Alert { id, attempt, error }), is_retry: attempt > 1 }
        }
        (Outcome::Succeeded | Outcome::Published(_), _) => Evidence::Works,
        _ => Evidence::None,
    };
    let uses_attempt = group.state.with(|state| state.handle_evidence(job.id, evidence));
    let (kind, error) = failure.filter(|_| !uses_attempt)?;
    group.handler.reporter.emit(EventKind::Failed { id, attempt, kind, error: error.clone() });
    let record = job.record.get_or_insert_default();
    (record.error, record.deferred) = (error, false);
    Some(Verdict::HandBack { delay: TRIED_DELAY, started: false })
}

async fn run_batch(group: &Group, jobs: &mut Vec<Job>, verdicts: &mut Vec<(Job, Verdict)>, on_wait: impl FnOnce()) {
    let (Common { handler, stop, state, flow, .. }, origin) =
        (&*group.common, |job: &Job| &group.partitions[job.id.partition].origin);
    let attempts: Vec<_> = jobs.iter().map(|job| job.attempt(origin(job))).collect();
    let (outcome, mut undecodable) = handler.run_batch(&attempts, stop, on_wait).await;
    flow.note_outcome(&outcome);
    // A batch that fails tells the breaker nothing yet, since its entries run again one by one.
    if handler.options.breaker.is_some()
        && undecodable.len() < jobs.len()
        && matches!(outcome, Outcome::Succeeded | Outcome::Published(_))
    {
        state.with(|state| state.handle_evidence(jobs[0].id, Evidence::Works));
    }
    let mut runs_again = false;
    if let Outcome::Faulted(Fault::Failed(kind, error)) = &outcome
        && handler.options.mode.retries()
    {
        let entries = jobs.len() - undecodable.len();
        handler.reporter.emit(EventKind::BatchFailed { entries, kind: *kind, error: error_text(error) });
        runs_again = true;
    }
    // From the back, so that entries which go to the front of the queue keep their order.
    for (position, mut job) in jobs.drain(..).enumerate().rev() {
        let verdict = match (undecodable.pop_if(|(at, _)| *at == position), origin(&job)) {
            (Some((_, error)), origin) => job.judge(handler, origin, &Outcome::Faulted(Fault::Undecodable(error))),
            (None, _) if runs_again => Verdict::RunAlone,
            (None, origin) => job.judge(handler, origin, &outcome),
        };
        verdicts.push((job, verdict));
    }
    // Entries that share outputs are settled as one run, so no undecodable one may stand between them.
    if matches!(outcome, Outcome::Published(_)) {
        verdicts.sort_by_key(|(_, verdict)| matches!(verdict, Verdict::Publish(_)));
    }
}

/// Holds the process's one permit for each of this group's suspects in turn, from before its run until it is settled.
pub(crate) async fn permit_suspects(group: Arc<Common>) {
    loop {
        group.state.until(Wakeup::Suspects, State::wants_suspect_permit).await;
        let _permit = group.context.suspect_permit.acquire().await;
        group.state.with(State::handle_suspect_permit);
        group.state.until(Wakeup::Suspects, |state| !state.uses_suspect_permit()).await;
    }
}
