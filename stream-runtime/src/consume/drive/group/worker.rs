//! Runs queued entries, on long-lived workers.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::select_all;

use super::partition::{Group, GroupConsumer, Partition};
use super::recorder;
use super::shared_engine::SharedEngine;
use crate::consume::engine::{Borrower, Evidence, Finished, Job, JobId, KeyEvidence, NextRun, Wakeup};
use crate::consume::run::Driver;
use crate::retry::verdict::{FailureRecord, Verdict, WaitCause};
use crate::steps::session::Session;
use crate::store::{KeyNews, Lane, Lease};
use crate::support::OnDrop;

/// Without `batch_wait`, how long a batch waits for a page that is already on its way.
const LINGER: Duration = Duration::from_millis(2);
/// After a run this long, other tasks get the thread.
const LONG_RUN: Duration = Duration::from_micros(100);
const AFTER_OUTAGE: Verdict = Verdict::Wait { delay: Duration::from_secs(1), cause: WaitCause::Outage };

pub(super) async fn work(consumer: Arc<GroupConsumer>, worker: usize) {
    let engine = &consumer.group.engine;
    engine.with(|engine| engine.handle_task_start(Borrower::Worker(worker), Instant::now()));
    // A worker that dies leaves the queue to another, or to itself once it is started again.
    let _on_death = OnDrop(|| engine.signal(Wakeup::Worker).notify_one());
    loop {
        let has_asked_for_another = consumer.workers.rest(engine.signal(Wakeup::Worker).notified()).await;
        // Yielding lets another thread take one of the two workers before a handler blocks this thread.
        if wake_another_worker(engine) || has_asked_for_another {
            tokio::task::yield_now().await;
        }
        // Boxed, so that an idle worker takes little memory.
        Box::pin(work_until_idle(&consumer, worker)).await;
    }
}

async fn work_until_idle(consumer: &GroupConsumer, worker: usize) {
    let (group @ Group { engine, stop, flow, .. }, mut permit) = (&*consumer.group, None);
    let (mut finished, mut jobs, mut now, mut may_linger) = (Finished::default(), Vec::new(), Instant::now(), true);
    loop {
        let next = engine.with(|engine| {
            engine.handle_finished(worker, &mut finished, now);
            engine.poll_run(worker, &mut jobs, may_linger, now)
        });
        may_linger = next != NextRun::Linger;
        if matches!(next, NextRun::Linger | NextRun::Fill(_)) {
            permit = None;
        }
        match next {
            NextRun::Start { more_are_queued, is_stopping } => {
                let (driver, started) = (&mut Worker { consumer, more_are_queued, has_waited: false }, now);
                if is_stopping && stop.is_grace_over() {
                    finished.verdicts.extend(jobs.drain(..).map(|job| (job, Verdict::hand_back(WaitCause::Halted))));
                } else if jobs.len() > 1 {
                    Box::pin(group.pipeline().run_batch(&mut jobs, driver, &mut now, &mut finished)).await;
                } else if let Some(mut job) = jobs.pop() {
                    let (Ok(verdict) | Err(verdict)) = group.pipeline().run_one(&mut job, driver, &mut now).await;
                    finished.verdicts.push((job, verdict));
                }
                finished.elapsed = now - started;
                // The clock has not moved if no entry was called, and then it must be read again.
                if !finished.elapsed.is_zero()
                    && finished.elapsed < LONG_RUN
                    && tokio::task::coop::has_budget_remaining()
                {
                    tokio::task::coop::consume_budget().await;
                    continue;
                }
                engine.with(|engine| engine.handle_finished(worker, &mut finished, now));
                wake_another_worker(engine);
                tokio::task::yield_now().await;
            }
            NextRun::GetPermit { more_are_queued } => {
                Worker { consumer, more_are_queued, has_waited: false }.on_wait();
                permit = Some(Box::pin(flow.permit(permit.take())).await);
            }
            NextRun::Linger => tokio::time::sleep(LINGER).await,
            NextRun::Fill(until) => {
                _ = Box::pin(tokio::time::timeout_at(until.into(), engine.signal(Wakeup::Worker).notified())).await
            }
            NextRun::Wait => return,
        }
        now = Instant::now();
    }
}

/// Returns whether there was enough work for one.
fn wake_another_worker(engine: &SharedEngine) -> bool {
    engine.with(|engine| engine.needs_another_worker()).then(|| engine.signal(Wakeup::Worker).notify_one()).is_some()
}

