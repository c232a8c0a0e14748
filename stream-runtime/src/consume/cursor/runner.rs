//! Runs one entry until it has succeeded or is a dead letter. Nothing else runs while it waits for a retry.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::checkpointer::MAX_UNSAVED;
use super::dedupe::Lookahead;
use super::{Cursor, End};
use crate::admin::Retention;
use crate::consume::flow::Permit;
use crate::consume::job::{Job, JobId};
use crate::consume::outage::until_ok;
use crate::entry::Entry;
use crate::handler::Attempt;
use crate::report::EventKind;
use crate::retry::verdict::{FailureRecord, Verdict};
use crate::store::admin::Due;
use crate::store::cursor::{Checkpoint, CursorOwnership};
use crate::store::group::{EntryRef, Lease};
use crate::support::sync::lock;

/// After this many replayed entries in a row, a new entry may run.
const REPLAYS_IN_A_ROW: usize = 64;

pub(super) struct Runner<'a> {
    pub(super) cursor: &'a Cursor,
    pub(super) at: Checkpoint,
    pub(super) is_halted: bool,
    records: HashMap<EntryRef, FailureRecord>,
    /// How many owners in a row have died.
    deaths: u64,
    /// How many more entries the last of them may have run without saving its position.
    unsure_entries: u64,
    lookahead: Lookahead,
}

impl<'a> Runner<'a> {
    pub(super) fn new(
        cursor: &'a Cursor,
        CursorOwnership { checkpoint, deaths, halted, records }: CursorOwnership,
    ) -> Self {
        let (unsure_entries, lookahead) = (MAX_UNSAVED + 1, Lookahead::default());
        Self { cursor, at: checkpoint, is_halted: halted, records, deaths, unsure_entries, lookahead }
    }

