//! Entries between their verdict and Redis's answer.

use super::agenda::{Agenda, Wakeup};
use super::job::{Job, JobId};
use super::ledger::Borrower;
use crate::entry::EntryId;
use crate::retry::verdict::Verdict;
use crate::store::{MAX_ARGUMENTS, SCRIPT_BYTES, SCRIPT_PAGE};

/// A page takes one round trip, so a distant server needs large ones. They are split into several scripts.
const MAX_PAGE: usize = 4 * SCRIPT_PAGE;
/// Settlements that Redis has refused are tried in small pages, so that many of them cost little more than a few.
const MAX_REFUSED_PAGE: usize = 64;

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

/// Refused settlements have a task of their own, so that they hold up no later ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Try {
    First,
    AfterRefusal,
}

impl Try {
    pub(crate) fn borrower(self, partition: usize) -> Borrower {
        match self {
            Self::First => Borrower::Settler(partition),
            Self::AfterRefusal => Borrower::SettlerOfRefusals(partition),
        }
    }
}

/// Those of one partition.
#[derive(Default)]
pub(crate) struct Settlements {
    acks: Vec<EntryId>,
    first_try: Vec<Settlement>,
    refused: Vec<Settlement>,
}

impl Settlements {
    /// For a success that needs no script.
    #[inline]
    pub(super) fn acknowledge(&mut self, job: &Job, agenda: &mut Agenda) {
        if self.acks.is_empty() {
            agenda.wake(Wakeup::Acks(job.id.partition));
        }
        self.acks.push(job.id.entry_ref.id);
    }

    /// Returns the bytes of its outputs. The entries of a batch share theirs, which count once.
    pub(super) fn push(&mut self, settlement: Settlement, agenda: &mut Agenda) -> usize {
        let bytes = match (&settlement.verdict, self.first_try.last()) {
            (_, Some(last)) if last.is_of_same_run(&settlement) => 0,
            (Verdict::Publish(outputs), _) => outputs.bytes,
            _ => 0,
        };
        if self.first_try.is_empty() {
            agenda.wake(Wakeup::Settlements(settlement.job.id.partition));
        }
        self.first_try.push(settlement);
        bytes
    }

    pub(super) fn push_refused(&mut self, settlement: Settlement) {
        self.refused.push(settlement);
    }

    pub(super) fn untried(&self) -> usize {
        self.first_try.len()
    }

    pub(crate) fn has_refused(&self) -> bool {
        !self.refused.is_empty()
    }

    /// They stay listed until they are [removed](Self::remove_acks).
    pub(crate) fn next_acks(&self) -> Option<Vec<EntryId>> {
        Some(self.acks.chunks(MAX_ARGUMENTS).next()?.to_vec())
    }

    pub(super) fn remove_acks(&mut self, count: usize) {
        self.acks.drain(..count);
    }

    pub(super) fn take_page(&mut self, which: Try, is_stopping: bool) -> Option<Vec<Settlement>> {
        let (waiting, most) = match which {
            // A stop gives up when it sees no progress, so each answer of a distant server has to show.
            Try::First => (&mut self.first_try, if is_stopping { SCRIPT_PAGE } else { MAX_PAGE }),
            Try::AfterRefusal => (&mut self.refused, MAX_REFUSED_PAGE),
        };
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
        (count > 0).then(|| waiting.drain(..count).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Settlements {
        pub(in crate::consume::engine) fn ids(&self) -> impl Iterator<Item = EntryId> {
            self.first_try.iter().chain(&self.refused).map(|it| it.job.id.entry_ref.id).chain(self.acks.iter().copied())
        }
    }
}
