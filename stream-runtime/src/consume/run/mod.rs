//! The steps of a run, which every kind of consumer shares: mark, deduplicate, expire, call, judge and report.

mod steps;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::engine::{AFTER_TRIAL, Evidence, Finished, Job, JobId, JobKeys, KeyEvidence};
use crate::delivery::Origin;
use crate::entry::Redaction;
use crate::handler::{Attempt, Fault, Handler, Outcome};
use crate::retry::verdict::{self, FailureRecord, Verdict, WaitCause, error_text};
use crate::steps::FailedStep;
use crate::steps::session::Session;
use crate::store::{CANCELLED, KeyNews};
use crate::support::Stop;
use crate::{DeadReason, EventKind, Failure, FailureKind};

const MAX_KEPT_BYTES: usize = 16 << 10;

/// What a run needs from its consumer. The defaults are for one that keeps nothing in Redis.
pub(super) trait Driver {
    /// What ends a run before its call, with no verdict of its own.
    type Interruption;

    /// Stores a suspect's mark. Returns false if the entry is no longer ours.
    async fn store_mark(&mut self, _: &Job, _: &FailureRecord) -> Result<bool, Self::Interruption> {
        Ok(true)
    }

    /// A group has asked about a whole page before, in admission.
    async fn is_duplicate(&mut self, _: &mut Job) -> Result<bool, Self::Interruption> {
        Ok(false)
    }

    /// Waits until a run may start, and sets the clock if it had to. A group's worker has done so before it took the entry.
    async fn pass_gate(&mut self, _: &Job, _clock: &mut Instant) -> Result<(), Self::Interruption> {
        Ok(())
    }

    /// The clock of the entry's node, in Unix milliseconds.
    async fn server_time(&mut self, _: &Job) -> Result<u64, Self::Interruption> {
        Ok(0)
    }

    /// Comes last before the call, since an entry's lease may have run out in any of the waits above.
    fn check_lease(&self, _: &Job) -> Result<(), Self::Interruption> {
        Ok(())
    }

    /// Called if a run does not end at its first poll.
    fn on_wait(&self) {}

    /// Whether an operator has cancelled this entry.
    fn is_cancelled(&self, _: JobId) -> bool {
        false
    }

    /// Waits until an operator has cancelled one of these.
    fn until_cancelled(&self, _: &[Job]) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    /// For a fan-out's child that has not started.
    async fn is_parent_cancelled(&mut self, _: &Job) -> Result<bool, Self::Interruption> {
        Ok(false)
    }

    /// Reads what an entry's steps have recorded.
    async fn open_steps(&mut self, _: &Job) -> Result<Option<Arc<Session>>, Self::Interruption> {
        Ok(None)
    }

    fn throttle(&self, _: Duration) {}

    /// Tells the breaker how a run has ended. Returns whether a failure uses an attempt.
    fn weigh(&mut self, _: JobId, _: Evidence) -> bool {
        true
    }

    /// The same for the entry's key. Also returns what to tell Redis about that.
    fn weigh_key(&mut self, _: &Job, _: KeyEvidence) -> (Option<KeyNews>, bool) {
        (None, true)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Pipeline<'a> {
    pub(super) handler: &'a Handler,
    pub(super) stop: &'a Stop,
    /// For each partition.
    pub(super) origins: &'a [Arc<Origin>],
}

impl Pipeline<'_> {
    /// `clock` is the time now, before and after. Reading it only once for each run counts on the plain path.
    #[inline]
    pub(super) async fn run_one<D: Driver + Sync>(
        self,
        job: &mut Job,
        driver: &mut D,
        clock: &mut Instant,
    ) -> Result<Verdict, D::Interruption> {
        if let Some(verdict) = self.prepare(job, driver, clock).await? {
            return Ok(verdict);
        }
        let session = if self.handler.options.steps { Box::pin(driver.open_steps(job)).await? } else { None };
        driver.check_lease(job)?;
        let outcome = match job.has_crashed() {
            // The entry's last run has killed a process, which counts as this run's failure.
            true => Outcome::Faulted(Fault::crash()),
            false => {
                let (mut attempt, failures) = (self.attempt(job), session.as_ref().map_or(0, |it| it.failures(None)));
                (attempt.number, attempt.deliveries) =
                    (attempt.number.saturating_add(failures), attempt.deliveries + u64::from(failures));
                self.handler
                    .run(attempt, session.as_ref(), self.stop, || on_wait(driver, std::slice::from_ref(job)))
                    .await
            }
        };
        let verdict = match (&outcome, &session) {
            (Outcome::Suspended, Some(session)) => Box::pin(self.judge_steps(job, driver, session)).await,
            (Outcome::Aborted, _) => self.cancel(job),
            _ => self.judge(job, driver, &outcome),
        };
        drop(outcome);
        self.report(job, &verdict, self.time_run(clock));
        Ok(verdict)
    }