    /// Reads the idempotency keys of the entries that come next, unless one of them may be a suspect.
    pub(super) fn expect<'b>(&mut self, entries: impl Iterator<Item = &'b Entry>) {
        let handler = &self.cursor.handler;
        if handler.options.dedupe.is_some() && self.records.is_empty() && (self.at.is_sure || self.deaths < 2) {
            let key =
                |entry| handler.delivery(Attempt { origin: &handler.reporter.origin, entry, number: 1, deliveries: 1 });
            self.lookahead.expect(entries.map(|entry| (entry.id(), key(entry).idempotency_key().to_owned())));
        }
    }

    #[inline]
    pub(super) fn move_to(&mut self, at: Checkpoint) {
        self.unsure_entries = self.unsure_entries.saturating_sub(1);
        self.at = Checkpoint { is_sure: at.is_sure || self.unsure_entries == 0, ..at };
        self.cursor.checkpointer.move_to(self.at);
    }

    /// Runs the stream's next entry, after any dead letters that wait to be replayed.
    #[inline]
    pub(super) async fn run_next(&mut self, entry: Entry) -> Result<(), End> {
        if self.cursor.checkpointer.take_replays() {
            Box::pin(self.replay_some()).await?;
        }
        let id = entry.id();
        self.finish(EntryRef { replay: false, id }, entry).await?;
        self.move_to(self.at.after(id));
        Ok(())
    }

    /// For a cursor that has caught up: replays, or notes that it is past all that a dead owner may have run.
    pub(super) async fn use_idle_time(&mut self) -> Result<(), End> {
        if self.cursor.checkpointer.take_replays() {
            while self.replay_some().await? {}
        } else if !self.at.is_sure && self.cursor.checkpointer.progress().may_start(Instant::now())? {
            self.move_to(Checkpoint { is_sure: true, ..self.at });
        }
        Ok(())
    }

    /// Returns whether there may be more.
    async fn replay_some(&mut self) -> Result<bool, End> {
        let cursor = self.cursor;
        for _ in 0..REPLAYS_IN_A_ROW {
            let first = until_ok!(cursor.handler, cursor.store.first_replay());
            let Some(stored) = cursor.unless_ended(first).await? else { return Ok(false) };
            self.finish(EntryRef { replay: true, id: stored.id() }, stored).await?;
        }
        Ok(true)
    }

    #[inline]
    async fn finish(&mut self, entry_ref: EntryRef, entry: Entry) -> Result<(), End> {
        let record = if self.records.is_empty() { None } else { self.records.remove(&entry_ref) };
        let mut job = Job::new(JobId { partition: 0, entry_ref }, Lease::FIRST, entry, record);
        self.count_deliveries(&mut job);
        let (dedupes, is_plain) =
            (self.cursor.handler.options.dedupe.is_some(), job.has_no_records() && !job.is_suspect());
        if is_plain && (!dedupes || self.lookahead.skip_to(entry_ref.id)) {
            let verdict = if dedupes { self.run_unless_duplicate(&mut job).await? } else { self.run(&mut job).await? };
            if verdict.is_acknowledged() || Box::pin(self.settle(&job, verdict)).await? {
                return Ok(());
            }
        }
        self.lookahead.forget();
        while !Box::pin(self.try_with_records(&mut job)).await? {}
        Ok(())
    }

    /// For an expected entry. The record of its success is written with the next save of the position.
    async fn run_unless_duplicate(&mut self, job: &mut Job) -> Result<Verdict, End> {
        let cursor @ Cursor { handler, store, checkpointer, .. } = self.cursor;
        if let Some(keys) = self.lookahead.question(Instant::now()) {
            let unsaved = lock(&checkpointer.unsaved_keys).clone();
            let window = handler.options.dedupe.unwrap_or_default();
            let asking = until_ok!(handler, store.group.have_succeeded(&keys, window));
            let answers = Box::pin(cursor.unless_ended(asking)).await?;
            self.lookahead.answer(answers, unsaved, Instant::now());
        }
        let Some(key) = self.lookahead.take_if_new() else {
            handler.reporter.emit(EventKind::Duplicate { id: job.entry.id() });
            return Ok(Verdict::Duplicate);
        };
        let verdict = self.run(job).await?;
        if verdict.is_acknowledged() {
            self.lookahead.succeeded(&key);
            lock(&checkpointer.unsaved_keys).push(key);
        } else if matches!(verdict, Verdict::Publish(_)) {
            // The script that adds its outputs writes its record.
            self.lookahead.succeeded(&key);
            job.keys.get_or_insert_default().idempotency = Some(key);
        }
        Ok(verdict)
    }

    /// Each owner that died may have run the entry, as each abandoned delivery in a group may have.
    #[inline]
    fn count_deliveries(&self, job: &mut Job) {
        job.lease.deliveries = u64::from(job.attempt_number()) + if self.at.is_sure { 0 } else { self.deaths };
    }

    async fn until_may_start(&self) -> Result<(), End> {
        let may_start = self.cursor.checkpointer.until(|progress| progress.may_start(Instant::now()) == Ok(true));
        self.cursor.unless_ended(may_start).await
    }

    /// Waits for the ownership, the end of a throttle, and the rate and the limit, until all allow a run at once.
    async fn pass_gate(&self) -> Result<Permit, End> {
        let cursor @ Cursor { flow, checkpointer, .. } = self.cursor;
        loop {
            self.until_may_start().await?;
            cursor.unless_ended(flow.until_not_throttled()).await?;
            let permit = cursor.unless_ended(flow.permit(None)).await?;
            if checkpointer.progress().may_start(Instant::now())? && !flow.is_throttled() {
                return Ok(permit);
            }
        }
    }

    #[inline]
    async fn run(&self, job: &mut Job) -> Result<Verdict, End> {
        let Cursor { handler, stop, checkpointer, flow, is_running, runs, .. } = self.cursor;
        let (mut started, mut permit) = (Instant::now(), None);
        let may_start = !stop.has_begun() && checkpointer.progress().may_start(started)?;
        if !may_start || flow.is_throttled() || handler.options.needs_permits() {
            permit = Some(Box::pin(self.pass_gate()).await?);
            started = Instant::now();
        }
        if handler.options.expire.is_some()
            && let Some(verdict) = Box::pin(self.check_expiry(job)).await?
        {
            return Ok(verdict);
        }
        is_running.store(true, Relaxed);
        let origin = &handler.reporter.origin;
        let verdict = job.run_and_report(handler, origin, stop, started, |outcome| flow.note_outcome(outcome)).await;
        drop(permit);
        is_running.store(false, Relaxed);
        runs.fetch_add(1, Relaxed);
        Ok(verdict)
    }

    async fn check_expiry(&self, job: &mut Job) -> Result<Option<Verdict>, End> {
        let cursor @ Cursor { handler, store, expiry, .. } = self.cursor;
        let checking = until_ok!(handler, expiry.check(job, (handler, &handler.reporter.origin), &store.group));
        cursor.unless_ended(checking).await
    }

    /// One try at an entry that has records in Redis, or gets some now. Returns whether the cursor is past it.
    async fn try_with_records(&self, job: &mut Job) -> Result<bool, End> {
        let (cursor @ Cursor { store, context, .. }, entry_ref) = (self.cursor, job.id.entry_ref);
        if job.record.as_ref().is_some_and(|record| record.has_failed() || record.deferred) {
            cursor.unless_ended(self.until_due(entry_ref)).await?;
        }
        cursor.unless_ended(cursor.checkpointer.until_keys_are_saved()).await?;
        self.count_deliveries(job);
        if !job.is_suspect() {
            return self.admit_and_run(job).await;
        }
        self.until_may_start().await?;
        let (_permit, marked) = (cursor.unless_ended(context.suspect_permit.acquire()).await?, job.marked_record());
        cursor.write(|| store.write_record(self.at, entry_ref, &marked, None)).await?;
        let result = self.admit_and_run(job).await;
        // A stop is not a crash, so it removes the mark.
        if let (Err(End::Stopped | End::Cancelled), Some(record)) = (result, &job.record) {
            cursor.write(|| store.write_record(self.at, entry_ref, record, None)).await?;
        }
        result
    }

    /// Every call of the codec, the handler and the policy is in here, so that a suspect's mark covers them all.
    async fn admit_and_run(&self, job: &mut Job) -> Result<bool, End> {
        let cursor @ Cursor { handler, store, .. } = self.cursor;
        job.keys = Some(job.read_keys(handler, &handler.reporter.origin));
        if let Some((key, window)) = job.idempotency_key().zip(handler.options.dedupe)
            && cursor.unless_ended(until_ok!(handler, store.group.has_succeeded(key, window))).await?
        {
            // A duplicate must not prolong its key's record.
            job.keys = None;
            self.settle(job, Verdict::Duplicate).await?;
            handler.reporter.emit(EventKind::Duplicate { id: job.entry.id() });
            return Ok(true);
        }
        let verdict = self.run(job).await?;
        self.settle(job, verdict).await
    }

    /// Records a verdict in Redis. Returns whether the cursor is past the entry.
    async fn settle(&self, job: &Job, verdict: Verdict) -> Result<bool, End> {
        let (cursor @ Cursor { handler, store, .. }, at, entry_ref, id) =
            (self.cursor, self.at, job.id.entry_ref, job.entry.id());
        match (&verdict, &job.record) {
            (Verdict::Acknowledge | Verdict::Duplicate, _) => {
                let dedupe = job.idempotency_key().zip(handler.options.dedupe);
                cursor.write(|| store.complete(at, entry_ref, None, dedupe)).await?;
            }
            (Verdict::Publish(outputs), _) => {
                let (dedupe, count) = (job.idempotency_key().zip(handler.options.dedupe), outputs.messages.len());
                let outputs = (&**outputs, handler.options.retention != Retention::new());
                let has_staged = cursor.write(|| store.complete_with_outputs((at, entry_ref), outputs, dedupe)).await;
                if has_staged == Err(End::Lost) {
                    handler.reporter.emit(EventKind::OutputsDropped { id, count, is_entry_gone: false });
                }
                cursor.forwarder.wake_if(has_staged?);
                handler.reporter.published(count);
            }
            (&Verdict::DeadLetter { reason, ref key }, _) => {
                let letter = job.dead_letter(&handler.reporter.origin, reason, key);
                cursor.write(|| store.complete(at, entry_ref, Some(&letter), None)).await?;
                handler.reporter.emit(EventKind::DeadLettered { id, reason });
            }
            (&Verdict::Retry(delay) | &Verdict::Defer(delay), Some(record)) => {
                cursor.write(|| store.write_record(at, entry_ref, record, Some(delay))).await?;
                handler.reporter.emit(match verdict {
                    Verdict::Defer(_) => EventKind::Deferred { id, delay },
                    _ => EventKind::RetryScheduled { id, delay },
                });
                return Ok(false);
            }
            _ => return Err(End::Cancelled),
        }
        Ok(true)
    }

    /// The due time is read from Redis again and again, since an operator may change it there.
    async fn until_due(&self, entry_ref: EntryRef) {
        let Cursor { handler, store, .. } = self.cursor;
        while let Some((_, Some(Due::In(wait)))) = until_ok!(handler, store.group.records([entry_ref])).await.pop()
            && wait > Duration::ZERO
        {
            tokio::time::sleep(wait.min(self.cursor.poll_interval())).await;
        }
    }
}
