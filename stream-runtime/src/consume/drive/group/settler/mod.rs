//! Records each verdict in Redis. An entry whose settlement is refused stays held, and is tried again.

mod outputs;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use futures_util::future::join_all;

use crate::consume::drive::group::partition::Partition;
use crate::consume::drive::outage::until_ok;
use crate::consume::engine::{Engine, Settled, Settlement, Try, Wakeup};
use crate::consume::run::event_of_settled;
use crate::report::EventKind;
use crate::retry::verdict::{Verdict, WaitCause};
use crate::store::{Cause, Lane, LastCopy, LeaseStatus, Result, RunStatus, SCRIPT_PAGE, StoreError, WaitingEntry};
use crate::support::lock;

/// Sends the successes that have no records in one plain `XACK`, as soon as the one before has returned.
pub(super) async fn acknowledge(partition: Arc<Partition>) {
    let Partition { group, store, index, .. } = &*partition;
    loop {
        let acks = group.engine.poll(Wakeup::Acks(*index), |engine| engine.settlements[*index].next_acks()).await;
        let settled_up_to = until_ok!(group.handler, store.ack(&acks)).await;
        settled_up_to.inspect(|id| partition.note_settled_up_to(*id));
        group.engine.with(|engine| engine.handle_acknowledged(*index, &acks, Instant::now()));
    }
}

/// Tries every other settlement once. Those that fail go to [`settle_refused`], so that they hold up no later ones.
pub(super) async fn settle(partition: Arc<Partition>) {
    let (engine, index) = (&partition.group.engine, partition.index);
    engine.with(|engine| engine.handle_task_start(Try::First.borrower(index), Instant::now()));
    loop {
        let page = engine.poll(Wakeup::Settlements(index), |engine| engine.poll_settlements(index, Try::First)).await;
        _ = Box::pin(settle_page(&partition, page, Try::First)).await;
    }
}

pub(super) async fn settle_refused(partition: Arc<Partition>) {
    let (engine, index) = (&partition.group.engine, partition.index);
    engine.with(|engine| engine.handle_task_start(Try::AfterRefusal.borrower(index), Instant::now()));
    loop {
        engine.until(Wakeup::Settlements(index), |engine| engine.settlements[index].has_refused()).await;
        let settle_all = async || -> Result<()> {
            while let Some(page) = engine.with(|engine| engine.poll_settlements(index, Try::AfterRefusal)) {
                settle_page(&partition, page, Try::AfterRefusal).await?;
            }
            Ok(())
        };
        until_ok!(partition.group.handler, settle_all()).await;
    }
}

/// Returns the last error, if Redis refused any of them.
async fn settle_page(partition: &Partition, mut page: Vec<Settlement>, which: Try) -> Result<()> {
    let mut settler = Settler { partition, settled: Settled::default(), result: Ok(()) };
    if let Err(error) = tell_keys(partition, &mut page).await {
        settler.refused(std::mem::take(&mut page), error);
    }
    let [mut successes, mut with_outputs, mut waiting, mut dead] = [(); 4].map(|()| Vec::new());
    for settlement in page {
        match settlement.verdict {
            // A child's report goes as an output does.
            Verdict::Acknowledge | Verdict::Duplicate if settlement.job.entry.has_parent() => {
                with_outputs.push(Settlement { verdict: Verdict::Publish(Arc::default()), ..settlement })
            }
            Verdict::Acknowledge | Verdict::Duplicate => successes.push(settlement),
            Verdict::Publish(_) => with_outputs.push(settlement),

            Verdict::Wait { .. } => waiting.push(settlement),
            Verdict::DeadLetter { .. } => dead.push(settlement),
            // The engine deals with these itself.
            Verdict::RunAlone | Verdict::Release => settler.settled.answered.push((settlement.job.id, false)),
        }
    }
    if !successes.is_empty() {
        settler.complete(successes).await;
    }
    for (runs, answer) in outputs::complete(partition, with_outputs).await {
        match answer {
            Ok(statuses) => {
                for (run, status) in runs.into_iter().zip(statuses) {
                    match status {
                        RunStatus::PartlyPending => waiting.push(outputs::run_again(partition, run)),
                        // After a failover, an entry that is not pending may be one that is about to be delivered again.
                        _ => settler.settled.answered.push((run.job.id, status == RunStatus::Counts)),
                    }
                }
            }
            Err(error) => settler.refused(runs, error),
        }
    }
    while !waiting.is_empty() {
        settler.wait(waiting.drain(..waiting.len().min(SCRIPT_PAGE)).collect()).await;
    }
    let answers = join_all(dead.iter().map(|settlement| dead_letter(partition, settlement))).await;
    for (settlement, answer) in dead.into_iter().zip(answers) {
        match answer {
            Ok(is_written) => settler.settled.answered.push((settlement.job.id, is_written)),
            Err(error) => settler.refused(vec![settlement], error),
        }
    }
    partition
        .group
        .engine
        .with(|engine| engine.handle_settled(partition.index, which, settler.settled, Instant::now()));
    settler.result
}