    /// The same for the entries of a batch, none of which is a suspect.
    pub(super) async fn run_batch<D: Driver<Interruption = Verdict> + Sync>(
        self,
        jobs: &mut Vec<Job>,
        driver: &mut D,
        clock: &mut Instant,
        finished: &mut Finished,
    ) {
        let needs_preparing = |job: &Job| {
            job.slot().is_some_and(|it| it.has_rate) || job.entry.has_parent() || driver.is_cancelled(job.id)
        };
        if self.handler.options.expire.is_some() || jobs.iter().any(needs_preparing) {
            for mut job in std::mem::take(jobs) {
                match self.prepare(&mut job, driver, clock).await {
                    Ok(None) => jobs.push(job),
                    Ok(Some(verdict)) | Err(verdict) => finished.verdicts.push((job, verdict)),
                }
            }
            for job in std::mem::take(jobs) {
                match driver.check_lease(&job) {
                    Ok(()) => jobs.push(job),
                    Err(verdict) => finished.verdicts.push((job, verdict)),
                }
            }
        }
        if !jobs.is_empty() {
            let attempts = Vec::from_iter(jobs.iter().map(|job| self.attempt(job)));
            let (outcome, undecodable) = self.handler.run_batch(&attempts, self.stop, || on_wait(driver, jobs)).await;
            self.judge_batch(jobs, driver, (&outcome, undecodable), &mut finished.verdicts);
            let elapsed = self.time_run(clock);
            finished.verdicts.iter().for_each(|(job, verdict)| self.report(job, verdict, elapsed));
        }
    }

    /// The steps before the call. Returns the verdict of an entry that is not to run.
    #[inline]
    async fn prepare<D: Driver>(
        self,
        job: &mut Job,
        driver: &mut D,
        clock: &mut Instant,
    ) -> Result<Option<Verdict>, D::Interruption> {
        let options = &self.handler.options;
        if driver.is_cancelled(job.id) {
            return Ok(Some(self.cancel(job)));
        }
        // The mark comes first, so that it covers every call of the codec, the handler and the policy.
        if job.runs_as_suspect {
            let marked = job.marked_record();
            if !Box::pin(driver.store_mark(job, &marked)).await? {
                return Ok(Some(Verdict::Release));
            }
        }
        if options.dedupe.is_some() && driver.is_duplicate(job).await? {
            self.handler.reporter.emit(EventKind::Duplicate { id: job.entry.id() });
            return Ok(Some(Verdict::Duplicate));
        }
        if job.entry.has_parent() && job.record.is_none() && Box::pin(driver.is_parent_cancelled(job)).await? {
            let keys = job.keys.get_or_insert_default();
            (keys.is_skipped, keys.idempotency) = (true, None);
            self.handler.reporter.emit(EventKind::Skipped { id: job.entry.id() });
            return Ok(Some(Verdict::Duplicate));
        }
        driver.pass_gate(job, clock).await?;
        let Some(limit) = options.expire.filter(|_| !job.id.entry_ref.replay) else { return Ok(None) };
        let age =
            Duration::from_millis(Box::pin(driver.server_time(job)).await?.saturating_sub(job.entry.id().millis()));
        Ok((age > limit).then(|| self.expire(job, limit)))
    }

