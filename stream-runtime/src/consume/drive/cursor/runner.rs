//! Runs one entry until it has succeeded or is a dead letter. Nothing else runs while it waits for a retry.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::SemaphorePermit;

use super::checkpointer::{End, MAX_UNSAVED};
use super::dedupe::Lookahead;
use super::owner::Cursor;
use crate::consume::drive::flow::Permit;
use crate::consume::drive::outage::until_ok;
use crate::consume::engine::{Job, JobId};
use crate::consume::run::{Driver, Pipeline, event_of_settled};
use crate::handler::Attempt;
use crate::retry::verdict::{FailureRecord, Verdict, WaitCause};
use crate::store::{Checkpoint, CursorOwnership, EntryRef, Lease, WaitingEntry};
use crate::support::lock;
use crate::{Entry, EventKind};

/// After this many replayed entries in a row, a new entry may run.
const REPLAYS_IN_A_ROW: usize = 64;

pub(super) struct Runner<'a> {
    pub(super) cursor: &'a Cursor,
    pub(super) at: Checkpoint,
    pub(super) is_halted: bool,

    /// How many owners in a row have died.
    deaths: u64,
    /// How many more entries the last of them may have run without saving its position.
    unsure_entries: u64,
    lookahead: Lookahead,
    /// Whether the entry in hand has nothing in Redis, and the lookahead knows its key if it needs one.
    is_plain: bool,
    permit: Option<Permit>,
    suspect_permit: Option<SemaphorePermit<'a>>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(cursor: &'a Cursor, ownership: CursorOwnership) -> Self {
        let CursorOwnership { checkpoint: at, deaths, halted: is_halted } = ownership;
        let (unsure_entries, is_plain, (lookahead, permit, suspect_permit)) =
            (MAX_UNSAVED + 1, true, Default::default());
        Self { cursor, at, is_halted, deaths, unsure_entries, lookahead, is_plain, permit, suspect_permit }
    }

    fn pipeline(&self) -> Pipeline<'a> {
        let Cursor { handler, stop, .. } = self.cursor;
        Pipeline { handler, stop, origins: std::slice::from_ref(&handler.reporter.origin) }
    }

    /// Reads the idempotency keys of the entries that come next, unless one of them may be a suspect.
    pub(super) fn expect<'b>(&mut self, entries: impl Iterator<Item = &'b Entry>) {
        let handler = &self.cursor.handler;
        if handler.options.dedupe.is_some() && (self.at.is_sure || self.deaths < 2) {
            let key = |entry| {
                handler.delivery(Attempt {
                    origin: &handler.reporter.origin,
                    entry,
                    number: 1,
                    deliveries: 1,
                    decoded: None,
                })
            };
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
        self.finish(Job::new(JobId { partition: 0, entry_ref: id.into() }, Lease::FIRST, entry, None)).await?;
        self.move_to(self.at.after(id));
        Ok(())
    }

    /// Runs the entry that an earlier owner has left in the waiting room. Its stream may no longer have it.
    pub(super) async fn finish_what_waits(&mut self) -> Result<(), End> {
        self.cursor.unless_ended(until_ok!(self.cursor.handler, self.cursor.store.migrate(true))).await?;
        if let Some(job) = self.first_waiting(false).await? {
            let id = job.entry.id();
            self.finish(job).await?;
            self.move_to(self.at.after(id));
        }
        Ok(())
    }

    async fn first_waiting(&self, is_replay: bool) -> Result<Option<Job>, End> {
        let cursor @ Cursor { handler, store, .. } = self.cursor;
        let mut taken = cursor.unless_ended(until_ok!(handler, store.first_waiting(is_replay))).await?;
        taken.lost.iter().for_each(|lost| handler.reporter.emit(EventKind::Lost { id: lost.id }));
        Ok(taken.claimed.pop().map(|claimed| Job::claimed(0, Lease::FROM_ROOM, claimed)))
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
        for _ in 0..REPLAYS_IN_A_ROW {
            let Some(job) = self.first_waiting(true).await? else { return Ok(false) };
            self.finish(job).await?;
        }
        Ok(true)
    }

    #[inline]
    async fn finish(&mut self, mut job: Job) -> Result<(), End> {
        self.count_deliveries(&mut job);
        let dedupes = self.cursor.handler.options.dedupe.is_some();
        self.is_plain =
            job.has_no_records() && !job.is_suspect() && (!dedupes || self.lookahead.skip_to(job.entry.id()));
        if self.is_plain {
            let verdict = self.run(&mut job).await?;
            if let Some(key) =
                job.idempotency_key().filter(|_| verdict.is_acknowledged() || matches!(verdict, Verdict::Publish(_)))
            {
                self.lookahead.succeeded(key);
                // The record is written with the next save of the position, or by the script that adds the outputs.
                lock(&self.cursor.checkpointer.unsaved_keys).extend(verdict.is_acknowledged().then(|| key.to_owned()));
            }
            if verdict.is_acknowledged() || Box::pin(self.settle(&job, verdict)).await? {
                return Ok(());
            }
        }
        self.is_plain = false;
        self.lookahead.forget();
        while !Box::pin(self.try_with_records(&mut job)).await? {}
        Ok(())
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
    async fn until_gate_opens(&self) -> Result<Permit, End> {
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
    async fn run(&mut self, job: &mut Job) -> Result<Verdict, End> {
        let verdict = self.pipeline().run_one(job, self, &mut Instant::now()).await;
        self.permit = None;
        self.cursor.is_running.store(false, Relaxed);
        self.cursor.runs.fetch_add(1, Relaxed);
        // A handler that never waits must not keep the thread for ever.
        tokio::task::coop::consume_budget().await;
        verdict
    }

    /// One try at an entry that has records in Redis, or gets some now. Returns whether the cursor is past it.
    async fn try_with_records(&mut self, job: &mut Job) -> Result<bool, End> {
        let (cursor @ Cursor { store, .. }, entry_ref) = (self.cursor, job.id.entry_ref);
        if let Some(record) = job.record.as_ref().filter(|record| record.has_failed() || record.deferred)
            && !cursor.unless_ended(self.until_due(entry_ref)).await?
        {
            // An operator who has erased it or reset the cursor has also ended our ownership, which this write finds out.
            let it = WaitingEntry { wait: Some((Duration::ZERO, WaitCause::Retry)), ..job.to_room(None) };
            cursor.write(self.at, |at| store.wait(at, it, record)).await?;
        }
        cursor.unless_ended(cursor.checkpointer.until_keys_are_saved()).await?;
        self.count_deliveries(job);
        job.runs_as_suspect = job.is_suspect();
        let result = match self.run(job).await {
            Ok(verdict) => self.settle(job, verdict).await,
            Err(end) => Err(end),
        };
        // A stop is not a crash, so it removes the mark.
        if let (Some(_), Err(End::Stopped | End::Cancelled), Some(record)) =
            (self.suspect_permit.take(), result, &job.record)
        {
            let it = WaitingEntry { wait: Some((Duration::ZERO, WaitCause::Interrupted)), ..job.to_room(None) };
            cursor.write(self.at, |at| store.wait(at, it, record)).await?;
        }
        result
    }

    /// Records a verdict in Redis. Returns whether the cursor is past the entry.
    async fn settle(&self, job: &Job, verdict: Verdict) -> Result<bool, End> {
        let (cursor @ Cursor { handler, store, .. }, at, entry_ref, id) =
            (self.cursor, self.at, job.id.entry_ref, job.entry.id());
        match (&verdict, &job.record) {
            (Verdict::Acknowledge | Verdict::Duplicate, _) => {
                cursor.write(at, |at| store.complete(at, entry_ref, None, job.idempotency_key())).await?;
            }
            (Verdict::Publish(outputs), _) => {
                let (dedupe, count) = (job.idempotency_key(), outputs.messages.len());
                let outputs = (&**outputs, handler.options.has_retention());
                let has_staged =
                    cursor.write(at, |at| store.complete_with_outputs((at, entry_ref), outputs, dedupe)).await;
                if has_staged == Err(End::Lost) {
                    handler.reporter.emit(EventKind::OutputsDropped { id, count, is_entry_gone: false });
                }
                cursor.stream.forwarder.wake_if(has_staged?);
                handler.reporter.published(count);
            }
            (&Verdict::DeadLetter { reason, ref key }, _) => {
                let letter = job.dead_letter(&handler.reporter.origin, reason, key);
                cursor.write(at, |at| store.complete(at, entry_ref, Some(&letter), None)).await?;
            }
            (&Verdict::Wait { delay, cause: cause @ (WaitCause::Retry | WaitCause::Deferred) }, Some(record)) => {
                let it = WaitingEntry { wait: Some((delay, cause)), ..job.to_room(None) };
                cursor.write(at, |at| store.wait(at, it, record)).await?;
            }
            // A stop has cut the run short. The other two are for batches and for lost leases, which a cursor has not.
            (Verdict::Wait { .. } | Verdict::RunAlone | Verdict::Release, _) => return Err(End::Cancelled),
        }
        if !entry_ref.replay && !matches!(verdict, Verdict::Wait { .. }) {
            cursor.checkpointer.note_saved(at.after(id));
        }
        event_of_settled(job, &verdict).into_iter().for_each(|event| handler.reporter.emit(event));
        Ok(!matches!(verdict, Verdict::Wait { .. }))
    }

    /// The due time is read from Redis again and again, since an operator may change it there. Returns false if the
    /// entry is no longer in the room.
    async fn until_due(&self, entry_ref: EntryRef) -> bool {
        let Cursor { handler, store, .. } = self.cursor;
        let entries = [entry_ref];
        while let Some(record) = until_ok!(handler, store.records(&entries)).await.pop().flatten() {
            match record.due_in.filter(|wait| !wait.is_zero() && !self.cursor.stream.cancellations.has(entry_ref)) {
                Some(wait) => tokio::time::sleep(wait.min(self.cursor.poll_interval())).await,
                None => return true,
            }
        }
        false
    }
}

impl Driver for Runner<'_> {
    type Interruption = End;

    async fn store_mark(&mut self, job: &Job, marked: &FailureRecord) -> Result<bool, End> {
        let (cursor, at) = (self.cursor, self.at);
        self.until_may_start().await?;
        self.suspect_permit = cursor.unless_ended(cursor.context.suspect_permit.acquire()).await?.ok();
        cursor.write(at, |at| cursor.store.wait(at, job.to_room(None), marked)).await.map(|()| true)
    }

    /// Only an entry that is no duplicate keeps its key, since a duplicate must not prolong that key's record.
    async fn is_duplicate(&mut self, job: &mut Job) -> Result<bool, End> {
        let cursor @ Cursor { handler, store, checkpointer, .. } = self.cursor;

        if !self.is_plain {
            let keys = self.pipeline().read_keys(job);
            let Some(key) = &keys.idempotency else { return Ok(false) };
            let key = [&**key];
            let is_duplicate =
                Box::pin(cursor.unless_ended(until_ok!(handler, store.have_succeeded(&key)))).await? == [true];
            job.keys = (!is_duplicate).then_some(keys);
            return Ok(is_duplicate);
        } else if let Some(keys) = self.lookahead.question(Instant::now()) {
            let unsaved = lock(&checkpointer.unsaved_keys).clone();
            let answers = Box::pin(cursor.unless_ended(until_ok!(handler, store.have_succeeded(&keys)))).await?;
            self.lookahead.answer(answers, unsaved, Instant::now());
        }
        job.keys.get_or_insert_default().idempotency = self.lookahead.take_if_new();
        Ok(job.idempotency_key().is_none())
    }

    #[inline]
    async fn pass_gate(&mut self, _: &Job, clock: &mut Instant) -> Result<(), End> {
        let Cursor { handler, stop, checkpointer, flow, is_running, .. } = self.cursor;
        if !self.is_plain || handler.options.dedupe.is_some() {
            *clock = Instant::now();
        }
        let may_start = !stop.has_begun() && checkpointer.progress().may_start(*clock)?;
        if !may_start || flow.is_throttled() || handler.options.needs_permits() {
            self.permit = Some(Box::pin(self.until_gate_opens()).await?);
            *clock = Instant::now();
        }
        is_running.store(true, Relaxed);
        Ok(())
    }

    async fn server_time(&mut self, _: &Job) -> Result<u64, End> {
        let time = self.cursor.unless_ended(until_ok!(self.cursor.handler, self.cursor.stream.server_time())).await?;
        // The ownership may have run out meanwhile.
        self.until_may_start().await.map(|()| time)
    }

    #[inline]
    fn is_cancelled(&self, id: JobId) -> bool {
        self.cursor.stream.cancellations.has(id.entry_ref)
    }

    fn until_cancelled(&self, jobs: &[Job]) -> impl Future<Output = ()> + Send {
        self.cursor
            .stream
            .cancellations
            .until_has(|cancelled| jobs.iter().any(|job| cancelled.contains(&job.id.entry_ref)))
    }

    fn throttle(&self, time: Duration) {
        self.cursor.flow.throttle(time);
    }
}