/// This comes before the settlements, since each of those frees a slot of its key.
async fn tell_keys(partition: &Partition, page: &mut [Settlement]) -> Result<()> {
    let news =
        Vec::from_iter(page.iter().filter_map(|it| Some((Lane::InTurns(it.job.key()?), it.job.keys.as_ref()?.news?))));
    for news in news.chunks(SCRIPT_PAGE) {
        partition.store.tell_keys(news).await?;
    }
    if !news.is_empty() {
        page.iter_mut().filter_map(|it| it.job.keys.as_mut()).for_each(|keys| keys.news = None);
    }
    Ok(())
}

struct Settler<'a> {
    partition: &'a Partition,
    settled: Settled,
    result: Result<()>,
}

impl Settler<'_> {
    async fn complete(&mut self, successes: Vec<Settlement>) {
        let completions: Vec<_> = successes.iter().map(|it| it.job.completion()).collect();

        match self.partition.store.complete(&completions).await {
            Ok(true) => {
                self.partition.recovery.has_woken_a_lane.store(true, Relaxed);
                self.partition.recovery.due_time_changed.notify_one();
            }
            Ok(false) => {}
            Err(error) => return self.refused(successes, error),
        }
        self.settled.answered.extend(successes.iter().map(|it| (it.job.id, true)));
    }

    async fn wait(&mut self, settlements: Vec<Settlement>) {
        let Partition { group, recovery, .. } = self.partition;
        let statuses = match put_into_room(self.partition, &settlements).await {
            Ok((statuses, count)) => {
                if count > 0 {
                    group.handler.reporter.emit(EventKind::Superseded { count });
                }
                statuses.into_iter().chain(std::iter::repeat(LeaseStatus::Lost))
            }
            Err(error) => return self.refused(settlements, error),
        };
        for (Settlement { job, verdict, in_doubt }, status) in settlements.into_iter().zip(statuses) {
            if matches!(verdict, Verdict::Wait { cause: WaitCause::Signal | WaitCause::Children, .. }) {
                *lock(&recovery.began_expecting) = Some(Instant::now());
            }
            let event = match status {
                LeaseStatus::Held => event_of_settled(&job, &verdict),
                _ => (!in_doubt).then(|| EventKind::LeaseLost { id: job.entry.id() }),
            };
            event.into_iter().for_each(|event| group.handler.reporter.emit(event));
            self.settled.answered.push((job.id, false));
        }
        recovery.due_time_changed.notify_one();
    }

    fn refused(&mut self, mut settlements: Vec<Settlement>, error: StoreError) {
        settlements.iter_mut().for_each(|settlement| settlement.in_doubt |= error.cause == Cause::Broken);
        self.settled.refused.extend(settlements);
        self.result = Err(error);
    }
}