    #[inline]
    pub(super) fn attempt<'a>(&'a self, job: &'a Job) -> Attempt<'a> {
        job.attempt(&self.origins[job.id.partition])
    }

    /// Runs the codec to find the keys. A replayed entry has lost its place in the order, and so has no order key.
    pub(super) fn read_keys(self, job: &Job) -> Box<JobKeys> {
        let Handler { options, callable, .. } = self.handler;
        if job.record.as_ref().is_some_and(|record| record.is_too_deadly_to_decode(options.max_retries)) {
            return Box::default();
        }
        let (lane, key, decoded) = callable.decode_ahead(&job.entry).unwrap_or_default();
        Box::new(JobKeys {
            idempotency: (options.dedupe.is_some() || options.steps)
                .then(|| self.attempt(job).delivery(key).idempotency_key().to_owned()),
            key: lane.map(Arc::from),
            is_ordered: options.keeps_order() && !job.id.entry_ref.replay,
            slot: None,
            news: None,
            is_skipped: false,
            has_steps: false,
            // A suspect's payload must be dropped under its mark, and a large one would double its memory.
            decoded: if job.is_suspect() || job.entry.size() > MAX_KEPT_BYTES { Default::default() } else { decoded },
        })
    }

    pub(super) fn expire(self, job: &mut Job, limit: Duration) -> Verdict {
        let failure = job.last_error().map(|error| format!(", after this failure: {error}")).unwrap_or_default();
        job.record.get_or_insert_default().error =
            error_text(&format_args!("it is older than `expire`, which is {limit:?}{failure}"));
        self.end_unrun(job, DeadReason::Expired)
    }

    fn cancel(self, job: &mut Job) -> Verdict {
        job.record.get_or_insert_default().error = CANCELLED.to_owned();
        self.end_unrun(job, DeadReason::Cancelled)
    }

    /// It runs the codec only if the entry is no suspect.
    fn end_unrun(self, job: &Job, reason: DeadReason) -> Verdict {
        let attempt = self.attempt(job);
        Verdict::dead_letter(
            reason,
            &if job.is_suspect() { attempt.delivery(None) } else { self.handler.delivery(attempt) },
        )
    }

    #[inline]
    pub(super) fn judge(self, job: &mut Job, driver: &mut impl Driver, outcome: &Outcome) -> Verdict {
        self.weigh(job, driver, outcome).unwrap_or_else(|| self.verdict(job, outcome))
    }

    /// Tells throttles and breakers how a run has ended. Returns the verdict for a failure that uses no attempt.
    #[inline]
    fn weigh(self, job: &mut Job, driver: &mut impl Driver, outcome: &Outcome) -> Option<Verdict> {
        if let Some(time) = outcome.throttle() {
            driver.throttle(self.handler.options.wait(time));
        }
        if let Some(verdict) = self.judge_key(job, driver, outcome) {
            return Some(verdict);
        }
        self.handler.options.breaker.and_then(|_| self.excuse_failure(job, driver, outcome))
    }

    /// Notes what a run says about its key. Returns the verdict for a failure that uses no attempt.
    #[inline]
    fn judge_key(self, job: &mut Job, driver: &mut impl Driver, outcome: &Outcome) -> Option<Verdict> {
        let Handler { options, callable, reporter, .. } = self.handler;
        let evidence = match outcome {
            Outcome::KeyThrottled(time) => KeyEvidence::Throttled(options.wait(*time)),
            _ if options.key_breaker.is_none() => return None,
            _ if outcome.is_success() => KeyEvidence::Works,
            _ => outcome.failure_of_service().map(|_| KeyEvidence::Fails)?,
        };
        if job.key().is_none() {
            job.keys.get_or_insert_default().key = callable.lane(&job.entry).map(Arc::from);
        }
        let (news, uses_attempt) = driver.weigh_key(job, evidence);
        job.keys.get_or_insert_default().news = news;
        let (kind, error) = outcome.failure_of_service()?;
        if news == Some(KeyNews::BreakerOpens) {
            let error = format!("the breaker of its key has opened, after this failure: {}", error_text(error));
            reporter.emit(EventKind::Alert { id: job.entry.id(), attempt: job.attempt_number(), error });
        }
        (!uses_attempt)
            .then(|| self.note_excused(job, kind, error_text(error)))
            .map(|()| Verdict::hand_back(WaitCause::KeyLimit))
    }

