//! Records each verdict in Redis. An entry whose settlement is refused stays held, and is tried again.

mod outputs;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::admin::Retention;
use crate::consume::group::partition::Partition;
use crate::consume::group::state::{Borrower, Settled, Settlement, Wakeup};
use crate::consume::outage::until_ok;
use crate::entry::DeadReason;
use crate::report::EventKind;
use crate::retry::verdict::{Verdict, error_text};
use crate::store::group::{DeadLetterRules, LeaseStatus, SCRIPT_PAGE, WaitingEntry};
use crate::store::{Cause, Result, StoreError};

/// Sends the successes that have no records in one plain `XACK`, as soon as the one before has returned.
pub(crate) async fn acknowledge(partition: Arc<Partition>) {
    let Partition { group, store, index, .. } = &*partition;
    loop {
        let acks = group.state.poll(Wakeup::Acks(*index), |state| state.poll_acks(*index)).await;
        let settled_up_to = until_ok!(group.handler, store.ack(&acks)).await;
        settled_up_to.inspect(|id| partition.note_settled_up_to(*id));
        group.state.with(|state| state.handle_acknowledged(*index, &acks, Instant::now()));
    }
}

/// Tries every other settlement once. Those that fail go to [`settle_refused`], so that they hold up no later ones.
pub(crate) async fn settle(partition: Arc<Partition>) {
    let (state, index) = (&partition.group.state, partition.index);
    state.with(|state| state.handle_task_start(Borrower::Settler { partition: index, retries: false }, Instant::now()));
    loop {
        let page = state.poll(Wakeup::Settlements(index), |state| state.poll_settlements(index, false)).await;
        _ = Box::pin(settle_page(&partition, page, false)).await;
    }
}

pub(crate) async fn settle_refused(partition: Arc<Partition>) {
    let (state, index) = (&partition.group.state, partition.index);
    state.with(|state| state.handle_task_start(Borrower::Settler { partition: index, retries: true }, Instant::now()));
    loop {
        state.until(Wakeup::Settlements(index), |state| state.has_refused_settlements(index)).await;
        let settle_all = async || -> Result<()> {
            while let Some(page) = state.with(|state| state.poll_settlements(index, true)) {
                settle_page(&partition, page, true).await?;
            }
            Ok(())
        };
        until_ok!(partition.group.handler, settle_all()).await;
    }
}

/// Returns the last error, if Redis refused any of them.
async fn settle_page(partition: &Partition, page: Vec<Settlement>, retries: bool) -> Result<()> {
    let mut settler = Settler { partition, settled: Settled::default(), result: Ok(()) };
    let (successes, others): (Vec<_>, Vec<_>) = page.into_iter().partition(|it| it.verdict.is_acknowledged());
    let (with_outputs, others): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|it| matches!(it.verdict, Verdict::Publish(_)));
    let (mut set_aside, others): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|it| matches!(it.verdict, Verdict::SetAside(_)));
    let (mut dead, mut waiting): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|it| matches!(it.verdict, Verdict::DeadLetter { .. }));
    if !successes.is_empty() {
        settler.complete(successes).await;
    }
    if !with_outputs.is_empty() {
        waiting.extend(settler.complete_with_outputs(with_outputs).await);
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
    partition.group.state.with(|state| state.handle_settled(partition.index, retries, settler.settled, Instant::now()));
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
        let (Partition { group, store, origin, due_time_changed, .. }, mut deleted) = (self.partition, Vec::new());
        let set_aside =
            Vec::from_iter(settlements.iter().filter_map(|Settlement { job, verdict, .. }| match verdict {
                Verdict::SetAside(key) => Some((job.id.entry_ref, job.lease, &**key)),
                _ => None,
            }));
        let moved = match set_aside.is_empty() {
            true => store.move_to_waiting(settlements.iter().map(waiting_entry)).await,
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
            match (status, verdict) {
                (LeaseStatus::Trimmed, _) => {
                    let failure = job.last_error().unwrap_or("it has not failed");
                    let error = format!("the entry was deleted from its stream, so it cannot wait there: {failure}");
                    job.record.get_or_insert_default().error = error_text(&error);
                    let verdict =
                        Verdict::dead_letter(DeadReason::Exhausted, &group.handler.delivery(job.attempt(origin)));
                    deleted.push(Settlement { job, verdict, in_doubt });
                    continue;
                }
                (LeaseStatus::Held, Verdict::Retry(delay)) => reporter.emit(EventKind::RetryScheduled { id, delay }),
                (LeaseStatus::Held, Verdict::Defer(delay)) => reporter.emit(EventKind::Deferred { id, delay }),
                (LeaseStatus::Lost, _) if !in_doubt => reporter.emit(EventKind::LeaseLost { id }),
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
    let (Partition { group, store, origin, due_time_changed, .. }, id) = (partition, job.entry.id());
    let Verdict::DeadLetter { reason, key } = verdict else { return Ok(false) };
    let rules = DeadLetterRules {
        is_surely_ours: !in_doubt && group.state.with(|state| state.is_surely_ours(job.id, Instant::now())),
        had_earlier_holder: group.state.with(|state| state.may_be_settled_by_earlier_holder(job.id)),
        frees_memory: group.handler.options.retention != Retention::new(),
    };
    let is_written =
        store.dead_letter(job.completion(), job.lease, &job.dead_letter(origin, *reason, key), rules).await?;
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

fn waiting_entry(Settlement { job, verdict, .. }: &Settlement) -> WaitingEntry<'_> {
    let (delay, unused) = match *verdict {
        Verdict::Retry(delay) => (delay, false),
        Verdict::Defer(delay) => (delay, true),
        Verdict::HandBack { delay, started } => (delay, !started),
        _ => (Duration::ZERO, false),
    };
    let (entry_ref, record) = (job.id.entry_ref, job.record.as_deref());
    let (order_key, idempotency_key) = (job.order_key().map(|key| &**key), job.idempotency_key());
    WaitingEntry { entry_ref, lease: job.lease, delay, unused, record, order_key, idempotency_key }
}
