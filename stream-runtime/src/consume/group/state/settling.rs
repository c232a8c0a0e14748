//! Entries between their verdict and Redis's answer.

use std::time::Instant;

use super::{Borrower, Move, State, Wakeup, take_page};
use crate::consume::job::{Job, JobId};
use crate::retry::verdict::Verdict;
use crate::store::MAX_ARGUMENTS;
use crate::store::group::{Acks, EntryRef, SCRIPT_BYTES, SCRIPT_PAGE};

/// A page takes one round trip, so a distant server needs large ones. They are split into several scripts.
const MAX_SETTLEMENTS: usize = 4 * SCRIPT_PAGE;
/// Settlements that Redis has refused are tried in small pages, so that many of them cost little more than a few.
const MAX_RETRIED_SETTLEMENTS: usize = 64;

/// A verdict that takes a script to record.
pub(crate) struct Settlement {
    pub(crate) job: Job,
    pub(crate) verdict: Verdict,
    /// Whether the entry may have been settled without our knowing, as by an earlier try whose reply was lost.
    pub(crate) in_doubt: bool,
}

impl Settlement {
    /// Whether the two are of one batch with outputs, which is settled as a whole.
    pub(crate) fn is_of_same_run(&self, other: &Self) -> bool {
        matches!(self.verdict, Verdict::Publish(_)) && self.verdict == other.verdict
    }
}

/// What became of a page of settlements.
#[derive(Default)]
pub(crate) struct Settled {
    /// Each entry that Redis has answered for, and whether it is no longer pending.
    pub(crate) answered: Vec<(JobId, bool)>,
    pub(crate) refused: Vec<Settlement>,
}

impl State {
    /// The successes that need no script. They stay listed until [`Self::handle_acknowledged`].
    pub(crate) fn poll_acks(&self, partition: usize) -> Option<Acks> {
        let Acks { ids, tickets, records } = &self.partitions[partition].acks;
        let ids = ids.chunks(MAX_ARGUMENTS).next()?.to_vec();
        // If not all fit, the records of a later success may go before its `XACK`, which does no harm.
        Some(Acks {
            tickets: tickets.iter().take(MAX_ARGUMENTS).cloned().collect(),
            records: records.iter().take(MAX_ARGUMENTS).copied().collect(),
            ids,
        })
    }

    pub(crate) fn handle_acknowledged(&mut self, partition: usize, sent: &Acks, now: Instant) {
        let Acks { ids, tickets, records } = &mut self.partitions[partition].acks;
        ids.drain(..sent.ids.len());
        tickets.drain(..sent.tickets.len());
        records.drain(..sent.records.len());
        for &id in &sent.ids {
            let id = JobId { partition, entry_ref: EntryRef { replay: false, id } };
            self.route(Move::Release { id, is_finished: true });
        }
        self.offer_room(now);
    }

    /// A page of settlements for their first try, or with `retries` of those that Redis has refused.
    pub(crate) fn poll_settlements(&mut self, partition: usize, retries: bool) -> Option<Vec<Settlement>> {
        let most = if retries { MAX_RETRIED_SETTLEMENTS } else { MAX_SETTLEMENTS };
        // A stop gives up when it sees no progress, so each answer of a distant server has to show.
        let most = if self.gate.is_stopping { most.min(SCRIPT_PAGE) } else { most };
        let waiting = &mut self.partitions[partition].settlements[usize::from(retries)];
        let (mut count, mut bytes) = (0, 0);
        for run in waiting.chunk_by(Settlement::is_of_same_run) {
            bytes += match &run[0].verdict {
                Verdict::Publish(outputs) => outputs.bytes,
                Verdict::Acknowledge | Verdict::Duplicate => 0,
                // A script copies each entry that it hands back or dead-letters.
                _ => run[0].job.entry.size(),
            };
            if count > 0 && (count + run.len() > most || bytes > SCRIPT_BYTES) {
                break;
            }
            count += run.len();
        }
        let page = take_page(waiting, count)?;
        self.borrowed_by(Borrower::Settler { partition, retries }).extend(page.iter().map(|it| it.job.id));
        Some(page)
    }

    pub(crate) fn has_refused_settlements(&self, partition: usize) -> bool {
        !self.partitions[partition].settlements[1].is_empty()
    }

    pub(crate) fn handle_settled(&mut self, partition: usize, retries: bool, settled: Settled, now: Instant) {
        self.borrowed_by(Borrower::Settler { partition, retries }).clear();
        settled.answered.into_iter().for_each(|(id, is_finished)| self.route(Move::Release { id, is_finished }));
        // Other suspects must not wait for as long as Redis refuses this one's settlement.
        settled.refused.iter().for_each(|settlement| self.end_suspect_run(settlement.job.id));
        self.wakeups.extend((!settled.refused.is_empty()).then_some(Wakeup::Settlements(partition)));
        self.partitions[partition].settlements[1].extend(settled.refused);
        self.offer_room(now);
    }
}