    fn note_excused(self, job: &mut Job, kind: FailureKind, error: String) {
        let (id, attempt) = (job.entry.id(), job.attempt_number());
        self.handler.reporter.emit(EventKind::Failed { id, attempt, kind, error: error.clone() });
        let record = job.record.get_or_insert_default();
        (record.error, record.deferred) = (error, false);
    }

    /// Tells the breaker how a run has ended. Returns the verdict for a failure that uses no attempt.
    fn excuse_failure(self, job: &mut Job, driver: &mut impl Driver, outcome: &Outcome) -> Option<Verdict> {
        let Some((kind, error)) = outcome.failure_of_service() else {
            driver.weigh(job.id, if outcome.is_success() { Evidence::Works } else { Evidence::None });
            return None;
        };
        let (id, attempt, error) = (job.entry.id(), job.attempt_number(), error_text(error));
        let alert =
            EventKind::Alert { id, attempt, error: format!("the breaker has opened, after this failure: {error}") };
        if driver.weigh(job.id, Evidence::Fails { alert: Box::new(alert), is_retry: attempt > 1 }) {
            return None;
        }
        self.note_excused(job, kind, error);
        Some(AFTER_TRIAL)
    }

    pub(super) fn judge_batch(
        self,
        jobs: &mut Vec<Job>,
        driver: &mut impl Driver,
        (outcome, mut undecodable): (&Outcome, Vec<(usize, crate::codec::CodecError)>),
        verdicts: &mut Vec<(Job, Verdict)>,
    ) {
        let (Handler { options, reporter, .. }, entries) = (self.handler, jobs.len() - undecodable.len());
        outcome.throttle().inspect(|time| driver.throttle(options.wait(*time)));
        // A batch that fails tells the breaker nothing yet, since its entries run again one by one.
        if options.breaker.is_some() && entries > 0 && outcome.is_success() {
            driver.weigh(jobs[0].id, Evidence::Works);
        }
        // Only a run by itself shows whose key is throttled, or which entry is cancelled.
        let mut runs_again = matches!(outcome, Outcome::KeyThrottled(_) | Outcome::Aborted);
        if let Outcome::Faulted(Fault::Failed(kind, error)) = outcome
            && options.mode.retries()
        {
            reporter.emit(EventKind::BatchFailed { entries, kind: *kind, error: error_text(error) });
            runs_again = true;
        }
        // From the back, so that entries which go to the front of the queue keep their order.
        for (position, mut job) in jobs.drain(..).enumerate().rev() {
            let verdict = match undecodable.pop_if(|(at, _)| *at == position) {
                Some((_, error)) => self.verdict(&mut job, &Outcome::Faulted(Fault::Undecodable(error))),
                None if runs_again => Verdict::RunAlone,
                None => self.judge_key(&mut job, driver, outcome).unwrap_or_else(|| self.verdict(&mut job, outcome)),
            };
            verdicts.push((job, verdict));
        }
        // Entries that share outputs are settled as one run, so no undecodable one may stand between them.
        if matches!(outcome, Outcome::Published(_)) {
            verdicts.sort_by_key(|(_, verdict)| matches!(verdict, Verdict::Publish(_)));
        }
    }