struct Worker<'a> {
    consumer: &'a GroupConsumer,
    more_are_queued: bool,
    /// Whether it has waited for anything since the engine has checked the leases of this run.
    has_waited: bool,
}

impl<'a> Worker<'a> {
    /// For a step before the call that waits for Redis.
    fn wait_for(&mut self, job: &Job) -> &'a Partition {
        self.has_waited = true;
        &self.consumer.partitions[job.id.partition]
    }
}

impl Driver for Worker<'_> {
    type Interruption = Verdict;

    async fn store_mark(&mut self, job: &Job, marked: &FailureRecord) -> Result<bool, Verdict> {
        self.wait_for(job).store_record(job, marked).await.map_err(|_| AFTER_OUTAGE)
    }

    async fn server_time(&mut self, job: &Job) -> Result<u64, Verdict> {
        self.wait_for(job).stream.server_time().await.map_err(|_| AFTER_OUTAGE)
    }

    #[inline]
    async fn pass_gate(&mut self, job: &Job, clock: &mut Instant) -> Result<(), Verdict> {
        let Some(key) = job.slot().filter(|slot| slot.has_rate).and(job.key()) else { return Ok(()) };
        self.on_wait();
        let reserved = Box::pin(self.wait_for(job).store.reserve_key_start(Lane::InTurns(key))).await;
        let wait = reserved.map_err(|_| AFTER_OUTAGE)?.ok_or(Verdict::hand_back(WaitCause::KeyLimit))?;
        if !wait.is_zero() {
            Box::pin(tokio::time::sleep(wait)).await;
        }
        *clock = Instant::now();
        Ok(())
    }

    #[inline]
    fn check_lease(&self, job: &Job) -> Result<(), Verdict> {
        let is_ours = || self.consumer.group.engine.with(|engine| engine.may_still_run(job.id, Instant::now()));
        if !self.has_waited || is_ours() { Ok(()) } else { Err(Verdict::hand_back(WaitCause::Outage)) }
    }

    #[inline]
    fn is_cancelled(&self, id: JobId) -> bool {
        self.consumer.partitions[id.partition].stream.cancellations.has(id.entry_ref)
    }

    async fn until_cancelled(&self, jobs: &[Job]) {
        let watch = |partition: usize| {
            let is_among = move |cancelled: &HashSet<_>| {
                jobs.iter().any(|job| job.id.partition == partition && cancelled.contains(&job.id.entry_ref))
            };
            self.consumer.partitions[partition].stream.cancellations.until_has(is_among)
        };
        match jobs {
            [job] => watch(job.id.partition).await,
            _ => {
                _ = select_all(
                    BTreeSet::from_iter(jobs.iter().map(|job| job.id.partition))
                        .into_iter()
                        .map(|it| Box::pin(watch(it))),
                )
                .await
            }
        }
    }

    async fn is_parent_cancelled(&mut self, job: &Job) -> Result<bool, Verdict> {
        let Partition { stream, store, .. } = self.wait_for(job);
        Ok(stream.cancellations.has_parent_of(&job.entry, store).await)
    }

    async fn open_steps(&mut self, job: &Job) -> Result<Option<Arc<Session>>, Verdict> {
        if job.lease != Lease::FIRST {
            self.on_wait();
        }
        recorder::open(self.wait_for(job), job).await.map(Some).map_err(|_| AFTER_OUTAGE)
    }

    fn weigh_key(&mut self, job: &Job, evidence: KeyEvidence) -> (Option<KeyNews>, bool) {
        self.consumer.group.engine.with(|engine| engine.handle_key_evidence(job, evidence, Instant::now()))
    }

    /// A run that waits leaves the thread free, so another worker can start the next entry.
    fn on_wait(&self) {
        if self.more_are_queued {
            self.consumer.group.engine.signal(Wakeup::Worker).notify_one();
        }
    }

    fn throttle(&self, time: Duration) {
        self.consumer.group.flow.throttle(time);
    }

    fn weigh(&mut self, id: JobId, evidence: Evidence) -> bool {
        self.consumer.group.engine.with(|engine| engine.handle_evidence(id, evidence))
    }
}

/// Holds the process's one permit for each of this group's suspects in turn, from before its run until it is settled.
pub(super) async fn permit_suspects(group: Arc<Group>) {
    loop {
        group.engine.until(Wakeup::Suspects, |engine| engine.queue.wants_suspect_permit()).await;
        let _permit = group.context.suspect_permit.acquire().await;
        group.engine.with(|engine| engine.handle_suspect_permit());
        group.engine.until(Wakeup::Suspects, |engine| !engine.queue.uses_suspect_permit()).await;
    }
}