impl Partition {
    /// Ask this only after Redis has said that the entry is not ours. Before the script, a freeze or a slow link could
    /// still make the answer untrue.
    fn last_copy(&self, Settlement { job, in_doubt, .. }: &Settlement, engine: &Engine) -> LastCopy {
        if *in_doubt {
            return LastCopy::default();
        }
        LastCopy { may_be_undone: self.may_be_undone(job, engine), ..engine.ledger.last_copy(job.id, Instant::now()) }
    }

    /// The end of an entry in a lane makes the next one due. One that cannot be decoded may have a lane and no key.
    fn note_left_room(&self, settled: &[Settlement]) {
        if settled.iter().any(|it| it.job.lease.is_in_room || it.job.slot().is_some()) {
            self.recovery.due_time_changed.notify_one();
        }
    }
}

/// Also returns how many entries a newer one of their key has superseded.
async fn put_into_room(partition: &Partition, settlements: &[Settlement]) -> Result<(Vec<LeaseStatus>, u64)> {
    let Partition { group, store, .. } = partition;
    let entries = Vec::from_iter(settlements.iter().map(|it| waiting_entry(it, store.terms.keys.debounce.is_some())));
    let (mut statuses, mut superseded) = store.wait_and_supersede(&entries).await?;
    let lost = (0..entries.len()).filter(|at| statuses.get(*at) == Some(&LeaseStatus::Lost));
    let (places, last_copies): (Vec<_>, Vec<_>) = group.engine.with(|engine| {
        lost.map(|at| (at, WaitingEntry { last_copy: partition.last_copy(&settlements[at], engine), ..entries[at] }))
            .filter(|(_, entry)| entry.last_copy.is_surely_ours)
            .unzip()
    });
    if !last_copies.is_empty() {
        let (again, more) = store.wait_and_supersede(&last_copies).await.map_err(StoreError::in_doubt)?;
        superseded += more;
        places.into_iter().zip(again).for_each(|(at, status)| statuses[at] = status);
    }
    Ok((statuses, superseded))
}

/// Returns whether the letter was written.
async fn dead_letter(partition: &Partition, settlement: &Settlement) -> Result<bool> {
    let (Partition { group, store, .. }, Settlement { job, verdict, in_doubt }) = (partition, settlement);
    let Verdict::DeadLetter { reason, key } = verdict else { return Ok(false) };
    let (id, letter) = (job.entry.id(), job.dead_letter(&group.origins[partition.index], *reason, key));
    let frees_memory = group.handler.options.has_retention();
    let write = |last_copy| store.dead_letter(job.completion(), (job.lease, last_copy), &letter, frees_memory);
    let is_written = write(LastCopy::default()).await? || {
        let last_copy = group.engine.with(|engine| partition.last_copy(settlement, engine));
        last_copy.is_surely_ours && write(last_copy).await?
    };
    partition.note_left_room(std::slice::from_ref(settlement));
    if is_written {
        group.handler.reporter.emit(EventKind::DeadLettered { id, reason: *reason });
    } else if !in_doubt {
        group.handler.reporter.emit(EventKind::LeaseLost { id });
    }
    Ok(is_written)
}

fn waiting_entry(Settlement { job, verdict, .. }: &Settlement, debounces: bool) -> WaitingEntry<'_> {
    let wait = if let Verdict::Wait { delay, cause } = *verdict { Some((delay, cause)) } else { None };
    let (key, takes_turn) =
        (job.key().map(|key| &**key), matches!(wait, Some((_, WaitCause::Turn | WaitCause::KeyLimit))));
    let lane = job.lane().map(|key| Lane::InOrder(key)).or(key.filter(|_| takes_turn).map(Lane::InTurns));
    // A fan-out's child is never superseded, since its parent waits for it. Nor are the unrelated entries that share the
    // empty key, as those do that cannot be decoded.
    let debounced = key.filter(|key| debounces && !key.is_empty() && !job.entry.has_parent());
    WaitingEntry { wait, lane, debounced, ..job.to_room(job.record.as_deref()) }
}
