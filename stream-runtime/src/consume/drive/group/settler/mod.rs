//! Records each verdict in Redis. An entry whose settlement is refused stays held, and is tried again.

mod outputs;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;

use crate::consume::drive::group::partition::Partition;
use crate::consume::drive::outage::until_ok;
use crate::consume::engine::{Settled, Settlement, Try, Wakeup};
use crate::consume::run::event_of_settled;
use crate::retry::verdict::{Verdict, WaitCause, error_text};
use crate::store::{Cause, DeadLetterRules, LeaseStatus, Result, SCRIPT_PAGE, StoreError, WaitingEntry};
use crate::{DeadReason, EventKind};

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
async fn settle_page(partition: &Partition, page: Vec<Settlement>, which: Try) -> Result<()> {
    let mut settler = Settler { partition, settled: Settled::default(), result: Ok(()) };
    let [mut successes, mut with_outputs, mut set_aside, mut waiting, mut dead] = [(); 5].map(|()| Vec::new());
    for settlement in page {
        match settlement.verdict {
            Verdict::Acknowledge | Verdict::Duplicate => successes.push(settlement),
            Verdict::Publish(_) => with_outputs.push(settlement),
            Verdict::Wait { cause: WaitCause::Turn, .. } => set_aside.push(settlement),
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
            Ok(run_again) => {
                settler.settled.answered.extend(runs.iter().map(|it| (it.job.id, true)));
                waiting.extend(run_again);
            }
            Err(error) => settler.refused(runs, error),
        }
    }
    for list in [&mut waiting, &mut set_aside] {
        while !list.is_empty() {
            let page = list.drain(..list.len().min(SCRIPT_PAGE)).collect();
            dead.extend(settler.move_to_waiting(page).await);
        }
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

struct Settler<'a> {
    partition: &'a Partition,
    settled: Settled,
    result: Result<()>,
}

impl Settler<'_> {
    async fn complete(&mut self, successes: Vec<Settlement>) {
        let completions: Vec<_> = successes.iter().map(|it| it.job.completion()).collect();
        let dedupe_window = self.partition.group.handler.options.dedupe.unwrap_or_default();
        if let Err(error) = self.partition.store.complete(&completions, dedupe_window).await {
            return self.refused(successes, error);
        }
        self.settled.answered.extend(successes.iter().map(|it| (it.job.id, true)));
        if completions.iter().any(|completion| completion.ticket.is_some()) {
            self.partition.due_time_changed.notify_one();
        }
    }

    /// Either all of them are to be set aside, or none. Returns the entries that cannot wait, since they have been
    /// deleted from their stream, as dead letters.
    async fn move_to_waiting(&mut self, settlements: Vec<Settlement>) -> Vec<Settlement> {
        let (Partition { group, store, due_time_changed, .. }, mut deleted) = (self.partition, Vec::new());
        let turns = settlements.iter().filter(|it| matches!(it.verdict, Verdict::Wait { cause: WaitCause::Turn, .. }));
        let set_aside =
            Vec::from_iter(turns.filter_map(|it| Some((it.job.id.entry_ref, it.job.lease, &**it.job.lane()?))));
        let moved = match set_aside.is_empty() {
            true => store.move_to_waiting(&Vec::from_iter(settlements.iter().filter_map(waiting_entry))).await,
            false => store.set_aside(&set_aside).await,
        };
        let statuses = match moved {
            Ok(statuses) => statuses.into_iter().chain(std::iter::repeat(LeaseStatus::Lost)),
            Err(error) => {
                self.refused(settlements, error);
                return deleted;
            }
        };
        for (Settlement { mut job, verdict, in_doubt }, status) in settlements.into_iter().zip(statuses) {
            let (id, reporter) = (job.entry.id(), &group.handler.reporter);
            match status {
                LeaseStatus::Trimmed => {
                    let failure = job.last_error().unwrap_or("it has not failed");
                    let error = format!("the entry was deleted from its stream, so it cannot wait there: {failure}");
                    job.record.get_or_insert_default().error = error_text(&error);
                    let verdict = Verdict::dead_letter(
                        DeadReason::Exhausted,
                        &group.handler.delivery(group.pipeline().attempt(&job)),
                    );
                    deleted.push(Settlement { job, verdict, in_doubt });
                    continue;
                }
                LeaseStatus::Held => {
                    event_of_settled(&job, &verdict).into_iter().for_each(|event| reporter.emit(event))
                }
                LeaseStatus::Lost if !in_doubt => reporter.emit(EventKind::LeaseLost { id }),
                _ => {}
            }
            self.settled.answered.push((job.id, false));
        }
        due_time_changed.notify_one();
        deleted
    }

    fn refused(&mut self, mut settlements: Vec<Settlement>, error: StoreError) {
        settlements.iter_mut().for_each(|settlement| settlement.in_doubt |= error.cause == Cause::Broken);
        self.settled.refused.extend(settlements);
        self.result = Err(error);
    }
}

/// Returns whether the letter was written.
async fn dead_letter(partition: &Partition, Settlement { job, verdict, in_doubt }: &Settlement) -> Result<bool> {
    let (Partition { group, store, due_time_changed, .. }, id) = (partition, job.entry.id());
    let Verdict::DeadLetter { reason, key } = verdict else { return Ok(false) };
    let rules = DeadLetterRules {
        is_surely_ours: !in_doubt && group.engine.with(|engine| engine.ledger.is_surely_ours(job.id, Instant::now())),
        had_earlier_holder: group.engine.with(|engine| engine.ledger.may_be_settled_by_earlier_holder(job.id)),
        frees_memory: group.handler.options.has_retention(),
    };
    let is_written = store
        .dead_letter(
            job.completion(),
            job.lease,
            &job.dead_letter(&group.origins[partition.index], *reason, key),
            rules,
        )
        .await?;
    if job.completion().ticket.is_some() {
        due_time_changed.notify_one();
    }
    if is_written {
        group.handler.reporter.emit(EventKind::DeadLettered { id, reason: *reason });
    } else if !in_doubt {
        group.handler.reporter.emit(EventKind::LeaseLost { id });
    }
    Ok(is_written)
}

fn waiting_entry(Settlement { job, verdict, .. }: &Settlement) -> Option<WaitingEntry<'_>> {
    let &Verdict::Wait { delay, cause } = verdict else { return None };
    let (entry_ref, lease, record, unused) =
        (job.id.entry_ref, job.lease, job.record.as_deref(), !cause.uses_delivery());
    let (order_key, idempotency_key) = (job.lane().map(|key| &**key), job.idempotency_key());
    Some(WaitingEntry { entry_ref, lease, delay, unused, record, order_key, idempotency_key })
}
