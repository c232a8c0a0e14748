//! What an event leaves to be done: entries to move, and tasks to wake.

use std::collections::VecDeque;

use super::job::{Job, JobId};
use crate::retry::verdict::{Verdict, WaitCause};

/// Tells the task that waits for it to poll again. The numbers are partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Wakeup {
    /// One idle worker, of any number.
    Worker,
    Room,
    Suspects,
    /// Entries were released, or a stop's last run has ended.
    Released,
    /// The last held entry was released. It is apart from `Released`, so that the thread which waits for a drain or a
    /// stop is not woken by every acknowledgement.
    Empty,
    Crowded,
    Breaker,
    Admission(usize),
    Slots(usize),
    Acks(usize),
    Settlements(usize),
    Renewal(usize),
    /// The partition was closed, paused or resumed.
    Gate(usize),
}

impl Wakeup {
    /// Numbers the wakeups from 0, partition by partition.
    #[inline]
    pub(crate) fn number(self) -> usize {
        match self {
            Self::Worker => 0,
            Self::Room => 1,
            Self::Suspects => 2,
            Self::Released => 3,
            Self::Empty => 4,
            Self::Crowded => 5,
            Self::Breaker => 6,
            Self::Admission(partition) => 7 + 6 * partition,
            Self::Acks(partition) => 8 + 6 * partition,
            Self::Settlements(partition) => 9 + 6 * partition,
            Self::Renewal(partition) => 10 + 6 * partition,
            Self::Slots(partition) => 11 + 6 * partition,
            Self::Gate(partition) => 12 + 6 * partition,
        }
    }
}

/// Every change of an entry's place is a move, and no move calls another.
pub(super) enum Move {
    /// Through the gate and admission, towards a run.
    Queue(Job),
    /// Towards Redis, which is to record this verdict.
    Settle(Job, Verdict),
    /// Out of this process. The entry `is_finished` if it is no longer pending in Redis.
    Release { id: JobId, is_finished: bool },
}

#[derive(Default)]
pub(super) struct Agenda {
    moves: VecDeque<Move>,
    wakeups: Vec<Wakeup>,
}

impl Agenda {
    pub(super) fn push(&mut self, next: Move) {
        self.moves.push_back(next);
    }

    pub(super) fn hand_back(&mut self, jobs: impl IntoIterator<Item = Job>, cause: WaitCause) {
        self.moves.extend(jobs.into_iter().map(|job| Move::Settle(job, Verdict::hand_back(cause))));
    }

    #[inline]
    pub(super) fn next_move(&mut self) -> Option<Move> {
        self.moves.pop_front()
    }

    /// One wakeup is enough for a whole page of entries.
    #[inline]
    pub(super) fn wake(&mut self, task: Wakeup) {
        if task == Wakeup::Worker || self.wakeups.last() != Some(&task) {
            self.wakeups.push(task);
        }
    }

    pub(super) fn wake_all(&mut self, tasks: &[Wakeup]) {
        self.wakeups.extend(tasks);
    }

    #[inline]
    pub(super) fn take_wakeups(&mut self) -> impl Iterator<Item = Wakeup> {
        self.wakeups.drain(..)
    }
}

#[cfg(test)]
mod tests {
    use super::Wakeup::*;
    use super::*;

    #[test]
    fn the_wakeups_are_numbered_without_a_gap() {
        let of_partition = |at| [Admission(at), Acks(at), Settlements(at), Renewal(at), Slots(at), Gate(at)];
        let all = [Worker, Room, Suspects, Released, Empty, Crowded, Breaker]
            .into_iter()
            .chain((0..4).flat_map(of_partition));
        assert!(all.map(Wakeup::number).eq(0..31));
    }

    #[test]
    fn a_wakeup_that_repeats_is_one_unless_it_is_for_another_worker() {
        let mut agenda = Agenda::default();
        [Room, Room, Worker, Worker, Room].into_iter().for_each(|task| agenda.wake(task));
        assert!(agenda.take_wakeups().eq([Room, Worker, Worker, Room]));
    }
}