    #[inline]
    fn verdict(self, job: &mut Job, outcome: &Outcome) -> Verdict {
        let wait = |delay, cause| Verdict::Wait { delay: self.handler.options.wait(delay), cause };
        match outcome {
            Outcome::Succeeded => Verdict::Acknowledge,
            Outcome::Published(outputs) => Verdict::Publish(Arc::clone(outputs)),
            Outcome::Duplicate => Verdict::Duplicate,

            Outcome::Cancelled | Outcome::Aborted | Outcome::Suspended => Verdict::hand_back(WaitCause::Interrupted),
            Outcome::Deferred(delay) | Outcome::Throttled(delay) | Outcome::KeyThrottled(delay) => {
                job.record.get_or_insert_default().deferred = true;
                wait(*delay, WaitCause::Deferred)
            }
            Outcome::Faulted(fault) => match self.judge_fault(job, fault) {
                Verdict::Wait { delay, cause } => wait(delay, cause),
                verdict => verdict,
            },
        }
    }

    /// Reports a fault, adds it to the entry's record, and decides between a retry and a dead letter.
    fn judge_fault(self, job: &mut Job, fault: &Fault) -> Verdict {
        let (Handler { options, reporter, .. }, id, attempt) = (self.handler, job.entry.id(), job.attempt_number());
        match fault {
            Fault::Undecodable(error) => reporter.emit(EventKind::Undecodable { id, error: error.without_values() }),
            Fault::Failed(kind, error) => {
                reporter.emit(EventKind::Failed { id, attempt, kind: *kind, error: error_text(error) });
                if attempt >= options.alert_after {
                    reporter.emit(EventKind::Alert { id, attempt, error: error_text(error) });
                }
            }
        }
        if !options.mode.retries() {
            return Verdict::Release;
        }
        // Its settlement may be stuck for long, and must not keep the whole reply that it came in alive.
        job.entry = job.entry.detached();
        let (mut record, attempt) = (job.record.clone().unwrap_or_default(), self.attempt(job));
        let verdict = match fault {
            _ if record.is_too_deadly_to_decode(options.max_retries) => {
                record.error = "the process died each time it decoded or judged this entry".to_owned();
                Verdict::dead_letter(DeadReason::Crashed, &attempt.delivery(None))
            }
            Fault::Undecodable(error) => {
                record.error = Redaction::new(&options.redact).decoding_error(&job.entry, error_text(error));
                Verdict::dead_letter(DeadReason::Undecodable, &self.handler.delivery(attempt))
            }
            Fault::Failed(kind, error) => {
                let delivery = self.handler.delivery(attempt);
                verdict::judge(
                    &Failure::new(&delivery, error).with_kind(*kind),
                    &mut record,
                    options.policy(),
                    options.max_retries,
                )
            }
        };
        job.record = Some(record);
        match (verdict, fault) {
            // The letter says why its step has failed for good.
            (Verdict::DeadLetter { reason, key }, Fault::Failed(_, error)) => Verdict::DeadLetter {
                reason: error.downcast_ref::<FailedStep>().map_or(reason, |step| step.reason),
                key,
            },
            (verdict, _) => verdict,
        }
    }

    #[inline]
    fn time_run(self, clock: &mut Instant) -> Duration {
        let started = std::mem::replace(clock, Instant::now());
        self.handler.reporter.ran(*clock - started);
        *clock - started
    }

    #[inline]
    pub(super) fn report(self, job: &Job, verdict: &Verdict, elapsed: Duration) {
        if matches!(verdict, Verdict::Acknowledge | Verdict::Publish(_)) {
            self.handler.reporter.succeeded(job.entry.id(), job.attempt_number(), elapsed);
        }
    }
}

fn on_wait<'a>(driver: &'a impl Driver, jobs: &'a [Job]) -> impl Future<Output = ()> {
    driver.on_wait();
    driver.until_cancelled(jobs)
}

/// The event of a verdict that Redis has recorded, if it has one.
pub(super) fn event_of_settled(job: &Job, verdict: &Verdict) -> Option<EventKind> {
    let id = job.entry.id();
    match *verdict {
        Verdict::Wait { delay, cause: WaitCause::Retry | WaitCause::StepRetry } => {
            Some(EventKind::RetryScheduled { id, delay })
        }
        Verdict::Wait { delay, cause: WaitCause::Deferred } => Some(EventKind::Deferred { id, delay }),
        Verdict::DeadLetter { reason, .. } => Some(EventKind::DeadLettered { id, reason }),
        _ => None,
    }
}
